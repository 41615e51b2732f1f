"""Where an Operation stands among the messages that must run in order. This is a stored format."""

from decimal import Decimal

from pydantic import ConfigDict, ValidationError

from controller.api.base import JsonObject, Stored
from controller.api.canonical import canonical
from controller.api.names import PLACE


class Place(Stored):
    model_config = ConfigDict(extra="ignore")

    lane: str
    """A hash of the Inbox's name and the order key."""
    position: int
    """Lower goes first."""
    version: Decimal | None = None
    scale: str = ""
    """A hash of the expression that gave the version. Versions from another cannot be compared with it."""
    is_retried: bool = False
    """Whether it has been a dead letter, so that having begun once gives it no precedence."""
    first_position: int | None = None
    """Its position before it was first retried, by which several dead letters are retried in order."""

    def annotation(self) -> str:
        return canonical(self.wire())

    @classmethod
    def read(cls, annotation: str | None) -> "Place | None":
        try:
            return cls.model_validate_json(annotation) if annotation else None
        except ValidationError:
            return None

    @classmethod
    def of(cls, operation: JsonObject) -> "Place | None":
        return cls.read((operation["metadata"].get("annotations") or {}).get(PLACE))


def position_at(moment: float) -> int:
    return int(moment * 1e6)


class Positions:
    """Gives each behind all that are known, also if whoever numbered those had a clock that was ahead."""

    def __init__(self) -> None:
        self._last = 0

    def next(self, now: float) -> int:
        self._last = max(position_at(now), self._last + 1)
        return self._last

    def note(self, position: int) -> None:
        self._last = max(self._last, position)
