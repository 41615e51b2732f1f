"""One round in which an `ensure` step observes its thing and acts on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from controller.actions.protocol import Change, Context, Description, Difference, Observation
from controller.api.base import JsonObject, timestamp
from controller.api.canonical import digest
from controller.api.receipt import Intent, Purpose, ResourceState, Run
from controller.api.status import Phase, State
from controller.engine import runs
from controller.expressions.sealed import has_unknown
from controller.expressions.selections import UNKNOWN, Scope
from controller.reconcile.context import PassContext
from controller.reconcile.reports import Report, advice, label, of_run
from controller.reconcile.steps import EarlierSteps
from controller.reconcile.steps.tracker import Tracker

RECHECK_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Cycle:
    """The step as rendered for this round, and the ways in which the round can end."""

    ctx: PassContext
    earlier_steps: EarlierSteps
    tracker: Tracker
    declared: Description[Any]  # with `id` unknown
    described: Description[Any]  # with the recorded `id`
    scope: Scope
    context: Context
    fingerprint: str
    write_only_hash: str | None

    @classmethod
    async def prepare(cls, ctx: PassContext, earlier_steps: EarlierSteps, tracker: Tracker) -> "Cycle":
        declared = await tracker.declaration()
        scope = tracker.scope()
        described = declared if scope["id"] is UNKNOWN else await tracker.render(scope)
        context = await ctx.caller.context(
            described.spec, tracker.resource.connection_types, scope, ctx.subject.service_account
        )
        context = replace(context, has_secret_answers=tracker.has_secret_answers(described))
        write_only_hash = (
            await ctx.resolver.keyed_hash(described.write_only) if described.write_only else None
        )
        await _hide_secret_outputs(ctx, tracker, described, scope)
        return cls(
            ctx,
            earlier_steps,
            tracker,
            declared,
            described,
            scope,
            context,
            tracker.fingerprint(declared),
            write_only_hash,
        )

    @property
    def target(self) -> str:
        return self.context.connection.target if self.context.connection else ""

    @property
    def members(self) -> Sequence[str]:
        return self.described.members

    @property
    def login(self) -> str:
        login = self.declared.login
        return digest(login)[-8:] if login else ""

    async def observe(self) -> Observation:
        revealed, tracker, context = (
            await self.ctx.resolver.reveal(self.described.spec),
            self.tracker,
            self.context,
        )
        return await self.ctx.caller.observe(
            context.connection, lambda: tracker.resource.observe(revealed, tracker.thing.ref, context)
        )

    async def addresses(self) -> list[str]:
        found = list(self.described.addresses)
        if self.tracker.has_chosen_id and (natural_key := self.described.natural_key):
            values = await self.ctx.services.templates.capture(natural_key, {**self.scope, "id": None})
            found.append([self.target, natural_key.wire(), values])
        return [digest(address)[-16:] for address in found]

    def is_of(self, other: ResourceState) -> bool:
        """Whether another record is of the thing that is being looked at."""
        thing = self.tracker.thing
        is_at_same_place = other.target == self.target and other.id == thing.id
        return is_at_same_place and other.is_named_by(thing.identity, thing.aliases)

    def claim(self) -> None:
        """Two steps that kept one thing would undo each other's work for ever."""
        tracker, thing = self.tracker, self.tracker.thing
        if not tracker.has_chosen_id or thing.id is not None:
            address = (self.target, thing.identity, digest(thing.id) if tracker.has_chosen_id else "")
            self.earlier_steps.claims.claim(tracker.step_id, "names the same thing", address, self.members)
        self.earlier_steps.claims.claim_secret_keys(tracker.step_id, self.described.kept_secret)

    def waiting(self, message: str, until: float) -> Report:
        state = State.STARTED if self.tracker.step_id in self.ctx.journal else State.PENDING
        return Report(self.tracker.step_id, state, self.ctx.secrecy.clean(message), again_at=until)

    def stalled(self, message: str, options: str) -> Report:
        fix = advice(self.ctx.owner, self.tracker.step_id, options)
        return Report(
            self.tracker.step_id, State.FAILED, f"{self.ctx.secrecy.clean(message)}: {fix}", Phase.FAILED
        )

    def asking(self, message: str, options: str) -> Report:
        """A stall that is no failure, and so undoes nothing: only a person can tell which thing is meant."""
        return replace(self.stalled(message, options), state=State.CONFLICT, stall=Phase.CONFLICT)

    def outwait(self, since: Literal["missing_since", "differs_since"], message: str) -> Report | None:
        """A report until `settle` has passed since this was first noticed."""
        ctx, tracker, connection = self.ctx, self.tracker, self.context.connection
        if getattr(tracker.thing, since) is None:
            tracker.note(**{since: ctx.now})
            tracker.save()
        noticed_at = getattr(tracker.thing, since)
        noticed_at = max(noticed_at, ctx.timing.since(tracker.step_id, timestamp(noticed_at, "milliseconds")))
        until = noticed_at + (connection.spec.settle_seconds if connection else RECHECK_SECONDS)
        report = self.waiting(f"{message} until {timestamp(until)}", min(until, ctx.now + RECHECK_SECONDS))
        return report if ctx.now < until and ctx.executor.halts_at(report) else None

    async def change(
        self, change: Change, purpose: Purpose, intent: Intent, diff: Sequence[Difference] = ()
    ) -> Report | None:
        """Make the call. None if it is done."""
        ctx, tracker = self.ctx, self.tracker
        # Tells the call which of the values that it stores are declared as outputs too, and so no secret.
        stored = change.secret_outputs.data.values() if change.secret_outputs else ()
        shown = {name: value for name, value in tracker.instance.step.outputs.items() if value in stored}
        call = await ctx.outputs.recorded_call(
            change.effect,
            change.call,
            self.scope,
            shown,
            change.secret_outputs,
            self.context.has_secret_answers,
        )
        revision, previous = digest(call.action), tracker.record.run
        is_stack = ctx.owner.kind == "Stack"
        if previous and not previous.converges and previous.state is not State.PENDING:
            if previous.revision == revision and not (is_stack and runs.was_refused_outright(previous)):
                return of_run(ctx.owner, tracker.record)
            # A target may replay its refusal for as long as it remembers the key.
            tracker.record = tracker.record.replace(round=tracker.record.round + 1)
        # The same update may be needed again and again, so no two converging calls get the same key.
        name = f"{purpose} {ctx.services.new_id() if change.converges else tracker.thing.next_part or 0}"
        fresh = Run(
            state=State.PENDING,
            purpose=purpose,
            key=ctx.key_for(tracker.record, name),
            fingerprint=self.fingerprint,
            revision=revision,
            started_at=tracker.thing.started_at,
            converges=change.converges,
            call=call,
            intent=intent,
        )
        report = await ctx.executor.perform(tracker.record, "run", runs.succeeding(previous, fresh), diff)
        run = ctx.journal[tracker.step_id].run
        if is_stack and run and report.state is State.FAILED and runs.was_refused_outright(run):
            return replace(report, again_at=run.retry_at)
        if report.state is not State.DONE:
            return report
        tracker.reload()
        return None

    async def announce_repair(self, what: str) -> None:
        ctx = self.ctx
        ctx.services.observer.drift_repaired(ctx.owner)
        await ctx.recorder.announce(
            "Normal", "DriftRepaired", ctx.secrecy.clean(f"step {label(self.tracker.step_id)}: {what}")
        )


async def _hide_secret_outputs(
    ctx: PassContext, tracker: Tracker, described: Description[Any], scope: Scope
) -> None:
    if tracker.has_chosen_id and tracker.thing.id is None:
        return  # the Secret may hold the id that is about to be found
    step = tracker.instance.step
    of_step = await tracker.instance.render_secret_outputs(scope)
    for secret_outputs in filter(None, (of_step, described.shown_once, described.kept_secret)):
        if not has_unknown(secret_outputs.name):
            ref = await _ref_in_secret(ctx, tracker, secret_outputs.name)
            await ctx.outputs.hide_stored(secret_outputs.wire(), step.outputs, ref)


async def _ref_in_secret(ctx: PassContext, tracker: Tracker, name: str) -> JsonObject | None:
    """During a rotation the Secret may still hold the old thing's id, which is no secret either."""
    for old in tracker.outgoing:
        secret = await ctx.resolver.secret(name)
        if old.thing and secret and str(old.thing.id).encode() in secret.data.values():
            return old.thing.ref
    return tracker.thing.ref
