"""JSON from the API server, which stores objects nested far deeper than a decoder will go.

One such object must not make a whole listing or watch unreadable. So it is cut off at a depth that is
still far over our own limit, and is then refused like any other that is nested too deeply.
"""

import json
import re

from pydantic_core import from_json

from controller.api.base import Json
from controller.api.limits import MAX_NESTING

_KEPT_LEVELS = 2 * MAX_NESTING
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|(?P<opens>[\[{])|(?P<closes>[\]}])')


def decode_answer(text: str) -> Json:
    try:
        return from_json(text, cache_strings="keys")
    except ValueError:
        return json.loads(_without_deep_parts(text))


def decode_with_shallow_text(text: bytes) -> tuple[Json, bytes]:
    """Also the text, cut off in the same way, for a decoder that is not ours."""
    try:
        return from_json(text, cache_strings="keys"), text
    except ValueError:
        shallow = _without_deep_parts(text.decode(errors="replace"))
        return json.loads(shallow), shallow.encode()


def _without_deep_parts(text: str) -> str:
    kept, start, depth = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(text):
        if token.lastgroup == "opens":
            if depth == _KEPT_LEVELS:
                kept.append(text[start : token.start()])
            depth += 1
        elif token.lastgroup == "closes":
            depth -= 1
            if depth == _KEPT_LEVELS:
                start = token.end()
    return "null".join([*kept, text[start:]])
