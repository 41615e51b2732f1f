"""The aiohttp session that kopf logs in with, and so all that passes between kopf and the API server.

kopf tells a handler neither when a listing ends nor whether a watch works, so both are read off its
requests. The answers that would end kopf, and every watch with it, are turned into ones that it gets over.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from yarl import URL

from controller.cluster.answers import decode_answer, decode_with_shallow_text
from controller.cluster.client import METADATA_EVENTS, METADATA_LIST
from controller.cluster.credentials import Credentials
from controller.cluster.kubernetes_client import LONGEST_ANSWER_BYTES
from controller.cluster.paging import PagedResponse, Pager
from controller.cluster.watch_health import IDLE_SECONDS, OPENING_SECONDS, Vitals
from controller.runtime.arrival_order import ArrivalOrder

# The one error in a watch that kopf answers with a new listing.
_EXPIRED = json.dumps({"type": "ERROR", "object": {"code": 410}}).encode() + b"\n"


@dataclass
class Collection:
    """One kind in one scope, for as long as one kopf operator runs."""

    vitals: Vitals
    order: ArrivalOrder
    metadata_only: bool
    pager: Pager = field(default_factory=Pager)
    watcher: asyncio.Task[Any] | None = None  # kopf's task, once it has made a request


class Traffic:
    def __init__(self, credentials: Credentials, collections: Mapping[str, Collection]) -> None:
        root = URL(credentials.server).path.rstrip("/")
        self._collections = {root + path: collection for path, collection in collections.items()}
        self._discoverers: set[asyncio.Task[Any]] = set()
        self.session = credentials.session(self._route, response_class=_Response)

    @property
    def is_discovering(self) -> bool:
        return not all(task.done() for task in self._discoverers)

    @property
    def tasks(self) -> list[asyncio.Task[Any]]:
        """Those of kopf's that have made requests."""
        return [*self._discoverers, *(each.watcher for each in self._collections.values() if each.watcher)]

    async def _route(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if request.method != "GET":
            raise RuntimeError(f"kopf may only read, and tried to {request.method} {request.url.path}")
        task, collection = asyncio.current_task(), self._collections.get(request.url.path)
        assert task
        if collection is None:
            self._discoverers.add(task)
            return await _discover([each.vitals for each in self._collections.values()], request, send)
        collection.watcher = task
        return await (_watch if "watch" in request.url.query else _list)(collection, request, send)


async def _discover(
    waiting: Sequence[Vitals], request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    response = await _send(waiting, request, send)
    if response.status == 401:
        # kopf would close the session and ask for a new one, but this one renews its own token.
        response.close()
        raise aiohttp.ClientConnectionError
    return response


async def _list(
    collection: Collection, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    if collection.metadata_only:
        request.headers["Accept"] = METADATA_LIST
    response = await collection.pager(request, lambda each: _send([collection.vitals], each, send))
    assert isinstance(response, _Response)
    if response.ok:
        response.listed_to = collection.order
        if "continue" not in request.url.query:
            collection.order.begin_listing()
    elif not _is_retried_by_kopf(response.status):
        response.close()
        raise aiohttp.ClientPayloadError  # kopf takes the listing as broken off, and begins another
    return response


async def _watch(
    collection: Collection, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    if collection.metadata_only:
        request.headers["Accept"] = METADATA_EVENTS
    response = await _send([collection.vitals], request, send, OPENING_SECONDS)
    if response.ok:
        collection.vitals.watching()
        lines = _event_lines(collection, response.content)
    elif _is_retried_by_kopf(response.status):
        return response
    else:
        response.close()
        response.status, lines = 200, _expired()
    response.content = _Content(response.content, lines)  # type: ignore[assignment]
    return response


def _is_retried_by_kopf(status: int) -> bool:
    return status in (403, 429) or status >= 500


async def _send(
    waiting: Sequence[Vitals],
    request: aiohttp.ClientRequest,
    send: aiohttp.ClientHandlerType,
    timeout: float | None = None,
) -> aiohttp.ClientResponse:
    for vitals in waiting:
        vitals.asking()
    try:
        async with asyncio.timeout(timeout):
            response = await send(request)
    except (aiohttp.ClientError, OSError) as error:
        for vitals in waiting:
            vitals.failed(f"no answer from the API server: {str(error) or 'timed out'}")
        raise aiohttp.ClientConnectionError from error  # a TLS error in the text would make kopf log in anew
    for vitals in waiting:
        if response.ok:
            vitals.answered()
        else:
            vitals.failed(f"{response.status} {response.reason}", response.status)
    return response


async def _event_lines(collection: Collection, content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """One at a time, so that kopf has taken every event that was announced when the connection breaks."""
    while True:
        await collection.order.room()
        async with asyncio.timeout(IDLE_SECONDS):
            line = await content.readline(max_line_length=LONGEST_ANSWER_BYTES)
        if not line.endswith(b"\n"):
            return
        if not line.isspace():
            yield _announce(collection, line)


def _announce(collection: Collection, line: bytes) -> bytes:
    event: Any
    event, line = decode_with_shallow_text(line)
    if event["type"] in ("ADDED", "MODIFIED", "DELETED"):
        collection.order.expect(event["type"], event["object"])
    elif event["type"] == "ERROR" and (code := event["object"].get("code")) != 410:
        collection.vitals.failed(f"it ended with the error {code}")
        return _EXPIRED
    return line


async def _expired() -> AsyncIterator[bytes]:
    yield _EXPIRED


class _Content:
    """As much of a StreamReader as kopf uses to read a watch, and aiohttp to close it."""

    def __init__(self, content: aiohttp.StreamReader, lines: AsyncIterator[bytes]) -> None:
        self.exception = content.exception
        self.set_exception = content.set_exception
        self._lines = lines

    def iter_chunked(self, _: int) -> AsyncIterator[bytes]:
        return self._lines


class _Response(PagedResponse):
    listed_to: ArrivalOrder | None = None  # set on a page of a listing

    async def json(self, **options: Any) -> Any:
        if self.listed_to is None:
            return await super().json(**options)
        content = await self.read() if self.page is None else self.page
        page: Any = decode_answer(content.decode(errors="replace"))
        page["items"] = page.get("items") or []  # an empty list of metadata has null, which kopf cannot take
        for body in page["items"]:
            self.listed_to.expect("LISTED", body)
        if not page["metadata"].get("continue"):
            self.listed_to.end_listing()
        return page
