"""A `once.sql` step commits one time, whatever happens to its connection."""

import asyncio
import json
from pathlib import Path

import pytest

from controller.actions.sql.ledger import LedgerTable
from controller.api.problems import Invalid
from controller.api.receipt import CapturedOutputs
from controller.api.sql import Ledger
from controller.engine.outcomes import Absent, Clash, Done, NotYet, Refused, Unavailable, Unknown
from tests.testbed.server import unique_name

ADD_ONE = "UPDATE counter SET n = n + 1"
SERVERS = ("postgres", "pgbouncer", "mariadb")
GOLDEN = json.loads((Path(__file__).parents[3] / "golden" / "sql-ledger.json").read_text())


@pytest.fixture(autouse=True)
def counter(db):
    db.add_counter()


class Paused:
    """Holds an attempt after its statements and before its COMMIT."""

    def __init__(self):
        self.reached, self.released = asyncio.Event(), asyncio.Event()

    async def __call__(self, answer):
        self.reached.set()
        await self.released.wait()
        return CapturedOutputs(outputs={"by": "first"})


async def test_a_repeat_returns_the_stored_outputs_and_runs_nothing(db, sql):
    returning = "; SELECT id, n FROM counter WHERE id = 2" if db.kind == "mysql" else " RETURNING id, n"
    call = await sql.call(f"INSERT INTO counter VALUES (2, 7){returning}", ADD_ONE)
    first, second = await sql.send(call, key="k"), await sql.send(call, key="k")
    assert first.captured.outputs == second.captured.outputs == {"rows": [{"id": 2, "n": 7}]}
    assert (first.replayed, second.replayed, db.count) == (False, True, 1)
    assert isinstance(await sql.send(call, key="k", fingerprint="v1:other"), Clash)
    assert db.count == 1


async def test_attempts_that_race_to_make_the_ledger_commit_once(db, sql):
    call = await sql.call(ADD_ONE)
    outcomes = await asyncio.gather(*(sql.send(call, key="k") for _ in range(8)))
    assert sorted(outcome.replayed for outcome in outcomes) == [False] + [True] * 7
    assert db.count == 1


@pytest.mark.on(*SERVERS)
@pytest.mark.parametrize("arrives", [True, False])
async def test_a_connection_cut_at_commit_is_settled_by_the_ledger(db, connect, proxy, arrives):
    gate = proxy(db.server.port)
    sql = connect(db.settings(gate.port))
    await sql.once("SELECT 1")
    call = await sql.call(ADD_ONE, "SELECT n FROM counter")
    gate.cut_when(lambda chunk: b"COMMIT" in chunk and b"COMMITTED" not in chunk, forward=arrives)
    assert isinstance(await sql.send(call, key="k"), Unknown)
    again = await sql.send(call, key="k", in_doubt=True)
    assert (again.replayed, again.captured.outputs, db.count) == (arrives, {"rows": [{"n": 1}]}, 1)


@pytest.mark.parametrize("first_commits", [True, False])
async def test_a_resend_waits_for_an_attempt_that_is_still_open(db, sql, first_commits):
    call, pause = await sql.call(ADD_ONE), Paused()
    first = asyncio.create_task(sql.send(call, key="k", capture=pause))
    await pause.reached.wait()
    assert isinstance(await sql.find(call, key="k"), Absent), "a SELECT cannot see the open attempt"
    waiters = asyncio.gather(*(sql.send(call, key="k", in_doubt=True) for _ in range(2)))
    await asyncio.sleep(0.3)
    assert not waiters.done()
    pause.released.set() if first_commits else first.cancel()
    # When the first inserter rolls back, MySQL ends one of two waiters with a deadlock.
    assert {type(outcome) for outcome in await waiters} <= {Done, NotYet}
    assert (await sql.send(call, key="k", in_doubt=True)).replayed
    assert db.count == 1
    await asyncio.gather(first, return_exceptions=True)


@pytest.mark.on("postgres")
async def test_a_rival_under_repeatable_read_is_a_replay(db, sql):
    db.query(f"ALTER DATABASE {db.name} SET default_transaction_isolation = 'repeatable read'")
    call, pause = await sql.call(ADD_ONE), Paused()
    first = asyncio.create_task(sql.send(call, key="k", capture=pause))
    await pause.reached.wait()
    second = asyncio.create_task(sql.send(call, key="k"))
    await asyncio.sleep(0.2)
    pause.released.set()
    await first
    assert ((await second).captured.outputs, db.count) == ({"by": "first"}, 1)


async def test_missed_expect_rows_rolls_everything_back(db, sql):
    outcome = await sql.once(ADD_ONE, {"sql": "UPDATE counter SET n = 9 WHERE id = 2", "expectRows": 1})
    assert outcome == Refused("statement 2 affected 0 row(s), and expectRows is 1")
    assert (db.count, db.value(f"SELECT count(*) FROM {db.ledger}")) == (0, 0)


async def test_expect_rows_counts_a_row_that_already_had_the_value(sql):
    assert isinstance(await sql.once({"sql": "/* note */ UPDATE counter SET n = n", "expectRows": 1}), Done)


@pytest.mark.on("sqlite", "postgres")
async def test_expect_rows_counts_a_write_that_starts_with_with(sql):
    statement = "WITH one AS (SELECT 1 AS id) UPDATE counter SET n = 3 WHERE id IN (SELECT id FROM one)"
    assert isinstance(await sql.once({"sql": statement, "expectRows": 1}), Done)


async def test_a_refusal_in_doubt_also_stops_an_earlier_attempt_that_arrives_late(db, sql):
    call = await sql.call({"sql": f"{ADD_ONE} WHERE n = 5", "expectRows": 1})
    refusal = await sql.send(call, key="k", in_doubt=True)
    assert isinstance(refusal, Refused) and refusal.final
    db.query("UPDATE counter SET n = 5")
    assert await sql.send(call, key="k") == refusal
    assert db.count == 5
    assert isinstance(await sql.find(call, key="k"), Absent)


async def test_an_error_never_ends_in_a_quiet_commit(db, sql):
    outcome = await sql.once(f"{ADD_ONE}; INSERT INTO counter VALUES (1, 1); {ADD_ONE}")
    assert isinstance(outcome, Refused) and outcome.message.startswith("statement 2 (INSERT)")
    assert (db.count, db.value(f"SELECT count(*) FROM {db.ledger}")) == (0, 0)


@pytest.mark.on("postgres", "sqlite")
async def test_a_deferred_constraint_is_a_refusal(db, sql):
    db.query("CREATE TABLE child (parent int REFERENCES counter (id) DEFERRABLE INITIALLY DEFERRED)")
    assert isinstance(await sql.once(ADD_ONE, "INSERT INTO child VALUES (9)"), Refused)
    assert db.count == 0


@pytest.mark.parametrize(
    "ending", ["COMMIT", "commit; BEGIN", "/* x */ END", "ROLLBACK", "START TRANSACTION"]
)
async def test_a_statement_that_ends_the_transaction_is_stopped_with_advice(db, sql, ending):
    call = await sql.call(f"{ADD_ONE}; {ending}; {ADD_ONE}")
    with pytest.raises(Invalid, match="transaction: false"):
        sql.guard(call)
    assert isinstance(await sql.send(call), Refused)
    assert db.count == 0


CANNOT_ROLL_BACK = {
    "postgresql": [
        "CREATE INDEX CONCURRENTLY ON counter (n)",
        "VACUUM",
        "CREATE DATABASE never",
        "DO $$ BEGIN COMMIT; END $$",
    ],
    "mysql": [
        "CREATE TABLE made (id int)",
        "CREATE TABLE counter (id int)",
        "TRUNCATE counter",
        "GRANT SELECT ON counter TO admin",
        "LOCK TABLES counter WRITE",
        "SET autocommit = 0; SET autocommit = 1",
        "/*! COMMIT */",
        "EXECUTE IMMEDIATE 'COMMIT'",
        "CALL commits()",
        "INSERT INTO plain VALUES (1)",
    ],
    "sqlite": ["VACUUM", "PRAGMA foreign_keys = OFF"],
}


async def test_what_cannot_roll_back_is_stopped_before_anything_commits(db, sql):
    await sql.once("SELECT 1")
    if db.family == "mysql":
        db.query("CREATE PROCEDURE commits() BEGIN SELECT 1; COMMIT; END")
        db.query("CREATE TABLE plain (id int) ENGINE = MyISAM")
    for statement in CANNOT_ROLL_BACK[db.family]:
        if db.kind == "mysql" and "IMMEDIATE" in statement:
            continue  # only MariaDB has it
        outcome = await sql.once(ADD_ONE, statement)
        assert isinstance(outcome, Refused) and "transaction: false" in outcome.message, (statement, outcome)
    assert (db.count, db.value(f"SELECT count(*) FROM {db.ledger}")) == (0, 1)
    if db.family == "mysql":
        assert db.query("SELECT * FROM plain") == []


@pytest.mark.on("postgres", "sqlite")
async def test_ddl_rolls_back_with_the_ledger(sql):
    script = "CREATE TABLE made (id int); INSERT INTO made VALUES (1);"
    assert isinstance(await sql.once(script + "SELECT * FROM missing"), Refused)
    assert isinstance(await sql.once(script), Done)


@pytest.mark.on("mariadb")
async def test_a_procedure_and_a_temporary_table_work_under_the_ledger(db, sql):
    db.query(f"CREATE PROCEDURE add_one() BEGIN {ADD_ONE}; SELECT n FROM counter; END")
    call = await sql.call("CREATE TEMPORARY TABLE scratch (id int); SET @a = 1; CALL add_one()")
    outcomes = [await sql.send(call, key="k") for _ in range(2)]
    assert [outcome.captured.outputs for outcome in outcomes] == [{"rows": [{"n": 1}]}] * 2


async def test_keys_that_a_collation_would_merge_stay_apart(db, sql):
    for key in ("abc", "ABC", "abc "):
        assert not (await sql.once(ADD_ONE, key=key)).replayed
    assert db.count == 3


async def test_without_a_transaction_there_is_no_ledger_and_no_guard(db, sql):
    statement = {
        "postgresql": "CREATE INDEX CONCURRENTLY ON counter (n)",
        "mysql": "CREATE INDEX n ON counter (n)",
        "sqlite": "VACUUM",
    }
    call = await sql.call(statement[db.family], f"BEGIN; {ADD_ONE}; COMMIT", transaction=False)
    assert sql.guard(call).guard == "None"
    assert isinstance(await sql.send(call), Done)
    assert db.count == 1


async def test_without_a_transaction_a_later_failure_is_not_a_refusal(db, sql):
    assert isinstance(await sql.once("SELECT * FROM missing", ADD_ONE, transaction=False), Refused)
    assert isinstance(await sql.once(f"BEGIN; {ADD_ONE}", transaction=False), Refused)
    outcome = await sql.once(ADD_ONE, "SELECT * FROM missing", transaction=False)
    assert isinstance(outcome, Unknown) and outcome.hopeless
    assert db.count == 1


@pytest.mark.on("postgres", "mariadb")
async def test_nor_is_one_after_a_commit_that_leaves_a_transaction_open(db, sql):
    commits = {
        "postgresql": ["COMMIT AND CHAIN"],
        "mysql": ["COMMIT AND CHAIN", "BEGIN", "ALTER TABLE missing ADD n int"],
    }[db.family]
    for count, commit in enumerate(commits, 1):
        outcome = await sql.once(
            f"BEGIN; {ADD_ONE}; {commit}; SELECT * FROM missing; COMMIT", transaction=False
        )
        assert (db.count, type(outcome)) == (count, Unknown) and outcome.hopeless, commit
    undone = f"BEGIN; {ADD_ONE}; SAVEPOINT a; ROLLBACK TO a; SELECT * FROM missing; COMMIT"
    assert isinstance(await sql.once(undone, transaction=False), Refused)
    assert db.count == len(commits)


@pytest.mark.on("postgres")
async def test_an_index_left_invalid_is_not_a_refusal(db, sql):
    db.query("INSERT INTO counter VALUES (2, 0)")
    outcome = await sql.once("CREATE UNIQUE INDEX CONCURRENTLY ON counter (n)", transaction=False)
    assert isinstance(outcome, Unknown) and outcome.hopeless


@pytest.mark.on("postgres", "mariadb")
@pytest.mark.timed
async def test_a_deadlock_and_a_lock_wait_roll_back_and_are_tried_again(db, connect):
    db.query("INSERT INTO counter VALUES (2, 0)")
    sql = connect(db.settings())
    await sql.once("SELECT 1")
    nap = "SELECT pg_sleep(0.3)" if db.family == "postgresql" else "SELECT SLEEP(0.3)"
    orders = [(f"{ADD_ONE} WHERE id = {a}", nap, f"{ADD_ONE} WHERE id = {b}") for a, b in ((1, 2), (2, 1))]
    outcomes = await asyncio.gather(*(sql.once(*order) for order in orders))
    assert {type(outcome) for outcome in outcomes} == {Done, NotYet}

    with db.server.connect(db.name) as holder, holder.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("SELECT * FROM counter WHERE id = 2 FOR UPDATE")
        assert isinstance(await connect(db.settings(), timeout="2s").once(*orders[0]), NotYet)
    assert db.query("SELECT n FROM counter") == [(1,), (1,)]


@pytest.mark.on("postgres")
async def test_the_commit_is_synchronous_even_if_the_database_is_not(db, sql):
    db.query(f"ALTER DATABASE {db.name} SET synchronous_commit = off")
    await sql.once("SELECT 1")
    db.query(f"ALTER TABLE {db.ledger} ADD CHECK (current_setting('synchronous_commit') = 'on') NOT VALID")
    assert isinstance(await sql.once("SET synchronous_commit = off", ADD_ONE), Done)


@pytest.mark.on(*SERVERS)
async def test_a_step_can_choose_its_isolation_level(db, sql):
    outcome = await sql.once("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", ADD_ONE)
    assert isinstance(outcome, Done) and db.count == 1


async def test_find_tells_a_missing_row_from_an_error(db, sql):
    call = await sql.call(ADD_ONE)
    assert isinstance(await sql.find(call, key="k"), Absent)
    await sql.send(call, key="k")
    assert isinstance(await sql.find(call, key="k"), Done)
    db.query(f"ALTER TABLE {db.ledger} RENAME COLUMN state TO other")
    assert isinstance(await sql.find(call, key="k"), Unavailable)
    assert isinstance(await sql.send(call, key="new"), NotYet)


async def test_rows_expire_with_the_retention_and_only_expired_ones_are_pruned(db, connect):
    sql = connect(db.settings())
    call = await sql.call(ADD_ONE)
    for key, retention, window in (("ever", None, None), ("day", 60, 86400), ("old", 864000, 864000)):
        sql.retention = retention
        assert sql.guard(call).window == window
        await sql.send(call, key=key)
    days = {
        "postgresql": "extract(epoch FROM expires_at - created_at) / 86400",
        "mysql": "TIMESTAMPDIFF(SECOND, created_at, expires_at) / 86400",
        "sqlite": "julianday(expires_at) - julianday(created_at)",
    }[db.family]
    lives = [row[0] for row in db.query(f"SELECT {days} FROM {db.ledger} ORDER BY idempotency_key")]
    assert [life and int(life) for life in lives] == [1, None, 10]

    db.query(f"UPDATE {db.ledger} SET expires_at = '2001-01-01 00:00:00' WHERE idempotency_key = 'old'")
    await connect(db.settings()).once("SELECT 1")
    assert [type(await sql.find(call, key=key)) for key in ("ever", "day", "old")] == [Done, Done, Absent]


async def test_the_ledger_can_be_put_elsewhere_and_the_guard_says_where(db, sql, connect):
    moved = connect(db.settings(ledger={"table": 'журнал "%s:a`', "schema": unique_name("audit", "_")}))
    call = await sql.call(ADD_ONE)
    assert moved.guard(call).detail != sql.guard(call).detail
    assert [(await moved.send(call, key="k")).replayed for _ in range(2)] == [False, True]
    assert isinstance(await sql.find(call, key="k"), Absent)


@pytest.mark.on("postgres", "mariadb")
async def test_a_user_who_may_not_make_the_ledger_is_told_a_grant_that_works(db, connect):
    user = unique_name("app", "_")
    login = "LOGIN PASSWORD" if db.family == "postgresql" else "IDENTIFIED BY"
    db.query(f"CREATE USER {user} {login} 'app-password'")
    db.query(f"GRANT SELECT, UPDATE ON counter TO {user}")
    sql = connect(db.settings(username=user, password="app-password"))
    outcome = await sql.once(ADD_ONE)
    assert isinstance(outcome, NotYet)
    db.query(outcome.message.partition("or run: ")[2])
    assert isinstance(await sql.once(ADD_ONE), Done)


async def test_a_ledger_from_the_first_release_is_still_read_and_made_alike(db, sql):
    assert LedgerTable(Ledger(), db.family, "app").definition == GOLDEN["definition"][db.family]
    for statement in [*GOLDEN["definition"][db.family], *GOLDEN["rows"]]:
        db.query(statement.replace("`app`.", ""))
    call = await sql.call(ADD_ONE)
    assert (await sql.send(call, key="done")).captured == CapturedOutputs(
        outputs={"id": 7}, problem="no name"
    )
    assert await sql.send(call, key="refused") == Refused("no such account", final=True)
    assert db.count == 0


@pytest.mark.timed
async def test_a_slow_statement_is_stopped_by_the_database_before_the_deadline(db, connect):
    endless = {
        "postgresql": "SET statement_timeout = 0; SELECT pg_sleep(60)",
        "mysql": "SELECT max(concat(a.id, b.id, c.id, d.id, e.id)) FROM "
        + ", ".join(f"information_schema.collations {name}" for name in "abcde"),
        "sqlite": "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up) SELECT max(n) FROM up",
    }
    await connect(db.settings()).once("SELECT 1")
    outcome = await connect(db.settings(), timeout=db.short_timeout).once(ADD_ONE, endless[db.family])
    assert isinstance(outcome, NotYet)
    assert db.count == 0


async def test_a_cancelled_attempt_leaves_nothing_for_the_next_step_to_commit(db, connect):
    sql, pause = connect(db.settings(), maxConcurrent=1), Paused()
    first = asyncio.create_task(sql.send(await sql.call(ADD_ONE), capture=pause))
    await pause.reached.wait()
    first.cancel()
    await asyncio.gather(first, return_exceptions=True)
    assert await sql.result("SELECT n FROM counter") == [{"n": 0}]
    assert db.count == 0
