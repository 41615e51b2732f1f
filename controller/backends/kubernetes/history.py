"""Notices that Receipts have been lost, by NamespaceRecords, which are kept outside any namespace.

A namespace's record has its uid, so one that is deleted and made again no longer matches. A new cluster has
no record to tell by. There the first owner that Flux or Argo CD applies writes down whether anything had
run before it, since whatever runs later would hide that.

An operator that is confined to one namespace may see none of this, and notices nothing.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cachetools import LRUCache, TTLCache

from controller.api.base import JsonObject, moment_of
from controller.api.names import API_VERSION
from controller.api.namespace_record import ALL_NAMESPACES, NamespaceRecordSpec
from controller.api.object_view import ObjectView
from controller.api.problems import Forbidden, Stale
from controller.api.subject import Subject
from controller.backends.kubernetes.shared_reads import SharedReads
from controller.cluster.client import MERGE_PATCH, OPERATOR, Cluster, path_of
from controller.cluster.objects import each_in, swap
from controller.ports import Gap

# A restore is taken to be over once it has added no Receipt for this long.
RESTORE_QUIET_SECONDS = 15
_RESTORE_RECHECK_SECONDS = 3
# A Receipt that was restored this lately shows a cluster that is being rebuilt.
_REBUILD_SECONDS = 24 * 3600
_REFUSED_SECONDS = 60
MOST_NAMESPACES = 10_000


def _path(name: str | None = None) -> str:
    return path_of("NamespaceRecord", None, name)


async def create_record(cluster: Cluster, name: str, spec: NamespaceRecordSpec) -> None:
    """Stale if there is one."""
    body = {
        "apiVersion": API_VERSION,
        "kind": "NamespaceRecord",
        "metadata": {"name": name},
        "spec": spec.wire(),
    }
    await swap(cluster, "POST", _path(), body, "application/json")


async def declare_complete(cluster: Cluster, name: str, uid: str = "") -> None:
    spec = NamespaceRecordSpec(uid=uid, is_complete=True)
    try:
        await create_record(cluster, name, spec)
    except Stale:
        await cluster.request(
            OPERATOR, "PATCH", _path(name), body={"spec": spec.wire()}, content_type=MERGE_PATCH
        )


def _made_at(body: JsonObject) -> float:
    return moment_of(body["metadata"]["creationTimestamp"])


def _is_from_backup(receipt: JsonObject, namespace: ObjectView) -> bool:
    """Nothing else can have begun before its namespace did."""
    spec = receipt["spec"]
    return not spec.get("isPage") and moment_of(spec["startedAt"]) < _made_at(namespace.body)


class ClusterHistory:
    def __init__(
        self, cluster: Cluster, reads: SharedReads, clock: Callable[[], float], may_write: bool
    ) -> None:
        self._cluster = cluster
        self._reads = reads
        self._clock = clock
        self._may_write = may_write
        # By the uid of a namespace. The first also by whether it holds for owners that are synced.
        self._has_no_gap: LRUCache[tuple[str, bool], bool] = LRUCache(MOST_NAMESPACES)
        self._is_noted: LRUCache[str, bool] = LRUCache(MOST_NAMESPACES)
        self._is_restored: TTLCache[str, bool] = TTLCache(
            MOST_NAMESPACES, _RESTORE_RECHECK_SECONDS, time.monotonic
        )
        self._is_refused: TTLCache[str, bool] = TTLCache(MOST_NAMESPACES, _REFUSED_SECONDS, time.monotonic)
        self._noting = asyncio.Lock()

    @contextmanager
    def _unless_refused(self, namespace: str) -> Iterator[None]:
        try:
            yield
        except Forbidden:
            self._is_refused[namespace] = True

    async def namespace(self, name: str, not_before: float | None) -> ObjectView | None:
        """None also if the operator may not see it."""
        with self._unless_refused(name):
            if name not in self._is_refused:
                body = await self._reads.get(path_of("Namespace", None, name), not_before)
                return ObjectView(body) if body else None
        return None

    async def _record(self, name: str, not_before: float | None) -> NamespaceRecordSpec | None:
        body = await self._reads.get(_path(name), not_before)
        return NamespaceRecordSpec.model_validate(body["spec"], extra="ignore") if body else None

    async def gap(self, subject: Subject, not_before: float | None = None) -> Gap | None:
        name = subject.owner.home
        with self._unless_refused(name):
            if namespace := await self.namespace(name, not_before):
                return await self._gap(namespace, subject.is_synced, not_before)
        return None

    async def _gap(self, namespace: ObjectView, is_synced: bool, not_before: float | None) -> Gap | None:
        name, uid = namespace.metadata["name"], namespace.metadata["uid"]
        if (uid, is_synced) in self._has_no_gap:
            return None
        is_new_cluster = is_synced and not await self._cluster_is_complete(not_before)
        if namespace.is_disposable:
            return None
        record, gap = await self._record(name, not_before), None
        if record and record.uid != uid:
            gap = Gap.NEW_NAMESPACE
        elif is_new_cluster and not (record and record.is_complete):
            gap = Gap.NEW_CLUSTER
        if gap and not await self._has_been_restored(namespace):
            return gap
        if gap and self._may_write:
            await declare_complete(self._cluster, name, uid)
        self._has_no_gap[uid, is_synced] = True
        return None

    async def _cluster_is_complete(self, not_before: float | None) -> bool:
        if record := await self._record(ALL_NAMESPACES, not_before):
            return record.is_complete
        has_records = await self._has_records_of_its_own()
        try:
            if self._may_write:
                await create_record(
                    self._cluster, ALL_NAMESPACES, NamespaceRecordSpec(is_complete=has_records)
                )
        except Stale:
            return await self._cluster_is_complete(None)
        return has_records

    async def _has_records_of_its_own(self) -> bool:
        async for receipt in each_in(self._cluster, path_of("Receipt", None), page=20):
            if not receipt["spec"].get("isPage"):
                namespace = await self.namespace(receipt["metadata"]["namespace"], None)
                is_recent = self._clock() < _made_at(receipt) + _REBUILD_SECONDS
                return not (namespace and is_recent and _is_from_backup(receipt, namespace))
        return await anext(each_in(self._cluster, _path(), page=1), None) is not None

    async def _has_been_restored(self, namespace: ObjectView) -> bool:
        name, uid = namespace.metadata["name"], namespace.metadata["uid"]
        if (is_restored := self._is_restored.get(uid)) is None:
            arrivals = [
                _made_at(body)
                async for body in each_in(self._cluster, path_of("Receipt", name))
                if _is_from_backup(body, namespace)
            ]
            is_restored = bool(arrivals) and max(arrivals) + RESTORE_QUIET_SECONDS <= self._clock()
            self._is_restored[uid] = is_restored
        return is_restored

    async def note_use(self, namespace: str, not_before: float | None = None) -> None:
        with self._unless_refused(namespace):
            found = await self.namespace(namespace, not_before)
            if found is None or found.is_disposable or (uid := found.metadata["uid"]) in self._is_noted:
                return
            async with self._noting:
                if uid not in self._is_noted and await self._record(namespace, None) is None:
                    with suppress(Stale):
                        await create_record(self._cluster, namespace, NamespaceRecordSpec(uid=uid))
                self._is_noted[uid] = True
