"""All that can be found wrong with manifests without a cluster."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from pydantic import ValidationError

from controller.actions.registry import Actions
from controller.api.base import JsonObject
from controller.api.connection import ConnectionSpec
from controller.api.crds import KINDS, schema_of
from controller.api.names import API_VERSION, GROUP
from controller.api.problems import Invalid
from controller.api.secret import check_name
from controller.cli.schema import TEXT_MAP, as_stored, did_you_mean, violations
from controller.cli.sources import Manifest, Problem, read_sources
from controller.cli.together import Together
from controller.expressions.mistakes import warnings_for
from controller.expressions.templates import Templates
from controller.inbox.definition import check_inbox
from controller.program.checks import check_owner, check_template

_MODELS = {kind.name: kind.spec for kind in KINDS}
_TEXT: JsonObject = {"type": "string"}
_ANY: JsonObject = {"description": "not checked here"}
_SET_BY_THE_SERVER = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "selfLink"),
    *("deletionGracePeriodSeconds", "managedFields", "ownerReferences", "finalizers"),
)
_METADATA = {
    "type": "object",
    "properties": dict.fromkeys(["name", "generateName", "namespace"], _TEXT)
    | dict.fromkeys(["labels", "annotations"], TEXT_MAP)
    | dict.fromkeys(_SET_BY_THE_SERVER, _ANY),
}


@dataclass
class Checked:
    ours: list[Manifest] = field(default_factory=list)  # as the API server would store them
    others: list[Manifest] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


async def check_sources(sources: Sequence[str], templates: Templates, namespace: str = "default") -> Checked:
    """`namespace` is that of the objects which name none."""
    checked, sound = Checked(), []
    for found in read_sources(sources):
        if isinstance(found, Problem):
            checked.problems.append(found)
        elif _is_meant_for_us(found):
            checked.ours.append(found)
            problems = [found.problem(error) async for error in _errors_in(found, templates)]
            checked.problems += problems
            sound += [] if problems else [found]
        else:
            checked.others.append(found)
    together = Together(sound, namespace, templates)
    for manifest in sound:
        checked.warnings += [
            manifest.problem(each.under("spec")) for each in warnings_for(manifest.body["spec"])
        ]
        try:
            await together.check(manifest)
        except Invalid as error:
            checked.problems.append(manifest.problem(error.under("spec")))
    if not (checked.ours or checked.others or checked.problems):
        checked.problems.append(Problem(", ".join(sources), 1, None, "holds no objects"))
    return checked


def _is_meant_for_us(manifest: Manifest) -> bool:
    """Other groups have Stacks and Operations too, but a slip in our group's name must not hide an object."""
    group = str(manifest.body.get("apiVersion") or "").partition("/")[0]
    if group == GROUP:
        return True
    return manifest.kind in _MODELS and (
        "." not in group or bool(did_you_mean(group.partition(".")[0], ["fixpoint"]))
    )


@cache
def _schema(kind: str) -> JsonObject:
    spec = schema_of(_MODELS[kind])
    properties = {"apiVersion": _TEXT, "kind": _TEXT, "metadata": _METADATA, "spec": spec, "status": _ANY}
    return {"type": "object", "required": ["metadata", "spec"], "properties": properties}


async def _errors_in(manifest: Manifest, templates: Templates) -> AsyncIterator[Invalid]:
    """Each stage needs the one before it to have passed."""
    if manifest.body.get("apiVersion") != API_VERSION:
        yield Invalid(f"must be {API_VERSION}", ["apiVersion"])
    if manifest.kind not in _MODELS:
        yield Invalid(f"must be one of {', '.join(_MODELS)}{did_you_mean(manifest.kind, _MODELS)}", ["kind"])
        return
    schema = _schema(manifest.kind)
    manifest.document.value = as_stored(manifest.body, schema)
    errors = list(violations(manifest.body, schema, ())) or [
        *_name_errors(manifest),
        *_model_errors(manifest),
    ]
    for error in errors:
        yield error
    if not errors:
        try:
            await _check_expressions(manifest, templates)
        except Invalid as error:
            yield error.under("spec")


def _name_errors(manifest: Manifest) -> Iterator[Invalid]:
    try:
        if "name" in manifest.metadata:
            check_name(manifest.kind, manifest.metadata["name"])
        elif "generateName" not in manifest.metadata:
            raise Invalid("is required")
    except Invalid as error:
        yield error.under("metadata", "name")


def _model_errors(manifest: Manifest) -> Iterator[Invalid]:
    try:
        _MODELS[manifest.kind].model_validate(manifest.body["spec"])
    except ValidationError as error:
        yield Invalid.first_of(error).under("spec")


async def _check_expressions(manifest: Manifest, templates: Templates) -> None:
    match manifest.kind:
        case "Stack" | "Operation" as kind if "steps" in manifest.body["spec"]:
            await check_owner(kind, manifest.in_namespace("default"), templates, Actions())
        case "Template":
            await check_template(manifest.body, templates, Actions())
        case "Connection":
            await templates.check(ConnectionSpec.model_validate(manifest.body["spec"]), set(), set())
        case "Inbox":
            await check_inbox(manifest.body, templates)
