"""Who we are to the API server. The `kubernetes` package finds the credentials."""

import asyncio
import ipaddress
import logging
import os
import ssl
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import aiohttp
import yaml
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.aio.config import ConfigException, load_incluster_config, load_kube_config
from yarl import URL

from controller.cluster.client import ClusterError

log = logging.getLogger(__name__)

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REFRESH_SECONDS = 60
_LEAST_RELOAD_GAP = 1
# Shorter than a request's timeout. When a pool falls silent, the request that gave up on one of its
# connections finds the others gone, and does not wait on each in turn.
_KEEP_ALIVE_SECONDS = 10


class NoCredentials(ClusterError):
    """Neither a kubeconfig nor a Pod's ServiceAccount says how to reach a cluster."""


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def _kubeconfig_files() -> list[Path]:
    names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    # Not Path.is_file, which raises in a Pod whose home is closed to its user.
    return [Path(name).expanduser() for name in names if os.path.isfile(Path(name).expanduser())]  # noqa: PTH113


def _current_context(files: list[Path]) -> str | None:
    # kubectl takes the first file's, where the library would take the last.
    contexts = ((yaml.safe_load(path.read_bytes()) or {}).get("current-context") for path in files)
    return next(filter(None, contexts), None)


def _proxy_from_environment(server: str) -> str | None:
    url = URL(server)
    host = url.host or ""
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return None
    if host == "localhost" or in_pod() or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(url.scheme)


class Credentials:
    """Where the API server is and who we are to it, kept current while tokens rotate."""

    server: str
    namespace: str
    _tls: ssl.SSLContext

    def __init__(self, context: str | None) -> None:
        self._context = context
        self._configuration: Any = None
        self._loader: Any = None
        self._loaded_at = 0.0
        self._loading = asyncio.Lock()

    @classmethod
    async def load(cls, context: str | None = None) -> Self:
        self = cls(context)
        self._configuration = await self._read()
        self._loaded_at = time.monotonic()
        self.server = self._configuration.host
        try:
            self._tls = RESTClientObject(self._configuration).ssl_context
        except OSError as error:
            raise NoCredentials(f"the kubeconfig's certificates cannot be used: {error}") from error
        if self._loader:
            self.namespace = self._loader.current_context["context"].get("namespace") or "default"
        else:
            self.namespace = _POD_NAMESPACE.read_text().strip()
        return self

    def session(self, *middlewares: aiohttp.ClientMiddlewareType, **options: Any) -> aiohttp.ClientSession:
        """A session with a pool of its own, whose every request is authenticated."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            headers={"User-Agent": "fixpoint"},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._configuration.proxy or _proxy_from_environment(self.server),
            middlewares=(*middlewares, self._authenticate),
            **options,
        )

    async def _read(self) -> Any:
        configuration = Configuration()
        try:
            if files := _kubeconfig_files():
                # Pinned, so that a later `kubectl config use-context` cannot change who we are.
                self._context = self._context or _current_context(files)
                self._loader = await load_kube_config(  # type: ignore[no-untyped-call]
                    os.pathsep.join(map(str, files)), self._context, configuration, persist_config=False
                )
            elif in_pod() and not self._context:
                load_incluster_config(configuration, try_refresh_token=False)  # type: ignore[no-untyped-call]
            else:
                raise NoCredentials("there is no kubeconfig; set KUBECONFIG to one, or run in a Pod")
        except (ConfigException, OSError) as error:
            raise NoCredentials(f"cannot load the cluster's credentials: {error}") from None
        except (yaml.YAMLError, AttributeError, TypeError, KeyError, ValueError):
            # The parser's message would quote the file, which holds credentials.
            raise NoCredentials("the kubeconfig is malformed; check it with `kubectl config view`") from None
        return configuration

    async def _reload(self, *, older_than: float, refused: bool) -> None:
        async with self._loading:
            if time.monotonic() - self._loaded_at < older_than:
                return
            try:
                if self._loader and not refused:
                    # This reads a token file again, and runs an exec plugin only if its token expires.
                    await self._loader.load_and_set(self._configuration)
                elif (fresh := await self._read()).host == self.server:
                    self._configuration = fresh
                    if fresh.cert_file:
                        self._tls.load_cert_chain(fresh.cert_file, fresh.key_file)
                else:
                    self._loader = None  # it now holds another cluster's credentials
            except (NoCredentials, ConfigException, OSError) as error:
                log.warning("Keeping the old credentials: %s", error)
            self._loaded_at = time.monotonic()

    @property
    def _authorization(self) -> str:
        return str(self._configuration.api_key.get("BearerToken", "")).strip()

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if time.monotonic() - self._loaded_at > _REFRESH_SECONDS and not self._loading.locked():
            await self._reload(older_than=_REFRESH_SECONDS, refused=False)
        request.server_hostname = self._configuration.tls_server_name
        if used := self._authorization:
            request.headers["Authorization"] = used
        response = await send(request)
        if response.status == 401:
            await self._reload(older_than=_LEAST_RELOAD_GAP, refused=True)
            if self._authorization != used:
                # Nothing is processed before authentication, so this repeats no write.
                response.close()
                request.headers["Authorization"] = self._authorization
                return await send(request)
        return response
