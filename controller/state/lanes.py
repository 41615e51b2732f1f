"""Whose turn it is in each lane: the Operations of an Inbox that must run one after another.

Every Operation carries its Place, and this is their index. A watch shows creations in the order in which
they happened, so whoever has seen an Operation has seen all that are ahead of it. It can only lag in
showing that one has ended, which makes the next wait longer.
"""

from collections import defaultdict
from decimal import Decimal
from typing import NamedTuple

from controller.api.names import LANE_LABEL, Owner
from controller.api.place import Place
from controller.api.status import Phase
from controller.api.subject import Subject
from controller.engine.journal import Receipt, has_left_effects
from controller.state.listings import Listings

Lane = tuple[str, str | None, str]  # its namespace, lender and hash


def _lane_at(owner: Owner, place: Place) -> Lane:
    return owner.namespace, owner.lender, place.lane


class _Rank(NamedTuple):
    # Two replicas can store requests in another order than they numbered them. One that has begun goes on.
    is_waiting: bool
    position: int
    name: str


class _Highest(NamedTuple):
    version: Decimal
    owner: Owner


class Lanes:
    def __init__(self) -> None:
        self._unfinished: defaultdict[Lane, dict[Owner, _Rank]] = defaultdict(dict)
        self._lane_of: dict[Owner, Lane] = {}
        self._entered: dict[Lane, Owner] = {}  # known before the watch shows that it has begun
        self._highest: dict[tuple[Lane, str], _Highest] = {}

    def clear(self) -> None:
        for index in (self._unfinished, self._lane_of, self._entered, self._highest):
            index.clear()

    def notice(self, owner: Owner, operation: Subject | None) -> Owner | None:
        """The Operation whose turn has come by this change. None stands for one that is gone."""
        place = Place.of(operation.body) if operation else None
        lane = _lane_at(owner, place) if place else self._lane_of.get(owner)
        if lane is None:
            return None
        before = self._turn(lane)
        if operation and place and not operation.has_ended:
            self._unfinished[lane][owner] = _Rank(
                place.is_retried or operation.started_as is None, place.position, owner.name
            )
            self._lane_of[owner] = lane
        else:
            self._leave(owner, lane)
            if operation and place and operation.status["phase"] == Phase.SUCCEEDED:
                self.has_run(owner, place)
        return turn[0] if (turn := self._turn(lane)) and turn != before else None

    def notice_receipt(self, receipt: Receipt, is_deleted: bool) -> None:
        owner = receipt.owner
        if (place := Place.read(receipt.spec.get("place"))) is None:
            return
        key = _lane_at(owner, place), place.scale
        if not is_deleted and has_left_effects(receipt.spec):
            self.has_run(owner, place)
        elif is_deleted and key in self._highest and self._highest[key].owner == owner:
            del self._highest[key]

    def enter(self, owner: Owner, place: Place) -> bool:
        """Whether it is this Operation's turn. Once it is, it stays so until the Operation ends."""
        lane = _lane_at(owner, place)
        # One that is retried goes to the back, and the watch may not have shown that yet.
        if self._turn(lane) != (owner, place.position):
            return False
        self._entered[lane] = owner
        return True

    def last_position(self, owner: Owner, place: Place) -> int:
        ranks = self._unfinished.get(_lane_at(owner, place), {})
        return max((rank.position for rank in ranks.values()), default=place.position)

    def superseding(self, owner: Owner, place: Place) -> Decimal | None:
        highest = self._highest.get((_lane_at(owner, place), place.scale))
        return (
            highest.version
            if highest and place.version is not None and highest.version > place.version
            else None
        )

    def _turn(self, lane: Lane) -> tuple[Owner, int] | None:
        ranks = self._unfinished.get(lane, {})
        first = self._entered.get(lane) or min(ranks, key=ranks.__getitem__, default=None)
        return first and (first, ranks[first].position)

    def _leave(self, owner: Owner, lane: Lane) -> None:
        self._lane_of.pop(owner, None)
        self._unfinished[lane].pop(owner, None)
        if not self._unfinished[lane]:
            del self._unfinished[lane]
        if self._entered.get(lane) == owner:
            del self._entered[lane]

    def has_run(self, owner: Owner, place: Place) -> None:
        key = _lane_at(owner, place), place.scale
        if place.version is not None and (
            key not in self._highest or place.version >= self._highest[key].version
        ):
            self._highest[key] = _Highest(place.version, owner)


class WatchedTurns:
    """Implements `Turns`."""

    def __init__(self, lanes: Lanes, listings: Listings) -> None:
        self._lanes = lanes
        self._listings = listings

    async def enter(self, owner: Owner, place: Place) -> str | None:
        await self._listings.complete("Operation")
        if self._lanes.enter(owner, place):
            return None
        return f"kubectl get fxop -n {owner.namespace} -l {LANE_LABEL}={place.lane}"

    async def superseding(self, owner: Owner, place: Place) -> Decimal | None:
        await self._listings.complete("Receipt")
        return self._lanes.superseding(owner, place)

    def has_run(self, owner: Owner, place: Place) -> None:
        self._lanes.has_run(owner, place)
