"""From a step to its instances: `when`, `forEach`, and the scope that expressions see."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from controller.api.base import Json, JsonObject, Model, timestamp
from controller.api.common import SecretOutputs
from controller.api.limits import MAX_ITEM_KEY_LENGTH, MAX_ITEMS
from controller.api.names import GROUP, step_label
from controller.api.problems import Invalid, at
from controller.api.receipt import StepId
from controller.api.secret import check_name
from controller.api.steps import Step
from controller.engine.records import ENSURED, READ, WAITED
from controller.expressions.sealed import has_unknown
from controller.expressions.selections import UNKNOWN, Scope
from controller.expressions.templates import Templates, mentions
from controller.program.compiled import CompiledStep, Program

_BOOKKEEPING = (f"{GROUP}/", "kubectl.kubernetes.io/")
_IN_PLACE_OF_PER = {"ensure": ENSURED, "read": READ, "wait": WAITED}


def owner_scope(body: JsonObject, started_at: float) -> dict[str, Any]:
    """`metadata` has no uid or generation: a restore changes those, and must change no call."""
    metadata = body["metadata"]
    if (annotations := metadata.get("annotations") or {}) is not UNKNOWN:
        annotations = {key: value for key, value in annotations.items() if not key.startswith(_BOOKKEEPING)}
    return {
        "inputs": body["spec"].get("inputs") or {},
        "steps": {},
        "startedAt": timestamp(started_at),
        "metadata": {
            "name": metadata.get("name", ""),
            "namespace": metadata.get("namespace", "default"),
            "labels": metadata.get("labels") or {},
            "annotations": annotations,
        },
    }


def rehearsal_scope(body: JsonObject, program: Program) -> Scope:
    """With the real inputs, and every output unknown."""
    return with_later_steps_unknown(owner_scope(body, 0) | {"steps": {}}, program)


def with_later_steps_unknown(scope: Scope, program: Program) -> Scope:
    return {**scope, "steps": {compiled.step.name: UNKNOWN for compiled in program.steps} | scope["steps"]}


@dataclass(frozen=True, slots=True)
class StepInstance:
    """One step, for one item."""

    templates: Templates
    compiled: CompiledStep
    item: str | None
    scope: Scope
    wanted: bool | None  # None: `when`, or the list of items, is not known yet

    @property
    def step(self) -> Step:
        return self.compiled.step

    @property
    def position(self) -> int:
        return self.compiled.position

    @property
    def step_id(self) -> StepId:
        return StepId(self.step.name, self.item, _IN_PLACE_OF_PER.get(self.compiled.verb_name))

    @property
    def may_rest_on_unknowns(self) -> bool:
        """Only in a plan, which goes on past a step that has yet to run."""
        return any(outputs is UNKNOWN for outputs in self.scope["steps"].values())

    def scope_at(self, started_at: float, **more: Json) -> Scope:
        return {**self.scope, "startedAt": timestamp(started_at), **more}

    async def render_action(self, field: str, scope: Scope) -> tuple[str, Model]:
        """The action's name and its sealed call. `field` is its verb, or undo."""
        name, template = self.compiled.actions[field]
        with at(field) if self.step.wait else at(field, name):
            return name, await template.render(self.templates, scope)

    async def render_secret_outputs(self, scope: Scope) -> SecretOutputs | None:
        if self.compiled.secret_outputs is None:
            return None
        with at("secretOutputs"):
            rendered = await self.compiled.secret_outputs.render(self.templates, scope)
            if not has_unknown(rendered.name):
                with at("name"):
                    check_name("Secret", rendered.name)
        return rendered


async def instances_of(templates: Templates, compiled: CompiledStep, scope: Scope) -> list[StepInstance]:
    step = compiled.step

    async def wanted(scope: Scope) -> bool | None:
        with at("when"):
            verdict = step.when is None or await templates.condition(step.when, scope)
        return None if verdict is UNKNOWN else bool(verdict)

    if step.for_each is None:
        return [StepInstance(templates, compiled, None, scope, await wanted(scope))]
    # A `when` that does not look at the item guards the list too.
    if not mentions(step.when, "item") and not (verdict := await wanted(scope)):
        return [StepInstance(templates, compiled, None, scope, verdict)]
    with at("forEach"):
        items = await _items_by_key(templates, step.for_each.items, step.for_each.key, scope)
    if items is None:
        return [StepInstance(templates, compiled, None, scope, None)]
    scopes = {key: {**scope, "item": item} for key, item in items.items()}
    return [
        StepInstance(templates, compiled, key, scope, await wanted(scope)) for key, scope in scopes.items()
    ]


async def _items_by_key(templates: Templates, items: Json, key: str, scope: Scope) -> dict[str, Json] | None:
    with at("items"):
        values = await templates.value(items, scope)
        if values is UNKNOWN:
            return None
        if not isinstance(values, list):
            raise Invalid("must be a list")
        if len(values) > MAX_ITEMS:
            raise Invalid(f"{len(values)} items is over the limit of {MAX_ITEMS}")
    by_key: dict[str, Json] = {}
    with at("key"):
        for value in values:
            name = await templates.text(key, {**scope, "item": value})
            if not isinstance(name, str):
                return None
            if not 0 < len(name) <= MAX_ITEM_KEY_LENGTH:
                raise Invalid(f"must be 1 to {MAX_ITEM_KEY_LENGTH} characters long")
            if name in by_key:
                raise Invalid(f"two items have the key {name!r}")
            by_key[name] = value
    return by_key


class Claims:
    """What each step has laid claim to. Two that wrote to one place would undo each other's work for ever."""

    def __init__(self) -> None:
        self._claims: dict[tuple[str, ...], StepId] = {}

    def claim(self, step_id: StepId, deed: str, address: tuple[str, ...], members: Iterable[str]) -> None:
        for member in members:
            if (first := self._claims.setdefault((deed, *address, member), step_id)) != step_id:
                raise Invalid(
                    f"{deed} as step {step_label(first.step, first.item)}; one would overwrite the other"
                )

    def claim_secret_keys(self, step_id: StepId, secret_outputs: SecretOutputs | None) -> None:
        if secret_outputs and not has_unknown(secret_outputs.name):
            deed = f"secretOutputs writes the same key of Secret {secret_outputs.name}"
            self.claim(step_id, deed, (), secret_outputs.data)
