"""How each Inbox stands with the store, checked every second: where its keys are, and who looks after it.

An Inbox takes rows only once the leader has moved its keys in and marked its status. Until then it makes
Operations, as a replica of a release without a store may be doing too.
"""

import asyncio
import math
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import NoReturn

from controller.api.base import JsonObject
from controller.api.object_view import ObjectView
from controller.api.place import Positions
from controller.api.problems import BackendError, Waiting
from controller.api.store_mark import StoreMark, is_binding, mark_in, way_out
from controller.backends.postgresql.inboxes import TRUSTED_SECONDS, Checked, Tally, check_inboxes, tally_of
from controller.backends.postgresql.store import Store
from controller.backends.postgresql.witness import ensure_witness
from controller.cluster.listing import Name, name_of
from controller.cluster.tasks import set_within
from controller.inbox.definition import Inbox
from controller.inbox.delivery import inbox_label
from controller.inbox.keys import OutOfReach
from controller.inbox.status import Counts, Health

_CHECK_SECONDS = 1.0
_RETRY_SECONDS = 0.25
# For a request, while the store comes back or the Inbox is being marked.
_PATIENCE_SECONDS = 2.0
_SHARE_FOR_COUNTING = 0.05  # of the time, as nothing limits the number of dead letters


class Standing(Enum):
    UNKNOWN = auto()  # not checked yet, or not for too long
    OBJECTS = auto()  # it has never been marked
    UNMARKED = auto()  # it has been, and was made anew since
    BEHIND = auto()
    ROWS = auto()
    OURS = auto()  # rows, and this replica looks after it

    @property
    def has_rows(self) -> bool:
        return self in (Standing.ROWS, Standing.OURS)


def no_store(namespace: str) -> Health:
    message = f"its keys are in a store, and the operator has none, so it takes nothing. {way_out(namespace)}"
    return Health("Stalled", "NoStore", message)


def _standing(mark: StoreMark | None, checked: Checked) -> Standing:
    if checked.is_behind:
        return Standing.BEHIND
    if not is_binding(mark):
        return Standing.UNMARKED if checked.was_marked else Standing.OBJECTS
    return Standing.OURS if checked.is_ours else Standing.ROWS


def _key_of(inbox: Name) -> Name:
    """The store knows an Inbox by the label of its Operations."""
    return inbox[0], inbox_label(inbox[1])


class StoredInboxes:
    def __init__(self, store: Store, why_not_moved_in: Callable[[str], str | None]) -> None:
        """`why_not_moved_in` takes a namespace."""
        self.store = store
        self.tallies: dict[Name, Tally] = {}  # of those that this replica looks after
        self._database = store.database
        self._why_not_moved_in = why_not_moved_in
        self._marks: dict[Name, StoreMark | None] = {}
        self._checked: dict[Name, tuple[Standing, int]] = {}
        self._tallied: dict[Name, tuple[int, float]] = {}  # at which revision, and when next at the soonest
        self._checked_at = -math.inf
        self._failures_at_check = -1
        self._is_due = asyncio.Event()
        self._has_checked = asyncio.Event()
        self.positions = Positions()

    def notice(self, body: JsonObject) -> None:
        key, mark = _key_of(name_of(body)), mark_in(ObjectView(body).status)
        if key not in self._marks or is_binding(mark) != is_binding(self._marks[key]):
            self._is_due.set()
        self._marks[key] = mark

    def forget(self, name: Name) -> None:
        for index in (self._marks, self._checked, self._tallied):
            index.pop(_key_of(name), None)
        self.tallies.pop(name, None)

    @property
    def is_current(self) -> bool:
        """Whether the store has been checked since it last failed, and so may have become an older one."""
        return self._failures_at_check == self._database.failures

    @property
    def is_any_behind(self) -> bool:
        return any(standing is Standing.BEHIND for standing, _ in self._checked.values())

    def standing(self, name: Name) -> Standing:
        checked = self._checked.get(_key_of(name))
        return (
            checked[0]
            if checked and time.monotonic() < self._checked_at + TRUSTED_SECONDS
            else Standing.UNKNOWN
        )

    def looks_after(self, name: Name, has_lease: bool) -> bool:
        """The leader does for an Inbox that no replica can claim, if only to say why."""
        if (standing := self.standing(name)).has_rows:
            return standing is Standing.OURS
        return has_lease and (standing is not Standing.UNKNOWN or self._database.problem is not None)

    async def check(self) -> None:
        marks, began, failures = dict(self._marks), time.monotonic(), self._database.failures
        found = await check_inboxes(self._database, marks)
        self._checked = {key: (_standing(marks[key], each), each.revision) for key, each in found.items()}
        self._checked_at, self._failures_at_check = began, failures
        self.tallies = {
            name: each for name, each in self.tallies.items() if self.standing(name) is Standing.OURS
        }
        self._has_checked.set()
        self._has_checked = asyncio.Event()

    async def run(self) -> NoReturn:
        """Once the Inboxes have been listed."""
        while True:
            self._is_due.clear()
            try:
                await self.check()
            except BackendError:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            await set_within(self._is_due, _CHECK_SECONDS)

    async def next_check(self) -> None:
        """Or the time by which there should have been one."""
        await set_within(self._has_checked, _CHECK_SECONDS * 1.5)

    async def has_rows(self, inbox: Inbox) -> bool:
        """False if it makes Operations. Raises Waiting if it can do neither."""
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while (standing := self.standing((inbox.namespace, inbox.name))) is not Standing.BEHIND:
            if self.is_current and (standing.has_rows or standing is Standing.OBJECTS):
                return standing.has_rows
            if time.monotonic() >= give_up_at:
                break
            self._is_due.set()
            await asyncio.sleep(_RETRY_SECONDS / 5)
        raise OutOfReach

    def obstacle(self, inbox: Inbox, standing: Standing) -> Health | None:
        match standing:
            case Standing.UNKNOWN:
                return Health("Reconciling", "StoreUnavailable", self._database.problem or "asking the store")
            case Standing.OBJECTS | Standing.UNMARKED:
                return Health("Reconciling", "MovingIn", "moving its keys into the store")
            case Standing.BEHIND:
                message = "the operator's store is an empty, another or an older one than had its keys"
                return Health(
                    "Stalled", "StoreBehind", f"{message}, so it takes nothing. {way_out(inbox.namespace)}"
                )
        return None

    async def first_mark(self, inbox: Inbox) -> StoreMark:
        """For the leader. Raises Waiting while the cluster has keys that the store has not."""
        if reason := self._why_not_moved_in(inbox.namespace):
            raise Waiting(reason)
        await self.store.history.enter(inbox.namespace)
        await ensure_witness(self.store.for_objects.cluster, inbox.namespace)
        return StoreMark(id=self._database.id)

    async def counts(self, inbox: Inbox) -> Counts:
        key = _key_of(name := (inbox.namespace, inbox.name))
        mark, (_, revision) = self._marks.get(key), self._checked.get(key, (None, 0))
        tally, (tallied_at, next_at) = self.tallies.get(name), self._tallied.get(key, (None, 0))
        if tally is None or ((tally.pending or tallied_at != revision) and time.monotonic() >= next_at):
            began = time.monotonic()
            tally = self.tallies[name] = await tally_of(self._database, key)
            self._tallied[key] = revision, began + (time.monotonic() - began) / _SHARE_FOR_COUNTING
        reached = mark.replace(revision=max(revision, mark.revision)) if mark and not mark.is_waived else None
        return Counts(tally.dead_letters, pending=tally.pending, mark=reached)
