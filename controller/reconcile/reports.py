"""What a pass finds out about each step, and about the owner as a whole."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from controller.actions.protocol import Difference
from controller.api.base import Json, JsonObject, timestamp
from controller.api.names import Owner, step_label
from controller.api.receipt import Record, StepId
from controller.api.status import Guard, Phase, State
from controller.api.wording import first_few
from controller.engine import records
from controller.engine.events import Wait

ProposedAction = Literal["run", "create", "update", "adopt", "delete", "unknown", "wait"]

_MOST_NAMED = 10


@dataclass(frozen=True, slots=True)
class Proposal:
    """What a read-only pass would have done."""

    verb: ProposedAction
    guard: Guard | None = None
    call: Json = None
    diff: Sequence[Difference] = ()


@dataclass(frozen=True, slots=True)
class Report:
    """One step, or one item of it."""

    step_id: StepId
    state: State
    message: str | None = None
    stall: Phase | None = None  # set when only a person can move it on
    again_at: float | None = None
    outputs: JsonObject | None = None
    proposal: Proposal | None = None
    question: str | None = None  # while an approval is awaited
    reads: str | None = None  # another owner, as `Kind/name`
    earlier: Sequence["Report"] = ()  # the values of `per` that the step has moved on from unfinished

    @property
    def is_finished(self) -> bool:
        return self.state in (State.DONE, State.SKIPPED) and self.stall is None


# The calls that may have arrived and have no outcome yet, by step and item.
Outstanding = Mapping[tuple[str, str | None], Report]


@dataclass(frozen=True, slots=True)
class StepReport:
    name: str
    reports: Sequence[Report]  # one, or one for each item

    @property
    def is_finished(self) -> bool:
        return all(report.is_finished for report in self.reports)

    @property
    def is_repeated(self) -> bool:
        return len(self.reports) != 1 or self.reports[0].step_id.item is not None


@dataclass(frozen=True, slots=True)
class Summary:
    phase: Phase
    message: str | None = None
    stalled: bool = False
    again_at: float | None = None
    # By step name. Steps that are left out are shown as the Receipt has them.
    steps: Mapping[str, StepReport] = field(default_factory=dict)
    notes: Sequence[Report] = ()  # shown in place of what else is known of their steps or items
    outputs: JsonObject | None = None
    ended_at: float | None = None
    keeps_steps: bool = False  # without a Receipt, the old status is the evidence of the owner's past


def label(step_id: StepId) -> str:
    return step_label(step_id.step, step_id.item)


def listed(names: Sequence[str]) -> str:
    return first_few(names, _MOST_NAMED)


def advice(owner: Owner, step_id: StepId, options: str, command: str = "resolve") -> str:
    # Brackets and most other characters of an item's key mean something to a shell.
    step = shlex.quote(label(step_id))
    return f"fixpoint {command} {owner.kind.lower()}/{owner.name} {step} -n {owner.namespace} {options}"


def until_stray_lands(until: float) -> str:
    return f"waiting until {timestamp(until)} for an unanswered call to land"


def of_run(
    owner: Owner, record: Record, direction: records.Direction = "run", wait: Wait | None = None
) -> Report:
    """The report for a step whose run is all there is to say."""
    step_id, run = record.step_id, records.run_of(record, direction)
    if run is None:
        return Report(step_id, State.PENDING)
    news = (wait.message if wait else None) or run.message
    if news and run.purpose != "once":
        news = f"{run.purpose}: {news}"
    match run.state:
        case State.DONE if run.captured.problem:
            fix = advice(owner, step_id, "--done [--output NAME=VALUE]")
            message = f"done, but {run.captured.problem}. To go on: {fix}"
            return Report(step_id, State.DONE, message, Phase.INVALID, outputs=run.captured.outputs)
        case State.DONE:
            return Report(step_id, State.DONE, outputs=run.captured.outputs)
        case State.IN_DOUBT:
            fix = advice(owner, step_id, "--done | --retry | --fail")
            message = f"{news}. Check at the target whether it happened, then: {fix}"
            return Report(step_id, run.state, message, Phase.IN_DOUBT, wait.until if wait else None)
        case State.FAILED:
            return Report(
                step_id, run.state, f"{news}. To try again: {advice(owner, step_id, '--retry')}", Phase.FAILED
            )
        case State.CONFLICT:
            fix = advice(owner, step_id, "--done (keep what was done) | --retry (run this too)")
            return Report(step_id, run.state, f"{news}. Check at the target, then: {fix}", Phase.CONFLICT)
    return Report(step_id, run.state, news, again_at=wait.until if wait else None)


def recorded(owner: Owner, record: Record) -> Report:
    """The report for a step that this pass did not reach."""
    if records.is_undone(record):
        return Report(record.step_id, State.UNDONE, outputs=outputs_of(record))
    if direction := records.outstanding_direction(record):
        return of_run(owner, record, direction)
    if record.outputs is not None:
        return Report(record.step_id, State.DONE, outputs=record.outputs)
    return of_run(owner, record)


def outputs_of(record: Record) -> JsonObject:
    if record.outputs is not None:
        return record.outputs
    if record.thing:
        return record.thing.early_outputs
    return record.run.captured.outputs if record.run else {}


_GRAVITY = [Phase.IN_DOUBT, Phase.CONFLICT, Phase.INVALID, Phase.FAILED]


def gravest(reports: Iterable[Report]) -> Report | None:
    """The unfinished report that most needs attention."""

    def rank(report: Report) -> tuple[int, bool]:
        gravity = _GRAVITY.index(report.stall) if report.stall else len(_GRAVITY)
        return gravity, report.state is not State.STARTED

    return min((report for report in reports if not report.is_finished), key=rank, default=None)


def earliest(*moments: float | None) -> float | None:
    return min((moment for moment in moments if moment is not None), default=None)


def summarise(reports: Sequence[Report], working: Phase, steps: Mapping[str, StepReport]) -> Summary | None:
    """None if all are finished. Undoing and Deleting keep their phase through any stall but doubt."""
    worst = gravest(reports)
    if worst is None:
        return None
    shows_stall = working is Phase.RUNNING or worst.stall is Phase.IN_DOUBT
    return Summary(
        phase=worst.stall if worst.stall and shows_stall else working,
        message=f"step {label(worst.step_id)}: {worst.message or 'in progress'}",
        stalled=worst.stall is not None,
        again_at=earliest(*(report.again_at for report in reports)),
        steps=steps,
    )


def edit_waits(outstanding: Iterable[Report]) -> Summary | None:
    """No edit takes effect while a call is in doubt."""
    reports = list(outstanding)
    held = summarise(reports, Phase.RUNNING, {})
    return held and replace(held, message=f"the edit waits for {held.message}", notes=reports)


def renamed_conflict(owner: Owner, step_id: StepId, twin: Record, options: str) -> Report:
    if twin.step != step_id.step:
        hint = f"set renamedFrom: {twin.step}"
    else:
        hint = "put its key back" if twin.item != step_id.item else "put `per` back as it was"
    message = (
        f"this is what {label(twin.step_id)} has already done, so nothing was sent. "
        f"If it is the same step, {hint}, or: {advice(owner, step_id, options)}"
    )
    return Report(step_id, State.CONFLICT, message, Phase.CONFLICT)
