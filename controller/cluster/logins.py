"""What proves a kubeconfig's user to the API server: taken from its fields, its files or its exec plugin."""

import asyncio
import base64
import json
import math
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from controller.api.base import JsonObject
from controller.cluster.kubeconfig import AuthProvider, Kubeconfig, Plugin, Server, User

_PLUGIN_SECONDS = 300  # time for a person to log in through a browser
_PLUGINS_EXTENSION = "client.authentication.k8s.io/exec"


@dataclass(frozen=True, slots=True)
class Login:
    authorization: str = field(default="", repr=False)
    certificate: str | None = field(default=None, repr=False)  # PEM, with its key
    kept_until: float = -math.inf  # set by a plugin, which is not run again before that


async def log_in(config: Kubeconfig) -> Login:
    """Raises NoCredentials. As in kubectl, nothing is proved without TLS, and a plugin is the last resort."""
    user = config.user
    if not config.server.is_secure:
        return Login()
    login = Login(_authorization(user), user.certificate)
    if user.exec is None or login.authorization or login.certificate:
        return login
    return _login_from(await _run(user, user.exec, config.server), user, user.exec)


def _authorization(user: User) -> str:
    if user.token_file:
        if not (token := user.read("tokenFile", user.token_file).strip()):
            raise user.refusal("tokenFile", "is empty")
        return f"Bearer {token}"
    if user.token:
        return f"Bearer {user.token.strip()}"
    if user.username or user.password:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    return f"Bearer {_id_token(user, user.auth_provider)}" if user.auth_provider else ""


def _id_token(user: User, provider: AuthProvider) -> str:
    """It is not renewed here: that can spend the refresh token, which only kubectl writes back."""
    token = provider.config.get("id-token", "")
    with suppress(ValueError, LookupError, TypeError):
        if json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"] > time.time():
            return token
    raise user.refusal(
        "auth-provider", "its id-token is missing or has expired; any kubectl command renews it"
    )


async def _run(user: User, plugin: Plugin, server: Server) -> bytes:
    is_interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise user.refusal("exec.interactiveMode", "is Always, and there is no terminal")
    spec: JsonObject = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(server)
    info = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    command = str(user.folder / plugin.command) if os.sep in plugin.command else plugin.command
    try:
        # Its standard error is ours, as that is where it tells a person what to do.
        process = await asyncio.create_subprocess_exec(
            command,
            *plugin.args,
            env=os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": info},
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise user.refusal(
            "exec.command", f"cannot run {command}: {error.strerror}. {plugin.install_hint}".strip()
        ) from None
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _PLUGIN_SECONDS)
    except TimeoutError:
        raise user.refusal("exec.command", f"{command} did not end within {_PLUGIN_SECONDS}s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise user.refusal("exec.command", f"{command} failed with exit code {process.returncode}")
    return output


def _cluster_info(server: Server) -> JsonObject:
    named = {"server", "tls_server_name", "insecure_skip_tls_verify", "proxy_url", "disable_compression"}
    info = server.model_dump(by_alias=True, include=named, exclude_defaults=True)
    if authority := server.authority:
        info["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    info["config"] = next(
        (each.extension for each in server.extensions if each.name == _PLUGINS_EXTENSION), None
    )
    return info


def _login_from(output: bytes, user: User, plugin: Plugin) -> Login:
    try:
        credential = json.loads(output)
        if credential["apiVersion"] != plugin.api_version:
            raise user.refusal("exec.apiVersion", "is not the version that the plugin answered in")
        status = credential["status"]
        token, expiry = status.get("token"), status.get("expirationTimestamp")
        pair = [part for name in ("clientCertificateData", "clientKeyData") if (part := status.get(name))]
        if len(pair) == 2 or (token and not pair):
            kept_until = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
            return Login(f"Bearer {token.strip()}" if token else "", "\n".join(pair) or None, kept_until)
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise user.refusal(
        "exec.command", "it printed no ExecCredential with a token, or with a certificate and its key"
    )
