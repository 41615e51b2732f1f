"""The two ways in which a request proves who sent it: it shows a secret, or it is signed with one."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from controller.api.http_dates import unix_seconds
from controller.api.http_source import Algorithm, Encoding, SecretEncoding, signed_parts
from controller.api.problems import Invalid

Headers = Mapping[str, str]  # names in lower case

_ENCODERS: dict[Encoding, Callable[[bytes], str]] = {
    "Hex": bytes.hex,
    "Base64": lambda mac: base64.b64encode(mac).decode(),
    "Base64Url": lambda mac: base64.urlsafe_b64encode(mac).decode().rstrip("="),
}


@dataclass(frozen=True, slots=True)
class Token:
    header: str
    prefix: str = ""
    username: str | None = None  # if set, the token is a login as in `Authorization: Basic`

    def key_of(self, secret: str) -> bytes:
        if self.username is None:
            return secret.strip().encode()
        return base64.b64encode(f"{self.username.strip()}:{secret}".encode())

    def is_met(self, keys: Sequence[bytes], headers: Headers) -> bool:
        value = headers.get(self.header, "")
        prefix, token = value[: len(self.prefix)], value[len(self.prefix) :]
        # Hashes, so that the comparison does not give away the length.
        expected = [hashlib.sha256(key).hexdigest() for key in keys]
        offered = hashlib.sha256(_sent(token.strip())).hexdigest()
        return _any_match(expected, [offered]) and prefix.lower() == self.prefix.lower()


@dataclass(frozen=True, slots=True)
class Signature:
    """The fields are those of the scheme `Hmac`, with header names in lower case."""

    header: str
    prefix: str = ""
    signed_text: str = "${body}"
    algorithm: Algorithm = "SHA256"
    encoding: Encoding = "Hex"
    secret_encoding: SecretEncoding = "Text"
    timestamp_header: str | None = None
    timestamp_prefix: str | None = None
    trims_secret: bool = False  # spaces around one that the sender made up are a slip

    def covers(self, header: str) -> bool:
        return ("header", header) in signed_parts(self.signed_text)

    def key_of(self, secret: str) -> bytes:
        try:
            match self.secret_encoding:
                case "Text":
                    return (secret.strip() if self.trims_secret else secret).encode()
                case "Hex":
                    return bytes.fromhex(secret)
                case "Base64":
                    encoded = secret.strip().removeprefix("whsec_").rstrip("=")
                    return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
        except ValueError:
            form = "hex" if self.secret_encoding == "Hex" else "base64, or whsec_ followed by base64"
            raise Invalid(f"must be {form}") from None

    def is_met(self, keys: Sequence[bytes], headers: Headers, body: bytes) -> bool:
        expected = [_ENCODERS[self.encoding](self._mac(key, headers, body)) for key in keys]
        offered = self._values(headers, self.prefix)
        if self.encoding == "Hex":
            offered = [signature.lower() for signature in offered]
        elif self.encoding == "Base64Url":
            offered = [signature.rstrip("=") for signature in offered]
        return _any_match(expected, offered)

    def is_recent(self, headers: Headers, now: float, tolerance: float) -> bool:
        if not (self.timestamp_header or self.timestamp_prefix):
            return True
        moment = _moment_of(self._timestamp(headers))
        return moment is not None and abs(now - moment) <= tolerance

    def _mac(self, key: bytes, headers: Headers, body: bytes) -> bytes:
        mac = hmac.new(key, digestmod=self.algorithm.lower())
        for kind, text in signed_parts(self.signed_text):
            match kind:
                case "body":
                    mac.update(body)
                case "timestamp":
                    mac.update(_sent(self._timestamp(headers)))
                case "header":
                    mac.update(_sent(headers.get(text, "")))
                case "text":
                    mac.update(_sent(text))
        return mac.digest()

    def _timestamp(self, headers: Headers) -> str:
        if self.timestamp_prefix:
            return next(iter(self._values(headers, self.timestamp_prefix)), "")
        return headers.get(self.timestamp_header or "", "")

    def _values(self, headers: Headers, prefix: str) -> list[str]:
        """Senders list their signatures with commas, semicolons or spaces between them."""
        return re.findall(rf'(?<![^,;\s]){re.escape(prefix)} ?"?([^,;\s"]+)', headers.get(self.header, ""))


def _moment_of(timestamp: str) -> float | None:
    # No leading zero, which could be the end of what is signed before it.
    if re.fullmatch(r"[1-9][0-9]{0,14}(\.[0-9]{1,9})?", timestamp):
        return unix_seconds(float(timestamp))
    try:
        moment = datetime.fromisoformat(timestamp)
    except ValueError:
        return None
    return moment.timestamp() if moment.tzinfo else None


def _sent(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _any_match(expected: Sequence[str], offered: Sequence[str]) -> bool:
    return sum(hmac.compare_digest(_sent(one), _sent(other)) for one in expected for other in offered) > 0
