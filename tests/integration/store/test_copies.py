"""Rows beside their objects, on a real PostgreSQL and the simulation's API server."""

import asyncio
from contextlib import suppress

import pytest

from controller.api.names import Owner
from controller.api.place import Place
from controller.api.problems import Invalid
from controller.api.store_mark import StoreMark, marked
from controller.backends.kubernetes.services import ClusterServices
from controller.backends.postgresql.address import StoreAddress
from controller.backends.postgresql.database import Database
from controller.backends.postgresql.records import blank
from controller.backends.postgresql.rows import with_receipt
from controller.backends.postgresql.store import Store
from controller.engine.journal import Needs
from controller.inbox.moving_in import MovingIn
from controller.inbox.row_keys import with_operation
from controller.inbox.showing import Showing
from tests.simulation.api_server import InMemory
from tests.testbed.manifests import resource

TEAM, KEY = Owner("Stack", "shop", "team"), Owner("Operation", "shop", "pay-1")
ENDED = {"end": {"phase": "Failed", "at": "2030-01-01T00:00:00Z", "hasEffects": True}}


@pytest.fixture
async def kept(store):
    database = Database(StoreAddress.read(store))
    await database.read_clock()
    yield Store(database, ClusterServices.on(InMemory(), None, None, None))
    await database.close()


def spec_of(owner, **fields):
    named = {"kind": owner.kind, "name": owner.name} | (
        {"namespace": owner.namespace} if owner.lender else {}
    )
    return {"format": 1, "owner": named, "startedAt": "2030-01-01T00:00:00Z", **fields}


@pytest.mark.parametrize(("real", "forged"), [(None, "rival"), ("platform", "rival"), ("platform", None)])
async def test_a_receipt_written_in_another_namespace_replaces_no_record(kept, real, forged):
    owner, forger, services = TEAM._replace(lender=real), TEAM._replace(lender=forged), kept.for_objects
    await services.receipts.create(owner, spec_of(owner, remakes=1), Needs())
    services.cluster.server.delete("Receipt", forger.receipt_name, forger.home)
    forgery = marked(spec_of(forger, remakes=2), StoreMark(is_waived=True))
    await services.cluster_receipts.create_only(forger, forgery, Needs())
    with pytest.raises(Invalid):
        await services.receipts.load(forger)
    assert (await kept.records.read(owner)).spec() == spec_of(owner, remakes=1)


async def test_a_version_counts_through_a_retry_and_an_absurd_one_harms_nobody(kept):
    async def commit(row, version, **fields):
        place = Place(lane="one", position=1, version=version).annotation()
        return await kept.records.write(
            row, with_receipt(row, KEY, spec_of(KEY, place=place, **fields), None, 0)
        )

    older = Place(lane="one", position=2, version=3)
    row = await commit(await commit(blank(KEY), 5, **ENDED), 5)
    assert await kept.records.superseding(KEY, older) == 5
    await commit(row, "1E+5000", **ENDED)
    assert ((await kept.records.read(KEY)).version, await kept.records.superseding(KEY, older)) == (
        None,
        None,
    )


@pytest.mark.parametrize(
    ("how", "comes_back"), [("deleted", False), ("deleted unseen", False), ("restored", True)]
)
async def test_only_a_person_can_make_a_dead_letter_go(kept, how, comes_back):
    async def term(until):
        showing = Showing(kept, MovingIn(kept), lambda owner: None)
        server.watchers[:] = [
            lambda before, after: (
                (after or before)["kind"] == "Operation" and showing.notice(after or before, not after)
            )
        ]
        task = asyncio.create_task(showing.run())
        async with asyncio.timeout(20):
            for condition in until:
                while not condition(await kept.records.read(KEY)):
                    await asyncio.sleep(0.05)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    server = kept.for_objects.cluster.server
    operation = resource("Operation", KEY.name, steps=[])
    operation["metadata"] |= {"namespace": "shop", "labels": {"fixpoint.dev/inbox": "pay"}, "annotations": {}}
    row = await kept.records.write(blank(KEY), with_operation(blank(KEY), operation, 1))
    await kept.records.write(
        row, with_receipt(row, KEY, spec_of(KEY, **ENDED), {}, 1) | {"needs_person": True, "due_at": None}
    )
    deleting = [lambda row: server.delete("Operation", KEY.name) or not row.is_shown] * (how == "deleted")
    await term([lambda row: row.shown_in, *deleting])
    if how == "deleted unseen":
        await kept.for_objects.receipts.load(KEY)  # as its first pass did
    server.wipe("Operation", KEY.name)
    await term([lambda row: not row.is_shown])
    assert bool((await kept.records.read(KEY)).operation) == comes_back
