"""The one budget for the memory that data from outside takes, from its decoding until its work is done.

    with MESSAGES.holding(namespace) as hold:
        await hold.take(decoded_size(raw))

The budget has a part for each kind of work, because one kind waits for the next: a message for a pass, and a
pass for its answers. Within a part, a namespace gets at most half, and whatever fits goes ahead of what does
not. One hold at a time may overdraw, and namespaces take turns at that. It never waits, so it ends and makes
room: holds that each wait for more cannot deadlock, and nothing is too large to get its turn.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from controller.api.call_timer import untimed
from controller.api.limits import KIB, MAX_JSON_CONTAINERS, MAX_JSON_VALUES, MIB
from controller.api.tenant import current_namespace

# Ordinary data never waits. How much of it there is at once is bounded by the number of passes.
SMALL = 256 * KIB
_BYTES_OF_A_CONTAINER = 160
_BYTES_OF_A_VALUE = 64


def decoded_size(raw: bytes) -> int:
    """About what these bytes take as decoded JSON. The sum over a body's chunks will do as well."""
    containers = min(raw.count(b"{") + raw.count(b"["), MAX_JSON_CONTAINERS)
    values = min(raw.count(b","), MAX_JSON_VALUES)
    # One wide character widens a whole string.
    width = 1 if raw.isascii() and b"\\u" not in raw else 4
    return len(raw) * width + containers * _BYTES_OF_A_CONTAINER + values * _BYTES_OF_A_VALUE


class NoRoom(Exception):
    """The budget had no room in time."""


@dataclass(eq=False)
class _Claim:
    hold: "Hold"
    size: int
    name: Hashable
    granted: asyncio.Future[None]


class Hold:
    """What one piece of work has of a part. To claim under a name again replaces the earlier claim."""

    def __init__(self, part: "Part", namespace: str) -> None:
        self.namespace = namespace
        self.sizes: dict[Hashable, int] = {}
        self.is_open = True  # a task can outlive the work that started it
        self.at_end: list[Callable[[], None]] = []
        self._part = part

    async def take(self, size: int, name: Hashable = None, patience: float | None = None) -> None:
        """Wait for room, which no call's timeout counts. Raises NoRoom after `patience` seconds."""
        name = object() if name is None else name
        if size <= SMALL or not self.is_open or self._part.has_room(self, size - self.sizes.get(name, 0)):
            self.count(size, name)
            return
        with untimed():
            await self._part.wait_for_room(self, size, name, patience)

    def count(self, size: int, name: Hashable = None) -> None:
        """For what is in memory already and cannot wait. Others then wait for it."""
        if self.is_open and (size > SMALL or name in self.sizes):
            self._part.record(self, size, object() if name is None else name)

    def release(self, name: Hashable) -> None:
        self.count(0, name)


class Part:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._used: Counter[str] = Counter()  # by namespace, without the hold that overdraws
        self._overdrawing: Hold | None = None
        self._waiting: dict[str, list[_Claim]] = {}  # in the order of the namespaces' turns
        self._current: ContextVar[Hold | None] = ContextVar("hold", default=None)

    @property
    def current(self) -> Hold | None:
        """The hold that the running task is inside."""
        hold = self._current.get()
        return hold if hold and hold.is_open else None

    @property
    def used(self) -> int:
        return self._used.total() + (sum(self._overdrawing.sizes.values()) if self._overdrawing else 0)

    @contextmanager
    def holding(self, namespace: str | None = None) -> Iterator[Hold]:
        """All that the hold takes is given back at the end. Inside another of this part, it is that one."""
        if outer := self.current:
            yield outer
            return
        hold = Hold(self, current_namespace() if namespace is None else namespace)
        token = self._current.set(hold)
        try:
            yield hold
        finally:
            self._close(hold)
            for callback in hold.at_end:
                callback()
            self._current.reset(token)

    def has_room(self, hold: Hold, more: int) -> bool:
        if more <= 0 or hold is self._overdrawing:
            return True
        # Large work leaves the last of each limit to modest work.
        is_modest = sum(hold.sizes.values()) + more <= self.capacity // 64
        limit = self.capacity if is_modest else self.capacity * 7 // 8
        return self._used[hold.namespace] + more <= limit // 2 and self._used.total() + more <= limit

    def record(self, hold: Hold, size: int, name: Hashable) -> None:
        if self._resize(hold, size, name) < 0:
            self._serve()

    async def wait_for_room(self, hold: Hold, size: int, name: Hashable, patience: float | None) -> None:
        claim = _Claim(hold, size, name, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(hold.namespace, []).append(claim)
        self._serve()
        try:
            if not claim.granted.done():
                await asyncio.wait([claim.granted], timeout=patience)
        finally:
            if not claim.granted.done():
                self._leave_queue(claim)
        if not claim.granted.done():
            raise NoRoom("the operator's memory budget is in use")

    def _resize(self, hold: Hold, size: int, name: Hashable) -> int:
        more = size - hold.sizes.pop(name, 0)
        if size:
            hold.sizes[name] = size
        if hold is not self._overdrawing:
            self._charge(hold.namespace, more)
        return more

    def _charge(self, namespace: str, more: int) -> None:
        self._used[namespace] += more
        if not self._used[namespace]:
            del self._used[namespace]

    def _close(self, hold: Hold) -> None:
        hold.is_open = False
        if hold is self._overdrawing:
            self._overdrawing = None
        elif hold.sizes:
            self._charge(hold.namespace, -sum(hold.sizes.values()))
        elif hold.namespace not in self._waiting:
            return
        hold.sizes.clear()
        self._serve()

    def _serve(self) -> None:
        self._grant_what_fits()
        if self._waiting and self._overdrawing is None:
            namespace = next(iter(self._waiting))
            claims = self._waiting[namespace] = self._waiting.pop(namespace)
            self._overdrawing = claims[0].hold
            self._charge(namespace, -sum(self._overdrawing.sizes.values()))
            self._grant_what_fits()

    def _grant_what_fits(self) -> None:
        # The namespace that has least goes first.
        for namespace in sorted(self._waiting, key=self._used.__getitem__):
            for claim in list(self._waiting[namespace]):
                hold = claim.hold
                if hold.is_open and not self.has_room(hold, claim.size - hold.sizes.get(claim.name, 0)):
                    continue
                if hold.is_open:
                    self._resize(hold, claim.size, claim.name)
                self._leave_queue(claim)
                claim.granted.set_result(None)

    def _leave_queue(self, claim: _Claim) -> None:
        claims = self._waiting[claim.hold.namespace]
        claims.remove(claim)
        if not claims:
            del self._waiting[claim.hold.namespace]


MESSAGES = Part(192 * MIB)  # an Inbox's deliveries, broker messages and outbox rows
OBJECTS = Part(128 * MIB)  # the owner, Receipt and Secrets of a pass
ANSWERS = Part(192 * MIB)  # what a step reads from its target: responses, rows and objects
