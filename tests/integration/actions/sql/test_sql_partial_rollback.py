"""What a server cannot roll back is never taken for "nothing happened"."""

import asyncio

import pytest

from controller.engine.outcomes import Done, NotYet, Refused, Unknown

pytestmark = pytest.mark.on("mariadb")

ADD_ONE = "UPDATE counter SET n = n + 1 WHERE id = 1"
CREDITS = {
    "trigger": "INSERT INTO orders VALUES (1)",
    "view": "INSERT INTO credits_view VALUES (1)",
    "procedure": "CALL credit()",
    "function": "SELECT credited()",
}
each_way = pytest.mark.parametrize("credit", CREDITS.values(), ids=CREDITS)


@pytest.fixture
def credits(db):
    """Counts the rows of a MyISAM table that each of CREDITS writes to without naming it."""
    db.add_counter()
    for statement in (
        "CREATE TABLE credits (id int) ENGINE = MyISAM",
        "CREATE TABLE orders (id int PRIMARY KEY CHECK (id < 100))",
        "CREATE TRIGGER note BEFORE INSERT ON orders FOR EACH ROW INSERT INTO credits VALUES (NEW.id)",
        "CREATE VIEW credits_view AS SELECT * FROM credits",
        "CREATE PROCEDURE credit() INSERT INTO orders VALUES (1)",
        "CREATE FUNCTION credited() RETURNS int BEGIN CALL credit(); RETURN 1; END",
    ):
        db.query(statement)
    return lambda: db.value("SELECT count(*) FROM credits")


async def as_the_engine_would(client, call):
    in_doubt = False
    for _ in range(3):
        outcome = await client.send(call, key="k", in_doubt=in_doubt)
        if not isinstance(outcome, NotYet | Unknown) or needs_a_person(outcome):
            break
        in_doubt |= isinstance(outcome, Unknown)
    return outcome


def needs_a_person(outcome):
    return isinstance(outcome, Unknown) and outcome.hopeless


@each_way
async def test_a_lock_wait_is_not_retried_over_a_write_that_stayed(db, sql, credits, credit):
    call = await sql.call(credit, "SELECT n FROM counter FOR UPDATE NOWAIT")
    with db.server.connect(db.name) as rival:
        rival.begin()
        rival.cursor().execute(ADD_ONE)
        outcome = await as_the_engine_would(sql, call)
    assert credits() == 1
    assert needs_a_person(outcome)


@each_way
async def test_nor_in_a_transaction_that_the_script_began_itself(db, sql, credits, credit):
    script = f"BEGIN; {credit}; SELECT * FROM missing; COMMIT"
    outcome = await sql.once(script, transaction=False)
    assert credits() == 1
    assert needs_a_person(outcome)


@pytest.mark.parametrize("credit", [CREDITS["trigger"], CREDITS["procedure"]])
async def test_nor_is_a_statement_that_runs_out_of_time(db, connect, credits, credit):
    sql = connect(db.settings(), timeout=db.short_timeout)
    with db.server.connect(db.name) as rival:
        rival.begin()
        rival.cursor().execute(ADD_ONE)
        outcome = await as_the_engine_would(sql, await sql.call(credit, ADD_ONE))
    assert credits() == 1
    assert needs_a_person(outcome)


@pytest.mark.parametrize(
    ("first", "verdict"), [(CREDITS["trigger"], Unknown), (CREDITS["procedure"], Unknown), ("DO 1", NotYet)]
)
async def test_a_deadlock_is_retried_only_if_nothing_stayed(db, sql, credits, first, verdict):
    db.query("INSERT INTO counter VALUES (2, 0)")
    db.query("CREATE TABLE notes (id int) ENGINE = MyISAM")
    await sql.once("SELECT 1")
    other_row = "UPDATE counter SET n = 9 WHERE id = 2"
    with db.server.connect(db.name) as rival:
        rival.begin()
        # The server spares a transaction that it could not roll back, and then the larger one.
        rival.cursor().execute("INSERT INTO notes VALUES (1)")
        rival.cursor().execute("INSERT INTO counter VALUES " + ", ".join(f"({n}, 0)" for n in range(10, 500)))
        rival.cursor().execute(other_row)
        sending = asyncio.create_task(sql.once(first, ADD_ONE, other_row))
        waiting = f"SELECT 1 FROM information_schema.processlist WHERE info = '{other_row}'"
        while not db.query(waiting):
            await asyncio.sleep(0.02)
        await asyncio.to_thread(rival.cursor().execute, ADD_ONE)
        outcome = await sending
    assert type(outcome) is verdict
    assert needs_a_person(outcome) == (credits() == 1)


@each_way
async def test_a_lost_connection_is_not_retried_over_it(db, connect, proxy, credits, credit):
    gate = proxy(db.server.port)
    sql = connect(db.settings(port=gate.port))
    gate.cut_when(ADD_ONE.encode(), forward=False)
    outcome = await as_the_engine_would(sql, await sql.call(credit, ADD_ONE))
    assert credits() == 1
    assert needs_a_person(outcome)
    assert "credits (MyISAM)" in outcome.message


@each_way
async def test_nor_is_an_attempt_whose_operator_died(sql, credits, credit):
    async def die(_):
        raise asyncio.CancelledError

    call = await sql.call(credit)
    with pytest.raises(asyncio.CancelledError):
        await sql.send(call, key="k", capture=die)
    outcome = await sql.send(call, key="k", in_doubt=True)
    assert credits() == 1
    assert needs_a_person(outcome)


async def test_a_step_that_cannot_reach_such_a_table_is_still_retried(db, connect, proxy, credits):
    gate = proxy(db.server.port)
    sql = connect(db.settings(port=gate.port))
    gate.cut_when(b"SELECT 42", forward=False)
    assert isinstance(await as_the_engine_would(sql, await sql.call(ADD_ONE, "SELECT 42")), Done)
    assert isinstance(await sql.send(await sql.call(ADD_ONE), in_doubt=True), Done)
    assert db.count == 2


@pytest.mark.parametrize(
    ("statements", "transaction"),
    [
        ([CREDITS["trigger"], {"sql": ADD_ONE, "expectRows": 2}], True),
        ([CREDITS["procedure"], "SELECT * FROM missing"], True),
        (["INSERT INTO orders VALUES (100)"], False),
        (["BEGIN", CREDITS["view"], "SELECT * FROM missing"], False),
    ],
)
async def test_it_is_no_refusal(sql, credits, statements, transaction):
    outcome = await sql.once(*statements, transaction=transaction)
    assert credits() == 1
    assert needs_a_person(outcome)


async def test_rows_that_fail_over_it_are_no_refusal(sql, credits):
    rows = await sql.rows([{"id": 1}, {"id": 100}], table="orders", key=["id"])
    outcome = await rows.make(rows.parts[0])
    assert credits() > 0
    assert needs_a_person(outcome)


@pytest.mark.on("mariadb", twins=())  # MySQL drops all or none
async def test_a_list_that_fails_halfway_is_no_refusal(db, sql):
    db.add_counter()
    assert isinstance(await sql.once("DROP TABLE missing", transaction=False), Refused)
    outcome = await sql.once("DROP TABLE counter, missing", transaction=False)
    assert not db.query("SHOW TABLES")
    assert needs_a_person(outcome)


@pytest.mark.on("sqlite")
async def test_rows_that_sqlite_keeps_under_or_fail_are_no_refusal(db, sql):
    db.add_counter()
    assert isinstance(await sql.once("INSERT INTO counter VALUES (2, 0), (1, 0)", transaction=False), Refused)
    outcome = await sql.once("INSERT OR FAIL INTO counter VALUES (2, 0), (1, 0)", transaction=False)
    assert db.value("SELECT count(*) FROM counter") == 2
    assert needs_a_person(outcome)
