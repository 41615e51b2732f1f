"""SQLite, which runs inside the operator and so must be kept to its one file."""

import logging
import math
import sqlite3
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import aiosqlite

from controller.api.base import Json
from controller.api.limits import MAX_RESPONSE_BYTES, MIB
from controller.api.problems import Invalid
from controller.connections.network import NetworkPolicy
from controller.connections.sql.address import Address
from controller.connections.sql.errors import (
    MAX_ROWS,
    NEEDS_NO_TRANSACTION,
    DatabaseError,
    Fault,
    Trace,
    oversized,
)
from controller.connections.sql.lexer import Syntax
from controller.connections.sql.metering import received
from controller.connections.sql.quoting import json_text
from controller.connections.sql.rendering import render
from controller.connections.sql.script import Command
from controller.connections.sql.session import Result, Session

# At debug level it logs every statement with its parameters.
logging.getLogger("aiosqlite").setLevel(logging.INFO)

_PASSING = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_INTERRUPT,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_NOTADB,
}
_PROCESS_WIDE_PRAGMAS = {"temp_store_directory", "data_store_directory", "hard_heap_limit", "soft_heap_limit"}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_HEAP_BYTES = 128 * MIB
_INSTRUCTIONS_BETWEEN_CHECKS = 20_000


class _Confined(sqlite3.Connection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
        self.execute("PRAGMA foreign_keys = ON")
        self.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_RESPONSE_BYTES)
        self.set_authorizer(_authorize)


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    is_denied = (
        # VACUUM INTO attaches its file too. Plain VACUUM attaches a nameless temporary one.
        (action == sqlite3.SQLITE_ATTACH and first != "")
        or (action == sqlite3.SQLITE_PRAGMA and (first or "").lower() in _PROCESS_WIDE_PRAGMAS)
        or (action == sqlite3.SQLITE_FUNCTION and (second or "").lower() in _UNSAFE_FUNCTIONS)
    )
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK


class _Driver(aiosqlite.Connection):
    """Keeps hold of the connection underneath, since aiosqlite does not pass `setlimit` on."""

    confined: sqlite3.Connection

    def __init__(self, file: Path | str) -> None:
        def connect() -> sqlite3.Connection:
            self.confined = _Confined(file, isolation_level=None, check_same_thread=False)
            return self.confined

        super().__init__(connect, iter_chunk_size=64)


class SqliteSession(Session):
    engine_url = "sqlite+aiosqlite://"
    # MemoryError is how the heap limit shows.
    driver_errors = (sqlite3.Error, MemoryError)
    is_worth_pooling = False
    _driver: _Driver
    _trace = Trace.NONE

    @staticmethod
    async def connect(address: Address, database: str, network: NetworkPolicy, read_only: bool) -> Any:
        path = address.file(database)
        if path.resolve().parent != path.parent.resolve():
            raise DatabaseError(Fault.BUSY, f"{database} is a link that leaves the namespace's folder")
        if not read_only:
            path.parent.mkdir(parents=True, exist_ok=True)
        # A file that is not there yet reads as an empty database, and reading does not make it.
        file = ":memory:" if read_only and not path.exists() else path.absolute()
        return await _Driver(file)

    @staticmethod
    def explain(error: Exception) -> DatabaseError:
        if isinstance(error, MemoryError):
            return DatabaseError(Fault.REJECTED, f"SQLite ran out of its {_HEAP_BYTES // MIB} MiB of memory")
        code, message = getattr(error, "sqlite_errorcode", 0) & 0xFF, str(error)
        if code == sqlite3.SQLITE_INTERRUPT:
            message = "out of time; if the statement needs longer, raise the Connection's timeout"
        if code in _PASSING:
            return DatabaseError(Fault.BUSY, message)
        if code == sqlite3.SQLITE_IOERR:
            return DatabaseError(Fault.LOST, message)
        if code == sqlite3.SQLITE_AUTH or "not authorized" in message:
            return DatabaseError(
                Fault.REJECTED, f"{message}: a step cannot reach beyond its own database file"
            )
        if "within a transaction" in message:
            return DatabaseError(Fault.REJECTED, f"{message}. {NEEDS_NO_TRANSACTION}")
        if message.startswith("UNIQUE constraint") or message.endswith("already exists"):
            return DatabaseError(Fault.DUPLICATE, message)
        if message.startswith("no such "):
            return DatabaseError(
                Fault.NO_TABLE if message.startswith("no such table") else Fault.NO_OBJECT, message
            )
        return DatabaseError(Fault.REJECTED, message)

    @property
    def syntax(self) -> Syntax:
        return Syntax("sqlite")

    @property
    def server_is_in_transaction(self) -> bool:
        return self._driver.in_transaction

    async def prepare(self) -> None:
        def is_overdue() -> bool:
            return time.time() > self.deadline

        await self._driver.set_progress_handler(is_overdue, _INSTRUCTIONS_BETWEEN_CHECKS)

    def allow_long_values(self) -> None:
        self._driver.confined.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _HEAP_BYTES)

    async def _begin(self, commands: Sequence[Command], read_only: bool, isolation: str | None) -> None:
        await self._set_timeout()
        if read_only:
            await self._send("PRAGMA query_only = ON")
        # A transaction that reads first and asks for the write lock later fails without waiting.
        await self._send("BEGIN" if read_only else "BEGIN IMMEDIATE")

    async def _set_timeout(self) -> None:
        await self._send(f"PRAGMA busy_timeout = {min(math.ceil(self.seconds_left * 1000), 2**31 - 1)}")

    async def _set_role(self, role: str) -> None:
        raise Invalid("SQLite has no roles", ("role",))

    async def _run(self, command: Command, params: Mapping[str, Json]) -> Result:
        values: list[Json] = []

        def bind(value: Json) -> str:
            values.append(json_text(value) if isinstance(value, dict | list) else value)
            return "?"

        sql, changes_before = render(command, params, bind), self._driver.total_changes
        commits = not self.server_is_in_transaction
        try:
            result = await self._send(sql, values)
        except sqlite3.IntegrityError:
            # Under the conflict rule FAIL, the rows before the one that failed are committed.
            if commits and self._driver.total_changes != changes_before:
                self._trace = Trace.SOME
            raise
        if result.columns or self._driver.total_changes == changes_before:
            return result
        # The driver's own count misses a write that starts with WITH.
        return Result((await self._send("SELECT changes()")).rows[0][0])

    async def _send(self, sql: str, values: Sequence[Json] = ()) -> Result:
        cursor = await self._driver.execute(sql, values)
        if not cursor.description:
            return Result(0)
        size = count = 0

        def measured(_: object, row: tuple[Any, ...]) -> tuple[Any, ...]:
            nonlocal size, count
            size += sum(len(value) if isinstance(value, str | bytes) else 8 for value in row)
            count += 1
            if size > MAX_RESPONSE_BYTES or count > MAX_ROWS:
                raise oversized()
            return row

        cursor.row_factory = measured  # type: ignore[assignment]
        rows: list[tuple[Any, ...]] = []
        while batch := list(await cursor.fetchmany(len(rows) // 4 + 4)):
            rows += map(tuple, batch)
            await received(size)
        return Result(len(rows), [column[0] for column in cursor.description], rows)

    async def _take_back(self) -> Trace:
        return self._trace

    async def abandon(self) -> None:
        self.deadline = 0
        await self._driver.interrupt()


SESSION = SqliteSession
