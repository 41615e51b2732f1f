"""A message from any source, and how expressions see it."""

import codecs
import re
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl, unquote_to_bytes

from controller.api.base import Json, JsonObject
from controller.api.decoding import NotJson, OverLimit, in_turn, parse_json
from controller.api.http_bodies import FORM
from controller.api.limits import MAX_DELIVERY_BYTES, MIB
from controller.inbox.delivery import Identity

TOO_LARGE = f"the body is over the limit of {MAX_DELIVERY_BYTES // MIB} MiB"

_MAX_FORM_FIELDS = 10_000
# Not by the `email` package, which raises on some malformed parameters and so would stop a queue.
_CHARSET = re.compile(r""";\s*charset\s*=\s*["']?([^\s;,"']{1,64})""", re.IGNORECASE)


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
    # If the sender signs the body but not the id, the body's hash stands in for the id in keys.
    signed_id: str | None = None
    nonce: str = field(default_factory=lambda: uuid.uuid4().hex)
    # These four are as in Received.
    order_key: str | None = None
    arrival: str | None = None
    written_at: float | None = None
    cut_from: int | None = None
    is_retried: bool = False  # it comes from a dead letter, which is stored already
    charset: str | None = None  # as declared; else the body is UTF-8
    has_payload_field: bool = False  # a form's `payload` is the body, as JSON

    async def content(self) -> Content:
        return await in_turn(lambda: self._content, len(self.raw))

    async def fields(self) -> JsonObject:
        """Of the body, if it is a map."""
        body = (await self.content()).fields.get("body")
        return body if isinstance(body, dict) else {}

    async def scope(self) -> JsonObject:
        fields = (await self.content()).fields
        return {"message": {**self.details, "id": self.id, "headers": dict(self.headers), **fields}}

    async def scope_for_key(self, id_headers: Iterable[str]) -> JsonObject:
        scope = await self.scope()
        if self.signed_id:
            scope["message"]["id"] = self.signed_id
            scope["message"]["headers"] |= dict.fromkeys(id_headers, self.signed_id)
        return scope

    @cached_property
    def _content(self) -> Content:
        charset = self.charset or "UTF-8"
        fields: JsonObject = {}
        try:
            if self._is_mislabelled(charset):
                return Content({}, f"the body is declared as {charset}, but looks like UTF-8")
            fields["text"] = self.raw.decode(charset).removeprefix("\ufeff")
            return Content(fields | {"body": self._decode(fields["text"], charset)})
        except LookupError:
            return Content({}, f"the body's charset, {charset}, is not known")
        except UnicodeError:
            return Content(fields, f"the body is not {charset} text")
        except (NotJson, OverLimit) as error:
            return Content(fields, f"the body is {error}")
        except ValueError as error:
            return Content(fields, str(error))

    def _is_mislabelled(self, charset: str) -> bool:
        """Any bytes are valid Latin-1, so decoding UTF-8 as that would damage it without an error."""
        if codecs.lookup(charset).name == "utf-8":
            return False
        content = unquote_to_bytes(self.raw) if self.media_type == FORM else self.raw
        with suppress(UnicodeDecodeError):
            return not content.decode().isascii()
        return False

    def _decode(self, text: str, charset: str) -> Json:
        if not text:
            return None
        if self.media_type != FORM:
            return parse_json(text)
        form = _parse_form(text, charset)
        payload = form.get("payload")
        return parse_json(payload) if self.has_payload_field and isinstance(payload, str) else form


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def charset_of(content_type: str | None) -> str | None:
    """JSON is UTF-8 whatever is declared."""
    declared = _CHARSET.search(content_type or "")
    return declared[1].lower() if declared and not media_type(content_type).endswith("json") else None


def _parse_form(text: str, charset: str) -> JsonObject:
    """A field that is given several times becomes a list."""
    fields: dict[str, list[str]] = {}
    if text.count("&") >= _MAX_FORM_FIELDS:
        raise OverLimit(f"a form of over {_MAX_FORM_FIELDS:,} fields")
    if not text.startswith("{"):
        for name, value in parse_qsl(text, True, encoding=charset, errors="strict"):
            fields.setdefault(name, []).append(value)
    if not fields:
        raise ValueError("the body is not a valid form; for JSON, send Content-Type: application/json")
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
