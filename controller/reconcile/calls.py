"""One call, from its record to its outcome: the engine decides, and this carries it out.

The order is what safety rests on. A slot of the Connection comes first, so that no deadline runs while
waiting. `Started` is then written by compare-and-swap, and nothing is sent unless that write succeeded in
time. The outcome goes into UnrecordedOutcomes before any further I/O, so that no failed write can lose it.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from controller.actions.protocol import Difference
from controller.api.problems import Waiting
from controller.api.receipt import CapturedOutputs, Protection, Record, Run
from controller.api.status import Guard, State
from controller.engine import records, runs
from controller.engine.events import (
    Answered,
    Command,
    Event,
    LookedUp,
    LookUp,
    Offer,
    Poll,
    Polled,
    Send,
    Wait,
    Wake,
)
from controller.engine.machine import advance
from controller.engine.outcomes import Accepted, Done, Finding, Outcome
from controller.reconcile.caller import NEVER_SENT, Caller, PreparedCall, bounded
from controller.reconcile.outputs import store_unstored
from controller.reconcile.reports import Report, of_run
from controller.state.outcomes import Answer


class Driver:
    """Takes one run as far as it can go in this pass."""

    def __init__(
        self, caller: Caller, prepared: PreparedCall, record: Record, direction: records.Direction, run: Run
    ) -> None:
        self._caller = caller
        self._recorder = caller.recorder
        self._now = caller.services.clock
        self._prepared = prepared
        self._record = record
        self._direction = direction
        self.run = run

    async def drive(self) -> Wait | None:
        while self.run.state in (State.PENDING, State.STARTED):
            moved, command = advance(self.run, self._wake(), self._now())
            if isinstance(command, Send | LookUp | Poll):
                # The slot comes first, so that no deadline runs while waiting for it.
                async with self._caller.slot(self._prepared.context.connection):
                    command = await self._act(will_send=not isinstance(command, Poll))
            else:
                self._stage(moved)
            if isinstance(command, Wait):
                return command
            if self.run.converges and self.run.state is State.PENDING:
                # Whether to send it again is for the next observation to say.
                return Wait(self.run.retry_at or self._now())
        return None

    def _wake(self) -> Wake:
        return Wake(self._offer(self._caller.timing.begun_by(self.run)))

    def _offer(self, begun_by: float = 0) -> Offer:
        prepared = self._prepared
        return Offer(self._caller.services.new_id(), prepared.protection, prepared.connection_hash, begun_by)

    async def _act(self, will_send: bool) -> Command:
        if will_send:
            if secret_outputs := self._prepared.call.secret_outputs:
                await self._caller.outputs.check_secret_can_be_written(secret_outputs["name"])
            await self._caller.confirm_wanted()
            if self.run.state is State.PENDING and self._now() >= (self._caller.deadline or math.inf):
                raise Waiting(self.run.message or "this step had not started")
        command = self._advance(self._wake())
        if isinstance(command, LookUp):
            command = await self._look_up()
        if isinstance(command, Send):
            await self._send()
        elif isinstance(command, Poll):
            command = await self._poll()
        return command

    def _advance(self, event: Event) -> Command:
        moved, command = advance(self.run, event, self._now())
        # A full Receipt starts nothing new, but still finishes, undoes and deletes.
        is_new = isinstance(command, Send) and self.run.state is State.PENDING and self._direction == "run"
        self._stage(moved, needs_room=is_new)
        return command

    def _stage(self, run: Run, needs_room: bool = False) -> None:
        if run is not self.run:
            journal, record = self._recorder.journal, records.with_run(self._record, self._direction, run)
            (journal.put_if_room if needs_room else journal.put)(record)
            self.run, self._record = run, record

    async def _send(self) -> None:
        run, started = self.run, time.monotonic()
        self._outlast_key(runs.protection_of(run))
        try:
            await self._recorder.commit()
        except Exception:
            # No write, no call. If the write did land, the next pass can still say that nothing was sent.
            self._recorder.outcomes.add(self._answer(NEVER_SENT))
            raise
        began = self._now()
        outcome = await self._caller.send(self._prepared, run)
        self._observe(outcome, self._now() - began)
        await self._record_outcome(outcome)
        if self.run.outstanding:
            self._caller.timing.since(run.attempt, already=time.monotonic() - started)

    def _outlast_key(self, protection: Protection) -> None:
        """Without its Receipt, the next owner of this name would get this call's answer as its own."""
        journal = self._recorder.journal
        if protection.guard is Guard.KEY and protection.window:
            forgotten_at = runs.quiet_at(self.run) + protection.window
            journal.amend_with_next_write(
                keys_expire_at=max(journal.header.keys_expire_at or 0, forgotten_at)
            )

    def _answer(self, outcome: Outcome) -> Answer:
        run = self.run
        assert run.attempt is not None
        event = Answered(run.attempt, run.fingerprint, outcome)
        return Answer(self._record.step_id, self._direction, run.key, event, run.purpose, run.converges)

    async def _record_outcome(self, outcome: Outcome) -> None:
        call, answer = self._prepared.call, self._answer(outcome)
        if isinstance(outcome, Done | Accepted):
            captured = outcome.captured if isinstance(outcome, Done) else None
            if captured is None:
                wanted = self._prepared.wanted(
                    self.run, outcome.ref if isinstance(outcome, Done) else outcome.handle.get("ref")
                )
                captured, answer.unstored = await self._caller.outputs.gather(wanted, outcome.answer)
            # The response itself is let go here: it is never stored, and may be large.
            answer.event = replace(
                answer.event, outcome=replace(outcome, answer={}), captured=self._with(outcome, captured)
            )
        self._recorder.outcomes.add(answer)
        await store_unstored(self._caller.services.secrets, self._recorder.subject.owner, answer)
        if (
            call.secret_outputs
            or self._prepared.effect.writes_secrets
            or not self._prepared.context.connection
        ):
            self._caller.resolver.forget_reads()
        self._advance(answer.event)
        self._recorder.outcomes.mark_staged(answer, self._recorder.journal)

    def _with(self, heard: Done | Accepted, captured: CapturedOutputs) -> CapturedOutputs:
        """Add what the action itself found out. Outputs that are missing so far are no problem yet."""
        if isinstance(heard, Accepted):
            return captured.replace(problem=None)
        problem, ref = heard.problem, heard.ref
        if not (problem or ref or captured.problem or captured.secret_keys):
            return captured
        if ref and self._caller.secrecy.redactor.leaks(ref):
            problem, ref = "its id holds a secret value, so it was not stored", None
        problems = "; ".join(filter(None, (problem, captured.problem)))
        return CapturedOutputs(
            outputs=captured.outputs,
            ref=ref or captured.ref,
            problem=self._caller.secrecy.clean(problems) or None,
        )

    async def _captured_from(self, heard: Outcome | Finding) -> CapturedOutputs:
        if not isinstance(heard, Done):
            return self.run.captured
        wanted = self._prepared.wanted(self.run, heard.ref)
        return self._with(
            heard,
            heard.captured or await self._caller.outputs.capture(wanted, heard.answer, self.run.captured),
        )

    async def _look_up(self) -> Command:
        finding = await self._caller.find(self._prepared, self.run)
        self._recorder.log(self._record.step_id, f"lookup: {type(finding).__name__}", self.run.key)
        if isinstance(finding, Done | Accepted):
            self._caller.services.observer.duplicate_suppressed(self._recorder.subject.owner, "Lookup")
        captured = await self._captured_from(finding)
        return self._advance(LookedUp(finding, self._offer(), captured))

    async def _poll(self) -> Command:
        prepared, handle = self._prepared, self.run.handle
        assert handle is not None
        await self._recorder.commit()
        if secret_outputs := prepared.call.secret_outputs:
            await self._caller.outputs.hide_stored(secret_outputs, prepared.call.outputs, handle.get("ref"))
        outcome = await self._caller.poll(prepared, self.run, handle)
        command = self._advance(Polled(outcome, await self._captured_from(outcome)))
        if self.run.state in (State.DONE, State.FAILED):
            self._recorder.log(self._record.step_id, f"poll: {self.run.state}", self.run.key)
            await self._recorder.commit()
            tidying = prepared.effect.tidy(prepared.revealed, handle, prepared.context)
            await bounded(tidying, prepared.protection.timeout, lambda why: None)
        return command

    def _observe(self, outcome: Outcome, seconds: float) -> None:
        observer, owner, run = self._caller.services.observer, self._recorder.subject.owner, self.run
        guard, name = runs.protection_of(run).guard, type(outcome).__name__
        detail = "" if isinstance(outcome, Done) else f": {outcome.message}"
        self._recorder.log(
            self._record.step_id,
            f"{run.purpose} attempt {run.attempts}, guard {guard}: {name}{detail}",
            run.key,
        )
        observer.call(owner, self._record.action, guard, name, seconds)
        if isinstance(outcome, Done) and outcome.replayed:
            observer.duplicate_suppressed(owner, guard)


class Executor(ABC):
    """What carries out the calls that a pass decides on. The operator sends them; a plan lists them."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._owner = caller.recorder.subject.owner

    @abstractmethod
    async def perform(
        self, record: Record, direction: records.Direction, run: Run, diff: Sequence[Difference] = ()
    ) -> Report:
        """Take a new or unfinished run as far as it goes. `record` is staged with the run's first change."""

    @abstractmethod
    def halts_at(self, *reports: Report) -> bool:
        """Whether what comes after these has to wait for them."""


class Sender(Executor):
    async def perform(
        self, record: Record, direction: records.Direction, run: Run, diff: Sequence[Difference] = ()
    ) -> Report:
        assert run.call is not None
        driver = Driver(self._caller, await self._caller.prepare(run.call), record, direction, run)
        wait = await driver.drive()
        stored = records.run_of(record, direction)
        if driver.run is run and stored and stored.state is State.FAILED:
            # Still backing off from a refusal, which stands until another try replaces it.
            return of_run(self._owner, record, direction)
        return of_run(self._owner, record.replace(**{direction: driver.run}), direction, wait)

    def halts_at(self, *reports: Report) -> bool:
        return not all(report.is_finished for report in reports)
