"""A message from any source, and how expressions see it."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl

from controller.api.base import Json, JsonObject
from controller.api.decoding import NotJson, OverLimit, in_turn, parse_json
from controller.api.limits import MAX_DELIVERY_BYTES, MIB
from controller.inbox.delivery import Identity

FORM = "application/x-www-form-urlencoded"
GITHUB_ID_HEADER = "x-github-delivery"
TOO_LARGE = f"the body is over the limit of {MAX_DELIVERY_BYTES // MIB} MiB"

_MAX_FORM_FIELDS = 10_000


@dataclass(frozen=True, slots=True)
class Content:
    fields: JsonObject  # `text` and `body`, as far as they can be had
    problem: str | None = None  # why there is no `body`


@dataclass(frozen=True)
class Message:
    raw: bytes = field(repr=False)
    headers: Mapping[str, Json] = field(default_factory=dict, repr=False)
    media_type: str = ""
    id: str | None = None
    identity: Identity | None = None  # the default key
    origin: str | None = None  # see Delivery.origin
    details: JsonObject = field(default_factory=dict)  # more fields of `message`, such as `partition`
    # GitHub signs the body but not the id, so the body's hash stands in for the id in keys.
    signed_id: str | None = None
    nonce: str = field(default_factory=lambda: uuid.uuid4().hex)
    # These four are as in Received.
    order_key: str | None = None
    arrival: str | None = None
    written_at: float | None = None
    cut_from: int | None = None
    is_retried: bool = False  # it comes from a dead letter, which is stored already

    async def content(self) -> Content:
        return await in_turn(lambda: self._content, len(self.raw))

    async def scope(self) -> JsonObject:
        fields = (await self.content()).fields
        return {"message": {**self.details, "id": self.id, "headers": dict(self.headers), **fields}}

    async def scope_for_key(self) -> JsonObject:
        scope = await self.scope()
        if self.signed_id:
            scope["message"]["id"] = scope["message"]["headers"][GITHUB_ID_HEADER] = self.signed_id
        return scope

    @cached_property
    def _content(self) -> Content:
        try:
            text = self.raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            return Content({}, "the body is not UTF-8 text")
        try:
            return Content({"text": text, "body": self._decode(text)})
        except (NotJson, OverLimit) as error:
            return Content({"text": text}, f"the body is {error}")
        except ValueError as error:
            return Content({"text": text}, str(error))

    def _decode(self, text: str) -> Json:
        if not text:
            return None
        if self.media_type != FORM:
            return parse_json(text)
        form = _parse_form(text)
        # GitHub's form is its JSON in one field.
        return (
            parse_json(form["payload"]) if self.signed_id and isinstance(form.get("payload"), str) else form
        )


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def _parse_form(text: str) -> JsonObject:
    """A field that is given several times becomes a list."""
    fields: dict[str, list[str]] = {}
    with suppress(ValueError):
        if not text.startswith("{"):
            for name, value in parse_qsl(text, True, errors="strict", max_num_fields=_MAX_FORM_FIELDS):
                fields.setdefault(name, []).append(value)
    if not fields:
        raise ValueError("the body is not a valid form; for JSON, send Content-Type: application/json")
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
