"""One Connection with its credentials revealed, its limits and its pooled clients."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast

from controller.api.budget import ANSWERS
from controller.api.call_timer import loop_time
from controller.api.canonical import digest
from controller.api.connection import ConnectionSpec
from controller.connections.limiter import Limiter
from controller.connections.network import NetworkPolicy

T = TypeVar("T")

IDLE_SECONDS = 300.0
_CLOSE_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Environment:
    """What the operator's flags allow every Connection."""

    network: NetworkPolicy
    sqlite_dir: Path | None = None


@dataclass(slots=True)
class _Pooled:
    last_used: float = 0.0
    client: Any = None
    is_open: bool = False
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    exits: AsyncExitStack = field(default_factory=AsyncExitStack)


class LiveConnection:
    def __init__(
        self,
        namespace: str,
        name: str,
        spec: ConnectionSpec,
        environment: Environment,
        limiter: Limiter | None = None,
    ) -> None:
        self.namespace = namespace
        self.name = name
        self.spec = spec
        self.environment = environment
        self.limiter = limiter or Limiter(name, spec, time.time)
        self._pool: dict[Hashable, _Pooled] = {}
        self._held_since: list[float] = []
        self._retired = False
        self._needed_until = float("-inf")
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._closing: set[asyncio.Task[None]] = set()

    @cached_property
    def target(self) -> str:
        return digest(self.spec.chosen()[1].target())

    @property
    def has_free_slot(self) -> bool:
        return self.limiter.is_free

    @property
    def is_unused(self) -> bool:
        return not (self._pool or self._held_since or self._closing)

    def pause(self, seconds: float) -> None:
        """Hold back every user of this Connection, as a Retry-After asks."""
        self.limiter.pause(seconds)

    @asynccontextmanager
    async def slot(self, patience: float) -> AsyncIterator[None]:
        """Hold one of the Connection's slots. Raises Waiting if none comes within `patience` seconds."""
        hold = ANSWERS.current
        await self.limiter.acquire(patience, hold)
        since = loop_time()
        self._held_since.append(since)
        try:
            yield
        finally:
            self._held_since.remove(since)
            if hold and hold.is_open and hold.sizes:
                # Else its next call could queue for a slot behind those who queue for its memory.
                self.limiter.keep(hold)
                hold.at_end.append(partial(self.limiter.release_kept, hold))
            else:
                self.limiter.release()
            self._close_if_retired()

    async def client(self, key: Hashable, factory: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """The pooled client for `key`. Ask for it in each slot: between slots it may be closed."""
        loop = asyncio.get_running_loop()
        pooled = self._pool.get(key) or self._pool.setdefault(key, _Pooled())
        self._sweep_timer = self._sweep_timer or loop.call_later(IDLE_SECONDS, self._sweep)
        async with pooled.opening:
            if not pooled.is_open:
                pooled.client = await pooled.exits.enter_async_context(factory())
                pooled.is_open = True
            pooled.last_used = loop.time()
        return cast(T, pooled.client)

    def keep_clients(self, seconds: float) -> None:
        """For this much longer than idle ones are kept, as one of them has something to remember."""
        self._needed_until = loop_time() + seconds

    def retire(self) -> None:
        """Close the clients as soon as no slot is held. Whoever still has this can go on using it."""
        self._retired = True
        self._close_if_retired()

    async def close(self) -> None:
        self._retired = True
        self._close_unused_since(float("inf"))
        await asyncio.gather(*self._closing)

    def _close_if_retired(self) -> None:
        if self._retired and not self._held_since:
            self._close_unused_since(float("inf"))

    def _sweep(self) -> None:
        loop = asyncio.get_running_loop()
        self._sweep_timer = loop.call_later(IDLE_SECONDS, self._sweep)
        if loop.time() - IDLE_SECONDS >= self._needed_until:
            self._close_unused_since(min([loop.time() - IDLE_SECONDS, *self._held_since]))

    def _close_unused_since(self, cutoff: float) -> None:
        for key, pooled in list(self._pool.items()):
            if pooled.last_used < cutoff and not pooled.opening.locked():
                del self._pool[key]
                task = asyncio.create_task(self._close_client(pooled))
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)
        if self._sweep_timer and not self._pool:
            self._sweep_timer.cancel()
            self._sweep_timer = None

    async def _close_client(self, pooled: _Pooled) -> None:
        try:
            async with asyncio.timeout(_CLOSE_SECONDS):
                await pooled.exits.aclose()
        except Exception as error:
            # Only the type: a driver's message may quote its credentials.
            log.warning(
                "closing a client of Connection %s/%s: %s", self.namespace, self.name, type(error).__name__
            )
