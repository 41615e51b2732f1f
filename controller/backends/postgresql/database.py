"""Statements to the store, each its own transaction, and the schema that they need."""

import asyncio
import json
import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import Any

import psycopg

from controller.api.base import Json
from controller.api.problems import BackendError
from controller.backends.postgresql.address import StoreAddress
from controller.cluster.clock import ServerClock
from controller.cluster.replica import new_replica_name
from controller.connections.sql.libpq import explain_failure, forget_environment

SCHEMA_VERSION = 1
MOST_CONNECTIONS = 6
_STATEMENT_SECONDS = 15.0
_ABOUT_DATA = ("22", "54")  # classes of SQLSTATE

Connection = psycopg.AsyncConnection[tuple[Any, ...]]

log = logging.getLogger(__name__)


class StoreError(BackendError):
    """A statement did not succeed, or its answer did not come."""


class Unstorable(StoreError):
    """The server refused a value, so the statement changed nothing."""


def migration(schema: str, version: int) -> str:
    """One transaction. Of two replicas that run it at once, one fails."""
    text = (files(__package__) / "migrations" / f"{version}.sql").read_text()
    # Without the test, a role would need the right to create schemas even if it has one.
    create = f"""IF to_regnamespace('"{schema}"') IS NULL THEN CREATE SCHEMA "{schema}"; END IF"""
    return f'DO $$ BEGIN {create}; END $$; SET LOCAL search_path = "{schema}"; {text}'


def _hang_up(connection: Connection) -> None:
    """psycopg would meet a cancellation by waiting for the server, which may be what hangs."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(connection.fileno())) as twin:
        twin.shutdown(socket.SHUT_RDWR)


def _explain(error: psycopg.Error) -> StoreError:
    if (error.sqlstate or "").startswith(_ABOUT_DATA):
        return Unstorable(f"the store refused a value ({type(error).__name__})")
    message = explain_failure(error, "its URL")
    if "authentication method requirement" in message:
        message += "; it must ask for a password or a certificate, or tenants' Connections could log in too"
    return StoreError(f"the store is unavailable: {message}")


class Database:
    def __init__(
        self, address: StoreAddress, observe: Callable[[float, bool], None] = lambda seconds, has_failed: None
    ) -> None:
        self.id = ""  # known from the first connection on
        self.replica = new_replica_name()
        self.clock = ServerClock()
        self.problem: str | None = "the store has not answered yet"
        self.failures = 0  # after one, the server may be another, with an older copy
        self._address = address
        self._observe = observe
        self._idle: list[Connection] = []
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)

    async def value(self, statement: str, *parameters: object) -> Json:
        """The first value of the first row, if there is one. `{s}` in the statement stands for the schema."""
        began = time.monotonic()
        try:
            found = await self._execute(statement.replace("{s}", f'"{self._address.schema}"'), parameters)
        except StoreError as error:
            self._observe(time.monotonic() - began, True)
            if not isinstance(error, Unstorable):
                if str(error) != self.problem:
                    log.warning("Nothing is sent or acknowledged while %s", error)
                self.problem, self.failures = str(error), self.failures + 1
                await self.close()
            raise
        self._observe(time.monotonic() - began, False)
        self.problem = None
        return found

    async def rows(self, statement: str, *parameters: object) -> list[dict[str, Any]]:
        """Of a SELECT, or of a statement with RETURNING."""
        found = await self.value(
            f"WITH found AS ({statement}) SELECT json_agg(found) FROM found", *parameters
        )
        return found or []

    async def read_clock(self) -> None:
        began = time.monotonic()
        now = await self.value("SELECT {s}.clock()")
        self.clock.observe(now, time.monotonic() - began, resolution=0)

    async def close(self) -> None:
        """Those that are idle. The next statement connects again."""
        while self._idle:
            await self._idle.pop().close()

    async def _execute(self, statement: str, parameters: tuple[object, ...]) -> Json:
        async with self._room:
            connection = None
            try:
                connection = self._idle.pop() if self._idle else await self._connect()
                found = await self._run(connection, statement, *parameters)
                self._idle.append(connection)
                connection = None
                return found
            except psycopg.Error as error:
                raise _explain(error) from None
            finally:
                if connection:
                    await connection.close()

    async def _run(self, connection: Connection, statement: str, *parameters: object) -> Json:
        timer = asyncio.get_running_loop().call_later(_STATEMENT_SECONDS, _hang_up, connection)
        try:
            cursor = await connection.execute(statement.encode(), parameters or None)
            row = await cursor.fetchone() if cursor.rownumber is not None else None
        finally:
            timer.cancel()
        return row and row[0]

    async def _connect(self) -> Connection:
        forget_environment()
        connection = await Connection.connect(
            autocommit=True,
            prepare_threshold=None,  # PgBouncer may hand the next statement to another server
            cursor_factory=psycopg.AsyncRawCursor,
            **self._address.settings,
        )
        try:
            self.id = await self._migrate(connection)
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _migrate(self, connection: Connection) -> str:
        schema = self._address.schema
        while True:
            store = {"version": 0}
            if await self._run(connection, "SELECT to_regclass($1) IS NOT NULL", f'"{schema}".store'):
                store = await self._run(connection, f'SELECT to_json(store) FROM "{schema}".store')
            if store["version"] == SCHEMA_VERSION:
                return str(store["id"])
            if store["version"] > SCHEMA_VERSION:
                raise StoreError(
                    f"the store has schema version {store['version']}, which only a later release can read"
                )
            log.info("Bringing schema %s of the store to version %d", schema, store["version"] + 1)
            await self._run(connection, migration(schema, store["version"] + 1))


def as_parameter(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"), check_circular=False)
