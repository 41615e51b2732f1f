"""What an operator does besides, when it has a store."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.api.base import JsonObject
from controller.api.names import Owner
from controller.api.problems import BackendError
from controller.backends.postgresql.inboxes import give_up_inboxes
from controller.backends.postgresql.store import Store
from controller.cluster.subscriptions import EventType
from controller.cluster.tasks import run_together
from controller.inbox.moving_in import MovingIn
from controller.inbox.showing import Showing
from controller.inbox.standing import StoredInboxes
from controller.runtime.metrics import store_up
from controller.runtime.row_workers import RowWorkers
from controller.runtime.work_queue import Limits

_RETRY_SECONDS = 1.0
_LEAVING_SECONDS = 2.0
# By the fields of a Tally.
_INBOX_GAUGES = {
    "pending": "Deliveries that have not ended.",
    "lag_seconds": "How long the most overdue delivery has been due with no replica taking it.",
    "oldest_pending_seconds": "The age of the oldest delivery that has not ended.",
    "lanes_waiting": "Lanes in which a delivery is behind another.",
    "dead_letters": "Deliveries that have failed.",
    "hidden": "Deliveries that need a person, and are not shown as Operations.",
}


async def until_answered(ask: Callable[[], Awaitable[None]]) -> None:
    while True:
        with suppress(BackendError):  # the database logs why
            await ask()
            return
        await asyncio.sleep(_RETRY_SECONDS)


class StoreRuntime:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        wake: Callable[[Owner], None],
        passed: Callable[[str, float], None] = lambda result, seconds: None,
    ) -> None:
        self.store = store
        self.inboxes = StoredInboxes(store, self._why_not_moved_in)
        self.rows = RowWorkers(store, limits, lambda: self.inboxes.is_current, passed)
        self._wake = wake
        self._term: tuple[MovingIn, Showing] | None = None

    async def begin_term(self) -> None:
        """Before the leader's watches start."""
        await until_answered(self.store.tell_leader_of_holders)
        moving_in = MovingIn(self.store)
        self._term = moving_in, Showing(self.store, moving_in, self._wake)

    async def lead(self) -> None:
        """Until cancelled."""
        assert self._term
        try:
            await run_together([asyncio.create_task(part.run()) for part in self._term])
        finally:
            self._term = None

    def notice(self, kind: str, event_type: EventType, body: JsonObject) -> None:
        if self._term and kind in ("Receipt", "Operation"):
            self._term[kind == "Operation"].notice(body, event_type == "DELETED")

    def _why_not_moved_in(self, namespace: str) -> str | None:
        listings = self.store.for_objects.listings
        if self._term is None or not (listings.is_complete("Receipt") and listings.is_complete("Operation")):
            return "the operator is listing Receipts and Operations"
        if left := {owner.name for part in self._term for owner in part.left_in(namespace)}:
            return f"{len(left):,} Operations have yet to move in, such as {min(left)}"
        return None

    async def leave(self) -> None:
        """So that the other replicas need not wait for claims to run out."""
        with suppress(BackendError, TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                await give_up_inboxes(self.store.database)


@dataclass(eq=False)
class StoreReadings(Collector):
    runtime: StoreRuntime

    def collect(self) -> Iterator[Metric]:
        inboxes = self.runtime.inboxes
        yield store_up(self.runtime.store.database.problem is None and not inboxes.is_any_behind)
        yield GaugeMetricFamily(
            "fixpoint_rows_running", "Deliveries now running here.", self.runtime.rows.running
        )
        for field, meaning in _INBOX_GAUGES.items():
            gauge = GaugeMetricFamily(f"fixpoint_inbox_{field}", meaning, labels=["namespace", "inbox"])
            for name, tally in inboxes.tallies.items():
                gauge.add_metric(name, getattr(tally, field))
            yield gauge
