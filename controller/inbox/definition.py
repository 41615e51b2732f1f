"""An Inbox as one generation of it is declared, and all that can be checked of it offline."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import ValidationError

from controller.actions.registry import Actions
from controller.api.base import Json, JsonObject
from controller.api.canonical import canonical, nests_deeper, size_of
from controller.api.inbox import InboxSpec, Source
from controller.api.limits import KIB, MAX_NESTING
from controller.api.names import DISPOSABLE, SYNCED, lender_in
from controller.api.object_view import ObjectView
from controller.api.owners import OperationSpec
from controller.api.problems import Invalid, Waiting, at, parse
from controller.api.revision import Revision
from controller.api.store_mark import is_binding, mark_in
from controller.expressions.selections import UNKNOWN
from controller.expressions.templates import Templates, condition_in, mentions, selections_of
from controller.inbox.delivery import INBOX_LABEL, inbox_label
from controller.inbox.proofs import Signature
from controller.inbox.senders import Sender, sender_of
from controller.inbox.status import shows_cap
from controller.inbox.verifier import Verifier
from controller.program.checks import check_without_values
from controller.program.input_schema import check_inputs

# Each Operation carries a copy, in an annotation.
_MAX_TEMPLATE_BYTES = 32 * KIB
# A mistyped field should not wait for the first tick, which may be a month away.
_ANY_TICK = dict.fromkeys(("id", "time"), UNKNOWN)
# With any other, whether one input is right may depend on the values of the rest.
_KEYWORDS_OF_A_PLAIN_MAP = {
    *("type", "properties", "required", "additionalProperties"),
    *("title", "description", "$schema"),
}


@dataclass(frozen=True, slots=True)
class Inbox:
    """One with a `problem` takes nothing new, but still answers repeats if its source is sound."""

    namespace: str
    name: str
    uid: str
    generation: int
    declared: JsonObject
    source: Source | None
    spec: InboxSpec | None
    problem: str | None
    was_at_cap: bool = False  # by its status, which is all that a replica knows just after its start
    marks: Mapping[str, str] = field(default_factory=dict)  # annotations for its Operations
    revision: Revision | None = None  # of its Template
    is_marked: bool = False  # its status says that a store has its keys

    @property
    def lender(self) -> str | None:
        return lender_in(self.declared, self.namespace)

    @property
    def label(self) -> str:
        return inbox_label(self.name)

    @property
    def listing_command(self) -> str:
        return f"kubectl get operations.fixpoint.dev -n {self.namespace} -l {INBOX_LABEL}={self.label}"

    @property
    def is_open(self) -> bool:
        return self.spec is not None and not self.spec.suspend

    @property
    def key_template(self) -> str | None:
        return self.declared.get("key")

    @property
    def sender(self) -> Sender | None:
        return sender_of(self.source.http) if self.source and self.source.http else None

    @property
    def limits_pending(self) -> bool:
        """The default `maxPending` must not lose the messages of a sender that cannot take a 429."""
        return not (self.sender and 429 in self.sender.spared) or "maxPending" in self.declared

    @property
    def answers_senders(self) -> bool:
        return bool(self.source and self.source.http and self.source.http.scheme == "Bearer")


def open_spec(inbox: Inbox) -> InboxSpec:
    """The spec, if the Inbox takes new messages."""
    if inbox.spec is None:
        raise Waiting("the Inbox is invalid; its status says why")
    if inbox.spec.suspend:
        raise Waiting("the Inbox is suspended")
    return inbox.spec


async def read_inbox(body: JsonObject, templates: Templates, revision: Revision | None = None) -> Inbox:
    metadata, declared = body["metadata"], body.get("spec") or {}
    spec = problem = None
    try:
        spec = await check_inbox(body, templates, revision)
    except Invalid as error:
        problem = error.naming_step(declared)
    try:
        source = Source.model_validate(declared.get("source"))
    except ValidationError:
        source = None
    return Inbox(
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        metadata["generation"],
        declared,
        source,
        spec,
        problem,
        shows_cap(body.get("status", {}), metadata["generation"]),
        marks_of(body),
        revision,
        has_store_mark(body),
    )


def has_store_mark(body: JsonObject) -> bool:
    return is_binding(mark_in(ObjectView(body).status))


def marks_of(body: JsonObject) -> dict[str, str]:
    """Whether an Operation waits for lost Receipts goes by how its Inbox was applied."""
    inbox = ObjectView(body)
    return {
        name: "true"
        for name, is_so in ((SYNCED, inbox.is_synced), (DISPOSABLE, inbox.is_disposable))
        if is_so
    }


async def check_inbox(body: JsonObject, templates: Templates, revision: Revision | None = None) -> InboxSpec:
    """Raises Invalid, with a path that starts inside `spec`. `revision` is of its Template, if at hand."""
    if nests_deeper(body.get("spec"), MAX_NESTING):
        raise Invalid(f"the spec is nested more than {MAX_NESTING} levels deep")
    spec = parse(InboxSpec, body.get("spec") or {})
    _check_shapes(spec)
    fields = {"key": spec.key, "orderKey": spec.order_key, "version": spec.version}
    for name, template in (fields | {"when": spec.when, "inputs": spec.inputs}).items():
        with at(name):
            await templates.check(template, {"message"}, set())
            if spec.source.schedule:
                await templates.value(template, {"message": _ANY_TICK})
    if spec.version is not None and not mentions(spec.version, "message"):
        raise Invalid("is the same for every message; write it like ${message.body.version}", ["version"])
    if spec.source.http:
        with at("source", "http"):
            await templates.check(spec.source.http, set(), set())
            if "${" not in f"{spec.source.http.secret} {spec.source.http.previous_secret}":
                Verifier(spec.source.http)
    if spec.key is not None and not mentions(spec.key, "message"):
        raise Invalid(
            "would make every message a repeat of the first; write it like ${message.body.id}", ["key"]
        )
    if spec.source.http and spec.source.http.scheme == "Hmac":
        _check_signed_key(spec.key, sender_of(spec.source.http))
    if spec.steps or revision:
        await _rehearse(body["spec"], revision, templates)
    return spec


def _check_signed_key(key: str | None, sender: Sender) -> None:
    """Whoever has seen one request can send its body again under any header that is not signed."""
    advice = "set key from the body, such as ${message.body.id}, or name the id in source.http.idHeader"
    if key is None:
        if sender.id_headers:
            return
        raise Invalid(f"the scheme Hmac cannot tell a retry from a second message with one body; {advice}")
    assert isinstance(sender.proof, Signature)
    for selection in selections_of(key):
        match selection:
            case ("message", "body" | "text", *_):
                return
            case ("message", "id") if sender.id_headers:
                return
            case ("message", "headers", str(name)) if name in sender.id_headers or sender.proof.covers(name):
                return
    raise Invalid(f"uses nothing that is signed, so a replayed request could run again; {advice}", ["key"])


async def _rehearse(declared: JsonObject, revision: Revision | None, templates: Templates) -> None:
    """With the names of the inputs but not their values, so that a typo does not fail every message."""
    given = declared.get("inputs") or {}
    spec = declared | {"inputs": given if isinstance(given, dict) else {}}
    spec = revision.applied_to(spec) if revision else spec
    if revision and isinstance(given, dict):
        _check_against_schema(spec["inputs"], revision.input_schema or {})
    inputs = dict.fromkeys(spec["inputs"], UNKNOWN) if isinstance(given, dict) else UNKNOWN
    try:
        operation = parse(OperationSpec, {"steps": spec["steps"], "outputs": spec.get("outputs", {})})
        await check_without_values(operation, spec["steps"], inputs, templates, Actions())
    except Invalid as error:
        if revision is None:
            raise
        raise Invalid(f"Template {revision.name}: {error.naming_step(spec)}") from None


def _check_against_schema(inputs: JsonObject, schema: JsonObject) -> None:
    """The names, and the values that are the same for every message."""
    if not schema.keys() <= _KEYWORDS_OF_A_PLAIN_MAP:
        return
    others = schema.get("additionalProperties", "properties" not in schema)
    properties = schema.get("properties", {})
    computed = {
        name: True
        for name, value in inputs.items()
        if "${" in canonical(value) and (others is not False or name in properties)
    }
    check_inputs(schema | {"properties": properties | computed, "additionalProperties": others}, inputs)


def _check_shapes(spec: InboxSpec) -> None:
    if isinstance(spec.when, str):
        with at("when"):
            condition_in(spec.when)
    if not (spec.inputs is None or isinstance(spec.inputs, dict) or _is_expression(spec.inputs)):
        raise Invalid("must be a map, or one expression such as ${message.body}", ["inputs"])
    if size_of(spec.inputs) > _MAX_TEMPLATE_BYTES:
        raise Invalid(f"is over the limit of {_MAX_TEMPLATE_BYTES // KIB} KiB", ["inputs"])


def _is_expression(template: Json) -> bool:
    return isinstance(template, str) and template.strip().startswith("${")
