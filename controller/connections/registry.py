"""The live Connections of one process."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakSet, WeakValueDictionary

from controller.api.connection import ConnectionSpec
from controller.connections.limiter import Limiter
from controller.connections.live import IDLE_SECONDS, Environment, LiveConnection


class LiveConnections:
    """One for each Connection. Its limits outlast any edit or change of credentials."""

    def __init__(
        self,
        environment: Environment,
        clock: Callable[[], float] = time.time,
        ask_for_more: Callable[[tuple[str, str], Limiter], None] | None = None,
    ) -> None:
        """`ask_for_more` is for limits that several processes share."""
        self._ask_for_more = ask_for_more
        self.environment = environment
        self._clock = clock
        self._current: dict[tuple[str, str], LiveConnection] = {}
        # One that is no longer current lives while someone uses it or it has clients to close.
        self._alive: WeakSet[LiveConnection] = WeakSet()
        self._limiters: WeakValueDictionary[tuple[str, str], Limiter] = WeakValueDictionary()
        self._next_pruning = clock() + IDLE_SECONDS

    def for_spec(self, namespace: str, name: str, spec: ConnectionSpec) -> LiveConnection:
        key = (namespace, name)
        self._prune(keep=key)
        previous = self._current.get(key)
        if previous and previous.spec == spec:
            return previous
        ask = partial(self._ask_for_more, key) if self._ask_for_more else None
        limiter = self._limiters.setdefault(key, Limiter(name, spec, self._clock, ask))
        limiter.configure(spec)
        connection = self._current[key] = LiveConnection(namespace, name, spec, self.environment, limiter)
        self._alive.add(connection)
        if previous:
            previous.retire()
        return connection

    async def close(self) -> None:
        live_connections = list(self._alive)
        self._current.clear()
        await asyncio.gather(*(connection.close() for connection in live_connections))

    def _prune(self, keep: tuple[str, str]) -> None:
        if self._clock() < self._next_pruning:
            return
        self._next_pruning = self._clock() + IDLE_SECONDS
        for key, connection in list(self._current.items()):
            if key != keep and connection.is_unused and connection.limiter.is_at_rest:
                del self._current[key]
