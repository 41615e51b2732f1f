"""Lends a few things to namespaces in turn."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class Turns(Generic[T]):
    """A namespace has one at a time, however many of its tasks ask. So it alone can never have two."""

    def __init__(self, things: Sequence[T]) -> None:
        self.things = things
        self._lent: dict[str, T] = {}
        self._waiting: dict[str, deque[asyncio.Future[T]]] = {}  # in the order of their turns

    @asynccontextmanager
    async def turn(self, namespace: str) -> AsyncIterator[T]:
        mine: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(namespace, deque()).append(mine)
        self._lend()
        try:
            yield await mine
        finally:
            if mine.done() and not mine.cancelled():
                del self._lent[namespace]
                if namespace in self._waiting:
                    self._waiting[namespace] = self._waiting.pop(namespace)
                self._lend()

    def _lend(self) -> None:
        free = [thing for thing in self.things if thing not in self._lent.values()]
        for namespace, queue in list(self._waiting.items()) if free else ():
            while free and queue and namespace not in self._lent:
                if not (first := queue.popleft()).cancelled():
                    self._lent[namespace] = free.pop(0)
                    first.set_result(self._lent[namespace])
            if not queue:
                del self._waiting[namespace]
