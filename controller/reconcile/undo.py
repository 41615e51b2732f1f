"""Undoes the finished steps of a failed Operation, in reverse, each once."""

from dataclasses import replace
from functools import partial

from controller.api.base import timestamp
from controller.api.owners import OperationSpec
from controller.api.problems import Invalid
from controller.api.receipt import Record
from controller.api.status import Phase, State
from controller.engine import records, runs
from controller.program.turns import Turn, owner_scope, turns_of
from controller.reconcile.once import fresh_run
from controller.reconcile.reports import Report, StepReport, Summary, advice, of_run, outputs_of, summarise
from controller.reconcile.visit import Visit
from controller.reconcile.walk import take_turns, visible_outputs


async def undo(visit: Visit, spec: OperationSpec) -> Summary | None:
    """None once there is nothing left to undo."""
    scope = owner_scope(visit.subject.manifest, visit.journal.header.started_at)
    finished: dict[str, dict[str | None, Record]] = {}
    for step in spec.steps:
        done = [record for record in visit.journal.of_step(step.name) if records.has_effect(record)]
        finished[step.name] = {record.item: record for record in done}
        reports = [Report(record.slot, State.DONE, outputs=outputs_of(record)) for record in done]
        scope["steps"][step.name] = visible_outputs(visit, step, StepReport(step.name, reports))

    for compiled in reversed(visit.program.steps):
        step = compiled.step
        due = {item: record for item, record in finished[step.name].items() if not _is_over(record)}
        if step.undo is None or not due:
            continue
        try:
            turns = await turns_of(visit.services.templates, compiled, scope)
            reports = await take_turns(
                visit, step.undo, _turns_for(due, turns), partial(_undo_turn, visit, due)
            )
        except Invalid as error:
            reports = [
                Report(record.slot, State.PENDING, str(error), Phase.INVALID) for record in due.values()
            ]
        reports = [_with_way_out(visit, report) for report in reports]
        if summary := summarise(reports, Phase.UNDOING, {}):
            return replace(summary, notes=[report for report in reports if not report.is_finished])
    return None


def _with_way_out(visit: Visit, report: Report) -> Report:
    if report.state is State.FAILED:
        options = "--done (undone by hand) | --fail (leave it in place)"
    elif report.stall is Phase.INVALID:
        options = "--fail (leave it in place) | --done --output NAME=VALUE (supply what a once step lacks)"
    else:
        return report
    return replace(report, message=f"{report.message}. Or: {advice(visit.owner, report.slot, options)}")


def _is_over(record: Record) -> bool:
    return record.undo_waived or records.is_undone(record)


def _turns_for(due: dict[str | None, Record], turns: list[Turn]) -> list[Turn]:
    listed = {turn.item for turn in turns}
    if lost := [item for item in due if item not in listed]:
        raise Invalid(f"forEach no longer yields the item {lost[0]!r}, so it cannot be undone")
    return [turn for turn in reversed(turns) if turn.item in due]


async def _undo_turn(visit: Visit, due: dict[str | None, Record], turn: Turn) -> Report:
    record = due[turn.item]
    previous = record.undo
    if (stray_until := visit.stray_until(record)) > visit.now:
        message = f"undo: waiting until {timestamp(stray_until)} for an unanswered call to land"
        return Report(record.slot, State.STARTED, message, again_at=stray_until)
    if previous is None or previous.state is State.PENDING:
        fresh = await fresh_run(visit, turn, record, "undo", previous.started_at if previous else visit.now)
        report = await visit.perform(record, "undo", runs.succeeding(previous, fresh))
    else:
        report = of_run(visit.owner, record, "undo")
    return Report(record.slot, State.DONE) if report.state is State.DONE else report
