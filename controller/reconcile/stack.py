"""A pass over a Stack: run its steps, then delete what they no longer name.

Things are deleted in reverse, and from the recorded calls, so neither the step nor its inputs are needed.
"""

from collections.abc import Set
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from controller.actions.protocol import Resource
from controller.api.base import seconds
from controller.api.canonical import digest, same
from controller.api.names import ORPHAN
from controller.api.owners import StackSpec
from controller.api.problems import Invalid
from controller.api.receipt import LEFT_BEHIND, Call, Record, ResourceState, Run, StepId
from controller.api.status import Phase, State
from controller.engine import records, runs
from controller.engine.outcomes import Absent, Unavailable
from controller.reconcile.context import PassContext, side_by_side
from controller.reconcile.recovery import apply_resolution, recover
from controller.reconcile.reports import (
    Outstanding,
    Report,
    Summary,
    advice,
    earliest,
    edit_waits,
    label,
    summarise,
    until_stray_lands,
)
from controller.reconcile.steps import holding, once
from controller.reconcile.steps.cycle import RECHECK_SECONDS
from controller.reconcile.steps.runner import StepRunner
from controller.reconcile.steps.tracker import delete_call_from_template, forget_deleted
from controller.state.holders import Holding

SHORTEST_INTERVAL = 1.0
JITTER = 0.1
_STRENGTH = ["Retain", "Delete", "DeleteAdopted"]


async def converge(ctx: PassContext, spec: StackSpec, outstanding: Outstanding) -> Summary:
    summary = await _converge(ctx, spec, outstanding)
    jitter = ctx.services.random.uniform(1 - JITTER, 1 + JITTER)
    interval = max(SHORTEST_INTERVAL, seconds(spec.interval)) * jitter
    return replace(summary, again_at=earliest(summary.again_at, ctx.now + interval))


async def _converge(ctx: PassContext, spec: StackSpec, outstanding: Outstanding) -> Summary:
    if not ctx.is_as_recorded and (held := edit_waits(outstanding.values())):
        return held
    ctx.journal.amend_with_next_write(**ctx.spec_hashes)
    apply_resolution(ctx)

    runner = StepRunner(ctx, spec, outstanding)
    if unfinished := await runner.run() or summarise(list(outstanding.values()), Phase.RUNNING, runner.steps):
        return unfinished
    try:
        outputs = await runner.outputs()
    except Invalid as error:
        return runner.invalid(str(error))
    blocked = await clean_up(ctx, named_step_ids(runner))
    ready = Summary(Phase.READY, once.summary_of(runner.reports), steps=runner.steps)
    summary = summarise(blocked, Phase.RUNNING, runner.steps) or ready
    return replace(summary, outputs=outputs, notes=blocked)


def named_step_ids(runner: StepRunner) -> set[StepId]:
    """The records whose things stay: those of every step and item in the spec, skipped or not."""
    ensured = {step.name for step in runner.spec.steps if step.ensure}
    reports = [report for report in runner.reports if report.step_id.step in ensured]
    # A step that did not get as far as listing its items keeps them all.
    unlisted = {r.step_id.step for r in reports if r.step_id.item is None and r.state is not State.DONE}
    kept = {r.step_id for r in runner.ctx.journal if r.step in unlisted and not records.is_retired(r)}
    named = kept | {report.step_id for report in reports}
    return named | {r.step_id for r in runner.ctx.journal if records.awaited_successor(r) in named}


async def tear_down(ctx: PassContext) -> Summary | None:
    """None once the Stack may go."""
    if ctx.requests.orphan or await ctx.services.owners.is_orphaned(ctx.subject):
        for record in ctx.journal:
            _let_go(ctx, record)
        return None
    if ctx.subject.spec.get("suspend") and ctx.journal.needs_cleanup:
        message = f"suspended, so nothing is deleted. Unset spec.suspend, or let go with {ORPHAN}=true"
        return Summary(Phase.DELETING, message, stalled=True)
    for record in ctx.journal:
        if record.wait:
            ctx.journal.drop(record.step_id)  # it stood before things that would have to be made again
    blocked = [_with_way_out(ctx, report) for report in (await recover(ctx)).values()]
    if not blocked:
        apply_resolution(ctx)
        blocked = await clean_up(ctx, set())
    summary = summarise(blocked, Phase.DELETING, {})
    return replace(summary, notes=blocked) if summary and ctx.journal.needs_cleanup else None


def weaken_policies(ctx: PassContext) -> None:
    """An edit that spares a thing counts at once, even if its step cannot run."""
    steps = {
        name: step for step in ctx.subject.spec["steps"] for name in (step.get("renamedFrom"), step["name"])
    }
    for record in ctx.journal:
        thing, step = record.thing, steps.get(record.step)
        if thing is None or not thing.needs_cleanup or step is None:
            continue
        default = _resource_of(ctx, record).default_deletion_policy
        policy = step.get("deletionPolicy", default)
        if "ensure" in step and _STRENGTH.index(policy) < _STRENGTH.index(thing.policy):
            spared = records.retained(thing) if policy == "Retain" else thing.replace(policy=policy)
            ctx.journal.put(record.replace(thing=spared))


def _let_go(ctx: PassContext, record: Record) -> None:
    """Leave the thing in place. The record keeps its id, in case the step comes back."""
    if records.is_retired(record):
        ctx.journal.drop(record.step_id)
    elif record.thing:
        ctx.journal.put(record.replace(thing=records.released(record.thing), undo=None))


async def clean_up(ctx: PassContext, current: Set[StepId]) -> list[Report]:
    """Delete the things that no step names. Stops at the first step whose things cannot be deleted yet."""
    leftovers = [record for record in ctx.journal if record.thing and record.step_id not in current]
    leftovers.sort(key=lambda record: -record.position)
    reports: list[Report] = []
    for _, group in groupby(leftovers, key=lambda record: (record.position, record.step)):
        jobs = [(record.step_id, partial(_delete, ctx, record.step_id, current)) for record in group]
        reports += [_with_way_out(ctx, report) for report in await side_by_side(ctx, jobs)]
        if ctx.executor.halts_at(*reports):
            break
    return [report for report in reports if not report.is_finished]


def _with_way_out(ctx: PassContext, report: Report) -> Report:
    if report.is_finished or report.proposal:
        return report
    owner = ctx.owner
    # Flux removes what kubectl sets under its own name.
    orphan = (
        f"kubectl annotate fxstack {owner.name} -n {owner.namespace} {ORPHAN}=true --field-manager=fixpoint"
    )
    return replace(report, message=f"not deleted yet: {report.message}. To leave it in place: {orphan}")


async def _delete(ctx: PassContext, step_id: StepId, current: Set[StepId]) -> Report:
    gone = Report(step_id, State.DONE)
    record = ctx.journal[step_id]
    assert record.thing is not None
    if ctx.requests.orphan or not record.thing.needs_cleanup:
        _let_go(ctx, record)
        return gone
    thing = _handed_over(ctx, record.thing, current)
    record = record.replace(thing=thing)
    ctx.journal.put(record)
    if not records.deletable(thing):
        _let_go(ctx, record)
        return gone
    if _may_be_its_successor(ctx, record, thing):
        message = (
            "now names something that was already there and may be the same thing, so nothing is deleted"
        )
        await ctx.recorder.announce("Warning", "NotDeleted", f"step {label(step_id)} {message}")
        _let_go(ctx, record)
        return gone
    if rival := await _held_by_another(ctx, record, thing):
        message = (
            f"step {label(step_id)}: its thing is held by {holding.held_by(rival)}, so nothing is deleted"
        )
        await ctx.recorder.announce("Warning", "NotDeleted", message)
        _let_go(ctx, record)
        return gone
    if not records.is_undone(record):
        report = await _send_delete_call(ctx, record, thing)
        if report.state is not State.DONE:
            return report
    forget_deleted(ctx, record)
    return gone


def _may_be_its_successor(ctx: PassContext, record: Record, thing: ResourceState) -> bool:
    successor = ctx.journal[record.step_id._replace(per=records.ENSURED)].thing
    if not records.is_retired(record) or successor is None:
        return False
    return (
        successor.identity != thing.identity
        and bool(successor.found)
        and records.may_be_same(thing, successor)
    )


async def _held_by_another(ctx: PassContext, record: Record, thing: ResourceState) -> Holding | None:
    await holding.know_all_holders(ctx)
    ours = Holding.of(ctx.owner, record, records.deletable(thing))
    if not ctx.services.holders.rivals(ours):
        return None
    types = _resource_of(ctx, record).connection_types
    connection = await ctx.resolver.live_connection(thing.connection, types) if thing.connection else None
    return await holding.outranking(ctx, ours, holding.rivals_of(ctx, ours, connection))


def _resource_of(ctx: PassContext, record: Record) -> Resource[Any]:
    return ctx.services.actions.resource(record.action.partition(".")[2])


def _handed_over(ctx: PassContext, thing: ResourceState, current: Set[StepId]) -> ResourceState:
    """Whatever a current step names is that step's now, even if it reaches it by another Connection."""
    for heir in ctx.journal:
        theirs = heir.thing
        if heir.step_id not in current or theirs is None:
            continue
        if not (thing.is_named_by(theirs.identity, theirs.aliases) and same(theirs.id, thing.id)):
            continue
        same_target = theirs.target == thing.target
        shared = set(thing.members) & set(theirs.members if same_target else theirs.found)
        # An alias is reason enough to spare a thing, but not to let another step delete it.
        if same_target and theirs.identity == thing.identity:
            ctx.journal.put(heir.replace(thing=records.inheriting(theirs, thing, shared)))
        thing = records.releasing(thing, shared | records.spelled_like(thing.members, theirs.found))
    return thing


async def _send_delete_call(ctx: PassContext, record: Record, thing: ResourceState) -> Report:
    step_id, previous = record.step_id, record.undo
    if (stray_until := ctx.timing.stray_until(record)) > ctx.now:
        return Report(step_id, State.PENDING, until_stray_lands(stray_until), again_at=stray_until)
    if thing.delete_call == LEFT_BEHIND:
        if ctx.requests.take(record, "done"):
            return Report(step_id, State.DONE)
        fix = advice(ctx.owner, step_id, "--done")
        message = f"its step has not run since its Receipt was moved. Delete it yourself, then: {fix}"
        return Report(step_id, State.FAILED, message, Phase.FAILED)
    is_unproven = not thing.seen and thing.applied is not None and thing.next_part is None
    is_unproven &= _resource_of(ctx, record).holds_state
    if is_unproven and (resolution := ctx.requests.take(record, "done")):
        if "id" not in resolution.outputs:
            return Report(step_id, State.DONE)
        record = record.replace(thing=(thing := thing.replace(ref={"id": resolution.outputs["id"]})))
        ctx.journal.put(record)
    call = await _delete_call(ctx, thing)
    if call is None:
        return _never_read_back(ctx, step_id, thing.problem or "its id is not known")
    prepared = await ctx.caller.prepare(call)
    if prepared.protection.target != thing.target:
        message = f"Connection {thing.connection} no longer points where it was made; point it back"
        return Report(step_id, State.FAILED, message, Phase.FAILED)
    name = f"delete {ctx.services.new_id()}"
    fresh = Run(
        state=State.PENDING,
        purpose="delete",
        key=ctx.key_for(record, name),
        fingerprint=digest(call.action),
        revision=digest(call.action),
        started_at=ctx.now,
        converges=True,
        call=call,
    )
    if is_unproven:
        async with ctx.caller.reading(prepared.context.connection):
            finding = await ctx.caller.find(prepared, fresh)
        if isinstance(finding, Absent | Unavailable):
            where = "it" if thing.id is None else f"id {thing.id}"
            cause = finding.message if isinstance(finding, Unavailable) else f"{where} is not found"
            return _never_read_back(ctx, step_id, cause)
        record = record.replace(thing=thing.replace(seen=True))
    return await ctx.executor.perform(record, "undo", runs.succeeding(previous, fresh))


def _never_read_back(ctx: PassContext, step_id: StepId, cause: str) -> Report:
    """The step may be looking in the wrong place, where a deletion would find nothing and count as done."""
    fix = advice(ctx.owner, step_id, "--done --output id=ID (delete that one) | --done (it is gone)")
    cause = ctx.secrecy.clean(cause)
    message = f"it was created but never read back, and {cause}. Find it at the target, then: {fix}"
    return Report(step_id, State.FAILED, message, Phase.FAILED, ctx.recheck_at(RECHECK_SECONDS))


async def _delete_call(ctx: PassContext, thing: ResourceState) -> Call | None:
    call = thing.delete_call
    if thing.delete_template and thing.id is not None:
        call = await delete_call_from_template(ctx, thing, thing.delete_template)
    return call.replace(members=records.deletable(thing)) if call else None
