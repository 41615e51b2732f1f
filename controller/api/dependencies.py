"""What an owner read in its last pass, so that a change to it runs the owner again."""

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from controller.api.names import Owner


class Named(NamedTuple):
    """An object of a kind that the operator watches anyway.

    A ServiceAccount stands for its rights.
    """

    kind: Literal[
        "Connection", "Secret", "ConfigMap", "Receipt", "ServiceAccount", "Template", "Stack", "Operation"
    ]
    name: str
    namespace: str = ""  # if it is not the owner's

    @classmethod
    def receipt_of(cls, owner: Owner) -> "Named":
        return cls("Receipt", owner.receipt_name, owner.lender or "")

    def place(self, owner: Owner) -> tuple[str, "Named"]:
        """Its namespace, and how an owner there would name it."""
        return (self.namespace, self._replace(namespace="")) if self.namespace else (owner.namespace, self)

    def __str__(self) -> str:
        return "/".join(filter(None, self))


@dataclass(frozen=True, slots=True)
class WatchedObject:
    """Any other object. It is watched with the rights of the owner's ServiceAccount."""

    collection_path: str  # such as /apis/batch/v1/namespaces/shop/jobs
    name: str
    service_account: str
    seen_version: str | None = field(default=None, compare=False)  # None: seen absent


Dependency = Named | WatchedObject


class Dependencies(Protocol):
    def use(self, owner: Owner, dependency: Dependency) -> None:
        """Called before a Named object is read and after any other is, so that no change slips between."""

    def keep_only(self, owner: Owner, dependencies: Set[Dependency]) -> None:
        """Called at the end of a pass."""

    def wake(self, owner: Owner, asker: Owner) -> None:
        """Another owner's pass has something for this one."""


class UsedDependencies:
    """Those of one pass, so far."""

    def __init__(self, dependencies: Dependencies, owner: Owner) -> None:
        self._dependencies = dependencies
        self._owner = owner
        self._used: set[Dependency] = set()

    def add(self, dependency: Dependency) -> None:
        self._used.add(dependency)
        self._dependencies.use(self._owner, dependency)

    def forget_others(self) -> None:
        self._dependencies.keep_only(self._owner, self._used)
