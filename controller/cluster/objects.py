"""Compare-and-swap writes to our own kinds."""

from collections.abc import AsyncIterator, Mapping

from controller.api.base import Json, JsonObject
from controller.api.names import FINALIZER
from controller.api.object_view import ObjectView
from controller.api.problems import Stale
from controller.cluster.client import JSON_PATCH, MERGE_PATCH, OPERATOR, Cluster, Rejected, path_of


async def swap(cluster: Cluster, method: str, path: str, body: Json, content_type: str) -> JsonObject:
    try:
        return await cluster.request(OPERATOR, method, path, body=body, content_type=content_type)
    except Rejected as error:
        if error.status == 409 or (error.status == 404 and method != "POST"):
            raise Stale(path) from error
        raise


async def annotate(
    cluster: Cluster, path: str, annotations: Mapping[str, str | None], **expected: str
) -> JsonObject:
    """None removes one. `expected` is the uid or resourceVersion that the object must still have."""
    patch = {"metadata": {"annotations": dict(annotations), **expected}}
    return await cluster.request(OPERATOR, "PATCH", path, body=patch, content_type=MERGE_PATCH)


async def each_in(
    cluster: Cluster,
    collection: str,
    selector: str = "",
    *,
    fields: str = "",
    page: int = 500,
    accept: str = "application/json",
) -> AsyncIterator[JsonObject]:
    """A page is read only when the caller gets that far."""
    query = {"labelSelector": selector, "limit": str(page)} | ({"fieldSelector": fields} if fields else {})
    while True:
        found = await cluster.request(OPERATOR, "GET", collection, query=query, accept=accept)
        for body in found.get("items") or ():
            yield body
        if not found["metadata"].get("continue"):
            return
        query["continue"] = found["metadata"]["continue"]


class Object(ObjectView):
    """One of our objects, as last read or written. Every write is conditional on that version."""

    def __init__(self, cluster: Cluster, kind: str, body: JsonObject) -> None:
        self._cluster = cluster
        self.body = body
        self.path = path_of(kind, self.metadata["namespace"], self.metadata["name"])

    @classmethod
    async def read(cls, cluster: Cluster, kind: str, namespace: str, name: str) -> "Object | None":
        body = await cluster.get(OPERATOR, path_of(kind, namespace, name))
        return None if body is None else cls(cluster, kind, body)

    def finalizers_for(self, held: bool) -> list[str] | None:
        """The list to write, or None if there is nothing to do. Once deleting, none can be added."""
        if held == self.is_held or (held and self.is_deleting):
            return None
        others = [name for name in self.metadata.get("finalizers", ()) if name != FINALIZER]
        return [*others, FINALIZER] if held else others

    async def mark(
        self, annotations: Mapping[str, str | None] | None = None, held: bool | None = None
    ) -> None:
        """Set annotations (None removes one) and add or remove our finalizer, if that changes anything."""
        changes: JsonObject = {}
        if differing := {k: v for k, v in (annotations or {}).items() if self.annotations.get(k) != v}:
            changes["annotations"] = differing
        if held is not None and (finalizers := self.finalizers_for(held)) is not None:
            changes["finalizers"] = finalizers
        if changes:
            patch = {"metadata": changes | {"resourceVersion": self.metadata["resourceVersion"]}}
            self.body = await swap(self._cluster, "PATCH", self.path, patch, MERGE_PATCH)

    async def replace(self, values: Mapping[str, Json], subresource: str = "") -> None:
        """Put these values at these JSON pointers. A merge patch would drop the nulls in them."""
        version = {"/metadata/resourceVersion": self.metadata["resourceVersion"]}
        patch = [
            {"op": "add", "path": path, "value": value} for path, value in (version | dict(values)).items()
        ]
        self.body = await swap(self._cluster, "PATCH", self.path + subresource, patch, JSON_PATCH)

    async def delete(self) -> None:
        preconditions = {key: self.metadata[key] for key in ("uid", "resourceVersion")}
        await swap(self._cluster, "DELETE", self.path, {"preconditions": preconditions}, "application/json")
