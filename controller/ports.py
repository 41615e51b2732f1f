"""All that a pass needs from the place where it runs. `controller.backends` has the implementations.

Safety rests on one promise, which a contract test holds every store to: a write that takes a value as it
was read succeeds only if nothing has changed since, and otherwise raises Stale and writes nothing. Any
method may raise BackendError, after which a write may or may not have happened.

A read may be given `not_before`, a time by `time.monotonic`. It may then be answered by any read that began
after that time.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Literal, Protocol

from controller.api.base import JsonObject
from controller.api.dependencies import Named
from controller.api.names import Owner, OwnerKind
from controller.api.object_view import ObjectView
from controller.api.place import Place
from controller.api.problems import Invalid
from controller.api.secret import Secret
from controller.api.subject import Subject
from controller.engine.journal import Needs, Receipt

Severity = Literal["Normal", "Warning"]


class KeptElsewhere(Invalid):
    """The owner has run with another lender, or with none, and its Receipt is still there."""

    def __init__(self, asked: Owner, lender: str | None) -> None:
        self.owner = asked._replace(lender=lender)
        super().__init__(
            f"it has run with the Connections of namespace {self.owner.home}, where its Receipt is, and now "
            f"names those of {asked.home}, so nothing was sent. Put that back, or have someone who may write "
            f"Receipts in both run: fixpoint move-receipt {asked.argument}"
        )


class RecordStore(Protocol):
    async def load(self, owner: Owner) -> Receipt | None:
        """The records may come in another order than they were given. Raises KeptElsewhere."""

    async def create(self, owner: Owner, spec: JsonObject, needs: Needs) -> Receipt:
        """Stale if the owner has one, with this lender or with any other."""

    async def commit(self, receipt: Receipt, spec: JsonObject, needs: Needs) -> Receipt: ...

    async def archive(self, owner: Owner, records: Sequence[JsonObject]) -> str:
        """Store records apart, under a new name, or raise Forbidden.

        They last for as long as every commit lists that name in `archives`.
        """

    async def recall(self, receipt: Receipt, name: str) -> Sequence[JsonObject] | None:
        """None if they are missing, and Stale if that may be because the Receipt has changed."""

    async def close_request(self, receipt: Receipt) -> Receipt:
        """Its `forget_request` and its `consent` have been dealt with."""

    async def delete(self, receipt: Receipt) -> None:
        """Also lets go of one that someone else has asked to delete."""

    def each(self, namespace: str | None) -> AsyncIterator[Receipt]:
        """None stands for every namespace. Forbidden if the caller may not see that much."""

    def needing(self, namespace: str, named: Named) -> AsyncIterator[Owner]:
        """Of the Receipts that are kept in this namespace. `named` is as seen from there."""


async def wherever_kept(store: RecordStore, owner: Owner) -> Receipt | None:
    """The Receipt of that name, whichever lender it has."""
    try:
        return await store.load(owner)
    except KeptElsewhere as error:
        return await store.load(error.owner)


class Owners(Protocol):
    async def find(self, kind: OwnerKind, namespace: str, name: str) -> Subject | None: ...

    async def read(self, owner: Owner) -> Subject | None:
        """None also if it has another lender by now."""

    async def exists(self, owner: Owner) -> bool:
        """True also if the caller may not know."""

    async def is_orphaned(self, subject: Subject) -> bool:
        """Whether whoever deleted it asked that what it owns be left in place."""

    async def mark(
        self, subject: Subject, annotations: Mapping[str, str | None], held: bool | None = None
    ) -> Subject:
        """Set annotations (None removes one), and hold it against deletion or let it go."""

    async def set_status(self, subject: Subject, status: JsonObject) -> Subject: ...

    async def delete(self, subject: Subject) -> None: ...

    async def announce(self, subject: Subject, severity: Severity, reason: str, message: str) -> None:
        """Never fails."""


class Secrets(Protocol):
    async def read(self, namespace: str, name: str, not_before: float | None = None) -> Secret | None: ...

    async def check_creatable(self, owner: Owner, name: str) -> None:
        """Waiting if a quota or a policy stands in the way."""

    async def write(
        self, owner: Owner, name: str, values: Mapping[str, str], sources: Mapping[str, str]
    ) -> None:
        """Set these keys, making the Secret if need be. Invalid if that can never succeed."""

    async def note_sources(self, owner: Owner, secret: Secret, sources: Mapping[str, str]) -> None:
        """Does nothing if the Secret has changed since it was read."""


@dataclass(frozen=True, slots=True)
class Connection:
    spec: JsonObject
    is_held: bool = False


class Connections(Protocol):
    async def read(self, namespace: str, name: str, not_before: float | None = None) -> Connection | None: ...


class TemplateStore(Protocol):
    async def read(self, namespace: str, name: str, not_before: float | None = None) -> ObjectView | None: ...

    async def labels_of(self, namespace: str, not_before: float | None = None) -> Mapping[str, str]: ...


class Holds(Protocol):
    """Keeps a Template that is in use, and what a recorded deletion needs, from being deleted first."""

    async def hold(self, namespace: str, named: Named) -> None: ...

    async def release(self, namespace: str, kind: str, name: str) -> bool:
        """False if it is still needed, and this should be tried again."""


class Turns(Protocol):
    """Whose turn it is in a lane."""

    async def enter(self, owner: Owner, place: Place) -> str | None:
        """None from this Operation's turn until its end. Before that, how to see who is first."""

    async def superseding(self, owner: Owner, place: Place) -> Decimal | None:
        """A higher version that has run."""

    def has_run(self, owner: Owner, place: Place) -> None:
        """Its end, which is about to be recorded, leaves effects."""


class Gap(Enum):
    """Why an owner that has no Receipt may have run before."""

    NEW_NAMESPACE = "this namespace has been deleted and made again since steps ran in it"
    NEW_CLUSTER = "Flux or Argo CD applied this on a cluster where Fixpoint had no records"


class History(Protocol):
    """What is known of a namespace's past, and kept outside it."""

    async def gap(self, subject: Subject, not_before: float | None = None) -> Gap | None: ...

    async def note_use(self, namespace: str, not_before: float | None = None) -> None:
        """Calls are made in it that must not be repeated."""
