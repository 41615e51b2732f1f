"""Who sent a request, and what its sender calls it."""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import unquote

from controller.api.base import seconds
from controller.api.inbox import HttpSource, Scheme
from controller.api.problems import Invalid
from controller.inbox.message import GITHUB_ID_HEADER, Message

Headers = Mapping[str, str]  # names in lower case

PROOF_HEADERS: dict[Scheme, str] = {
    "GitHub": "x-hub-signature-256",
    "Stripe": "stripe-signature",
    "StandardWebhooks": "webhook-signature",
    "Bearer": "authorization",
}
WHERE_THE_KEY_IS: dict[Scheme, str] = {
    "Bearer": "send an Idempotency-Key header, or a CloudEvent with source and id",
    "GitHub": "the X-GitHub-Delivery header is missing",
    "Stripe": "the body has no id",
    "StandardWebhooks": "the webhook-id header is empty",
}
_LONGEST_KEY = 255


class Verifier:
    def __init__(self, source: HttpSource) -> None:
        """`source` has its secrets revealed."""
        self.scheme = source.scheme
        self._tolerance = seconds(source.tolerance)
        self._keys = [_key_of(source.scheme, source.secret, "secret")]
        # Empty between rotations.
        if source.previous_secret and source.previous_secret.strip():
            self._keys.append(_key_of(source.scheme, source.previous_secret, "previousSecret"))

    @classmethod
    def decoy(cls, scheme: Scheme) -> "Verifier":
        """Does the same work for an Inbox that does not exist, and accepts nothing."""
        return cls(HttpSource(scheme=scheme, secret=secrets.token_hex(32)))

    def accepts(self, headers: Headers, body: bytes, now: float) -> bool:
        proof = headers.get(PROOF_HEADERS[self.scheme], "")
        match self.scheme:
            case "Bearer":
                kind, _, token = proof.partition(" ")
                # Hashes, so that the comparison does not give away the length.
                tokens = [hashlib.sha256(key).hexdigest() for key in self._keys]
                offered = hashlib.sha256(_sent(token.strip())).hexdigest()
                return _any_match(tokens, [offered]) and kind.lower() == "bearer"
            case "GitHub":
                return _any_match([f"sha256={mac.hex()}" for mac in self._macs("", body)], [proof])
            case "Stripe":
                fields = [field.strip().partition("=") for field in proof.split(",")]
                moment = next((value for name, _, value in fields if name == "t"), "")
                expected = [mac.hex() for mac in self._macs(f"{moment}.", body)]
                signatures = [value for name, _, value in fields if name == "v1"]
                return _any_match(expected, signatures) and self._is_recent(moment, now)
            case "StandardWebhooks":
                moment = headers.get("webhook-timestamp", "")
                macs = self._macs(f"{headers.get('webhook-id', '')}.{moment}.", body)
                expected = [f"v1,{base64.b64encode(mac).decode()}" for mac in macs]
                return _any_match(expected, proof.split()) and self._is_recent(moment, now)

    def _macs(self, prefix: str, body: bytes) -> list[bytes]:
        return [hmac.digest(key, _sent(prefix) + body, "sha256") for key in self._keys]

    def _is_recent(self, moment: str, now: float) -> bool:
        return bool(re.fullmatch("[0-9]{1,12}", moment)) and abs(now - int(moment)) <= self._tolerance


def _key_of(scheme: Scheme, secret: str, field: str) -> bytes:
    # A Secret made from a file usually ends in a line break.
    key = secret.strip("\r\n").encode()
    if scheme == "StandardWebhooks":
        try:
            encoded = key.strip().removeprefix(b"whsec_").rstrip(b"=")
            key = base64.b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            raise Invalid("must be whsec_ followed by base64", [field]) from None
    elif scheme != "GitHub":
        key = key.strip()
    if not key:
        raise Invalid("is empty, so anyone could send requests; give it a value", [field])
    return key


def _sent(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _any_match(expected: Sequence[str], offered: Sequence[str]) -> bool:
    return sum(hmac.compare_digest(_sent(one), _sent(other)) for one in expected for other in offered) > 0


async def identify(scheme: Scheme, message: Message) -> Message:
    """The message with its sender's id, if it has one. Raises ValueError for a malformed key."""
    headers, body = message.headers, (await message.content()).fields.get("body")
    fields = body if isinstance(body, dict) else {}
    key: object
    match scheme:
        case "Bearer" if "idempotency-key" in headers:
            key = _idempotency_key(headers["idempotency-key"])
        case "Bearer":
            if message.media_type.startswith("application/cloudevents"):
                source, key = fields.get("source"), fields.get("id")
            else:
                # A replacement character would make two ids one.
                source, key = (
                    unquote(headers.get(name, ""), errors="strict") for name in ("ce-source", "ce-id")
                )
            if source and key and isinstance(source, str) and isinstance(key, str):
                return replace(message, id=key, identity=("cloudevent", source, key))
            return message
        case "GitHub":
            assert message.signed_id
            key = headers.get(GITHUB_ID_HEADER)
            identity = ("body", message.signed_id)
            return replace(message, id=key, identity=identity, arrival=key[:_LONGEST_KEY]) if key else message
        case "Stripe":
            key = fields.get("id")
        case "StandardWebhooks":
            key = headers.get("webhook-id")
    return replace(message, id=key, identity=("key", key)) if key and isinstance(key, str) else message


def _idempotency_key(value: str) -> str:
    """The draft sends a structured-field string, in quotes. Stripe's convention is bare."""
    if value.startswith('"'):
        quoted = re.fullmatch(r'"((?:[^"\\]|\\["\\])*)"(?:;.*)?', value)
        if quoted is None:
            raise ValueError("Idempotency-Key starts with a quote, but is not one quoted string")
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    if len(value) > _LONGEST_KEY:
        raise ValueError(f"Idempotency-Key is longer than {_LONGEST_KEY} characters")
    return value
