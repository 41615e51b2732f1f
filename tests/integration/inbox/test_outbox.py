"""An outbox table as a source, on all three databases."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest

from tests.integration.inbox.support import (
    charging_inbox,
    database_connection,
    dead_letters_of,
    operations_of,
    retry,
    wait_inbox,
)
from tests.testbed.manifests import connection
from tests.testbed.waiting import eventually


@pytest.fixture(params=["postgres", "mariadb", "sqlite"])
def query(request, shared_namespace, sqlite_dir, name):
    """Runs SQL in a new database, which the Connection `<name>-db` points at."""
    if request.param != "sqlite":
        server = request.getfixturevalue(request.param)
        database = server.create_database()
        shared_namespace.apply(database_connection(f"{name}-db", server, database))
        run = partial(server.query, database=database)
        run.connect = partial(server.connect, database)
        return run
    shared_namespace.apply(connection(f"{name}-db", sql={"url": f"sqlite:///{name}.db"}))
    (sqlite_dir / shared_namespace.name).mkdir(exist_ok=True)

    def run(sql):
        with (
            closing(sqlite3.connect(sqlite_dir / shared_namespace.name / f"{name}.db", 30)) as session,
            session,
        ):
            return session.execute(sql).fetchall()

    return run


def outbox(name, **settings):
    defaults = {"connection": f"{name}-db", "table": "outbox", "doneColumn": "done", "interval": "100ms"}
    return {"outbox": defaults | settings}


def unmarked(query):
    return query("SELECT count(*) FROM outbox WHERE done IS NULL")[0][0]


def test_rows_are_marked_and_a_bad_one_blocks_nothing(query, open_inbox, shared_namespace, billing, name):
    query("CREATE TABLE outbox (id integer PRIMARY KEY, payload text, done timestamp NULL)")
    query("""INSERT INTO outbox (id, payload) VALUES (5, '{broken'), (6, '{"ref": "a", "amount": 1}')""")
    open_inbox(outbox(name, jsonColumns=["payload"]), inputs="${message.body.payload}")
    eventually(lambda: unmarked(query) == 0 and dead_letters_of(shared_namespace, name, "unreadable"))

    query("""INSERT INTO outbox (id, payload) VALUES (1, '{"ref": "lower id", "amount": 1}')""")
    eventually(lambda: unmarked(query) == 0 and len(billing.charges) >= 2)
    assert billing.charges_by_ref() == {"a": 1, "lower id": 1}
    assert len(dead_letters_of(shared_namespace, name)) == 1


def test_a_boolean_marks_rows_too(query, open_inbox, billing, name):
    query("CREATE TABLE outbox (id varchar(9) PRIMARY KEY, ref text, amount int, done boolean NOT NULL)")
    query("INSERT INTO outbox VALUES ('a', 'new', 1, false), ('b', 'old', 1, true)")
    open_inbox(outbox(name))
    eventually(lambda: billing.charges and not query("SELECT id FROM outbox WHERE NOT done"))
    assert billing.charges_by_ref() == {"new": 1}


@pytest.mark.parametrize("query", ["postgres"], indirect=True)
def test_a_late_commit_is_not_skipped(query, open_inbox, billing, name):
    query("CREATE TABLE outbox (id serial PRIMARY KEY, ref text, amount int, done timestamptz)")
    open_inbox(outbox(name))
    with query.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO outbox (ref, amount) VALUES ('late', 1)")
        query("INSERT INTO outbox (ref, amount) VALUES ('early', 1)")
        eventually(lambda: billing.charges_by_ref() == {"early": 1})
    eventually(lambda: billing.charges_by_ref() == {"early": 1, "late": 1})


@pytest.mark.parametrize("query", ["postgres"], indirect=True)
def test_names_are_quoted_and_mistakes_are_named(query, shared_namespace, billing, name):
    source = outbox(name, table="App.Out; box", idColumn="Event Id")
    shared_namespace.apply(billing.connection(name), charging_inbox(name, source))
    wait_inbox(shared_namespace, name, "Reconciling", saying="no such table")
    query('CREATE SCHEMA "App"; CREATE TABLE "App"."Out; box" ("Event Id" uuid, ref text, amount numeric)')
    wait_inbox(shared_namespace, name, "Reconciling", saying="no column done")
    query('INSERT INTO "App"."Out; box" VALUES (gen_random_uuid(), \'a\', 1.5)')
    query('ALTER TABLE "App"."Out; box" ADD done timestamp, ALTER done SET DEFAULT now()')
    wait_inbox(shared_namespace, name, "Reconciling", saying="has a default")
    query('ALTER TABLE "App"."Out; box" ALTER done DROP DEFAULT')
    eventually(lambda: billing.charges and query('SELECT 1 FROM "App"."Out; box" WHERE done IS NOT NULL'))
    shared_namespace.delete("Inbox", name)


@pytest.mark.parametrize("query", ["sqlite"], indirect=True)
def test_the_source_follows_its_connection(query, shared_namespace, billing, name):
    query("CREATE TABLE outbox (id integer PRIMARY KEY, ref text, amount int, done timestamp)")
    query("INSERT INTO outbox (ref, amount) VALUES ('a', 1)")
    late = f"{name}-late"
    shared_namespace.apply(billing.connection(name), charging_inbox(name, outbox(name, connection=late)))
    wait_inbox(shared_namespace, name, "Reconciling", saying=f"waiting for Connection {late}")
    shared_namespace.apply(billing.connection(late))
    wait_inbox(shared_namespace, name, "Stalled", saying="has no sql section")
    shared_namespace.delete("Connection", late)
    wait_inbox(shared_namespace, name, "Reconciling", saying=f"waiting for Connection {late}")
    shared_namespace.apply(connection(late, sql={"url": f"sqlite:///{name}.db"}))
    eventually(lambda: billing.charges_by_ref() == {"a": 1})
    shared_namespace.delete("Inbox", name)


@pytest.mark.parametrize("query", ["sqlite"], indirect=True)
def test_an_id_that_comes_again_is_not_dropped(query, open_inbox, shared_namespace, billing, name):
    for table in ("outbox", "other"):
        query(f"CREATE TABLE {table} (id integer PRIMARY KEY, ref text, amount int, day int, done timestamp)")
        query(f"INSERT INTO {table} (ref, amount, day) VALUES ('a', 1, 1)")
    open_inbox(outbox(name))
    eventually(lambda: unmarked(query) == 0)
    query("DELETE FROM outbox")
    query("INSERT INTO outbox (ref, amount, day) VALUES ('a', 1, 2)")
    eventually(lambda: dead_letters_of(shared_namespace, name, "conflict"))
    open_inbox(outbox(name, table="other"))
    eventually(lambda: billing.charges_by_ref() == {"a": 2})


CREDITS = "CREATE TABLE outbox (id integer PRIMARY KEY, ref text, amount int, done timestamp NULL)"
TWO_ROWS = "INSERT INTO outbox (id, ref, amount) VALUES (1, 'a', 1), (2, 'b', 1)"


@pytest.mark.parametrize(
    ("query", "spec"),
    [
        ("postgres", {}),
        pytest.param("mariadb", {}, marks=pytest.mark.slow),
        pytest.param("sqlite", {"key": "${message.body.id}"}, marks=pytest.mark.slow),
    ],
    indirect=["query"],
)
def test_equal_rows_in_an_emptied_table_are_not_dropped(
    query, spec, open_inbox, shared_namespace, billing, name
):
    query(CREDITS)
    open_inbox(outbox(name), **spec)
    for _ in range(3):
        query("DELETE FROM outbox")
        query(TWO_ROWS)
        eventually(lambda: unmarked(query) == 0)
    assert len(operations_of(shared_namespace, name)) == 6
    eventually(lambda: len(dead_letters_of(shared_namespace, name)) == 4 and len(billing.charges) == 2)
    retry(shared_namespace, dead_letters_of(shared_namespace, name)[0], "charge")
    eventually(lambda: len(billing.charges) == 3)


@pytest.mark.parametrize("query", ["sqlite"], indirect=True)
def test_under_its_own_key_another_row_is_still_a_repeat(query, open_inbox, shared_namespace, billing, name):
    query(CREDITS)
    query("INSERT INTO outbox (id, ref, amount) VALUES (1, 'a', 1), (2, 'a', 1)")
    open_inbox(outbox(name), key="${message.body.ref}")
    eventually(lambda: unmarked(query) == 0 and billing.charges)
    assert len(operations_of(shared_namespace, name)) == 1


@pytest.mark.parametrize("server", [pytest.param("postgres", marks=pytest.mark.slow), "mariadb"])
def test_a_crash_before_the_mark_is_a_repeat_and_a_refill_while_down_is_not(
    server, request, namespace, start_operator, proxy, billing
):
    server, billing.honour_keys = request.getfixturevalue(server), False
    database, gate = server.create_database(), proxy(server.port)
    query = partial(server.query, database=database)
    query(CREDITS)
    query(f"{TWO_ROWS}, (3, NULL, NULL)")
    through_gate = database_connection("t-db", server, database)
    through_gate["spec"]["sql"]["url"] = server.url(database).replace(f":{server.port}/", f":{gate.port}/")
    inputs = {"ref": "${message.body.ref}", "amount": "${message.body.amount + 0}"}
    namespace.apply(through_gate, billing.connection("t"), charging_inbox("t", outbox("t"), inputs=inputs))
    gate.cut_when(b"UPDATE outbox", forward=False, times=None)
    operator = start_operator()
    eventually(lambda: len(billing.charges) == 2 and dead_letters_of(namespace, "t"))
    operator.kill()
    assert unmarked(query) == 3
    gate.resume()
    # Smaller batches than those in which the rows were stored.
    namespace.patch("Inbox", "t", {"spec": {"maxPending": 1}})
    operator.start()
    eventually(lambda: unmarked(query) == 0)
    assert len(operations_of(namespace, "t")) == 3

    wait_inbox(namespace, "t", saying="reading")
    operator.stop()
    query("TRUNCATE outbox")
    query(f"{TWO_ROWS}, (3, NULL, NULL)")
    operator.start()
    eventually(lambda: len(dead_letters_of(namespace, "t")) == 4)
    assert billing.charges_by_ref() == {"a": 1, "b": 1}


@pytest.mark.parametrize("query", ["mariadb"], indirect=True)
def test_a_row_that_is_replaced_while_it_waits_is_not_marked_unread(
    query, open_inbox, shared_namespace, billing, name
):
    query(CREDITS)
    query(TWO_ROWS)
    open_inbox(outbox(name), maxStored=1)
    eventually(lambda: unmarked(query) == 1)
    query("UPDATE outbox SET ref = 'c' WHERE id = 2")
    open_inbox(outbox(name))
    (dead_letter,) = eventually(lambda: dead_letters_of(shared_namespace, name, "conflict"))
    assert dead_letter["spec"]["inputs"]["ref"] == "c"


@pytest.mark.parametrize(
    "query",
    ["postgres", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("mariadb", "sqlite"))],
    indirect=True,
)
def test_an_oversized_row_is_a_dead_letter_and_is_never_read(
    query, open_inbox, shared_operator, billing, name, request
):
    kind = request.node.callspec.params["query"]
    text = "longtext" if kind == "mariadb" else "text"
    half = "printf('%.9000000c', 'x')" if kind == "sqlite" else "repeat('x', 9000000)"
    whole = {"postgres": "repeat('x', 100 * 1024 * 1024)", "sqlite": f"{half} || {half}"}.get(kind, half)
    query(f"CREATE TABLE outbox (id int PRIMARY KEY, ref text, amount int, a {text}, b {text}, done date)")
    query(TWO_ROWS)
    open_inbox(outbox(name))
    eventually(lambda: len(billing.charges) == 2)
    before = shared_operator.peak_rss_bytes()
    query(f"INSERT INTO outbox VALUES (77, 'huge', 1, {half}, {whole}, NULL), (78, 'c', 1, '', '', NULL)")
    eventually(lambda: unmarked(query) == 0 and len(billing.charges) == 3)
    (dead_letter,) = eventually(lambda: dead_letters_of(shared_operator.namespace, name, "unreadable"))
    assert "message 77 is too large" in dead_letter["status"]["message"]
    assert shared_operator.peak_rss_bytes() - before < 100 * 2**20

    query("UPDATE outbox SET a = '', b = '', done = NULL WHERE id = 77")
    eventually(lambda: billing.charges_by_ref() == {"a": 1, "b": 1, "c": 1, "huge": 1})
