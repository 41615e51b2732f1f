"""A body on its way in. A large one waits in a file until the memory budget has room to decode it.

So a slow sender holds no memory, and a target never finds us too slow a reader and cuts its answer short.
"""

import hashlib
import secrets
import tempfile
from collections.abc import Hashable
from contextlib import suppress
from typing import IO, Self

from controller.api.budget import SMALL, Hold, Part, decoded_size
from controller.api.limits import MIB

_DISK = Part(2048 * MIB)


class _File:
    """Has no name, and is masked with a key that only this process knows, as a body may hold secrets."""

    def __init__(self) -> None:
        self.size = 0
        self._file: IO[bytes] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._key = secrets.token_bytes(32)
        self._lengths: list[int] = []

    def append(self, piece: bytes) -> None:
        if self._file.write(self._masked(piece, len(self._lengths))) != len(piece):
            raise OSError("the disk is full")
        self._lengths.append(len(piece))
        self.size += len(piece)

    def pieces(self) -> list[bytes]:
        self._file.seek(0)
        return [self._masked(self._file.read(length), number) for number, length in enumerate(self._lengths)]

    def close(self) -> None:
        self._file.close()

    def _masked(self, piece: bytes, number: int) -> bytes:
        mask = hashlib.shake_128(self._key + number.to_bytes(8)).digest(len(piece))
        return (int.from_bytes(piece) ^ int.from_bytes(mask)).to_bytes(len(piece))


class Spool:
    """With no room on disk, the rest of a body waits for memory instead, and so holds its sender up.

    Without a hold nothing is counted or waited for. A wait of over `patience` seconds raises NoRoom.
    """

    def __init__(self, hold: Hold | None, patience: float | None = None, sender: str | None = None) -> None:
        self.size = 0
        self.decoded_size = 0
        self._hold = hold
        self._patience = patience
        self._disk = Hold(_DISK, sender or hold.namespace) if hold else None
        self._file: _File | None = None
        self._may_write = True
        self._rest = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._rest = bytearray()
        if self._file:
            self._file.close()
        if self._disk:
            self._disk.release("file")
        if self._hold:
            self._hold.release(self)

    async def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self.decoded_size += decoded_size(chunk)
        self._rest += chunk
        if self._hold and len(self._rest) > SMALL and not self._write_out():
            await self._hold.take(len(self._rest), self, self._patience)

    async def make_room(self, name: Hashable = None) -> None:
        """Call once the body is whole. The room stays with the hold, under this name."""
        if self._hold:
            await self._hold.take(self.decoded_size, name, self._patience)

    def read(self) -> bytes:
        """Only once."""
        content = b"".join([*self._file.pieces(), self._rest]) if self._file else bytes(self._rest)
        self._rest = bytearray()
        return content

    def _write_out(self) -> bool:
        if self._may_write and self._disk and _DISK.has_room(self._disk, len(self._rest)):
            with suppress(OSError):
                self._file = self._file or _File()
                self._file.append(bytes(self._rest))
                self._disk.count(self._file.size, "file")
                self._rest.clear()
                return True
        self._may_write = False  # a failed write may have left a part of itself
        return False
