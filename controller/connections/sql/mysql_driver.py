"""Opens an aiomysql connection, without the defaults that are unsafe here."""

import ssl
from typing import Any

import aiomysql
from pymysql.constants import CLIENT

from controller.api.limits import MAX_RESPONSE_BYTES
from controller.connections.network import NetworkPolicy
from controller.connections.sql.address import Address
from controller.connections.sql.errors import CERTIFICATE_ADVICE, MAX_ROWS, DatabaseError, Fault, oversized
from controller.connections.sql.metering import received
from controller.connections.tls import ssl_context

_RESET_CONNECTION = 0x1F
_MOST_COLUMNS = 4096
_SECONDS_FOR_EACH_ADDRESS = 10


class Connection(aiomysql.Connection):  # type: ignore[misc]
    client_flag: int

    def __init__(self, address: Address, ip: str, database: str) -> None:
        tls_mode = address.tls_mode_at(ip)
        super().__init__(
            host=ip,
            port=address.port,
            user=address.username,
            # aiomysql encodes it as Latin-1, and the server expects UTF-8.
            password=address.password.encode().decode("latin-1"),
            db=database or None,
            charset="utf8mb4",
            autocommit=True,
            local_infile=False,
            connect_timeout=_SECONDS_FOR_EACH_ADDRESS,
            ssl=None if tls_mode == "disable" else ssl_context(address.tls),
            program_name="fixpoint",
        )
        # Count the rows that an UPDATE matched, as the other databases do, not those that it changed.
        self.client_flag = (self.client_flag | CLIENT.FOUND_ROWS) & ~CLIENT.MULTI_STATEMENTS
        self._name = "" if tls_mode == "verify-ca" else address.host
        self._bytes = self._packets = 0

    async def _request_authentication(self) -> None:
        if self._ssl_context and not self.server_capabilities & CLIENT.SSL:
            # aiomysql would go on in plain text.
            raise DatabaseError(
                Fault.BUSY,
                "the server does not offer TLS; to connect without it,"
                " add ?sslmode=disable to the Connection's URL",
            )
        self._host = self._name  # connected by now, and the certificate is checked against this
        await super()._request_authentication()

    async def _execute_command(self, command: int, sql: Any) -> None:
        self._bytes = self._packets = 0
        await super()._execute_command(command, sql)

    async def _read_query_result(self, unbuffered: bool = False) -> None:
        try:
            await super()._read_query_result(unbuffered)
        except RuntimeError as error:
            if "LOAD_LOCAL" not in str(error):
                raise
            self.close()
            raise DatabaseError(Fault.REJECTED, "LOAD DATA LOCAL is not allowed") from None

    async def _read_packet(self, *packet_type: Any) -> Any:
        self._packets += 1
        return await super()._read_packet(*packet_type)

    async def _read_bytes(self, count: int) -> Any:
        self._bytes += count
        if self._bytes > MAX_RESPONSE_BYTES or self._packets > MAX_ROWS + _MOST_COLUMNS:
            self.close()
            raise oversized()
        try:
            await received(self._bytes)
        except DatabaseError:
            self.close()
            raise
        return await super()._read_bytes(count)

    async def show_warnings(self) -> None:
        """aiomysql would print them, and they quote values."""

    async def reset(self) -> None:
        """Drop variables, temporary tables and locks."""
        await self._execute_command(_RESET_CONNECTION, b"")
        await self._read_ok_packet()

    def close(self) -> None:
        if self._writer:
            self._writer.transport.abort()  # a server that has stopped reading must not keep it open
        super().close()


async def connect(address: Address, database: str, network: NetworkPolicy) -> Connection:
    failure: Exception = DatabaseError(Fault.BUSY, f"{address.host} has no address")
    for ip in await network.resolve(address.host, address.port):
        connection = Connection(address, ip, database)
        try:
            await connection._connect()
            return connection
        except aiomysql.OperationalError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            is_tls = isinstance(error.__cause__, ssl.SSLCertVerificationError)
            advice = CERTIFICATE_ADVICE
            reason = str(error.__cause__) or "timed out"
            failure = DatabaseError(
                Fault.BUSY, f"{address.host}:{address.port}: {reason}{advice if is_tls else ''}"
            )
        except BaseException:
            connection.close()
            raise
    raise failure
