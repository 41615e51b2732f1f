"""Writes an Inbox's status, on the replica that looks after it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from controller.api.base import JsonObject
from controller.api.problems import BackendError, Waiting
from controller.cluster.client import MERGE_PATCH, OPERATOR, path_of
from controller.cluster.listing import name_of
from controller.inbox.definition import Inbox
from controller.inbox.intake import Intake
from controller.inbox.status import Counts, Health, Ticks, at_cap, status_for

_RETRY_SECONDS = 1
# Counts change with each message, and status must not.
_SECONDS_BETWEEN_COUNTS = 5


class StatusWriter:
    def __init__(
        self, intake: Intake, inbox: Callable[[], Inbox], body: Callable[[], JsonObject], base_url: str | None
    ) -> None:
        self.health: Health | None = None  # goes before `source_health`
        self.source_health: Health | None = None
        self.ticks: Ticks | None = None
        self._intake = intake
        self._inbox = inbox
        self._body = body
        self._base_url = base_url
        self._counts: Counts | None = None
        self._stale = asyncio.Event()

    def refresh(self) -> None:
        self._stale.set()

    async def keep_status(self) -> NoReturn:
        while True:
            await self._stale.wait()
            self._stale.clear()
            inbox, health = self._inbox(), self.health or self.source_health
            if health is None:
                continue  # still connecting
            if health.holds in ("Ready", "Reconciling"):
                health = await self._health_at_cap(inbox) or health
            url = None
            if inbox.source and inbox.source.http and self._base_url is not None:
                url = f"{self._base_url}/inbox/{inbox.namespace}/{inbox.name}"
            current = self._body().get("status", {})
            status = status_for(
                health, self._counts, inbox.generation, url, current, self._intake.services.clock()
            )
            status |= self.ticks.fields() if self.ticks else {}
            if status == current:
                continue
            if status.get("store") == current.get("store"):
                status.pop("store", None)  # or it could bring back one that was just taken off
            try:
                await self.patch({"url": None, "stored": None, "pending": None, **status})
            except BackendError:
                self._stale.set()
            # Lets the watch show this write, and bounds what a flapping source costs.
            await asyncio.sleep(_RETRY_SECONDS)

    async def patch(self, status: JsonObject) -> None:
        path, patch = f"{path_of('Inbox', *name_of(self._body()))}/status", {"status": status}
        await self._intake.services.cluster.request(
            OPERATOR, "PATCH", path, body=patch, content_type=MERGE_PATCH
        )

    async def _health_at_cap(self, inbox: Inbox) -> Health | None:
        with suppress(Waiting):
            if inbox.spec and await (await self._intake.keys(inbox)).is_at_cap():
                return at_cap(inbox.spec.max_stored, inbox.listing_command)
        return None

    async def keep_counts(self) -> NoReturn:
        pending_operations = await self._intake.pending_by_inbox.of(self._inbox())
        was_at_cap, due = None, 0.0
        try:
            while True:
                try:
                    keys = await self._intake.keys(self._inbox())
                    is_at_cap = await keys.is_at_cap()
                    is_due = is_at_cap != was_at_cap or time.monotonic() >= due
                    if is_due and (
                        (counts := await keys.counts()) != self._counts or is_at_cap != was_at_cap
                    ):
                        self._counts, was_at_cap = counts, is_at_cap
                        due = time.monotonic() + _SECONDS_BETWEEN_COUNTS
                        self._stale.set()
                        pending_operations.wake()  # it may be `maxStored` that has changed
                except (BackendError, Waiting):
                    self._counts = None
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._counts = None
