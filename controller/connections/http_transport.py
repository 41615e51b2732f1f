"""One request and its answer: sent at most once, and only to an address that the network policy allows."""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from yarl import URL

from controller.api.budget import ANSWERS
from controller.api.call_timer import loop_time, timed
from controller.api.spool import Spool
from controller.connections.http_response import (
    ReadAs,
    Response,
    Unreadable,
    decode,
    headers_of,
    read_content,
)
from controller.connections.network import Forbidden, NetworkPolicy
from controller.expressions.redaction import Redactor

# Shorter than the idle timeout of any common server. A call written to a connection that the server
# is just closing would be in doubt for no reason.
_KEEP_ALIVE_SECONDS = 1.0
_LONGEST_HEADER = 64 * 1024
# Connecting gives up well before the deadline: after that, nobody could say that nothing was sent.
CONNECT_SHARE = 0.6


class NotSent(Exception):
    """The request cannot have reached the target."""


class NoAnswer(Exception):
    """The request may have arrived."""


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)  # names in lower case
    content: bytes | None = field(repr=False)
    redactor: Redactor
    until: float  # on the loop's clock
    read_as: ReadAs = "auto"


def _cause(error: BaseException) -> str:
    """Never the library's own message: that quotes the URL, or bytes from the target."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "it is not trusted")
            return f"its certificate was refused ({why}); for a private CA, set the Connection's tls.ca"
        case aiohttp.ClientConnectorError():
            return _cause(error.os_error)
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case TimeoutError():
            return "timed out"
        case ssl.SSLError():
            return f"TLS failed ({getattr(error, 'reason', None) or type(error).__name__})"
        case ConnectionRefusedError():
            return "connection refused"
        case aiohttp.ServerDisconnectedError() | ConnectionError():
            return "the connection was closed"
        case aiohttp.ClientResponseError():
            return "the answer is not valid HTTP"
        case aiohttp.ClientOSError() if error.__cause__:
            return _cause(error.__cause__)
        case aiohttp.ClientError():
            return type(error).__name__
        case OSError():
            return error.strerror or str(error)
    return type(error).__name__


def _certificate_alert(error: BaseException) -> str | None:
    """Under TLS 1.3 the server's refusal of a handshake arrives only after the request is written."""
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or ""
        return reason if "_ALERT_" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason) else None
    return _certificate_alert(error.__cause__) if error.__cause__ else None


class _CheckedResolver(AbstractResolver):
    def __init__(self, network: NetworkPolicy) -> None:
        self._network = network

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=socket.IPPROTO_TCP,
                flags=socket.AI_NUMERICHOST,
            )
            for address in await self._network.resolve(host, port)
        ]

    async def close(self) -> None:
        pass


class _CheckedConnector(aiohttp.TCPConnector):
    """All that happens before a request is written happens in `connect`."""

    def __init__(self, network: NetworkPolicy, tls: ssl.SSLContext) -> None:
        resolver = _CheckedResolver(network)
        super().__init__(resolver=resolver, ssl=tls, limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
        self._network = network
        self._allowed_literals: set[str] = set()

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Any], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        peer = req.proxy or req.url
        try:
            async with asyncio.timeout(timeout.connect):
                await self._check_literal(peer)
                if req.proxy:
                    await self._check_behind_proxy(req.url)
                return await super().connect(req, traces, timeout)
        except (OSError, aiohttp.ClientError, ValueError) as error:
            way = f" through the proxy {peer.host}:{peer.port}" if req.proxy else ""
            raise NotSent(
                f"could not connect to {req.url.host}:{req.url.port}{way}: {_cause(error)}"
            ) from None

    async def _check_literal(self, url: URL) -> None:
        """aiohttp does not ask the resolver about a host that looks like an address."""
        host = url.raw_host or ""
        if host not in self._allowed_literals and (":" in host or host.replace(".", "").isdigit()):
            try:
                address = ip_address(host)
            except ValueError:
                raise OSError(f"{host} is not a valid address") from None
            await self._network.resolve(str(address), url.port or 0)
            self._allowed_literals.add(host)

    async def _check_behind_proxy(self, url: URL) -> None:
        try:
            await self._network.resolve(url.raw_host or "", url.port or 0)
        except Forbidden:
            raise
        except OSError:
            pass  # often only the proxy can resolve outside names


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends GET, PUT and DELETE again when it sees one of its own errors, so it sees none."""
    try:
        return await send(request)
    except (aiohttp.ClientError, OSError) as error:
        if alert := _certificate_alert(error):
            raise NotSent(
                f"the target refused the client certificate ({alert}); check the Connection's tls.cert"
            ) from None
        raise NoAnswer(_cause(error)) from None


class Transport:
    def __init__(
        self,
        network: NetworkPolicy,
        tls: ssl.SSLContext,
        proxy: URL | None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._clock = clock
        self._proxy = proxy
        self._session = aiohttp.ClientSession(
            connector=_CheckedConnector(network, tls),
            middlewares=(_never_resend,),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
            auto_decompress=False,
            skip_auto_headers=("Content-Type",),
            max_field_size=_LONGEST_HEADER,
        )

    async def close(self) -> None:
        await self._session.close()

    async def exchange(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        content: bytes | None,
        until: float,
        read_as: ReadAs = "auto",
    ) -> Response:
        """Raises NotSent or NoAnswer. `until` is on the loop's clock."""
        patience = until - loop_time()
        if patience <= 0:
            raise NotSent("the Connection's timeout ran out")
        limits = aiohttp.ClientTimeout(total=None, connect=patience * CONNECT_SHARE)
        try:
            async with asyncio.timeout_at(until):
                raw = await self._session.request(
                    method,
                    url,
                    headers=headers,
                    data=content,
                    allow_redirects=False,
                    proxy=self._proxy,
                    timeout=limits,
                )
        except TimeoutError:
            raise NoAnswer("timed out") from None
        async with raw:
            return await _receive(
                raw, url, until, self._clock(), read_as if 200 <= raw.status < 300 else "auto"
            )


async def _receive(
    raw: aiohttp.ClientResponse, url: URL, until: float, now: float, read_as: ReadAs
) -> Response:
    """The status stands, whatever becomes of the body."""
    claim = object()
    try:
        with Spool(ANSWERS.current) as spool:
            patience = until - loop_time()
            # A short body has mostly come with its headers.
            async with nullcontext() if raw.content.is_eof() else timed(patience, may_pause=True):
                await read_content(raw, spool)
            await spool.make_room(claim)
            body, text, unreadable = await decode(spool, raw.content_type, raw.charset, read_as)
    except (Unreadable, TimeoutError) as error:
        raw.close()
        body, text, unreadable = None, "", str(error) or "it did not arrive in time"
    cookies = {name: cookie.coded_value for name, cookie in raw.cookies.items()}
    return Response(
        raw.status,
        headers_of(raw),
        body,
        unreadable,
        text,
        url,
        received_at=now,
        claim=claim,
        cookies=cookies,
    )
