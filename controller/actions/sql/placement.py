"""Where Fixpoint's own tables are in a PostgreSQL database.

They go in a schema of their own, since Flyway and Prisma refuse a `public` that has tables. They are in
`public` if an earlier release made them, or a user who may create nowhere else.
"""

from controller.connections.sql.quoting import EQUALS, quote_name, quote_value
from controller.connections.sql.session import Session, lock_number

# Not `fixpoint`: the tables of a user of that name would go there too, by the "$user" in search_path.
OWN_SCHEMA = "fixpoint_meta"
PUBLIC = "public"
# The one statement that an administrator need run for any user.
GRANT_OWN_SCHEMA = (
    f"CREATE SCHEMA IF NOT EXISTS {OWN_SCHEMA}; GRANT USAGE, CREATE ON SCHEMA {OWN_SCHEMA} TO {{}};"
)

_IS_EITHER = f"n.nspname {EQUALS} ANY ('{{{PUBLIC},{OWN_SCHEMA}}}'::pg_catalog.name[])"


async def schemas_holding(session: Session, table: str) -> list[str]:
    """Whether or not this user may use them, so that a lack of rights never looks like an empty table."""
    found = await session.send(
        "SELECT n.nspname FROM pg_catalog.pg_class c"
        f" JOIN pg_catalog.pg_namespace n ON n.oid {EQUALS} c.relnamespace"
        f" WHERE c.relname {EQUALS} {quote_value(table, session.syntax)} AND {_IS_EITHER} ORDER BY 1"
    )
    return [row[0] for row in found.rows]


async def schema_for_new(session: Session, table: str) -> str | None:
    """None if the table is there by now. For a READ COMMITTED transaction, which no rival can then pass."""
    await session.send(f"SELECT pg_catalog.pg_advisory_xact_lock({lock_number(OWN_SCHEMA)})")
    if await schemas_holding(session, table):
        return None
    rights = await session.send(
        "SELECT n.nspname, pg_catalog.has_schema_privilege(n.oid, 'CREATE')"
        f" FROM pg_catalog.pg_namespace n WHERE {_IS_EITHER}"
        " UNION ALL SELECT '', pg_catalog.has_database_privilege(pg_catalog.current_database(), 'CREATE')"
    )
    may_create_in = {row[0]: row[1] for row in rights.rows}
    if may_create_in.get(PUBLIC) and not may_create_in.get(OWN_SCHEMA, may_create_in[""]):
        return PUBLIC
    return OWN_SCHEMA


async def ensure_schema(session: Session, schema: str) -> None:
    # Asked first, because IF NOT EXISTS needs the right to create even when there is nothing to do.
    family, name = session.syntax.family, quote_value(schema, session.syntax)
    found = await session.send(
        f"SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname {EQUALS} {name}"
        if family == "postgresql"
        else f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {name}"
    )
    if not found.rows:
        await session.send(f"CREATE SCHEMA IF NOT EXISTS {quote_name(schema, family)}")
