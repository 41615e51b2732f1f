"""An SMTP session that is ready for a mail: connected, encrypted and logged in."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiosmtplib import SMTP, SMTPAuthenticationError, SMTPException

from controller.api.call_timer import loop_time
from controller.api.http_connection import OAuth2
from controller.api.problems import Invalid
from controller.connections.credentials import strip_newline
from controller.connections.http import DEFAULT_HEADERS
from controller.connections.http_auth import OAuth2Issuer
from controller.connections.http_tokens import Token, Tokens
from controller.connections.http_transport import Transport
from controller.connections.live import LiveConnection
from controller.connections.tls import ssl_context
from controller.expressions.redaction import Redactor


def _address_literal(connected: socket.socket) -> str:
    address = connected.getsockname()[0]
    return f"[IPv6:{address}]" if connected.family == socket.AF_INET6 else f"[{address}]"


@asynccontextmanager
async def _tokens(connection: LiveConnection, oauth2: OAuth2) -> AsyncIterator[Tokens]:
    # Not with `certificates`, which are the mail server's: tokens come from another host.
    transport = Transport(connection.environment.network, ssl_context(None), None)
    try:
        yield Tokens(OAuth2Issuer(oauth2, transport, DEFAULT_HEADERS), connection)
    finally:
        await transport.close()


async def _log_in_with(token: Token, session: SMTP, username: str) -> None:
    if session.is_ehlo_or_helo_needed:
        await session.ehlo()
    if "xoauth2" not in session.server_auth_methods:
        raise SMTPException("the server does not offer XOAUTH2, which oauth2 needs")
    try:
        await session.auth_xoauth2(username, token.value)
    except SMTPAuthenticationError:
        token.is_retired = True
        raise


@asynccontextmanager
async def smtp_session(
    connection: LiveConnection, redactor: Redactor, patience: float
) -> AsyncIterator[SMTP]:
    """One for each mail: a pooled connection could fail in a way that looks like a lost reply.

    Raises NotSent if there is no OAuth2 token to be had well within `patience` seconds.
    """
    server = connection.spec.smtp
    assert server is not None
    username, token = strip_newline(server.username or ""), None
    if oauth2 := server.oauth2:
        tokens = await connection.client("oauth2", lambda: _tokens(connection, oauth2))
        token = await tokens.current(redactor, loop_time() + patience)
    try:
        tls_context = None if server.tls == "None" else ssl_context(server.certificates)
    except Invalid as error:
        raise Invalid(error.reason, ("smtp", "certificates", *error.path[1:])) from None
    host = server.host.strip()
    connected = await connection.environment.network.connect(host, server.port_number)
    try:
        session = SMTP(
            sock=connected,
            hostname=host,
            local_hostname=server.hello_name or _address_literal(connected),
            use_tls=server.tls == "TLS",
            start_tls=server.tls == "StartTLS",
            tls_context=tls_context,
            username=None if server.password is None else username,
            password=server.password and strip_newline(server.password),
            timeout=None,
        )
    except ValueError as error:
        connected.close()
        raise Invalid(str(error), ("smtp", "helloName")) from None
    try:
        await session.connect()
        if token:
            await _log_in_with(token, session, username)
        yield session
        # Nothing waits for the answer to QUIT, which must not put a mail's outcome at risk.
        if session.protocol:
            with suppress(SMTPException, OSError):
                session.protocol.write(b"QUIT\r\n")
    finally:
        session.close()
