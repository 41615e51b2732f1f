"""Everything that can be found wrong with a spec before any call, and with no cluster."""

from collections.abc import Sequence, Set

from controller.actions.registry import Actions
from controller.api.base import JsonObject
from controller.api.canonical import nests_deeper
from controller.api.limits import MAX_NESTING
from controller.api.names import OwnerKind
from controller.api.owners import OperationSpec, StackSpec
from controller.api.problems import Invalid, at, parse
from controller.api.secret import check_secret_key
from controller.api.steps import Action, Step
from controller.expressions.evaluator import UNKNOWN, Scope
from controller.expressions.templates import Templates
from controller.reconcile.memo import Memo
from controller.reconcile.trail import Trail
from controller.reconcile.turns import Turn, owner_scope, render_action, render_secret_outputs, turns_of

_EVERYWHERE = frozenset({"inputs", "steps", "metadata", "startedAt"})
_ANSWER = frozenset({"result", "response"})
# What lies between the top of a spec and a user's own data.
_OWN_NESTING = 10

# Steps that have passed `_check_steps`. The Operations of an Inbox or a chart all have the same.
_sound_steps: Memo[list[Step]] = Memo()


def parse_owner(kind: OwnerKind, body: JsonObject) -> StackSpec | OperationSpec:
    spec = body.get("spec")
    if nests_deeper(spec, MAX_NESTING + _OWN_NESTING):
        raise Invalid(f"the spec is nested more than {MAX_NESTING} levels deep")
    if isinstance(spec, dict) and (steps := _sound_steps.get(_text_of_steps(spec))):
        spec = spec | {"steps": steps}
    return parse(StackSpec, spec) if kind == "Stack" else parse(OperationSpec, spec)


def _text_of_steps(spec: JsonObject) -> str:
    return repr(spec.get("steps"))  # unlike the canonical form, it tells 1.0 from 1


async def check_owner(
    kind: OwnerKind, body: JsonObject, templates: Templates, actions: Actions
) -> StackSpec | OperationSpec:
    spec = parse_owner(kind, body)
    if isinstance(spec, StackSpec):
        await check_nothing_waits_on_time(spec, templates)
    await check_parsed(spec, body, templates, actions)
    return spec


async def check_parsed(
    spec: StackSpec | OperationSpec, body: JsonObject, templates: Templates, actions: Actions
) -> None:
    if _sound_steps.get(text := _text_of_steps(body["spec"])) is None:
        await _check_steps(spec.steps, templates)
        _sound_steps.put(text, spec.steps)
    with at("outputs"):
        await templates.check(spec.outputs, _EVERYWHERE, {step.name for step in spec.steps})
    # A rehearsal with the real inputs and unknown outputs: a typo in the last step must not follow a charge.
    scope = owner_scope(body, 0) | {"steps": dict.fromkeys((step.name for step in spec.steps), UNKNOWN)}
    trail, is_stack = Trail(), isinstance(spec, StackSpec)
    for position, step in enumerate(spec.steps):
        with at("steps", position):
            for turn in await turns_of(templates, step, position, scope):
                if turn.wanted:
                    await _rehearse(turn, is_stack, templates, actions)
                    trail.claim_secret_keys(
                        turn.slot, await render_secret_outputs(templates, step, turn.scope)
                    )
    with at("outputs"):
        await templates.value(spec.outputs, scope)


async def check_nothing_waits_on_time(spec: StackSpec, templates: Templates) -> None:
    """A Stack that takes `startedAt` for a clock would stay Ready, and never do the work again."""
    for position, step in enumerate(spec.steps):
        deciders = {
            ("when",): step.when,
            ("forEach",): step.for_each and [step.for_each.items, step.for_each.key],
            ("once", "per"): step.once and step.once.per,
        }
        for path, template in deciders.items():
            with at("steps", position, *path):
                if template and "startedAt" in await templates.roots(template):
                    raise Invalid(
                        "startedAt never moves, so it cannot make a step run again or later. For work on a "
                        "schedule, have a CronJob apply an Operation with the date in its name"
                    )


async def _check_steps(steps: Sequence[Step], templates: Templates) -> None:
    earlier: set[str] = set()
    for position, step in enumerate(steps):
        with at("steps", position):
            await _check_step(step, earlier, templates)
        earlier.add(step.name)


async def _check_step(step: Step, earlier: Set[str], templates: Templates) -> None:
    names = _EVERYWHERE | {"item"} if step.for_each else _EVERYWHERE
    judging = names | _ANSWER | ({"id"} if step.action_name == "ensure.http" else set())
    action, template = step.verb.chosen()
    parts = [
        (("when",), step.when, names),
        (("forEach", "items"), step.for_each and step.for_each.items, _EVERYWHERE),
        (("forEach", "key"), step.for_each and step.for_each.key, names),
        (("once", "per"), step.once and step.once.per, names),
        ((step.chosen()[0], action), template, names),
        (("outputs",), step.outputs, judging),
        (("secretOutputs", "name"), step.secret_outputs and step.secret_outputs.name, names),
        (("secretOutputs", "data"), step.secret_outputs and step.secret_outputs.data, judging),
    ]
    for path, part, in_scope in parts:
        if part:
            with at(*path):
                await templates.check(part, in_scope, earlier)
    for key in step.secret_outputs.data if step.secret_outputs else ():
        with at("secretOutputs", "data"):
            check_secret_key(key)
    if step.undo:
        with at("undo"):
            await templates.check(step.undo, names, {*earlier, step.name})


async def _rehearse(turn: Turn, is_stack: bool, templates: Templates, actions: Actions) -> None:
    step = turn.step
    scope = {**turn.scope, "id": UNKNOWN}
    if step.once:
        with at("once", "per"):
            await templates.value(step.once.per, scope)
        await _rehearse_call(step.once, "once", scope, templates, actions)
    if step.ensure:
        name, sealed = await render_action(templates, step.ensure, "ensure", scope)
        resource = actions.resource(name)
        deletes = is_stack and (step.deletion_policy or resource.default_deletion_policy) != "Retain"
        with at("ensure", name):
            resource.check(sealed, deletes)
    if step.undo:
        await _rehearse_call(step.undo, "undo", scope, templates, actions)
    with at("outputs"):
        await templates.value(step.outputs, scope | dict.fromkeys(_ANSWER, UNKNOWN))


async def _rehearse_call(
    action: Action, field: str, scope: Scope, templates: Templates, actions: Actions
) -> None:
    name, sealed = await render_action(templates, action, field, scope)
    with at(field, name):
        actions.effect(name).check(sealed)
