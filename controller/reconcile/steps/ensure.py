"""An `ensure` step: observe the thing, and carry out what the table in `engine.ensure` decides, until it is
as declared, has to be waited for, or needs a person.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum

from controller.actions.http.judging import NoSuchList
from controller.actions.protocol import Difference, Present
from controller.api.base import JsonObject
from controller.api.problems import Invalid
from controller.api.receipt import CapturedOutputs, Intent
from controller.api.status import Phase, State
from controller.engine import records, runs
from controller.engine.ensure import NO_FACTS, Act, Event, Fact, Stop, decide, stage_of
from controller.engine.outcomes import Absent, Unavailable
from controller.expressions.sealed import has_unknown, secret_refs
from controller.program.instances import StepInstance
from controller.reconcile.context import PassContext
from controller.reconcile.outputs import Wanted
from controller.reconcile.reports import (
    Proposal,
    Report,
    advice,
    label,
    listed,
    renamed_conflict,
    until_stray_lands,
)
from controller.reconcile.steps import EarlierSteps, Verb, history, rotation
from controller.reconcile.steps.cycle import RECHECK_SECONDS, Cycle
from controller.reconcile.steps.facts import Found, calls_for_update, creation_of, standing_facts
from controller.reconcile.steps.holding import LookAgain, take_hold
from controller.reconcile.steps.stops import named, stop_for_found, stop_for_missing, why_absent
from controller.reconcile.steps.tracker import Pinned, Tracker

# A target whose answers never agree must not hold the pass. Each part of a create takes one cycle.
_MOST_CYCLES = 12


_READY_RECHECK_SECONDS = 2.0


class Next(Enum):
    OBSERVE = "observe again"
    SETTLED = "decide again, now that `settle` has passed"


# A report ends the step, and an event is the next gate.
Result = Report | Event | Next


class EnsureVerb(Verb):
    async def run(self, instance: StepInstance) -> Report:
        assert self._step.ensure is not None
        ctx, tracker = self._ctx, Tracker(self._ctx, instance, self._step.ensure)
        if ctx.owner.kind == "Operation" and tracker.record.outputs is not None:
            return tracker.finished()
        if instance.may_rest_on_unknowns and await _rests_on_unknowns(instance):
            return Report(instance.step_id, State.PENDING, proposal=Proposal("unknown"))
        if changing := await _changing_secrets(instance, self._earlier_steps):
            message = f"it uses {listed(changing)}, which gets a new value"
            return Report(instance.step_id, State.PENDING, message, proposal=Proposal("unknown"))
        tracker.apply_resolution()
        try:
            return await _converge(ctx, self._earlier_steps, tracker)
        except Pinned:
            fix = advice(ctx.owner, instance.step_id, "--retry (make that one too, and leave this one)")
            message = "this was done for another thing than it now names, so nothing was sent. Revert, or"
            return Report(instance.step_id, State.CONFLICT, f"{message}: {fix}", Phase.CONFLICT)

    def conclude(self, reports: Sequence[Report]) -> None:
        if self._ctx.services.actions.resource(self._step.verb.chosen()[0]).holds_state:
            for report in reports:
                self._earlier_steps.passed_stateful(self._ctx.journal[report.step_id])


async def _converge(ctx: PassContext, earlier_steps: EarlierSteps, tracker: Tracker) -> Report:
    for _ in range(_MOST_CYCLES):
        cycle = await Cycle.prepare(ctx, earlier_steps, tracker)
        if rotation.call_off_if_reverted(cycle):
            continue
        with suppress(LookAgain):
            match observation := await cycle.observe():
                case Unavailable():
                    return _unavailable(cycle, observation)
                case Absent():
                    report = await _follow_table(cycle, observation)
                case Present():
                    report = await _follow_table(cycle, Found(cycle, observation))
            if report and report.proposal and report.proposal.verb != "adopt":
                return replace(report, message=await rotation.foresee(cycle) or report.message)
            if report:
                return report
    return cycle.waiting("not yet as declared; looking again", ctx.now + RECHECK_SECONDS)


async def _follow_table(cycle: Cycle, seen: Absent | Found) -> Report | None:
    """None asks for another observation."""
    result: Result = Event.MISSING if isinstance(seen, Absent) else Event.FOUND
    while result is not Next.OBSERVE:
        if isinstance(result, Report):
            return result
        if isinstance(result, Event):
            event, facts = result, standing_facts(cycle)
            facts |= NO_FACTS if isinstance(seen, Absent) else await seen.facts(event)
        else:
            facts |= Fact.SETTLED
        decision = decide(stage_of(cycle.tracker.thing, cycle.tracker.new_name is not None), event, facts)
        if decision in (Stop.MAY_BE_RENAMED, Stop.OBSTACLE):
            _drop_moot_create(cycle)
        if isinstance(decision, Stop):
            return (
                stop_for_missing(decision, cycle, seen)
                if isinstance(seen, Absent)
                else stop_for_found(decision, seen)
            )
        result = await (
            _act_on_missing(decision, cycle, seen)
            if isinstance(seen, Absent)
            else _act_on_found(decision, seen)
        )
    return None


async def _rests_on_unknowns(instance: StepInstance) -> bool:
    """Whether the step needs what an earlier step of a plan would only bring about."""
    try:
        _, spec = await instance.render_action("ensure", {**instance.scope, "id": "any"})
    except Invalid:
        return False
    return has_unknown(spec)


async def _changing_secrets(instance: StepInstance, earlier_steps: EarlierSteps) -> list[str]:
    """Those that the step uses, and that an earlier step of a plan would rotate."""
    if not earlier_steps.changing_secrets:
        return []
    _, spec = await instance.render_action("ensure", {**instance.scope, "id": "any"})
    return sorted("/".join(ref) for ref in secret_refs(spec) & earlier_steps.changing_secrets)


def _unavailable(cycle: Cycle, observation: Unavailable) -> Report:
    until = max(cycle.ctx.now + (observation.retry_after or 0), cycle.ctx.recheck_at(RECHECK_SECONDS))
    report = cycle.waiting(observation.message, until)
    if isinstance(observation, NoSuchList) and cycle.tracker.instance.may_rest_on_unknowns:
        return replace(report, proposal=Proposal("unknown"))
    return replace(report, stall=Phase.CONFLICT) if observation.stalled else report


async def _act_on_missing(act: Act, cycle: Cycle, absent: Absent) -> Result:
    is_seen = cycle.tracker.thing.seen
    if act is Act.AWAIT_PRESENCE:
        unseen = f"created, but {why_absent(cycle, absent)}; looking again"
        return (
            cycle.outwait("missing_since", "it seems to be gone; making sure" if is_seen else unseen)
            or Next.SETTLED
        )
    if act is Act.REMAKE and is_seen:
        await cycle.announce_repair("it was gone, so it is made again")
    return await _act(act, cycle, is_present=False)


async def _act_on_found(act: Act, found: Found) -> Result:
    cycle = found.cycle
    match act:
        case Act.TAKE_ID:
            cycle.tracker.note(ref=found.present.ref)
            return Next.OBSERVE
        case Act.HOLD:
            cycle.claim()
            _forget_refused_create(cycle)
            _inherit(cycle)
            return await take_hold(cycle, is_present=True) or Event.HELD
        case Act.RECORD:
            await _record(found)
            return Next.OBSERVE if rotation.is_due(cycle) else Event.RECORDED
        case Act.AWAIT_MATCH:
            message = f"updated, but {listed(found.survivors)} still differs; looking again"
            return cycle.outwait("differs_since", message) or Next.SETTLED
        case Act.UPDATE:
            return await _update(found) or Next.OBSERVE
        case Act.RESOLVE:
            return await _resolve(found) or Next.OBSERVE
        case Act.FINISH:
            return await _finish(found)
    return await _act(act, cycle, is_present=True)


async def _act(act: Act, cycle: Cycle, *, is_present: bool) -> Result:
    tracker = cycle.tracker
    match act:
        case Act.CREATE:
            return await _create(cycle) or Next.OBSERVE
        case Act.TAKE_NAME:
            tracker.take_new_name()
        case Act.RESET:
            tracker.note(seen=False, applied=None)
        case Act.REPLACE:
            tracker.turn_to_new_thing()
        case Act.REMAKE | Act.START_OVER:
            tracker.start_anew()
        case Act.MAKE_ANOTHER if rotation.value_of(cycle) is None:
            tracker.make_another()
        case Act.MAKE_ANOTHER | Act.ROTATE:
            await rotation.begin(cycle, is_present=is_present)
        case _:
            raise ValueError(act)
    if act not in (Act.TAKE_NAME, Act.RESET):
        tracker.verdict = None  # it was about the thing that the step had
    return Next.OBSERVE


async def _create(cycle: Cycle) -> Report | None:
    """Make the next call of the create. None if it is done."""
    tracker, thing = cycle.tracker, cycle.tracker.thing
    cycle.claim()
    may_be_renamed = tracker.has_chosen_id and not (tracker.record.is_own_step or tracker.record.incarnation)
    if may_be_renamed and (
        twin := await cycle.earlier_steps.twin_of(tracker.step_id, cycle.fingerprint, tracker.fingerprint_at)
    ):
        return renamed_conflict(cycle.ctx.owner, tracker.step_id, twin, "--retry (create another)")
    if report := await take_hold(cycle, is_present=False, will_write=True):
        return report
    changes, part = (
        tracker.resource.create(cycle.declared.spec, cycle.context.connection),
        thing.next_part or 0,
    )
    if part >= len(changes):
        tracker.note(next_part=None)
        return None
    cycle.earlier_steps.claims.claim_secret_keys(tracker.step_id, changes[part].secret_outputs)
    tracker.note(target=cycle.target)
    tracker.record = tracker.record.replace(creation=await creation_of(cycle))
    rotation.note_value(cycle)
    await tracker.record_delete_call(cycle.described, cycle.scope, creating=True)
    why = history.cause_of_create(tracker.record)
    intent = Intent(
        members=list(cycle.members),
        # A secret that changes between the parts must still be sent by an update.
        write_only_hash=thing.write_only_hash if part else cycle.write_only_hash,
        next_part=part + 1 if part + 1 < len(changes) else None,
        change=None if part else history.past_change(cycle.ctx, why, cycle.members),
    )
    return await cycle.change(changes[part], "create", intent)


def _forget_refused_create(cycle: Cycle) -> None:
    """It did not make this thing, and would take a `--done` for word that it did."""
    tracker, run = cycle.tracker, cycle.tracker.record.run
    if run and run.purpose == "create" and tracker.thing.next_part is None and runs.was_refused_outright(run):
        # A new round, since a target may replay its refusal.
        tracker.record = tracker.record.replace(run=None, round=tracker.record.round + 1)
        cycle.ctx.journal.put(
            cycle.ctx.journal[tracker.step_id].replace(run=None, round=tracker.record.round)
        )


def _inherit(cycle: Cycle) -> None:
    """A step under a new name or item key is bound by what is known of its thing."""
    tracker = cycle.tracker
    for old in () if tracker.thing.members else cycle.earlier_steps.vanished.values():
        if old.thing and cycle.is_of(old.thing) and set(old.thing.members) == set(cycle.members):
            tracker.record = tracker.record.replace(creation=old.creation)
            tracker.note(is_untouched=old.thing.is_untouched)


async def _record(found: Found) -> None:
    cycle, tracker, present = found.cycle, found.cycle.tracker, found.present
    if tracker.thing.target != cycle.target:
        # What answers to this name at another target may be someone else's.
        tracker.note(target=cycle.target, made=[], found=tracker.thing.members, write_only_hash=None)
    if not tracker.thing.members:
        rotation.note_value(cycle)
    if found.strangers:
        tracker.has_adopted = True
        adoption = history.past_change(cycle.ctx, "adopted", found.strangers)
        tracker.record = records.with_change(tracker.record, adoption)
        tracker.note(is_untouched=not tracker.may_adopt)
        what = named(found.strangers)
        message = f"step {label(tracker.step_id)}: {what} was already there, and is now kept as declared"
        await cycle.ctx.recorder.announce("Normal", "Adopted", cycle.ctx.secrecy.clean(message))
    # An edit that an update is to carry out is recorded once that has been sent.
    then, now = tracker.record.creation, found.creation
    if then is None or not calls_for_update(then, now):
        tracker.record = tracker.record.replace(creation=now)
    elif tracker.verdict == "done":
        tracker.record = tracker.record.replace(
            creation=now.replace(upkeep=then.upkeep, replaced=then.replaced)
        )
    missing = set(present.missing)
    thing = records.adopting(tracker.thing, (member for member in cycle.members if member not in missing))
    tracker.record = tracker.record.replace(
        thing=thing.replace(ref=present.ref, seen=True, missing_since=None)
    )
    tracker.arrive()
    await tracker.record_delete_call(cycle.described, cycle.scope)
    if tracker.instance.step.undo:
        # The Operation may fail before the thing is ready, and its undo will want to know which it is.
        tracker.note(early_outputs=(await _outputs(found)).outputs)
    tracker.save()


async def _update(found: Found) -> Report | None:
    """None if it is done."""
    cycle, present, fields, why = found.cycle, found.present, found.fields, found.cause_of_update
    assert found.update is not None
    fields = [field for field in fields if field not in found.update.leaves]
    if (
        found.update.accumulates
        and (until := cycle.ctx.timing.stray_until(cycle.tracker.record)) > cycle.ctx.now
    ):
        return cycle.waiting(until_stray_lands(until), until)
    is_guarded = why == "rotated" and cycle.tracker.verdict != "done"
    if is_guarded and (
        user := await rotation.one_time_user(cycle) or await rotation.sent_it_at_creation(cycle)
    ):
        return cycle.asking(
            f"step {user} sent this password once and would not send a new one, so it is not rotated. "
            "Give that step the same per or an update that sends it, or",
            "--done (rotate it all the same)",
        )
    if report := await take_hold(cycle, is_present=True, will_write=True):
        return report
    await cycle.tracker.record_delete_call(cycle.described, cycle.scope, creating=bool(present.missing))
    if found.has_new_secret:
        # What an earlier update failed to mend says nothing about this value.
        cycle.tracker.note(secrets_hash=found.secrets_hash, matched=False, tried=[], differs_since=None)
    about = fields or getattr(cycle.declared.spec, "write_only", [])
    intent = Intent(
        members=list(present.missing),
        fields=fields,
        write_only_hash=cycle.write_only_hash,
        change=history.past_change(cycle.ctx, why, about),
    )
    diff = [*present.diff, *(Difference(member, "present", "absent") for member in present.missing)]
    report = await cycle.change(found.update, "update", intent, diff)
    if report is None and why == "drift":
        await cycle.announce_repair(f"{listed(fields)} had drifted")
    if report and report.proposal:
        return replace(report, outputs=await _outputs_despite_update(found))
    return report


async def _resolve(found: Found) -> Report | None:
    """None if it is done."""
    cycle, tracker = found.cycle, found.cycle.tracker
    verdict, tracker.verdict = tracker.verdict, None
    assert verdict is not None
    change = tracker.resource.resolve(cycle.described.spec, found.present, verdict)
    return await cycle.change(change, "update", Intent(write_only_hash=tracker.thing.write_only_hash))


async def _outputs(found: Found, secret_outputs: JsonObject | None = None) -> CapturedOutputs:
    cycle, present = found.cycle, found.present
    wanted = Wanted(cycle.context.judge, cycle.tracker.instance.step.outputs, secret_outputs, present.ref)
    return await cycle.ctx.outputs.capture(wanted, present.answer)


async def _outputs_despite_update(found: Found) -> JsonObject | None:
    """For a plan: the outputs, unless one of them mentions a field that is about to change."""
    expressions = str(list(found.cycle.tracker.instance.step.outputs.values()))
    if any(field.rpartition(".")[2] in expressions for field in found.fields):
        return None
    captured = await _outputs(found)
    return None if captured.problem else captured.outputs


async def _finish(found: Found) -> Report:
    cycle, ctx, tracker = found.cycle, found.cycle.ctx, found.cycle.tracker
    if found.has_hashes:
        tracker.note(secrets_hash=found.secrets_hash, rules_hash=found.rules_hash)
    tracker.note(
        applied=cycle.fingerprint,
        matched=True,
        write_only_hash=cycle.write_only_hash,
        tried=[],
        differs_since=None,
    )
    tracker.record = records.matched(tracker.record).replace(creation=found.creation)
    tracker.save()
    if found.present.not_ready:
        until = ctx.recheck_at(_READY_RECHECK_SECONDS)
        return cycle.waiting(f"not ready: {found.present.not_ready}", until)
    secret_outputs = await tracker.instance.render_secret_outputs(cycle.scope)
    if secret_outputs:
        await ctx.outputs.check_secret_is_ours(secret_outputs.name)
    captured = await _outputs(found, secret_outputs.wire() if secret_outputs else None)
    if captured.problem:
        return Report(tracker.step_id, State.DONE, f"in place, but {captured.problem}", Phase.INVALID)
    await rotation.complete(ctx, tracker)
    tracker.record = tracker.record.replace(outputs=captured.outputs)
    tracker.save()
    return tracker.finished()


def _drop_moot_create(cycle: Cycle) -> None:
    """An earlier try at creating it would take a person's answer for its own."""
    if (stored := cycle.ctx.journal[cycle.tracker.step_id]).run:
        cycle.ctx.journal.put(stored.replace(run=None))
