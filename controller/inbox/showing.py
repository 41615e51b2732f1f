"""Keeps the Operations of Inboxes and the store's rows in step. The leader runs it.

A row that needs a person is handed over to an Operation object, which the leader runs like any other. The row
keeps its place in its lane, its Receipt, and the Operation's text. An object that a person deletes is gone
from the row too. One that is lost with its namespace or cluster goes back to being a row, and is shown again.
"""

import asyncio
import base64
import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from cachetools import TTLCache

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.names import (
    API_VERSION,
    APPROVER,
    CONTROL_ANNOTATIONS,
    DELIVERY,
    DISPOSABLE,
    PLACE,
    STARTED_AS,
    Owner,
)
from controller.api.place import Place
from controller.api.problems import Stale
from controller.api.secret import is_name
from controller.api.subject import Subject
from controller.backends.postgresql.rows import Columns, Row, declared_in, settled
from controller.backends.postgresql.store import Store
from controller.backends.postgresql.witness import ensure_witness, find_witness
from controller.cluster.client import OPERATOR, Rejected, path_of
from controller.cluster.secrets import read_secret
from controller.cluster.tasks import surviving
from controller.inbox.delivery import INBOX_LABEL
from controller.inbox.moving_in import MovingIn
from controller.inbox.object_keys import put_parts
from controller.inbox.row_keys import MESSAGE_PAGE, message_page, with_operation
from controller.reconcile.recorder import lift_end

MOST_SHOWN = 100  # of an Inbox's failed deliveries, and as many of its unfinished ones
_ROUND_SECONDS = 0.5
_RECOUNT_SECONDS = 60.0
_REFUSED_SECONDS = 30.0
_WOKEN_AT_ONCE = 200
_SHOWN_AT_ONCE = 20
_GIVEN = ("uid", "generation", "creationTimestamp")  # by the API server, or by the intake in its place
_OF_ONE_OBJECT = {*CONTROL_ANNOTATIONS, APPROVER, STARTED_AS} - {DISPOSABLE}
_SHOWN: Columns = {
    "is_shown": True,
    "shown_in": None,
    "needs_person": False,
    "status": None,
    "claimed_by": None,
}

log = logging.getLogger(__name__)


def _as_kept(body: JsonObject) -> JsonObject:
    metadata = body["metadata"]
    annotations = metadata.get("annotations") or {}
    kept = {name: metadata[name] for name in ("namespace", "name", *_GIVEN)} | {
        "labels": metadata.get("labels") or {},
        "annotations": {name: value for name, value in annotations.items() if name not in _OF_ONE_OBJECT},
    }
    return {"apiVersion": API_VERSION, "kind": "Operation", "metadata": kept, "spec": body["spec"]}


def _rank(subject: Subject | None) -> tuple[bool, int]:
    """As in a lane on etcd."""
    place = subject and Place.of(subject.body)
    return (place.is_retried or not subject.started_as, place.position) if subject and place else (False, 0)


async def show(store: Store, row: Row) -> JsonObject | None:
    """The object, unless there was one already. Raises Stale."""
    assert row.operation
    operation = json.loads(row.operation)
    operation["metadata"] = {
        name: value for name, value in operation["metadata"].items() if name not in _GIVEN
    }
    cluster = store.for_objects.cluster
    witness = await ensure_witness(cluster, row.namespace)  # refused if the namespace is gone
    await store.history.enter(row.namespace)  # or the object could outlast its Receipt, and run again
    # First, so that no replica runs the row beside the object. If no object comes, it is taken for lost.
    row = await store.records.write(row, _SHOWN | {"due_at": None, "gone_at": None, "expires_at": None})
    try:
        created = await cluster.request(OPERATOR, "POST", path_of("Operation", row.namespace), body=operation)
    except Rejected as error:
        if error.status != 409:
            raise
        return None
    # Now, since whoever asked for it may delete it before the leader has seen it.
    with suppress(Stale):
        await store.records.write(row, {"shown_in": witness})
    return created


class Showing:
    def __init__(self, store: Store, moving_in: MovingIn, wake: Callable[[Owner], None]) -> None:
        self._store = store
        self._records = store.records
        self._services = store.for_objects
        self._cluster = store.for_objects.cluster
        self._moving_in = moving_in
        self._wake = wake
        self._seen: dict[Owner, int] = {}  # a hash of each object, as it would be kept
        # What the rows have yet to learn. None: the object may be missing.
        self._news: dict[Owner, Subject | None] = {}
        self._deleted: set[Owner] = set()  # of those, the ones that the watch saw go
        self._is_refused: TTLCache[Owner, bool] = TTLCache(10_000, _REFUSED_SECONDS, time.monotonic)
        self._is_gone: TTLCache[str, bool] = TTLCache(10_000, _REFUSED_SECONDS, time.monotonic)  # namespaces
        self._witnesses: dict[str, str] = {}  # for one round
        self._recounted_at = -math.inf

    def notice(self, body: JsonObject, is_deleted: bool) -> None:
        subject = Subject.of("Operation", body)
        key, labels = subject.owner.unlent, subject.metadata.get("labels") or ()
        if not (INBOX_LABEL in labels or PLACE in subject.annotations or key in self._seen):
            return
        if is_deleted:
            self._seen.pop(key, None)
            self._news[key] = None
            self._deleted.add(key)
        elif self._seen.get(key) != (signature := hash(canonical(_as_kept(body)))):
            self._seen[key], self._news[key] = signature, subject

    def left_in(self, namespace: str) -> list[Owner]:
        return [key for key, subject in self._news.items() if subject and key.namespace == namespace]

    async def run(self) -> NoReturn:
        while True:
            with surviving("Keeping Operations and rows in step"):
                await self._round()
            await asyncio.sleep(_ROUND_SECONDS)

    async def _round(self) -> None:
        for kind in ("Receipt", "Operation"):
            await self._services.listings.complete(kind)
        self._witnesses.clear()
        if time.monotonic() >= self._recounted_at + _RECOUNT_SECONDS:
            self._news |= {key: None for key in await self._records.shown() if key not in self._seen}
            self._recounted_at = time.monotonic()
        await self._tell_rows()
        for row in await self._records.claim(_WOKEN_AT_ONCE, _WOKEN_AT_ONCE, {}, shown=True):
            with surviving("Waking an Operation", row.key):
                await self._wake_object(row)
        # A few in each round, and in no order, so that no Inbox holds up the others or the news.
        hidden = await self._records.to_show(MOST_SHOWN, but_not_in=list(self._is_gone))
        hidden = [key for key in hidden if key not in self._is_refused]
        for key in self._services.random.sample(hidden, min(len(hidden), _SHOWN_AT_ONCE)):
            with surviving("Showing a row", key):
                await self._show(await self._records.read(key))

    async def _tell_rows(self) -> None:
        held_up: set[object] = set()  # lanes, so that none joins ahead of one that has to wait
        for key, subject in sorted(self._news.items(), key=lambda news: _rank(news[1])):
            place = subject and Place.of(subject.body)
            lane = (key.namespace, place.lane) if place else key
            # Without its Receipt, one that has ended would look unfinished.
            if lane in held_up or (
                subject and subject.has_ended and self._moving_in.is_waiting(subject.owner)
            ):
                continue
            held_up.add(lane)
            with surviving("Telling a row of its Operation", key):
                await (self._adopt(subject) if subject else self._look_for(key))
                held_up.remove(lane)
                if self._news.get(key) is subject:
                    self._news.pop(key, None)
                    self._deleted.discard(key)
            if self._store.database.problem:
                return

    async def _show(self, row: Row) -> None:
        if not row.needs_person or row.claimed_by or row.namespace in self._is_gone:
            return
        try:
            if created := await show(self._store, row):
                self.notice(created, is_deleted=False)
        except Rejected as error:
            if error.status == 404:
                self._is_gone[row.namespace] = True
                return
            log.warning("It needs a person, but cannot be shown: %s", error, extra={"owner": str(row.key)})
            self._is_refused[row.key] = True
        finally:
            self._news.setdefault(row.key, None)

    async def _witness(self, namespace: str) -> str:
        if namespace not in self._witnesses:
            self._witnesses[namespace] = await ensure_witness(self._cluster, namespace)
        return self._witnesses[namespace]

    async def _adopt(self, subject: Subject) -> None:
        row, kept = await self._records.read(subject.owner), _as_kept(subject.body)
        own = None if row.is_shown else row.subject()
        if own and own.annotations.get(DELIVERY) != subject.annotations.get(DELIVERY):
            return  # a second arrival of its key, by way of a replica that makes objects
        witness = await self._witness(row.namespace)
        if row.is_shown and (row.shown_in, row.operation) == (witness, canonical(kept)):
            return
        now, pages = self._store.database.clock(), await self._share_message(subject)
        columns = with_operation(row._replace(is_shown=True), kept, now) | _SHOWN
        # Its pass may be waiting for it to have a place.
        await self._records.write(row, columns | {"shown_in": witness, "due_at": now}, pages)

    async def _share_message(self, subject: Subject) -> dict[str, str]:
        """A dead letter's message is in both places. Returns what the store lacks."""
        names, owner = subject.spec.get("inputs", {}).get("messageSecrets"), subject.owner.unlent
        if not (
            subject.is_dead_letter
            and isinstance(names, list)
            and all(isinstance(each, str) and is_name(each) for each in names)
        ):
            return {}
        if page := await self._records.page(owner, MESSAGE_PAGE):
            parts = {name: base64.b64decode(part) for name, part in json.loads(page).items()}
            await put_parts(self._cluster, owner, subject.uid, parts)
            return {}
        secrets = [await read_secret(self._cluster, owner.namespace, name) for name in names]
        parts = {each.name: each.data["part"] for each in secrets if each and "part" in each.data}
        return message_page(parts) if len(parts) == len(names) else {}

    async def _look_for(self, key: Owner) -> None:
        # In this order: an object is made after its row is marked as shown, and before it has a witness.
        row = await self._records.read(key)
        if subject := await self._services.owners.find(key.kind, key.namespace, key.name):
            await self._adopt(subject)
        elif row.is_shown:
            now, is_lost = self._store.database.clock(), await self._is_lost(row)
            columns: Columns = {"is_shown": False, "shown_in": None, "claimed_by": None}
            columns |= (
                {"due_at": now}
                if is_lost
                else {"due_at": None, "operation": None, "alias": None, "gone_at": now}
            )
            after = row._replace(**columns)
            columns |= settled(after, row.spec(), declared_in(after), now)
            await self._records.write(row, columns, None if is_lost else {MESSAGE_PAGE: None})

    async def _is_lost(self, row: Row) -> bool:
        if row.shown_in is None or row.shown_in != await find_witness(self._cluster, row.namespace):
            return True
        # After a restore of etcd, the copy of its Receipt is missing too.
        if not (row.key in self._deleted or await self._services.cluster_receipts.has_object(row.owner)):
            return True
        namespace = await self._services.cluster_history.namespace(row.namespace, None)
        return namespace is not None and namespace.is_deleting

    async def _wake_object(self, row: Row) -> None:
        """Its turn has come, or a late answer has opened it again."""
        if row.opened_at and (subject := await self._services.owners.find(row.kind, row.namespace, row.name)):
            await lift_end(self._services.owners, subject)
            self._wake(subject.owner)
        await self._records.write(row, {"claimed_by": None, "due_at": None})
