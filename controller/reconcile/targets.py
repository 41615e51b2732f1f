"""The boundary to an action: what it returns is bounded in time, never raises, and is fit to store."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from controller.actions.protocol import Attempt, Context, Effect
from controller.api.base import JsonObject, Model
from controller.api.call_timer import timed
from controller.api.canonical import digest
from controller.api.problems import parse
from controller.api.receipt import Call, Protection, Run
from controller.engine.events import Offer
from controller.engine.outcomes import Absent, Done, Finding, NotYet, Outcome, Unavailable, Unknown
from controller.expressions.sealed import secret_refs
from controller.reconcile import keeping
from controller.reconcile.shown_once import sources_of
from controller.reconcile.visit import Visit

T = TypeVar("T")
Heard = TypeVar("Heard", Outcome, Finding)

# A call that starts with less of its time left would mostly end in doubt.
_LEAST_TIME_LEFT = 0.25
# Lets an action's own timeout, which knows how far the call got, fire before ours.
_HEAD_START = 0.1
NEVER_SENT = NotYet("the call was not sent, as its start could not be recorded in time")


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
class Target:
    """A recorded call made ready to send: its effect, credentials and guard as they are now."""

    visit: Visit
    call: Call
    effect: Effect[Any]
    sealed: Model
    revealed: Model
    context: Context
    protection: Protection
    circumstances: str

    @classmethod
    async def of(cls, visit: Visit, call: Call) -> "Target":
        effect = visit.services.actions.effect(call.effect)
        sealed = parse(effect.model, call.action)
        context = await visit.context(sealed, effect.connection_types, call.scope, call.service_account)
        context = replace(context, has_secret_answers=call.has_secret_answers or bool(call.secret_outputs))
        refs = secret_refs(sealed)
        revealed = await visit.access.reveal(sealed, refs)
        protection = effect.guard(revealed, context)
        stamps = [visit.nudge, await visit.access.stamp(call.action) if refs else None]
        if link := context.connection:
            limits = {"timeout": link.spec.timeout_seconds, "settle": link.spec.settle_seconds}
            protection = protection.but(target=link.target, **limits)
            stamps.append(await visit.access.link_stamp(link.name))
        return cls(visit, call, effect, sealed, revealed, context, protection, digest(stamps)[-8:])

    def offer(self) -> Offer:
        return Offer(self.visit.services.new_id(), self.protection, self.circumstances)

    def attempt(self, run: Run, deadline: float) -> Attempt:
        """`deadline` is by the recorded clock. An action gets it by this machine's own."""
        seconds_left = deadline - self.visit.now - min(_HEAD_START, self.protection.timeout / 10)
        return Attempt(
            key=run.key,
            fingerprint=run.fingerprint,
            started_at=run.started_at,
            deadline=time.time() + seconds_left,
            in_doubt=run.doubt_until is not None,
            members=self.call.members,
            keep=partial(keeping.keep, self.visit, self.wanted(run)),
        )

    def wanted(self, run: Run, ref: JsonObject | None = None) -> keeping.Wanted:
        call, sources = self.call, sources_of(self.call.secret_recipes, run.started_at)
        return keeping.Wanted(self.context.judge, call.outputs, call.secret_outputs, ref, sources)

    async def find(self, run: Run) -> Finding:
        timeout = self.protection.timeout
        looking = self.effect.find(self.revealed, self.attempt(run, self.visit.now + timeout), self.context)
        return self.cleaned(await bounded(looking, timeout, Unavailable))

    async def poll(self, run: Run, handle: JsonObject) -> Outcome:
        timeout = self.protection.timeout
        polling = self.effect.poll(
            self.revealed, handle, self.attempt(run, self.visit.now + timeout), self.context
        )
        return self.cleaned(await bounded(polling, timeout, NotYet))

    async def send(self, run: Run) -> Outcome:
        assert run.deadline is not None
        # Checked last of all: the process may have been frozen since it wrote `Started`.
        time_left = run.deadline - self.visit.now
        if time_left < self.protection.timeout * _LEAST_TIME_LEFT or not self.visit.services.may_send():
            return NEVER_SENT
        with self.visit.progress.calling():
            sending = self.effect.send(self.revealed, self.attempt(run, run.deadline), self.context)
            return self.cleaned(await bounded(sending, time_left, Unknown, sends=True))

    def cleaned(self, heard: Heard) -> Heard:
        if isinstance(heard, Done | Absent):
            return heard
        return replace(heard, message=self.visit.clean(heard.message))
