"""Observing an object, and choosing the call that mends it."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

from controller.actions.as_account import account_of, explain, result_of
from controller.actions.object.claims import field_manager, rival_claim
from controller.actions.object.differences import differences
from controller.actions.object.effects import Deletion, not_served
from controller.actions.object.manifest import Address, body_to_apply, check_manifest
from controller.actions.protocol import (
    UNTRACKED,
    Change,
    Context,
    Description,
    Difference,
    Observation,
    Present,
    Resource,
    StepView,
)
from controller.api.base import JsonObject
from controller.api.dependencies import WatchedObject
from controller.api.kube import ObjectResource
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.cluster.client import ClusterError
from controller.cluster.discovery import ApiResource, discover, group_of
from controller.connections.live import LiveConnection
from controller.engine.outcomes import Absent, Unavailable
from controller.expressions.sealed import secret_refs

_HIDDEN = "(hidden)"


class KubernetesObject(Resource[ObjectResource]):
    default_deletion_policy = "Delete"

    def check(self, spec: ObjectResource, deletes: bool) -> None:
        check_manifest(spec.manifest)

    def describe(
        self, spec: ObjectResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[ObjectResource]:
        spec = _with_namespace(spec, owner)
        address = Address.of(spec.manifest)
        return Description(
            spec,
            identity=[group_of(address.api_version), address.kind, address.namespace, address.name],
            # A rotated secret is an edit, so `onDrift: Ignore` must not hold it back.
            write_only=spec.manifest if secret_refs(spec.manifest) else None,
        )

    async def observe(self, spec: ObjectResource, ref: JsonObject | None, context: Context) -> Observation:
        try:
            return await _observe(spec, context)
        except ClusterError as error:
            return Unavailable(explain(error, account_of(context)))

    def create(self, spec: ObjectResource, connection: LiveConnection | None) -> Sequence[Change]:
        return [Change("object.create", spec)]

    def update(self, spec: ObjectResource, present: Present, step: StepView = UNTRACKED) -> Change:
        replaces = any(
            each.observed is not None and not each.field.startswith("metadata") for each in present.diff
        )
        holds_secret = Address.of(spec.manifest).is_secret or bool(secret_refs(spec.manifest))
        return Change("object.update", spec, overwrites_secret=replaces and holds_secret)

    def delete(self, spec: ObjectResource, ref: JsonObject | None) -> Change:
        return Change(
            "object.delete", Deletion(address=Address.of(spec.manifest), uid=(ref or {}).get("uid"))
        )


def _with_namespace(spec: ObjectResource, owner: Owner) -> ObjectResource:
    metadata = spec.manifest.get("metadata") if isinstance(spec.manifest, dict) else None
    if not isinstance(metadata, dict) or metadata.get("namespace") not in (None, ""):
        return spec
    return spec.replace(manifest={**spec.manifest, "metadata": {**metadata, "namespace": owner.namespace}})


class Looked(NamedTuple):
    served: ApiResource
    live: JsonObject | None


async def _observe(spec: ObjectResource, context: Context) -> Observation:
    found = await look_at(Address.of(spec.manifest), context)
    if isinstance(found, Unavailable):
        return found
    return Absent() if found.live is None else await _judge(spec, found.served, found.live, context)


async def look_at(address: Address, context: Context) -> Looked | Unavailable:
    """As the owner's ServiceAccount. The owner runs again when the object changes."""
    account, cluster = account_of(context), context.cluster
    served = await discover(cluster, account, address.api_version, address.kind)
    if served is None:
        return Unavailable(not_served(address))
    if not served.namespaced and address.namespace != context.owner.namespace:
        return Unavailable(f"a {address.kind} has no namespace; remove its namespace", stalled=True)
    live = await cluster.get(account, served.path(address.namespace, address.name))
    # A 404 is also the answer for a kind or version that is no longer served.
    if live is None and served != await discover(
        cluster, account, address.api_version, address.kind, fresh=True
    ):
        return Unavailable(not_served(address))
    version = live["metadata"].get("resourceVersion") if live else None
    context.watch(
        WatchedObject(served.collection_path(address.namespace), address.name, account.name, version)
    )
    return Looked(served, live)


async def _judge(
    spec: ObjectResource, served: ApiResource, live: JsonObject, context: Context
) -> Observation:
    address = Address.of(spec.manifest)
    if rival := await rival_claim(live, context.owner, context.cluster):
        return Unavailable(rival, stalled=True)
    if live["metadata"].get("deletionTimestamp"):
        held_by = ", ".join(live["metadata"].get("finalizers") or ())
        return Unavailable(
            f"{address} is being deleted" + (f"; its finalizers: {held_by}" if held_by else "")
        )
    declared = body_to_apply(spec.manifest, context.owner, namespaced=served.namespaced)
    diff = differences(declared, live, field_manager(context.owner))
    if address.is_secret:
        diff = _without_secret_values(diff, declared.get("data") or {}, live.get("data") or {}, context)
    result = result_of(live)
    return Present(
        answer={"result": result},
        ref={"uid": live["metadata"].get("uid")},
        diff=diff,
        not_ready=await _why_not_ready(spec, result, context),
    )


def _without_secret_values(
    diff: list[Difference], declared: dict[str, str], live: dict[str, str], context: Context
) -> list[Difference]:
    for key, encoded in live.items():
        context.redactor.add(encoded)
        value = base64.b64decode(encoded).decode(errors="replace")
        # What the manifest declares is either in the clear there, or known to the redactor already.
        # A ServiceAccount's token comes with the name of its namespace, which every message needs.
        if encoded != declared.get(key) and value != context.owner.namespace:
            context.redactor.add(value)
    about_data = {each.field for each in diff if each.field.partition(".")[0] == "data"}
    # The hash of the manifest leaves values out, so only comparing them shows an edit or a rotation.
    changed = {f"data.{key}" for key, encoded in declared.items() if encoded != live.get(key)}
    return [each for each in diff if each.field not in about_data] + [
        Difference(field, _hidden(field, declared), _hidden(field, live))
        for field in sorted(about_data | changed)
    ]


def _hidden(field: str, data: dict[str, str]) -> str | None:
    key = field.partition(".")[2]
    return _HIDDEN if (key in data if key else data) else None


async def _why_not_ready(spec: ObjectResource, result: JsonObject, context: Context) -> str | None:
    if spec.ready_when is None:
        return None
    waiting = f"waiting for {Address.of(spec.manifest)}"
    generation, observed = result["metadata"].get("generation"), _observed_generation(result)
    if generation is not None and observed is not None and observed < generation:
        return f"{waiting}: its status still describes an earlier generation"
    try:
        ready = await context.judge.condition(spec.ready_when, result=result)
    except Invalid as error:
        # A new object has no status yet, so a missing field is what waiting looks like.
        return f"{waiting}: readyWhen: {error.reason}"
    return None if ready else f"{waiting}: readyWhen is false"


def _observed_generation(result: JsonObject) -> int | None:
    status = result.get("status")
    observed = status.get("observedGeneration") if isinstance(status, dict) else None
    return observed if isinstance(observed, int) else None
