"""`replacePer`: a new thing for each new value, and then the end of the old one.

The order is what keeps a working credential in the Secret:

1. The old thing moves to a record of its own, with its deletion recorded but not yet allowed.
2. The step makes the new thing like a first one, except that its lookup passes over the old.
3. Once that is ready and its secrets are stored, the deletion is allowed, whatever the policy.
4. The Stack deletes it with all else that no step names, and so only after every later step has finished.
"""

from controller.api.base import Json
from controller.api.changes import MOST_REMEMBERED, Rotation, short_hash
from controller.api.http import ANSWER_WAS_LOST, HttpResource
from controller.api.receipt import Record
from controller.engine import records
from controller.engine.keys import per_label
from controller.expressions.selections import UNKNOWN
from controller.expressions.templates import may_read_secret, selections_of
from controller.program.compiled import CompiledStep
from controller.program.instances import instances_of, with_later_steps_unknown
from controller.reconcile.context import PassContext
from controller.reconcile.reports import label
from controller.reconcile.steps.cycle import Cycle
from controller.reconcile.steps.tracker import Tracker

# A target that makes each thing and never answers must not be asked for ever.
_MOST_OUTGOING = 3


def value_of(cycle: Cycle) -> str | None:
    """A hash of `replacePer`. An Operation's step has one thing, and deletes nothing."""
    spec = cycle.declared.spec
    if not isinstance(spec, HttpResource) or spec.replace_per is None or cycle.ctx.owner.kind != "Stack":
        return None
    return short_hash(spec.replace_per)


def _of(record: Record) -> Rotation:
    return record.rotation or Rotation()


def is_due(cycle: Cycle) -> bool:
    thing, rotation, value = cycle.tracker.thing, _of(cycle.tracker.record), value_of(cycle)
    if value is None or thing.id is None or not thing.members:
        return False
    is_useless = bool(thing.problem) and ANSWER_WAS_LOST in (thing.ref or {})
    return value not in rotation.values or (is_useless and len(rotation.outgoing) < _MOST_OUTGOING)


def note_value(cycle: Cycle) -> None:
    """The thing that is being made or adopted stands for the present value."""
    tracker, rotation, value = cycle.tracker, _of(cycle.tracker.record), value_of(cycle)
    if value is not None and value not in rotation.values:
        values = [*rotation.values, value][-MOST_REMEMBERED:]
        tracker.record = tracker.record.replace(rotation=rotation.replace(values=values))


async def begin(cycle: Cycle, *, is_present: bool) -> None:
    ctx, tracker, value = cycle.ctx, cycle.tracker, value_of(cycle)
    tracker.note(replacement="Begun", seen=True)
    await tracker.record_delete_call(cycle.described, cycle.scope)
    before, rotation = tracker.record, _of(tracker.record)
    rotation = rotation.replace(values=[each for each in rotation.values if each != value])
    old = records.retired(before, tracker.thing, ctx.services.new_id()).replace(
        creation=before.creation, rotation=rotation, incarnation=before.incarnation, remakes=before.remakes
    )
    ctx.journal.put(old)
    ids = rotation.replaced_ids
    if is_present and cycle.declared.natural_key:
        # The first may have been adopted, and then it is never deleted.
        ids = [*ids[:1], *ids[1:][2 - MOST_REMEMBERED :], short_hash(str(tracker.thing.id))]
    tracker.start_anew()
    tracker.record = tracker.record.replace(
        rotation=rotation.replace(replaced_ids=ids, outgoing=[*rotation.outgoing, old.per]),
        # A remake stalls the later `once` steps, and so keeps the old thing. Most have no part in this.
        remakes=tracker.record.remakes if await one_time_user(cycle) else before.remakes,
    )
    tracker.save()


async def _secret_keys(cycle: Cycle) -> set[tuple[str, str]]:
    stored = (cycle.described.shown_once, await cycle.tracker.instance.render_secret_outputs(cycle.scope))
    return {(each.name, key) for each in stored if each for key in each.data}


async def one_time_user(cycle: Cycle) -> str | None:
    """A later step that may have sent the old secret where it will never send the new."""
    keys = await _secret_keys(cycle)
    for later in cycle.ctx.program.steps[cycle.tracker.instance.position + 1 :]:
        once = later.step.once
        if (
            once
            and once.on_change == "Conflict"
            and any(may_read_secret(once, *key) for key in keys)
            and any(map(records.is_finished, cycle.ctx.journal.of_step(later.step.name)))
            and not await _will_run_again(cycle, later, once.per)
        ):
            return later.step.name
    return None


async def sent_it_at_creation(cycle: Cycle) -> str | None:
    """A step whose thing got the old secret with its create, and has no update that would send the new."""
    keys = {"/".join(key) for key in await _secret_keys(cycle)}
    users = (each for each in cycle.ctx.journal if each.creation and records.held_members(each))
    return next((each.step for each in users if each.creation and keys & each.creation.secrets.keys()), None)


async def _will_run_again(cycle: Cycle, later: CompiledStep, per: Json) -> bool:
    """Whether its `per` takes a new value with this rotation. If that cannot be told, it does not."""
    ctx, own = cycle.ctx, cycle.tracker.instance
    if any(selection[:2] == ("steps", own.step.name) for selection in selections_of(per)):
        return True
    scope = with_later_steps_unknown(own.scope, ctx.program)
    for instance in await instances_of(ctx.services.templates, later, scope):
        if per is None or (value := await ctx.services.templates.value(per, instance.scope)) is UNKNOWN:
            return False
        is_own_item = None in (own.item, instance.item) or own.item == instance.item
        if is_own_item and records.is_finished(ctx.journal[instance.step_id._replace(per=per_label(value))]):
            return False
    return per is not None


def call_off_if_reverted(cycle: Cycle) -> bool:
    """Reverting the edit is the way out of a rotation that the target refuses."""
    tracker = cycle.tracker
    outgoing = [] if tracker.thing.members else tracker.outgoing
    if not outgoing or value_of(cycle) not in (None, *_of(outgoing[-1]).values):
        return False
    old = outgoing[-1]
    assert old.thing is not None
    cycle.ctx.journal.drop(old.step_id)
    tracker.record = records.next_round(tracker.record).replace(
        thing=old.thing.replace(replacement=None),
        creation=old.creation,
        rotation=old.rotation,
        incarnation=old.incarnation,
        remakes=old.remakes,
    )
    tracker.save()
    return True


async def complete(ctx: PassContext, tracker: Tracker) -> None:
    """The new thing is in place, so the old ones may go."""
    for old in tracker.outgoing:
        assert old.thing is not None
        thing = old.thing.replace(replacement="Done")
        ctx.journal.put(old.replace(thing=thing, creation=None, rotation=None))
        if not records.deletable(thing):
            message = f"step {label(tracker.step_id)}: id {thing.id} was adopted, so it is replaced but stays"
            await ctx.recorder.announce("Warning", "NotDeleted", message)
    if (rotation := _of(tracker.record)).outgoing:
        tracker.record = tracker.record.replace(rotation=rotation.replace(outgoing=[]))


async def foresee(cycle: Cycle) -> str | None:
    """For a plan that proposes a change: if that is a rotation, what follows from it, and words for it."""
    outgoing = [each.thing for each in cycle.tracker.outgoing if each.thing]
    if not outgoing and not cycle.tracker.updates_by_rotating:
        return None
    cycle.earlier_steps.changing_secrets.update(await _secret_keys(cycle))
    await complete(cycle.ctx, cycle.tracker)
    if not outgoing:
        return None
    old = outgoing[0].replace(replacement="Done")
    fate = "is deleted after the last step" if records.deletable(old) else "was adopted and stays"
    return f"in place of id {old.id}, which {fate}"
