"""What can become of a message at the intake."""

from dataclasses import dataclass

from controller.inbox.delivery import Flaw
from controller.inbox.keys import Entry


@dataclass(frozen=True, slots=True)
class New:
    entry: Entry


@dataclass(frozen=True, slots=True)
class Repeat:
    entry: Entry


@dataclass(frozen=True, slots=True)
class Filtered:
    pass


@dataclass(frozen=True, slots=True)
class Unfit:
    """Nothing was stored, so the message must be refused or become a dead letter."""

    flaw: Flaw
    reason: str
    name: str | None = None  # of the Operation that its key belongs to
    detail: str = ""  # more of the reason, which the sender is not told


Admission = New | Repeat | Filtered | Unfit
