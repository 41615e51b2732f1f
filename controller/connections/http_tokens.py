"""One token for all of a Connection's calls, however it is obtained.

Whoever finds it expired or retired asks for the next, and the others wait for that answer. A failure is
shared too, and stands for a while: otherwise every step of every owner would try a wrong password, and lock
the account.
"""

import asyncio
import base64
import json
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from controller.api.base import Json
from controller.api.call_timer import loop_time
from controller.api.decoding import parse_json
from controller.connections.http_errors import seconds_until
from controller.connections.http_response import Response
from controller.connections.http_transport import CONNECT_SHARE, NoAnswer, NotSent
from controller.connections.limiter import LONGEST_PAUSE
from controller.connections.live import LiveConnection
from controller.expressions.redaction import REDACTED, Redactor

_DEFAULT_LIFETIME = 3600.0
_RENEW_EARLY = 60.0
_TOKENS_REMEMBERED = 4
_SHORTEST_GAP = 1.0
_ISSUERS_SHARE = 0.9
# Four tries, and then gaps that outlast the usual lockout rule of five failures within 15 minutes.
_PAUSES_AFTER_REFUSAL = (15, 60, 240, 960)

_JWT = re.compile(r"eyJ[\w-]+\.([\w-]+)\.")
_LABEL = re.compile(r"^\s*[\w.-]+[ =](?=[^=])")
_EXPLANATION = re.compile("err|message|msg|detail|reason|status", re.IGNORECASE)
_CREDENTIAL = re.compile("token|secret|session|jwt|key|ticket", re.IGNORECASE)


class NoToken(Exception):
    """The issuer answered, but not with a token."""

    def __init__(self, message: str, response: Response) -> None:
        super().__init__(message)
        # Any other answer may have counted as a wrong password.
        self.may_pass = response.status >= 500 or response.status in (404, 408) or response.is_rate_limited
        self.retry_after = response.retry_after


class Issuer(Protocol):
    failure: str  # begins each message

    @property
    def secrets(self) -> Sequence[str]: ...

    async def issue(self, redactor: Redactor, until: float) -> tuple[str, float]:
        """A token and the seconds that it lasts. Raises NoToken, NotSent or NoAnswer."""


@dataclass(slots=True)
class Token:
    value: str = field(repr=False)
    received_at: float
    renew_at: float
    is_retired: bool = False


class Tokens:
    def __init__(self, issuer: Issuer, connection: LiveConnection) -> None:
        self._issuer = issuer
        self._connection = connection
        self._fetching = asyncio.Lock()
        # Earlier tokens too, because a target may still echo them.
        self._issued: deque[Token] = deque(maxlen=_TOKENS_REMEMBERED)
        self._refusals = 0
        self._failure, self._failure_stands_until = "", -math.inf

    async def current(self, redactor: Redactor, until: float) -> Token:
        """Raises NotSent. It leaves time before `until` for the call that needs the token."""
        patience = (until - loop_time()) * CONNECT_SHARE
        # The issuer gives up first, as it can say what it was waiting for.
        until = loop_time() + patience * _ISSUERS_SHARE
        self._hide(redactor)
        try:
            async with asyncio.timeout(patience), self._fetching:
                last = self._issued[-1] if self._issued else None
                if last is None or last.is_retired or loop_time() >= last.renew_at:
                    if last and last.is_retired:
                        await asyncio.sleep(last.received_at + _SHORTEST_GAP - loop_time())
                    await self._fetch(redactor, until)
        except TimeoutError:
            raise NotSent(f"{self._issuer.failure}: timed out") from None
        self._hide(redactor)
        return self._issued[-1]

    def _hide(self, redactor: Redactor) -> None:
        for secret in self._issuer.secrets:
            redactor.add(secret)
        for token in self._issued:
            redactor.add(token.value)
            for part in token.value.split(";"):
                redactor.add(_LABEL.sub("", part))

    async def _fetch(self, redactor: Redactor, until: float) -> None:
        if (asked_at := loop_time()) < self._failure_stands_until:
            raise NotSent(self._failure)
        try:
            value, lifetime = await self._issuer.issue(redactor, until)
        except (NoToken, NotSent, NoAnswer) as error:
            self._note_failure(error)
            raise NotSent(self._failure) from None
        self._refusals = 0
        self._issued.append(Token(value, loop_time(), asked_at + lifetime - min(_RENEW_EARLY, lifetime / 4)))

    def _note_failure(self, error: Exception) -> None:
        self._failure, pause = f"{self._issuer.failure}: {error}", _SHORTEST_GAP
        if isinstance(error, NoToken):
            if not error.may_pass:
                pause = _PAUSES_AFTER_REFUSAL[min(self._refusals, len(_PAUSES_AFTER_REFUSAL) - 1)]
                self._refusals += 1
                self._connection.keep_clients(_PAUSES_AFTER_REFUSAL[-1])
                self._failure += (
                    f". So as not to lock the account, the next try waits {pause} s, "
                    f"or until Connection {self._connection.name} or its Secret changes"
                )
            pause = max(pause, min(error.retry_after or 0, LONGEST_PAUSE))
        self._failure_stands_until = loop_time() + pause


def is_usable(token: Json) -> bool:
    return isinstance(token, str) and re.fullmatch(r"[ -~]+", token) is not None


def _claims(token: str) -> Json:
    with suppress(ValueError):
        if jwt := _JWT.search(token):
            return parse_json(base64.urlsafe_b64decode(jwt.group(1) + "==").decode())
    return None


def _stated_lifetimes(token: str, response: Response) -> Iterator[float | None]:
    match response.body:
        case {"expires_in": stated} | {"expiresIn": stated} | {"auth": {"lease_duration": stated}}:
            yield seconds_until(str(stated), response.date)
    match claims := _claims(token):
        case {"exp": int() | float() as end}:
            for start in (claims.get("iat"), response.date):
                with suppress(TypeError, OverflowError):
                    left = float(end - start)
                    yield max(left - 1, left / 2)  # both times are cut to whole seconds


def lifetime_of(token: str, response: Response) -> float:
    """A span, measured on the issuer's clock alone."""
    stated = [each for each in _stated_lifetimes(token, response) if each and 0 < each < math.inf]
    return min(stated, default=_DEFAULT_LIFETIME)


def _masked(value: Json, is_shown: bool) -> Json:
    if isinstance(value, dict):
        return {
            name: _masked(
                member, not _CREDENTIAL.search(name) and (is_shown or bool(_EXPLANATION.search(name)))
            )
            for name, member in value.items()
        }
    if isinstance(value, list):
        return [_masked(member, is_shown) for member in value]
    return value if is_shown or value is None or isinstance(value, bool) else REDACTED


def quote_answer(response: Response, redactor: Redactor) -> str:
    """It may hold a token that no redactor knows. So a success shows only its shape and any explanation."""
    is_error = response.status >= 400
    if isinstance(response.body, dict | list):
        body = _masked(response.body, is_error)
        response = Response(response.status, body=body, text=json.dumps(body))
    elif response.text and not is_error:
        return f"{response.status} with a body that is {'unreadable' if response.unreadable else 'text'}"
    excerpt = response.excerpt(redactor)
    return f"{response.status}: {excerpt}" if excerpt else str(response.status)
