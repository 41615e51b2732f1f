"""A Connection's `login`: the request that gives a token, and the calls that carry it.

Not every API answers 401 to a token that has lapsed. Vault answers 403. PocketBase serves the request as it
would a stranger's: a record is 404, and a list is empty. Believed, that would make a second thing, or leave a
deleted one in place. So "not there" counts only from a token that was issued for this very request, or from a
route that turns strangers away, which is found out by asking it once with no token.
"""

import json
import math
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode

from cachetools import FIFOCache
from yarl import URL

from controller.api.base import Json, JsonObject, seconds
from controller.api.budget import ANSWERS
from controller.api.call_timer import loop_time
from controller.api.http_bodies import FORM
from controller.api.http_connection import Login
from controller.api.problems import Invalid, Waiting
from controller.connections.credentials import strip_newline
from controller.connections.http_errors import CREDENTIAL_CODES, graphql_codes, seconds_until
from controller.connections.http_response import Response
from controller.connections.http_tokens import NoToken, Token, Tokens, is_usable, lifetime_of, quote_answer
from controller.connections.http_transport import NoAnswer, NotSent, Request
from controller.expressions.redaction import Redactor
from controller.expressions.secret_text import possible_parts_of
from controller.expressions.templates import Templates

Exchange = Callable[[Request], Awaitable[Response]]

_NOT_THERE = (404, 410)
_LOGIN_PAGE = re.compile("(log|sign)[-_]?(in|on)", re.IGNORECASE)
# When a new token is refused too, the token is not the trouble.
_FUTILE_SECONDS = 15.0
_ROUTES_REMEMBERED = 256


def _without_newlines(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: _without_newlines(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_without_newlines(member) for member in value]
    return strip_newline(value) if isinstance(value, str) else value


def body_of(login: Login) -> tuple[bytes | None, dict[str, str]]:
    """The content, and the header that goes with it."""
    if login.form is not None:
        return urlencode(_without_newlines(login.form)).encode(), {"content-type": FORM}
    if login.json_ is not None:
        return json.dumps(_without_newlines(login.json_)).encode(), {"content-type": "application/json"}
    return None, {}


class LoginIssuer:
    failure = "could not log in"
    secrets = ()

    def __init__(
        self, login: Login, url: URL, headers: Mapping[str, str], exchange: Exchange, templates: Templates
    ) -> None:
        content, content_type = body_of(login)
        self._login = login
        self._request = partial(Request, login.method, url, {**content_type, **headers}, content)
        self._name = f"{login.method} {login.path.partition('?')[0]}"
        self._exchange = exchange
        self._templates = templates

    async def issue(self, redactor: Redactor, until: float) -> tuple[str, float]:
        try:
            response = await self._exchange(self._request(redactor, until))
        except (NotSent, NoAnswer) as error:
            raise NotSent(f"{self._name} got no answer: {error}") from None
        lack = ""
        # A login that sets a cookie often redirects.
        if response.status < 400:
            try:
                token = await self._token_in(response)
                return token, await self._lifetime_in(response) or lifetime_of(token, response)
            except Invalid as problem:
                lack = f", but {problem}"
            except Waiting as busy:
                raise NotSent(str(busy)) from None
        raise NoToken(f"{self._name} answered {quote_answer(response, redactor)}{lack}", response)

    async def _token_in(self, response: Response) -> str:
        token = (await self._text("token", self._login.token, response)).strip()
        if not is_usable(token):
            raise Invalid("login.token must give one line of ASCII text")
        return token

    async def _lifetime_in(self, response: Response) -> float | None:
        if self._login.expires_in is None:
            return None
        stated = await self._text("expiresIn", self._login.expires_in, response)
        lifetime = seconds_until(stated, response.date)
        if lifetime is None and not (lifetime := seconds(stated)):
            raise Invalid("login.expiresIn must give seconds, a duration such as 10m, or a time")
        return lifetime if lifetime > 0 else None

    async def _text(self, field: str, template: str, response: Response) -> str:
        scope: JsonObject = response.variables()
        scope["response"]["cookies"] = response.cookies
        try:
            return str(await self._templates.text(template, scope))
        except Invalid as problem:
            # The reason may quote the answer.
            unknown = Redactor()
            values = possible_parts_of(response.text) or [response.text]
            for text in (*values, *response.headers.values()):
                unknown.add(text)
            why = f"the body is of no use, as {response.unreadable}" if response.unreadable else None
            raise Invalid(
                f"login.{field} cannot be evaluated: {why or unknown.redact(problem.reason)}"
            ) from None


def _is_denied(response: Response) -> bool:
    return response.is_unauthenticated or (response.status == 403 and not response.is_rate_limited)


def _leads_to_login(response: Response) -> bool:
    return 300 <= response.status < 400 and bool(_LOGIN_PAGE.search(response.headers.get("location", "")))


def _may_be_about_token(response: Response) -> bool:
    """Too vague to repeat a request on, but a reason to give the next one a new token."""
    has_code = not CREDENTIAL_CODES.isdisjoint(graphql_codes(response.body))
    return response.status == 400 or has_code or _leads_to_login(response)


class LoggedIn:
    """Sends requests with the token. One that is refused, and so did nothing, is repeated at most once."""

    def __init__(self, header: str | None, tokens: Tokens, exchange: Exchange) -> None:
        self._header, self._prefix = (header.lower(), "") if header else ("authorization", "Bearer ")
        self._tokens = tokens
        self._exchange = exchange
        self._futile_until = -math.inf
        self._closed_to_strangers: FIFOCache[tuple[str, int], None] = FIFOCache(_ROUTES_REMEMBERED)

    async def send(self, request: Request) -> Response:
        began = loop_time()
        token = await self._tokens.current(request.redactor, request.until)
        response = await self._send_with(token, request)
        if token.received_at < began:
            if not await self._is_worth_repeating(request, response):
                token.is_retired |= _may_be_about_token(response) and loop_time() >= self._futile_until
                rereading = partial(self._needs_rereading, request, response.status, token)
                return replace(response, needs_rereading=rereading)
            token.is_retired = True
            # A write that is begun late would mostly end in doubt.
            if loop_time() > (began + request.until) / 2:
                raise NotSent(f"the target answered {response.status}, too late to log in and ask again")
            response = await self._send_with(
                await self._tokens.current(request.redactor, request.until), request
            )
        if _is_denied(response):
            self._futile_until = loop_time() + _FUTILE_SECONDS
        return response

    async def _send_with(self, token: Token, request: Request) -> Response:
        value = self._prefix + token.value
        if self._header == "cookie" and (others := request.headers.get("cookie")):
            value = f"{others}; {value}"
        response = await self._exchange(replace(request, headers={**request.headers, self._header: value}))
        if response.is_success and not response.is_unauthenticated:
            self._futile_until = -math.inf
        return response

    async def _is_worth_repeating(self, request: Request, response: Response) -> bool:
        if response.is_replay:
            return False
        if _is_denied(response):
            return loop_time() >= self._futile_until
        if request.method not in ("GET", "HEAD"):
            return response.status in _NOT_THERE
        if response.status in _NOT_THERE:
            return not await self._turns_strangers_away(request, response.status)
        return _leads_to_login(response)

    async def _needs_rereading(self, request: Request, status: int, token: Token, until: float) -> bool:
        if not token.is_retired and await self._turns_strangers_away(replace(request, until=until), status):
            return False
        token.is_retired = True
        return True

    async def _turns_strangers_away(self, request: Request, status: int) -> bool:
        """Whether this read would not have got that status with no token. Only a yes is certain."""
        path = request.url.raw_path
        route = (path.rstrip("/").rpartition("/")[0] if status in _NOT_THERE else path, status)
        if request.content is None and route in self._closed_to_strangers:
            return True
        with suppress(NotSent, NoAnswer):
            response = await self._exchange(replace(request, read_as="auto"))
            if hold := ANSWERS.current:
                hold.release(response.claim)
            if _is_denied(response) and (response.is_success or response.status != status):
                # With a body, as in GraphQL, the path does not say what is asked for.
                if request.content is None:
                    self._closed_to_strangers[route] = None
                return True
        return False
