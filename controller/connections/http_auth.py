"""Basic authentication, and OAuth2 tokens by client credentials or a refresh token."""

import base64
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from controller.api.http_bodies import FORM
from controller.api.http_connection import OAuth2
from controller.connections.credentials import strip_newline
from controller.connections.http_address import parse_url
from controller.connections.http_tokens import NoToken, is_usable, lifetime_of, quote_answer
from controller.connections.http_transport import Transport
from controller.expressions.redaction import Redactor


def basic_credentials(username: str, password: str) -> str:
    return base64.b64encode(f"{strip_newline(username)}:{strip_newline(password)}".encode()).decode()


class OAuth2Issuer:
    failure = "could not get an OAuth2 token"

    def __init__(self, settings: OAuth2, transport: Transport, headers: Mapping[str, str]) -> None:
        self._url = parse_url(settings.token_url, "oauth2.tokenUrl")
        self._transport = transport
        self._headers = {**headers, "content-type": FORM}
        client_id, secret = strip_newline(settings.client_id), strip_newline(settings.client_secret)
        self.secrets = [secret]
        form = {"grant_type": "client_credentials"}
        if settings.refresh_token is not None:
            self.secrets.append(strip_newline(settings.refresh_token))
            form = {"grant_type": "refresh_token", "refresh_token": self.secrets[-1]}
        form |= settings.params
        if settings.scopes:
            form["scope"] = " ".join(settings.scopes)
        if settings.credentials_in == "Body":
            form |= {"client_id": client_id, "client_secret": secret}
        else:
            self.secrets.append(basic_credentials(quote(client_id, safe=""), quote(secret, safe="")))
            self._headers["authorization"] = f"Basic {self.secrets[-1]}"
        self._form = urlencode(form).encode()

    async def issue(self, redactor: Redactor, until: float) -> tuple[str, float]:
        response = await self._transport.exchange("POST", self._url, self._headers, self._form, until)
        match response.body:
            case {"access_token": token} if response.is_success and is_usable(token):
                return token, lifetime_of(token, response)
        lack = ", which has no usable access_token" if response.is_success else ""
        raise NoToken(f"the tokenUrl answered {quote_answer(response, redactor)}{lack}", response)
