"""Times waits on this process's own monotonic clock.

A time in a Receipt may come from a machine whose clock was behind, and a wait that ends early can repeat an
effect. But whatever a Receipt records began before this process first saw it there. So a wait lasts until
its recorded end, and also for its whole length from that first sight.
"""

import time
from collections.abc import Hashable

from cachetools import LRUCache

# A mark that is forgotten starts again, which only makes its wait longer.
_MOST_MARKS = 50_000


class Stopwatch:
    def __init__(self) -> None:
        self._started: LRUCache[Hashable, float] = LRUCache(_MOST_MARKS)

    def elapsed(self, mark: Hashable, already: float = 0) -> float:
        """Seconds since this mark was first given, on top of those that had `already` passed by then."""
        now = time.monotonic()
        return now - self._started.setdefault(mark, now - already)
