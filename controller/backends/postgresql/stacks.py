"""Tells an index of holders which things the Stacks in the store hold."""

import asyncio
import math
import time
from collections.abc import Sequence

from controller.api.names import Owner
from controller.backends.postgresql.records import Records
from controller.state.holders import Holders
from controller.state.listings import Listings

_FRESH_SECONDS = 1.0  # about what a watch may lag by
_READ_AT_ONCE = 100


class StoredStacks(Listings):
    """Stands in for the watch of Receipts: to complete the listing is to read what has changed."""

    def __init__(self, records: Records, holders: Holders, namespaces: Sequence[str] = ()) -> None:
        super().__init__(namespaces)
        self.are_watched = True
        self._records = records
        self._holders = holders
        self._revisions: dict[Owner, int] = {}
        self._read_at = -math.inf
        self._reading = asyncio.Lock()

    async def complete(self, kind: str) -> None:
        async with self._reading:
            if (began := time.monotonic()) < self._read_at + _FRESH_SECONDS:
                return
            latest = await self._records.stacks()
            changed = [owner for owner, revision in latest.items() if self._revisions.get(owner) != revision]
            for start in range(0, len(changed), _READ_AT_ONCE):
                for row in await self._records.read_all(changed[start : start + _READ_AT_ONCE]):
                    if receipt := row.as_kept():
                        self._holders.notice(receipt)
            self._revisions, self._read_at = latest, began
