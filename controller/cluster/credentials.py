"""Who we are to the API server: a kubeconfig's user, or else the Pod's ServiceAccount."""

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
from kubernetes.aio.client import Configuration
from kubernetes.aio.config import ConfigException, load_incluster_config
from yarl import URL

from controller.cluster.kubeconfig import Kubeconfig, NoCredentials, Server, User, kubeconfig_files
from controller.cluster.logins import Login, log_in
from controller.connections.tls import private_file

log = logging.getLogger(__name__)

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REFRESH_SECONDS = 60
_LEAST_RELOAD_GAP = 1
# Shorter than a request's timeout. When a pool falls silent, the request that gave up on one of its
# connections finds the others gone, and does not wait on each in turn.
_KEEP_ALIVE_SECONDS = 10


def in_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def _read(context: str | None) -> Kubeconfig:
    if files := kubeconfig_files():
        return Kubeconfig.read(files, context)
    if context or not in_pod():
        raise NoCredentials("there is no kubeconfig; set KUBECONFIG to one, or run in a Pod")
    pod = Configuration()
    try:
        load_incluster_config(pod, try_refresh_token=False)  # type: ignore[no-untyped-call]
        namespace = os.environ.get("POD_NAMESPACE") or _POD_NAMESPACE.read_text().strip()
    except (ConfigException, OSError) as error:
        raise NoCredentials(f"cannot load the Pod's credentials: {error}") from None
    server = Server.model_validate({"server": pod.host, "certificate-authority": pod.ssl_ca_cert})
    return Kubeconfig(
        "", namespace, server, User.model_validate({"token": pod.api_key["BearerToken"].split()[-1]})
    )


def _proxy_from_environment(server: str) -> str | None:
    url, proxies = URL(server), urllib.request.getproxies()
    with suppress(ValueError):
        address = ipaddress.ip_address(url.host or "")
        if address.is_loopback:
            return None
        for exempt in proxies.get("no", "").split(","):
            with suppress(ValueError):
                if address in ipaddress.ip_network(exempt.strip(), strict=False):
                    return None
    if url.host == "localhost" or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxies.get(url.scheme)
    if proxy and proxy.startswith("socks"):
        raise NoCredentials(f"{url.scheme.upper()}_PROXY: only http:// and https:// proxies are supported")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _tls_for(server: Server) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if server.insecure_skip_tls_verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif authority := server.authority:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # it need not be a root
        try:
            context.load_verify_locations(cadata=authority.encode("ascii", errors="ignore").decode())
        except (ssl.SSLError, ValueError):
            raise server.refusal("certificate-authority", "holds no PEM certificate") from None
    else:
        context.load_default_certs()
    return context


class Credentials:
    """Where the API server is and who we are to it, kept current while tokens rotate."""

    def __init__(self, config: Kubeconfig, login: Login) -> None:
        self.server = config.server.server.rstrip("/")
        self.namespace = config.namespace
        # The headers for the kubeconfig's `as`. Every request that names nobody else carries them.
        self.impersonation = tuple(config.user.impersonation())
        self._config = config
        self._proxy = config.server.proxy_url or (
            _proxy_from_environment(self.server) if config.context else None
        )
        self._tls = _tls_for(config.server)
        self._login = Login()
        self._use(login)
        self._loaded_at = time.monotonic()
        self._reloading: asyncio.Task[None] | None = None

    @classmethod
    async def load(cls, context: str | None = None) -> Self:
        config = _read(context)
        return cls(config, await log_in(config))

    def session(
        self, *middlewares: aiohttp.ClientMiddlewareType, impersonating: bool = True, **options: Any
    ) -> aiohttp.ClientSession:
        """A session with a pool of its own, whose every request is authenticated."""
        headers = [("User-Agent", "fixpoint"), *(self.impersonation if impersonating else ())]
        if self._config.server.disable_compression:
            headers.append(("Accept-Encoding", "identity"))
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=self._proxy,
            middlewares=(*middlewares, self._authenticate),
            **options,
        )

    def _use(self, login: Login) -> None:
        if login.certificate and login.certificate != self._login.certificate:
            try:
                with private_file(login.certificate) as path:
                    self._tls.load_cert_chain(path, password="")
            except ssl.SSLError:
                user = self._config.user
                raise user.refusal(
                    "client-certificate" if user.certificate else "exec.command",
                    "does not give a PEM certificate with its own key, unencrypted",
                ) from None
        self._login = login

    async def _reload(self, refused: bool) -> None:
        try:
            if refused or time.time() + 2 * _REFRESH_SECONDS > self._login.kept_until:
                # By name, so that a later `kubectl config use-context` cannot change who we are.
                config = _read(self._config.context or None)
                if _who_and_where(config) != _who_and_where(self._config):
                    raise NoCredentials(
                        "the kubeconfig now names another server or `as`; restart to follow it"
                    )
                self._use(await log_in(config))
        except NoCredentials as error:
            log.warning("Keeping the old credentials: %s", error)
        finally:
            self._loaded_at, self._reloading = time.monotonic(), None

    def _reload_if_older(self, seconds: float, *, refused: bool) -> asyncio.Task[None] | None:
        """In a task of its own, as a plugin may take longer than the request that it was run for."""
        if self._reloading is None and time.monotonic() - self._loaded_at > seconds:
            self._reloading = asyncio.create_task(self._reload(refused))
        return self._reloading

    async def _authenticate(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        self._reload_if_older(_REFRESH_SECONDS, refused=False)
        request.server_hostname = self._config.server.tls_server_name or None
        used = self._sign(request)
        response = await send(request)
        if response.status == 401:
            if reloading := self._reload_if_older(_LEAST_RELOAD_GAP, refused=True):
                await asyncio.shield(reloading)
            if self._sign(request) != used:
                # Nothing is processed before authentication, so this repeats no write.
                response.close()
                return await send(request)
        return response

    def _sign(self, request: aiohttp.ClientRequest) -> tuple[str, str | None]:
        if self._login.authorization:
            request.headers["Authorization"] = self._login.authorization
        return self._login.authorization, self._login.certificate


def _who_and_where(config: Kubeconfig) -> object:
    return config.server.server, tuple(config.user.impersonation())
