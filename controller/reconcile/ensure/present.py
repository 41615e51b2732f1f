"""What to do when the thing is there. None asks for another look."""

from collections.abc import Sequence
from dataclasses import replace

from controller.actions.protocol import Difference, Present
from controller.api.base import JsonObject
from controller.api.canonical import same
from controller.api.problems import Invalid
from controller.api.receipt import Creation, Intent, Kept, Record
from controller.api.status import Phase, State
from controller.engine import records, runs
from controller.reconcile import keeping, shown_once
from controller.reconcile.ensure import adoption
from controller.reconcile.ensure.absent import create
from controller.reconcile.ensure.creation import calls_for_update, creation_of, too_late
from controller.reconcile.ensure.holding import take_hold
from controller.reconcile.ensure.look import Look
from controller.reconcile.reports import Report, advice, label, listed

_READY_RECHECK_SECONDS = 2.0
_NAMESAKE = "where something different has the same id"
_SAME_OR_ANOTHER = "--done (it is the same one) | --retry (it is another)"


async def when_present(look: Look, present: Present) -> Report | None:
    keeper, owner = look.keeper, look.visit.owner
    if look.visit.access.redactor.leaks(present.ref):
        raise Invalid("the thing's id holds a secret value, so it cannot be stored")
    if not same((present.ref or {}).get("id"), keeper.thing.id):
        _follow_other_id(look, present)
        return None
    if keeper.new_name:
        return _same_id_under_new_name(look, present)
    if _may_be_a_stranger(look, present) and keeper.verdict != "done":
        return _same_id_at_new_target(look)
    if twin := _vanished_step_that_may_have_it(look, present):
        return _may_be_renamed(look, twin)
    look.claim()
    _forget_refused_create(look)
    adoption.inherit(look)
    found, creation = adoption.strangers(look, present), await creation_of(look)
    if report := (
        await take_hold(look, is_present=True)
        or adoption.hindrance(look, present, found, creation)
        or await too_late(look, creation)
    ):
        return report
    await _take_in(look, present, found, creation)
    await keeper.record_farewell(look.spec, look.scope)
    if keeper.turn.step.undo:
        # The Operation may fail before the thing is ready, and its undo will want to know which it is.
        keeper.note(early_outputs=(await _outputs(look, present)).outputs)
    keeper.save()
    if keeper.thing.next_part is not None:
        return await create(look)
    if problem := keeper.thing.problem:
        message = f"made, but {problem}. To go on: {advice(owner, keeper.slot, '--done')}"
        return Report(keeper.slot, State.DONE, message, Phase.INVALID)
    # With no Connection, the Secret is itself the thing, and has just been observed.
    if flaw := await shown_once.flaw_of(
        look.visit,
        keeper.resource.shown_once(look.spec) if look.context.connection else None,
        look.scope,
        keeper.thing.started_at,
        is_vouched_for=keeper.verdict == "done" and not keeper.has_adopted,
    ):
        return _without_its_secret(look, flaw)
    return await _compare(look, present, creation)


def _forget_refused_create(look: Look) -> None:
    """It did not make this thing, and would take a `--done` for word that it did."""
    keeper, run = look.keeper, look.keeper.record.run
    if run and run.purpose == "create" and keeper.thing.next_part is None and runs.was_refused_outright(run):
        # A new round, since a target may replay its refusal.
        keeper.record = keeper.record.but(run=None, round=keeper.record.round + 1)
        look.visit.journal.put(look.visit.journal[keeper.slot].but(run=None, round=keeper.record.round))


def _without_its_secret(look: Look, flaw: str) -> Report | None:
    if look.keeper.verdict != "retry":
        return look.asking(
            f"{flaw}, and only a create shows the value",
            "--done (you have put it there) | --retry (create another, and leave this one to deletionPolicy)",
        )
    look.keeper.verdict = None
    look.keeper.make_another()
    return None


def _follow_other_id(look: Look, present: Present) -> None:
    keeper, run = look.keeper, look.keeper.record.run
    moved_by_us = run is not None and run.purpose == "update" and run.doubt_until is not None
    if keeper.new_name:
        keeper.turn_to_new_thing()
    elif keeper.thing.id is None or moved_by_us or not keeper.thing.seen:
        keeper.note(ref=present.ref)
    else:
        keeper.start_anew()


def _same_id_under_new_name(look: Look, present: Present) -> Report | None:
    """A new version of an API serves the same thing; another project may only have the same number."""
    keeper = look.keeper
    if keeper.verdict == "retry":
        keeper.verdict = None
        keeper.turn_to_new_thing()
    elif keeper.verdict == "done" or not present.diff:
        keeper.take_new_name()
    else:
        return look.asking(f"the step now names another place, {_NAMESAKE}", _SAME_OR_ANOTHER)
    return None


def _may_be_a_stranger(look: Look, present: Present) -> bool:
    """Staging and production both have a customer 7."""
    thing = look.keeper.thing
    is_known = look.keeper.has_chosen_id and bool(thing.members)
    return is_known and thing.target != look.target and bool(present.diff)


def _same_id_at_new_target(look: Look) -> Report | None:
    if look.keeper.verdict != "retry":
        return look.asking(f"the Connection now points elsewhere, {_NAMESAKE}", _SAME_OR_ANOTHER)
    look.keeper.verdict = None
    look.keeper.start_anew()
    return None


def _vanished_step_that_may_have_it(look: Look, present: Present) -> Record | None:
    """Two paths or table names can lead to one thing, which the old step's deletion would take away."""
    record, thing = look.keeper.record, look.keeper.thing
    is_vouched_for = record.is_own_step or look.keeper.verdict == "retry"
    if thing.seen or thing.members or is_vouched_for or thing.connection is None:
        return None
    found = set(look.members).difference(present.missing)
    for old in look.trail.vanished.values():
        theirs = old.thing
        if (
            theirs
            and theirs.needs_cleanup
            and old.step != record.step
            and (old.item, old.action, theirs.target) == (record.item, record.action, look.target)
            and not theirs.is_named_by(thing.identity, thing.aliases)
            and not records.ids_differ(theirs, thing)
            and records.spelled_like(records.deletable(theirs), found)
        ):
            return old
    return None


def _may_be_renamed(look: Look, twin: Record) -> Report:
    if (stored := look.visit.journal[look.keeper.slot]).run:
        # An earlier try at creating it is moot, and would take the answer for its own.
        look.visit.journal.put(stored.but(run=None))
    return look.asking(
        f"what it finds may be what step {label(twin.slot)} had, which is about to be deleted. "
        f"If it is the same step, set renamedFrom: {twin.step}, or",
        "--retry (it is another)",
    )


async def _take_in(look: Look, present: Present, found: list[str], creation: Creation) -> None:
    keeper = look.keeper
    if keeper.thing.target != look.target:
        # What answers to this name at another target may be someone else's.
        keeper.note(target=look.target, made=[], found=keeper.thing.members, stamp=None)
    if found:
        keeper.has_adopted = True
        keeper.note(is_untouched=not adoption.is_consented(look))
        what = listed([member for member in found if member]) or "it"
        message = f"step {label(keeper.slot)}: {what} was already there, and is now kept as declared"
        await look.visit.announce("Normal", "Adopted", look.visit.clean(message))
    # An edit that an update is to carry out is recorded once that has been sent.
    if not calls_for_update(keeper.record.creation, creation):
        keeper.record = keeper.record.but(creation=creation)
    missing = set(present.missing)
    thing = records.adopting(keeper.thing, (member for member in look.members if member not in missing))
    keeper.record = keeper.record.but(thing=thing.but(ref=present.ref, seen=True, missing_since=None))
    keeper.arrive()


async def _compare(look: Look, present: Present, creation: Creation) -> Report | None:
    keeper, thing = look.keeper, look.keeper.thing
    unedited = thing.applied == look.fingerprint
    is_drift = unedited and thing.matched
    if is_drift and keeper.ensure.on_drift == "Ignore":
        present = replace(present, diff=())
    gone = sorted(set(present.missing) & set(thing.members))
    if gone and keeper.ensure.on_missing == "Stall" and keeper.verdict != "retry":
        return look.stalled(f"gone: {listed(gone)}. Put them back, or to have new ones made", "--retry")

    fields = [difference.field for difference in present.diff] + list(present.missing)
    has_new_upkeep = not unedited and calls_for_update(keeper.record.creation, creation)
    if look.stamp in (None, thing.stamp) and not has_new_upkeep:
        if not fields:
            return await _in_sync(look, present, creation)
        if unedited and (survivors := sorted(set(fields) & set(thing.tried))):
            return _survived(look, listed(survivors))
    change = keeper.resource.update(look.spec, present)
    if change is None and fields:
        return look.stalled(f"{listed(fields)} differs, and the step has no update. Mend it, then", "--retry")
    if change is None:
        return await _in_sync(look, present, creation)
    if report := await take_hold(look, is_present=True, will_write=True):
        return report
    if thing.is_untouched and (report := adoption.harm_of(look, change)):
        return report

    await keeper.record_farewell(look.spec, look.scope, creating=bool(present.missing))
    intent = Intent(members=list(present.missing), fields=fields, stamp=look.stamp)
    diff = [*present.diff, *(Difference(member, "present", "absent") for member in present.missing)]
    report = await look.change(change, "update", intent, diff)
    if report is None and is_drift and fields:
        await look.announce_repair(f"{listed(fields)} had drifted")
    if report and report.proposal:
        return replace(report, outputs=await _outputs_despite_update(look, present, fields))
    return report


def _survived(look: Look, fields: str) -> Report:
    return look.outwait(
        "differs_since", f"updated, but {fields} still differs; looking again"
    ) or look.stalled(
        f"{fields} still differs after an update, so no more are sent. "
        "Declare the value as the target keeps it, have the field ignored, or",
        "--retry",
    )


async def _outputs(look: Look, present: Present, secret_outputs: JsonObject | None = None) -> Kept:
    wanted = keeping.Wanted(look.context.judge, look.keeper.turn.step.outputs, secret_outputs, present.ref)
    return await keeping.keep(look.visit, wanted, present.answer)


async def _outputs_despite_update(look: Look, present: Present, fields: Sequence[str]) -> JsonObject | None:
    """For a plan: the outputs, unless one of them mentions a field that is about to change."""
    expressions = str(list(look.keeper.turn.step.outputs.values()))
    if any(field.rpartition(".")[2] in expressions for field in fields):
        return None
    kept = await _outputs(look, present)
    return None if kept.problem else kept.outputs


async def _in_sync(look: Look, present: Present, creation: Creation) -> Report:
    visit, keeper = look.visit, look.keeper
    keeper.note(applied=look.fingerprint, matched=True, stamp=look.stamp, tried=[], differs_since=None)
    keeper.record = keeper.record.but(run=None, creation=creation)
    keeper.save()
    if present.not_ready:
        until = visit.now + visit.patient_delay(_READY_RECHECK_SECONDS)
        return look.waiting(f"not ready: {present.not_ready}", until)
    secret_outputs = await keeper.turn.render_secret_outputs(look.scope)
    if secret_outputs:
        await keeping.check_secret_is_ours(visit, secret_outputs.name)
    kept = await _outputs(look, present, secret_outputs.wire() if secret_outputs else None)
    if kept.problem:
        return Report(keeper.slot, State.DONE, f"in place, but {kept.problem}", Phase.INVALID)
    keeper.record = keeper.record.but(outputs=kept.outputs)
    keeper.save()
    return keeper.finished()
