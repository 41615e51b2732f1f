"""The API that every contender calls. It ignores idempotency keys, so each POST is a charge.

python -m benchmarks.store.target PORT
"""

import asyncio
import json
import sys
import time
from contextlib import closing, suppress

from benchmarks.store.wire import message, read_message

charges: list[tuple[int, str, float]] = []  # the order, the charge's id, and when it came


def _answer(path: bytes, body: bytes) -> tuple[str, object]:
    if path == b"/charges":
        charge = f"ch_{len(charges)}"
        charges.append((json.loads(body)["order"], charge, time.monotonic()))
        return "201 Created", {"id": charge}
    if path == b"/count":
        return "200 OK", len(charges)
    return "200 OK", charges


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while True:
            status, body = _answer(*await read_message(reader))
            writer.write(message(f"HTTP/1.1 {status}", json.dumps(body)))


async def main(port: int) -> None:
    server = await asyncio.start_server(_serve, "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
