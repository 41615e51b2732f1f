"""One call, from its record to its outcome: the engine decides, and this carries it out.

The order is what safety rests on. A slot of the Connection comes first, so that no deadline runs while
waiting. `Started` is then written by compare-and-swap, and nothing is sent unless that write succeeded in
time. The outcome goes into UnrecordedOutcomes before any further I/O, so that no failed write can lose it.
Whatever an action returns is bounded in time, never raises, and is made fit to store.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from controller.actions.protocol import Attempt, Context, Difference, Effect
from controller.api.base import JsonObject, Model, seconds
from controller.api.call_timer import timed
from controller.api.canonical import digest
from controller.api.dependencies import UsedDependencies
from controller.api.problems import Stale, Waiting, parse
from controller.api.receipt import Call, CapturedOutputs, Protection, Record, Run
from controller.api.status import Guard, State
from controller.api.steps import connection_of
from controller.connections.live import LiveConnection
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
from controller.engine.outcomes import Absent, Accepted, Done, Finding, NotYet, Outcome, Unavailable, Unknown
from controller.expressions.judge import Judge
from controller.expressions.sealed import secret_refs
from controller.expressions.selections import Scope
from controller.program.compiled import Program
from controller.reconcile.outputs import Outputs, Wanted, sources_of, store_unstored
from controller.reconcile.recorder import Recorder
from controller.reconcile.reports import Report, of_run
from controller.reconcile.secrets import Secrecy, SecretResolver
from controller.reconcile.services import Services
from controller.state.outcomes import Answer
from controller.state.stopwatch import Timing

T = TypeVar("T")
Heard = TypeVar("Heard", Outcome, Finding)

# A call that starts with less of its time left would mostly end in doubt.
_LEAST_TIME_LEFT = 0.25
# Lets an action's own timeout, which knows how far the call got, fire before ours.
_HEAD_START = 0.1
# A pass gives its worker back rather than queue for a busy Connection, unless it is already under way.
_FIRST_PATIENCE = 5.0
_LATER_PATIENCE = 120.0
NEVER_SENT = NotYet("the call was not sent, as its start could not be recorded in time")


class Interrupted(Exception):
    """This operator may start no more calls."""


async def bounded(
    work: Awaitable[T], seconds: float, otherwise: Callable[[str], T], *, sends: bool = False
) -> T:
    """An action's result, or `otherwise(why)` if it raises or runs out of time."""
    try:
        async with timed(seconds, may_pause=not sends):
            return await work
    except TimeoutError:
        return otherwise("no answer within the Connection's timeout")
    except Exception as error:
        return otherwise(f"{type(error).__name__}: {error}")


@dataclass(frozen=True, slots=True)
class PreparedCall:
    """A recorded call made ready to send: its effect, credentials and guard as they are now."""

    call: Call
    effect: Effect[Any]
    sealed: Model
    revealed: Model
    context: Context
    protection: Protection
    connection_hash: str

    def wanted(self, run: Run, ref: JsonObject | None = None) -> Wanted:
        call, sources = self.call, sources_of(self.call.secret_recipes, run.started_at)
        return Wanted(self.context.judge, call.outputs, call.secret_outputs, ref, sources)


@dataclass
class Caller:
    """A pass's way to its targets: with their credentials, within their limits, and while still wanted."""

    services: Services
    recorder: Recorder
    resolver: SecretResolver
    secrecy: Secrecy
    outputs: Outputs
    timing: Timing
    used: UsedDependencies
    program: Program
    deadline: float | None = None  # no new call starts after this

    def __post_init__(self) -> None:
        self._patience = _FIRST_PATIENCE
        self._calls_ended = self._calls_ended_when_confirmed = 0
        self._confirming = asyncio.Lock()
        self._learning_secrets = asyncio.Lock()
        self._knows_secrets = False

    async def context(
        self, model: Model, connection_types: Sequence[str], scope: Scope, service_account: str
    ) -> Context:
        await self._learn_secrets()
        name = connection_of(model) if connection_types else None
        retention = self.recorder.journal.header.retention
        return self.services.actions.context(
            owner=self.recorder.subject.owner,
            service_account=service_account,
            connection=None if name is None else await self.resolver.live_connection(name, connection_types),
            judge=Judge(self.services.templates, scope),
            redactor=self.secrecy.redactor if name is None else self.resolver.redactor_of_connections,
            watch=self.used.add,
            retention=None if retention is None else seconds(retention),
        )

    async def _learn_secrets(self) -> None:
        """Before the first word from any target."""
        async with self._learning_secrets:
            if not self._knows_secrets:
                await self.resolver.hide_all(*self.program.mentions)
                self._knows_secrets = True

    async def prepare(self, call: Call) -> PreparedCall:
        resolver, effect = self.resolver, self.services.actions.effect(call.effect)
        sealed = parse(effect.model, call.action)
        context = await self.context(sealed, effect.connection_types, call.scope, call.service_account)
        if call.has_secret_answers or call.secret_outputs:
            context = replace(context, has_secret_answers=True)
        refs = secret_refs(sealed)
        revealed = await resolver.reveal(sealed, refs)
        protection = effect.guard(revealed, context)
        hashes = [
            self.recorder.subject.reconcile_token,
            await resolver.keyed_hash(call.action) if refs else None,
        ]
        if connection := context.connection:
            limits = {"timeout": connection.spec.timeout_seconds, "settle": connection.spec.settle_seconds}
            protection = protection.replace(target=connection.target, **limits)
            hashes.append(await resolver.connection_hash(connection.name))
        return PreparedCall(call, effect, sealed, revealed, context, protection, digest(hashes)[-8:])

    @asynccontextmanager
    async def slot(self, connection: LiveConnection | None) -> AsyncIterator[None]:
        """Take a place within the Connection's limits. No outcome sits unwritten through the wait."""
        self.recorder.raise_if_failed()
        if connection is None:
            yield
            return
        if self.recorder.outcomes and not connection.has_free_slot:
            await self.recorder.commit()
        async with connection.slot(self._patience):
            self._patience = _LATER_PATIENCE
            yield

    @asynccontextmanager
    async def reading(self, connection: LiveConnection | None) -> AsyncIterator[None]:
        """`slot`, for a read. It may be slow, so an outcome that a crash would turn into doubt goes first."""
        if connection:
            self.services.check_read(connection)
        if self.recorder.outcomes.would_leave_doubt:
            await self.recorder.commit()
        await self.recorder.confirm_absence()
        async with self.slot(connection):
            yield

    async def confirm_wanted(self) -> None:
        """Before a call: an owner that was deleted, edited or suspended during the last one stops here."""
        async with self._confirming:
            if (ended := self._calls_ended) > self._calls_ended_when_confirmed:
                owner = self.recorder.subject.owner
                latest = await self.services.owners.find(owner.kind, owner.namespace, owner.name)
                if latest is None or latest.intent != self.recorder.subject.intent:
                    raise Stale(str(owner))
                self._calls_ended_when_confirmed = ended
        if not (self.services.may_start() and self.services.may_send()):
            raise Interrupted

    async def find(self, prepared: PreparedCall, run: Run) -> Finding:
        timeout = prepared.protection.timeout
        attempt = self._attempt(prepared, run, timeout)
        looking = prepared.effect.find(prepared.revealed, attempt, prepared.context)
        return self._cleaned(await bounded(looking, timeout, Unavailable))

    async def poll(self, prepared: PreparedCall, run: Run, handle: JsonObject) -> Outcome:
        timeout = prepared.protection.timeout
        attempt = self._attempt(prepared, run, timeout)
        polling = prepared.effect.poll(prepared.revealed, handle, attempt, prepared.context)
        return self._cleaned(await bounded(polling, timeout, NotYet))

    async def send(self, prepared: PreparedCall, run: Run) -> Outcome:
        assert run.deadline is not None
        # Checked last of all: the process may have been frozen since it wrote `Started`.
        time_left = run.deadline - self.services.clock()
        outcome: Outcome = NEVER_SENT
        if time_left >= prepared.protection.timeout * _LEAST_TIME_LEFT and self.services.may_send():
            with self.recorder.calling():
                attempt = self._attempt(prepared, run, time_left)
                sending = prepared.effect.send(prepared.revealed, attempt, prepared.context)
                outcome = self._cleaned(await bounded(sending, time_left, Unknown, sends=True))
        self._calls_ended += 1
        return outcome

    def _attempt(self, prepared: PreparedCall, run: Run, time_left: float) -> Attempt:
        return Attempt(
            key=run.key,
            fingerprint=run.fingerprint,
            started_at=run.started_at,
            # An action gets it by this machine's own clock.
            deadline=time.time() + time_left - min(_HEAD_START, prepared.protection.timeout / 10),
            in_doubt=run.doubt_until is not None,
            members=prepared.call.members,
            capture=partial(self.outputs.capture, prepared.wanted(run)),
            is_vouched_for=run.vouched is not None,
        )

    def _cleaned(self, heard: Heard) -> Heard:
        if isinstance(heard, Done | Absent):
            return heard
        return replace(heard, message=self.secrecy.clean(heard.message))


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
        if ref and self._caller.secrecy.redactor.leaks(ref):
            problem, ref = "its id holds a secret value, so it was not stored", None
        problems = "; ".join(filter(None, (problem, captured.problem)))
        return CapturedOutputs(
            outputs=captured.outputs,
            ref=ref or captured.ref,
            problem=(problems and self._caller.secrecy.clean(problems)) or None,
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
