"""The ports of a pass over a delivery that is a row: its owner and its Receipt are both in that row.

Only the Receipt is written during a pass. The status goes out when the row is let go, and a row that succeeds
is let go by its last commit. So one step costs three writes: the row, `Started`, and the end.
"""

from collections.abc import AsyncIterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.dependencies import Dependency, Named
from controller.api.names import Owner, OwnerKind
from controller.api.problems import Forbidden, Stale
from controller.api.status import Phase
from controller.api.subject import Subject
from controller.backends.postgresql.records import Records
from controller.backends.postgresql.rows import Columns, Row, settled, with_receipt
from controller.engine.journal import Needs, Receipt
from controller.engine.machine import recheck_delay
from controller.ports import Owners, RecordStore, Severity
from controller.reconcile.recovery import AWAITING_RESTORE

# One that is held up for this long is shown, whatever by, since only an Operation can say why.
STUCK_SECONDS = 600.0
_SOONEST_RECHECK = 1.0
_STALLS = (Phase.IN_DOUBT, Phase.FAILED, Phase.INVALID, Phase.CONFLICT, Phase.SUSPENDED)


@dataclass(slots=True)
class Claim:
    row: Row
    subject: Subject | None  # with what the pass has set
    spec: JsonObject | None  # of its Receipt
    is_current: bool = True  # false after a write that failed
    has_dependencies: bool = False
    needs_leader: bool = False

    @classmethod
    def of(cls, row: Row) -> "Claim":
        return cls(row, row.subject(), row.spec())

    @property
    def declared(self) -> JsonObject | None:
        return self.subject.body["spec"] if self.subject else None


def _needs_person(claim: Claim, subject: Subject, now: float) -> bool:
    status = subject.status
    entries = [each for step in status.get("steps", ()) for each in (step, *step.get("items", ()))]
    if status.get("phase") in _STALLS or any("question" in each for each in entries):
        return True
    if claim.needs_leader or status.get("message", "").startswith(AWAITING_RESTORE):
        return True
    records = claim.spec.get("records", ()) if claim.spec else ()
    is_meant_to_wait = claim.row.is_waiting or any(
        "wait" in each and "outputs" not in each for each in records
    )
    return (
        not is_meant_to_wait and now - (subject.unready_since or claim.row.opened_at or now) >= STUCK_SECONDS
    )


class Claims:
    """The rows that this replica is running. It implements `Dependencies` for them."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.held: dict[Owner, Claim] = {}

    def is_ours(self, row: Row) -> bool:
        return row.claimed_by == self.records.database.replica and not row.is_shown

    async def current(self, owner: Owner) -> Claim | None:
        key = owner.unlent
        if (claim := self.held.get(key)) and not claim.is_current:
            claim = self.held[key] = Claim.of(await self.records.read(key))
        return claim

    async def row_of(self, owner: Owner) -> Row:
        return claim.row if (claim := await self.current(owner)) else await self.records.read(owner)

    async def write(self, claim: Claim, columns: Columns) -> None:
        try:
            claim.row = await self.records.write(claim.row, columns)
        except Exception:
            claim.is_current = False
            raise

    async def release(self, key: Owner, delay: float | None) -> None:
        """`delay` is the time until its next pass. Raises Stale if that is to be now."""
        claim, now = self.held[key], self.records.database.clock()
        if not claim.is_current:
            await self.current(key)
            raise Stale(str(key))
        if not self.is_ours(claim.row):
            return
        columns: Columns = {"claimed_by": None, "due_at": None}
        if subject := claim.subject:
            if delay is not None and claim.has_dependencies:
                # No watch tells a row that a Secret or a Connection has changed.
                delay = min(delay, recheck_delay(now - (subject.unready_since or now), _SOONEST_RECHECK))
            columns["due_at"] = None if delay is None else now + delay
            columns["status"] = canonical(subject.status) if subject.status else None
            columns["needs_person"] = _needs_person(claim, subject, now)
        await self.write(
            claim, columns | settled(claim.row._replace(**columns), claim.spec, claim.declared, now)
        )

    def use(self, owner: Owner, dependency: Dependency) -> None: ...

    def keep_only(self, owner: Owner, dependencies: Set[Dependency]) -> None:
        self.held[owner.unlent].has_dependencies = bool(dependencies)

    def wake(self, owner: Owner, asker: Owner) -> None:
        """A Stack is to look at its thing again, and only the leader would hear that it has."""
        self.held[asker.unlent].needs_leader = True


class RowOwners:
    """Implements `Owners`. Any other owner that a pass asks about is an object."""

    def __init__(self, claims: Claims, objects: Owners) -> None:
        self._claims = claims
        self._objects = objects

    async def find(self, kind: OwnerKind, namespace: str, name: str) -> Subject | None:
        if (claim := await self._claims.current(Owner(kind, namespace, name))) is None:
            return await self._objects.find(kind, namespace, name)
        return claim.subject if self._claims.is_ours(claim.row) else None

    async def read(self, owner: Owner) -> Subject | None:
        return await self._objects.read(owner)

    async def exists(self, owner: Owner) -> bool:
        return await self._objects.exists(owner)

    async def is_orphaned(self, subject: Subject) -> bool:
        return False

    async def mark(
        self, subject: Subject, annotations: Mapping[str, str | None], held: bool | None = None
    ) -> Subject:
        """Marks are about a Receipt that can be lost apart from its owner, or about people's requests."""
        return subject

    async def set_status(self, subject: Subject, status: JsonObject) -> Subject:
        claim, body = self._claims.held[subject.owner.unlent], subject.body | {"status": status}
        claim.subject = Subject(subject.owner, body)
        return replace(subject, body=body)

    async def delete(self, subject: Subject) -> None:
        """The sweep does."""

    async def announce(self, subject: Subject, severity: Severity, reason: str, message: str) -> None:
        if reason not in _STALLS:  # those are announced once it is shown
            await self._objects.announce(subject, severity, reason, message)


class RowReceipts:
    """Implements `RecordStore`. Any other Receipt that a pass asks about is an object's."""

    def __init__(self, claims: Claims, objects: RecordStore) -> None:
        self._claims = claims
        self._objects = objects

    async def load(self, owner: Owner) -> Receipt | None:
        if (claim := await self._claims.current(owner)) is None:
            return await self._objects.load(owner)
        return claim.row.receipt_for(owner, claim.spec)

    async def create(self, owner: Owner, spec: JsonObject, needs: Needs) -> Receipt:
        return await self._write(owner, None, spec)

    async def commit(self, receipt: Receipt, spec: JsonObject, needs: Needs) -> Receipt:
        return await self._write(receipt.owner, receipt.revision, spec)

    async def _write(self, owner: Owner, revision: int | None, spec: JsonObject) -> Receipt:
        claim = self._claims.held[owner.unlent]
        if claim.row.receipt_revision != revision:
            raise Stale(owner.receipt_name)
        now = self._claims.records.database.clock()
        columns = with_receipt(claim.row, owner, spec, claim.declared, now)
        # A late answer, of which the leader has to hear.
        await self._claims.write(claim, columns | {"due_at": now} if claim.row.is_shown else columns)
        claim.spec = spec
        return Receipt(owner, spec, "", claim.row.revision)

    async def archive(self, owner: Owner, records: Sequence[JsonObject]) -> str:
        raise Forbidden("a delivery keeps all its records in its row")

    async def recall(self, receipt: Receipt, name: str) -> Sequence[JsonObject] | None:
        return await self._claims.records.archived(receipt.owner, name)

    async def close_request(self, receipt: Receipt) -> Receipt:
        return receipt

    async def delete(self, receipt: Receipt) -> None:
        """The sweep does."""

    def each(self, namespace: str | None) -> AsyncIterator[Receipt]:
        return self._objects.each(namespace)

    def needing(self, namespace: str, named: Named) -> AsyncIterator[Owner]:
        return self._objects.needing(namespace, named)
