"""The load: senders that each keep one connection, and wait for one key's answer before they send another."""

import asyncio
from contextlib import closing
from urllib.parse import urlsplit

from benchmarks.store.wire import message, read_message

SENDERS = 64
TOKEN = "sk_benchmark"
_NOT_YET = {b"202", b"409", b"429", b"503"}
_PATIENCE = 120


def send_all(url: str, orders: range) -> dict[int, bytes]:
    """The final answer to each order."""
    address, remaining, answers = urlsplit(url), iter(orders), {}
    head = f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {TOKEN}"

    async def sender() -> None:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        with closing(writer):
            for order in remaining:
                request = message(f"{head}\r\nIdempotency-Key: key-{order}", f'{{"order": {order}}}')
                async with asyncio.timeout(_PATIENCE):
                    answers[order] = await _final_answer(reader, writer, request)

    async def run() -> None:
        await asyncio.gather(*(sender() for _ in range(SENDERS)))

    asyncio.run(run())
    return answers


async def _final_answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes) -> bytes:
    while True:
        writer.write(request)
        status, body = await read_message(reader)
        if status == b"201":
            return body
        if status not in _NOT_YET:
            raise RuntimeError(f"A sender was answered {status.decode()}: {body.decode()}")
        await asyncio.sleep(0.1)
