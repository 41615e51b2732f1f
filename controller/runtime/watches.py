"""Lists and watches through kopf, which writes nothing and decides nothing here.

Only its watch streams are used. Its dispatch to handlers, with a task and a queue for each object, would
cost more than the passes do. kopf does not tell whether a watch works, so that is read off its requests.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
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
from controller.cluster.tasks import end
from controller.runtime.triggers import Happening

log = logging.getLogger(__name__)

Notice = Callable[[str, Happening, JsonObject], None]
Listed = Callable[[str, str | None, float], None]

KINDS = ("Secret", "Connection", "Receipt", "Stack", "Operation")
_METADATA_ONLY = ("Secret", "Connection")

_WATCH_SECONDS = 300
_RETRY_SECONDS = 1
_SILENT_SECONDS = _WATCH_SECONDS + 120
REFUSED_SECONDS = 20

# kopf has no hook for decoding the lines of a watch.
api.json = SimpleNamespace(loads=decode_answer)  # type: ignore[attr-defined, assignment]


class Watches:
    def __init__(
        self, credentials: Credentials, namespaces: Sequence[str], notice: Notice, listed: Listed
    ) -> None:
        scopes: Sequence[str | None] = namespaces or [None]
        self._watches = [
            _Watch(credentials, kind, scope, notice, listed) for kind in KINDS for scope in scopes
        ]

    @property
    def established(self) -> bool:
        return all(watch.established for watch in self._watches)

    def problem(self) -> str | None:
        return next(filter(None, (watch.problem() for watch in self._watches)), None)

    async def run(self) -> None:
        """Until cancelled."""
        tasks = [asyncio.create_task(watch.run(), name=str(watch)) for watch in self._watches]
        try:
            await asyncio.gather(*tasks)
        finally:
            await end(tasks)


class _Watch:
    def __init__(
        self, credentials: Credentials, kind: str, namespace: str | None, notice: Notice, listed: Listed
    ) -> None:
        self.established = False
        self._credentials = credentials
        self._kind = kind
        self._namespace = namespace
        self._notice = notice
        self._listed = listed
        self._asked_at = self._listing_began_at = time.monotonic()
        self._failure: str | None = None
        self._refused_since: float | None = None

    def __str__(self) -> str:
        return f"the watch of {self._kind} objects in {self._namespace or 'all namespaces'}"

    def problem(self) -> str | None:
        """An outage is none: the watch keeps asking, and a restart would not help it."""
        now = time.monotonic()
        if self._refused_since is not None and now - self._refused_since > REFUSED_SECONDS:
            return f"{self} is refused: {self._failure}"
        if now - self._asked_at > _SILENT_SECONDS:
            return f"{self} has made no request for {now - self._asked_at:.0f}s"
        return None

    async def run(self) -> NoReturn:
        """Some errors end kopf's stream. The next one starts from a new listing."""
        async with self._credentials.session(self._observe, response_class=_Response) as session:
            login = kopf.AiohttpSession(server=self._credentials.server, aiohttp_session=session)
            auth.vault_var.set(Vault({"fixpoint": login}))
            while True:
                try:
                    await self._follow()
                except Exception as error:
                    if not self._failure:
                        self._fail(f"it ended with {type(error).__name__}", refused=False)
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
        self._asked_at = time.monotonic()
        is_listing = "watch" not in request.url.query
        if is_listing and "continue" not in request.url.query:
            self._listing_began_at = self._asked_at
        if self._kind in _METADATA_ONLY:
            request.headers["Accept"] = METADATA_LIST if is_listing else METADATA_EVENTS
        try:
            response = await send(request)
        except (aiohttp.ClientError, OSError) as error:
            self._fail(f"no answer from the API server: {error}", refused=False)
            raise aiohttp.ClientConnectionError from error  # it looks for a TLS error in the text
        if not response.ok:
            refused = response.status in (401, 403, 404)
            advice = "; check the operator's RBAC and that the CRDs are installed" if refused else ""
            self._fail(f"{response.status} {response.reason}{advice}", refused=refused)
        elif not is_listing:
            self._establish()
        if response.status == 401:
            response.close()
            raise Rejected(401, "Unauthorized", str(self))
        return response

    def _establish(self) -> None:
        if self._failure:
            log.info("Resumed %s", self)
        self.established = True
        self._failure = self._refused_since = None

    def _fail(self, failure: str, *, refused: bool) -> None:
        if failure != self._failure:
            log.warning("Retrying %s: %s", self, failure)
        self._failure = failure
        self._refused_since = (self._refused_since or time.monotonic()) if refused else None


class _Response(aiohttp.ClientResponse):
    async def json(self, **options: Any) -> Any:
        """An empty list of metadata has `items: null`, which kopf cannot take."""
        body = await super().json(loads=decode_answer, **options)
        if isinstance(body, dict) and body.get("items", ()) is None:
            body["items"] = []
        return body


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.watching.chunk_size = 250
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + 30
    settings.networking.connect_timeout = 10
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = itertools.repeat(_RETRY_SECONDS)
    return settings
