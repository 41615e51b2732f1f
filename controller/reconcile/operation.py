"""A pass over an Operation: run it to an end, undo it if it fails, or replay the end it had.

Finished steps are undone in reverse, each once, and only when no call is outstanding. An Operation with a
Place waits for its turn in its lane, and leaves nothing behind that could overtake the next.
"""

from dataclasses import replace
from functools import partial

from controller.api.base import seconds, timestamp
from controller.api.canonical import size_of
from controller.api.limits import KIB, MAX_OUTPUT_BYTES
from controller.api.names import DEAD_LETTER, DELIVERY, PLACE
from controller.api.owners import OperationSpec
from controller.api.place import Place, position_at
from controller.api.problems import Invalid
from controller.api.receipt import End, Failure, Record, StepId
from controller.api.status import Phase, State
from controller.engine import records, runs
from controller.program.instances import StepInstance, instances_of, owner_scope
from controller.reconcile.context import PassContext
from controller.reconcile.recovery import apply_resolution
from controller.reconcile.reports import (
    Outstanding,
    Report,
    StepReport,
    Summary,
    advice,
    earliest,
    edit_waits,
    gravest,
    label,
    of_run,
    outputs_of,
    summarise,
    until_stray_lands,
)
from controller.reconcile.steps.once import fresh_run
from controller.reconcile.steps.runner import StepRunner, run_instances, visible_outputs


def _changed_field(ctx: PassContext) -> str | None:
    """The Receipt's hashes decide, because schema rules miss some edits and every re-creation."""
    header = ctx.journal.header
    changed = (name for name, value in ctx.spec_hashes.items() if getattr(header, name) not in ("", value))
    return next((name.removesuffix("_hash") for name in changed), None)


def is_edited(ctx: PassContext) -> bool:
    """Whether the spec has changed, and the Operation is one that may go on with it."""
    header = ctx.journal.header
    # Another message with the same key is no edit.
    if not _changed_field(ctx) or ctx.subject.annotations.get(DELIVERY) != header.delivery:
        return False
    if header.end:
        return header.end.phase is Phase.FAILED
    return header.failure is None and (header.is_editable or header.retried_at is not None)


async def take_up_edit(ctx: PassContext, outstanding: Outstanding) -> Summary | None:
    """None if the Operation can go on with its spec as it is now."""
    if (field := _changed_field(ctx)) is None:
        return None
    if not is_edited(ctx):
        message = (
            f"an Operation of this name already ran with other {field}, so nothing was sent. Put them back, "
            "or to run every step, also those that it finished, use a new name or: "
            f"fixpoint forget {ctx.owner.argument}"
        )
        return Summary(Phase.CONFLICT, message, stalled=True)
    if held := edit_waits(outstanding.values()):
        return held
    if dropped := _dropped_step(ctx):
        message = f"step {dropped} is done, and without it could never be undone. Put it back"
        return Summary(Phase.CONFLICT, message, stalled=True)
    for record in ctx.journal:
        if record.thing and records.is_finished(record) and not records.is_undone(record):
            ctx.journal.put(record.replace(is_pinned=True))
    ctx.requests.resolved |= ctx.requests.asks_to_retry  # which is what takes up an edited Template
    await _start_again(ctx)
    ctx.journal.amend(**ctx.spec_hashes)
    return None


def _dropped_step(ctx: PassContext) -> str | None:
    names = {step.get(field) for step in ctx.subject.spec["steps"] for field in ("name", "renamedFrom")}
    standing = filter(records.is_standing, ctx.journal)
    return next((record.step for record in standing if record.step not in names), None)


def open_receipt(ctx: PassContext, spec: OperationSpec) -> None:
    """Note what the Receipt must know after the Operation has gone."""
    journal, annotations = ctx.journal, ctx.subject.annotations
    if not journal.header.steps_hash:
        journal.amend_with_next_write(delivery=annotations.get(DELIVERY), **ctx.spec_hashes)
    if ctx.is_as_recorded:
        journal.amend_with_next_write(template=ctx.subject.revision)
    if journal.receipt:
        journal.amend(retention=spec.retention)
        return
    journal.amend_with_next_write(retention=spec.retention)
    if DEAD_LETTER in annotations:
        journal.amend(
            failure=Failure(step=spec.steps[0].name, message=ctx.secrecy.clean(annotations[DEAD_LETTER]))
        )


async def run_to_end(ctx: PassContext, spec: OperationSpec, outstanding: Outstanding) -> Summary:
    journal = ctx.journal
    if not outstanding:
        await _act_on_resolution(ctx)
    if (
        journal.header.failure is None
        and journal.header.end is None
        and (unfinished := await _go_forward(ctx, spec, outstanding))
    ):
        return unfinished
    if journal.header.end is None:
        if held := summarise(list(outstanding.values()), Phase.UNDOING, {}):
            return held
        if undoing := await _undo(ctx, spec):
            return undoing
        if holding := _wait_for_strays(ctx):
            return replace(holding, phase=Phase.UNDOING)
        has_effects = any(map(records.is_standing, journal))
        journal.amend(end=End(phase=Phase.FAILED, at=ctx.now, has_effects=has_effects))
        if has_effects:
            _note_effects(ctx)
    return _ended(ctx)


async def _go_forward(ctx: PassContext, spec: OperationSpec, outstanding: Outstanding) -> Summary | None:
    """None once the Operation has succeeded or has a failure to undo."""
    journal, header = ctx.journal, ctx.journal.header
    deadline = (header.retried_at or header.started_at) + seconds(spec.deadline) if spec.deadline else None
    runner = StepRunner(ctx, spec, outstanding)
    summary = await _wait_for_turn(ctx)
    if summary is None and journal.header.end is None:
        ctx.caller.deadline = deadline
        summary = await runner.run()
        ctx.caller.deadline = None
        if summary is None and (holding := _wait_for_strays(ctx)):
            return replace(holding, steps=runner.steps)
        summary = summary or await _succeed(ctx, runner)
    if summary is None:
        return None

    unfinished = [report for report in runner.reports if not report.is_finished]
    overdue = deadline is not None and ctx.now >= deadline
    if journal.has_outstanding_calls:
        return _still_going(summary, None if overdue else deadline)
    failed = [report for report in unfinished if report.state is State.FAILED]
    # Items fail independently, so the rest get to finish first.
    if failed and (overdue or all(report.stall for report in unfinished)):
        journal.amend(failure=_failure(ctx, failed[0]))
        return None
    # With no step unfinished, either its turn has not come or its own outputs are in the way.
    nearest = spec.steps[-1 if runner.steps else 0]
    worst = gravest(unfinished) or Report(StepId(nearest.name), State.DONE, summary.message)
    if overdue:
        waited_for = f" ({worst.message})" if worst.message else ""
        message = f"the deadline of {spec.deadline} passed{waited_for}"
        journal.amend(failure=Failure(step=worst.step_id.step, item=worst.step_id.item, message=message))
        return None
    if summary.phase is Phase.INVALID:
        giving_up = advice(ctx.owner, worst.step_id, "--fail")
        way_out = f"Edit the Operation, and its finished steps stay done. To give up and undo: {giving_up}"
        summary = replace(summary, message=f"{summary.message}. {way_out}")
    if summary.phase in (Phase.INVALID, Phase.CONFLICT):
        (journal.amend if journal.receipt else journal.amend_with_next_write)(is_editable=True)
    return _still_going(summary, deadline)


def _still_going(summary: Summary, deadline: float | None) -> Summary:
    # For an Operation, Failed is an end.
    if summary.phase is Phase.FAILED:
        summary = replace(summary, phase=Phase.RUNNING, stalled=False)
    return replace(summary, again_at=earliest(summary.again_at, deadline))


def _failure(ctx: PassContext, report: Report) -> Failure:
    run, wait = ctx.journal[report.step_id].run, ctx.journal[report.step_id].wait
    cause = run.message if run and run.state is State.FAILED else wait and wait.failure
    message = cause or report.message or "failed"
    return Failure(step=report.step_id.step, item=report.step_id.item, message=message)


async def _succeed(ctx: PassContext, runner: StepRunner) -> Summary | None:
    try:
        outputs = await runner.outputs()
        if size_of(outputs) > min(4 * MAX_OUTPUT_BYTES, ctx.journal.free_bytes):
            raise Invalid(
                f"over {4 * MAX_OUTPUT_BYTES // KIB} KiB, or the Receipt has no room for them", ["outputs"]
            )
    except Invalid as error:
        return runner.invalid(f"every step is done, but {error}")
    ctx.journal.amend(end=End(phase=Phase.SUCCEEDED, at=ctx.now, outputs=outputs), secrets={})
    return None


def _ended(ctx: PassContext) -> Summary:
    end, failure = ctx.journal.header.end, ctx.journal.header.failure
    assert end is not None
    if failure is None:
        higher = ctx.journal.header.superseded_by
        message = higher and f"skipped as superseded: version {higher} has already run"
        return Summary(end.phase, message, outputs=end.outputs, ended_at=end.at)
    step_id = StepId(failure.step, failure.item)
    message = (
        f"{failure.message}. To run the failed and undone steps again, edit the Operation or: "
        + advice(ctx.owner, step_id, "--retry")
    )
    own = [r for r in ctx.journal.of_step(step_id.step) if r.item == step_id.item]
    notes = (
        []
        if any(records.is_finished(r) or records.is_undone(r) for r in own)
        else [Report(own[0].step_id if own else step_id, State.FAILED, message)]
    )
    return Summary(end.phase, f"step {label(step_id)}: {message}", stalled=True, ended_at=end.at, notes=notes)


async def _act_on_resolution(ctx: PassContext) -> None:
    journal, requests, asked = ctx.journal, ctx.requests, ctx.requests.resolution
    if asked is None:
        return
    record, end, failure = requests.record_asked_about, journal.header.end, journal.header.failure
    if record is None or (end and failure is None):
        return
    if end is None and failure is None and requests.take(record, "fail"):
        journal.amend(failure=Failure(step=record.step, item=record.item, message=runs.DECLARED_FAILED))
    elif end is None and record.undo is None and records.has_effect(record) and requests.take(record, "fail"):
        # Its undo cannot even be rendered.
        journal.put(record.replace(undo_waived=True))
    elif end is None:
        apply_resolution(ctx)
    elif requests.take(record, "retry") or (asked.verdict == "done" and apply_resolution(ctx)):
        await _start_again(ctx)


async def reopen_if_asked(ctx: PassContext) -> None:
    """For a Failed Operation whose spec is invalid. After a retry it says why, and waits for an edit."""
    if ctx.journal.header.end:
        await _act_on_resolution(ctx)
        if ctx.journal.header.end is None:
            ctx.journal.amend(is_editable=True)


async def _start_again(ctx: PassContext) -> None:
    """Failed and undone steps start a new round. What is done and was not undone stays done."""
    if ctx.journal.header.end:
        await _go_to_the_back(ctx)
    last_standing = max(
        (record.position for record in ctx.journal if records.is_standing(record)), default=-1
    )
    for record in ctx.journal:
        # What was read stays for as long as something that was done may rest on it.
        is_read_again = record.read and record.position > last_standing
        is_still_waiting = record.wait and record.outputs is None
        is_failed = record.run and record.run.state is State.FAILED
        if records.is_undone(record) or is_failed or is_read_again or is_still_waiting:
            record = records.next_round(record)
        elif record.undo or record.undo_waived:
            record = records.next_undo_round(record).replace(undo_waived=False)
        # An `ensure` step is looked at again: it may rest on something that was undone.
        ctx.journal.put(
            record.replace(thing=record.thing.replace(tried=[]), outputs=None) if record.thing else record
        )
    ctx.journal.amend(failure=None, end=None, retried_at=ctx.now)


async def _undo(ctx: PassContext, spec: OperationSpec) -> Summary | None:
    """None once there is nothing left to undo."""
    scope = owner_scope(ctx.subject.expanded, ctx.journal.header.started_at)
    finished: dict[str, dict[str | None, Record]] = {}
    for step in spec.steps:
        is_done = records.has_effect if step.has_effects else records.is_finished
        done = list(filter(is_done, ctx.journal.of_step(step.name)))
        done.sort(key=_is_over, reverse=True)  # of several values of `per`, the one still to undo counts
        finished[step.name] = {record.item: record for record in done}
        reports = [Report(record.step_id, State.DONE, outputs=outputs_of(record)) for record in done]
        scope["steps"][step.name] = visible_outputs(ctx, step, StepReport(step.name, reports))

    for compiled in reversed(ctx.program.steps):
        step = compiled.step
        due = {item: record for item, record in finished[step.name].items() if not _is_over(record)}
        if step.undo is None or not due:
            continue
        try:
            instances = await instances_of(ctx.services.templates, compiled, scope)
            reports = await run_instances(
                ctx, step.undo, _instances_for(due, instances), partial(_undo_instance, ctx, due)
            )
        except Invalid as error:
            reports = [
                Report(record.step_id, State.PENDING, str(error), Phase.INVALID) for record in due.values()
            ]
        reports = [_with_way_out(ctx, report) for report in reports]
        if summary := summarise(reports, Phase.UNDOING, {}):
            return replace(summary, notes=[report for report in reports if not report.is_finished])
    return None


def _with_way_out(ctx: PassContext, report: Report) -> Report:
    if report.state is State.FAILED:
        options = "--done (undone by hand) | --fail (leave it in place)"
    elif report.stall is Phase.INVALID:
        options = "--fail (leave it in place) | --done --output NAME=VALUE (supply what a once step lacks)"
    else:
        return report
    return replace(report, message=f"{report.message}. Or: {advice(ctx.owner, report.step_id, options)}")


def _is_over(record: Record) -> bool:
    return record.undo_waived or records.is_undone(record)


def _instances_for(due: dict[str | None, Record], instances: list[StepInstance]) -> list[StepInstance]:
    listed = {instance.item for instance in instances}
    if lost := [item for item in due if item not in listed]:
        raise Invalid(f"forEach no longer yields the item {lost[0]!r}, so it cannot be undone")
    return [instance for instance in reversed(instances) if instance.item in due]


async def _undo_instance(ctx: PassContext, due: dict[str | None, Record], instance: StepInstance) -> Report:
    record = due[instance.item]
    previous = record.undo
    if (stray_until := ctx.timing.stray_until(record)) > ctx.now:
        message = f"undo: {until_stray_lands(stray_until)}"
        return Report(record.step_id, State.STARTED, message, again_at=stray_until)
    if previous is None or previous.state is State.PENDING:
        fresh = await fresh_run(ctx, instance, record, "undo", previous.started_at if previous else ctx.now)
        report = await ctx.executor.perform(record, "undo", runs.succeeding(previous, fresh))
    else:
        report = of_run(ctx.owner, record, "undo")
    return Report(record.step_id, State.DONE) if report.state is State.DONE else report


async def _wait_for_turn(ctx: PassContext) -> Summary | None:
    """None once it is this Operation's turn. If a higher version has run by then, that is its end."""
    services, owner, journal = ctx.services, ctx.owner, ctx.journal
    if (place := Place.of(ctx.subject.body)) is None:
        return None
    if ahead := await services.turns.enter(owner, place):
        return Summary(Phase.RUNNING, f"waiting for the earlier messages of its lane: {ahead}")
    if place.version is not None:
        journal.amend_with_next_write(place=place.annotation())
        if (higher := await services.turns.superseding(owner, place)) is not None:
            journal.amend(end=End(phase=Phase.SUCCEEDED, at=ctx.now), superseded_by=str(higher))
    return None


def _wait_for_strays(ctx: PassContext) -> Summary | None:
    """An attempt that got no answer may still land, though a later one has done the work."""
    if PLACE not in ctx.subject.annotations:
        return None
    if (until := max(map(ctx.timing.stray_until, ctx.journal), default=0)) <= ctx.now:
        return None
    message = f"holding its lane until {timestamp(until)}, when no unanswered call can still land"
    return Summary(Phase.RUNNING, message, again_at=until)


def _note_effects(ctx: PassContext) -> None:
    """Before the lane moves on: a version that failed half-way has still left its mark."""
    if place := Place.of(ctx.subject.body):
        ctx.services.turns.has_run(ctx.owner, place)


async def _go_to_the_back(ctx: PassContext) -> None:
    """Before a dead letter is retried: the lane has moved on without it."""
    if place := Place.of(ctx.subject.body):
        last = ctx.services.lanes.last_position(ctx.owner, place)
        position = max(position_at(ctx.now), last + 1)
        first = place.first_position or place.position
        moved = place.replace(position=position, is_retried=True, first_position=first)
        await ctx.recorder.mark({PLACE: moved.annotation()})
