"""Whether every watch of this process still works, for /healthz.

An outage of the API server is no fault of a watch: it keeps asking, and a restart would not help it.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

# The server is asked to end each watch after this long. Bookmarks are not promised, but that end is, so
# a watch that is silent for longer has lost its connection.
WATCH_SECONDS = 30
IDLE_SECONDS = WATCH_SECONDS + 5
OPENING_SECONDS = 15
REFUSED_SECONDS = 20
UNANSWERED_SECONDS = 120
STUCK_SECONDS = 180
_STEADY_SECONDS = 60


def watch_name(kind: str, namespace: str | None, label_selector: str | None = None) -> str:
    labelled = f" labelled {label_selector}" if label_selector else ""
    return f"the watch of {kind} objects{labelled} in {namespace or 'all namespaces'}"


class Vitals:
    """What became of one watch's requests."""

    def __init__(self, name: str, is_tenants: bool, clock: Callable[[], float]) -> None:
        self.name = name
        self.established = False
        self.failure: str | None = None
        # It runs with a tenant's rights, on an API of the tenant's choice, so it may well fail.
        self._is_tenants = is_tenants
        self._clock = clock
        self._asked_at = self._answered_at = self._steady_since = clock()
        self._refused_since: float | None = None

    def asking(self) -> None:
        self._asked_at = self._clock()

    def answered(self) -> None:
        now = self._clock()
        if now - self._answered_at > _STEADY_SECONDS:
            self._steady_since = now
        self._answered_at = now

    def watching(self) -> None:
        self.answered()
        if self.failure:
            log.log(logging.DEBUG if self._is_tenants else logging.INFO, "Resumed %s", self.name)
        self.established = True
        self.failure = self._refused_since = None

    def failed(self, failure: str, status: int | None = None) -> None:
        is_refused = status in (401, 403, 404)
        if is_refused and not self._is_tenants:
            failure += "; check the operator's RBAC and that the CRDs are installed"
        if failure != self.failure:
            log.log(
                logging.DEBUG if self._is_tenants else logging.WARNING, "Retrying %s: %s", self.name, failure
            )
        if status is not None:
            self.answered()
        self.failure = failure
        if not is_refused:
            self._refused_since = None
        elif self._refused_since is None:
            self._refused_since = self._clock()

    @property
    def is_steady(self) -> bool:
        now = self._clock()
        return (
            now - self._answered_at < IDLE_SECONDS
            and self._answered_at - self._steady_since > _STEADY_SECONDS
        )

    def problem(self, server_answers: bool) -> str | None:
        now = self._clock()
        if now - self._asked_at > STUCK_SECONDS:
            return f"{self.name} has made no request for {now - self._asked_at:.0f}s"
        if self._is_tenants:
            return None
        if self._refused_since is not None and now - self._refused_since > REFUSED_SECONDS:
            return f"{self.name} is refused: {self.failure}"
        if server_answers and now - self._answered_at > UNANSWERED_SECONDS:
            return f"{self.name} has had no answer for {now - self._answered_at:.0f}s, while others have"
        return None


class WatchHealth:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._watches: dict[Vitals, None] = {}

    @contextmanager
    def tracking(self, name: str, *, is_tenants: bool = False) -> Iterator[Vitals]:
        vitals = Vitals(name, is_tenants, self._clock)
        self._watches[vitals] = None
        try:
            yield vitals
        finally:
            del self._watches[vitals]

    def problem(self) -> str | None:
        server_answers = any(watch.is_steady for watch in self._watches)
        return next(filter(None, (watch.problem(server_answers) for watch in self._watches)), None)
