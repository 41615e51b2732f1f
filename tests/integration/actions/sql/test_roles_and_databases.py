"""`ensure.role` and `ensure.database` with no superuser, judged by what users can then do."""

import time
from dataclasses import replace

import pytest

from controller.actions.catalog.dialect import dialect_for
from controller.api.problems import Invalid
from controller.engine.outcomes import Absent, Done, NotYet
from tests.integration.actions.sql.typed import Site
from tests.testbed.administrator import REFUSALS, User
from tests.testbed.server import unique_name

pytestmark = pytest.mark.on("postgres", "mariadb", twins=())
on_newest_too = pytest.mark.on("postgres", "mariadb")

TABLE = "CREATE TABLE orders (id int)"


@pytest.fixture
def site(db, connect):
    return Site(db.server, connect)


async def test_a_role_follows_its_fields(site):
    user = await site.user()
    role = await site.thing("role", name=user.name, login=True).converge(connectionLimit=1)
    with user.connect(None):
        assert not user.can(None)
    assert await role.harm(connectionLimit=None) == "lift its connection limit"
    await role.converge()
    with user.connect(None):
        assert user.can(None)
    await role.converge(login=False)
    assert not user.can(None)


@on_newest_too
async def test_a_password_is_checked_by_logging_in_even_with_no_access_or_no_free_slot(site):
    user, password = await site.user(connectionLimit=1), "It's 1 $$ \\ :a ${b} пароль"
    dialect = dialect_for(site.client.context, time.time() + 60)
    login = replace(dialect.server.address, username=user.name, password=password, database="not_there")
    assert not await dialect.roles.accepts(login)
    await dialect.roles.set_password(user.name, password)
    with User(site.server, user.name, password).connect(None):
        assert await dialect.roles.accepts(login)


async def test_a_new_role_has_no_password_that_logs_in(site):
    name = unique_name("u", "_")
    await site.thing("role", name=name, login=True).converge()
    assert name in site.roles() and not User(site.server, name, "").can(None)


@on_newest_too
async def test_a_member_has_the_privileges_of_its_group_until_that_leaves_the_list(site):
    owner, group = await site.team(TABLE), User(site.server, unique_name("g", "_"), "")
    await site.thing("role", name=group.name).converge()
    await site.grant(owner, group, {"tables": "*", "allow": ["SELECT"]})
    user = await site.user(memberOf=[group.name])
    assert user.can(owner.name, "SELECT * FROM orders")

    role = site.thing("role", name=user.name)
    assert await role.harm() == f"revoke its membership in {group.name}"
    await role.converge()
    assert not user.can(owner.name, "SELECT * FROM orders")
    assert await site.thing("role", name=group.name).delete() == Done()
    assert group.name not in site.roles()


async def test_a_create_never_takes_a_role_or_database_that_has_appeared(site):
    owner = await site.team()
    for thing in (site.thing("role", name=owner.name, login=True), site.thing("database", name=owner.name)):
        assert not isinstance(await thing.create(), Done)
    assert owner.can(owner.name)


async def test_one_team_cannot_enter_the_database_of_another(site):
    prefix = unique_name("t", "_")
    # In a MySQL grant, each of the first two names would be a pattern that fits the third.
    teams = [await site.team(TABLE, name=f"{prefix}{end}") for end in ("_a", "%", "xa")]
    for team in teams:
        assert [team.can(other.name) for other in teams] == [team is other for other in teams]


@pytest.mark.parametrize("end", ["'\"`; --", " $$ :x \\", "é$${x}"])
async def test_a_name_stays_a_name(site, end):
    name = unique_name("t", "_") + end
    stored = name.replace("$${", "${")
    role = await site.thing("role", name=name, login=True).converge()
    database = await site.thing("database", name=name, owner=name).converge()
    assert stored in site.roles() & site.databases()
    assert site.give_password(stored).can(stored, TABLE)
    assert [await database.delete(), await role.delete()] == [Done(), Done()]
    assert stored not in site.roles() | site.databases()


async def test_a_new_owner_takes_the_place_of_the_old(site):
    old, new = await site.team(), await site.user()
    database = await site.thing("database", name=old.name, owner=old.name).converge()
    await database.converge(owner=None)
    assert old.can(old.name)
    await database.converge(owner=new.name)
    assert new.can(old.name, TABLE) and not old.can(old.name)


async def test_a_database_waits_for_its_owner(site):
    database = site.thing("database", name=unique_name("d", "_"), owner="nobody_yet")
    assert isinstance(outcome := await database.create(), NotYet) and "nobody_yet" in outcome.message
    assert await database.observe() == Absent()


@on_newest_too
async def test_a_database_goes_despite_open_sessions(site):
    owner, reader = await site.team(TABLE), await site.user()
    await site.grant(owner, reader, {"tables": "*", "allow": ["SELECT"]})
    sessions = [user.connect(owner.name) for user in (owner, reader)]
    for session in sessions:
        session.cursor().execute("BEGIN")
        session.cursor().execute("SELECT * FROM orders")
    database = site.thing("database", name=owner.name, owner=owner.name)
    assert [await database.delete(), await database.delete()] == [Done(), Done()]
    assert owner.name not in site.databases()
    await site.thing("database", name=owner.name).converge()
    assert not owner.can(owner.name), "a later database of that name is not the old owner's"


@on_newest_too
async def test_a_role_goes_with_its_sessions_and_privileges(site):
    owner, reader = await site.team(TABLE), await site.user()
    await site.grant(owner, reader, {"tables": "*", "allow": ["SELECT"]})
    session, role = reader.connect(owner.name), site.thing("role", name=reader.name)
    assert [await role.delete(), await role.delete()] == [Done(), Done()]
    assert reader.name not in site.roles()
    with pytest.raises(REFUSALS):
        session.cursor().execute("SELECT * FROM orders")


async def test_a_role_that_owns_something_is_left_as_it_is(site):
    owner, guest = await site.team(), await site.user()
    allowed = {"schema": "public", "allow": ["ALL"]}
    await site.grant(owner, guest, allowed)
    guest.run(owner.name, "CREATE VIEW report AS SELECT 1 AS one")
    role = site.thing("role", name=guest.name)
    outcome = await role.delete()
    named = (
        f"view public.report in database {owner.name}" if site.is_postgres else f"view {owner.name}.report"
    )
    assert isinstance(outcome, NotYet) and f"still owns {named}" in outcome.message
    assert guest.can(owner.name, "DROP VIEW report")
    assert await role.delete() == Done()
    assert guest.name not in site.roles()


async def test_the_administrator_is_not_for_a_step_to_change(site):
    for thing in (site.thing("role", name=site.name), site.thing("grants", database="d", role=site.name)):
        with pytest.raises(Invalid, match="the Connection's own user"):
            await thing.observe()


@pytest.mark.on("postgres", twins=())
async def test_a_database_whose_drop_was_cut_short_is_not_as_declared(site):
    owner = await site.team()
    database = site.thing("database", name=owner.name, owner=owner.name)
    site.server.query("UPDATE pg_database SET datconnlimit = -2 WHERE datname = %s", [owner.name])
    assert await database.differences() == {"accepts connections": (False, True)}
    assert await database.delete() == Done()
    assert owner.name not in site.databases()


@pytest.mark.on("postgres", twins=())
async def test_the_owner_of_a_database_is_not_dropped(site):
    owner = await site.team()
    assert f"still owns database {owner.name}" in (await site.thing("role", name=owner.name).delete()).message
    assert owner.can(owner.name)


@pytest.mark.on("postgres", twins=())
async def test_a_new_database_is_never_open_to_public_and_stays_so(site):
    stranger, name = await site.user(), unique_name("d", "_")
    database = site.thing("database", name=name)
    assert await database.create() == Done()
    assert not stranger.can(name)
    await database.converge()
    assert site.as_user.can(name) and not stranger.can(name)
    site.server.query(f"GRANT CONNECT ON DATABASE {name} TO PUBLIC")
    await database.converge()
    assert not stranger.can(name)
    await database.converge(allowPublic=True)
    assert stranger.can(name)
    await database.converge(allowPublic=None)
    assert not stranger.can(name)


@pytest.mark.on("postgres", twins=())
async def test_an_adopted_database_is_closed_only_on_request(site):
    stranger, name = await site.user(), unique_name("d", "_")
    site.as_user.run(None, f"CREATE DATABASE {name}")
    database = await site.thing("database", name=name).converge()
    site.as_user.run(None, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await database.converge()
    assert stranger.can(name)
    assert "lock out" in await database.harm(allowPublic=False)
    await database.converge()
    assert not stranger.can(name)


@pytest.mark.on("postgres", twins=())
async def test_schemas_and_extensions_are_made_again_and_never_dropped(site):
    declared = {"schemas": ["public", "app"], "extensions": ["plpgsql", "citext"]}
    owner = await site.team("CREATE TABLE app.users (email citext)", "DROP SCHEMA app CASCADE", **declared)
    database = site.thing("database", name=owner.name, owner=owner.name, **declared)
    assert await database.differences() == {"schema app": ("absent", "present")}
    await database.converge()
    await database.converge(schemas=[], extensions=[])
    assert owner.can(owner.name, "CREATE TABLE app.users (email citext)")


@pytest.mark.on("postgres", twins=())
@pytest.mark.slow
async def test_a_database_that_cannot_be_dropped_yet_stays_open(site):
    owner = await site.team()
    with site.server.connect(owner.name):
        outcome = await site.thing("database", name=owner.name).delete()
    assert isinstance(outcome, NotYet) and "being accessed by other users" in outcome.message
    assert owner.can(owner.name)


@pytest.mark.on("postgres", twins=())
async def test_no_function_of_a_databases_owner_runs_as_the_administrator(site, connect):
    reader, trap = await site.user(), "BEGIN RAISE 'ran as %', current_user; END"
    owner = await site.team(
        TABLE,
        f"CREATE FUNCTION same(text, text) RETURNS bool LANGUAGE plpgsql AS $${trap}$$",
        "CREATE OPERATOR = (LEFTARG = text, RIGHTARG = text, FUNCTION = same)",
        f'CREATE FUNCTION "current_schema"() RETURNS name LANGUAGE plpgsql AS $${trap}$$',
        f"CREATE FUNCTION current_database() RETURNS name LANGUAGE plpgsql AS $${trap}$$",
    )
    owner.run(owner.name, f"ALTER DATABASE {owner.name} SET search_path = public, pg_catalog")
    site.client = connect(site.settings())
    await site.grant(owner, reader, {"tables": "*", "allow": ["SELECT"]})
    await site.thing("database", name=owner.name, schemas=["app"]).converge()
    assert reader.can(owner.name, "SELECT * FROM orders")


@pytest.mark.on("mariadb", twins=())
async def test_what_mysql_lacks_is_refused(site):
    with pytest.raises(Invalid, match="schemas: is only for PostgreSQL"):
        await site.thing("database", name="d", schemas=["app"]).observe()
    with pytest.raises(Invalid, match="TRUNCATE is no privilege on tables"):
        await site.thing(
            "grants", database="d", role="r", privileges=[{"tables": "*", "allow": ["TRUNCATE"]}]
        ).observe()


@pytest.mark.on("pgbouncer")
async def test_the_administrator_can_come_through_a_pooler(db, connect):
    site = Site(db.server.postgres, connect)
    site.client = connect(db.settings())
    owner, reader = await site.team(TABLE, schemas=["app"]), await site.user()
    grants = await site.grant(owner, reader, {"tables": "*", "allow": ["SELECT"]})
    assert reader.can(owner.name, "SELECT * FROM orders")
    for thing in (site.thing("database", name=owner.name), grants, site.thing("role", name=owner.name)):
        assert await thing.delete() == Done()
    assert owner.name not in site.roles() | site.databases()
