"""A Receipt's records during one pass. Changes are staged here, and written together."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from controller.api.base import JsonObject, moment_of, seconds
from controller.api.canonical import size_of
from controller.api.dependencies import Named
from controller.api.limits import MAX_OUTPUT_BYTES, MAX_RECEIPT_BYTES, MIB
from controller.api.names import Owner
from controller.api.problems import Invalid, parse
from controller.api.receipt import OwnerName, ReceiptSpec, Record, StepId
from controller.api.secret import is_name
from controller.api.status import Phase
from controller.engine import records
from controller.expressions.sealed import secret_refs
from controller.expressions.templates import secrets_named

# Left free when a call starts, so that its outcome can always be recorded.
_ROOM_FOR_OUTCOMES = 2 * MAX_OUTPUT_BYTES
# What a finished record takes without its item's key and its outputs.
_RECORD_BYTES = {"once": 330, "ensure": 650, "read": 100, "wait": 250}
_ARCHIVE_BYTES = 80  # of an entry in `archives`, without its values


@dataclass(frozen=True, slots=True)
class Receipt:
    """One owner's records, as last read or written."""

    owner: Owner
    spec: JsonObject  # unparsed, since a later release may have written it
    uid: str
    revision: int  # rises with each change of `spec`
    forget_request: str | None = None  # made here once the owner has gone
    consent: str | None = None  # a lender's, to one `resolve --done`
    is_deleting: bool = False
    # Parts of it that are not there, as in the middle of a restore. `spec` then lists its `pages`, and has
    # only some of its records, but among them all calls in doubt and all recorded deletions.
    missing: Sequence[str] = ()
    token: Any = field(default=None, repr=False)  # whatever the store needs for a conditional write

    @property
    def due_at(self) -> float | None:
        """When it needs a pass if its owner is gone: first to note that, and then to be deleted."""
        spec = self.spec
        if "retention" not in spec or "end" not in spec:
            return None
        return expiry_of(spec, moment_of(spec["goneAt"])) if "goneAt" in spec else 0


def expiry_of(spec: JsonObject, gone_at: float) -> float:
    """Of a Receipt that has a retention."""
    return max(gone_at + seconds(spec["retention"]), moment_of(spec.get("keysExpireAt", 0)))


def has_left_effects(spec: JsonObject) -> bool:
    end = spec.get("end", {})
    return end.get("phase") == Phase.SUCCEEDED or "hasEffects" in end


class Needs(NamedTuple):
    """What a Receipt's recorded deletions need to stay in place."""

    itself: bool = False
    others: Set[Named] = frozenset()


def lacking_page(owner: Owner, page: str) -> str:
    return (
        f"Receipt {owner.receipt_name} keeps records in Receipt {page}, which is missing. Without them an "
        "effect could be repeated, so nothing was sent. Restore it, or to run every step again with new "
        f"keys: fixpoint forget {owner.argument}"
    )


def _needed_to_delete(record: Record) -> Set[Named]:
    thing = record.thing
    if thing is None or (call := thing.delete_call or thing.delete_template) is None:
        return frozenset()
    refs = secret_refs(call.action) if thing.delete_call else secrets_named(call.action)
    needed = {Named("Secret", name) for name in (*call.secrets, *(ref.name for ref in refs)) if is_name(name)}
    if record.action == "ensure.object":
        needed.add(Named("ServiceAccount", call.service_account))
    return needed


class _Encoded(NamedTuple):
    wire: JsonObject
    size: int

    @classmethod
    def of(cls, record: Record) -> "_Encoded":
        return cls(wire := record.wire(), size_of(wire))


class StagedWrite(NamedTuple):
    """All that was staged at one moment."""

    spec: JsonObject
    needs: Needs
    version: int


class Journal:
    def __init__(self, owner: Owner, receipt: Receipt | None, started_at: float) -> None:
        self.owner = owner
        self.receipt = receipt
        # Nobody has looked. If there is a Receipt after all, the first write raises Stale.
        self.is_presumed_absent = False
        spec = self._parse(receipt) if receipt else self._blank(started_at)
        self.header = spec.replace(records=[]) if spec.records else spec
        self._records = {record.step_id: record for record in spec.records}
        self._encoded: dict[StepId, _Encoded] = {}
        self._needed: dict[StepId, Set[Named]] = {}
        self.version = 0  # rises with each staged change
        self.written_version = 0

    def _parse(self, receipt: Receipt) -> ReceiptSpec:
        try:
            return parse(ReceiptSpec, receipt.spec)
        except Invalid as error:
            raise Invalid(
                f"Receipt {self.owner.receipt_name} cannot be read by this release: {error}"
            ) from None

    def _blank(self, started_at: float) -> ReceiptSpec:
        return ReceiptSpec(format=1, owner=OwnerName.of(self.owner), started_at=started_at)

    def __iter__(self) -> Iterator[Record]:
        return iter(list(self._records.values()))

    def __contains__(self, step_id: StepId) -> bool:
        return step_id in self._records

    def __getitem__(self, step_id: StepId) -> Record:
        """Its record, or a blank one."""
        return self._records.get(step_id) or Record(
            step=step_id.step, item=step_id.item, per=step_id.per, round=self.header.first_round
        )

    def has_history(self, step_id: StepId) -> bool:
        return step_id in self._records and records.has_history(self._records[step_id])

    def of_step(self, name: str) -> list[Record]:
        return [record for record in self._records.values() if record.step == name]

    def put(self, record: Record) -> None:
        known = self._records.get(record.step_id)
        # Compared as JSON would have it when outputs are involved: to Python, True == 1.
        if known is record or (known == record and repr(known.outputs) == repr(record.outputs)):
            return
        self._records[record.step_id] = record
        self._changed(record.step_id)

    def drop(self, step_id: StepId) -> None:
        if self._records.pop(step_id, None):
            self._changed(step_id)

    def _changed(self, step_id: StepId) -> None:
        self._encoded.pop(step_id, None)
        self._needed.pop(step_id, None)
        self.touch()

    def touch(self) -> None:
        self.version += 1

    def prove_current(self) -> None:
        """Have the next commit write even if nothing has changed, unless this pass has written already."""
        if not self.version:
            self.touch()

    def amend(self, **changes: Any) -> None:
        if any(getattr(self.header, name) != value for name, value in changes.items()):
            self.header = self.header.replace(**changes)
            self.touch()

    def amend_with_next_write(self, **changes: Any) -> None:
        if any(getattr(self.header, name) is not value for name, value in changes.items()):
            self.header = self.header.replace(**changes)

    def has_archives(self, step: str) -> bool:
        return any(each.step == step and not each.is_renamed for each in self.header.archives)

    def carry_over(self, old: str, new: str) -> None:
        """Give a renamed step the records of its old name, unless it has some of its own."""
        if any(map(records.has_history, self.of_step(new))) or self.has_archives(new):
            return
        if moving := [each for each in self.header.archives if each.step == old and not each.is_renamed]:
            staying = [each for each in self.header.archives if each not in moving]
            left_behind = [each.replace(is_renamed=True) for each in moving]
            self.amend(archives=[*staying, *left_behind, *(each.replace(step=new) for each in moving)])
        for record in filter(records.has_history, self.of_step(old)):
            taken = self[record.step_id._replace(step=new)].round
            self.put(record.replace(step=new, round=max(record.round, taken)))
            self.put(records.left_by_rename(record))

    def start_over(self, first_round: int, now: float) -> None:
        self.header = self._blank(now).replace(first_round=first_round)
        self._records.clear()
        self._encoded.clear()
        self._needed.clear()
        self.touch()

    @property
    def flaw(self) -> str | None:
        """Set while some of the records are missing. Then only deleting or forgetting is safe."""
        missing = self.receipt.missing if self.receipt and self.header.pages else ()
        return lacking_page(self.owner, missing[0]) if missing else None

    @property
    def is_staged(self) -> bool:
        return self.version > self.written_version

    @property
    def needs_cleanup(self) -> bool:
        return any(record.thing and record.thing.needs_cleanup for record in self._records.values())

    @property
    def needed_connections(self) -> set[str]:
        things = (record.thing for record in self._records.values())
        return {thing.connection for thing in things if thing and thing.connection and thing.needs_cleanup}

    @property
    def has_outstanding_calls(self) -> bool:
        return any(map(records.outstanding_direction, self._records.values()))

    @property
    def needed_by_calls(self) -> set[Named]:
        """What the recorded deletions name themselves, besides their Connections."""
        for step_id in self._records.keys() - self._needed.keys():
            self._needed[step_id] = _needed_to_delete(self._records[step_id])
        return set[Named]().union(*self._needed.values())

    @property
    def needs(self) -> Needs:
        if not self.needs_cleanup:
            return Needs()
        listed = [Named(*cast(Any, each.split("/"))) for each in self.header.needs]
        connections = (Named("Connection", name, self.owner.lender or "") for name in self.needed_connections)
        return Needs(True, {*listed, *connections})

    def next_write(self) -> StagedWrite:
        spec = self.header.wire() | {"records": [encoded.wire for encoded in self._encode()]}
        return StagedWrite(spec, self.needs, self.version)

    def written(self, write: StagedWrite, receipt: Receipt) -> None:
        self.receipt, self.written_version, self.is_presumed_absent = receipt, write.version, False

    def _encode(self) -> list[_Encoded]:
        for step_id in self._records.keys() - self._encoded.keys():
            self._encoded[step_id] = _Encoded.of(self._records[step_id])
        return [self._encoded[step_id] for step_id in self._records]

    def _header_bytes(self) -> int:
        archived = [each.values for each in self.header.archives]
        return size_of([self.header.secrets, archived]) + len(archived) * _ARCHIVE_BYTES

    @property
    def free_bytes(self) -> int:
        taken = self._header_bytes() + sum(encoded.size for encoded in self._encode())
        return MAX_RECEIPT_BYTES - taken

    def check_room_for(self, record: Record) -> None:
        self._encoded_if_room(record)

    def put_if_room(self, record: Record) -> None:
        """`check_room_for` and `put`, for a record that has changed."""
        encoded = self._encoded_if_room(record)
        self.put(record)
        self._encoded[record.step_id] = encoded

    def _encoded_if_room(self, record: Record) -> _Encoded:
        free = self.free_bytes + (self._encoded[record.step_id].size if record.step_id in self else 0)
        self._check_room((encoded := _Encoded.of(record)).size, free)
        return encoded

    def check_room_for_new(self, verb: str, step_ids: Sequence[StepId]) -> None:
        self._check_room(len(step_ids) * _RECORD_BYTES[verb] + size_of(step_ids), self.free_bytes)

    def _drop_past_changes(self) -> int:
        """They are only shown, so they give way to what steps need. Returns the bytes that this frees."""
        free = self.free_bytes
        for record in self:
            if record.changes:
                self.put(record.replace(changes=[]))
        return self.free_bytes - free

    def _check_room(self, size: int, free: int) -> None:
        lacking = size + _ROOM_FOR_OUTCOMES - free
        if lacking > 0 and lacking > self._drop_past_changes():
            raise Invalid(
                f"this would take the Receipt past its limit of {MAX_RECEIPT_BYTES // MIB} MiB, so nothing "
                f"was sent; send less in one call, or split the {self.owner.kind}"
            )
