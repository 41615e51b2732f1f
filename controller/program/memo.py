"""Remembers what was worked out from a text. Going by content, it is never out of date."""

from collections import OrderedDict
from typing import Generic, TypeVar

from controller.api.limits import KIB

T = TypeVar("T")

_MOST_CHARACTERS = 512 * KIB
_LONGEST_TEXT = 32 * KIB


class Memo(Generic[T]):
    """The length of a text stands for the memory that its result takes."""

    def __init__(self) -> None:
        self._known: OrderedDict[str, tuple[T, int]] = OrderedDict()  # the last used last
        self._size = 0

    def get(self, text: str) -> T | None:
        if (entry := self._known.get(text)) is None:
            return None
        self._known.move_to_end(text)
        return entry[0]

    def put(self, text: str, result: T, extra_size: int = 0) -> None:
        if (size := len(text) + extra_size) <= _LONGEST_TEXT and text not in self._known:
            self._known[text] = result, size
            self._size += size
        while self._size > _MOST_CHARACTERS:
            _, (_, freed) = self._known.popitem(last=False)
            self._size -= freed
