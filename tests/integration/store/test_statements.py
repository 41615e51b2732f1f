"""The store's own promises, on a real PostgreSQL and with no operator."""

import asyncio
import hashlib
import json
from pathlib import Path
from random import Random

import pytest

from controller.api.names import Owner
from controller.api.problems import Stale
from controller.api.store_mark import StoreMark, marked
from controller.backends.postgresql import records as table
from controller.backends.postgresql.address import StoreAddress
from controller.backends.postgresql.database import (
    SCHEMA_VERSION,
    Database,
    StoreError,
    Unstorable,
    migration,
)
from controller.backends.postgresql.inboxes import check_inboxes, pending_in
from controller.backends.postgresql.notes import Note, NoteKey, Notes
from controller.backends.postgresql.records import Change, Records, blank
from controller.inbox.row_keys import entry_in
from tests.testbed.store import schema_of

GOLDEN = json.loads((Path(__file__).parents[2] / "golden" / "store-1.json").read_text())
INBOX = ("shop", "pay")


@pytest.fixture
async def replicas(store):
    databases = [Database(StoreAddress.read(store)) for _ in range(3)]
    await databases[0].read_clock()
    yield [Records(database) for database in databases]
    for database in databases:
        await database.close()


@pytest.fixture
def records(replicas):
    return replicas[0]


def opening(name, max_pending=None, **columns):
    opened = {"inbox": "pay", "operation": "{}", "opened_at": 1.0} | columns
    return Change(blank(Owner("Operation", "shop", name)), opened, max_pending)


async def test_max_pending_holds_for_replicas_that_write_at_once(replicas):
    writes = [replicas[number % 3].write_all([opening(f"m{number}", 7)]) for number in range(30)]
    results = [result for [result] in await asyncio.gather(*writes)]
    assert (results.count("full"), await pending_in(replicas[0].database, INBOX)) == (23, 7)


async def test_a_lane_has_one_turn_at_a_time_and_loses_none(replicas):
    async def admit(records, names):
        for name in names:
            await records.write_all(
                [opening(name, lane="one", due_at=1.0)._replace(if_waiting={"due_at": None})]
            )

    async def work(records):
        while len(ended) < 60:
            for row in await records.claim(5, 5, {}):
                running.append(row.position)
                assert len(running) == 1 and not row.is_waiting
                await asyncio.sleep(random.random() / 500)
                ended.append(running.pop())
                await records.write(row, {"opened_at": None, "due_at": None, "claimed_by": None})

    random, running, ended = Random(1), [], []
    admissions = [
        admit(each, [f"m{index}-{number}" for number in range(20)]) for index, each in enumerate(replicas)
    ]
    async with asyncio.timeout(60):
        await asyncio.gather(*admissions, *map(work, replicas))
    assert (ended, await pending_in(replicas[0].database, INBOX)) == (sorted(ended), 0)


async def test_a_claim_that_has_run_out_goes_to_another_and_voids_the_first(replicas, monkeypatch):
    first, second, third = replicas
    await first.write_all([opening("m", due_at=1.0)])
    monkeypatch.setattr(table, "CLAIM_SECONDS", -1.0)
    [lapsed] = await first.claim(1, 1, {})
    monkeypatch.undo()
    assert (len(await second.claim(1, 1, {})), await third.claim(1, 1, {})) == (1, [])
    with pytest.raises(Stale):
        await first.write(lapsed, {"receipt": "{}"})


async def test_a_value_that_cannot_be_stored_fails_no_other_write(records):
    writes = [records.write_all([opening("good")]), records.write_all([opening("bad", lane="\0")])]
    [good], bad = await asyncio.gather(*writes, return_exceptions=True)
    assert (good.name, type(bad)) == ("good", Unstorable)


async def test_expiry_goes_in_bounded_batches(records, monkeypatch):
    monkeypatch.setattr(table, "SWEPT_AT_ONCE", 2)
    ended = {"opened_at": None, "gone_at": 1.0}
    old = [opening(f"old{number}", **ended, expires_at=2.0) for number in range(3)]
    rows = await records.write_all([*old, opening("kept", **ended, expires_at=1e12), opening("open")])
    assert [await records.sweep() for _ in range(3)] == [True, True, False]
    left = {
        row.name: row.operation for row in await records.read_all([row.key for row in rows]) if row.revision
    }
    assert left == {"kept": None, "open": "{}"}


async def test_an_inbox_whose_mark_was_missed_stays_behind_and_runs_nothing(records):
    async def is_behind(mark):
        return (await check_inboxes(records.database, {INBOX: mark}))[INBOX].is_behind

    mark = StoreMark(id=records.database.id, revision=2)
    await records.write_all([opening("a", due_at=1.0)])
    assert await is_behind(mark)
    await records.write_all([opening("b", due_at=1.0)])
    assert (await is_behind(mark), await records.claim(5, 5, {})) == (True, [])
    assert await is_behind(None)
    assert (await is_behind(mark.replace(is_waived=True)), len(await records.claim(5, 5, {}))) == (False, 2)
    assert (await is_behind(mark), await is_behind(StoreMark(id="another"))) == (False, True)


async def test_replicas_that_start_together_set_up_one_store(store):
    async def start(database):
        for _ in range(2):
            try:
                await database.read_clock()
            except StoreError:
                continue
        await database.close()
        return database.id

    ids = await asyncio.gather(*(start(Database(StoreAddress.read(store))) for _ in range(3)))
    assert len(set(ids)) == 1 and ids[0]


async def test_the_store_of_a_later_release_is_left_alone(records, postgres, store):
    postgres.query(f"UPDATE {schema_of(store)}.store SET version = {SCHEMA_VERSION + 1}")
    with pytest.raises(StoreError, match="only a later release"):
        await Database(StoreAddress.read(store)).read_clock()


async def test_what_version_1_stored_opens_whole(store, postgres):
    schema = schema_of(store)
    assert hashlib.sha256(migration("fixpoint", 1).encode()).hexdigest() == GOLDEN["migration"]
    postgres.query(f"SET ROLE {schema}; {migration(schema, 1)}".replace("%", "%%"), ())
    for name, rows in GOLDEN["tables"].items():
        statement = (
            f"INSERT INTO {schema}.{name} SELECT * FROM json_populate_recordset(NULL::{schema}.{name}, %s)"
        )
        postgres.query(statement, [json.dumps(rows)])
    records = Records(Database(StoreAddress.read(store)))
    for name, expected in GOLDEN["entries"].items():
        entry = entry_in(await records.read(Owner("Operation", "shop", name)))
        assert [
            entry.delivery.key,
            entry.end and entry.end.phase,
            entry.end and entry.end.outputs,
        ] == expected
    row = await records.read(Owner("Stack", "shop", "team"))
    assert marked(row.spec(), StoreMark(id=GOLDEN["id"], revision=row.receipt_revision)) == GOLDEN["copy"]
    await (bookmark := Note(Notes(records.database), NoteKey("shop", "Inbox", "ticks"))).read()
    assert set(bookmark.content) == {"uid", "witness", "notes"}
    await records.database.close()
