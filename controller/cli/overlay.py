"""The cluster as `plan` sees it: read-only, and with what the files' steps rest on already applied."""

import base64
import time
from collections.abc import AsyncIterator, Mapping

from controller.api.base import Json, JsonObject, timestamp
from controller.api.canonical import digest
from controller.api.problems import Invalid
from controller.cli.schema import TEXT_MAP, as_stored, violations
from controller.cluster.client import OPERATOR, Cluster, ClusterError, Identity, path_of


class WriteRefused(ClusterError):
    """Planning tried to change something, which is a fault in Fixpoint."""


class Overlay(Cluster):
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._applied: dict[str, JsonObject] = {}

    async def apply_spec(self, namespace: str, body: JsonObject) -> None:
        """Of a Connection or a Template."""
        path = path_of(body["kind"], namespace, body["metadata"]["name"])
        self._applied[path] = _over(await self.get(OPERATOR, path), namespace, body, "spec", body["spec"])

    def apply_config_map(self, namespace: str, body: JsonObject) -> None:
        path = path_of("ConfigMap", namespace, body["metadata"]["name"])
        self._applied[path] = body | _text_maps(body, "data", "binaryData")

    def apply_namespace(self, body: JsonObject, live: JsonObject | None) -> None:
        """Its labels may be what a Template selects."""
        metadata = body["metadata"]
        labels = ((live["metadata"].get("labels") if live else None) or {}) | (metadata.get("labels") or {})
        known = live["metadata"] if live else {"uid": "planned", "creationTimestamp": timestamp(time.time())}
        self._applied[path_of("Namespace", None, metadata["name"])] = body | {
            "metadata": metadata | known | {"labels": labels}
        }

    async def apply_secret(self, namespace: str, body: JsonObject) -> None:
        path = path_of("Secret", namespace, body["metadata"]["name"])
        live = await self.get(OPERATOR, path)
        data = ((live or {}).get("data") or {}) | secret_data(body)
        self._applied[path] = _over(live, namespace, body, "data", data)

    async def request(
        self,
        identity: Identity,
        method: str,
        path: str,
        *,
        body: Json = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> JsonObject:
        if method != "GET":
            raise WriteRefused(f"plan is read-only, and refused to {method} {path}")
        # An `object` step reads as its ServiceAccount, and must be held to that account's rights.
        if identity is OPERATOR and path in self._applied:
            return self._applied[path]
        return await self._cluster.request(identity, method, path, query=query, accept=accept)

    def watch(
        self, identity: Identity, path: str, *, query: Mapping[str, str], accept: str = "application/json"
    ) -> AsyncIterator[JsonObject]:
        return self._cluster.watch(identity, path, query=query, accept=accept)


def _over(live: JsonObject | None, namespace: str, body: JsonObject, field: str, content: Json) -> JsonObject:
    """The live object with this content. Its version moves only if the content does, as in a real apply."""
    if live and live.get(field) == content:
        return live
    metadata = live["metadata"] if live else body["metadata"] | {"namespace": namespace, "uid": "planned"}
    changed = {"resourceVersion": digest(content), "generation": metadata.get("generation", 0) + 1}
    return (live or body) | {"metadata": metadata | changed, field: content}


def _text_maps(body: JsonObject, *fields: str) -> JsonObject:
    given = {field: as_stored(body.get(field) or {}, TEXT_MAP) for field in fields}
    for field, values in given.items():
        for error in violations(values, TEXT_MAP, (field,)):
            raise error
    return given


def secret_data(body: JsonObject) -> dict[str, str]:
    given = _text_maps(body, "data", "stringData")
    plain = {key: value.encode() for key, value in given["stringData"].items()}
    for key, value in given["data"].items():
        try:
            plain.setdefault(key, base64.b64decode("".join(value.splitlines()), validate=True))
        except ValueError:
            raise Invalid("is not base64; plain text goes under stringData", ["data", key]) from None
    return {key: base64.b64encode(value).decode() for key, value in plain.items()}
