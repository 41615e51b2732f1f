"""A namespace or a cluster that is made anew has lost nothing, if the store knew the one before it."""

import time

from cachetools import LRUCache

from controller.api.object_view import ObjectView
from controller.api.subject import Subject
from controller.backends.kubernetes.history import MOST_NAMESPACES, ClusterHistory
from controller.backends.postgresql.database import Database
from controller.ports import Gap

# It is as old as its cluster.
_CLUSTER = "kube-system"
# Deleting a namespace takes longer.
_FRESH_SECONDS = 1.0
_HAS_PAST = "SELECT has_past OR uid <> $2 FROM {s}.namespaces WHERE name = $1"


class StoreHistory:
    def __init__(self, database: Database, cluster: ClusterHistory) -> None:
        self._database = database
        self._cluster = cluster
        self._itself: ObjectView | None = None  # the namespace that stands for the cluster
        # By the store's id and the namespace's uid.
        self._is_entered: LRUCache[tuple[str, str], bool] = LRUCache(MOST_NAMESPACES)
        self._has_past: LRUCache[tuple[str, str], bool] = LRUCache(MOST_NAMESPACES)

    async def _namespace(self, name: str) -> ObjectView | None:
        found = await self._cluster.namespace(name, time.monotonic() - _FRESH_SECONDS)
        if found and not found.is_deleting:
            return found
        return await self._cluster.namespace(name, None)  # the next of its name may be there by now

    async def gap(self, subject: Subject, not_before: float | None = None) -> Gap | None:
        if (gap := await self._cluster.gap(subject, not_before)) is None:
            return None
        lost = await self._namespace(subject.owner.home if gap is Gap.NEW_NAMESPACE else _CLUSTER)
        if lost is None:
            return gap
        key = self._database.id, lost.metadata["uid"]
        if key in self._has_past or await self._database.value(_HAS_PAST, lost.metadata["name"], key[1]):
            self._has_past[key] = True
            return None
        return gap

    async def note_use(self, namespace: str, not_before: float | None = None) -> None:
        await self._cluster.note_use(namespace, not_before)

    async def enter(self, name: str) -> None:
        """Before a record is first kept or used there. This may drop those of a disposable one before it."""
        self._itself = self._itself or await self._namespace(_CLUSTER)
        await self._enter(self._itself, may_dispose=False)
        await self._enter(await self._namespace(name), may_dispose=True)

    async def _enter(self, namespace: ObjectView | None, may_dispose: bool) -> None:
        if namespace is None or (key := (self._database.id, namespace.metadata["uid"])) in self._is_entered:
            return
        name, is_disposable = namespace.metadata["name"], may_dispose and namespace.is_disposable
        await self._database.value("SELECT {s}.enter_namespace($1, $2, $3)", name, key[1], is_disposable)
        self._is_entered[key] = True
