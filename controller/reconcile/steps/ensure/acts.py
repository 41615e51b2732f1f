"""Carries out what the `ensure` table decides."""

from dataclasses import replace
from enum import Enum

from controller.actions.protocol import Difference
from controller.api.base import JsonObject
from controller.api.receipt import Intent, Kept
from controller.api.status import Phase, State
from controller.engine import records, runs
from controller.engine.ensure import Act, Event
from controller.engine.outcomes import Absent
from controller.reconcile import keeping
from controller.reconcile.reports import Report, label, listed, renamed_conflict
from controller.reconcile.steps.ensure.creation import calls_for_update, creation_of
from controller.reconcile.steps.ensure.facts import Found
from controller.reconcile.steps.ensure.holding import take_hold
from controller.reconcile.steps.ensure.look import Look
from controller.reconcile.steps.ensure.stops import named, why_absent

_READY_RECHECK_SECONDS = 2.0


class Next(Enum):
    OBSERVE = "observe again"
    SETTLED = "decide again, now that `settle` has passed"


# A report ends the step's turn, and an event is the next gate.
Result = Report | Event | Next


async def act_on_missing(act: Act, look: Look, absent: Absent) -> Result:
    is_seen = look.keeper.thing.seen
    if act is Act.AWAIT_PRESENCE:
        unseen = f"created, but {why_absent(look, absent)}; looking again"
        return (
            look.outwait("missing_since", "it seems to be gone; making sure" if is_seen else unseen)
            or Next.SETTLED
        )
    if act is Act.REMAKE and is_seen:
        await look.announce_repair("it was gone, so it is made again")
    return await _act(act, look)


async def act_on_found(act: Act, found: Found) -> Result:
    look = found.look
    match act:
        case Act.TAKE_ID:
            look.keeper.note(ref=found.present.ref)
            return Next.OBSERVE
        case Act.HOLD:
            look.claim()
            _forget_refused_create(look)
            _inherit(look)
            return await take_hold(look, is_present=True) or Event.HELD
        case Act.RECORD:
            await _record(found)
            return Event.RECORDED
        case Act.AWAIT_MATCH:
            message = f"updated, but {listed(found.survivors)} still differs; looking again"
            return look.outwait("differs_since", message) or Next.SETTLED
        case Act.UPDATE:
            return await _update(found) or Next.OBSERVE
        case Act.FINISH:
            return await _finish(found)
    return await _act(act, look)


async def _act(act: Act, look: Look) -> Result:
    keeper = look.keeper
    match act:
        case Act.CREATE:
            return await _create(look) or Next.OBSERVE
        case Act.TAKE_NAME:
            keeper.take_new_name()
        case Act.RESET:
            keeper.note(seen=False, applied=None)
        case Act.REPLACE:
            keeper.turn_to_new_thing()
        case Act.REMAKE | Act.START_OVER:
            keeper.start_anew()
        case Act.MAKE_ANOTHER:
            keeper.make_another()
        case _:
            raise ValueError(act)
    if act not in (Act.TAKE_NAME, Act.RESET):
        keeper.verdict = None  # it was about the thing that the step had
    return Next.OBSERVE


async def _create(look: Look) -> Report | None:
    """Make the next call of the create. None if it is done."""
    keeper, thing = look.keeper, look.keeper.thing
    look.claim()
    may_be_renamed = keeper.has_chosen_id and not (keeper.record.is_own_step or keeper.record.incarnation)
    if may_be_renamed and (
        twin := await look.trail.twin_of(keeper.slot, look.fingerprint, keeper.fingerprint_at)
    ):
        return renamed_conflict(look.visit.owner, keeper.slot, twin, "--retry (create another)")
    if report := await take_hold(look, is_present=False, will_write=True):
        return report
    changes, part = keeper.resource.create(look.declared, look.context.connection), thing.next_part or 0
    if part >= len(changes):
        keeper.note(next_part=None)
        return None
    look.trail.claims.claim_secret_keys(keeper.slot, changes[part].secret_outputs)
    keeper.note(target=look.target)
    keeper.record = keeper.record.but(creation=await creation_of(look))
    await keeper.record_farewell(look.spec, look.scope, creating=True)
    intent = Intent(
        members=list(look.members),
        # A secret that changes between the parts must still be sent by an update.
        stamp=thing.stamp if part else look.stamp,
        next_part=part + 1 if part + 1 < len(changes) else None,
    )
    return await look.change(changes[part], "create", intent)


def _forget_refused_create(look: Look) -> None:
    """It did not make this thing, and would take a `--done` for word that it did."""
    keeper, run = look.keeper, look.keeper.record.run
    if run and run.purpose == "create" and keeper.thing.next_part is None and runs.was_refused_outright(run):
        # A new round, since a target may replay its refusal.
        keeper.record = keeper.record.but(run=None, round=keeper.record.round + 1)
        look.visit.journal.put(look.visit.journal[keeper.slot].but(run=None, round=keeper.record.round))


def _inherit(look: Look) -> None:
    """A step under a new name or item key is bound by what is known of its thing."""
    keeper = look.keeper
    for old in () if keeper.thing.members else look.trail.vanished.values():
        if old.thing and look.is_of(old.thing) and set(old.thing.members) == set(look.members):
            keeper.record = keeper.record.but(creation=old.creation)
            keeper.note(is_untouched=old.thing.is_untouched)


async def _record(found: Found) -> None:
    look, keeper, present = found.look, found.look.keeper, found.present
    if keeper.thing.target != look.target:
        # What answers to this name at another target may be someone else's.
        keeper.note(target=look.target, made=[], found=keeper.thing.members, stamp=None)
    if found.strangers:
        keeper.has_adopted = True
        keeper.note(is_untouched=not keeper.may_adopt)
        what = named(found.strangers)
        message = f"step {label(keeper.slot)}: {what} was already there, and is now kept as declared"
        await look.visit.announce("Normal", "Adopted", look.visit.clean(message))
    # An edit that an update is to carry out is recorded once that has been sent.
    then, now = keeper.record.creation, found.creation
    if then is None or not calls_for_update(then, now):
        keeper.record = keeper.record.but(creation=now)
    elif keeper.verdict == "done":
        keeper.record = keeper.record.but(creation=now.but(upkeep=then.upkeep, replaced=then.replaced))
    missing = set(present.missing)
    thing = records.adopting(keeper.thing, (member for member in look.members if member not in missing))
    keeper.record = keeper.record.but(thing=thing.but(ref=present.ref, seen=True, missing_since=None))
    keeper.arrive()
    await keeper.record_farewell(look.spec, look.scope)
    if keeper.turn.step.undo:
        # The Operation may fail before the thing is ready, and its undo will want to know which it is.
        keeper.note(early_outputs=(await _outputs(found)).outputs)
    keeper.save()


async def _update(found: Found) -> Report | None:
    """None if it is done."""
    look, present, fields, is_drift = found.look, found.present, found.fields, found.is_drift
    assert found.update is not None
    if report := await take_hold(look, is_present=True, will_write=True):
        return report
    await look.keeper.record_farewell(look.spec, look.scope, creating=bool(present.missing))
    intent = Intent(members=list(present.missing), fields=fields, stamp=look.stamp)
    diff = [*present.diff, *(Difference(member, "present", "absent") for member in present.missing)]
    report = await look.change(found.update, "update", intent, diff)
    if report is None and is_drift and fields:
        await look.announce_repair(f"{listed(fields)} had drifted")
    if report and report.proposal:
        return replace(report, outputs=await _outputs_despite_update(found))
    return report


async def _outputs(found: Found, secret_outputs: JsonObject | None = None) -> Kept:
    look, present = found.look, found.present
    wanted = keeping.Wanted(look.context.judge, look.keeper.turn.step.outputs, secret_outputs, present.ref)
    return await keeping.keep(look.visit, wanted, present.answer)


async def _outputs_despite_update(found: Found) -> JsonObject | None:
    """For a plan: the outputs, unless one of them mentions a field that is about to change."""
    expressions = str(list(found.look.keeper.turn.step.outputs.values()))
    if any(field.rpartition(".")[2] in expressions for field in found.fields):
        return None
    kept = await _outputs(found)
    return None if kept.problem else kept.outputs


async def _finish(found: Found) -> Report:
    look, visit, keeper = found.look, found.look.visit, found.look.keeper
    keeper.note(applied=look.fingerprint, matched=True, stamp=look.stamp, tried=[], differs_since=None)
    keeper.record = keeper.record.but(run=None, creation=found.creation)
    keeper.save()
    if found.present.not_ready:
        until = visit.now + visit.patient_delay(_READY_RECHECK_SECONDS)
        return look.waiting(f"not ready: {found.present.not_ready}", until)
    secret_outputs = await keeper.turn.render_secret_outputs(look.scope)
    if secret_outputs:
        await keeping.check_secret_is_ours(visit, secret_outputs.name)
    kept = await _outputs(found, secret_outputs.wire() if secret_outputs else None)
    if kept.problem:
        return Report(keeper.slot, State.DONE, f"in place, but {kept.problem}", Phase.INVALID)
    keeper.record = keeper.record.but(outputs=kept.outputs)
    keeper.save()
    return keeper.finished()


def drop_moot_create(look: Look) -> None:
    """An earlier try at creating it would take a person's answer for its own."""
    if (stored := look.visit.journal[look.keeper.slot]).run:
        look.visit.journal.put(stored.but(run=None))
