"""The time that replicas agree on, whatever their own wall clocks say: the API server's, or the store's."""

import math
import time
from collections.abc import Callable

# How fast two machines' clocks may part, so that what was learnt long ago counts for less.
_DRIFT = 1e-4


class ServerClock:
    """Gives this machine's wall clock while that agrees with the server, else the nearest time that does.

    Each answer's `Date` bounds the server's lead over the steady clock, and more answers narrow the bounds.
    They are not kept against the wall clock, so a step in that changes nothing.
    """

    def __init__(
        self, wall: Callable[[], float] = time.time, steady: Callable[[], float] = time.monotonic
    ) -> None:
        self._wall = wall
        self._steady = steady
        self._least_lead, self._most_lead = -math.inf, math.inf
        self._observed_at = steady()

    def __call__(self) -> float:
        now, wall = self._steady(), self._wall()
        if self._least_lead <= wall - now <= self._most_lead:
            return wall
        least, most = self._lead_at(now)
        return min(max(wall, now + least), now + most)

    def observe(self, date: float, took: float, resolution: float = 1) -> None:
        """An answer has just come. Within the last `took` seconds, the server's clock showed `date`."""
        now = self._steady()
        least, most = date - now, date + resolution - (now - took)
        known_least, known_most = self._lead_at(now)
        # Otherwise the server's clock has been set, or this machine has slept, and the past is no guide.
        if least <= known_most and known_least <= most:
            least, most = max(least, known_least), min(most, known_most)
        self._least_lead, self._most_lead, self._observed_at = least, most, now

    def _lead_at(self, now: float) -> tuple[float, float]:
        doubt = (now - self._observed_at) * _DRIFT
        return self._least_lead - doubt, self._most_lead + doubt
