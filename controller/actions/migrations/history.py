"""The history table. Its layout is a stored format: every later release must read these rows."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace

import sqlalchemy as sa

from controller.actions.migrations.files import File, Key, Version, key_of
from controller.actions.sql import placement
from controller.connections.sql import DatabaseError
from controller.connections.sql.errors import Fault
from controller.connections.sql.quoting import qualified_name, quote_value
from controller.connections.sql.session import Session

DEFINITIONS = {
    "postgresql": (
        "CREATE TABLE {table} (number integer PRIMARY KEY, version text, file text NOT NULL,"
        " state text NOT NULL, checksum text NOT NULL, source text NOT NULL, done integer NOT NULL,"
        " sent integer, sent_checksum text, note text, revision text NOT NULL,"
        " changed_at timestamptz NOT NULL)"
    ),
    "mysql": (
        "CREATE TABLE IF NOT EXISTS {table} (number INT PRIMARY KEY, version VARCHAR(255),"
        " file TEXT NOT NULL, state VARCHAR(16) NOT NULL, checksum VARCHAR(64) NOT NULL,"
        " source VARCHAR(32) NOT NULL, done INT NOT NULL, sent INT, sent_checksum VARCHAR(64), note TEXT,"
        " revision VARCHAR(32) NOT NULL, changed_at DATETIME NOT NULL)"
        " ENGINE = InnoDB DEFAULT CHARSET = utf8mb4"
    ),
}
OURSELVES = "Fixpoint"


class State:
    APPLIED = "applied"
    UNFINISHED = "unfinished"  # only the last row can be
    REMOVED = "removed"  # applied, and its file need not be there
    BASELINE = "baseline"
    UNUSED_BASELINE = "unused baseline"  # the database was empty


@dataclass(frozen=True, slots=True)
class Entry:
    """One row."""

    version: str | None
    file: str
    state: str
    checksum: str = ""  # of the file; while it is unfinished, of the statements that are done
    source: str = OURSELVES  # who applied it
    done: int = 0  # while it is unfinished: how many statements have taken effect
    sent: int | None = None  # and how many may have, if that is more
    sent_checksum: str | None = None
    note: str | None = None  # which statement that is, and how it failed
    number: int = 0
    revision: str = ""  # new with each write

    @classmethod
    def applied(cls, file: File, source: str = OURSELVES) -> "Entry":
        return cls(
            file.version.text if file.version else None, file.name, State.APPLIED, file.checksum, source
        )

    @property
    def parsed_version(self) -> Version | None:
        version = Version.of(self.version or "")
        return version and version.of_file(self.file)

    @property
    def key(self) -> Key:
        return key_of(self.file, self.parsed_version)


_COLUMNS = [field.name for field in fields(Entry)]


class Overtaken(DatabaseError):
    def __init__(self) -> None:
        super().__init__(Fault.BUSY, "another step or operator is applying the same files")


class History:
    """The rows as last read or written. Each write fails if another has been made in its place."""

    def __init__(self, name: str, schema: str | None, entries: Sequence[Entry] = ()) -> None:
        self.name = name
        self.schema = schema  # None: there is no table yet
        self.entries = list(entries)

    @classmethod
    async def read(cls, session: Session, name: str) -> "History":
        if session.syntax.family == "postgresql":
            schemas = await placement.schemas_holding(session, name)
        else:
            found = await session.send(
                "SELECT table_schema FROM information_schema.tables"
                f" WHERE table_schema = DATABASE() AND table_name = {quote_value(name, session.syntax)}"
            )
            schemas = [session.database for _ in found.rows[:1]]
        if len(schemas) > 1:
            raise DatabaseError(
                Fault.REJECTED, f"{name} is in both {' and '.join(schemas)}; drop the wrong one"
            )
        history = cls(name, schemas[0] if schemas else None)
        if history.schema:
            rows = await session.execute(history._table.select().order_by(history._table.c.number))
            history.entries = [Entry(*row[: len(_COLUMNS)]) for row in rows]
        return history

    @property
    def _table(self) -> sa.TableClause:
        return sa.table(self.name, *map(sa.column, [*_COLUMNS, "changed_at"]), schema=self.schema)

    @property
    def unfinished(self) -> Entry | None:
        return next((entry for entry in self.entries[-1:] if entry.state == State.UNFINISHED), None)

    async def create(self, session: Session) -> None:
        family, schema = session.syntax.family, session.database
        if family == "postgresql":
            if (chosen := await placement.schema_for_new(session, self.name)) is None:
                raise Overtaken
            await placement.ensure_schema(session, schema := chosen)
        table = qualified_name(schema, self.name, family)
        await session.send(DEFINITIONS[family].format(table=table))
        self.schema = schema

    async def append(self, session: Session, entry: Entry) -> None:
        """It takes the place of an unfinished one."""
        if last := self.unfinished:
            await self.update(session, last, entry)
            return
        number = self.entries[-1].number + 1 if self.entries else 1
        entry = replace(entry, number=number, revision=secrets.token_hex(8))
        try:
            await session.execute(self._table.insert().values(**asdict(entry), changed_at=_now(session)))
        except DatabaseError as error:
            raise Overtaken() if error.fault is Fault.DUPLICATE else error from None
        self.entries.append(entry)

    async def update(self, session: Session, old: Entry, new: Entry) -> None:
        new, table = replace(new, number=old.number, revision=secrets.token_hex(8)), self._table
        update = table.update().where(table.c.number == old.number, table.c.revision == old.revision)
        if (await session.execute(update.values(**asdict(new), changed_at=_now(session)))).rowcount != 1:
            raise Overtaken
        self.entries = [new if entry.number == old.number else entry for entry in self.entries]


def _now(session: Session) -> sa.ColumnElement[object]:
    return sa.literal_column("UTC_TIMESTAMP()" if session.syntax.family == "mysql" else "CURRENT_TIMESTAMP")
