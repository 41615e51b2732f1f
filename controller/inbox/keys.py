"""What an Inbox has stored, whether as objects or as rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from controller.api.base import JsonObject
from controller.api.inbox import InboxSpec
from controller.api.names import DELIVERY
from controller.api.problems import Waiting
from controller.api.receipt import End, Failure
from controller.engine.journal import Receipt
from controller.inbox.delivery import Delivery
from controller.inbox.status import Counts

if TYPE_CHECKING:  # slow to load, and the command line needs none
    from controller.inbox.bookmark import KeptBookmark


class OutOfReach(Waiting):
    def __init__(self) -> None:
        super().__init__("the Inbox cannot reach its keys; its status says why")


class Full(Waiting):
    """At `maxPending`, or else at `maxStored`."""

    @classmethod
    def at(cls, max_pending: int) -> "Full":
        return cls(f"{max_pending} Operations are unfinished, which is the Inbox's maxPending")


class AtCap(Full):
    """At `maxStored`."""


@dataclass(frozen=True, slots=True)
class Entry:
    """What is stored under one name."""

    name: str
    delivery: Delivery | None  # None if no Inbox made it
    end: End | None = None
    failure: Failure | None = None
    uid: str | None = None  # the Operation's; None once it is gone
    is_being_deleted: bool = False
    is_superseded: bool = False


def entry_of(name: str, operation: JsonObject | None, receipt: Receipt | None) -> Entry | None:
    journal = receipt.spec if receipt else {}
    metadata = operation["metadata"] if operation else {}
    # `fixpoint forget` leaves a Receipt that records nothing.
    if not (operation or journal.get("delivery") or journal.get("end") or journal.get("records")):
        return None
    return Entry(
        name,
        Delivery.read(journal.get("delivery") or delivery_annotation(operation)),
        End.model_validate(journal["end"]) if journal.get("end") else None,
        Failure.model_validate(journal["failure"]) if journal.get("failure") else None,
        metadata.get("uid"),
        "deletionTimestamp" in metadata,
        "supersededBy" in journal,
    )


def delivery_annotation(operation: JsonObject | None) -> str | None:
    return operation["metadata"].get("annotations", {}).get(DELIVERY) if operation else None


@dataclass(frozen=True, slots=True)
class Arrival:
    operation: JsonObject
    is_capped: bool  # `maxStored` holds back only what is new, since finishing the rest is how room is made
    parts: Mapping[str, bytes] = field(default_factory=dict)  # of a dead letter's message, by Secret


class Keys(Protocol):
    """Of one Inbox."""

    received_at_once: int
    created_at_once: int  # and so, how many a broker need hand out ahead

    async def find(self, name: str) -> Entry | None: ...

    async def find_by_alias(self, alias: str) -> str | None: ...

    async def create(self, arrivals: Sequence[Arrival]) -> list[Entry]:
        """What each name holds afterwards, which is another arrival's if that came first.

        None is stored ahead of an earlier one. If there is room only for some, those; if for none, Full.
        """

    async def keep_parts(self, entry: Entry, parts: Mapping[str, bytes]) -> None:
        """After `create`, and again for each repeat, since they may not have been stored with it."""

    async def next_position(self) -> int: ...

    async def take_over(self) -> None:
        """Before the source is read."""

    async def wait_for_room(self, spec: Callable[[], InboxSpec], patience: float) -> int:
        """For how many. Raises Full."""

    async def wait_for_end(self, name: str, patience: float) -> Entry | None:
        """The entry, if the wait has come across it."""

    async def is_at_cap(self) -> bool: ...

    async def counts(self) -> Counts: ...

    def bookmark(self) -> "KeptBookmark": ...
