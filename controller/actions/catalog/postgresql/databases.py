"""Databases. A new one accepts no connection until PUBLIC has lost the right to connect to it."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress

from controller.actions.catalog.declared import DEFAULT_SCHEMA, Database
from controller.actions.catalog.dialect import DatabaseComparison, Databases, Fix
from controller.actions.catalog.postgresql.server import WITHIN_REACH, PostgresqlServer, join, quoted
from controller.actions.protocol import Difference
from controller.connections.sql.errors import DatabaseError

# An interrupted DROP DATABASE leaves the limit at -2, and nothing but another DROP then works.
_DATABASE = """
SELECT pg_get_userbyid(datdba), datallowconn, has_database_privilege('public', oid, 'CONNECT'),
    datconnlimit = -2
FROM pg_database WHERE datname = :name
"""
_SCHEMAS = "SELECT nspname, pg_get_userbyid(nspowner) FROM pg_namespace"
_ROLES_WITH_SESSIONS = f"""
SELECT rolname FROM pg_roles
WHERE oid IN (SELECT usesysid FROM pg_stat_activity WHERE datname = :name) AND {WITHIN_REACH}
"""
_END_SESSIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_roles r ON r.oid = usesysid
WHERE datname = :name AND pid <> pg_backend_pid()
  AND (pg_has_role(r.oid, 'USAGE') OR NOT rolsuper AND pg_has_role('pg_signal_backend', 'USAGE'))
"""


class PostgresqlDatabases(Databases):
    def __init__(self, server: PostgresqlServer) -> None:
        self._server = server

    async def compare(self, database: Database) -> DatabaseComparison | None:
        async with self._server.transaction() as catalog:
            rows = await catalog.rows(_DATABASE, name=database.name)
        if not rows:
            return None
        owner, allows_connections, is_public, is_half_dropped = rows[0]
        is_open = allows_connections and not is_half_dropped
        schemas: dict[str, str] = {}
        extensions: set[str] = set()
        if is_open and (database.schemas or database.extensions):
            async with self._server.transaction(database.name) as catalog:
                schemas = {row[0]: row[1] for row in await catalog.rows(_SCHEMAS)}
                extensions = {row[0] for row in await catalog.rows("SELECT extname FROM pg_extension")}
        fixes = [
            *_access_fixes(database, owner, is_open, is_public),
            *_content_fixes(database, database.owner or owner, schemas, extensions),
        ]
        return DatabaseComparison(fixes, is_public, is_open)

    async def create(self, database: Database) -> None:
        owner = ""
        if database.owner:
            owner = f" OWNER {quoted(database.owner)}"
            async with self._server.transaction(writes=True) as catalog:
                await join(catalog, [database.owner])
        async with self._server.open(writes=True) as catalog:
            await catalog.run(f"CREATE DATABASE {quoted(database.name)}{owner} ALLOW_CONNECTIONS false")

    async def drop(self, database: Database) -> None:
        name = quoted(database.name)
        async with self._server.transaction(writes=True) as catalog:
            if not (rows := await catalog.rows(_DATABASE, name=database.name)):
                return
            owner, _, _, is_half_dropped = rows[0]
            await join(catalog, [owner])
            if not is_half_dropped:
                await catalog.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false IS_TEMPLATE false")
        try:
            await self._end_sessions(database.name)
            async with self._server.open(writes=True) as catalog:
                await catalog.run(f"DROP DATABASE IF EXISTS {name}")
        except DatabaseError:
            # A person may yet decide to keep it.
            with suppress(DatabaseError):
                async with self._server.transaction(writes=True) as catalog:
                    await catalog.run(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            raise

    async def _end_sessions(self, database: str) -> None:
        """WITH (FORCE) would need a lasting membership in each session's role."""
        async with self._server.transaction(writes=True) as catalog:
            await join(catalog, [row[0] for row in await catalog.rows(_ROLES_WITH_SESSIONS, name=database)])
            await catalog.rows(_END_SESSIONS, name=database)
            await catalog.session.rollback()


def _access_fixes(database: Database, owner: str, is_open: bool, is_public: bool) -> Iterator[Fix]:
    name = quoted(database.name)
    allow_public = database.allow_public
    if allow_public not in (None, is_public):
        yield Fix(
            Difference("allowPublic", allow_public, is_public),
            [
                f"GRANT CONNECT, TEMPORARY ON DATABASE {name} TO PUBLIC"
                if allow_public
                else f"REVOKE ALL ON DATABASE {name} FROM PUBLIC"
            ],
            "lock out the roles that connect as PUBLIC" if is_public else None,
            acts_for=[owner],
        )
    if not is_open:
        opening = f"ALTER DATABASE {name} ALLOW_CONNECTIONS true"
        harm = "open a database that accepts no connections"
        yield Fix(Difference("accepts connections", True, False), [opening], harm, acts_for=[owner])
    if database.owner and database.owner != owner:
        yield Fix(
            Difference("owner", database.owner, owner),
            [f"ALTER DATABASE {name} OWNER TO {quoted(database.owner)}"],
            f"take the database from role {owner}",
            acts_for=[owner, database.owner],
        )


def _content_fixes(
    database: Database, owner: str, schemas: Mapping[str, str], extensions: Set[str]
) -> Iterator[Fix]:
    for schema in database.schemas:
        if (holder := schemas.get(schema)) is None:
            yield Fix(
                Difference(f"schema {schema}", "present", "absent"),
                [f"CREATE SCHEMA IF NOT EXISTS {quoted(schema)} AUTHORIZATION {quoted(owner)}"],
                database=database.name,
                acts_for=[owner],
            )
        elif database.owner and holder not in (owner, "pg_database_owner"):
            yield Fix(
                Difference(f"owner of schema {schema}", owner, holder),
                [f"ALTER SCHEMA {quoted(schema)} OWNER TO {quoted(owner)}"],
                f"take schema {schema} from role {holder}",
                database.name,
                acts_for=[owner, holder],
            )
    for extension in database.extensions:
        if extension not in extensions:
            # With CASCADE, an extension that needs a schema of its own gets that one.
            create = f"CREATE EXTENSION IF NOT EXISTS {quoted(extension)} SCHEMA {DEFAULT_SCHEMA} CASCADE"
            difference = Difference(f"extension {extension}", "present", "absent")
            yield Fix(difference, [create], database=database.name, acts_for=[owner])
