"""A `once` step's turn: decide whether its call is new, done, changed or to be tried again.

A step may also have moved on from values of `per` before it was done for them. The spec no longer names
those, so they run only if a person asks, and then from the call that was recorded.
"""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from controller.api.canonical import digest
from controller.api.problems import Waiting, at
from controller.api.receipt import Record, Run, Slot
from controller.api.status import Guard, Phase, State
from controller.api.steps import Once
from controller.engine import keys, records, runs
from controller.engine.events import Vanished
from controller.engine.machine import advance
from controller.engine.outcomes import Absent, Unavailable
from controller.expressions.evaluator import UNKNOWN
from controller.expressions.sealed import effect_fields, has_unknown
from controller.program.turns import Turn
from controller.reconcile import keeping
from controller.reconcile.calls import Target
from controller.reconcile.reports import Proposal, Report, advice, label, of_run, renamed_conflict
from controller.reconcile.steps.trail import Trail
from controller.reconcile.visit import Visit


async def fresh_run(visit: Visit, turn: Turn, record: Record, side: records.Side, started_at: float) -> Run:
    """The step's call or its undo, rendered now and not yet sent."""
    scope, is_undo = turn.scope_at(started_at), side == "undo"
    field = "undo" if is_undo else "once"
    name, sealed = await turn.render_action(field, scope)
    with at(field, name):
        visit.services.actions.effect(name).check(sealed)
    if is_undo:
        is_secret = turn.step.secret_outputs is not None
        call = await keeping.recorded_call(visit, name, sealed, scope, has_secret_answers=is_secret)
    else:
        secret_outputs = await turn.render_secret_outputs(scope)
        call = await keeping.recorded_call(visit, name, sealed, scope, turn.step.outputs, secret_outputs)
    suffix = f"undo {record.undo_round}" if is_undo else ""
    return Run(
        state=State.PENDING,
        purpose="undo" if is_undo else "once",
        key=keys.step_key(visit.services.key_scope, visit.owner, record.slot, record.round, suffix),
        fingerprint=digest({name: effect_fields(sealed)}),
        revision=digest(call.action),
        started_at=started_at,
        call=call,
    )


async def slot_of(visit: Visit, turn: Turn, once: Once) -> Slot | None:
    """None if `per` is not known yet."""
    with at("once", "per"):
        per = await visit.services.templates.value(once.per, turn.scope)
    return None if per is UNKNOWN else turn.slot._replace(per=keys.per_label(per))


async def take_once_turn(visit: Visit, trail: Trail, turn: Turn, once: Once, slot: Slot | None) -> Report:
    if slot is None:
        return Report(turn.slot, State.PENDING, proposal=Proposal("unknown"))
    report = await send_wanted(visit, trail, slot)
    report = report or await _OnceTurn(visit, trail, turn, once, visit.journal[slot]).take()
    return replace(report, earlier=reports_beside(visit, trail, report.slot, slot))


class _OnceTurn:
    def __init__(self, visit: Visit, trail: Trail, turn: Turn, once: Once, record: Record) -> None:
        self._visit = visit
        self._trail = trail
        self._turn = turn
        self._once = once
        self._record = record

    async def take(self) -> Report:
        visit, report = self._visit, await self._take()
        if not report.is_finished or report.proposal:
            return report
        self._record = visit.journal[report.slot]
        assert self._record.run is not None
        scope = self._turn.scope_at(started_at := self._record.run.started_at)
        secret_outputs = await self._turn.render_secret_outputs(scope)
        flaw = await keeping.flaw_of(
            visit,
            secret_outputs,
            scope,
            started_at,
            is_vouched_for=bool(secret_outputs and visit.requests.take(self._record, "done")),
            ignores_edits=self._once.on_change == "Ignore",
        )
        if flaw is None:
            return report
        if visit.requests.take(self._record, "retry"):
            return await self._start_next_round()
        options = "--done (you have put the value there) | --retry (run the step again, for a new one)"
        message = f"done, but {flaw}: {advice(visit.owner, report.slot, options)}"
        return Report(report.slot, State.CONFLICT, message, Phase.CONFLICT)

    async def _take(self) -> Report:
        visit, record, run = self._visit, self._record, self._record.run
        if run and run.state is not State.PENDING and visit.has_fixed_steps:
            return of_run(visit.owner, record)
        fresh = await self._fresh(run.started_at if run else visit.now)
        if run is None:
            return await self._first_time(fresh)
        if self._turn.may_rest_on_unknowns and run.state is not State.PENDING and _is_unknown(fresh):
            return Report(record.slot, run.state, proposal=Proposal("unknown"))
        if run.state is State.DONE:
            return await self._again(run, fresh)
        if run.state is not State.PENDING and run.revision == fresh.revision:
            return of_run(visit.owner, record)
        if run.state is State.FAILED:
            return await self._start_next_round()
        return await self._start(runs.succeeding(run, fresh))

    async def _fresh(self, started_at: float) -> Run:
        return await fresh_run(self._visit, self._turn, self._record, "run", started_at)

    async def _start(self, run: Run) -> Report:
        turn, remakes = self._turn, self._visit.journal.header.remakes
        record = self._record.but(action=turn.step.action_name, position=turn.position, remakes=remakes)
        return await self._visit.perform(record, "run", run)

    async def _start_next_round(self) -> Report:
        self._record = records.next_round(self._record)
        # Staged now, so that a person's decision holds even if the call cannot start yet.
        self._visit.journal.put(self._record)
        return await self._start(await self._fresh(self._visit.now))

    async def _first_time(self, fresh: Run) -> Report:
        visit, record = self._visit, self._record
        twin = None if record.is_own_step else await self._twin(fresh)
        if twin is None or twin.run is None:
            return await self._start(fresh)
        resolution = visit.requests.take(record, "done", "retry")
        if resolution is None:
            return renamed_conflict(
                visit.owner, record.slot, twin, "--done (count it as done) | --retry (run it again)"
            )
        if resolution.verdict == "retry":
            self._record = record.but(is_own_step=True)
            visit.journal.put(self._record)
            return await self._start(fresh)
        return self._accept(twin.run.but(key=fresh.key), fresh)

    async def _twin(self, fresh: Run) -> Record | None:
        async def fingerprint_at(started_at: float) -> str:
            return (await self._fresh(started_at)).fingerprint

        record = self._record
        twin = await self._trail.twin_of(record.slot, fresh.fingerprint, fingerprint_at)
        if twin and (twin.step, twin.item) == (record.step, record.item) and self._trail.remade_since(twin):
            return None  # `per` was added in order to run it for the new thing
        return twin

    async def _again(self, run: Run, fresh: Run) -> Report:
        visit, record = self._visit, self._record
        change = self._change(run, fresh) if self._once.on_change == "Conflict" else None
        if change is None:
            return (
                await self._audited(run, fresh)
                if visit.owner.kind == "Stack"
                else of_run(visit.owner, record)
            )
        resolution = visit.requests.take(record, "done", "retry")
        if resolution is None:
            fix = advice(visit.owner, record.slot, "--done (keep it as it was done) | --retry (run it again)")
            return Report(record.slot, State.CONFLICT, f"{change}: {fix}", Phase.CONFLICT)
        return self._accept(run, fresh) if resolution.verdict == "done" else await self._start_next_round()

    def _change(self, run: Run, fresh: Run) -> str | None:
        if remade := self._trail.remade_since(self._record):
            if remade.thing and not remade.thing.made:
                return (
                    f"step {label(remade.slot)} now names something that was already there, and nothing was "
                    "sent. Check whether this was done for it, then"
                )
            item = "" if remade.item is None else f'["{remade.item}"]'
            return (
                f"step {label(remade.slot)} made its thing anew after this was done, and nothing was sent. "
                f"To run this for each new one set per: ${{steps.{remade.step}{item}.incarnation}}, or"
            )
        if run.fingerprint != fresh.fingerprint:
            return "this was done with other values, so nothing was sent. Revert, set onChange: Ignore, or"
        return None

    def _accept(self, run: Run, fresh: Run) -> Report:
        """Count the step as done in its present form."""
        accepted = run.but(fingerprint=fresh.fingerprint, started_at=fresh.started_at, resolved=True)
        remakes, turn = self._visit.journal.header.remakes, self._turn
        record = self._record.but(
            run=accepted, remakes=remakes, action=turn.step.action_name, position=turn.position
        )
        self._visit.journal.put(record)
        return of_run(self._visit.owner, record)

    async def _audited(self, run: Run, fresh: Run) -> Report:
        """A ledger row vanishes with its effect, as after a failover or a restore of the database."""
        visit, record = self._visit, self._record
        report = of_run(visit.owner, record)
        left_behind = self._once.on_change == "Ignore" and (
            run.fingerprint != fresh.fingerprint or self._trail.remade_since(record)
        )
        if runs.protection_of(run).guard is not Guard.LEDGER or run.resolved or left_behind:
            return report
        assert fresh.call is not None
        try:
            target = await Target.of(visit, fresh.call)
            async with visit.reading(target.context.connection):
                finding = await target.find(run)
        except Waiting as error:
            finding = Unavailable(str(error))
        if isinstance(finding, Unavailable):
            return replace(report, message=f"its ledger row could not be checked: {finding.message}")
        if isinstance(finding, Absent):
            record = record.but(run=advance(run, Vanished(), visit.now)[0])
            visit.journal.put(record)
        return of_run(visit.owner, record)


def _is_unknown(run: Run) -> bool:
    return run.call is not None and has_unknown(run.call.action)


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
