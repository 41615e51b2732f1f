"""Cuts an oversized AMQP message short as its frames arrive. The driver would collect all of it."""

import asyncio
import struct
from collections import defaultdict, deque
from collections.abc import Callable

from controller.api.limits import MAX_DELIVERY_BYTES, MIB
from controller.connections.brokers import BEGINNING_BYTES

_FRAME_START = struct.Struct(">BHI")  # type, channel and the length of the payload
_CONTENT_HEADER, _CONTENT_BODY = 2, 3
_BODY_SIZE = slice(4, 12)  # in a content header's payload
_FRAME_END = b"\xce"
_LARGEST_FRAME = 2 * MAX_DELIVERY_BYTES
_MOST_HELD = MAX_DELIVERY_BYTES + MIB


class CuttingReader(asyncio.StreamReader):
    """For a connection that takes messages on one channel at a time."""

    def __init__(self, on_overrun: Callable[[], None] = lambda: None) -> None:
        """Once the messages that it has let through take too much memory, it ends the connection."""
        super().__init__()
        self.held = 0  # their bytes, less those that the consumer has let go of
        self.is_overrun = False
        self._on_overrun = on_overrun
        self._sizes: defaultdict[int, deque[int]] = defaultdict(deque)
        self._unread = bytearray()
        self._left_to_keep = 0

    def sizes_on(self, channel: int) -> deque[int]:
        """The size of each message before any cut, in the order of their arrival."""
        return self._sizes[channel]

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        if self.is_overrun:
            return
        self._unread += data
        while len(self._unread) >= _FRAME_START.size:
            kind, channel, length = _FRAME_START.unpack_from(self._unread)
            if length > _LARGEST_FRAME:
                self._unread.clear()
                self.set_exception(ConnectionError("the server does not speak AMQP 0-9-1"))
                return
            end = _FRAME_START.size + length
            if len(self._unread) <= end:
                return
            payload = self._cut(kind, channel, self._unread[_FRAME_START.size : end])
            del self._unread[: end + len(_FRAME_END)]
            if self.held > _MOST_HELD:
                self.is_overrun = True
                self._on_overrun()
                self.set_exception(ConnectionError("its messages are too large to take many at a time"))
                return
            if payload or kind != _CONTENT_BODY:
                super().feed_data(_FRAME_START.pack(kind, channel, len(payload)) + payload + _FRAME_END)

    def _cut(self, kind: int, channel: int, payload: bytearray) -> bytearray:
        if kind == _CONTENT_HEADER:
            size = int.from_bytes(payload[_BODY_SIZE])
            self._sizes[channel].append(size)
            self._left_to_keep = size if size <= MAX_DELIVERY_BYTES else BEGINNING_BYTES
            self.held += self._left_to_keep
            payload[_BODY_SIZE] = self._left_to_keep.to_bytes(8)
        elif kind == _CONTENT_BODY:
            del payload[self._left_to_keep :]
            self._left_to_keep -= len(payload)
        return payload
