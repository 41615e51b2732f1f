"""An Inbox's status: the health of its source as kstatus conditions, and what it has stored."""

from dataclasses import dataclass
from typing import Literal

from controller.api.base import JsonObject
from controller.api.limits import MIB
from controller.api.status import conditions_for
from controller.api.store_mark import StoreMark

_LONGEST_MESSAGE = 1000
_AT_CAP = "StorageFull"


@dataclass(frozen=True, slots=True)
class Health:
    holds: Literal["Ready", "Reconciling", "Stalled"] | None  # the one condition that is true
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Counts:
    dead_letters: int
    stored: str | None = None  # in etcd
    pending: int | None = None  # these two in a store
    mark: StoreMark | None = None

    @classmethod
    def of(cls, dead_letters: int, stored_bytes: int) -> "Counts":
        return cls(dead_letters, f"{stored_bytes // MIB}Mi")


@dataclass(frozen=True, slots=True)
class Ticks:
    last: str | None
    next: str

    def fields(self) -> JsonObject:
        return {"nextTick": self.next} | ({"lastTick": self.last} if self.last else {})


def at_cap(max_stored: int | str, listing: str) -> Health:
    message = (
        f"taking no new messages: its Operations, Receipts and dead letters have reached maxStored,"
        f" {max_stored}. Raise that, or retry or delete dead letters: {listing}"
    )
    return Health("Stalled", _AT_CAP, message)


def shows_cap(status: JsonObject, generation: int) -> bool:
    reasons = [condition.get("reason") for condition in status.get("conditions", ())]
    return status.get("observedGeneration") == generation and _AT_CAP in reasons


def status_for(
    health: Health, counts: Counts | None, generation: int, url: str | None, current: JsonObject, now: float
) -> JsonObject:
    """Equal to `current` if nothing has changed. Its ticks stay, and so do its counts without `counts`."""
    message = health.message[:_LONGEST_MESSAGE]
    status = {
        "observedGeneration": generation,
        "conditions": conditions_for(health.holds, health.reason, message, generation, current, now),
        "message": message,
        "url": url,
        "lastTick": current.get("lastTick"),
        "nextTick": current.get("nextTick"),
        "deadLetters": counts.dead_letters if counts else current.get("deadLetters"),
        "stored": counts.stored if counts else current.get("stored"),
        "pending": counts.pending if counts else current.get("pending"),
        "store": counts.mark.wire() if counts and counts.mark else current.get("store"),
    }
    return {field: value for field, value in status.items() if value is not None}
