"""A pass's way to its targets: with their credentials, within their limits, and while still wanted.

Whatever an action returns is bounded in time, never raises, and is made fit to store.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from controller.actions.protocol import Attempt, Context, Effect, Observation
from controller.api.base import JsonObject, Model, seconds
from controller.api.call_timer import timed
from controller.api.canonical import digest
from controller.api.dependencies import UsedDependencies
from controller.api.problems import Stale, parse
from controller.api.receipt import Call, Protection, Run
from controller.api.steps import connection_of
from controller.connections.live import LiveConnection
from controller.engine.outcomes import Absent, Done, Finding, NotYet, Outcome, Unavailable, Unknown
from controller.expressions.judge import Judge
from controller.expressions.sealed import secret_refs
from controller.expressions.selections import Scope
from controller.program.compiled import Program
from controller.reconcile.outputs import Outputs, Wanted, sources_of
from controller.reconcile.recorder import Recorder
from controller.reconcile.secrets import Secrecy, SecretResolver
from controller.reconcile.services import Services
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
_TIMEOUT_WITHOUT_CONNECTION = 30.0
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

    async def observe(
        self, connection: LiveConnection | None, read: Callable[[], Awaitable[Observation]]
    ) -> Observation:
        timeout = connection.spec.timeout_seconds if connection else _TIMEOUT_WITHOUT_CONNECTION
        async with self.reading(connection):
            return await bounded(read(), timeout, Unavailable)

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
