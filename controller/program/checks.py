"""Everything that can be found wrong with a spec before any call, and with no cluster."""

from collections.abc import Callable, Sequence, Set

from controller.actions.registry import Actions
from controller.api.base import Json, JsonObject
from controller.api.canonical import nests_deeper
from controller.api.limits import MAX_NESTING
from controller.api.names import OwnerKind
from controller.api.owners import OperationSpec, StackSpec
from controller.api.problems import Invalid, at, parse
from controller.api.revision import Revision
from controller.api.secret import check_secret_key, is_name
from controller.api.steps import Step
from controller.api.templates import TemplateSpec
from controller.expressions.fields import ANSWER_NAMES
from controller.expressions.mistakes import Undeclared, check_outputs_exist, undeclared_outputs
from controller.expressions.selections import UNKNOWN, Scope
from controller.expressions.templates import Templates, condition_in, mentions
from controller.program.compiled import DEEPEST_SPEC, Program, connections_in
from controller.program.input_schema import check_inputs, check_schema, known_inputs
from controller.program.instances import Claims, StepInstance, instances_of, rehearsal_scope
from controller.program.memo import Memo
from controller.program.waits import terms_of

_EVERYWHERE = frozenset({"inputs", "steps", "metadata", "startedAt"})

_well_formed: Memo[list[Undeclared]] = Memo()
_rehearsed: Memo[bool] = Memo()

# Whether a step has an output in the Receipt, whatever it declares now.
IsRecorded = Callable[[str, str], bool]


def _never(step: str, output: str) -> bool:
    return False


def parse_owner(kind: OwnerKind, body: JsonObject, program: Program) -> StackSpec | OperationSpec:
    spec = body.get("spec")
    if isinstance(spec, dict) and (steps := program.parsed):
        spec = spec | {"steps": steps}
    if program.is_too_deep or nests_deeper(spec, DEEPEST_SPEC):
        raise Invalid(f"the spec is nested more than {MAX_NESTING} levels deep")
    parsed = parse(StackSpec, spec) if kind == "Stack" else parse(OperationSpec, spec)
    program.take_parsed(parsed.steps)
    return parsed


def program_of(body: JsonObject) -> Program:
    spec = body.get("spec")
    return Program.of(spec.get("steps") if isinstance(spec, dict) else None)


def parsed_program(kind: OwnerKind, body: JsonObject) -> Program:
    parse_owner(kind, body, program := program_of(body))
    return program


async def check_owner(
    kind: OwnerKind,
    body: JsonObject,
    templates: Templates,
    actions: Actions,
    is_recorded: IsRecorded = _never,
) -> StackSpec | OperationSpec:
    program = program_of(body)
    spec = parse_owner(kind, body, program)
    if kind == "Stack":
        await check_nothing_waits_on_time(program, templates)
    await check_parsed(spec, body, program, templates, actions, is_recorded)
    return spec


async def check_with_template(
    kind: OwnerKind, body: JsonObject, revision: Revision, templates: Templates, actions: Actions
) -> StackSpec | OperationSpec:
    spec = revision.applied_to(body["spec"])
    check_inputs(revision.input_schema, spec["inputs"])
    return await check_owner(kind, body | {"spec": spec}, templates, actions)


def revision_of(template: JsonObject) -> Revision:
    """With what its users' own checks would not find."""
    revision = Revision.of(template)
    check_schema(revision.input_schema)
    for path, connection in connections_in(revision.steps) if "allowedNamespaces" in template["spec"] else ():
        if not is_name(connection):
            raise Invalid(
                "must be a plain name, or a user could choose any Connection of this namespace; "
                "to choose between some, give each a step with `when`",
                ("steps", *path),
            )
    return revision


async def check_template(template: JsonObject, templates: Templates, actions: Actions) -> None:
    """With no user."""
    spec, revision = parse(TemplateSpec, template["spec"]), revision_of(template)
    known = known_inputs(revision.input_schema or {})
    inputs = UNKNOWN if known is None else dict.fromkeys(known, UNKNOWN)
    # It is for Stacks, for Operations or for both, and only Stacks' rules depend on the values.
    is_for_stacks = any(step.deletion_policy not in (None, "Retain") for step in spec.steps)
    user = {"steps": spec.steps, "outputs": spec.outputs}
    parsed = parse(StackSpec, user) if is_for_stacks else parse(OperationSpec, user)
    await check_without_values(parsed, revision.steps, inputs, templates, actions)


async def check_without_values(
    spec: StackSpec | OperationSpec,
    declared_steps: Json,
    inputs: Json,
    templates: Templates,
    actions: Actions,
) -> None:
    """For steps that owners will be made from. `inputs` is UNKNOWN, or has that for each name."""
    metadata = dict.fromkeys(("namespace", "name", "labels", "annotations"), UNKNOWN)
    program = Program.of(declared_steps)
    program.take_parsed(spec.steps)
    await check_parsed(spec, {"metadata": metadata, "spec": {"inputs": inputs}}, program, templates, actions)


async def check_parsed(
    spec: StackSpec | OperationSpec,
    body: JsonObject,
    program: Program,
    templates: Templates,
    actions: Actions,
    is_recorded: IsRecorded = _never,
) -> None:
    """What has passed is remembered, so a pass does not repeat the checks that an Inbox has just made."""
    text = f"{program.name}{spec.outputs!r}"
    if (undeclared := _well_formed.get(text)) is None:
        await _check_steps(spec.steps, templates)
        with at("outputs"):
            await templates.check(spec.outputs, _EVERYWHERE, {step.name for step in spec.steps})
        _well_formed.put(text, undeclared := undeclared_outputs(program.declared, spec.outputs))
    check_outputs_exist(undeclared, is_recorded)
    scope = rehearsal_scope(body, program)
    metadata = [
        sorted(each.items()) if isinstance(each, dict) else each for each in scope["metadata"].values()
    ]
    text = repr((text, type(spec), scope["inputs"], metadata))
    if not _rehearsed.get(text):
        await _rehearse_all(spec, program, scope, templates, actions)
        _rehearsed.put(text, True)


async def _rehearse_all(
    spec: StackSpec | OperationSpec, program: Program, scope: Scope, templates: Templates, actions: Actions
) -> None:
    """With the real inputs and unknown outputs: a typo in the last step must not follow a charge."""
    claims, is_stack = Claims(), isinstance(spec, StackSpec)
    for compiled in program.steps:
        with at("steps", compiled.position):
            for instance in await instances_of(templates, compiled, scope):
                if instance.wanted:
                    await _rehearse(instance, is_stack, actions)
                    claims.claim_secret_keys(
                        instance.step_id, await instance.render_secret_outputs(instance.scope)
                    )
    with at("outputs"):
        await templates.value(spec.outputs, scope)


async def check_nothing_waits_on_time(program: Program, templates: Templates) -> None:
    """A Stack that takes `startedAt` for a clock would stay Ready, and never do the work again."""
    for compiled in () if program.suits_a_stack else program.steps:
        step = compiled.step
        deciders = {
            ("when",): step.when,
            ("forEach",): step.for_each and [step.for_each.items, step.for_each.key],
            ("once", "per"): step.once and step.once.per,
            ("ensure", "password", "per"): step.ensure and step.ensure.password and step.ensure.password.per,
            ("ensure", "http", "replacePer"): step.ensure
            and step.ensure.http
            and step.ensure.http.replace_per,
            ("ensure", "role", "secret"): step.ensure and step.ensure.role and step.ensure.role.secret,
        }
        for path, template in deciders.items():
            with at("steps", compiled.position, *path):
                if template and mentions(template, "startedAt"):
                    raise Invalid(
                        "startedAt never moves, so it cannot make a step run again or later. For work on a "
                        "schedule, use an Inbox with source.schedule"
                    )
    program.suits_a_stack = True


async def _check_steps(steps: Sequence[Step], templates: Templates) -> None:
    earlier: set[str] = set()
    for position, step in enumerate(steps):
        with at("steps", position):
            await _check_step(step, earlier, templates)
        earlier.add(step.name)


async def _check_step(step: Step, earlier: Set[str], templates: Templates) -> None:
    names = _EVERYWHERE | {"item"} if step.for_each else _EVERYWHERE
    judging = names | ANSWER_NAMES | ({"id"} if step.action_name == "ensure.http" else set())
    action, template = step.verb.chosen()
    parts = [
        (("when",), step.when, names),
        (("forEach", "items"), step.for_each and step.for_each.items, _EVERYWHERE),
        (("forEach", "key"), step.for_each and step.for_each.key, names),
        (("once", "per"), step.once and step.once.per, names),
        (("wait",), step.wait, names) if step.wait else ((step.chosen()[0], action), template, names),
        (("read", "readyWhen"), step.read and step.read.ready_when, judging),
        (("outputs",), step.outputs, judging),
        (("secretOutputs", "name"), step.secret_outputs and step.secret_outputs.name, names),
        (("secretOutputs", "data"), step.secret_outputs and step.secret_outputs.data, judging),
    ]
    for path, part, in_scope in parts:
        if part:
            with at(*path):
                await templates.check(part, in_scope, earlier)
    if step.read and step.read.ready_when:
        with at("read", "readyWhen"):
            condition_in(step.read.ready_when)
    for key in step.secret_outputs.data if step.secret_outputs else ():
        with at("secretOutputs", "data"):
            check_secret_key(key)
    if step.undo:
        with at("undo"):
            await templates.check(step.undo, names, {*earlier, step.name})


async def _rehearse(instance: StepInstance, is_stack: bool, actions: Actions) -> None:
    step, templates = instance.step, instance.templates
    scope = {**instance.scope, "id": UNKNOWN}
    if step.once:
        with at("once", "per"):
            await templates.value(step.once.per, scope)
        await _rehearse_call(instance, "once", scope, actions)
    if step.ensure:
        name, sealed = await instance.render_action("ensure", scope)
        resource = actions.resource(name)
        deletes = is_stack and (step.deletion_policy or resource.default_deletion_policy) != "Retain"
        with at("ensure", name):
            resource.check(sealed, deletes)
    if step.read:
        name, sealed = await instance.render_action("read", scope)
        with at("read", name):
            actions.reader(name).check(sealed)
    if step.wait:
        _, sealed = await instance.render_action("wait", scope)
        with at("wait"):
            terms_of(sealed)
    if step.undo:
        await _rehearse_call(instance, "undo", scope, actions)
    with at("outputs"):
        await templates.value(step.outputs, scope | dict.fromkeys(ANSWER_NAMES, UNKNOWN))


async def _rehearse_call(instance: StepInstance, field: str, scope: Scope, actions: Actions) -> None:
    name, sealed = await instance.render_action(field, scope)
    with at(field, name):
        actions.effect(name).check(sealed)
