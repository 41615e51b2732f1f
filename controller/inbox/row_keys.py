"""An Inbox's keys in the store: one row each, with its Operation for a while and its Receipt for longer."""

import asyncio
import base64
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from controller.api.base import JsonObject, seconds, timestamp
from controller.api.canonical import canonical
from controller.api.inbox import InboxSpec
from controller.api.names import DEAD_LETTER, Owner
from controller.api.place import Place
from controller.api.problems import Waiting
from controller.backends.postgresql.inboxes import pending_in
from controller.backends.postgresql.records import Change, Refusal, blank
from controller.backends.postgresql.rows import Columns, Row, settled
from controller.inbox.bookmark import StoredBookmark
from controller.inbox.definition import Inbox, open_spec
from controller.inbox.delivery import ALIAS_LABEL, INBOX_LABEL
from controller.inbox.keys import Arrival, Entry, Full, entry_of
from controller.inbox.status import Counts
from controller.ports import wherever_kept

if TYPE_CHECKING:
    from controller.inbox.standing import StoredInboxes

MESSAGE_PAGE = "message"
# How soon another replica's work is noticed: at first, and after a long wait.
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 0.25, 1.0
_ROOM_RECHECK_SECONDS = 0.1
_SHOWN_WITHIN_SECONDS = 30.0  # or else it runs as a row: its Inbox may be showing all that it can


def with_operation(row: Row, operation: JsonObject, now: float) -> Columns:
    """`operation` has the metadata that a pass reads: a uid, a generation and a time."""
    labels, place = operation["metadata"].get("labels") or {}, Place.of(operation)
    columns: Columns = {"operation": canonical(operation), "status": None, "alias": labels.get(ALIAS_LABEL)}
    if row.opened_at is None:
        columns |= {"inbox": labels.get(INBOX_LABEL, ""), "lane": place and place.lane}
    return columns | settled(row, row.spec(), operation["spec"], now)


def message_page(parts: Mapping[str, bytes]) -> dict[str, str]:
    encoded = {name: base64.b64encode(part).decode() for name, part in parts.items()}
    return {MESSAGE_PAGE: canonical(encoded)} if parts else {}


def entry_in(row: Row) -> Entry | None:
    if not row.revision:
        return None
    subject = row.subject()
    return entry_of(row.name, subject.body if subject else None, row.receipt_for(row.owner))


class RowKeys:
    """Implements `Keys`."""

    received_at_once = created_at_once = 100

    def __init__(self, stored: "StoredInboxes", inbox: Inbox) -> None:
        self._stored = stored
        self._records = stored.store.records
        self._services = stored.store.for_objects
        self._inbox = inbox

    def _owner(self, name: str) -> Owner:
        return Owner("Operation", self._inbox.namespace, name)

    async def find(self, name: str) -> Entry | None:
        row = await self._records.read(self._owner(name))
        if row.is_unconfirmed and row.operation is None:
            # It is being imported, and the Receipt in the cluster may have got further.
            await wherever_kept(self._services.receipts, row.key)
            if (row := await self._records.read(row.key)).is_unconfirmed:
                raise Waiting(f"the Receipt of Operation {name} is moving into the store")
        return await self._entry(row)

    async def _entry(self, row: Row) -> Entry | None:
        # Until the leader has noted its deletion, a repeat would be acknowledged and not resume it.
        if row.is_shown and row.opened_at and not await self._services.owners.find(*row.key[:3]):
            raise Waiting(f"Operation {row.name} is being made or deleted")
        return entry_in(row)

    async def find_by_alias(self, alias: str) -> str | None:
        return await self._records.by_alias(self._inbox.namespace, alias)

    async def create(self, arrivals: Sequence[Arrival]) -> list[Entry]:
        owners = [self._owner(arrival.operation["metadata"]["name"]) for arrival in arrivals]
        # A key may have a row and no Operation. Several must go in at the first try, to keep their order.
        rows = await self._records.read_all(owners) if len(owners) > 1 else [blank(owners[0])]
        entries: list[Entry] = []
        for arrival, row in zip(arrivals, await self._write(arrivals, rows), strict=True):
            while row == "stale":
                latest = await self._records.read(owners[len(entries)])
                [row] = await self._write([arrival], [latest])
            if not isinstance(row, Entry):
                break
            entries.append(row)
        if not entries:
            raise Full.at(open_spec(self._inbox).max_pending)
        return entries

    async def _write(self, arrivals: Sequence[Arrival], rows: Sequence[Row]) -> list[Entry | Refusal]:
        known = [await self._entry(row) for row in rows]
        free = [index for index, entry in enumerate(known) if not (entry and (entry.uid or entry.end))]
        runner = self._records.runner
        with runner.reserving(self._inbox.namespace, len(free)) if runner else nullcontext(0) as room:
            changes = [
                self._change(arrivals[each], rows[each], count < room) for count, each in enumerate(free)
            ]
            written = dict(zip(free, await self._records.write_all(changes) if free else (), strict=True))
        results = [written.get(index) or rows[index] for index in range(len(rows))]
        return [each if isinstance(each, str) else entry_in(each) or "stale" for each in results]

    def _change(self, arrival: Arrival, row: Row, is_claimed: bool) -> Change:
        operation, services, now = arrival.operation, self._services, self._services.clock()
        given = {"uid": services.new_id(), "generation": 1, "creationTimestamp": timestamp(now)}
        operation = operation | {"metadata": operation["metadata"] | given}
        columns = with_operation(row, operation, now) | self._records.claim_columns(is_claimed)
        if row.receipt:
            # It has been an object, and only as one does it keep the copy of its Receipt up to date.
            columns |= {"needs_person": True, "claimed_by": None, "due_at": now + _SHOWN_WITHIN_SECONDS}
        if_waiting = None
        # A dead letter fails without its turn, and so does one whose deadline passes.
        if columns.get("lane") and DEAD_LETTER not in operation["metadata"]["annotations"]:
            deadline = operation["spec"].get("deadline")
            if_waiting = {"claimed_by": None, "due_at": now + seconds(deadline) if deadline else None}
        limit = open_spec(self._inbox).max_pending if self._inbox.limits_pending else None
        return Change(row, columns, limit, if_waiting, message_page(arrival.parts))

    async def keep_parts(self, entry: Entry, parts: Mapping[str, bytes]) -> None:
        """They were."""

    async def next_position(self) -> int:
        """For people: the store numbers its lanes itself."""
        return self._stored.positions.next(self._services.clock())

    async def take_over(self) -> None: ...

    async def wait_for_room(self, spec: Callable[[], InboxSpec], patience: float) -> int:
        give_up_at, name = time.monotonic() + patience, (self._inbox.namespace, self._inbox.label)
        while (room := spec().max_pending - await pending_in(self._records.database, name)) <= 0:
            if time.monotonic() >= give_up_at:
                raise Full.at(spec().max_pending)
            await asyncio.sleep(_ROOM_RECHECK_SECONDS)
        return room

    async def wait_for_end(self, name: str, patience: float) -> Entry | None:
        loop, owner, awaited = asyncio.get_running_loop(), self._owner(name), self._records.awaited
        end = awaited[owner] = loop.create_future()
        give_up_at, pause = loop.time() + patience, _FIRST_LOOK_SECONDS
        try:
            while True:
                await asyncio.wait([end], timeout=min(pause, give_up_at - loop.time()))
                row = end.result() if end.done() else await self._records.read(owner)
                if row.opened_at is None or loop.time() >= give_up_at:
                    return entry_in(row)
                pause = min(pause * 1.5, _LONGEST_LOOK_SECONDS)
        finally:
            if awaited.get(owner) is end:
                del awaited[owner]

    async def is_at_cap(self) -> bool:
        """`maxStored` is about etcd."""
        return False

    async def counts(self) -> Counts:
        return await self._stored.counts(self._inbox)

    def bookmark(self) -> StoredBookmark:
        return StoredBookmark(self._services.cluster, self._records.database, self._inbox)
