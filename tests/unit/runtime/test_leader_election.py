"""Replicas that contend for one Lease, on a clock that the test turns."""

import asyncio
import copy

import pytest

from controller.cluster.client import Cluster, Rejected, Unreachable
from controller.runtime.election import Elector, Timing, lease_name

TIMING = Timing()


class LeaseStore(Cluster):
    """One object, with compare-and-swap."""

    def __init__(self):
        self.now = 0.0
        self.lease = None
        self.version = 0
        self.down = False
        self.lose_reply = False
        self.latency = 0

    def replica(self, **options):
        return Elector(self, "system", "fixpoint", clock=lambda: self.now, **options)

    async def request(self, identity, method, path, *, body=None, **_):
        await asyncio.sleep(0)
        if self.down:
            raise Unreachable("down")
        if self.lease is None and method != "POST":
            raise Rejected(404, "NotFound", "")
        if method != "GET":
            stored = self.lease or {"metadata": {}, "spec": {}}
            if body["metadata"].get("resourceVersion") != stored["metadata"].get("resourceVersion"):
                raise Rejected(409, "Conflict", "")
            self.version += 1
            self.lease = {
                "metadata": {"resourceVersion": str(self.version)},
                "spec": stored["spec"] | body["spec"],
            }
            self.now += self.latency
            if self.lose_reply:
                raise Unreachable("lost")
        return copy.deepcopy(self.lease)

    def watch(self, *_, **__):
        raise NotImplementedError


@pytest.fixture
def store():
    return LeaseStore()


@pytest.fixture
async def pair(store):
    leader, standby = store.replica(), store.replica()
    await leader.turn()
    await standby.turn()
    assert leader.held and standby.standing_by
    return leader, standby


async def seconds_to_take_over(store, standby, old_leader):
    start = store.now
    while True:
        pause = await standby.turn()
        assert not (standby.held and old_leader.held)
        if standby.held:
            return store.now - start
        store.now += pause


async def test_of_replicas_that_start_together_one_leads(store):
    replicas = [store.replica() for _ in range(3)]
    await asyncio.gather(*(replica.turn() for replica in replicas))
    assert sum(replica.held for replica in replicas) == 1


async def test_of_standbys_that_see_the_lease_expire_together_one_leads(store, pair):
    standbys = [pair[1], store.replica()]
    await standbys[1].turn()
    store.now += TIMING.duration
    await asyncio.gather(*(standby.turn() for standby in standbys))
    assert sum(standby.held for standby in standbys) == 1


async def test_a_leader_that_renews_is_never_replaced(store, pair):
    leader, standby = pair
    for _ in range(100):
        store.now += await leader.turn()
        await standby.turn()
        assert leader.held and not standby.held


async def test_a_standby_leads_within_20_seconds_of_the_leaders_death(store, pair):
    leader, standby = pair
    await leader.turn()  # the worst case: it dies as it renews, just after the standby looked
    store.now += TIMING.poll
    taken = TIMING.poll + await seconds_to_take_over(store, standby, leader)
    assert TIMING.duration <= taken <= TIMING.duration + 2 * TIMING.poll
    assert TIMING.duration + 2 * TIMING.poll <= 20 - 3  # the rest is for listing


async def test_a_standby_leads_within_3_seconds_of_a_release(store, pair):
    leader, standby = pair
    await leader.release()
    store.now += TIMING.poll
    assert await seconds_to_take_over(store, standby, leader) == 0
    assert TIMING.poll <= 3 - 2
    assert store.lease["spec"]["leaseTransitions"] == 1


async def test_a_frozen_leader_knows_it_has_lost_before_it_asks_anyone(store, pair):
    leader, _ = pair
    store.now += TIMING.trust
    assert not leader.held
    assert TIMING.trust + TIMING.renew < TIMING.duration


async def test_a_thawed_leader_stands_by_and_cannot_release_anothers_lease(store, pair):
    leader, standby = pair
    await seconds_to_take_over(store, standby, leader)
    await leader.release()
    await leader.turn()
    assert leader.standing_by and not leader.held
    assert store.lease["spec"]["holderIdentity"] == standby.identity


async def test_trust_counts_from_when_a_slow_renewal_began(store, pair):
    leader, _ = pair
    store.latency = TIMING.trust
    await leader.turn()
    assert not leader.held


async def test_a_leader_stops_during_an_outage_and_leads_again_after_it(store, pair):
    leader, _ = pair
    store.down = True
    while store.now < 120:
        store.now += await leader.turn()
        assert leader.held == (store.now < TIMING.trust)
    store.down = False
    await leader.turn()
    assert leader.held


async def test_a_renewal_whose_reply_is_lost_does_not_cost_the_lease(store, pair):
    leader, _ = pair
    store.lose_reply = True
    await leader.turn()
    store.lose_reply = False
    store.now += TIMING.trust
    await leader.turn()
    assert leader.held


async def test_a_lease_that_someone_deletes_is_made_again(store, pair):
    leader, _ = pair
    store.lease = None
    await leader.turn()
    assert store.lease["spec"]["holderIdentity"] == leader.identity


def test_operators_share_a_lease_only_if_they_watch_the_same_namespaces():
    assert lease_name(["a", "b"]) == lease_name(["b", "a", "a"])
    assert len({lease_name(each) for each in ([], ["a"], ["b"], ["a", "b"])}) == 4
    assert lease_name([]) == "fixpoint"


async def test_a_lease_held_with_a_store_never_looks_free_to_an_earlier_release(store):
    first, second, third = (store.replica(has_store=True) for _ in range(3))
    await first.turn()
    assert store.lease["spec"]["leaseDurationSeconds"] > 10 * 365 * 86400
    assert await seconds_to_take_over(store, second, first) < 17
    await second.release()
    assert store.lease["spec"]["holderIdentity"]
    assert await seconds_to_take_over(store, third, second) == 0
    assert third.was_handed_over
