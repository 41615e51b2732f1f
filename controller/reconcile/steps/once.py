"""A `once` step: decide whether its call is new, done, changed or to be tried again.

With `per` it has a record for each value, and may move on from one before it is done. The spec no longer
names that value, so it runs only if a person asks, and then from the call that was recorded. Finished records
of earlier values are archived, so that they do not fill the Receipt. A step that goes back to one gets its
records back before it runs, and so finds that it is done.
"""

import shlex
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from controller.api.canonical import digest
from controller.api.problems import Forbidden, Invalid, Waiting, at, parse
from controller.api.receipt import Archive, Record, Run, StepId
from controller.api.status import Guard, Phase, State
from controller.api.steps import Once, Step
from controller.engine import keys, records, runs
from controller.engine.events import Vanished
from controller.engine.journal import lacking_page
from controller.engine.machine import advance
from controller.engine.outcomes import Absent, Unavailable
from controller.expressions.sealed import effect_fields, has_unknown
from controller.expressions.selections import UNKNOWN, spelled
from controller.program.instances import StepInstance
from controller.reconcile.context import PassContext
from controller.reconcile.reports import Proposal, Report, advice, label, of_run, renamed_conflict
from controller.reconcile.steps import EarlierSteps, Verb

FEWEST_TO_ARCHIVE = 100


async def fresh_run(
    ctx: PassContext, instance: StepInstance, record: Record, direction: records.Direction, started_at: float
) -> Run:
    """The step's call or its undo, rendered now and not yet sent."""
    scope, is_undo = instance.scope_at(started_at), direction == "undo"
    field = "undo" if is_undo else "once"
    name, sealed = await instance.render_action(field, scope)
    with at(field, name):
        ctx.services.actions.effect(name).check(sealed)
    if is_undo:
        is_secret = instance.step.secret_outputs is not None
        call = await ctx.outputs.recorded_call(name, sealed, scope, has_secret_answers=is_secret)
    else:
        secret_outputs = await instance.render_secret_outputs(scope)
        call = await ctx.outputs.recorded_call(name, sealed, scope, instance.step.outputs, secret_outputs)
    suffix = f"undo {record.undo_round}" if is_undo else ""
    return Run(
        state=State.PENDING,
        purpose="undo" if is_undo else "once",
        key=ctx.key_for(record, suffix),
        fingerprint=digest({name: effect_fields(sealed, call.action)}),
        revision=digest(call.action),
        started_at=started_at,
        call=call,
    )


class OnceVerb(Verb):
    def __init__(self, ctx: PassContext, earlier_steps: EarlierSteps, step: Step) -> None:
        super().__init__(ctx, earlier_steps, step)
        assert step.once is not None
        self._once = step.once
        # By item, with `per`: its record, or why that cannot be told. None while `per` is not known.
        self._located: dict[str | None, StepId | Invalid | None] = {}
        # By item: the values of `per` that have been tried and are not done.
        self._tried: dict[str | None, list[StepId]] = {}

    async def locate(self, instances: Sequence[StepInstance]) -> list[StepId]:
        ctx, name = self._ctx, self._step.name
        for record in filter(records.is_left_undone, ctx.journal.of_step(name)):
            self._tried.setdefault(record.item, []).append(record.step_id)
        if self._once.per is None:
            return await super().locate(instances)
        self._located = {instance.item: await self._with_per(instance) for instance in instances}
        step_ids = [found for found in self._located.values() if isinstance(found, StepId)]
        if len(step_ids) == len(instances):
            await _archive_earlier(ctx, name, step_ids)
        await _recall(ctx, name, {step_id.per for step_id in step_ids})
        return step_ids

    async def _with_per(self, instance: StepInstance) -> StepId | Invalid | None:
        try:
            per = await self._ctx.services.templates.value(self._once.per, instance.scope)
        except Invalid as error:
            return error.under("once", "per")
        return None if per is UNKNOWN else instance.step_id._replace(per=keys.per_label(per))

    async def archived_twins(self, new: Sequence[StepId]) -> Sequence[Record]:
        return await _possible_twins(self._ctx, self._step.name, {step_id.per for step_id in new})

    async def run(self, instance: StepInstance) -> Report:
        ctx, current = self._ctx, self._located.get(instance.item, instance.step_id)
        if isinstance(current, Invalid):
            raise current
        if current is None:
            return Report(instance.step_id, State.PENDING, proposal=Proposal("unknown"))
        report = await self._send_wanted(current)
        if report is None:
            report = await _OnceInstance(
                ctx, self._earlier_steps, instance, self._once, ctx.journal[current]
            ).run()
        earlier = [
            _report_earlier(ctx, each)
            for each in self._left_undone(current)
            if each.step_id != report.step_id
        ]
        return replace(report, earlier=earlier) if earlier else report

    def _left_undone(self, current: StepId) -> list[Record]:
        tried = (self._ctx.journal[each] for each in self._tried.get(current.item, ()) if each != current)
        return list(filter(records.is_left_undone, tried))

    async def _send_wanted(self, current: StepId) -> Report | None:
        """A report while an earlier value that was asked for is under way. It goes before the current one."""
        for record in self._left_undone(current):
            if record.is_wanted and (run := record.run) and run.state is State.PENDING and run.call:
                report = await self._ctx.executor.perform(record, "run", run)
                if report.state in (State.PENDING, State.STARTED, State.IN_DOUBT):
                    return replace(report, message=f"for the earlier value {record.per}: {report.message}")
        return None


class _OnceInstance:
    def __init__(
        self,
        ctx: PassContext,
        earlier_steps: EarlierSteps,
        instance: StepInstance,
        once: Once,
        record: Record,
    ) -> None:
        self._ctx = ctx
        self._earlier_steps = earlier_steps
        self._instance = instance
        self._once = once
        self._record = record

    async def run(self) -> Report:
        ctx, report = self._ctx, await self._decide()
        if not report.is_finished or report.proposal or self._instance.step.secret_outputs is None:
            return report
        self._record = ctx.journal[report.step_id]
        assert self._record.run is not None
        scope = self._instance.scope_at(started_at := self._record.run.started_at)
        secret_outputs = await self._instance.render_secret_outputs(scope)
        flaw = await ctx.outputs.flaw_of(
            secret_outputs,
            scope,
            started_at,
            is_vouched_for=bool(ctx.requests.take(self._record, "done")),
            ignores_edits=self._once.on_change == "Ignore",
        )
        if flaw is None:
            return report
        if ctx.requests.take(self._record, "retry"):
            return await self._start_next_round()
        options = "--done (you have put the value there) | --retry (run the step again, for a new one)"
        message = f"done, but {flaw}: {advice(ctx.owner, report.step_id, options)}"
        return Report(report.step_id, State.CONFLICT, message, Phase.CONFLICT)

    async def _decide(self) -> Report:
        ctx, record, run = self._ctx, self._record, self._record.run
        if run and run.state is not State.PENDING and ctx.has_fixed_steps:
            return of_run(ctx.owner, record)
        fresh = await self._fresh(run.started_at if run else ctx.now)
        if run is None:
            return await self._first_time(fresh)
        if self._instance.may_rest_on_unknowns and run.state is not State.PENDING and _is_unknown(fresh):
            return Report(record.step_id, run.state, proposal=Proposal("unknown"))
        if run.state is State.DONE:
            return await self._again(run, fresh)
        if run.state is not State.PENDING and run.revision == fresh.revision:
            return of_run(ctx.owner, record)
        if run.state is State.FAILED:
            return await self._start_next_round()
        return await self._start(runs.succeeding(run, fresh))

    async def _fresh(self, started_at: float) -> Run:
        return await fresh_run(self._ctx, self._instance, self._record, "run", started_at)

    async def _start(self, run: Run) -> Report:
        instance, remakes = self._instance, self._ctx.journal.header.remakes
        record = self._record.replace(
            action=instance.step.action_name, position=instance.position, remakes=remakes
        )
        return await self._ctx.executor.perform(record, "run", run)

    async def _start_next_round(self) -> Report:
        self._record = records.next_round(self._record)
        # Staged now, so that a person's decision holds even if the call cannot start yet.
        self._ctx.journal.put(self._record)
        return await self._start(await self._fresh(self._ctx.now))

    async def _first_time(self, fresh: Run) -> Report:
        ctx, record = self._ctx, self._record
        twin = None if record.is_own_step else await self._twin(fresh)
        if twin is None or twin.run is None:
            return await self._start(fresh)
        resolution = ctx.requests.take(record, "done", "retry")
        if resolution is None:
            return renamed_conflict(
                ctx.owner, record.step_id, twin, "--done (count it as done) | --retry (run it again)"
            )
        if resolution.verdict == "retry":
            self._record = record.replace(is_own_step=True)
            ctx.journal.put(self._record)
            return await self._start(fresh)
        return self._accept(twin.run.replace(key=fresh.key), fresh)

    async def _twin(self, fresh: Run) -> Record | None:
        async def fingerprint_at(started_at: float) -> str:
            return (await self._fresh(started_at)).fingerprint

        record = self._record
        twin = await self._earlier_steps.twin_of(record.step_id, fresh.fingerprint, fingerprint_at)
        if (
            twin
            and (twin.step, twin.item) == (record.step, record.item)
            and self._earlier_steps.remade_since(twin)
        ):
            return None  # `per` was added in order to run it for the new thing
        return twin

    async def _again(self, run: Run, fresh: Run) -> Report:
        ctx, record = self._ctx, self._record
        change = self._change(run, fresh) if self._once.on_change == "Conflict" else None
        if change is None:
            return await self._audited(run, fresh) if ctx.owner.kind == "Stack" else of_run(ctx.owner, record)
        resolution = ctx.requests.take(record, "done", "retry")
        if resolution is None:
            fix = advice(
                ctx.owner, record.step_id, "--done (keep it as it was done) | --retry (run it again)"
            )
            return Report(record.step_id, State.CONFLICT, f"{change}: {fix}", Phase.CONFLICT)
        return self._accept(run, fresh) if resolution.verdict == "done" else await self._start_next_round()

    def _change(self, run: Run, fresh: Run) -> str | None:
        if remade := self._earlier_steps.remade_since(self._record):
            name = label(remade.step_id)
            if remade.thing and not remade.thing.made:
                return (
                    f"step {name} now names something that was already there, and nothing was "
                    "sent. Check whether this was done for it, then"
                )
            path = (remade.step,) if remade.item is None else (remade.step, remade.item)
            return (
                f"step {name} made its thing anew after this was done, and nothing was sent. "
                f"To run this for each new one set per: ${{{spelled(('steps', *path, 'incarnation'))}}}, or"
            )
        if run.fingerprint != fresh.fingerprint:
            return "this was done with other values, so nothing was sent. Revert, set onChange: Ignore, or"
        return None

    def _accept(self, run: Run, fresh: Run) -> Report:
        """Count the step as done in its present form."""
        accepted = run.replace(fingerprint=fresh.fingerprint, started_at=fresh.started_at, resolved=True)
        remakes, instance = self._ctx.journal.header.remakes, self._instance
        record = self._record.replace(
            run=accepted, remakes=remakes, action=instance.step.action_name, position=instance.position
        )
        self._ctx.journal.put(record)
        return of_run(self._ctx.owner, record)

    async def _audited(self, run: Run, fresh: Run) -> Report:
        """A ledger row vanishes with its effect, as after a failover or a restore of the database."""
        ctx, record = self._ctx, self._record
        report = of_run(ctx.owner, record)
        left_behind = self._once.on_change == "Ignore" and (
            run.fingerprint != fresh.fingerprint or self._earlier_steps.remade_since(record)
        )
        if runs.protection_of(run).guard is not Guard.LEDGER or run.resolved or left_behind:
            return report
        assert fresh.call is not None
        try:
            prepared = await ctx.caller.prepare(fresh.call)
            async with ctx.caller.reading(prepared.context.connection):
                finding = await ctx.caller.find(prepared, run)
        except Waiting as error:
            finding = Unavailable(str(error))
        if isinstance(finding, Unavailable):
            return replace(report, message=f"its ledger row could not be checked: {finding.message}")
        if isinstance(finding, Absent):
            record = record.replace(run=advance(run, Vanished(), ctx.now)[0])
            ctx.journal.put(record)
        return of_run(ctx.owner, record)


def _is_unknown(run: Run) -> bool:
    return run.call is not None and has_unknown(run.call.action)


def _report_earlier(ctx: PassContext, record: Record) -> Report:
    assert record.run and record.per
    options = "--done (it was done by hand) | --fail (it is not needed)"
    if record.run.call:
        options = f"--retry (send it as it was recorded) | {options}"
    fix = advice(ctx.owner, record.step_id, f"--per={shlex.quote(record.per)} {options}")
    message = f"{record.run.message or 'it was not sent'}. Set per back to that value, or: {fix}"
    return Report(record.step_id, record.run.state, message, Phase.FAILED)


def summary_of(reports: Iterable[Report]) -> str | None:
    earlier = [each for report in reports for each in report.earlier]
    if not earlier:
        return None
    steps = ", ".join(dict.fromkeys(each.step_id.step for each in earlier))
    return f"step {steps}: not done for {len(earlier)} earlier value{'s' * (len(earlier) > 1)} of per"


async def _archive_earlier(ctx: PassContext, step: str, current: Sequence[StepId]) -> None:
    """An item that has left the list keeps its records at hand, in case it turns up in another step."""
    journal, values, items = (
        ctx.journal,
        {step_id.per for step_id in current},
        {step_id.item for step_id in current},
    )
    earlier = [
        each
        for each in journal.of_step(step)
        if each.per not in values and each.item in items and records.is_over(each)
    ]
    # An Operation may have to undo any of them.
    if len(earlier) < FEWEST_TO_ARCHIVE or ctx.owner.kind != "Stack":
        return
    try:
        page = await ctx.services.receipts.archive(ctx.owner, [record.wire() for record in earlier])
    except Forbidden:
        return
    for record in earlier:
        journal.drop(record.step_id)
    listed = list(dict.fromkeys(record.per for record in earlier if record.per))
    journal.amend(archives=[*journal.header.archives, Archive(step=step, page=page, values=listed)])


async def _recall(ctx: PassContext, step: str, values: Set[str | None]) -> None:
    """Bring back the step's records for these values."""
    journal, left, recalled = ctx.journal, [], []
    for archive in journal.header.archives:
        if archive.step != step or values.isdisjoint(archive.values):
            left.append(archive)
            continue
        recalled += [record for record in await _read_archive(ctx, archive) if record.per in values]
        if others := [value for value in archive.values if value not in values]:
            left.append(archive.replace(values=others))
    for record in recalled:
        # A record that only keeps a round free gives way to one that has run, and takes its round along.
        known = journal[record.step_id]
        newer = known if known.run and not record.run else record
        journal.put(newer.replace(round=max(known.round, record.round)))
    journal.amend(archives=left)


async def _possible_twins(ctx: PassContext, step: str, values: Set[str | None]) -> list[Record]:
    """What another step did for these values, or this one did while it had a `per`."""
    found: list[Record] = []
    for archive in ctx.journal.header.archives:
        is_related = None in values if archive.step == step else not values.isdisjoint(archive.values)
        if is_related and not archive.is_renamed:
            found += [record for record in await _read_archive(ctx, archive) if record.per in archive.values]
    return found


async def _read_archive(ctx: PassContext, archive: Archive) -> list[Record]:
    assert ctx.journal.receipt is not None
    if (stored := await ctx.services.receipts.recall(ctx.journal.receipt, archive.page)) is None:
        raise Invalid(lacking_page(ctx.owner, archive.page))
    found = [parse(Record, each).replace(step=archive.step) for each in stored]
    return [records.left_by_rename(record) for record in found] if archive.is_renamed else found
