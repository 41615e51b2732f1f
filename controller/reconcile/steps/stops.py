"""What an `ensure` step tells a person for each way in which the table can stop it."""

from controller.api.status import Phase, State
from controller.engine.ensure import Stop
from controller.engine.outcomes import Absent
from controller.reconcile.reports import Report, advice, label, listed
from controller.reconcile.steps import rotation
from controller.reconcile.steps.cycle import RECHECK_SECONDS, Cycle
from controller.reconcile.steps.facts import Found

_ADOPT = "--done (adopt it)"
_NAMESAKE = "where something different has the same id"
_SAME_OR_ANOTHER = "--done (it is the same one) | --retry (it is another)"


def why_absent(cycle: Cycle, absent: Absent) -> str:
    return cycle.tracker.thing.problem or absent.evidence or "it is not there"


def stop_for_missing(stop: Stop, cycle: Cycle, absent: Absent) -> Report:
    # A Failed step would end an Operation, and with it the chance to answer.
    stall = cycle.asking if cycle.ctx.owner.kind == "Operation" else cycle.stalled
    match stop:
        case Stop.PATH_MAY_BE_MISTYPED:
            return cycle.asking(
                f"id {cycle.tracker.thing.id} is not at the new path, though it would be created in the same "
                "place. Correct the path, or",
                "--retry (create another)",
            )
        case Stop.NEVER_READ_BACK:
            return stall(
                f"it was created, but cannot be read back ({why_absent(cycle, absent)}), so it is not "
                "created again. Correct the step, or",
                "--done --output id=ID (it is there) | --retry (create another)",
            )
        case Stop.NOT_AT_NEW_TARGET:
            return stall(
                "the Connection now points elsewhere, and the thing is not there. Point it back, or",
                "--retry (create it there)",
            )
        case Stop.GONE:
            return stall("it is gone. Put it back, or to have a new one made", "--retry")
    raise ValueError(stop)


def stop_for_found(stop: Stop, found: Found) -> Report:
    cycle, tracker = found.cycle, found.cycle.tracker
    match stop:
        case Stop.ANSWER_NOT_KEPT:
            fix = advice(cycle.ctx.owner, tracker.step_id, "--done")
            message = f"made, but {tracker.thing.problem}. To go on: {fix}"
            return Report(tracker.step_id, State.DONE, message, Phase.INVALID)
        case Stop.OBSTACLE:
            return _obstructed(found)
        case Stop.ROWS_GONE:
            return cycle.stalled(
                f"gone: {listed(found.gone_rows)}. Put them back, or to have new ones made", "--retry"
            )
        case Stop.STILL_DIFFERS:
            fixes = filter(None, map(found.present.fixes.get, found.survivors))
            fix = next(fixes, "Declare the value as the target keeps it, have the field ignored")
            return cycle.stalled(
                f"{listed(found.survivors)} still differs after an update, so no more are sent. {fix}, or",
                "--retry",
            )
        case Stop.CANNOT_UPDATE:
            return cycle.stalled(
                f"{listed(found.fields)} differs, and the step has no update. Mend it, then", "--retry"
            )
    return cycle.asking(*_question(stop, found))


def _obstructed(found: Found) -> Report:
    ctx, step_id, obstacle = found.cycle.ctx, found.cycle.tracker.step_id, found.present.obstacle
    assert obstacle is not None
    message = ctx.secrecy.clean(obstacle.message)
    if options := " | ".join(f"--{verdict} ({meaning})" for verdict, meaning in obstacle.choices.items()):
        message += f": {advice(ctx.owner, step_id, options)}"
    state = {Phase.IN_DOUBT: State.IN_DOUBT, Phase.CONFLICT: State.CONFLICT}.get(
        obstacle.phase, State.PENDING
    )
    # It may be cleared at the target, where no watch reaches.
    return Report(step_id, state, message, obstacle.phase, ctx.recheck_at(RECHECK_SECONDS))


def _question(stop: Stop, found: Found) -> tuple[str, str]:
    match stop:
        case Stop.NAMESAKE_AT_NEW_PATH:
            return f"the step now names another place, {_NAMESAKE}", _SAME_OR_ANOTHER
        case Stop.NAMESAKE_AT_NEW_TARGET:
            return f"the Connection now points elsewhere, {_NAMESAKE}", _SAME_OR_ANOTHER
        case Stop.MAY_BE_RENAMED if old := found.removed_step:
            return (
                f"what it finds may be what step {label(old.step_id)} had, which is about to be deleted. "
                f"If it is the same step, set renamedFrom: {old.step}, or",
                "--retry (it is another)",
            )
        case Stop.ALREADY_THERE if found.cycle.tracker.has_lent_connection:
            return (
                f"{named(found.strangers)} is already there, and a lent Connection adopts only if the "
                "Template says onExisting: Adopt. Name another thing, or ask the Template's owners to run",
                _ADOPT,
            )
        case Stop.ALREADY_THERE:
            return (
                f"{named(found.strangers)} is already there, and onExisting is Stall. Remove it, or",
                _ADOPT,
            )
        case Stop.SECRET_MAY_DIFFER:
            secrets = listed(sorted(found.creation.secrets))
            return (
                f"it is already there, and only a create would send it {secrets}, "
                "so it may have another secret. Name another thing, set onExisting: Adopt, or",
                _ADOPT,
            )
        case Stop.WOULD_HARM:
            whose = f"it was not made by this {found.cycle.ctx.owner.kind}, so nothing was sent"
            return f"{whose}: {_harm(found)}, or", _ADOPT
        case Stop.EDIT_TOO_LATE:
            return (
                f"{found.late_edit} that applies only when the thing is created, and it is there already, so "
                "nothing was sent. Revert that, give the step an update that makes the change, or",
                "--done (it is as it should be)",
            )
        case Stop.SECRET_FLAWED:
            fate = "delete this one" if rotation.value_of(found.cycle) else "leave this one to deletionPolicy"
            return (
                f"{found.secret_flaw}, and only a create shows the value",
                f"--done (it is there now) | --retry (create another, and {fate})",
            )
    raise ValueError(stop)


def _harm(found: Found) -> str:
    assert found.update is not None
    if found.update.harm:
        return f"the update would {found.update.harm}. Declare it as it is, set onExisting: Adopt"
    if found.update.overwrites_secret:
        return (
            "the update would overwrite a secret value, which may lock out whoever uses it. "
            "Name another thing, set onExisting: Adopt"
        )
    return (
        f"the PUT would drop {listed(found.update.drops)}. Set update.merge to true to keep what is not "
        "declared or to false to drop it"
    )


def named(members: list[str]) -> str:
    return listed([member for member in members if member]) or "it"
