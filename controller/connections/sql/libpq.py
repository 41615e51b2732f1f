"""Opens a psycopg connection that owes nothing to the operator's files, environment or identity."""

import os
import socket
import ssl
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psycopg
from psycopg import pq, waiting
from psycopg.abc import AdaptContext, Buffer, PQGen
from psycopg.adapt import Loader
from psycopg.types.string import TextLoader

from controller.api.limits import MAX_RESPONSE_BYTES
from controller.connections.network import NetworkPolicy
from controller.connections.sql.address import Address
from controller.connections.sql.errors import CERTIFICATE_ADVICE, DatabaseError, Fault, oversized
from controller.connections.sql.metering import STEP_BYTES, received
from controller.connections.tls import private_file

# libpq takes an empty path to mean the file in the home directory.
_NO_FILE = "/dev/null/none"
_VARIABLES = {"PGDATESTYLE", "PGTZ", "PGGEQO", "PGSERVICEFILE", "PGREQUIRESSL", "PGSYSCONFDIR", "PGSERVICE"}
_BYTES_RECEIVED = struct.Struct("128xQ")  # in Linux's struct tcp_info
_SECONDS_FOR_EACH_ADDRESS = "10"


class Connection(psycopg.AsyncConnection[Any]):
    async def wait(self, gen: PQGen[Any], interval: float = 0.1, timeout: float | None = None) -> Any:
        began, waiting_for = self._bytes_received(), None
        size = 0
        while True:
            stretch = self._stretch_of(gen, waiting_for, began + size + STEP_BYTES)
            # psycopg would meet a cancellation by waiting for the server, which may be what hangs.
            waiting_for, result = await waiting.wait_async(stretch, self.pgconn.socket, interval=interval)
            size = self._bytes_received() - began
            if waiting_for and size > MAX_RESPONSE_BYTES:
                raise oversized()
            await received(size)
            if not waiting_for:
                return result

    def _stretch_of(self, exchange: PQGen[Any], waiting_for: Any, pause_at: int) -> PQGen[tuple[Any, Any]]:
        """What the exchange waits for if it was paused, or else its result.

        libpq holds a whole result in memory, so only the socket can tell in time how large it gets.
        """
        try:
            waiting_for = waiting_for or next(exchange)
            while self._bytes_received() <= pause_at:
                waiting_for = exchange.send((yield waiting_for))
        except StopIteration as end:
            return None, end.value
        return waiting_for, None

    def _bytes_received(self) -> int:
        if not hasattr(socket, "TCP_INFO"):
            return 0
        borrowed = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, fileno=self.pgconn.socket)
        try:
            info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
        finally:
            borrowed.detach()
        return int(_BYTES_RECEIVED.unpack(info.ljust(_BYTES_RECEIVED.size, b"\0"))[0])


class OneStatementCursor(psycopg.AsyncRawCursor[Any]):
    """Uses the extended protocol even with no parameters, so the server refuses a second statement."""

    def _execute_send(self, query: Any, *, force_extended: bool = False, binary: bool | None = None) -> None:
        super()._execute_send(query, force_extended=True, binary=binary)


class _TextIfUnloadable(Loader):
    """For values that Python has no form for, such as the timestamp `infinity`."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, pq.Format.TEXT)
        assert usual is not None
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual.load(data)
        except (psycopg.DataError, NotImplementedError, RecursionError, ValueError):
            return bytes(data).decode()


async def connect(address: Address, database: str, network: NetworkPolicy) -> Connection:
    forget_environment()
    failure = DatabaseError(Fault.BUSY, f"{address.host} has no address")
    for ip in await network.resolve(address.host, address.port):
        try:
            with ExitStack() as files:
                connection = await Connection.connect(
                    autocommit=True,
                    prepare_threshold=None,  # PgBouncer may hand the next statement to another server
                    **_login_settings(address, database, ip),
                    **_tls_settings(address, ip, files),
                )
        except psycopg.Error as error:
            failure = _explain(error, database)
            continue
        for name in ("date", "time", "timetz", "timestamp", "timestamptz", "json", "jsonb"):
            connection.adapters.register_loader(name, _TextIfUnloadable)
        connection.adapters.register_loader("interval", TextLoader)
        return connection
    raise failure


def forget_environment() -> None:
    # libpq has no switch for this, and no setting overrides PGSERVICE.
    named = {option.envvar.decode() for option in pq.Conninfo.get_defaults() if option.envvar}
    for variable in named | _VARIABLES:
        os.environ.pop(variable, None)


def _login_settings(address: Address, database: str, ip: str) -> dict[str, Any]:
    return {
        "application_name": "fixpoint",
        "connect_timeout": _SECONDS_FOR_EACH_ADDRESS,
        "keepalives_idle": "60",  # a migration has no timeout that would notice a server that has gone
        **address.options,
        "host": address.host,
        "hostaddr": ip,
        "port": address.port,
        "dbname": database,
        "user": address.username,
        "password": address.password,
        "passfile": _NO_FILE,
        "require_auth": "password,md5,scram-sha-256,none",
        "gssencmode": "disable",
        "client_encoding": "UTF8",
    }


def system_certificates() -> str:
    return ssl.get_default_verify_paths().cafile or "system"


def _tls_settings(address: Address, ip: str, files: ExitStack) -> dict[str, Any]:
    def file_of(pem: str) -> str:
        path = files.enter_context(private_file(pem.removeprefix("\ufeff")))
        Path(path).chmod(0o600)  # libpq refuses a key that others could read
        return path

    tls, mode = address.tls, address.tls_mode_at(ip)
    settings = {"sslmode": mode, "sslcertmode": "disable", "sslcrl": _NO_FILE}
    if mode != "disable":
        settings["sslrootcert"] = file_of(tls.ca) if tls and tls.ca else system_certificates()
    if tls and tls.cert and tls.key:
        settings |= {"sslcertmode": "allow", "sslcert": file_of(tls.cert), "sslkey": file_of(tls.key)}
    return settings


def explain_failure(error: psycopg.Error, which_url: str) -> str:
    text = error.diag.message_primary or str(error)
    message = text.removeprefix("connection failed: ").partition("\n")[0]
    if "server does not support SSL" in message:
        message += f"; to connect without TLS, add ?sslmode=disable to {which_url}"
    return message


def _explain(error: psycopg.Error, database: str) -> DatabaseError:
    # libpq gives no SQLSTATE for a failed login.
    message = explain_failure(error, "the Connection's URL")
    if "certificate" in message:
        message += CERTIFICATE_ADVICE
    is_missing = f'database "{database}" does not exist' in message
    return DatabaseError(Fault.NO_DATABASE if is_missing else Fault.BUSY, message)
