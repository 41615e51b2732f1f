"""A `read` step: look at something, and wait while it is absent or not ready. It holds nothing.

A Stack reads on every pass and records nothing. An Operation records what it kept, so that its later steps
see the same values through a crash.
"""

from dataclasses import replace

from controller.actions.protocol import Observation, Present
from controller.api.base import Json, JsonObject, Model, seconds
from controller.api.canonical import digest
from controller.api.dependencies import Named
from controller.api.names import Owner, OwnerKind
from controller.api.owners import DEFAULT_INTERVAL
from controller.api.problems import Invalid, at
from controller.api.reads import Read
from controller.api.status import Phase, State
from controller.api.steps import connection_of
from controller.engine.outcomes import Absent, Unavailable
from controller.expressions.judge import Judge
from controller.expressions.sealed import has_unknown
from controller.expressions.selections import UNKNOWN
from controller.ports import wherever_kept
from controller.program.instances import StepInstance
from controller.program.reads import OWNER_KINDS, owner_read_by, owners_read
from controller.reconcile import cycles
from controller.reconcile.context import PassContext
from controller.reconcile.outputs import Wanted
from controller.reconcile.reports import Proposal, Report
from controller.reconcile.steps import Verb

_RECHECK_SECONDS = 2.0


class ReadVerb(Verb):
    async def run(self, instance: StepInstance) -> Report:
        ctx, step_id, read = self._ctx, instance.step_id, self._step.read
        assert read is not None
        name, sealed = await instance.render_action("read", instance.scope)
        if has_unknown(sealed):
            return Report(step_id, State.PENDING, proposal=Proposal("unknown"))
        asked, record = digest([name, sealed.wire(), self._step.outputs]), ctx.journal[step_id]
        other = owner_read_by(name, sealed)
        if ctx.owner.kind == "Operation" and record.outputs is not None and record.read == asked:
            return Report(step_id, State.DONE, outputs=record.outputs, reads=other)
        with at("read", name):
            ctx.services.actions.reader(name).check(sealed)
        if other and (cycle := await _cycle_behind(ctx, other)):
            return Report(step_id, State.PENDING, cycle, Phase.INVALID, reads=other)
        if ctx.owner.kind == "Stack" and connection_of(sealed):
            return await _read_unless_just_read(ctx, instance, read, name, sealed)
        report = await _read(ctx, instance, read, name, sealed)
        if ctx.owner.kind == "Operation" and report.is_finished:
            record = record.replace(
                action=self._step.action_name, position=instance.position, read=asked, outputs=report.outputs
            )
            ctx.journal.put(record)
        return replace(report, reads=other)


async def _cycle_behind(ctx: PassContext, other: str) -> str | None:
    """Those that the inputs alone lead to were followed before the first step."""
    is_followed = other in await owners_read(ctx.program, ctx.subject.expanded, ctx.services.templates)
    return None if is_followed else await cycles.found_behind(ctx, [other])


async def _read_unless_just_read(
    ctx: PassContext, instance: StepInstance, read: Read, name: str, sealed: Model
) -> Report:
    subject, recent, step = ctx.subject, ctx.services.recent_reads, (ctx.owner, instance.step_id)
    connection = await ctx.resolver.live_connection(
        str(connection_of(sealed)), ctx.services.actions.reader(name).connection_types
    )
    known = {key: outputs for key, outputs in instance.scope["steps"].items() if outputs is not UNKNOWN}
    circumstances = digest(
        [subject.intent, subject.reconcile_token, ctx.program.hash, sealed.wire(), connection.target, known]
    )
    outputs = recent.outputs_of(step, circumstances, seconds(subject.spec.get("interval", DEFAULT_INTERVAL)))
    # An earlier step that has done something in this pass may have changed the answer.
    if outputs is not None and not ctx.journal.version and await _has_its_secret(ctx, instance):
        return Report(instance.step_id, State.DONE, outputs=outputs)
    report = await _read(ctx, instance, read, name, sealed)
    if report.outputs is not None:
        recent.add(step, circumstances, report.outputs)
    return report


async def _has_its_secret(ctx: PassContext, instance: StepInstance) -> bool:
    if (wanted := await instance.render_secret_outputs(instance.scope)) is None:
        return True
    secret = await ctx.resolver.secret(wanted.name)
    return secret is not None and wanted.data.keys() <= secret.data.keys()


async def _read(ctx: PassContext, instance: StepInstance, read: Read, name: str, sealed: Model) -> Report:
    step_id, judge = instance.step_id, Judge(ctx.services.templates, instance.scope)

    def waiting(message: str, retry_after: float | None = None, stall: Phase | None = None) -> Report:
        is_watched = ctx.services.actions.reader(name).is_watched and retry_after is None
        until = None if is_watched else max(ctx.now + (retry_after or 0), ctx.recheck_at(_RECHECK_SECONDS))
        proposal = None if stall else Proposal("wait")
        return Report(step_id, State.PENDING, ctx.secrecy.clean(message), stall, until, proposal=proposal)

    match observation := await _observe(ctx, instance, name, sealed):
        case Unavailable():
            stall = Phase.CONFLICT if observation.stalled else None
            return waiting(observation.message, observation.retry_after, stall)
        case Absent() if not read.optional:
            return waiting(f"waiting for {observation.evidence}")
        case Absent():
            answer: JsonObject = {"result": None, "response": None}
        case Present():
            answer = observation.answer
            if not_ready := await _why_not_ready(read, judge, answer):
                return waiting(not_ready)

    secret_outputs = await instance.render_secret_outputs(instance.scope)
    if secret_outputs:
        await ctx.outputs.check_secret_is_ours(secret_outputs.name)
    wanted = Wanted(judge, instance.step.outputs, secret_outputs.wire() if secret_outputs else None)
    captured = await ctx.outputs.capture(wanted, answer)
    if captured.problem:
        # What is read can change, and then this mends itself.
        return waiting(f"read, but {captured.problem}", stall=Phase.INVALID)
    return Report(step_id, State.DONE, outputs=captured.outputs)


async def _why_not_ready(read: Read, judge: Judge, answer: JsonObject) -> str | None:
    try:
        if read.ready_when is None or await judge.condition(read.ready_when, **answer):
            return None
    except Invalid as error:
        # A thing that is not ready often lacks the field that will say so.
        return f"waiting for readyWhen: {error.reason}"
    return f"waiting for readyWhen: {read.ready_when}"


async def _observe(ctx: PassContext, instance: StepInstance, name: str, sealed: Model) -> Observation:
    reader = ctx.services.actions.reader(name)
    # Also before another owner's outputs are kept, since this is what learns the secrets to look for in them.
    context = await ctx.caller.context(
        sealed, reader.connection_types, instance.scope, ctx.subject.service_account
    )
    if name in OWNER_KINDS:
        return await _outputs_of(ctx, OWNER_KINDS[name], sealed.wire()["name"])
    context = replace(context, has_secret_answers=instance.step.secret_outputs is not None)
    revealed = await ctx.resolver.reveal(sealed)
    return await ctx.caller.observe(context.connection, lambda: reader.read(revealed, context))


async def _outputs_of(ctx: PassContext, kind: OwnerKind, name: str) -> Observation:
    ctx.used.add(Named(kind, name))
    good = Phase.READY if kind == "Stack" else Phase.SUCCEEDED
    other = await ctx.services.owners.find(kind, ctx.owner.namespace, name)
    if other and other.is_observed and other.status.get("phase") == good and not other.is_deleting:
        return _present(other.status.get("outputs"))
    if other:
        # Not its phase or its message: each change of those would be a write here, and down the chain.
        return Unavailable(f"waiting for {kind} {name} to {'be Ready' if kind == 'Stack' else 'succeed'}")
    if kind == "Operation":
        # `ttlAfterSuccess` deletes it, and its Receipt still knows.
        owner = Owner(kind, ctx.owner.namespace, name)
        ctx.used.add(Named.receipt_of(owner))
        receipt = await wherever_kept(ctx.services.receipts, owner)
        if receipt and (end := receipt.spec.get("end", {})).get("phase") == good:
            return _present(end.get("outputs"))
    return Absent(f"{kind} {name}")


def _present(outputs: Json) -> Present:
    return Present({"result": outputs or {}})
