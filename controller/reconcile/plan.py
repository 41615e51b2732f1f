"""What applying a manifest would do: the operator's own pass, with every call and write left out."""

from collections.abc import Sequence
from dataclasses import dataclass

from controller.actions.protocol import Difference
from controller.api.base import Json, JsonObject
from controller.api.names import DELIVERY, Owner
from controller.api.owners import StackSpec
from controller.api.problems import Invalid
from controller.api.status import Guard, Phase, State
from controller.cluster.objects import Object
from controller.engine import runs
from controller.expressions.redaction import Redactor
from controller.expressions.sealed import display
from controller.reconcile import checks, cleanup, history, operation, stack
from controller.reconcile.backlog import Backlog
from controller.reconcile.journal import Journal
from controller.reconcile.reports import Report
from controller.reconcile.services import Services
from controller.reconcile.settle import settle
from controller.reconcile.visit import Visit
from controller.reconcile.walk import Walk

_CHANGES = ("run", "create", "update", "unknown")


@dataclass(frozen=True, slots=True)
class Planned:
    step: str  # empty if it is about the owner as a whole
    item: str | None
    action: str
    verdict: str  # none, skip, run, create, update, adopt, delete, unknown, conflict, blocked or error
    guard: Guard | None = None
    diff: Sequence[Difference] = ()
    message: str | None = None
    call: Json = None


def _overall(verdict: str, message: str | None) -> list[Planned]:
    return [Planned("", None, "", verdict, message=message)]


async def plan(services: Services, owner: Owner, body: JsonObject) -> list[Planned]:
    body = body | {"metadata": body["metadata"] | {"namespace": owner.namespace}}
    try:
        spec = await checks.check_owner(owner.kind, body, services.templates, services.actions)
        journal = await Journal.read(services.cluster, owner, services.clock())
    except Invalid as error:
        return _overall("error", error.naming_step(body.get("spec")))
    live = await Object.read(services.cluster, *owner)
    if live and DELIVERY in live.annotations:
        # An apply leaves it in place.
        annotations = {DELIVERY: live.annotations[DELIVERY]} | (body["metadata"].get("annotations") or {})
        body["metadata"]["annotations"] = annotations
    if live and journal.receipt is None and history.shows_history(live.body):
        return _overall("blocked", f"waiting for Receipt {owner.receipt_name}")
    if spec.suspend:
        return _overall("skip", "suspended")
    visit = Visit(services, Object(services.cluster, owner.kind, body), journal, Backlog(), read_only=True)
    cleanup.weaken_policies(visit)
    await settle(visit)
    if owner.kind == "Operation" and (held := await operation.take_up_edit(visit)):
        return _overall("conflict" if held.phase is Phase.CONFLICT else "blocked", held.message)
    if failure := journal.header.failure:
        return _overall("blocked", f"this Operation failed at step {failure.step}: {failure.message}")

    walk = Walk(visit, spec)
    await walk.run()
    reports = walk.reports + [r for r in visit.unsettled.values() if r.slot.step not in walk.steps]
    if isinstance(spec, StackSpec):
        reports += await cleanup.clean_up(visit, stack.named_slots(walk))
    actions = {step.name: step.action_name for step in spec.steps}
    planned: list[Planned] = []
    for report in reports:
        follows_change = any(
            earlier.verdict in _CHANGES and earlier.step != report.slot.step for earlier in planned
        )
        action = actions.get(report.slot.step) or journal[report.slot].action
        planned.append(_planned(visit, report, action, follows_change))
    return planned


def _planned(visit: Visit, report: Report, action: str, follows_change: bool) -> Planned:
    slot, proposal, redactor = report.slot, report.proposal, visit.access.redactor
    if proposal is None:
        run = visit.journal[slot].run
        guard = runs.protection_of(run).guard if run else None
        return Planned(
            slot.step, slot.item, action, _verdict(report, follows_change), guard, message=report.message
        )
    diff = [_shown(difference, redactor) for difference in proposal.diff]
    call = redactor.redact_value(display(proposal.call))
    return Planned(slot.step, slot.item, action, proposal.verb, proposal.guard, diff, report.message, call)


def _shown(difference: Difference, redactor: Redactor) -> Difference:
    """Where a secret is declared, what the target has now is most likely its previous value."""
    declared = redactor.redact_value(difference.declared)
    observed = redactor.redact_value(difference.observed) if declared == difference.declared else "(hidden)"
    return Difference(redactor.redact(difference.field), declared, observed)


def _verdict(report: Report, follows_change: bool) -> str:
    if report.is_finished:
        return "skip" if report.state is State.SKIPPED else "none"
    if report.state is State.CONFLICT:
        return "conflict"
    if report.stall is Phase.INVALID:
        return "error"
    # What it waits for, such as a Secret or a database, may be what an earlier step makes.
    return "unknown" if follows_change and report.stall is None else "blocked"
