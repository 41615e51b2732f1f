"""Lets all who ask while a statement is under way share the next one."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from typing import Generic, NamedTuple, TypeVar

from controller.api.limits import MIB
from controller.backends.postgresql.database import StoreError, Unstorable

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_ITEMS = 256
_MOST_BYTES = 4 * MIB


class _Group(NamedTuple, Generic[Item, Result]):
    items: Sequence[Item]
    size: int
    results: asyncio.Future[list[Result]]


class Batches(Generic[Item, Result]):
    def __init__(self, run: Callable[[list[Item]], Awaitable[list[Result]]]) -> None:
        self._run = run
        self._waiting: deque[_Group[Item, Result]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def submit(self, items: Sequence[Item], size: int = 0) -> list[Result]:
        """They go into one statement, next to each other and in this order. `size` is about their bytes."""
        loop = asyncio.get_running_loop()
        group: _Group[Item, Result] = _Group(items, size, loop.create_future())
        self._waiting.append(group)
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._work(), context=Context())
        return await group.results

    async def _work(self) -> None:
        while self._waiting:
            groups, count, size = [], 0, 0
            while self._waiting and count < _MOST_ITEMS and size < _MOST_BYTES:
                if not (group := self._waiting.popleft()).results.done():
                    groups.append(group)
                    count, size = count + len(group.items), size + group.size
            if groups:
                await self._serve(groups)

    async def _serve(self, groups: list[_Group[Item, Result]]) -> None:
        try:
            results = iter(await self._run([item for group in groups for item in group.items]))
        except Exception as error:
            for group in groups:
                if isinstance(error, Unstorable) and len(groups) > 1:
                    await self._serve([group])  # one caller's value must not fail the others
                elif not group.results.done():
                    # One each, or its traceback would grow with every caller.
                    is_ours = isinstance(error, StoreError)
                    group.results.set_exception(type(error)(*error.args) if is_ours else error)
            return
        for group in groups:
            own = [next(results) for _ in group.items]
            if not group.results.done():
                group.results.set_result(own)
