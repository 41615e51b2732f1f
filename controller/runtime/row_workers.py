"""Runs the deliveries that are rows, on every replica, with the same pass as any Operation.

It holds only the rows that are running. One that has to wait is let go with the time at which it is due, and
whichever replica has room then claims it. A claim only spares work: a pass is as safe without one.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import NoReturn

from controller.api.budget import OBJECTS
from controller.api.names import Owner
from controller.api.problems import BackendError, Stale
from controller.api.tenant import working_for
from controller.backends.postgresql.claimed import Claim
from controller.backends.postgresql.database import StoreError
from controller.backends.postgresql.records import CLAIM_SECONDS
from controller.backends.postgresql.rows import Row
from controller.backends.postgresql.store import Store
from controller.cluster.tasks import cancel_and_wait, set_within, surviving
from controller.reconcile.reconciler import Reconciler, WatchHint
from controller.runtime.work_queue import Limits
from controller.runtime.workers import FIRST_BACKOFF_SECONDS, after_failure

POLL_SECONDS = 0.25
RENEW_SECONDS = CLAIM_SECONDS / 5
SWEEP_SECONDS = 5.0
_SOONEST_POLL_SECONDS = 0.01
# Passes share one read of a Connection, Secret or Template for this long.
_READ_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 2.0
_MOST_FAILURES = 3  # before a row is let go, for another replica to try


class RowWorkers:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        may_claim: Callable[[], bool],
        passed: Callable[[str, float], None] = lambda result, seconds: None,
    ) -> None:
        self._records = store.records
        self._claims = store.claims
        self._history = store.history
        self._limits = limits
        self._may_claim = may_claim
        self._passed = passed
        self._reconciler = Reconciler(
            store.for_rows(lambda: self._records.runner is self), tends_receipts=False
        )
        self._tasks: dict[Owner, asyncio.Task[None]] = {}
        self._claimed_again: set[Owner] = set()
        self._busy: Counter[str] = Counter()  # running or reserved, by namespace
        self._from_backlog: Counter[str] = Counter()
        self._has_room = asyncio.Event()

    @property
    def running(self) -> int:
        return len(self._tasks)

    def _room(self, namespace: str) -> int:
        limits = self._limits
        return max(0, min(limits.per_namespace - self._busy[namespace], limits.total - self._busy.total()))

    @contextmanager
    def reserving(self, namespace: str, wanted: int) -> Iterator[int]:
        granted = min(wanted, self._room(namespace))
        self._busy[namespace] += granted
        try:
            yield granted
        finally:
            self._count_down(self._busy, namespace, granted)
            if granted < wanted:
                self._has_room.set()  # there may be by now

    @staticmethod
    def _count_down(counts: Counter[str], namespace: str, by: int) -> None:
        counts[namespace] -= by
        if not counts[namespace]:
            del counts[namespace]

    def start(self, row: Row, is_from_backlog: bool = False) -> None:
        if (key := row.key) in self._tasks:
            self._claimed_again.add(key)
            return
        self._claims.held[key] = Claim.of(row)
        self._busy[row.namespace] += 1
        self._from_backlog[row.namespace] += is_from_backlog
        self._tasks[key] = asyncio.create_task(self._work(key, is_from_backlog), context=Context())

    def stop_taking(self) -> None:
        self._records.runner = None

    async def run(self) -> None:
        """Until cancelled, which also ends the passes."""
        self._records.runner = self
        loops = [
            asyncio.create_task(_again_and_again(each)) for each in (self._claim, self._renew, self._sweep)
        ]
        try:
            await asyncio.gather(*loops)
        finally:
            self.stop_taking()
            await cancel_and_wait([*loops, *self._tasks.values()])

    async def _claim(self) -> float:
        limits = self._limits
        self._has_room.clear()
        if self._records.runner and self._may_claim():
            # New arrivals can take every place as it comes free, so a quarter more is kept for what is due.
            def quota(limit: int, busy: int, from_backlog: int) -> int:
                return max(0, limit - busy, max(1, limit // 4) - from_backlog)

            quotas = {
                namespace: quota(limits.per_namespace, busy, self._from_backlog[namespace])
                for namespace, busy in self._busy.items()
            }
            most = quota(limits.total, self._busy.total(), self._from_backlog.total())
            for row in await self._records.claim(most, limits.per_namespace, quotas):
                self.start(row, is_from_backlog=True)
        await set_within(self._has_room, POLL_SECONDS)
        return _SOONEST_POLL_SECONDS

    async def _renew(self) -> float:
        soon = self._records.database.clock() + CLAIM_SECONDS * 0.7
        if ending := [key for key, claim in self._claims.held.items() if (claim.row.due_at or soon) < soon]:
            await self._records.renew(ending)
        return RENEW_SECONDS

    async def _sweep(self) -> float:
        await self._records.database.read_clock()
        return _SOONEST_POLL_SECONDS if await self._records.sweep() else SWEEP_SECONDS

    async def _work(self, key: Owner, is_from_backlog: bool) -> None:
        try:
            with working_for(key.namespace), OBJECTS.holding():
                await self._see_through(key, is_from_backlog)
        finally:
            del self._tasks[key], self._claims.held[key]
            self._claimed_again.discard(key)
            self._count_down(self._busy, key.namespace, 1)
            self._count_down(self._from_backlog, key.namespace, is_from_backlog)
            if is_from_backlog:
                self._has_room.set()

    async def _see_through(self, key: Owner, is_from_backlog: bool) -> None:
        """Until the row is let go, and no outcome is left unrecorded."""
        failures, owner = 0, key
        while True:
            began, result = time.monotonic(), "ok"
            try:
                if is_from_backlog and not self._reconciler.has_unrecorded_outcomes(owner):
                    await self._history.enter(key.namespace)  # it may be of a disposable one before this
                claim = await self._claims.current(key)
                assert claim
                if claim.subject and not self._reconciler.has_unrecorded_outcomes(owner):
                    owner = claim.subject.owner
                delay = await self._reconciler.reconcile(owner, WatchHint("", began - _READ_SECONDS))
            except (Exception, asyncio.CancelledError) as error:
                failures += 1
                result, delay = after_failure(key, error, failures)
            self._passed(result, time.monotonic() - began)
            must_stay = self._reconciler.has_unrecorded_outcomes(owner) or (
                result != "ok" and failures < _MOST_FAILURES
            )
            if not must_stay and await self._let_go(key, delay if result == "ok" else CLAIM_SECONDS):
                return
            if must_stay or result != "ok":
                await asyncio.sleep(min(delay or FIRST_BACKOFF_SECONDS, _LONGEST_RETRY_SECONDS))

    async def _let_go(self, key: Owner, delay: float | None) -> bool:
        """False if it has changed, and needs another pass."""
        try:
            await self._claims.release(key, delay)
        except Stale:
            return False
        except BackendError:
            return True  # its claim runs out
        if key in self._claimed_again:
            self._claimed_again.discard(key)
            self._claims.held[key].is_current = False
            return False
        return True


async def _again_and_again(work: Callable[[], Awaitable[float]]) -> NoReturn:
    while True:
        pause = 2 * POLL_SECONDS
        with surviving("Looking after rows"), suppress(StoreError):  # the database logs why
            pause = await work()
        await asyncio.sleep(pause)
