"""The store's URL. No error quotes it, since it holds a password."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from controller.api.problems import Invalid
from controller.connections.sql.libpq import system_certificates

_SCHEMA = re.compile(r"[a-z_][a-z0-9_]{0,62}")
_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"


@dataclass(frozen=True, slots=True)
class StoreAddress:
    schema: str
    settings: dict[str, Any] = field(repr=False)  # for libpq

    @classmethod
    def read(cls, url: str) -> "StoreAddress":
        base, _, query = url.removeprefix("\ufeff").strip().partition("?")
        pairs = [pair for pair in query.split("&") if pair]
        schemas = [unquote(pair.removeprefix("schema=")) for pair in pairs if pair.startswith("schema=")]
        if not _SCHEMA.fullmatch(schema := schemas[-1] if schemas else "fixpoint"):
            raise Invalid("the store's schema must be a name of small letters, digits and underscores")
        rest = "&".join(pair for pair in pairs if not pair.startswith("schema="))
        given: dict[str, Any] = {}
        if base.startswith(("postgresql://", "postgres://")):
            with suppress(psycopg.Error, ValueError):
                given = conninfo_to_dict(f"{base}?{rest}" if rest else base)
        # Else libpq has taken a part of the password for the host or the port, and would quote it.
        is_sound = re.fullmatch("[^@]+", given.get("host", "")) and re.fullmatch(
            "[0-9,]*", given.get("port", "")
        )
        if not (is_sound and given.get("user")):
            raise Invalid(
                f"the store's URL is not {_FORM} with parameters that libpq knows. Percent-encode any of "
                "@ / ? % in the password"
            )
        return cls(schema, _defaults(given) | given)


def _defaults(given: dict[str, Any]) -> dict[str, Any]:
    is_local = all(map(_is_local, given["host"].split(",")))
    defaults = {
        "application_name": "fixpoint-store",
        "connect_timeout": "5",
        "client_encoding": "UTF8",
        "target_session_attrs": "read-write",
        "sslmode": "disable" if is_local and "sslrootcert" not in given else "verify-full",
    }
    if given.get("sslmode", defaults["sslmode"]).startswith("verify"):
        defaults["sslrootcert"] = system_certificates()
    if "sslcert" not in given:
        # A server that goes by the Pod's address alone would let any tenant's Connection in as well.
        defaults["require_auth"] = "!none"
    return defaults


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.startswith("/")
