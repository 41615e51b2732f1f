"""What the database says about a table: its columns and its unique keys."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from controller.actions.rows.columns import Column, MysqlColumn, PostgresqlColumn, SqliteColumn
from controller.connections.sql import DatabaseError
from controller.connections.sql.errors import Fault
from controller.connections.sql.quoting import qualified_name
from controller.connections.sql.session import Session


@dataclass(frozen=True, slots=True)
class Shape:
    schema: str | None
    table: str
    columns: list[Column]
    unique_keys: list[set[str]]


_Described = tuple[list[Column], list[set[str]]]

# A domain is compared as the type under it.
_POSTGRESQL_COLUMNS = sa.text("""
    SELECT a.attname AS name, pg_catalog.format_type(a.atttypid, a.atttypmod) AS type,
           b.typname AS base, b.typcategory AS category
    FROM pg_catalog.pg_attribute a
    JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
    JOIN pg_catalog.pg_type b ON b.oid = COALESCE(NULLIF(t.typbasetype, 0), t.oid)
    WHERE a.attrelid = pg_catalog.to_regclass(:table) AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum
""")
_POSTGRESQL_KEYS = sa.text("""
    SELECT i.indexrelid, a.attname
    FROM pg_catalog.pg_index i
    CROSS JOIN pg_catalog.generate_series(0, i.indnkeyatts - 1) AS place
    JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[place]
    WHERE i.indrelid = pg_catalog.to_regclass(:table)
      AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL AND i.indexprs IS NULL
""")
# MariaDB's JSON is LONGTEXT with this check.
_MARIADB_CHECKS = sa.text("""
    SELECT check_clause FROM information_schema.check_constraints
    WHERE constraint_schema = :schema AND table_name = :table
""")
_SQLITE_COLUMNS = sa.text("SELECT name, type, pk FROM pragma_table_xinfo(:table) WHERE hidden <> 1")
_SQLITE_KEYS = sa.text("""
    SELECT i.name, c.name FROM pragma_index_list(:table) i, pragma_index_info(i.name) c
    WHERE i."unique" AND NOT i.partial
""")


def split_name(schema: str | None, table: str) -> tuple[str | None, str]:
    first, _, second = table.partition(".")
    return (first, second) if schema is None and first and second else (schema, table)


async def shape_of(session: Session, schema: str | None, table: str) -> Shape:
    """`app.plans` is the table `plans` in `app`, unless a table has that very name."""
    read = {"postgresql": _postgresql, "mysql": _mysql, "sqlite": _sqlite}[session.syntax.family]
    for name in dict.fromkeys([(schema, table), split_name(schema, table)]):
        columns, unique_keys = await read(session, *name)
        if columns:
            return Shape(*name, columns, unique_keys)
    raise DatabaseError(Fault.NO_TABLE, f"there is no table {table}{f' in {schema}' if schema else ''}")


def _grouped(pairs: Iterable[Sequence[Any]]) -> list[set[str]]:
    columns = defaultdict(set)
    for index, column in pairs:
        columns[index].add(column)
    # A part that is an expression has no name.
    return [each for each in columns.values() if None not in each]


async def _postgresql(session: Session, schema: str | None, table: str) -> _Described:
    qualified_name(schema, table, "postgresql")  # refuses a name that would be cut short
    # to_regclass reads plain double quotes only.
    name = ".".join('"' + part.replace('"', '""') + '"' for part in (schema, table) if part is not None)
    columns = await session.execute(_POSTGRESQL_COLUMNS.bindparams(table=name))
    keys = await session.execute(_POSTGRESQL_KEYS.bindparams(table=name))
    return ([PostgresqlColumn(row.name, row.type, row.base, row.category) for row in columns], _grouped(keys))


async def _mysql(session: Session, schema: str | None, table: str) -> _Described:
    name = qualified_name(schema, table, "mysql")
    try:
        described = (await session.send(f"SHOW COLUMNS FROM {name}")).rows
    except DatabaseError as error:
        if error.fault is not Fault.NO_TABLE:
            raise
        return ([], [])
    types = {row[0]: row[1].decode() if isinstance(row[1], bytes) else row[1] for row in described}
    if "longtext" in types.values() and getattr(session.connection.dialect, "is_mariadb", False):
        checks = await session.execute(
            _MARIADB_CHECKS.bindparams(schema=schema or session.database, table=table)
        )
        clauses = {clause.replace("`", "").replace('"', "") for clause in checks.scalars()}
        types |= {column: "json" for column in types if f"json_valid({column})" in clauses}
    indexes = (await session.send(f"SHOW INDEX FROM {name}")).as_json()
    keys = _grouped((row["Key_name"], row["Column_name"]) for row in indexes if not int(row["Non_unique"]))
    return ([MysqlColumn(column, type_) for column, type_ in types.items()], keys)


async def _sqlite(session: Session, schema: str | None, table: str) -> _Described:
    if schema not in (None, "main"):
        return [], []
    columns = (await session.execute(_SQLITE_COLUMNS.bindparams(table=table))).all()
    keys = _grouped(await session.execute(_SQLITE_KEYS.bindparams(table=table)))
    primary = {row.name for row in columns if row.pk}
    if primary and primary not in keys:
        keys.append(primary)
    return ([SqliteColumn(row.name, row.type.lower()) for row in columns], keys)
