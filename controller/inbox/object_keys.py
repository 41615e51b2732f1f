"""An Inbox's keys in etcd: Operations while they exist, and their Receipts after that."""

import base64
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from controller.api.base import JsonObject
from controller.api.inbox import InboxSpec
from controller.api.names import API_VERSION, LANE_LABEL, Owner, lender_in
from controller.api.place import Place
from controller.api.problems import Waiting
from controller.backends.kubernetes.services import ClusterServices
from controller.cluster.client import METADATA_LIST, OPERATOR, Cluster, Rejected, path_of
from controller.cluster.objects import each_in
from controller.inbox.bookmark import SecretBookmark
from controller.inbox.definition import Inbox, open_spec
from controller.inbox.delivery import ALIAS_LABEL, INBOX_LABEL, Delivery
from controller.inbox.keys import Arrival, AtCap, Entry, Full, delivery_annotation, entry_of
from controller.inbox.pending import PendingByInbox, PendingOperations
from controller.inbox.status import Counts
from controller.ports import wherever_kept

# Not every sender tries again, so going over maxPending just after a start is better than a refusal.
_LISTING_PATIENCE_SECONDS = 2
_SHARE_OF_TIME_LIMIT = 0.2  # in its place, for a sender that has one
_AT_CAP = "the Inbox has stored as much as its maxStored allows"


async def put_parts(cluster: Cluster, operation: Owner, uid: str, parts: Mapping[str, bytes]) -> None:
    owner = {"apiVersion": API_VERSION, "kind": "Operation", "name": operation.name, "uid": uid}
    for name, part in parts.items():
        secret = {
            "metadata": {"name": name, "ownerReferences": [owner]},
            "immutable": True,
            "data": {"part": base64.b64encode(part).decode()},
        }
        try:
            await cluster.request(OPERATOR, "POST", path_of("Secret", operation.namespace), body=secret)
        except Rejected as error:
            if error.status != 409:
                raise


class ObjectKeys:
    """Implements `Keys`."""

    received_at_once = 20
    created_at_once = 1

    def __init__(self, services: ClusterServices, pending_by_inbox: PendingByInbox, inbox: Inbox) -> None:
        self._services = services
        self._cluster = services.cluster
        self._pending_by_inbox = pending_by_inbox
        self._inbox = inbox
        self._namespace = inbox.namespace

    async def _pending(self) -> PendingOperations:
        limit = self._inbox.sender and self._inbox.sender.time_limit
        patience = limit * _SHARE_OF_TIME_LIMIT if limit else _LISTING_PATIENCE_SECONDS
        return await self._pending_by_inbox.of(self._inbox, patience)

    async def _pending_so_far(self) -> PendingOperations:
        return await self._pending_by_inbox.of(self._inbox, patience=0)

    async def find(self, name: str) -> Entry | None:
        # In this order: an Operation that expires has left its Receipt by then.
        operation = await self._cluster.get(OPERATOR, path_of("Operation", self._namespace, name))
        return await self._entry(name, operation)

    async def find_by_alias(self, alias: str) -> str | None:
        query = {"labelSelector": f"{ALIAS_LABEL}={alias}"}
        found = await self._cluster.request(
            OPERATOR, "GET", path_of("Operation", self._namespace), query=query
        )
        return next((body["metadata"]["name"] for body in found["items"]), None)

    async def create(self, arrivals: Sequence[Arrival]) -> list[Entry]:
        [arrival] = arrivals
        name, spec = arrival.operation["metadata"]["name"], open_spec(self._inbox)
        pending_operations = await self._pending()
        if name not in pending_operations:
            if arrival.is_capped and self._is_at_cap(pending_operations):
                raise AtCap(_AT_CAP)
            if self._inbox.limits_pending and not pending_operations.room(spec.max_pending):
                raise Full.at(spec.max_pending)
        with pending_operations.adding(arrival.operation):
            entry = await self._create(arrival.operation)
            if entry is None:
                raise Waiting(f"Operation {name} was just deleted")
        if entry.end:
            pending_operations.forget_unseen(name)
        return [entry]

    async def _create(self, operation: JsonObject) -> Entry | None:
        name = operation["metadata"]["name"]
        try:
            created = await self._cluster.request(
                OPERATOR, "POST", path_of("Operation", self._namespace), body=operation
            )
        except Rejected as error:
            if error.status != 409:
                raise
            return await self.find(name)
        entry = await self._entry(name, created)
        if entry and entry.end and entry.delivery != Delivery.read(delivery_annotation(created)):
            # Another arrival ran and expired between our look and our create. Ours would only be a Conflict.
            await self._delete(created)
        return entry

    async def _entry(self, name: str, operation: JsonObject | None) -> Entry | None:
        if operation and (place := Place.of(operation)):
            # A reader that has lost the Lease may have stored it since this one took over.
            (await self._pending_so_far()).positions.note(place.position)
        lender = lender_in(operation["spec"], self._namespace) if operation else self._inbox.lender
        lender = lender if lender and self._services.listings.covers(lender) else None
        # The key may have run before `template` was edited.
        owner = Owner("Operation", self._namespace, name, lender)
        return entry_of(name, operation, await wherever_kept(self._services.cluster_receipts, owner))

    async def _delete(self, operation: JsonObject) -> None:
        metadata = operation["metadata"]
        path = path_of("Operation", self._namespace, metadata["name"])
        with suppress(Rejected):
            await self._cluster.request(
                OPERATOR, "DELETE", path, body={"preconditions": {"uid": metadata["uid"]}}
            )

    async def keep_parts(self, entry: Entry, parts: Mapping[str, bytes]) -> None:
        if entry.uid:
            await put_parts(self._cluster, Owner("Operation", self._namespace, entry.name), entry.uid, parts)

    async def next_position(self) -> int:
        return (await self._pending()).positions.next(self._services.clock())

    async def take_over(self) -> None:
        """The watch may not have shown what its last reader stored."""
        path, selector = (
            path_of("Operation", self._namespace),
            f"{INBOX_LABEL}={self._inbox.label},{LANE_LABEL}",
        )
        pending_operations = await self._pending_so_far()
        async for body in each_in(self._cluster, path, selector, accept=METADATA_LIST):
            if place := Place.of(body):
                pending_operations.positions.note(place.position)

    async def wait_for_room(self, spec: Callable[[], InboxSpec], patience: float) -> int:
        pending_operations = await self._pending_by_inbox.of(self._inbox)

        def room() -> int:
            return 0 if pending_operations.is_at_cap(spec()) else pending_operations.room(spec().max_pending)

        if await pending_operations.wait_until(room, patience):
            return room()
        raise AtCap(_AT_CAP) if pending_operations.room(spec().max_pending) else Full.at(spec().max_pending)

    async def wait_for_end(self, name: str, patience: float) -> None:
        pending_operations = await self._pending_so_far()
        await pending_operations.wait_until(lambda: name not in pending_operations, patience)

    async def is_at_cap(self) -> bool:
        return self._is_at_cap(await self._pending())

    def _is_at_cap(self, pending_operations: PendingOperations) -> bool:
        inbox = self._inbox
        return bool(inbox.spec and pending_operations.is_at_cap(inbox.spec)) or (
            inbox.was_at_cap and not self._pending_by_inbox.is_listed(inbox)
        )

    async def counts(self) -> Counts:
        pending_operations = await self._pending_by_inbox.of(self._inbox)
        return Counts.of(len(pending_operations.failed), pending_operations.storage.total)

    def bookmark(self) -> SecretBookmark:
        return SecretBookmark(self._cluster, self._inbox)
