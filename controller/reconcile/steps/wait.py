"""A `wait` step: hold the later steps back until a time, or until a person has approved.

Its record has when it began, so a restart or a restore does not start it again, and nothing is written while
it lasts. It also has a hash of what was waited on. When that changes, the wait begins again.
"""

from collections.abc import Sequence

from controller.api.base import JsonObject, timestamp
from controller.api.canonical import digest
from controller.api.problems import at
from controller.api.receipt import Record, StepId
from controller.api.status import Phase, State
from controller.api.waits import WaitState
from controller.engine import records
from controller.engine.resolutions import attempt_name
from controller.expressions.judge import Judge
from controller.expressions.sealed import display, has_unknown
from controller.expressions.selections import UNKNOWN
from controller.program.instances import StepInstance
from controller.program.waits import Terms, terms_of
from controller.reconcile.context import PassContext
from controller.reconcile.outputs import Wanted
from controller.reconcile.reports import Proposal, Report, advice, earliest
from controller.reconcile.steps import Verb


def record_answer(ctx: PassContext) -> None:
    """Whether or not this pass gets as far as the step. If the question has changed, it is asked again."""
    answer, header = ctx.requests.answer, ctx.journal.header
    if answer is None or header.failure or header.end:
        return
    record = ctx.journal[StepId(answer.step, answer.item, records.WAITED)]
    state = record.wait
    if state and state.takes_answer_at(ctx.now) and answer.attempt == attempt_name(header, record):
        by = ctx.requests.approver
        failure = None if answer.approved else f"rejected by {by}"
        ctx.journal.put(record.replace(wait=state.replace(ended_at=ctx.now, by=by, failure=failure)))
        ctx.recorder.log(record.step_id, failure or f"approved by {by}")


class WaitVerb(Verb):
    async def run(self, instance: StepInstance) -> Report:
        ctx, step_id = self._ctx, instance.step_id
        _, sealed = await instance.render_action("wait", instance.scope)
        subject = await self._subject_of(instance)
        if has_unknown(sealed) or subject is None:
            return Report(step_id, State.PENDING, proposal=Proposal("unknown"))
        with at("wait"):
            terms = terms_of(sealed)
        if terms.question is not None:
            subject = digest([subject, terms.question])
        record = self._current(instance, subject[-16:], terms)
        state = self._advanced(record, terms)
        record = record.replace(wait=state, outputs=None)
        if state.ended_at is None or state.failure:
            ctx.journal.put(record)
            return self._unfinished(step_id, state, terms)
        result: JsonObject = {"at": timestamp(state.ended_at)} | ({"by": state.by} if state.by else {})
        wanted = Wanted(Judge(ctx.services.templates, instance.scope), self._step.outputs, None)
        captured = await ctx.outputs.capture(wanted, {"result": result})
        ctx.journal.put(record.replace(outputs=captured.outputs))
        if captured.problem:
            return Report(step_id, State.DONE, f"over, but {captured.problem}", Phase.INVALID)
        return Report(step_id, State.DONE, state.by and f"approved by {state.by}", outputs=captured.outputs)

    async def _subject_of(self, instance: StepInstance) -> str | None:
        """A hash of all that the owner was given. An approval is also of what the steps do with that."""
        ctx, scope = self._ctx, instance.scope
        assert self._step.wait is not None
        steps = [compiled.step for compiled in ctx.program.steps]
        read = {step.name: scope["steps"][step.name] for step in steps[: instance.position] if step.read}
        if any(outputs is UNKNOWN for outputs in read.values()):
            return None
        metadata = [
            await ctx.services.templates.capture_all(step, {"metadata": scope["metadata"]}) for step in steps
        ]
        given = [scope["inputs"], read, [each for each in metadata if each], scope.get("item")]
        if self._step.wait.approval:
            return digest([given, ctx.program.hash, ctx.subject.service_account])
        if ctx.owner.kind != "Stack":
            return digest(None)
        ensured = [(step, scope["steps"][step.name]) for step in steps[: instance.position] if step.ensure]
        if any(outputs is UNKNOWN for _, outputs in ensured):
            return None
        things = (
            each for step, outputs in ensured for each in (outputs.values() if step.for_each else [outputs])
        )
        return digest([given, sum(each.get("incarnation", 1) - 1 for each in things)])

    def _current(self, instance: StepInstance, subject: str, terms: Terms) -> Record:
        ctx, record = self._ctx, self._ctx.journal[instance.step_id]
        state = record.wait
        if state and state.subject == subject and not (state.failure and ctx.requests.take(record, "retry")):
            return record.replace(position=instance.position)
        return (records.next_round(record) if state else record).replace(
            action=self._step.action_name,
            position=instance.position,
            wait=WaitState(subject=subject, started_at=ctx.now, is_approval=terms.question is not None),
        )

    def _advanced(self, record: Record, terms: Terms) -> WaitState:
        """An edit of the time or of `timeout` counts from the same start."""
        state, now = record.wait, self._ctx.now
        assert state is not None
        if state.failure or (state.is_approval and state.ended_at):
            return state
        end, deadline = terms.end(state.started_at), terms.deadline(state.started_at)
        if end is not None and end <= now and (deadline is None or end <= deadline):
            return state if state.ended_at else state.replace(ended_at=now)
        if deadline is not None and deadline <= now:
            what = "nobody approved" if state.is_approval else "it was not over"
            return state.replace(ended_at=now, failure=f"{what} within the timeout of {terms.timeout}")
        # Compared as it is stored, or each pass would write it again.
        if deadline and state.deadline and abs(deadline - state.deadline) < 0.001:
            deadline = state.deadline
        return state.replace(ended_at=None, deadline=deadline)

    def _unfinished(self, step_id: StepId, state: WaitState, terms: Terms) -> Report:
        ctx = self._ctx
        if state.failure:
            message = f"{state.failure}. To wait again: {advice(ctx.owner, step_id, '--retry')}"
            return Report(step_id, State.FAILED, message, Phase.FAILED)
        end, question = terms.end(state.started_at), None
        if end is not None:
            message = f"waiting until {timestamp(end)}"
        else:
            question = ctx.secrecy.clean(display(terms.question))
            command = advice(ctx.owner, step_id, "[--reject]", "approve")
            by_when = f" until {timestamp(state.deadline)}" if state.deadline else ""
            message = f'waiting{by_when} for approval of "{question}": {command}'
        again_at = earliest(end, state.deadline)
        return Report(
            step_id, State.STARTED, message, again_at=again_at, proposal=Proposal("wait"), question=question
        )

    def conclude(self, reports: Sequence[Report]) -> None:
        """An item that has left the list, or a step that is skipped, begins again if it comes back."""
        if any(report.proposal and report.proposal.verb == "unknown" for report in reports):
            return
        current = {report.step_id for report in reports if report.state is not State.SKIPPED}
        for record in self._ctx.journal.of_step(self._step.name):
            if record.wait and record.step_id not in current:
                self._ctx.journal.drop(record.step_id)
