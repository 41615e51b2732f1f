"""Reads a kubeconfig as kubectl does. What it would refuse, or we cannot honour, is refused by its field.

The `kubernetes` package passes over such fields, and so connects as someone else.
"""

import base64
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from yarl import URL

from controller.api.base import Json
from controller.api.problems import dotted
from controller.cluster.client import ClusterError


class NoCredentials(ClusterError):
    """Neither a kubeconfig nor a Pod's ServiceAccount says how to reach a cluster."""


class _Fields(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), strict=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields


class Variable(_Fields):
    name: str
    value: str = Field("", repr=False)


class Plugin(_Fields):
    command: str = Field(min_length=1)
    args: list[str] = []
    env: list[Variable] = []
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"] = Field(
        alias="apiVersion"
    )
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field(
        "IfAvailable", alias="interactiveMode"
    )
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    install_hint: str = Field("", alias="installHint")


class AuthProvider(_Fields):
    name: str
    config: dict[str, str] = Field({}, repr=False)


class Extension(_Fields):
    name: str
    extension: Json = None


class _Entry(_Fields):
    """A named cluster, user or context. Its paths are relative to the file that it is in."""

    title: str = ""
    folder: Path = Path()

    def refusal(self, field: str, reason: str) -> NoCredentials:
        return NoCredentials(f"the kubeconfig's {self.title}: {field}: {reason}")

    def read(self, field: str, path: str) -> str:
        try:
            return (self.folder / path).read_text(errors="replace")
        except OSError as error:
            raise self.refusal(field, f"cannot read {self.folder / path}: {error.strerror}") from None

    def pem(self, field: str, path: str, data: str) -> str | None:
        if path and data:
            raise self.refusal(field, f"is set, and so is {field}-data; keep one")
        try:
            return self.read(field, path) if path else base64.b64decode(data).decode(errors="replace") or None
        except ValueError:
            raise self.refusal(f"{field}-data", "is not base64") from None


class Context(_Entry):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Server(_Entry):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = Field("", repr=False)
    disable_compression: bool = False
    extensions: list[Extension] = []

    @property
    def is_secure(self) -> bool:
        return URL(self.server).scheme == "https"

    @property
    def authority(self) -> str | None:
        return self.pem("certificate-authority", self.certificate_authority, self.certificate_authority_data)

    def check(self) -> None:
        if not _is_http(self.server):
            raise self.refusal("server", "must be an https:// or http:// URL")
        if self.proxy_url and not _is_http(self.proxy_url):
            raise self.refusal("proxy-url", "only http:// and https:// proxies are supported")
        if self.insecure_skip_tls_verify and self.authority:
            raise self.refusal(
                "insecure-skip-tls-verify", "is set, and so is a certificate authority; keep one"
            )


class User(_Entry):
    token: str = Field("", repr=False)
    token_file: str = Field("", alias="tokenFile")
    username: str = ""
    password: str = Field("", repr=False)
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = Field("", repr=False)
    exec: Plugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    @property
    def certificate(self) -> str | None:
        """With its key."""
        certificate = self.pem("client-certificate", self.client_certificate, self.client_certificate_data)
        if certificate is None:
            return None
        key = self.pem("client-key", self.client_key, self.client_key_data)
        if key is None:
            raise self.refusal("client-key", "is needed with a client certificate")
        return f"{certificate}\n{key}\n"

    def impersonation(self) -> Iterator[tuple[str, str]]:
        """As headers."""
        if self.as_user:
            yield "Impersonate-User", self.as_user
        if self.as_uid:
            yield "Impersonate-Uid", self.as_uid
        yield from (("Impersonate-Group", group) for group in self.as_groups)
        for key, values in self.as_user_extra.items():
            yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)

    def check(self) -> None:
        if not self.as_user and (self.as_uid or self.as_groups or self.as_user_extra):
            raise self.refusal("as", "is needed with as-uid, as-groups or as-user-extra")
        if (self.token or self.token_file) and (self.username or self.password):
            raise self.refusal("username", "is set, and so is a token; keep one")
        if self.auth_provider and self.exec:
            raise self.refusal("auth-provider", "is set, and so is exec; keep one")
        if self.auth_provider and self.auth_provider.name != "oidc":
            raise self.refusal(
                "auth-provider", f"{self.auth_provider.name} is not supported; use its exec plugin"
            )


E = TypeVar("E", bound=_Entry)


@dataclass(frozen=True, slots=True)
class Kubeconfig:
    """What one context comes to."""

    context: str
    namespace: str
    server: Server
    user: User

    @classmethod
    def read(cls, files: Sequence[Path], context_name: str | None) -> Self:
        """Of several files, the first to set a name or `current-context` has the say."""
        documents = [(path.absolute().parent, _document(path)) for path in files]
        current = (document.get("current-context") for _, document in documents)
        name = context_name or next(filter(None, current), None)
        if not isinstance(name, str):
            raise NoCredentials("the kubeconfig has no current-context; set one, or pass --context")
        context = _entry(Context, "context", name, documents)
        server = _entry(Server, "cluster", context.cluster, documents)
        user = _entry(User, "user", context.user, documents) if context.user else User.model_validate({})
        server.check()
        user.check()
        return cls(name, context.namespace or "default", server, user)


def kubeconfig_files() -> list[Path]:
    names = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    # Not Path.is_file, which raises in a Pod whose home is closed to its user.
    return [Path(name).expanduser() for name in names if os.path.isfile(Path(name).expanduser())]  # noqa: PTH113


def _is_http(text: str) -> bool:
    try:
        return URL(text).scheme in ("http", "https") and bool(URL(text).host)
    except ValueError:
        return False


def _malformed() -> NoCredentials:
    # A parser's message would quote the file, which holds credentials.
    return NoCredentials("the kubeconfig is malformed; check it with `kubectl config view`")


def _document(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        raise NoCredentials(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError):
        raise _malformed() from None
    if not isinstance(document, dict):
        raise _malformed()
    return document


def _entry(model: type[E], kind: str, name: str, documents: Sequence[tuple[Path, dict[str, Any]]]) -> E:
    title = f"{kind} {name!r}"
    for folder, document in documents:
        try:
            named = [
                {**(each.get(kind) or {})}
                for each in document.get(f"{kind}s") or ()
                if each.get("name") == name
            ]
        except (AttributeError, TypeError):
            raise _malformed() from None
        if len(named) > 1:
            raise NoCredentials(f"the kubeconfig has {title} twice in one file")
        if named:
            try:
                return model.model_validate(named[0] | {"title": title, "folder": folder})
            except ValidationError as error:
                first = error.errors(include_input=False)[0]
                raise NoCredentials(
                    f"the kubeconfig's {title}: {dotted(first['loc'])}: {first['msg']}"
                ) from None
    raise NoCredentials(f"the kubeconfig has no {title}")
