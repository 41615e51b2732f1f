"""The one writer of an owner and its Receipt during a pass.

Every write is conditional on the version that was read, and their order is what a crash can rely on:

1. An end is lifted from the status before the Receipt changes, since no pass looks past an end.
2. The owner is marked before it has a Receipt. Restored without one, it then knows to wait.
3. The owner, and all that a deletion will need, is held before the Receipt records that deletion. Each is
   released only after the Receipt has stopped naming it.
4. The status comes after the Receipt, and so never shows more than the Receipt has.
"""

import asyncio
import logging
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress

from controller.api.canonical import same
from controller.api.dependencies import Named
from controller.api.problems import BackendError, Invalid, Stale, Waiting
from controller.api.receipt import StepId
from controller.api.secret import is_name
from controller.api.status import Phase
from controller.api.subject import Subject
from controller.engine.journal import Journal, StagedWrite
from controller.ports import Owners, RecordStore, Severity
from controller.reconcile import status
from controller.reconcile.reports import Summary, label
from controller.reconcile.secrets import SecretResolver
from controller.reconcile.services import Services
from controller.state.outcomes import UnrecordedOutcomes

log = logging.getLogger(__name__)

# Calls that have taken this long are worth a status write of their own.
PROGRESS_SECONDS = 2.0
_LONGEST_LINGER = 0.1


async def save(store: RecordStore, journal: Journal, write: StagedWrite) -> None:
    """Only the Receipt: for one that has no owner to prepare, or that cannot wait for its owner."""
    if journal.receipt is None:
        journal.written(write, await store.create(journal.owner, write.spec, write.needs))
    else:
        journal.written(write, await store.commit(journal.receipt, write.spec, write.needs))


async def lift_end(owners: Owners, subject: Subject) -> Subject:
    reopened = {name: value for name, value in subject.status.items() if name != "endedAt"}
    return await owners.set_status(subject, reopened) if "endedAt" in subject.status else subject


class Recorder:
    def __init__(
        self,
        services: Services,
        subject: Subject,
        journal: Journal,
        outcomes: UnrecordedOutcomes,
        resolver: SecretResolver,
    ) -> None:
        self._services = services
        self.subject = subject  # as last written
        self.journal = journal
        self.outcomes = outcomes
        self._resolver = resolver
        self._needed_at_first = set(journal.needs.others)
        self._held: set[Named] = set()
        self.has_many_writers = False
        self._writing = asyncio.Lock()
        self._failure: Exception | None = None
        self._last_write_seconds = 0.0
        self._seconds_in_calls = 0.0
        self._showing_progress: asyncio.Future[None] | None = None

    def raise_if_failed(self) -> None:
        """After a failed write the copy in hand cannot be trusted, so the pass starts again."""
        if self._failure:
            raise self._failure

    async def commit(self) -> None:
        """Write all that is staged. Callers that arrive during a write share the next one."""
        wanted = self.journal.version
        async with self._writing:
            if self.journal.written_version >= wanted:
                return
            self.raise_if_failed()
            try:
                await self._write()
            except Exception as error:
                self._failure = error
                raise

    async def _write(self) -> None:
        if self.has_many_writers:
            # Waiting about as long as a write takes lets the other items join this one.
            await asyncio.sleep(min(_LONGEST_LINGER, 2 * self._last_write_seconds))
        await self._note_needs()
        loop, write = asyncio.get_running_loop(), self.journal.next_write()
        began = loop.time()
        await self.finish_progress()
        self.subject = await lift_end(self._services.owners, self.subject)
        await self.mark(self.subject.started_mark, held=write.needs.itself or None)
        await self._hold(write.needs.others)
        await save(self._services.receipts, self.journal, write)
        self.outcomes.drop_written(self.journal)
        self._last_write_seconds = loop.time() - began

    async def close(self) -> None:
        """The last commit of a pass. A Connection may have come to use other Secrets without any step."""
        await self._note_needs()
        await self.commit()
        await self.confirm_absence()

    async def update_holds(self) -> None:
        needed = self.journal.needs.others
        await self._hold(needed)
        for named in sorted(self._needed_at_first.union(self._held) - needed):
            namespace, _ = named.place(self.subject.owner)
            await self._services.holds.release(namespace, named.kind, named.name)

    async def _note_needs(self) -> None:
        journal, noted = self.journal, None
        if not (journal.needs_cleanup or journal.header.needs):
            return
        # Other items may stage more while this reads.
        while noted != (connections := journal.needed_connections):
            noted = connections
            with suppress(Waiting):
                refs = await self._resolver.secrets_of(connections)
                lender = journal.owner.lender or ""
                secrets = {Named("Secret", ref.name, lender) for ref in refs if is_name(ref.name)}
                journal.amend(needs=sorted(map(str, secrets | journal.needed_by_calls)))

    async def _hold(self, needed: Set[Named]) -> None:
        for named in sorted(needed - self._held):
            if await self._resolver.may_lack_hold(named):
                await self._services.holds.hold(*named.place(self.subject.owner))
                if named.kind == "Secret":
                    self._resolver.forget_reads()
            self._held.add(named)

    async def confirm_absence(self) -> None:
        """Before anything is done or shown that no write to the Receipt goes ahead of."""
        if self.journal.is_presumed_absent:
            with suppress(Invalid):  # then there is one, and the next try says what is wrong with it
                self.journal.is_presumed_absent = bool(await self._services.receipts.load(self.subject.owner))
        if self.journal.is_presumed_absent:
            raise Stale(self.subject.owner.receipt_name)

    async def mark(self, annotations: Mapping[str, str | None], held: bool | None = None) -> None:
        self.subject = await self._services.owners.mark(self.subject, annotations, held)

    async def announce(self, severity: Severity, reason: str, message: str) -> None:
        await self._services.owners.announce(self.subject, severity, reason, message)

    def log(self, step_id: StepId, message: str, key: str | None = None) -> None:
        log.info("%s", message, extra={"owner": str(self.subject.owner), "step": label(step_id), "key": key})

    async def publish(self, summary: Summary) -> None:
        """Write the status if it has changed, and announce a new stall."""
        if summary.phase is Phase.SUCCEEDED and not self._services.shows_success:
            return
        before = self.subject.status
        after = status.project(self.subject, self.journal, summary, self._services.clock())
        if after == before and same(after, before):  # the first is quick, but takes True for 1
            return
        self.subject = await self._services.owners.set_status(self.subject, after)
        if summary.stalled and (before.get("phase"), before.get("message")) != (
            summary.phase,
            summary.message,
        ):
            await self.announce("Warning", summary.phase, summary.message or "")

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Only time in calls counts toward showing progress, so a slow API server earns no more writes."""
        loop = asyncio.get_running_loop()
        began = loop.time()
        timer = loop.call_later(
            max(0, PROGRESS_SECONDS - self._seconds_in_calls), self._start_showing_progress
        )
        try:
            yield
        finally:
            timer.cancel()
            self._seconds_in_calls += min(loop.time() - began, PROGRESS_SECONDS)

    def _start_showing_progress(self) -> None:
        self._seconds_in_calls = 0
        if self._showing_progress is None or self._showing_progress.done():
            self._showing_progress = asyncio.ensure_future(self._show_progress())

    async def _show_progress(self) -> None:
        working = Phase.UNDOING if self.journal.header.failure else Phase.RUNNING
        with suppress(BackendError, Stale):
            await self.publish(
                Summary(Phase.DELETING if self.subject.is_deleting else working, "a call is in progress")
            )

    async def finish_progress(self) -> None:
        if self._showing_progress:
            await self._showing_progress
