"""PostgreSQL, also behind PgBouncer in transaction mode: all state is local to a transaction."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar

import psycopg
from psycopg import generators, pq
from psycopg.types.numeric import Int4, Int8

from controller.api.base import Json
from controller.api.problems import Invalid
from controller.connections.network import NetworkPolicy
from controller.connections.sql import libpq
from controller.connections.sql.address import Address
from controller.connections.sql.errors import MAX_ROWS, NEEDS_NO_TRANSACTION, DatabaseError, Fault, oversized
from controller.connections.sql.lexer import Syntax
from controller.connections.sql.quoting import EQUALS, array_of, json_text, quote_name, quote_value
from controller.connections.sql.rendering import render
from controller.connections.sql.script import Command
from controller.connections.sql.session import SECONDS_OF_SILENCE, Result, Session, lock_number

# By SQLSTATE, or else by its class.
_FAULTS = {
    **dict.fromkeys(("08", "57", "58", "XX", "40003", "25P03", "25P04"), Fault.LOST),
    **dict.fromkeys(("28", "40", "53", "25006", "55006", "55P03", "57014"), Fault.BUSY),
    **dict.fromkeys(("23505", "42P06", "42P07", "42710"), Fault.DUPLICATE),
    **dict.fromkeys(("3F000", "42704", "42883"), Fault.NO_OBJECT),
    **dict.fromkeys(("25001", "2D000", "55P04"), Fault.NOT_IN_TRANSACTION),
    "3D000": Fault.NO_DATABASE,
    "42501": Fault.DENIED,
    "42P01": Fault.NO_TABLE,
    "42": Fault.MALFORMED,
}
_ADVICE = {
    "25001": NEEDS_NO_TRANSACTION,
    "2D000": NEEDS_NO_TRANSACTION,
    "42P18": "Give the parameter a type, as in :name::text",
    "57014": "If it needs longer, raise the Connection's timeout",
}
_TAKE_JSON = {psycopg.adapters.types[name].oid for name in ("json", "jsonb", "text", "varchar")}
_LONGEST_TIMEOUT_MS = 2**31 - 1
_HAS_DEPENDENTS = "2BP01"
_OUR_LOCKS = 0x66697870  # "fixp"

# Deferred triggers fire first, while the user's role and search_path still hold.
_RESTORE = (
    "SET CONSTRAINTS ALL IMMEDIATE; CLOSE ALL; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL;"
    " SET client_encoding = 'UTF8'; DISCARD TEMP; DISCARD SEQUENCES; UNLISTEN *;"
    " SELECT pg_catalog.pg_advisory_unlock_all()"
)
# What a pooler set when it opened the server's connection, and its other clients rely on.
_SESSION_SETTINGS = (
    f"SELECT name, setting FROM pg_catalog.pg_settings WHERE source {EQUALS} 'session'"
    " AND name OPERATOR(pg_catalog.!~~) 'transaction%'"
    " UNION ALL SELECT 'role', pg_catalog.current_setting('role')"
)
# A commit that the server could still lose must not be recorded as done.
_DURABLE = (
    "SELECT pg_catalog.set_config('synchronous_commit', 'on', true)"
    f" WHERE pg_catalog.current_setting('synchronous_commit') {EQUALS} 'off'"
)
# Or a long statement whose client has died runs to its end, only to be rolled back.
_WATCH_CLIENT = (
    "SELECT pg_catalog.set_config(name, '5s', true) FROM pg_catalog.pg_settings"
    f" WHERE name {EQUALS} 'client_connection_check_interval'"
    " AND pg_catalog.version() OPERATOR(pg_catalog.~~) '%linux%'"
)


class PostgresqlSession(Session):
    engine_url = "postgresql+psycopg://"
    engine_options: ClassVar[Mapping[str, Any]] = {"use_native_hstore": False}  # saves a lookup
    driver_errors = (psycopg.Error,)
    _driver: libpq.Connection
    _poolers_settings: Sequence[Sequence[str]] = ()
    _prepared_statements = False

    @staticmethod
    async def connect(address: Address, database: str, network: NetworkPolicy, read_only: bool) -> Any:
        quote_name(database, "postgresql")  # a longer name would be cut, and reach another database
        return await libpq.connect(address, database, network)

    @staticmethod
    def explain(error: Exception) -> DatabaseError:
        assert isinstance(error, psycopg.Error)
        state = error.sqlstate
        if state is None:
            is_local = isinstance(error, psycopg.DataError | psycopg.ProgrammingError)
            return DatabaseError(Fault.REJECTED if is_local else Fault.LOST, str(error).partition("\n")[0])
        message = f"{error.diag.message_primary} (SQLSTATE {state})"
        # This detail names only objects. Others quote whole rows.
        if state == _HAS_DEPENDENTS and error.diag.message_detail:
            message += f": {'; '.join(error.diag.message_detail.splitlines())}"
        if state in _ADVICE:
            message += f". {_ADVICE[state]}"
        elif state == "42601" and ('"$' in message or '":"' in message):
            message += ". This statement takes no :parameters; use ${literal(...)} or ${ident(...)}"
        return DatabaseError(_FAULTS.get(state) or _FAULTS.get(state[:2], Fault.REJECTED), message)

    @property
    def syntax(self) -> Syntax:
        return Syntax(
            "postgresql", self._driver.info.parameter_status("standard_conforming_strings") == "off"
        )

    @property
    def server_is_in_transaction(self) -> bool:
        return self._driver.pgconn.transaction_status != pq.TransactionStatus.IDLE

    def _timeouts(self, scope: str = "LOCAL") -> str:
        if not self.has_deadline:
            limit = SECONDS_OF_SILENCE * 1000
            return f"SET {scope} idle_in_transaction_session_timeout = {limit}; {_WATCH_CLIENT}"
        limit = min(math.ceil(self.seconds_left * 1000), _LONGEST_TIMEOUT_MS)
        return (
            f"SET {scope} statement_timeout = {limit};"
            f" SET {scope} idle_in_transaction_session_timeout = {max(limit, 1000)}"
        )

    async def _begin(self, commands: Sequence[Command], read_only: bool, isolation: str | None) -> None:
        opening = f"BEGIN{' READ ONLY' if read_only else ''}; {isolation or ''}"
        if commands and await self.is_behind_pooler():
            await self._send(opening)
            self._poolers_settings, opening = (await self._send(_SESSION_SETTINGS)).rows, ""
        await self._send(f"{opening}; {_DURABLE}; {self._timeouts()}")

    async def _set_timeout(self) -> None:
        if self.in_own_transaction:
            await self._send(self._timeouts())
        elif not await self.is_behind_pooler():
            self.is_reusable = False
            await self._send(self._timeouts("SESSION"))

    async def is_behind_pooler(self) -> bool:
        """A pooler makes up the process id that it gives at login."""
        known = self.connection.info  # lasts as long as the pooled connection
        if "behind_pooler" not in known:
            answer = await self.send("SELECT pg_catalog.pg_backend_pid()")
            known["behind_pooler"] = answer.rows[0][0] != self._driver.pgconn.backend_pid
        return bool(known["behind_pooler"])

    async def hold_lock(self, name: str) -> bool:
        self.is_reusable = False
        function = "pg_try_advisory_xact_lock" if self.server_is_in_transaction else "pg_try_advisory_lock"
        answer = await self.send(f"SELECT pg_catalog.{function}({_OUR_LOCKS}, {lock_number(name)})")
        return bool(answer.rows[0][0])

    async def release_lock(self, name: str) -> None:
        await self.send(f"SELECT pg_catalog.pg_advisory_unlock({_OUR_LOCKS}, {lock_number(name)})")

    async def is_locked(self, name: str) -> bool:
        held = await self.send(
            f"SELECT 1 FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid {EQUALS} l.database"
            f" WHERE l.locktype {EQUALS} 'advisory' AND d.datname {EQUALS} pg_catalog.current_database()"
            f" AND l.classid {EQUALS} '{_OUR_LOCKS}' AND l.objid {EQUALS} '{lock_number(name)}'"
        )
        return bool(held.rows)

    async def _require_own_session(self, what: str) -> None:
        self.is_reusable = False
        if await self.is_behind_pooler():
            raise Invalid(
                f"with `transaction: false` behind a pooler, {what} could reach other clients and miss this"
                " step; use a Connection to the server itself"
            )

    async def _set_role(self, role: str) -> None:
        if role == "none":
            raise Invalid("PostgreSQL takes the role `none` to mean the Connection's own user")
        if not self.in_own_transaction:
            await self._require_own_session("role")
        scope = "LOCAL" if self.in_own_transaction else "SESSION"
        await self._send(f"SET {scope} ROLE {quote_name(role, 'postgresql')}")

    async def restore(self) -> None:
        forget = "DEALLOCATE ALL; " if self._prepared_statements else ""
        put_back = "".join(
            f"SELECT pg_catalog.set_config({quote_value(name, self.syntax)},"
            f" {quote_value(value, self.syntax)}, false);"
            for name, value in self._poolers_settings
        )
        await self.send(f"{_RESTORE}; {forget}{put_back}{_DURABLE}; {self._timeouts()}")

    async def _end(self, verb: str) -> None:
        cursor = await self._driver.execute(verb.encode())
        if cursor.statusmessage != verb:
            raise DatabaseError(Fault.BUSY, "the transaction had failed, so the server rolled it back")

    async def _run(self, command: Command, params: Mapping[str, Json]) -> Result:
        if command.only_prepares_session and not self.server_is_in_transaction:
            await self._require_own_session(command.verb)
        self._prepared_statements |= command.verb == "PREPARE"
        values: list[Json] = []

        def bind(value: Json) -> str:
            values.append(value)
            return f"${len(values)}"

        sql = self._encoded(render(command, params, bind))
        adapted = [_adapt(value) for value in values]
        if command.copy_data is not None:
            return await self._copy(sql, self._encoded(command.copy_data))
        if any(isinstance(value, list) for value in values):
            types = await self._parameter_types(sql, adapted)
            for index, value in enumerate(values):
                if isinstance(value, list) and types[index] not in _TAKE_JSON:
                    adapted[index] = array_of(value)
        return await _result_of(await libpq.OneStatementCursor(self._driver).execute(sql, adapted or None))

    def _encoded(self, text: str) -> bytes:
        """A dump of a database in another encoding names that, and its bytes are then sent as they are."""
        encoding = self._driver.info.encoding
        return text.encode("utf-8" if encoding == "ascii" else encoding, "surrogateescape")

    async def _copy(self, sql: bytes, data: bytes) -> Result:
        cursor = libpq.OneStatementCursor(self._driver)
        async with cursor.copy(sql) as copy:
            try:
                await copy.write(data)
            except asyncio.CancelledError:
                await self.abandon()  # or psycopg would wait for the server, which may be what hangs
                raise
        return Result(cursor.rowcount)

    async def _parameter_types(self, sql: bytes, values: list[Any]) -> list[int]:
        """Only the server knows whether a list is meant as an array or as JSON."""
        pgconn, transformer = self._driver.pgconn, psycopg.adapt.Transformer(self._driver)
        transformer.dump_sequence(values, [psycopg.adapt.PyFormat.AUTO] * len(values))
        pgconn.send_prepare(b"", sql, param_types=transformer.types)
        (prepared,) = await self._driver.wait(generators.execute(pgconn))
        if prepared.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(prepared)
        pgconn.send_describe_prepared(b"")
        (described,) = await self._driver.wait(generators.execute(pgconn))
        if described.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(described)
        return [described.param_type(index) for index in range(len(values))]

    async def _send(self, sql: str) -> Result:
        return await _result_of(await self._driver.execute(sql.encode()))

    async def abandon(self) -> None:
        await self._driver.close()


def _adapt(value: Json) -> Any:
    """Give a value the type that it would have if typed into the statement."""
    if isinstance(value, dict | list):
        return json_text(value)
    if isinstance(value, float):
        return Decimal(repr(value))
    if isinstance(value, int) and not isinstance(value, bool):
        return Int4(value) if abs(value) < 2**31 else Int8(value)
    return value


async def _result_of(cursor: psycopg.AsyncCursor[Any]) -> Result:
    if not cursor.description:
        return Result(max(cursor.rowcount, 0))
    if cursor.rowcount > MAX_ROWS:
        raise oversized()
    rows = await cursor.fetchall()
    return Result(len(rows), [column.name for column in cursor.description], rows)


SESSION = PostgresqlSession
