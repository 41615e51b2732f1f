"""What the work queue calls: read an owner and its Receipt, record what an earlier pass could not, and then
run a pass. It also looks after a Receipt whose owner has gone.
"""

import contextlib
import logging
from dataclasses import replace
from typing import NamedTuple

from controller.api.dependencies import Named, UsedDependencies
from controller.api.names import Owner
from controller.api.problems import Invalid, Stale
from controller.api.status import Phase
from controller.api.subject import Subject
from controller.engine.journal import Journal
from controller.engine.resolutions import forget_if_asked
from controller.ports import wherever_kept
from controller.reconcile import lending
from controller.reconcile.caller import Interrupted
from controller.reconcile.calls import Sender
from controller.reconcile.context import PassContext
from controller.reconcile.one_pass import STALL_RECHECK_SECONDS, run_pass
from controller.reconcile.outputs import store_unstored
from controller.reconcile.recorder import lift_end, save
from controller.reconcile.reports import Summary, label
from controller.reconcile.services import Services
from controller.state.outcomes import UnrecordedOutcomes, is_written_off

log = logging.getLogger(__name__)

_MOST_RESTARTS = 5
_AFTER_CONTENTION = 1.0
# A Stack lets go of what it held as it finishes. Only rights are let go by the clock.
HELD_RECHECK_SECONDS = {"Connection": 15.0, "Secret": 15.0, "Template": 15.0, "Role": 2.0, "RoleBinding": 2.0}


class WatchHint(NamedTuple):
    """When a watch reported a version of an owner, by `time.monotonic`."""

    version: str
    at: float
    # Only of a newcomer. It is marked by compare-and-swap before anything is recorded or sent, so a pass
    # may start from a copy that is out of date.
    subject: Subject | None = None


class Reconciler:
    def __init__(self, services: Services, tends_receipts: bool = True) -> None:
        """`tends_receipts` is false where an owner that is not found may be in other hands."""
        self._services = services
        self._tends_receipts = tends_receipts
        self._outcomes: dict[Owner, UnrecordedOutcomes] = {}

    def has_unrecorded_outcomes(self, owner: Owner | None) -> bool:
        """None stands for any owner."""
        return any(self._outcomes.values()) if owner is None else bool(self._outcomes.get(owner))

    def must_finish(self, key: object) -> bool:
        """Whether a key of the work queue is to be run even by an operator that takes on nothing new."""
        return isinstance(key, Owner) and self.has_unrecorded_outcomes(key)

    async def reconcile(self, owner: Owner, hint: WatchHint | None = None) -> float | None:
        """Seconds until the owner needs another pass; None if only a change calls for one."""
        outcomes = self._outcomes.setdefault(owner, UnrecordedOutcomes())
        try:
            for _ in range(_MOST_RESTARTS):
                with contextlib.suppress(Stale):
                    again_at = await self._pass(owner, outcomes, hint)
                    return None if again_at is None else max(0, again_at - self._services.clock())
                hint = None
            return _AFTER_CONTENTION
        finally:
            if not outcomes:
                del self._outcomes[owner]

    async def tend(self, kind: str, namespace: str, name: str) -> float | None:
        """As `reconcile`, for a namespace in which steps have run, or a held object that is being deleted."""
        if kind == "Namespace":
            await self._services.history.note_use(namespace)
            return None
        return (
            None if await self._services.holds.release(namespace, kind, name) else HELD_RECHECK_SECONDS[kind]
        )

    async def _pass(self, owner: Owner, outcomes: UnrecordedOutcomes, hint: WatchHint | None) -> float | None:
        services, began = self._services, self._services.clock()
        newcomer = hint.subject if hint else None
        found = newcomer or await services.owners.find(owner.kind, owner.namespace, owner.name)
        subject = found if found and found.owner == owner else None
        if subject and not outcomes and subject.has_ended:
            return await self._expire_operation(owner, subject)
        if newcomer and not outcomes and owner.kind == "Operation" and not newcomer.template_name:
            journal = Journal(owner, None, newcomer.created_at)
            # That saves a read. But what a Template gives depends on the Receipt.
            journal.is_presumed_absent = True
        else:
            try:
                journal = await self._load(owner, subject)
            except Invalid as error:
                return await self._report_unreadable(owner, subject, error)
            subject = subject and replace(subject, owner=journal.owner)
        subject = await self._record(outcomes, journal, subject)
        if subject is None:
            services.dependencies.keep_only(owner, set())
            services.holders.pass_ended(owner, None)
            # An owner that has come to name another lender still needs this Receipt.
            return None if found or not self._tends_receipts else await self._tend_ownerless(journal, began)

        # A read begun after the watch showed this version of the owner has all that was applied before it.
        is_hinted = hint and hint.version == subject.version
        reads_not_before = hint.at if hint and is_hinted else None
        used = UsedDependencies(services.dependencies, owner)
        subject, obstacle = await lending.with_template(
            services, subject, journal, used.add, reads_not_before
        )
        ctx = PassContext.open(services, Sender, subject, journal, outcomes, used, reads_not_before)
        try:
            again_at = await run_pass(ctx, obstacle)
        except Interrupted:
            await ctx.recorder.commit()
            return services.clock() + _AFTER_CONTENTION
        if ctx.subject.has_ended:
            return await self._expire_operation(owner, ctx.subject)
        ctx.used.forget_others()
        return again_at

    async def _load(self, owner: Owner, subject: Subject | None) -> Journal:
        store, created_at = self._services.receipts, subject.created_at if subject else 0
        try:
            lending.check_watched(self._services, owner.lender)
            receipt = await store.load(owner)
        except Invalid:
            if subject is None or not subject.is_deleting:
                raise
            # A deletion needs no steps, so it runs from wherever the Receipt is.
            receipt = await wherever_kept(store, owner.unlent)
            owner = receipt.owner if receipt else owner.unlent
        return Journal(owner, receipt, created_at)

    async def _record(
        self, outcomes: UnrecordedOutcomes, journal: Journal, subject: Subject | None
    ) -> Subject | None:
        """Outcomes left over from an earlier pass go in first, whatever has become of the owner."""
        services, now = self._services, self._services.clock()
        outcomes.unstage()
        for answer in outcomes:
            await store_unstored(services.secrets, journal.owner, answer)
            if is_written_off(answer, journal):
                message = (
                    f"step {label(answer.step_id)}: the call with key {answer.key} took effect after it had "
                    "been written off, so it may have happened twice; check at the target"
                )
                log.warning("%s", message, extra={"owner": str(journal.owner), "key": answer.key})
                if subject:
                    await services.owners.announce(subject, "Warning", "LateEffect", message)
            outcomes.stage(answer, journal, now)
        if subject and journal.is_staged and journal.header.end is None:
            subject = await lift_end(services.owners, subject)
        await self._save(journal)
        outcomes.drop_written(journal)
        return subject

    async def _save(self, journal: Journal) -> None:
        if journal.is_staged:
            await save(self._services.receipts, journal, journal.next_write())

    async def _expire_operation(self, owner: Owner, subject: Subject) -> float | None:
        self._services.dependencies.keep_only(owner, set())
        expires_at = subject.expires_at
        if expires_at is None or expires_at > self._services.clock():
            return expires_at
        await self._services.owners.delete(subject)
        return None

    async def _tend_ownerless(self, journal: Journal, missed_at: float) -> float | None:
        store, now = self._services.receipts, self._services.clock()
        if journal.receipt is None:
            return None
        if journal.receipt.is_deleting:
            await store.delete(journal.receipt)
            return None
        asked = journal.receipt.forget_request
        if asked is not None and forget_if_asked(asked, journal.receipt.uid, journal, now):
            await self._save(journal)
            journal.receipt = await store.close_request(journal.receipt)
        if journal.header.end and journal.header.retention and journal.header.gone_at is None:
            journal.amend(gone_at=now)
            await self._save(journal)
        expires_at = journal.receipt.due_at
        if expires_at is None or journal.has_outstanding_calls:
            return None
        # Not by the time now: the owner may have been applied again since it was looked for.
        if expires_at > missed_at:
            return expires_at
        await store.delete(journal.receipt)
        return None

    async def _report_unreadable(self, owner: Owner, subject: Subject | None, error: Invalid) -> float | None:
        if subject is None:
            return None
        journal = Journal(owner, None, 0)
        summary = Summary(Phase.INVALID, str(error), stalled=True, keeps_steps=True)
        used = UsedDependencies(self._services.dependencies, owner)
        used.add(Named.receipt_of(owner))
        ctx = PassContext.open(self._services, Sender, subject, journal, UnrecordedOutcomes(), used)
        await ctx.recorder.publish(summary)
        return self._services.clock() + STALL_RECHECK_SECONDS
