"""One spelling for each JSON value. Stored hashes depend on it, so it never changes."""

import hashlib
import json
import re

from pydantic_core import PydanticSerializationError, to_json

from controller.api.base import Json

_SORTED = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False)
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False)
_POINT_ZERO = re.compile(r"\.0\b")


def _without_whole_floats(value: Json) -> Json:
    # The API server stores 3.0 as 3.
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, dict):
        return {key: _without_whole_floats(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_without_whole_floats(member) for member in value]
    return value


def canonical(value: Json) -> str:
    text = _SORTED.encode(value)
    may_have_whole_float = "e+" in text or _POINT_ZERO.search(text)
    return _SORTED.encode(_without_whole_floats(value)) if may_have_whole_float else text


def plain_text(value: Json) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else canonical(value)


def same(left: Json, right: Json) -> bool:
    """Equality as JSON has it: 1 equals 1.0, and `true` does not equal 1."""
    return canonical(left) == canonical(right)


def digest(value: Json) -> str:
    return "v1:" + hashlib.sha256(canonical(value).encode()).hexdigest()[:32]


def size_of(value: Json) -> int:
    """Bytes that the value takes as JSON in UTF-8."""
    try:
        return len(to_json(value))
    except PydanticSerializationError:  # half of a surrogate pair, or very deep nesting
        return len(_COMPACT.encode(value).encode(errors="replace"))


def nests_deeper(value: Json, levels: int) -> bool:
    layer = [value]
    for _ in range(levels + 1):
        containers = [member for member in layer if isinstance(member, (dict, list))]
        if not containers:
            return False
        layer = [
            member for each in containers for member in (each.values() if isinstance(each, dict) else each)
        ]
    return True
