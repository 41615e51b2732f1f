"""The job by hand: claim the key, call, and store the answer. A crash in between strands the key for good."""

import asyncio

import asyncpg
from aiohttp import web

from benchmarks.store.rival import DATABASE_URL, post_charge, serve

_CLAIM = "INSERT INTO keys (key, request) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
_CONNECTIONS = 20


async def _keep_session(_: asyncpg.Connection) -> None:
    """By default the pool spends a round trip on resetting each connection that it gets back."""


async def main() -> None:
    pool = await asyncpg.create_pool(
        DATABASE_URL, min_size=_CONNECTIONS, max_size=_CONNECTIONS, reset=_keep_session
    )
    await pool.execute("CREATE TABLE keys (key text PRIMARY KEY, request bigint NOT NULL, answer text)")

    async def pay(key: str, order: int) -> str:
        if await pool.fetchval(_CLAIM, key, order):
            charge = await post_charge(order)
            await pool.execute("UPDATE keys SET answer = $2 WHERE key = $1", key, charge)
            return charge
        request, answer = await pool.fetchrow("SELECT request, answer FROM keys WHERE key = $1", key)
        if request != order:
            raise web.HTTPUnprocessableEntity
        if answer is None:
            raise web.HTTPConflict
        return answer

    await serve(pay)


if __name__ == "__main__":
    asyncio.run(main())
