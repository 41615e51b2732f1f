"""The start of every pass: what may have happened already.

Outstanding calls go on from the Receipt, whatever the spec says now.
"""

from dataclasses import replace
from functools import partial

from controller.api.names import RESOLVE
from controller.api.owners import OwnerSpec
from controller.api.receipt import Record
from controller.api.status import State
from controller.api.steps import Action, Ensure, Step
from controller.api.subject import Subject
from controller.engine import records
from controller.engine.events import Resolved, Wait
from controller.engine.machine import advance
from controller.engine.resolutions import resolved
from controller.expressions.templates import Templates, mentions
from controller.ports import Gap
from controller.reconcile.context import PassContext, side_by_side
from controller.reconcile.reports import Outstanding, Report, of_run

AWAITING_RESTORE = "waiting for Receipts to be restored"
_HAND_OVER_RECHECK_SECONDS = 1.0


async def recover(ctx: PassContext) -> Outstanding:
    """Those that are still outstanding."""
    for record in ctx.journal:
        ctx.timing.stray_until(record)  # starts its stopwatch, so that a later deletion need not wait
    jobs = [
        (record.step_id, partial(_recover, ctx, record, direction))
        for record in ctx.journal
        if (direction := records.outstanding_direction(record))
    ]
    return {
        report.step_id[:2]: replace(report, state=State.STARTED) if report.state is State.PENDING else report
        for report in await side_by_side(ctx, jobs)
        if records.outstanding_direction(ctx.journal[report.step_id])
    }


async def _recover(ctx: PassContext, record: Record, direction: records.Direction) -> Report:
    run = records.run_of(record, direction)
    assert run is not None
    begun_by = ctx.timing.begun_by(run)
    if resolution := ctx.requests.take(record, "done", "retry", "fail"):
        run, command = advance(run, Resolved(resolution.verdict, resolution.outputs, begun_by), ctx.now)
        if isinstance(command, Wait):
            ctx.requests.postpone(RESOLVE)
            return Report(record.step_id, run.state, command.message, again_at=command.until)
        ctx.recorder.log(record.step_id, f"resolved with --{resolution.verdict}", run.key)
        is_wanted = resolution.verdict == "retry" and records.has_per_value(record)
        ctx.journal.put(records.with_run(record.replace(is_wanted=is_wanted), direction, run))
    if run.awaiting_answer and ctx.now < (run.deadline or 0) and ctx.services.was_handed_over():
        message = "waiting for the previous leader to record the answer"
        return Report(record.step_id, run.state, message, again_at=ctx.now + _HAND_OVER_RECHECK_SECONDS)
    if run.state is not State.STARTED:
        return of_run(ctx.owner, record.replace(**{direction: run}), direction)
    return await ctx.executor.perform(record, direction, run)


def apply_resolution(ctx: PassContext) -> bool:
    """Act on one for a call that is not outstanding, unless that needs the rendered step."""
    for record in ctx.journal if ctx.requests.resolution else ():
        asked = ctx.requests.resolution_of(record)
        if asked and (
            changed := resolved(record, Resolved(asked.verdict, asked.outputs), ctx.now, ctx.key_for)
        ):
            ctx.requests.take(record, asked.verdict)
            ctx.recorder.log(record.step_id, f"resolved with --{asked.verdict}")
            ctx.journal.put(changed)
            return True
    return False


def why_wait(subject: Subject, spec: OwnerSpec, gap: Gap | None) -> str | None:
    """For an owner with no Receipt. A ledger is kept at the target, and so is not lost with the Receipts."""
    calls = (call for step in spec.steps for call in (step.once, step.ensure, step.undo) if call)
    if gap is None or subject.is_disposable or all(map(_is_ledgered, calls)):
        return None
    scope = f" -n {subject.owner.home}" if gap is Gap.NEW_NAMESPACE else ""
    return (
        f"{AWAITING_RESTORE}: {gap.value}, so a step could repeat an effect. "
        f"If there is nothing to restore, and every step may run: fixpoint init{scope}"
    )


async def could_repeat(step: Step, templates: Templates) -> bool:
    """Without its Receipt. An `ensure` step finds its thing again, unless only the Receipt had its id."""
    if step.ensure is None:
        return step.once is not None
    http = step.ensure.http
    return http is not None and http.lookup is None and mentions([http.path, http.query], "id")


def _is_ledgered(call: Action | Ensure) -> bool:
    if isinstance(call, Ensure):
        return call.migrations is not None
    return call.sql is not None and call.sql.transaction
