"""Requests by which a sender tries an address. None is a message, so nothing of them is stored.

Those that carry no proof are answered alike at every path, so that they do not say which Inboxes exist.
"""

import re

from aiohttp import web

from controller.api.http_bodies import FORM
from controller.inbox.message import Message
from controller.inbox.proofs import Headers
from controller.inbox.replies import reply

_ORIGIN = re.compile(r"[!-~]{1,255}")
_SSL_CHECK = re.compile(rb"(token=[^&]{0,255}&)?ssl_check=1(&token=[^&]{0,255})?")


def cloudevents_consent(headers: Headers) -> web.Response | None:
    """To an OPTIONS request. It allows nothing but asking: each delivery still needs its proof."""
    origin = headers.get("webhook-request-origin", "")
    if not _ORIGIN.fullmatch(origin):
        return None
    return web.Response(
        headers={"Allow": "POST", "WebHook-Allowed-Origin": origin, "WebHook-Allowed-Rate": "*"}
    )


def slack_ssl_check(body: bytes) -> web.Response | None:
    """Slack's own libraries expect no signature on it."""
    return web.Response() if _SSL_CHECK.fullmatch(body) else None


async def slack_handshake(message: Message) -> web.Response | None:
    """To a request that Slack has signed."""
    fields = await message.fields()
    if message.media_type != FORM and fields.get("type") == "url_verification":
        return reply(200, {"challenge": fields.get("challenge")})
    return slack_ssl_check(message.raw)
