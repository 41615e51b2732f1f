"""Goes through the steps in order, as far as they are finished."""

from collections.abc import Awaitable, Callable, Sequence, Set
from dataclasses import replace
from functools import partial

from controller.api.base import Choice, Json, JsonObject
from controller.api.owners import OwnerSpec
from controller.api.problems import Invalid, at
from controller.api.receipt import StepId
from controller.api.secret import is_name
from controller.api.status import Phase, State
from controller.api.steps import Step, connection_of
from controller.engine import records
from controller.expressions.sealed import has_unknown
from controller.expressions.selections import UNKNOWN
from controller.program.compiled import CompiledStep
from controller.program.instances import StepInstance, instances_of, owner_scope, with_later_steps_unknown
from controller.reconcile.context import DEFAULT_WIDTH, PassContext, side_by_side
from controller.reconcile.reports import (
    Outstanding,
    Proposal,
    Report,
    StepReport,
    Summary,
    advice,
    label,
    summarise,
)
from controller.reconcile.steps import EarlierSteps, Verb
from controller.reconcile.steps.ensure import EnsureVerb
from controller.reconcile.steps.once import OnceVerb
from controller.reconcile.steps.read import ReadVerb
from controller.reconcile.steps.wait import WaitVerb

_VERBS: dict[str, type[Verb]] = {"once": OnceVerb, "ensure": EnsureVerb, "read": ReadVerb, "wait": WaitVerb}


class StepRunner:
    def __init__(self, ctx: PassContext, spec: OwnerSpec, outstanding: Outstanding) -> None:
        self.ctx = ctx
        self.spec = spec
        self._outstanding = outstanding
        self.steps: dict[str, StepReport] = {}
        self._scope = owner_scope(ctx.subject.expanded, ctx.journal.header.started_at)
        for step in spec.steps:
            if step.renamed_from:
                ctx.journal.carry_over(step.renamed_from, step.name)
        self._earlier_steps = EarlierSteps(ctx, spec.steps)
        self._has_looked_ahead = False

    @property
    def reports(self) -> list[Report]:
        return [report for step in self.steps.values() for report in step.reports]

    async def run(self) -> Summary | None:
        """None once every step is finished."""
        for compiled in self.ctx.program.steps:
            step = compiled.step
            report = self.steps[step.name] = StepReport(step.name, await self._run_step(compiled))
            self._scope["steps"][step.name] = visible_outputs(self.ctx, step, report)
            if self.ctx.executor.halts_at(*report.reports):
                break
        summary = summarise(self.reports, Phase.RUNNING, self.steps)
        if summary and summary.phase is Phase.INVALID:
            return replace(summary, message=f"{summary.message}{self._lacking_output()}")
        return summary

    def invalid(self, message: str) -> Summary:
        return Summary(Phase.INVALID, message + self._lacking_output(), stalled=True, steps=self.steps)

    def _lacking_output(self) -> str:
        """Advice for a step that was resolved without an output, or that got one after its call."""
        declared = {step.name: step.outputs for step in self.spec.steps if step.once}
        for report in self.reports:
            if report.state is State.DONE and report.is_finished:
                for name in sorted(declared.get(report.step_id.step, {}).keys() - set(report.outputs or ())):
                    fix = advice(self.ctx.owner, report.step_id, f"--done --output {name}=VALUE")
                    return f". Step {label(report.step_id)} was done without its output {name}: {fix}"
        return ""

    async def outputs(self) -> JsonObject:
        with at("outputs"):
            outputs: JsonObject = await self.ctx.services.templates.value(self.spec.outputs, self._scope)
        return outputs

    async def _run_step(self, compiled: CompiledStep) -> list[Report]:
        ctx, step = self.ctx, compiled.step
        verb = _VERBS[compiled.verb_name](ctx, self._earlier_steps, step)
        try:
            instances = await instances_of(ctx.services.templates, compiled, self._scope)
            step_ids = await verb.locate([instance for instance in instances if instance.wanted])
            items = {instance.item for instance in instances}
            if dropped := self._dropped_with_undo(step, items, step_ids):
                return dropped
            self._earlier_steps.note_items(step.name, items)
            if new := [step_id for step_id in step_ids if not ctx.journal.has_history(step_id)]:
                await self._prepare_for_new(compiled, verb, new)
        except Invalid as error:
            return [Report(StepId(step.name), State.PENDING, str(error), Phase.INVALID)]
        reports = await run_instances(ctx, step.verb, instances, partial(self._run_instance, verb))
        verb.conclude(reports)
        # A call in doubt holds the step up even after its item has left the list.
        return reports + [
            r for (name, item), r in self._outstanding.items() if name == step.name and item not in items
        ]

    async def _prepare_for_new(self, compiled: CompiledStep, verb: Verb, new: Sequence[StepId]) -> None:
        step, journal = compiled.step, self.ctx.journal
        if len(new) > 1:
            # For the whole step before its first item, so that a migration is not cut short.
            journal.check_room_for_new(compiled.verb_name, new)
        if self.ctx.has_fixed_steps or not step.has_effects:
            return
        archived = await verb.archived_twins(new)
        known = {record.item for record in journal.of_step(step.name) if records.has_history(record)}
        if archived or any(step_id.item not in known for step_id in new):
            await self._look_ahead(compiled.position)
        self._earlier_steps.note_archived(archived)

    async def _look_ahead(self, position: int) -> None:
        """A new item may have come from a later step's list. One that cannot be listed yet may have any."""
        if self._has_looked_ahead:
            return
        ctx, self._has_looked_ahead = self.ctx, True
        scope = with_later_steps_unknown(self._scope, ctx.program)
        for later in ctx.program.steps[position + 1 :]:
            name = later.step.name
            if ctx.journal.has_archives(name) or any(
                each.item is not None for each in ctx.journal.of_step(name)
            ):
                try:
                    instances = await instances_of(ctx.services.templates, later, scope)
                except Invalid:
                    instances = []
                self._earlier_steps.note_items(name, {instance.item for instance in instances})

    def _dropped_with_undo(
        self, step: Step, items: Set[str | None], step_ids: Sequence[StepId]
    ) -> list[Report]:
        """An Operation can undo only the items and the values of `per` that its step still yields."""
        ctx, reports = self.ctx, []
        if step.undo is None or ctx.has_fixed_steps:
            return []
        current = {step_id.item: step_id for step_id in step_ids}
        for record in ctx.journal.of_step(step.name):
            is_yielded = record.item in items and current.get(record.item, record.step_id) == record.step_id
            if is_yielded or record.undo_waived or not records.is_standing(record):
                continue
            if ctx.requests.take(record, "done"):
                ctx.journal.put(record.replace(undo_waived=True))
                continue
            fix = advice(ctx.owner, record.step_id, "--done (leave it in place, whatever happens)")
            lacking = "its value of per" if record.item in items else "its item"
            message = f"this is done, and without {lacking} could never be undone. Put that back, or: {fix}"
            reports.append(Report(record.step_id, State.CONFLICT, message, Phase.CONFLICT))
        return reports

    async def _run_instance(self, verb: Verb, instance: StepInstance) -> Report:
        step = instance.step
        if outstanding := self._outstanding.get((step.name, instance.item)):
            return outstanding
        if instance.wanted is None:
            return Report(instance.step_id, State.PENDING, proposal=Proposal("unknown"))
        if not instance.wanted:
            return Report(instance.step_id, State.SKIPPED)
        secret_outputs = await instance.render_secret_outputs(instance.scope)
        self._earlier_steps.claims.claim_secret_keys(instance.step_id, secret_outputs)
        report = await verb.run(instance)
        if secret_outputs and report.state is State.DONE and not has_unknown(secret_outputs.name):
            thing = self.ctx.journal[report.step_id].thing
            await self.ctx.outputs.hide_stored(
                secret_outputs.wire(), step.outputs, thing.ref if thing else None
            )
        return report


async def run_instances(
    ctx: PassContext,
    action: Choice,
    instances: Sequence[StepInstance],
    run: Callable[[StepInstance], Awaitable[Report]],
) -> list[Report]:
    """Items start in order and run side by side, as many as their Connection allows, unless serial."""
    for_each = instances[0].step.for_each if instances else None
    if for_each and for_each.serial:
        return await _run_one_by_one(ctx, instances, run)
    width = await _width(ctx, action) if len(instances) > 1 else 1
    return await side_by_side(
        ctx, [(instance.step_id, partial(run, instance)) for instance in instances], width
    )


async def _run_one_by_one(
    ctx: PassContext, instances: Sequence[StepInstance], run: Callable[[StepInstance], Awaitable[Report]]
) -> list[Report]:
    reports: list[Report] = []
    for index, instance in enumerate(instances):
        reports += await side_by_side(ctx, [(instance.step_id, partial(run, instance))])
        if ctx.executor.halts_at(last := reports[-1]):
            # They share its stall: nothing else will move them on.
            message = f"waiting for item {instance.item}"
            return reports + [
                Report(each.step_id, State.PENDING, message, last.stall) for each in instances[index + 1 :]
            ]
    return reports


async def _width(ctx: PassContext, action: Choice) -> int:
    name = connection_of(action.chosen()[1])
    connection = await ctx.resolver.connection(name) if name and is_name(name) else None
    return int(connection.spec.get("maxConcurrent", DEFAULT_WIDTH)) if connection else DEFAULT_WIDTH


def visible_outputs(ctx: PassContext, step: Step, report: StepReport) -> Json:
    """What `steps.<name>` holds. A skipped step has nothing in it."""

    def of(item: Report) -> JsonObject:
        own = item.outputs or {}
        return own | {"incarnation": ctx.journal[item.step_id].incarnation + 1} if step.ensure else own

    ran = [item for item in report.reports if item.state is not State.SKIPPED]
    if any(item.outputs is None for item in ran):
        return UNKNOWN
    if step.for_each:
        return {item.step_id.item: of(item) for item in ran}
    return of(ran[0]) if ran else {}
