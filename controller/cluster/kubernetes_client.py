"""The real API server. Requests go out as raw JSON."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Self

import aiohttp
from cachetools import LRUCache, TTLCache
from yarl import URL

from controller.api.base import Json, JsonObject
from controller.api.budget import ANSWERS, OBJECTS, Hold, NoRoom
from controller.api.http_dates import http_date
from controller.api.limits import MIB
from controller.api.spool import Spool
from controller.cluster.answers import decode_answer
from controller.cluster.client import (
    OPENED,
    OPERATOR,
    Cluster,
    Denied,
    Identity,
    Rejected,
    ServiceAccount,
    Unreachable,
    rejection,
)
from controller.cluster.clock import ServerClock
from controller.cluster.credentials import Credentials
from controller.cluster.paging import PagedResponse, Pager
from controller.cluster.watch_health import IDLE_SECONDS, OPENING_SECONDS, WATCH_SECONDS

_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=2 * WATCH_SECONDS, sock_read=IDLE_SECONDS)
LONGEST_ANSWER_BYTES = 16 * MIB
_ROOM_SECONDS = 30
_REVIEW_SECONDS = 10
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
# Server-side apply reads its body as YAML, which refuses or folds these unless they are escaped.
_LONGEST_ERROR_BYTES = 4 * MIB  # it may quote a whole request, and an aggregated API has no limit
_NOT_YAML_TEXT = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


async def _never_resend_writes(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET":
            raise
        # aiohttp answers these two errors by sending a PUT or DELETE again.
        raise aiohttp.ClientConnectionError(str(error)) from error


class KubernetesCluster(Cluster):
    """Use as an async context manager, or call `close`."""

    def __init__(self, credentials: Credentials, clock: ServerClock | None = None) -> None:
        self.credentials = credentials
        self.clock = clock or ServerClock()
        self._may_act_as: TTLCache[ServiceAccount, None] = TTLCache(1024, _REVIEW_SECONDS)
        self._pagers: LRUCache[str, Pager] = LRUCache(256)
        self._session = credentials.session(
            _never_resend_writes, self._page, impersonating=False, response_class=PagedResponse
        )

    @classmethod
    async def connect(cls, context: str | None = None) -> Self:
        return cls(await Credentials.load(context))

    async def set_clock(self) -> None:
        """Any answer sets it, even a refusal."""
        with suppress(Rejected):
            await self.request(OPERATOR, "GET", "/version")

    async def close(self) -> None:
        await self._session.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def request(
        self,
        identity: Identity,
        method: str,
        path: str,
        *,
        body: Json = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> JsonObject:
        headers = await self._headers(identity, accept)
        if body is not None:
            headers.append(("Content-Type", content_type))
        began, url = time.monotonic(), self._url(path, query)
        hold, may_wait = _hold_for(identity, method)
        with Spool(hold if may_wait else None, _ROOM_SECONDS) as spool, self._as_unreachable():
            async with self._session.request(
                method,
                url,
                data=None if body is None else _encode(body),
                headers=headers,
                timeout=_REQUEST_TIMEOUT,
                allow_redirects=False,
            ) as response:
                # A tenant's request may be answered by an aggregated API, whose clock is its own.
                if identity is OPERATOR and (date := http_date(response.headers.get("Date", ""))):
                    self.clock.observe(date, time.monotonic() - began)
                await _check(response)
                await _read(response, spool)
            # Each answer about an object takes the place of the last.
            claim = path.removesuffix("/status")
            await spool.make_room(claim)
            if hold and not may_wait:
                hold.count(spool.decoded_size, claim)
            answer: JsonObject = decode_answer(spool.read().decode(errors="replace"))
            return answer

    async def watch(
        self, identity: Identity, path: str, *, query: Mapping[str, str], accept: str = "application/json"
    ) -> AsyncIterator[JsonObject]:
        url = self._url(path, {"watch": "true", "timeoutSeconds": str(WATCH_SECONDS), **query})
        headers = await self._headers(identity, accept)
        with self._as_unreachable():
            async with asyncio.timeout(OPENING_SECONDS):
                response = await self._session.get(
                    url, headers=headers, timeout=_WATCH_TIMEOUT, allow_redirects=False
                )
            async with response:
                await _check(response)
                yield OPENED
                while line := await response.content.readline(max_line_length=LONGEST_ANSWER_BYTES):
                    yield decode_answer(line.decode(errors="replace"))

    async def _headers(self, identity: Identity, accept: str) -> list[tuple[str, str]]:
        if not isinstance(identity, ServiceAccount):
            return [("Accept", accept), *self.credentials.impersonation]
        if self.credentials.impersonation and identity not in self._may_act_as:
            await self._check_may_act_as(identity)
            self._may_act_as[identity] = None
        return [
            ("Accept", accept),
            ("Impersonate-User", f"system:serviceaccount:{identity.namespace}:{identity.name}"),
        ]

    async def _check_may_act_as(self, account: ServiceAccount) -> None:
        """A request impersonates one user, so the server would never ask this of the kubeconfig's `as`."""
        right = {"verb": "impersonate", "resource": "serviceaccounts", **account._asdict()}
        review = await self.request(OPERATOR, "POST", _REVIEWS, body={"spec": {"resourceAttributes": right}})
        if not review["status"]["allowed"]:
            raise Denied(
                403,
                "Forbidden",
                'the kubeconfig\'s `as` user cannot impersonate resource "serviceaccounts" in API group ""'
                f' in the namespace "{account.namespace}"',
            )

    async def _page(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if "limit" not in request.url.query:
            return await send(request)
        return await self._pagers.setdefault(request.url.path, Pager())(request, send)

    def _url(self, path: str, query: Mapping[str, str] | None) -> URL:
        return URL(self.credentials.server + path, encoded=True).with_query(query)

    @contextmanager
    def _as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except NoRoom as error:
            raise Unreachable(f"the API server's answer was not read: {error}") from None
        except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
            cause = "timed out" if isinstance(error, TimeoutError) else str(error)
            raise Unreachable(
                f"no answer from the API server at {self.credentials.server}: {cause}"
            ) from error


def _hold_for(identity: Identity, method: str) -> tuple[Hold | None, bool]:
    """What an answer counts against, and whether it may wait for room.

    The answer to a write is news that must not be lost, and a step under way must not wait for other passes.
    """
    if isinstance(identity, ServiceAccount):
        return ANSWERS.current, method == "GET"
    return OBJECTS.current, method == "GET" and ANSWERS.current is None


async def _read(response: aiohttp.ClientResponse, spool: Spool) -> None:
    if isinstance(response, PagedResponse) and response.page is not None:
        await spool.add(response.page)
        return
    async for chunk in response.content.iter_any():
        await spool.add(chunk)
        if spool.size > LONGEST_ANSWER_BYTES:  # an aggregated API has no limit of its own
            raise Unreachable(f"the API server's answer is larger than {LONGEST_ANSWER_BYTES // MIB} MiB")


def _encode(body: Json) -> bytes:
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    return _NOT_YAML_TEXT.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode(errors="backslashreplace")


async def _check(response: aiohttp.ClientResponse) -> None:
    if response.status < 300:
        return
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LONGEST_ERROR_BYTES:
            break
    text = body.decode(errors="replace")
    reason, message = response.reason or "", text.strip()[:500]
    with suppress(ValueError, KeyError, TypeError):
        status = json.loads(text)
        message = status["message"]
        reason = status["reason"]
    raise rejection(response.status, reason, message)
