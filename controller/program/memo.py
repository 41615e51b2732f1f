"""Remembers what was worked out from a text. Going by content, it is never out of date."""

from typing import Generic, TypeVar

from cachetools import LRUCache

from controller.api.limits import KIB

T = TypeVar("T")

_MOST_CHARACTERS = 512 * KIB
_LONGEST_TEXT = 32 * KIB


class Memo(Generic[T]):
    """The length of a text stands for the memory that its result takes."""

    def __init__(self) -> None:
        self._known: LRUCache[str, tuple[T, int]] = LRUCache(
            _MOST_CHARACTERS, getsizeof=lambda entry: entry[1]
        )

    def get(self, text: str) -> T | None:
        entry = self._known.get(text)
        return entry[0] if entry else None

    def put(self, text: str, result: T, extra_size: int = 0) -> None:
        if (size := len(text) + extra_size) <= _LONGEST_TEXT:
            self._known[text] = result, size
