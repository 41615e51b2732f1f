"""A row's key as text. Receipts store these, so the spelling never changes."""

import json
from collections.abc import Sequence

from controller.api.base import JsonObject
from controller.api.canonical import plain_text


def member_of(row: JsonObject, key: Sequence[str]) -> str:
    texts = [plain_text(row[column]) for column in sorted(key)]
    return json.dumps(texts, ensure_ascii=False, separators=(",", ":"))


def key_of(member: str, key: Sequence[str]) -> JsonObject:
    return dict(zip(sorted(key), json.loads(member), strict=True))


def field_of(member: str, column: str) -> str:
    """Such as `["acme"].plan`."""
    return f"{member}.{column}"
