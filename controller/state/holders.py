"""Which Stack holds which outside thing, over all the namespaces that this operator watches.

The Receipts are the record, and this is their index. A pass also reserves what it is about to take up,
before it awaits anything, so that of two Stacks that arrive together only one finds the thing free.
"""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache, TTLCache
from pydantic import ValidationError

from controller.api.base import Json, JsonObject
from controller.api.canonical import canonical
from controller.api.names import Owner, step_label
from controller.api.problems import Forbidden
from controller.api.receipt import Record, ResourceState
from controller.engine import records, runs
from controller.engine.journal import Receipt
from controller.ports import RecordStore

_LOGIN_SECONDS = 30


class Holding(NamedTuple):
    owner: Owner
    step: str
    addresses: tuple[int, ...]
    members: tuple[str, ...]
    id: Json
    connection: str | None
    login: str
    claimed_at: float | None
    started_at: float
    is_seen: bool
    is_own: bool
    is_released: bool
    # The id of an attempt that has no outcome, and for how many seconds it could take effect.
    unanswered: tuple[str, float] | None
    is_reserved: bool = False  # by a pass that is still running, and may yet make a call

    @classmethod
    def of(cls, owner: Owner, record: Record, members: Iterable[str]) -> "Holding":
        thing, run = record.thing, record.run
        assert thing is not None
        return cls(
            owner,
            step_label(record.step, record.item),
            _addresses(thing),
            tuple(members),
            thing.id if thing.create_location else None,
            thing.connection,
            thing.login,
            thing.claimed_at,
            thing.started_at,
            thing.seen,
            thing.is_own,
            thing.is_released,
            (run.attempt, runs.landing_seconds(run)) if run and run.attempt and run.outstanding else None,
        )

    @property
    def subject(self) -> Hashable:
        """Which step holds what."""
        return self.step, self.addresses, self.members

    @property
    def rank(self) -> tuple[float, float, tuple[str, ...]]:
        """A claim is made only where nobody holds the thing, so the later one stands.

        Two Stacks may also have kept one thing with no claim. Then the first to name it keeps it.
        """
        return self.claimed_at or 0, -self.started_at, self.owner[:3]


def _addresses(thing: ResourceState) -> tuple[int, ...]:
    # Where the target chooses the id, the names alone fit every thing of the kind.
    id = canonical(thing.id) if thing.create_location else ""
    names = () if thing.create_location and thing.id is None else (thing.identity, *thing.aliases)
    return (*(hash((thing.target, name, id)) for name in names), *map(hash, thing.addresses))


class Holders:
    def __init__(self) -> None:
        self.logins: TTLCache[tuple[str, str], str] = TTLCache(10_000, _LOGIN_SECONDS)
        self._recorded: dict[Owner, tuple[tuple[str, tuple[int, bool]], list[Holding]]] = {}
        self._reserved: dict[Owner, dict[Hashable, Holding]] = {}
        self._by_address: defaultdict[int, list[Holding]] = defaultdict(list)
        # By holder and step: who has asked it to look at its thing, and whether it has seen it since.
        self._asked: LRUCache[tuple[Owner, str], dict[tuple[Owner, str], bool]] = LRUCache(10_000)
        self._loading = asyncio.Lock()
        self._is_loaded = False

    def clear(self) -> None:
        for index in (self._recorded, self._reserved, self._by_address, self._asked):
            index.clear()

    def notice(self, receipt: Receipt, is_deleted: bool = False) -> None:
        owner, uid, generation = receipt.owner, receipt.uid, (receipt.revision, not receipt.missing)
        if owner.kind != "Stack":
            return
        (known_uid, known_generation), before = self._recorded.get(owner, (("", (0, False)), []))
        # The watch lags behind the passes, which tell of their own writes.
        if known_uid == uid and known_generation >= generation and not is_deleted:
            return
        self._unlist(before)
        if is_deleted:
            self._recorded.pop(owner, None)
        else:
            self._recorded[owner] = (uid, generation), self._list(_holdings_in(owner, receipt.spec))

    def reserve(self, holding: Holding) -> None:
        self.withdraw(holding)  # a pass that failed has left its own
        self._reserved.setdefault(holding.owner, {})[holding.subject] = holding
        self._list([holding])

    def withdraw(self, holding: Holding) -> None:
        if reserved := self._reserved.get(holding.owner, {}).pop(holding.subject, None):
            self._unlist([reserved])

    def pass_ended(self, owner: Owner, receipt: Receipt | None) -> None:
        """All that the pass took up is in its Receipt now."""
        if receipt:
            self.notice(receipt)
        self._unlist(list(self._reserved.pop(owner, {}).values()))

    def yet_to_see(self, holders: list[Holding], asker: Holding) -> list[Holding]:
        """Those that have not seen their things since they were asked. Once all have, that is forgotten."""
        key = asker.owner, asker.step
        # For each holder: its askers, and whether it has seen its thing since each asked.
        asked = [self._asked.setdefault((holder.owner, holder.step), {}) for holder in holders]
        has_seen = [askers.setdefault(key, False) for askers in asked]
        if all(has_seen):
            for askers in asked:
                askers.pop(key, None)
        return [holder for holder, seen in zip(holders, has_seen, strict=True) if not seen]

    def saw(self, owner: Owner, step: str) -> None:
        askers = self._asked.get((owner, step), {})
        askers.update(dict.fromkeys(askers, True))

    def rivals(self, ours: Holding) -> list[Holding]:
        return [each for each in self._of_same_thing(ours) if not each.is_released]

    def was_taken_meanwhile(self, ours: Holding) -> bool:
        """Whether another Stack has had the thing since this one took it up."""
        others = () if ours.is_own else self._of_same_thing(ours)
        return any(
            each.is_seen and not each.is_own and (each.claimed_at or 0) > (ours.claimed_at or 0)
            for each in others
        )

    def _of_same_thing(self, ours: Holding) -> list[Holding]:
        found = {id(each): each for address in ours.addresses for each in self._by_address.get(address, ())}
        return [
            each
            for each in found.values()
            if each.owner != ours.owner
            and not set(each.members).isdisjoint(ours.members)
            and (None in (each.id, ours.id) or str(each.id) == str(ours.id))
        ]

    async def load(self, store: RecordStore, namespace: str) -> None:
        """Where no watch runs: from as many Receipts as the caller may list."""
        async with self._loading:
            for scope in () if self._is_loaded else (None, namespace):
                with suppress(Forbidden):
                    async for receipt in store.each(scope):
                        self.notice(receipt)
                    self._is_loaded = scope is None
                    return

    def _list(self, holdings: list[Holding]) -> list[Holding]:
        for holding in holdings:
            for address in holding.addresses:
                self._by_address[address].append(holding)
        return holdings

    def _unlist(self, holdings: list[Holding]) -> None:
        for holding in holdings:
            for address in holding.addresses:
                self._by_address[address].remove(holding)
                if not self._by_address[address]:
                    del self._by_address[address]


def _holdings_in(owner: Owner, receipt: JsonObject) -> list[Holding]:
    try:
        ensured = [Record.model_validate(each) for each in receipt.get("records", ()) if "thing" in each]
    except ValidationError:
        return []  # its Stack is Invalid, and says why
    return [Holding.of(owner, each, members) for each in ensured if (members := records.had_members(each))]
