"""Whether the watches have shown every object of a kind. Until then, what is not known may still exist."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from controller.api.problems import Waiting

_PATIENCE_SECONDS = 10


class Listings:
    def __init__(self, namespaces: Sequence[str] = ()) -> None:
        self.are_watched = False
        self._namespaces = namespaces  # none for all
        self._under_way: defaultdict[str, set[str | None]] = defaultdict(set)
        self._objects_listed: Counter[str] = Counter()
        self._ended = asyncio.Event()

    def expect(self, kinds: Sequence[str]) -> None:
        self.are_watched = True
        for kind in kinds:
            self._under_way[kind] = set(self._namespaces) or {None}

    def covers(self, namespace: str) -> bool:
        return not self._namespaces or namespace in self._namespaces

    def began(self, kind: str, namespace: str) -> None:
        """Called for each object that a listing shows."""
        self._objects_listed[kind] += 1
        self._under_way[kind].add(namespace if self._namespaces else None)

    def ended(self, kind: str, namespace: str | None) -> None:
        self._under_way[kind].discard(namespace)
        self._ended.set()
        self._ended = asyncio.Event()

    def is_complete(self, kind: str) -> bool:
        return not self._under_way[kind]

    async def complete(self, kind: str) -> None:
        """A long listing is waited out, so that it changes no status. One that stands still is not."""
        while self._under_way[kind]:
            listed_before = self._objects_listed[kind]
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    while self._under_way[kind]:
                        await self._ended.wait()
            if self._under_way[kind] and self._objects_listed[kind] == listed_before:
                raise Waiting(f"waiting for the operator to list every {kind}")
