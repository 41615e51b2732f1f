"""An Inbox's status: the health of its source, as kstatus conditions."""

from dataclasses import dataclass
from typing import Literal

from controller.api.base import JsonObject
from controller.api.status import conditions_for

_LONGEST_MESSAGE = 1000


@dataclass(frozen=True, slots=True)
class Health:
    holds: Literal["Ready", "Reconciling", "Stalled"] | None  # the one condition that is true
    reason: str
    message: str


def status_for(
    health: Health, generation: int, url: str | None, current: JsonObject, now: float
) -> JsonObject:
    """Equal to `current` if nothing has changed."""
    message = health.message[:_LONGEST_MESSAGE]
    conditions = conditions_for(health.holds, health.reason, message, generation, current, now)
    status = {"observedGeneration": generation, "conditions": conditions, "message": message}
    return status if url is None else status | {"url": url}
