"""Reads the bodies of requests whose senders are not yet known, within bounds of size, time and memory."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from controller.api.budget import MESSAGES, SMALL, NoRoom
from controller.api.call_timer import loop_time
from controller.api.decoding import in_turn
from controller.api.limits import MAX_DELIVERY_BYTES, MIB
from controller.api.spool import Spool
from controller.inbox.message import TOO_LARGE
from controller.inbox.replies import RETRY_SOON, Refusal

SILENCE_SECONDS = 5
_WHOLE_BODY_SECONDS = 60
_ROOM_SECONDS = 20
# The budget leaves small bodies alone, and nothing else limits how many requests are open.
_SMALL_BYTES = 64 * MIB


class Bodies:
    def __init__(self) -> None:
        self._small: Counter[str] = Counter()  # by the sender's address
        self._all_small = 0

    @asynccontextmanager
    async def read(self, request: web.BaseRequest) -> AsyncIterator[bytes]:
        """The budget counts the body as decoded until the end of the block."""
        sender, counted = request.remote or "", 0
        give_up_at = loop_time() + _WHOLE_BODY_SECONDS
        try:
            with MESSAGES.holding() as hold:
                with Spool(hold, _ROOM_SECONDS, sender) as spool:
                    while chunk := await _next_chunk(request, give_up_at):
                        if spool.size + len(chunk) > MAX_DELIVERY_BYTES:
                            raise Refusal(413, TOO_LARGE)
                        more = min(len(chunk), SMALL - counted)
                        if (
                            self._small[sender] + more > _SMALL_BYTES / 2
                            or self._all_small + more > _SMALL_BYTES
                        ):
                            raise NoRoom
                        self._count(sender, more)
                        counted += more
                        await spool.add(chunk)
                    await spool.make_room()
                    body = await in_turn(spool.read, spool.size)
                yield body
        except NoRoom:
            raise Refusal(503, "too many large requests at once", RETRY_SOON) from None
        finally:
            self._count(sender, -counted)

    def _count(self, sender: str, more: int) -> None:
        self._all_small += more
        self._small[sender] += more
        if not self._small[sender]:
            del self._small[sender]


async def _next_chunk(request: web.BaseRequest, give_up_at: float) -> bytes:
    try:
        if request.content.is_eof():  # a short body has mostly come with its headers
            return request.content.read_nowait()
        async with asyncio.timeout_at(min(give_up_at, loop_time() + SILENCE_SECONDS)):
            return await request.content.readany()
    except TimeoutError:
        raise Refusal(408, "the body stopped arriving, or came too slowly") from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise Refusal(400, "the body is incomplete") from None
