"""The ledger table. Its layout is a stored format: every later release must read these rows."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import sqlalchemy as sa

from controller.actions.sql import placement
from controller.api.receipt import CapturedOutputs
from controller.api.sql import Ledger
from controller.connections.sql import DatabaseError
from controller.connections.sql.errors import Fault
from controller.connections.sql.quoting import qualified_name, quote_name, storable
from controller.connections.sql.session import READ_COMMITTED, Session

SHORTEST_LIFE = 86400.0
_LONGEST_LIFE = 1000 * 365 * 86400.0  # anything longer is for ever, and would overflow a timestamp
PRUNE_BATCH = 500

State = Literal["done", "refused"]

_COLUMNS = (
    "idempotency_key",
    "fingerprint",
    "state",
    "outputs",
    "problem",
    "owner",
    "created_at",
    "expires_at",
)
_DEFINITIONS = {
    "postgresql": (
        "CREATE TABLE {table} (idempotency_key text PRIMARY KEY, fingerprint text NOT NULL,"
        " state text NOT NULL, outputs text NOT NULL, problem text, owner text NOT NULL,"
        " created_at timestamptz NOT NULL, expires_at timestamptz)",
        "CREATE INDEX ON {table} (expires_at)",
    ),
    # Binary, because the default collation ignores case and trailing spaces.
    "mysql": (
        "CREATE TABLE {table} (idempotency_key VARBINARY(255) PRIMARY KEY, fingerprint VARCHAR(255) NOT NULL,"
        " state VARCHAR(16) NOT NULL, outputs MEDIUMTEXT NOT NULL, problem TEXT, owner TEXT NOT NULL,"
        " created_at DATETIME NOT NULL, expires_at DATETIME, INDEX (expires_at))"
        " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4",
    ),
    "sqlite": (
        "CREATE TABLE {table} (idempotency_key TEXT NOT NULL PRIMARY KEY, fingerprint TEXT NOT NULL,"
        " state TEXT NOT NULL, outputs TEXT NOT NULL, problem TEXT, owner TEXT NOT NULL,"
        " created_at TEXT NOT NULL, expires_at TEXT)",
        "CREATE INDEX {index} ON {table} (expires_at)",
    ),
}


def life_of(retention: float | None) -> float | None:
    """Seconds for which a row is kept. None is for ever."""
    return None if retention is None or retention > _LONGEST_LIFE else max(retention, SHORTEST_LIFE)


@dataclass(frozen=True, slots=True)
class Entry:
    fingerprint: str
    state: State
    captured: CapturedOutputs


class LedgerTable:
    """On PostgreSQL it is in either of two places, and after a downgrade or a restore it may be in both."""

    def __init__(self, settings: Ledger, family: str, database: str) -> None:
        self._family = family
        self._is_placed_by_us = family == "postgresql" and settings.schema_ is None
        self.name = settings.table
        # Never left to search_path or USE: another user or role would find another, empty ledger.
        default_schema = {"postgresql": placement.PUBLIC, "mysql": database}.get(family)
        self.schema = None if family == "sqlite" else settings.schema_ or default_schema
        self._is_sought = family == "postgresql" and self.schema == placement.PUBLIC
        self._claimed: list[sa.TableClause] = []

    @property
    def quoted(self) -> str:
        """Where it was last used. Until then, its name in a Receipt, which no release may change."""
        return qualified_name(self.schema, self.name, self._family)

    async def _tables(self, session: Session) -> Iterator[sa.TableClause]:
        schemas = await placement.schemas_holding(session, self.name) if self._is_sought else [self.schema]
        if not schemas:
            raise DatabaseError(Fault.NO_TABLE, "there is no ledger yet")
        return map(self._turn_to, schemas)

    def _turn_to(self, schema: str | None) -> sa.TableClause:
        self.schema = schema
        return sa.table(self.name, *map(sa.column, _COLUMNS), schema=schema)

    @property
    def definition(self) -> list[str]:
        index = quote_name(f"{self.name}_expiry", "sqlite")
        return [text.format(table=self.quoted, index=index) for text in _DEFINITIONS[self._family]]

    async def create(self, session: Session) -> None:
        await session.begin(isolation=READ_COMMITTED if self._is_sought else None)
        if self._is_sought:
            if (schema := await placement.schema_for_new(session, self.name)) is None:
                await session.rollback()
                return
            self.schema = schema if self._is_placed_by_us else placement.PUBLIC
        if self.schema:
            await placement.ensure_schema(session, self.schema)
        for statement in self.definition:
            await session.send(statement)
        await session.commit()

    async def claim(self, session: Session, key: str, entry: Entry, owner: str, life: float | None) -> None:
        """Raises a DUPLICATE fault if the key is taken.

        An insert waits for an earlier attempt that is still open, where a SELECT would see nothing.
        """
        self._claimed = []
        for table in await self._tables(session):
            await session.execute(
                table.insert().values(
                    idempotency_key=key,
                    fingerprint=entry.fingerprint,
                    state=entry.state,
                    owner=owner,
                    created_at=self._now(),
                    expires_at=None if life is None else self._now(plus=math.ceil(life) + 1),
                    **_stored(entry.captured),
                )
            )
            self._claimed.append(table)

    async def keep(self, session: Session, key: str, captured: CapturedOutputs) -> None:
        for table in self._claimed:
            update = table.update().where(table.c.idempotency_key == key).values(_stored(captured))
            if (await session.execute(update)).rowcount != 1:
                raise DatabaseError(
                    Fault.REJECTED, f"the statements removed their own row from {self.quoted}"
                )

    async def read(self, session: Session, key: str) -> Entry | None:
        for table in await self._tables(session):
            query = sa.select(table.c.fingerprint, table.c.state, table.c.outputs, table.c.problem)
            if row := (await session.execute(query.where(table.c.idempotency_key == key))).first():
                captured = CapturedOutputs(outputs=json.loads(row.outputs), problem=row.problem)
                return Entry(row.fingerprint, row.state, captured)
        return None

    async def prune(self, session: Session) -> int:
        """Delete one batch of expired rows, by key so that no range is locked."""
        await session.begin()
        for table in await self._tables(session):
            key, is_expired = table.c.idempotency_key, table.c.expires_at < self._now()
            found = await session.execute(sa.select(key).where(is_expired).limit(PRUNE_BATCH))
            if keys := [each.decode() if isinstance(each, bytes) else each for each in found.scalars()]:
                await session.execute(table.delete().where(key.in_(keys), is_expired))
                await session.commit()
                return len(keys)
        await session.rollback()
        return 0

    async def grant_needed(self, session: Session, to_create: bool) -> str:
        await session.begin(read_only=True)
        account = (await session.send("SELECT CURRENT_USER")).rows[0][0]
        await session.rollback()
        if self._family == "mysql":
            user = "@".join(quote_name(part, "mysql") if part else "''" for part in account.rsplit("@", 1))
            return f"GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON {self.quoted} TO {user};"
        user, schema = quote_name(account, self._family), quote_name(self.schema or "", self._family)
        if to_create and self._is_placed_by_us:
            return placement.GRANT_OWN_SCHEMA.format(user)
        if to_create:
            return f"GRANT USAGE, CREATE ON SCHEMA {schema} TO {user};"
        return (
            f"GRANT USAGE ON SCHEMA {schema} TO {user};"
            f" GRANT SELECT, INSERT, UPDATE, DELETE ON {self.quoted} TO {user};"
        )

    def _now(self, plus: int = 0) -> sa.ColumnElement[Any]:
        """By the database's clock, so that a wrong clock in the operator prunes nothing early."""
        if self._family == "postgresql":
            return sa.func.now() + timedelta(seconds=plus)
        if self._family == "mysql":
            return sa.func.timestampadd(sa.text("SECOND"), plus, sa.func.utc_timestamp())
        return sa.func.datetime("now", f"+{plus} seconds")


def _stored(captured: CapturedOutputs) -> dict[str, str | None]:
    problem = captured.problem and storable(captured.problem)
    return {"outputs": json.dumps(captured.outputs, sort_keys=True), "problem": problem}
