"""The record store in etcd: one Receipt object for each owner, written against its resourceVersion."""

import hashlib
from collections.abc import AsyncIterator

from controller.api.base import JsonObject
from controller.api.names import API_VERSION, FINALIZER, FORGET, GROUP, Owner
from controller.api.problems import Forbidden
from controller.cluster.client import Cluster, Rejected, path_of
from controller.cluster.objects import Object, each_in, swap
from controller.reconcile.ports import Needs, Receipt

_NEEDS_PREFIX = f"needs.{GROUP}/"


def _needs_label(connection: str) -> str:
    """The label on every Receipt that needs this Connection to delete something."""
    return _NEEDS_PREFIX + hashlib.sha256(connection.encode()).hexdigest()[:32]


def receipt_from(body: JsonObject, owner: Owner | None = None) -> Receipt:
    metadata, spec = body["metadata"], body["spec"]
    return Receipt(
        owner=owner or Owner(spec["owner"]["kind"], metadata["namespace"], spec["owner"]["name"]),
        spec=spec,
        uid=metadata["uid"],
        revision=metadata["generation"],
        forget_request=(metadata.get("annotations") or {}).get(FORGET),
        is_deleting="deletionTimestamp" in metadata,
        token=body,
    )


class ClusterReceipts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def _object(self, receipt: Receipt) -> Object:
        return Object(self._cluster, "Receipt", receipt.token)

    async def load(self, owner: Owner) -> Receipt | None:
        found = await Object.read(self._cluster, "Receipt", owner.namespace, owner.receipt_name)
        return receipt_from(found.body, owner) if found else None

    async def create(self, owner: Owner, spec: JsonObject, needs: Needs) -> Receipt:
        # No owner reference and none of the owner's labels, so that nothing prunes it with its owner.
        metadata = {
            "name": owner.receipt_name,
            "labels": dict.fromkeys(map(_needs_label, sorted(needs.connections)), ""),
            "finalizers": [FINALIZER] if needs.itself else [],
        }
        body = {"apiVersion": API_VERSION, "kind": "Receipt", "metadata": metadata, "spec": spec}
        path = path_of("Receipt", owner.namespace)
        return receipt_from(await swap(self._cluster, "POST", path, body, "application/json"), owner)

    async def commit(self, receipt: Receipt, spec: JsonObject, needs: Needs) -> Receipt:
        stored = self._object(receipt)
        changes: JsonObject = {"/spec": spec}
        if (finalizers := stored.finalizers_for(needs.itself)) is not None:
            changes["/metadata/finalizers"] = finalizers
        current = stored.metadata.get("labels") or {}
        labels = {key: value for key, value in current.items() if not key.startswith(_NEEDS_PREFIX)}
        labels |= dict.fromkeys(map(_needs_label, sorted(needs.connections)), "")
        if labels != current:
            changes["/metadata/labels"] = labels
        await stored.replace(changes)
        return receipt_from(stored.body, receipt.owner)

    async def close_request(self, receipt: Receipt) -> Receipt:
        stored = self._object(receipt)
        await stored.mark({FORGET: None})
        return receipt_from(stored.body, receipt.owner)

    async def delete(self, receipt: Receipt) -> None:
        stored = self._object(receipt)
        await stored.mark(held=False)
        if not receipt.is_deleting:
            await stored.delete()

    async def each(self, namespace: str | None) -> AsyncIterator[Receipt]:
        try:
            async for body in each_in(self._cluster, path_of("Receipt", namespace)):
                yield receipt_from(body)
        except Rejected as error:
            if error.status == 403:
                raise Forbidden(error.message) from error
            if error.status != 404:  # the CRDs are not installed
                raise

    async def needing(self, namespace: str, connection: str) -> AsyncIterator[Owner]:
        path = path_of("Receipt", namespace)
        async for body in each_in(self._cluster, path, _needs_label(connection), page=1):
            yield receipt_from(body).owner
