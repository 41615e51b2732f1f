"""What the DBOS service and the key table share: the same web server and HTTP client that Fixpoint uses."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import cache

from aiohttp import ClientSession, web

PORT, DATABASE_URL, TARGET_URL = sys.argv[1:]


@cache
def _client() -> ClientSession:
    return ClientSession(TARGET_URL, raise_for_status=True)


async def post_charge(order: int) -> str:
    async with _client().post("/charges", json={"order": order}) as response:
        return (await response.json())["id"]


async def serve(pay: Callable[[str, int], Awaitable[str]]) -> None:
    """`pay` takes the key and the order, and gives the charge's id."""

    async def handle(request: web.Request) -> web.Response:
        charge = await pay(request.headers["Idempotency-Key"], (await request.json())["order"])
        return web.json_response({"payment": charge}, status=201)

    app = web.Application()
    app.router.add_post("/orders", handle)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(PORT)).start()
    await asyncio.Event().wait()
