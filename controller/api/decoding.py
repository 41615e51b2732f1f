"""JSON from outside, decoded within bounds of depth and memory."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from controller.api.base import Json
from controller.api.call_timer import untimed
from controller.api.canonical import nests_deeper
from controller.api.limits import KIB, MAX_JSON_CONTAINERS, MAX_JSON_VALUES, MAX_NESTING
from controller.api.numbers import finite

T = TypeVar("T")

_JSON = json.JSONDecoder(parse_float=finite, parse_constant=finite)
_DECODED_AT_ONCE = 64 * KIB
# Decoded JSON can take twenty times its size, so large bodies take turns.
_decoder = ThreadPoolExecutor(max_workers=1, thread_name_prefix="decoder")


class NotJson(ValueError):
    """The text of this and of OverLimit completes "the body is ..."."""


class OverLimit(ValueError):
    pass


def parse_json(text: str) -> Json:
    # Counted before decoding, strings and all: an overestimate that costs no memory.
    containers = text.count("{") + text.count("[")
    if containers > MAX_JSON_CONTAINERS or text.count(",") > MAX_JSON_VALUES:
        raise OverLimit(f"made of over {MAX_JSON_CONTAINERS:,} maps and lists, or {MAX_JSON_VALUES:,} values")
    too_deep = OverLimit(f"nested more than {MAX_NESTING} levels deep")
    try:
        value = _JSON.decode(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise NotJson(f"not valid JSON: {error}") from None
    if containers > MAX_NESTING and nests_deeper(value, MAX_NESTING):
        raise too_deep
    return value


async def in_turn(decode: Callable[[], T], size: int) -> T:
    """Decode a body of this many bytes, off the event loop if it is large."""
    if size <= _DECODED_AT_ONCE:
        return decode()
    with untimed():
        return await asyncio.get_running_loop().run_in_executor(_decoder, decode)
