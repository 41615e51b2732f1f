"""Finds all that is stored for a key. It only reads, and with the rights of whoever asks.

A key's own Operation or Receipt is under a name that follows from the key. A dead letter is not, nor is a
message whose identity has more in it than its id. Those are found by the Delivery that they carry.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from controller.api.names import DELIVERY, LANE_LABEL, Owner
from controller.api.object_view import ObjectView
from controller.api.place import Place
from controller.api.problems import Forbidden
from controller.api.subject import Subject
from controller.cluster.client import METADATA_LIST, OPERATOR, Cluster, path_of
from controller.cluster.objects import each_in
from controller.engine.journal import Receipt
from controller.inbox.delivery import DEAD_LETTER_LABEL, INBOX_LABEL, Delivery, inbox_label, operation_name
from controller.inbox.keys import entry_of
from controller.inbox.typed_key import TypedKey
from controller.ports import KeptElsewhere, RecordStore
from controller.state.lanes import Lanes


@dataclass(frozen=True, slots=True)
class Trace:
    """It has an Operation, a Receipt, or both. With neither, its Receipt is at a lender who hides it."""

    owner: Owner
    operation: Subject | None
    receipt: Receipt | None


@dataclass(slots=True)
class Findings:
    traces: list[Trace] = field(default_factory=list)
    unsearched: str | None = None  # a lender whose Receipts the caller may not list


@dataclass(frozen=True, slots=True)
class Ahead:
    count: int
    holder: Subject  # whose turn it is


def belongs(
    annotation: str | None, inbox: str, key: TypedKey, names: Sequence[str], may_be_keyless: bool
) -> bool:
    """Whether a Delivery is of this key, whose own Operation would have one of these names."""
    delivery = Delivery.read(annotation)
    if delivery is None or delivery.inbox != inbox:
        return False
    # A dead letter that names no key has only the source's id to go by.
    goes_by_id = not key.is_exact or (may_be_keyless and not delivery.key_of)
    return delivery.key_of in names or (goes_by_id and key.is_shown_as(delivery.key))


@dataclass(frozen=True)
class Lookup:
    cluster: Cluster
    receipts: RecordStore
    namespace: str
    inbox: str
    lender: str | None

    async def find(self, key: TypedKey) -> Findings:
        """The key's own trace comes first."""
        names = [operation_name(self.inbox, identity) for identity in key.identities]
        found = Findings([trace for name in names if (trace := await self._trace(name))])

        def is_its(annotation: str | None, is_dead_letter: bool = False) -> bool:
            return belongs(annotation, self.inbox, key, names, is_dead_letter and not found.traces)

        others = [
            each.metadata["name"]
            async for each in self._operations(only_dead_letters=bool(found.traces))
            if is_its(each.annotations.get(DELIVERY), DEAD_LETTER_LABEL in each.metadata["labels"])
        ]
        if not found.traces:
            others += [name async for name, delivery in self._recorded(self.namespace) if is_its(delivery)]
        if not found.traces and self.lender:
            try:
                others += [name async for name, delivery in self._recorded(self.lender) if is_its(delivery)]
            except Forbidden:
                found.unsearched = self.lender
        for name in dict.fromkeys(others):
            if name not in (each.owner.name for each in found.traces) and (trace := await self._trace(name)):
                found.traces.append(trace)
        return found

    async def ahead_of(self, operation: Subject) -> Ahead | None:
        """None if it has no lane, or its turn has come."""
        if operation.has_ended or (place := Place.of(operation.body)) is None:
            return None
        path, selector = path_of("Operation", self.namespace), f"{LANE_LABEL}={place.lane}"
        lanes, holder, ahead = Lanes(), None, set[Owner]()
        unfinished: dict[Owner, Subject] = {}
        async for body in each_in(self.cluster, path, selector):
            other, its_place = Subject.of("Operation", body), Place.of(body)
            if its_place and other.owner.lender == operation.owner.lender and not other.has_ended:
                unfinished[other.owner] = other
                holder = lanes.notice(other.owner, other) or holder
                if its_place.position < place.position:
                    ahead.add(other.owner)
        if holder is None or holder == operation.owner or operation.owner not in unfinished:
            return None
        return Ahead(len(ahead | {holder}), unfinished[holder])

    async def _trace(self, name: str) -> Trace | None:
        # In this order: an Operation that expires has left its Receipt by then.
        body = await self.cluster.get(OPERATOR, path_of("Operation", self.namespace, name))
        owner = Owner("Operation", self.namespace, name)
        operation = Subject.of("Operation", body) if body else None
        try:
            # Not at the lender first, so that a key which was never seen needs no rights there.
            receipt = await self.receipts.load(owner)
        except KeptElsewhere as elsewhere:
            owner = elsewhere.owner
            try:
                receipt = await self.receipts.load(owner)
            except Forbidden:
                return Trace(owner, operation, None)
        return Trace(owner, operation, receipt) if entry_of(name, body, receipt) else None

    async def _operations(self, *, only_dead_letters: bool) -> AsyncIterator[ObjectView]:
        selector = f"{INBOX_LABEL}={inbox_label(self.inbox)}"
        selector += f",{DEAD_LETTER_LABEL}" if only_dead_letters else ""
        path = path_of("Operation", self.namespace)
        async for body in each_in(self.cluster, path, selector, accept=METADATA_LIST):
            yield ObjectView(body)

    async def _recorded(self, kept_in: str) -> AsyncIterator[tuple[str, str | None]]:
        """The name and Delivery of each of this namespace's Operations that has its Receipt there."""
        async for receipt in self.receipts.each(kept_in):
            if receipt.owner.namespace == self.namespace:
                yield receipt.owner.name, receipt.spec.get("delivery")
