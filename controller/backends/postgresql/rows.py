"""One row of `records`, and what follows for its other columns from its Receipt. A stored format."""

import json
from typing import Any, NamedTuple

from controller.api.base import JsonObject, moment_of, seconds, timestamp
from controller.api.canonical import canonical
from controller.api.names import Owner, OwnerKind
from controller.api.place import Place
from controller.api.status import Phase
from controller.api.subject import Subject
from controller.engine.journal import Receipt, expiry_of, has_left_effects
from controller.ports import KeptElsewhere

Columns = dict[str, Any]

# The leader looks for an owner before it deletes its Receipt. The sweep is for those whose copies are lost.
_LEFT_TO_THE_LEADER_SECONDS = 30 * 86400
_MOST_DIGITS = 400  # more than any version of a message has. One written by hand could not be read back


class Row(NamedTuple):
    namespace: str
    kind: OwnerKind
    name: str
    revision: int = 0  # changes with every write. 0: there is no such row
    lender: str | None = None
    receipt: str | None = None  # its `spec`, whole
    receipt_revision: int | None = None
    is_unconfirmed: bool = False  # a Receipt in the cluster that has no mark would count, and not this one
    gone_at: float | None = None  # when `operation` is dropped, or was
    expires_at: float | None = None
    # The rest is for deliveries.
    inbox: str | None = None  # as in the label
    alias: str | None = None
    operation: str | None = None
    status: str | None = None
    opened_at: float | None = None  # set while it has an Operation that has not ended
    is_failed: bool = False
    needs_person: bool = False
    is_shown: bool = False  # its Operation is an object in the cluster, which the leader runs
    shown_in: str | None = None  # the namespace's witness at the time
    lane: str | None = None
    position: int | None = None
    is_waiting: bool = False  # for an earlier one of its lane
    scale: str | None = None
    version: str | None = None  # once it supersedes lower ones
    due_at: float | None = None  # of its next pass, or of the end of its claim
    claimed_by: str | None = None

    @property
    def key(self) -> Owner:
        return Owner(self.kind, self.namespace, self.name)

    @property
    def owner(self) -> Owner:
        return Owner(self.kind, self.namespace, self.name, self.lender)

    def spec(self) -> JsonObject | None:
        return json.loads(self.receipt) if self.receipt else None

    def receipt_for(self, owner: Owner, spec: JsonObject | None = None) -> Receipt | None:
        """`spec` saves decoding it. Raises KeptElsewhere."""
        if (spec := spec or self.spec()) is None:
            return None
        if self.lender != owner.lender:
            raise KeptElsewhere(owner, self.lender)
        return Receipt(owner, spec, "", self.receipt_revision or 0)

    def as_kept(self) -> Receipt | None:
        """For showing: with the time at which its Operation goes, which no pass writes into it."""
        if (spec := self.spec()) and self.gone_at:
            spec["goneAt"] = timestamp(self.gone_at)
        return self.receipt_for(self.owner, spec)

    def subject(self) -> Subject | None:
        if self.operation is None:
            return None
        body = json.loads(self.operation)
        return Subject.of(self.kind, body | {"status": json.loads(self.status)} if self.status else body)


def with_receipt(
    row: Row, owner: Owner, spec: JsonObject, declared: JsonObject | None, now: float
) -> Columns:
    """`declared` is as for `settled`."""
    columns = {"receipt": canonical(spec), "lender": owner.lender, "is_unconfirmed": False}
    place = Place.read(spec.get("place"))
    if place and place.version is not None and abs(place.version.adjusted()) <= _MOST_DIGITS:
        columns |= {"lane": row.lane or place.lane, "scale": place.scale}
        if "end" in spec:  # until then, one that is being retried counts as it did
            columns["version"] = str(place.version) if has_left_effects(spec) else None
    elif row.version is not None:
        columns["version"] = None
    return columns | settled(row, spec, declared, now)


def settled(row: Row, spec: JsonObject | None, declared: JsonObject | None, now: float) -> Columns:
    """What differs from `row` once it has this Receipt. `declared` is its Operation's spec, if it has one."""
    spec, columns = spec or {}, Columns()
    phase = spec["end"]["phase"] if "end" in spec else None
    gone_at = None
    if declared is None:
        gone_at = moment_of(spec["goneAt"]) if "goneAt" in spec else row.gone_at if row.inbox else None
    elif phase == Phase.SUCCEEDED and not row.is_shown and "ttlAfterSuccess" in declared:
        gone_at = moment_of(spec["end"]["at"]) + seconds(declared["ttlAfterSuccess"])
        columns = {"status": None, "needs_person": False, "due_at": None, "claimed_by": None}
    is_open = declared is not None and phase is None
    if is_open and row.opened_at is None:
        columns = {"status": None, "needs_person": False} | ({} if row.claimed_by else {"due_at": now})
    expires_at = expiry_of(spec, gone_at) if gone_at and phase and "retention" in spec else None
    if not spec:
        expires_at = gone_at  # it has nothing to remember
    columns |= {
        "opened_at": (row.opened_at or now) if is_open else None,
        "is_failed": declared is not None and phase == Phase.FAILED,
        "gone_at": gone_at,
        "expires_at": expires_at and expires_at + (0 if row.inbox else _LEFT_TO_THE_LEADER_SECONDS),
    }
    return {name: value for name, value in columns.items() if getattr(row, name) != value}


def declared_in(row: Row) -> JsonObject | None:
    return json.loads(row.operation)["spec"] if row.operation else None
