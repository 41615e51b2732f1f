"""Runs an owner again when an object that one of its steps looked at changes.

Owners share one watch for each collection and ServiceAccount. It runs with that account's rights and
carries only metadata. Where the account may not list and watch, the owner's interval is all there is.
"""

import asyncio
from collections.abc import Callable, Set
from contextvars import Context
from typing import NamedTuple

from controller.api.base import JsonObject
from controller.api.dependencies import WatchedObject
from controller.api.names import Owner
from controller.cluster.client import Cluster, ServiceAccount
from controller.cluster.listing import Listing, Name

_CATCH_UP_SECONDS = 0.5


class _Collection(NamedTuple):
    path: str
    account: ServiceAccount


def _collection_of(owner: Owner, watched: WatchedObject) -> _Collection:
    return _Collection(watched.collection_path, ServiceAccount(owner.namespace, watched.service_account))


class _Watch:
    """Knows the version of every object in a collection, so it can tell who has seen another."""

    def __init__(self, cluster: Cluster, collection: _Collection, wake: Callable[[Owner], None]) -> None:
        self._wake = wake
        self._versions: dict[str, str] = {}
        self._is_listed = False
        self.seen: dict[str, dict[Owner, str | None]] = {}
        path, account = collection
        listing = Listing(cluster, account, path, self._note, self._listed, metadata_only=True)
        # It outlives the pass that first needs it, so it takes on none of that pass's holds and timers.
        self.task = asyncio.create_task(listing.follow(), name=f"watch {path}", context=Context())

    def add(self, owner: Owner, name: str, version: str | None) -> None:
        seen = self.seen.setdefault(name, {})
        if owner in seen and seen[owner] == version:
            return
        seen[owner] = version
        # The owner's read may be ahead of the watch, and versions cannot be ordered. One spare pass is
        # cheaper than a missed change, and waiting a moment avoids most of those.
        if self._is_listed and self._versions.get(name) != version:
            asyncio.get_running_loop().call_later(_CATCH_UP_SECONDS, self._wake_outdated, name)

    def remove(self, owner: Owner, name: str) -> None:
        del self.seen[name][owner]
        if not self.seen[name]:
            del self.seen[name]

    def _wake_outdated(self, name: str) -> None:
        if not self._is_listed:
            return
        current = self._versions.get(name)
        for owner, version in list(self.seen.get(name, {}).items()):
            if version != current:
                self._wake(owner)

    def _note(self, body: JsonObject, deleted: bool) -> None:
        name = body["metadata"]["name"]
        if deleted:
            self._versions.pop(name, None)
        else:
            self._versions[name] = body["metadata"]["resourceVersion"]
        self._wake_outdated(name)

    def _listed(self, names: Set[Name]) -> None:
        self._versions = {name: self._versions[name] for _, name in names}
        self._is_listed = True
        for name in list(self.seen):
            self._wake_outdated(name)


class ObjectWatches:
    def __init__(self, cluster: Cluster, wake: Callable[[Owner], None]) -> None:
        self._cluster = cluster
        self._wake = wake
        self._watches: dict[_Collection, _Watch] = {}
        self._used: dict[Owner, set[WatchedObject]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def use(self, owner: Owner, watched: WatchedObject) -> None:
        """Wake the owner once the object is at another version than `watched.seen_version`."""
        collection = _collection_of(owner, watched)
        if collection not in self._watches:
            watch = self._watches[collection] = _Watch(self._cluster, collection, self._wake)
            self._tasks.add(watch.task)
            watch.task.add_done_callback(self._tasks.discard)
        self._watches[collection].add(owner, watched.name, watched.seen_version)
        self._used.setdefault(owner, set()).add(watched)

    def keep_only(self, owner: Owner, kept: Set[WatchedObject]) -> None:
        used = self._used.pop(owner, set())
        for watched in used - kept:
            collection = _collection_of(owner, watched)
            watch = self._watches[collection]
            watch.remove(owner, watched.name)
            if not watch.seen:
                self._watches.pop(collection).task.cancel()
        if still_used := used.intersection(kept):
            self._used[owner] = still_used

    async def close(self) -> None:
        self._watches.clear()
        self._used.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
