"""What each Inbox has in the cluster: for back-pressure, its status, and requests that wait for an end."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from typing import NamedTuple

from controller.api.base import JsonObject
from controller.api.inbox import InboxSpec
from controller.api.place import Place, Positions
from controller.api.quantity import bytes_in
from controller.api.status import Phase
from controller.cluster.listing import Name, name_of
from controller.inbox.definition import Inbox
from controller.inbox.delivery import DEAD_LETTER_LABEL, INBOX_LABEL, REPLAYED
from controller.inbox.follow import Mirror
from controller.inbox.receipt_sizes import ReceiptSizes
from controller.inbox.storage import Storage, expected_size

# How long a new Operation is counted without the watch having shown it.
_UNSEEN_SECONDS = 60


class _Unseen(NamedTuple):
    until: float
    size: int


class PendingOperations:
    """It decides only when to take a message, never whether one is a repeat."""

    def __init__(self) -> None:
        self.retried: set[str] = set()  # unreadable dead letters that are to be read again
        self.failed: set[str] = set()
        self.storage = Storage()
        self._unfinished: set[str] = set()
        self._unseen: dict[str, _Unseen] = {}
        self._changed = asyncio.Event()
        self.positions = Positions()

    def __contains__(self, name: str) -> bool:
        return name in self._unfinished or name in self._unseen

    def room(self, limit: int) -> int:
        return max(0, limit - len(self._unfinished) - len(self._still_unseen()))

    def is_at_cap(self, spec: InboxSpec) -> bool:
        coming = sum(unseen.size for unseen in self._still_unseen().values())
        return self.storage.total + coming >= bytes_in(spec.max_stored)

    def _still_unseen(self) -> dict[str, _Unseen]:
        now = time.monotonic()
        self._unseen = {name: unseen for name, unseen in self._unseen.items() if unseen.until > now}
        return self._unseen

    @contextmanager
    def adding(self, operation: JsonObject) -> Iterator[None]:
        """Count an Operation from before its create, so that a burst cannot overshoot the limits."""
        name = operation["metadata"]["name"]
        if name not in self._unfinished:
            self._unseen[name] = _Unseen(time.monotonic() + _UNSEEN_SECONDS, expected_size(operation))
        try:
            yield
        except BaseException:
            self.forget_unseen(name)
            raise

    def forget_unseen(self, name: str) -> None:
        self._unseen.pop(name, None)

    def note(self, name: str, operation: JsonObject | None) -> None:
        """None once it is gone."""
        self.forget_unseen(name)
        phase = operation.get("status", {}).get("phase") if operation else None
        unfinished = operation is not None and phase not in (Phase.SUCCEEDED, Phase.FAILED)
        for names, is_member in (
            (self._unfinished, unfinished),
            (self.failed, phase == Phase.FAILED),
            (self.retried, operation and phase == Phase.SUCCEEDED and _holds_a_message(operation)),
        ):
            if is_member:
                names.add(name)
            else:
                names.discard(name)
        if operation and unfinished and (place := Place.of(operation)):
            self.positions.note(place.position)
        self.storage.note_operation(name, operation, unfinished)
        if not unfinished:
            self.wake()

    def note_receipt(self, name: str, size: int) -> None:
        self.storage.note_receipt(name, size)
        if not size:
            self.wake()

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait_until(self, condition: Callable[[], object], timeout: float | None) -> bool:
        try:
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()
        except TimeoutError:
            return bool(condition())
        return True


def _holds_a_message(operation: JsonObject) -> bool:
    metadata = operation["metadata"]
    is_unreadable = metadata["labels"].get(DEAD_LETTER_LABEL) == "unreadable"
    return is_unreadable and REPLAYED not in metadata.get("annotations", {})


class _ReceiptsInScope:
    def __init__(self, sizes: ReceiptSizes) -> None:
        self.is_listed = asyncio.Event()
        self._sizes = sizes

    def seen(self, body: JsonObject, deleted: bool) -> None:
        self._sizes.seen(body, deleted)

    def listed(self, scope: str | None, names: Set[Name]) -> None:
        self._sizes.listed(scope, names)
        self.is_listed.set()


class PendingByInbox:
    """A mirror of the Operations that carry INBOX_LABEL."""

    def __init__(self, cluster_wide: bool) -> None:
        self._pending_by_inbox: defaultdict[Name, PendingOperations] = defaultdict(PendingOperations)
        self._listed: defaultdict[str | None, asyncio.Event] = defaultdict(asyncio.Event)
        self._receipts: dict[str | None, _ReceiptsInScope] = {}
        self._receipt_sizes = ReceiptSizes(
            lambda inbox, name, size: self._pending_by_inbox[inbox].note_receipt(name, size)
        )
        self._is_cluster_wide = cluster_wide

    def mirror_of_receipts(self, scope: str | None) -> Mirror:
        self._receipts[scope] = _ReceiptsInScope(self._receipt_sizes)
        return self._receipts[scope]

    async def of(self, inbox: Inbox, patience: float | None = None) -> PendingOperations:
        """If the first listings take longer than `patience`, too few are counted until they end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for listing in self._listings(inbox):
                    await listing.wait()
        return self._pending_by_inbox[inbox.namespace, inbox.label]

    def is_listed(self, inbox: Inbox) -> bool:
        return all(listing.is_set() for listing in self._listings(inbox))

    def _listings(self, inbox: Inbox) -> Iterator[asyncio.Event]:
        scope = None if self._is_cluster_wide else inbox.namespace
        yield self._listed[scope]
        for kept_in in self._receipts.keys() & {scope, inbox.lender or scope}:
            yield self._receipts[kept_in].is_listed

    def seen(self, body: JsonObject, deleted: bool) -> None:
        namespace, name = name_of(body)
        label = body["metadata"]["labels"][INBOX_LABEL]
        self._pending_by_inbox[namespace, label].note(name, None if deleted else body)

    def listed(self, scope: str | None, names: Set[Name]) -> None:
        for (namespace, _), pending_operations in self._pending_by_inbox.items():
            if scope in (None, namespace):
                for name in pending_operations.storage.operations():
                    if (namespace, name) not in names:
                        pending_operations.note(name, None)
        self._listed[scope].set()
