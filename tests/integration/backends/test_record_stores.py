"""The contract of a record store. The simulation's is held to it too, or its schedules would prove little."""

import asyncio
from contextlib import AsyncExitStack
from random import Random

import pytest

from controller.api.canonical import canonical
from controller.api.dependencies import Named
from controller.api.names import Owner
from controller.api.problems import Stale
from controller.backends.kubernetes.services import ClusterServices
from controller.backends.postgresql.address import StoreAddress
from controller.backends.postgresql.database import Database
from controller.backends.postgresql.store import Store
from controller.cluster.kubernetes_client import KubernetesCluster
from controller.engine.journal import Needs
from tests.simulation.api_server import NAMESPACE, InMemory
from tests.testbed.store import new_store

NOTHING = Needs()


@pytest.fixture(
    params=["kubernetes", "simulated", "postgresql", pytest.param("both real", marks=pytest.mark.slow)]
)
async def place(request, monkeypatch):
    """A store, and a namespace that is empty in it."""
    async with AsyncExitStack() as clients:
        cluster, namespace = InMemory(), NAMESPACE
        if request.param in ("kubernetes", "both real"):
            real = request.getfixturevalue("namespace")
            monkeypatch.setenv("KUBECONFIG", str(real.cluster.operator_kubeconfig))
            cluster, namespace = (
                await clients.enter_async_context(await KubernetesCluster.connect()),
                real.name,
            )
        services = ClusterServices.on(cluster, None, None, None)
        if request.param in ("postgresql", "both real"):
            database = Database(StoreAddress.read(new_store(request.getfixturevalue("postgres"))))
            clients.push_async_callback(database.close)
            await database.read_clock()
            services = Store(database, services).for_objects
        yield services.receipts, namespace


@pytest.fixture
def store(place):
    return place[0]


@pytest.fixture
def owner(place):
    return Owner("Stack", place[1], "team")


def spec_of(owner, **fields):
    name = {"kind": owner.kind, "name": owner.name}
    return {"format": 1, "owner": name, "startedAt": "2030-01-01T00:00:00Z", **fields}


async def test_what_is_created_is_loaded_whole(store, owner):
    assert await store.load(owner) is None
    record = {"step": "a", "outputs": {"nothing": None, "yes": True, "text": "\u00e9\n", "deep": [{}]}}
    created = await store.create(owner, spec_of(owner, records=[record]), NOTHING)
    loaded = await store.load(owner)
    assert (loaded.owner, loaded.uid, loaded.spec) == (owner, created.uid, spec_of(owner, records=[record]))


async def test_kinds_and_long_names_are_kept_apart(store, owner):
    owners = [
        owner._replace(kind=kind, name="n" * 252 + end) for kind in ("Stack", "Operation") for end in "ab"
    ]
    for each in owners:
        await store.create(each, spec_of(each), NOTHING)
    assert [(await store.load(each)).spec for each in owners] == [spec_of(each) for each in owners]
    assert sorted([receipt.owner async for receipt in store.each(owner.namespace)]) == sorted(owners)


@pytest.mark.parametrize("verb", ["create", "commit"])
async def test_of_several_writers_exactly_one_wins(store, owner, verb):
    base = owner if verb == "create" else await store.create(owner, spec_of(owner), NOTHING)
    writes = [getattr(store, verb)(base, spec_of(owner, remakes=n), NOTHING) for n in range(1, 6)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    (winner,) = [result for result in results if not isinstance(result, Stale)]
    assert (await store.load(owner)).spec == winner.spec


async def test_a_commit_replaces_all_and_raises_the_revision(store, owner):
    first = await store.create(owner, spec_of(owner, remakes=1), NOTHING)
    second = await store.commit(first, spec_of(owner, firstRound=2), NOTHING)
    assert ((await store.load(owner)).spec, second.uid) == (spec_of(owner, firstRound=2), first.uid)
    assert second.revision > first.revision


async def test_nothing_is_written_or_deleted_from_an_old_copy(store, owner):
    old = await store.create(owner, spec_of(owner), NOTHING)
    changed = await store.commit(old, spec_of(owner, remakes=1), NOTHING)
    await store.commit(changed, old.spec, NOTHING)
    with pytest.raises(Stale):
        await store.commit(old, old.spec, NOTHING)
    with pytest.raises(Stale):
        await store.delete(old)
    assert await store.load(owner) is not None


async def test_a_copy_from_before_a_deletion_neither_comes_back_nor_overwrites(store, owner):
    old = await store.create(owner, spec_of(owner), NOTHING)
    await store.delete(old)
    with pytest.raises(Stale):
        await store.commit(old, spec_of(owner, remakes=1), NOTHING)
    assert await store.load(owner) is None
    new = await store.create(owner, spec_of(owner), NOTHING)
    with pytest.raises(Stale):
        await store.commit(old, spec_of(owner, remakes=1), NOTHING)
    assert new.uid != old.uid


async def test_it_tells_who_needs_a_connection(store, owner):
    async def needing(connection):
        return [each async for each in store.needing(owner.namespace, Named("Connection", connection))]

    receipt = await store.create(owner, spec_of(owner), Needs(True, {Named("Connection", "billing")}))
    assert (await needing("billing"), await needing("db")) == ([owner], [])
    receipt = await store.commit(
        receipt,
        spec_of(owner, remakes=1),
        Needs(True, {Named("Connection", "db"), Named("Secret", "billing")}),
    )
    assert (await needing("billing"), await needing("db")) == ([], [owner])
    await store.delete(receipt)
    assert (await needing("db"), await store.load(owner)) == ([], None)


async def test_a_receipt_is_due_once_its_retention_and_its_keys_have_passed(store, owner):
    ended = spec_of(owner, end={"phase": "Succeeded", "at": "1970-01-01T00:00:10Z"})
    gone = ended | {"retention": "1m", "goneAt": "1970-01-01T00:00:20Z"}
    receipt, due = await store.create(owner, spec_of(owner), NOTHING), []
    for spec in (ended, ended | {"retention": "1m"}, gone, gone | {"keysExpireAt": "1970-01-01T00:02:00Z"}):
        receipt = await store.commit(receipt, spec, NOTHING)
        due.append((await store.load(owner)).due_at)
    assert due == [None, 0, 80, 120]


async def test_many_records_come_back_as_committed_whatever_changes(store, owner):
    def by_item(receipt):
        return {record["item"]: record for record in receipt.spec["records"]}

    random, records = Random(1), {}
    receipt = await store.create(owner, spec_of(owner), NOTHING)
    for _ in range(25):
        for item in map(str, random.sample(range(150), random.choice((1, 10, 60)))):
            if random.random() < 0.02:
                records.pop(item, None)
            else:
                records[item] = {"step": "a", "item": item, "outputs": {"v": random.choice((1, True, "1"))}}
        committed = await store.commit(receipt, spec_of(owner, records=list(records.values())), NOTHING)
        receipt = await store.load(owner)
        assert canonical(by_item(receipt)) == canonical(by_item(committed)) == canonical(records)
    assert [by_item(each) async for each in store.each(owner.namespace)] == [records]


async def test_an_archive_lasts_while_it_is_listed(store, owner):
    records = [{"step": "a", "per": "1"}]
    receipt = await store.create(owner, spec_of(owner), NOTHING)
    names = [await store.archive(owner, records) for _ in range(2)]
    archives = [{"step": "a", "page": name, "values": ["1"]} for name in names]
    for listed in (archives, archives[:1]):
        receipt = await store.commit(receipt, spec_of(owner, archives=listed), NOTHING)
    assert [await store.recall(receipt, name) for name in names] == [records, None]
    await store.commit(receipt, spec_of(owner), NOTHING)
    with pytest.raises(Stale):
        await store.recall(receipt, names[1])
