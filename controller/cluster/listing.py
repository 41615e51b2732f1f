"""The two halves of following a collection: list it, then watch it from the listing's version."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field

from controller.api.base import JsonObject
from controller.cluster.client import METADATA_EVENTS, METADATA_LIST, Cluster, Identity, Rejected

_PAGE = {"limit": "500"}
_WATCH = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": "300"}


@dataclass
class Listing:
    cluster: Cluster
    identity: Identity
    path: str
    selector: Mapping[str, str] = field(default_factory=dict)
    metadata_only: bool = False
    version: str | None = None  # how far it has been followed

    async def read(self, take: Callable[[JsonObject], None]) -> None:
        query = {**self.selector, **_PAGE}
        while True:
            page = await self.cluster.request(
                self.identity, "GET", self.path, query=query, accept=self._accept(METADATA_LIST)
            )
            for body in page.get("items") or ():
                take(body)
            if not page["metadata"].get("continue"):
                self.version = page["metadata"]["resourceVersion"]
                return
            query = {**query, "continue": page["metadata"]["continue"]}

    async def changes(self) -> AsyncIterator[tuple[JsonObject, bool]]:
        """Each object that changes, and whether it was deleted. After Rejected, `read` again."""
        assert self.version is not None
        query = {**self.selector, **_WATCH, "resourceVersion": self.version}
        async for event in self.cluster.watch(
            self.identity, self.path, query=query, accept=self._accept(METADATA_EVENTS)
        ):
            body = event["object"]
            if event["type"] == "ERROR":
                raise Rejected(body.get("code", 500), body.get("reason", ""), body.get("message", ""))
            self.version = body["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                yield body, event["type"] == "DELETED"

    def _accept(self, metadata_type: str) -> str:
        return f"{metadata_type},application/json" if self.metadata_only else "application/json"
