"""Just enough HTTP/1.1 for the senders and the target. A library would take CPU from what is measured."""

import asyncio
import re

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)


def message(head: str, body: str) -> bytes:
    """`head` is the first line and any further headers. `body` is JSON in ASCII."""
    return f"{head}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    """The second word, which is a request's path or an answer's status, and the body."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = _LENGTH.search(head)
    return head.split(b" ", 2)[1], await reader.readexactly(int(length[1])) if length else b""
