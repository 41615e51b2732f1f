"""Values of `per` that a step moved on from before it was done for them.

The spec no longer names them, so they run only if a person asks, and then from the call that was recorded.
"""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from controller.api.receipt import Record, Slot
from controller.api.status import Phase, State
from controller.engine import records
from controller.reconcile.reports import Report, advice
from controller.reconcile.trail import Trail
from controller.reconcile.visit import Visit


def _left_undone(visit: Visit, trail: Trail, current: Slot) -> list[Record]:
    slots = trail.unfinished_values.get((current.step, current.item), ())
    return [
        record for slot in slots if slot != current and records.is_left_undone(record := visit.journal[slot])
    ]


async def send_wanted(visit: Visit, trail: Trail, current: Slot) -> Report | None:
    """A report while one that was asked for is under way. It goes before the current value."""
    for record in _left_undone(visit, trail, current):
        if record.is_wanted and (run := record.run) and run.state is State.PENDING and run.call:
            report = await visit.perform(record, "run", run)
            if report.state in (State.PENDING, State.STARTED, State.IN_DOUBT):
                return replace(report, message=f"for the earlier value {record.per}: {report.message}")
    return None


def reports_beside(visit: Visit, trail: Trail, shown: Slot, current: Slot) -> Sequence[Report]:
    return [_report(visit, record) for record in _left_undone(visit, trail, current) if record.slot != shown]


def _report(visit: Visit, record: Record) -> Report:
    assert record.run and record.per
    options = "--done (it was done by hand) | --fail (it is not needed)"
    if record.run.call:
        options = f"--retry (send it as it was recorded) | {options}"
    fix = advice(visit.owner, record.slot, f"--per={shlex.quote(record.per)} {options}")
    message = f"{record.run.message or 'it was not sent'}. Set per back to that value, or: {fix}"
    return Report(record.slot, record.run.state, message, Phase.FAILED)


def summary_of(reports: Iterable[Report]) -> str | None:
    earlier = [each for report in reports for each in report.earlier]
    if not earlier:
        return None
    steps = ", ".join(dict.fromkeys(each.slot.step for each in earlier))
    return f"step {steps}: not done for {len(earlier)} earlier value{'s' * (len(earlier) > 1)} of per"
