"""Pieces of messages that several layers share."""

from collections.abc import Sequence


def first_few(names: Sequence[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")
