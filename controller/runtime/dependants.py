"""The reverse index from what was read to the owners that read it."""

from collections.abc import Callable, Collection, Set

from controller.api.dependencies import Dependency, Named, WatchedObject
from controller.api.names import Owner
from controller.cluster.client import Cluster
from controller.cluster.object_watches import ObjectWatches


class Dependants:
    """Implements `Dependencies`. It records nothing unless it is open, which it is while we lead."""

    def __init__(self, cluster: Cluster, wake: Callable[[Owner], None]) -> None:
        self._cluster = cluster
        self._wake = wake
        self._objects: ObjectWatches | None = None
        self._owners: dict[tuple[str, Named], set[Owner]] = {}
        self._used: dict[Owner, tuple[Named, ...]] = {}  # a tuple is a fraction of a set's size

    def open(self) -> None:
        self._objects = ObjectWatches(self._cluster, self._wake)

    async def close(self) -> None:
        objects, self._objects = self._objects, None
        self._owners.clear()
        self._used.clear()
        if objects is not None:
            await objects.close()

    def wake(self, owner: Owner, asker: Owner) -> None:
        self._wake(owner)

    def of(self, namespace: str, named: Named) -> Collection[Owner]:
        return self._owners.get((namespace, named), ())

    def use(self, owner: Owner, dependency: Dependency) -> None:
        if self._objects is None:
            return
        if isinstance(dependency, WatchedObject):
            self._objects.use(owner, dependency)
        elif owner not in (owners := self._owners.setdefault(dependency.place(owner), set())):
            owners.add(owner)
            self._used[owner] = (*self._used.get(owner, ()), dependency)

    def keep_only(self, owner: Owner, dependencies: Set[Dependency]) -> None:
        if self._objects is None:
            return
        self._objects.keep_only(owner, {each for each in dependencies if isinstance(each, WatchedObject)})
        used = self._used.pop(owner, ())
        if kept := tuple(named for named in used if named in dependencies):
            self._used[owner] = kept
        for named in set(used).difference(kept):
            owners = self._owners[named.place(owner)]
            owners.remove(owner)
            if not owners:
                del self._owners[named.place(owner)]
