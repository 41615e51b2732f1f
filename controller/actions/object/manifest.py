"""What a user's manifest names, and the form in which it is applied."""

import base64
import copy
import re
from typing import Annotated, Self

from controller.actions.as_account import LAST_APPLIED_BY_KUBECTL
from controller.actions.object.claims import CLAIMED_BY, claim_of
from controller.api.base import Json, JsonObject, Model
from controller.api.canonical import digest
from controller.api.marks import Render
from controller.api.names import GROUP, Owner
from controller.api.problems import Invalid
from controller.cluster.discovery import group_of
from controller.expressions.sealed import check_map, is_pending, secret_refs

# A hash of the manifest last applied. It tells an edit from the server's own rewriting of a value.
APPLIED = f"{GROUP}/applied"

# A manifest saved with `kubectl get -o yaml` has these.
_SERVER_METADATA = frozenset(
    {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}
    | {"deletionTimestamp", "deletionGracePeriodSeconds"}
)
_BOOKKEEPING = (APPLIED, CLAIMED_BY, LAST_APPLIED_BY_KUBECTL, "deployment.kubernetes.io/revision")
_NAMING_RULES = {
    ("apiVersion",): (r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*", "such as v1 or apps/v1"),
    ("kind",): (r"[A-Za-z][-A-Za-z0-9]*", "such as ConfigMap"),
    ("metadata", "name"): (r"(?!\.\.?$)[^/%\x00-\x1f]+", "a name without '/' or '%'"),
    ("metadata", "namespace"): (r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", "a namespace's name"),
}


class Address(Model):
    """Which object. `namespace` means nothing for a kind that has none."""

    api_version: str
    kind: str
    namespace: str
    name: Annotated[str, Render.TEXT]

    @classmethod
    def of(cls, manifest: JsonObject) -> Self:
        metadata = manifest["metadata"]
        return cls(
            api_version=manifest["apiVersion"],
            kind=manifest["kind"],
            namespace=metadata["namespace"],
            name=metadata["name"],
        )

    @property
    def is_secret(self) -> bool:
        return (group_of(self.api_version), self.kind) == ("", "Secret")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def check_manifest(manifest: Json) -> None:
    """Of a sealed manifest."""
    if is_pending(manifest):
        return
    if not isinstance(manifest, dict):
        raise Invalid("must be one Kubernetes object, as a map; for several, use forEach", ("manifest",))
    check_map(manifest.get("metadata"), "manifest", "metadata")
    metadata = manifest.get("metadata") or {}
    for path, (pattern, expected) in _NAMING_RULES.items():
        parent = metadata if len(path) > 1 else manifest
        value = parent if is_pending(parent) else parent.get(path[-1])
        if is_pending(value) or (path[-1] == "namespace" and value in (None, "")):
            continue
        if value is None:
            raise Invalid("is required", ("manifest", *path))
        if secret_refs(value):
            raise Invalid("secret() cannot name an object", ("manifest", *path))
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            raise Invalid(f"expected text, {expected}; got {value!r}", ("manifest", *path))
    if isinstance(metadata, dict):
        check_map(metadata.get("annotations"), "manifest", "metadata", "annotations")
    if (manifest["apiVersion"], manifest["kind"]) == ("v1", "Secret"):
        _check_secret(manifest)


def _check_secret(manifest: JsonObject) -> None:
    for field in ("data", "stringData"):
        values = manifest.get(field)
        check_map(values, "manifest", field)
        for key, value in values.items() if isinstance(values, dict) else ():
            if not isinstance(value, str):
                raise Invalid("must be text; quote it, or use string(...)", ("manifest", field, key))


def _tidy_secret(body: JsonObject) -> None:
    # The server never shows stringData again, nor records who owns the keys that it turns into.
    encoded = {key: re.sub(r"[\r\n]", "", value) for key, value in (body.pop("data", None) or {}).items()}
    for key, value in (body.pop("stringData", None) or {}).items():
        encoded[key] = base64.b64encode(value.encode()).decode()
    if encoded:
        body["data"] = encoded


def body_to_apply(manifest: JsonObject, owner: Owner, *, namespaced: bool) -> JsonObject:
    """Of a revealed manifest."""
    body = copy.deepcopy({field: value for field, value in manifest.items() if field != "status"})
    metadata = body["metadata"] = {
        field: value
        for field, value in body["metadata"].items()
        if value is not None and field not in _SERVER_METADATA and (namespaced or field != "namespace")
    }
    annotations = metadata["annotations"] = {
        key: value for key, value in metadata.get("annotations", {}).items() if key not in _BOOKKEEPING
    }
    hashed = body
    if Address.of(manifest).is_secret:
        _tidy_secret(body)
        # Annotations are shown where a Secret's values are not, and a weak value can be guessed from a hash.
        hashed = {**body, "data": sorted(body.get("data", ()))}
    annotations[APPLIED] = digest(hashed)
    # An Operation ends, so it leaves the object free for the next one.
    if owner.kind == "Stack":
        annotations[CLAIMED_BY] = claim_of(owner)
    return body
