"""What to do when the thing is not there. None asks for another look."""

from controller.api.receipt import Intent
from controller.engine.outcomes import Absent
from controller.reconcile.ensure.creation import creation_of
from controller.reconcile.ensure.holding import take_hold
from controller.reconcile.ensure.look import Look
from controller.reconcile.reports import Report, renamed_conflict


async def when_absent(look: Look, absent: Absent) -> Report | None:
    keeper, thing = look.keeper, look.keeper.thing
    if keeper.new_name:
        if keeper.new_name.birthplace == thing.birthplace and keeper.verdict != "retry":
            return look.asking(
                f"id {thing.id} is not at the new path, though it would be created in the same place. "
                "Correct the path, or",
                "--retry (create another)",
            )
        keeper.verdict = None
        keeper.turn_to_new_thing()
        return None
    if thing.seen and not thing.members:
        # It had no rows, so none has gone.
        keeper.note(seen=False, applied=None)
        return await create(look)
    if not thing.seen and (thing.applied is None or thing.next_part is not None):
        return await create(look)
    if keeper.verdict != "retry" and (hindrance := _hindrance_to_remaking(look, absent)):
        return hindrance
    keeper.verdict = None
    if thing.seen:
        await look.announce_repair("it was gone, so it is made again")
    keeper.start_anew()
    return None


def _hindrance_to_remaking(look: Look, absent: Absent) -> Report | None:
    thing, resource = look.keeper.thing, look.keeper.resource
    # A Failed step would end an Operation, and with it the chance to answer.
    stall = look.asking if look.visit.owner.kind == "Operation" else look.stalled
    if not thing.seen:
        cause = thing.problem or absent.evidence or "it is not there"
        return look.outwait("missing_since", f"created, but {cause}; looking again") or stall(
            f"it was created, but cannot be read back ({cause}), so it is not created again. "
            "Correct the step, or",
            "--done --output id=ID (it is there) | --retry (create another)",
        )
    if resource.holds_state and thing.target != look.target:
        return stall(
            "the Connection now points elsewhere, and the thing is not there. Point it back, or",
            "--retry (create it there)",
        )
    if look.keeper.ensure.on_missing == "Stall" or not resource.remakes_unasked:
        return stall("it is gone. Put it back, or to have a new one made", "--retry")
    return look.outwait("missing_since", "it seems to be gone; making sure") if resource.holds_state else None


async def create(look: Look) -> Report | None:
    """Make the next call of the create."""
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
