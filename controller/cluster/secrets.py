"""Secrets in an owner's namespace: reading any, and writing only those made for that owner."""

import base64
from collections.abc import Iterable, Mapping

from pydantic import TypeAdapter, ValidationError

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.names import MADE_FOR, SOURCES, Owner
from controller.api.object_view import ObjectView
from controller.api.problems import Waiting
from controller.api.secret import Secret, check_name, made_for
from controller.cluster.client import MERGE_PATCH, OPERATOR, Cluster, Rejected, path_of

_SOURCES = TypeAdapter(dict[str, str])


async def read_secret(cluster: Cluster, namespace: str, name: str) -> Secret | None:
    check_name("Secret", name)
    body = await cluster.get(OPERATOR, path_of("Secret", namespace, name))
    return None if body is None else secret_from(body)


def secret_from(body: JsonObject) -> Secret:
    metadata = body["metadata"]
    return Secret(
        name=metadata["name"],
        uid=metadata["uid"],
        version=metadata["resourceVersion"],
        made_for=metadata.get("annotations", {}).get(MADE_FOR),
        data={key: base64.b64decode(value) for key, value in (body.get("data") or {}).items()},
        sources=_sources_in(metadata.get("annotations", {})),
        is_held=ObjectView(body).is_held,
    )


def _sources_in(annotations: JsonObject) -> dict[str, str]:
    try:
        return _SOURCES.validate_json(annotations.get(SOURCES, "{}"))
    except ValidationError:
        return {}


def _new_secret(owner: Owner, name: str, data: Mapping[str, str], sources: Mapping[str, str]) -> JsonObject:
    # No owner reference: it may hold the only copy of a credential.
    annotations = {MADE_FOR: made_for(owner)} | ({SOURCES: canonical(sources)} if sources else {})
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}


async def try_creating_secret(cluster: Cluster, owner: Owner, name: str) -> None:
    """A dry run. Raises Waiting if a quota or an admission rule stands in the way."""
    path, body = path_of("Secret", owner.namespace), _new_secret(owner, name, {}, {})
    try:
        await cluster.request(OPERATOR, "POST", path, body=body, query={"dryRun": "All"})
    except Rejected as error:
        if error.status in (400, 403, 422):
            raise Waiting(
                f"Secret {name} could not be created, so nothing was sent: {error.message}"
            ) from None
        if error.status != 409:
            raise


async def write_secret(
    cluster: Cluster,
    owner: Owner,
    name: str,
    values: Mapping[str, str],
    current: Secret | None,
    sources: Mapping[str, str] | None = None,
) -> None:
    """Set these keys, provided the Secret is still as `current` shows it; otherwise Rejected with 409."""
    data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
    if current is None:
        body = _new_secret(owner, name, data, sources or {})
        await cluster.request(OPERATOR, "POST", path_of("Secret", owner.namespace), body=body)
        return
    current.check_made_for(owner)
    noted = {key: source for key, source in current.sources.items() if key not in values} | dict(
        sources or {}
    )
    if noted != current.sources or any(current.data.get(key) != values[key].encode() for key in values):
        annotations = {SOURCES: canonical(noted) if noted else None}
        patch = {"metadata": {"resourceVersion": current.version, "annotations": annotations}, "data": data}
        path = path_of("Secret", owner.namespace, name)
        await cluster.request(OPERATOR, "PATCH", path, body=patch, content_type=MERGE_PATCH)


async def remove_keys(cluster: Cluster, owner: Owner, current: Secret, keys: Iterable[str]) -> None:
    """The Secret goes with its last key. One that someone else made stays whole."""
    doomed = current.data.keys() & keys
    if not (doomed and current.is_made_for(owner)):
        return
    path, unchanged = path_of("Secret", owner.namespace, current.name), {"resourceVersion": current.version}
    if doomed == current.data.keys():
        await cluster.request(OPERATOR, "DELETE", path, body={"preconditions": unchanged})
    else:
        patch = {"metadata": unchanged, "data": dict.fromkeys(doomed)}
        await cluster.request(OPERATOR, "PATCH", path, body=patch, content_type=MERGE_PATCH)
