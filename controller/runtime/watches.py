"""Lists and watches through kopf, which writes nothing and decides nothing here.

Only its watch streams are used. Its dispatch to handlers, with a task and a queue for each object, would
cost more than the passes do. kopf does not tell whether a watch works, so that is read off its requests.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, aclosing
from types import SimpleNamespace
from typing import Any, NoReturn

import aiohttp
import kopf
from kopf._cogs.clients import api, auth, watching
from kopf._cogs.structs.credentials import Vault

from controller.api.base import JsonObject
from controller.api.names import GROUP, PLURALS, VERSION
from controller.cluster.answers import decode_answer
from controller.cluster.client import METADATA_EVENTS, METADATA_LIST, Rejected
from controller.cluster.credentials import Credentials
from controller.cluster.paging import PagedResponse, Pager
from controller.cluster.tasks import end
from controller.cluster.watch_health import IDLE_SECONDS, WATCH_SECONDS, Vitals, WatchHealth
from controller.runtime.triggers import Happening

log = logging.getLogger(__name__)

Notice = Callable[[str, Happening, JsonObject], None]
Listed = Callable[[str, str | None, float], None]

KINDS = ("Secret", "Connection", "Receipt", "Stack", "Operation")
_METADATA_ONLY = ("Secret", "Connection")

_RETRY_SECONDS = 1

# kopf has no hook for decoding the lines of a watch.
api.json = SimpleNamespace(loads=decode_answer)  # type: ignore[attr-defined, assignment]


class Watches:
    def __init__(
        self,
        credentials: Credentials,
        health: WatchHealth,
        namespaces: Sequence[str],
        notice: Notice,
        listed: Listed,
    ) -> None:
        self._credentials = credentials
        self._health = health
        self._scopes: Sequence[str | None] = namespaces or [None]
        self._notice = notice
        self._listed = listed
        self._vitals: list[Vitals] = []

    @property
    def established(self) -> bool:
        return bool(self._vitals) and all(vitals.established for vitals in self._vitals)

    async def run(self) -> None:
        """Until cancelled."""
        tasks = []
        with ExitStack() as tracked:
            for kind, scope in itertools.product(KINDS, self._scopes):
                name = f"the watch of {kind} objects in {scope or 'all namespaces'}"
                vitals = tracked.enter_context(self._health.tracking(name))
                self._vitals.append(vitals)
                watch = _Watch(vitals, kind, scope, self._notice, self._listed)
                tasks.append(asyncio.create_task(watch.run(self._credentials), name=name))
            try:
                await asyncio.gather(*tasks)
            finally:
                await end(tasks)


class _Watch:
    def __init__(
        self, vitals: Vitals, kind: str, namespace: str | None, notice: Notice, listed: Listed
    ) -> None:
        self._vitals = vitals
        self._kind = kind
        self._namespace = namespace
        self._notice = notice
        self._listed = listed
        self._listing_began_at = time.monotonic()

    async def run(self, credentials: Credentials) -> NoReturn:
        """Some errors end kopf's stream. The next one starts from a new listing."""
        async with credentials.session(Pager(), self._observe, response_class=_Response) as session:
            login = kopf.AiohttpSession(server=credentials.server, aiohttp_session=session)
            auth.vault_var.set(Vault({"fixpoint": login}))
            while True:
                try:
                    await self._follow()
                except Exception as error:
                    if not self._vitals.failure:
                        self._vitals.failed(f"it ended with {type(error).__name__}")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        names = ("", "v1", "secrets") if self._kind == "Secret" else (GROUP, VERSION, PLURALS[self._kind])
        events: Any = watching.infinite_watch(
            settings=_settings(),
            resource=kopf.Resource(*names, namespaced=True),
            namespace=self._namespace,  # type: ignore[arg-type]
        )
        async with aclosing(events):
            async for event in events:
                if event is watching.Bookmark.LISTED:
                    self._listed(self._kind, self._namespace, self._listing_began_at)
                elif event["type"] != "BOOKMARK":
                    self._pass_on(event["type"] or "LISTED", event["object"])

    def _pass_on(self, happening: Happening, body: JsonObject) -> None:
        try:
            self._notice(self._kind, happening, body)
        except Exception:
            metadata = body["metadata"]
            log.exception("Cannot read %s %s/%s", self._kind, metadata.get("namespace"), metadata.get("name"))

    async def _observe(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Also keeps from kopf the two errors after which it would wait for ever for a new login."""
        self._vitals.asking()
        is_listing = "watch" not in request.url.query
        if is_listing and "continue" not in request.url.query:
            self._listing_began_at = time.monotonic()
        if self._kind in _METADATA_ONLY:
            request.headers["Accept"] = METADATA_LIST if is_listing else METADATA_EVENTS
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError) as error:
            self._vitals.failed(f"no answer from the API server: {error}")
            raise aiohttp.ClientConnectionError from error  # it looks for a TLS error in the text
        if not response.ok:
            self._vitals.failed(f"{response.status} {response.reason}", response.status)
        elif is_listing:
            self._vitals.answered()
        else:
            self._vitals.watching()
        if response.status == 401:
            response.close()
            raise Rejected(401, "Unauthorized", self._vitals.name)
        return response


class _Response(PagedResponse):
    async def json(self, **options: Any) -> Any:
        """An empty list of metadata has `items: null`, which kopf cannot take."""
        content = await self.read() if self.page is None else self.page
        body = decode_answer(content.decode(errors="replace"))
        if isinstance(body, dict) and body.get("items", ()) is None:
            body["items"] = []
        return body


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.watching.chunk_size = 250
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.inactivity_timeout = IDLE_SECONDS
    settings.watching.client_timeout = 2 * WATCH_SECONDS
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    return settings
