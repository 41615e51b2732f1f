"""Bodies and queries as bytes. Maps are sorted, so that a call read back from a Receipt is sent alike."""

import base64
from collections.abc import Iterator, Mapping
from email.message import Message
from typing import TypeVar
from urllib.parse import quote

from urllib3 import encode_multipart_formdata
from urllib3.fields import RequestField

from controller.api.base import Json, JsonObject
from controller.api.canonical import canonical, digest, plain_text
from controller.api.http import HttpCall
from controller.api.http_bodies import FORM, Part, ReadBody, Upload
from controller.api.http_connection import Idempotency
from controller.api.problems import Invalid, at
from controller.connections.http import clean_headers

B = TypeVar("B", bound=ReadBody)

JSON = "application/json"
BYTES = "application/octet-stream"
# They choose what a request does, as its method and path do.
ACTION_HEADERS = (
    "x-amz-target",
    "soapaction",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
)
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")


def _pairs(name: str, value: Json, index_lists: bool) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _pairs(f"{name}[{key}]", value[key], index_lists)
    elif isinstance(value, list):
        for index, member in enumerate(value):
            indexed = index_lists or isinstance(member, dict | list)
            yield from _pairs(f"{name}[{index}]" if indexed else name, member, index_lists)
    elif value is not None:
        yield name, plain_text(value)


def _encode(fields: JsonObject, index_lists: bool) -> str:
    return "&".join(
        f"{quote(name, safe='[]' if index_lists else '')}={quote(text, safe='')}"
        for key in sorted(fields)
        for name, text in _pairs(key, fields[key], index_lists)
    )


def encode_form(fields: JsonObject) -> str:
    """As Stripe takes it: `a[b]=v`, `a[0]=v`, and no nulls."""
    return _encode(fields, index_lists=True)


def encode_query(fields: JsonObject) -> str:
    """A list of plain values repeats its parameter."""
    return _encode(fields, index_lists=False)


def fields_of(body: ReadBody) -> Json:
    return body.json_ if body.form is None else body.form


def with_fields(body: B, fields: JsonObject) -> B:
    return body.replace(json_=fields) if body.form is None else body.replace(form=fields)


def carries_key(call: HttpCall, idempotency: Idempotency | None) -> bool:
    if idempotency is None or (call.method in SAFE_METHODS and call.guard != "Key"):
        return False
    return idempotency.body_field is None or isinstance(fields_of(call), dict)


def _with_field(fields: Json, path: list[str], key: str) -> JsonObject:
    name, *rest = path
    if not isinstance(fields, dict) or (not rest and fields.get(name) is not None):
        raise Invalid("the body already has the field that the Connection puts the key in; remove it")
    return {**fields, name: _with_field(fields.get(name, {}), rest, key) if rest else key}


def with_key(call: HttpCall, idempotency: Idempotency, key: str) -> HttpCall:
    if idempotency.header is not None:
        if idempotency.header.lower() in map(str.lower, call.headers):
            raise Invalid("the operator puts the step's key here; remove it", ("headers", idempotency.header))
        return call.replace(
            headers={**call.headers, idempotency.header: f'"{key}"' if idempotency.quoted else key}
        )
    if idempotency.query_param is not None:
        if idempotency.query_param in call.query:
            raise Invalid(
                "the operator puts the step's key here; remove it", ("query", idempotency.query_param)
            )
        return call.replace(query={**call.query, idempotency.query_param: key})
    fields = _with_field(fields_of(call), (idempotency.body_field or "").split("."), key)
    return with_fields(call, fields)


def decode_base64(text: Json) -> bytes:
    """Tools wrap it in lines."""
    try:
        return base64.b64decode("".join(plain_text(text).split()), validate=True)
    except ValueError as error:
        raise Invalid(f"is not base64: {error}", ("base64",)) from None


def _parsed(content_type: str) -> Message:
    header = Message()
    header["content-type"] = content_type
    return header


def is_json(content_type: str) -> bool:
    return "json" in _parsed(content_type).get_content_subtype()


def takes_plain_text(content_type: str) -> bool:
    """Whether a string goes as it is, and not in JSON's quotes."""
    return bool(content_type) and not is_json(content_type)


def _encode_text(text: Json, content_type: str) -> bytes:
    charset = _parsed(content_type).get_content_charset("utf-8")
    try:
        return plain_text(text).encode(charset)
    except (LookupError, ValueError):
        raise Invalid(f"cannot be written in {charset}, the charset of Content-Type", ("text",)) from None


def _part(part: Part) -> RequestField:
    if part.base64 is not None:
        content, media_type = decode_base64(part.base64), BYTES
    elif part.text is not None:
        content, media_type = _encode_text(part.text, part.content_type or ""), ""
    else:
        content, media_type = canonical(part.json_).encode(), JSON
    field = RequestField(part.name, content, part.filename)
    headers = clean_headers({"content-type": part.content_type or media_type})
    field.make_multipart(content_type=headers["content-type"] or None)
    return field


def _encode_multipart(parts: list[Part], content_type: str) -> tuple[bytes, str]:
    # The same on a resend, and no part can hold its own hash.
    boundary = digest([part.wire() for part in parts]).partition(":")[2]
    with at("multipart"):
        content, _ = encode_multipart_formdata([_part(part) for part in parts], boundary)
    declared = _parsed(content_type).get_content_type()
    media_type = declared if declared.startswith("multipart/") else "multipart/form-data"
    return content, f"{media_type}; boundary={boundary}"


def encode_body(body: ReadBody, own_type: str = "", shared_type: str = "") -> tuple[bytes | None, str]:
    """The content, and its Content-Type given those that the step and its Connection set.

    The Connection's, such as a vendor's flavour of JSON, cannot be meant for a form or a file.
    """
    if isinstance(body.json_, str) and not own_type and takes_plain_text(shared_type):
        return _encode_text(body.json_, shared_type), shared_type
    if body.json_ is not None:
        return canonical(body.json_).encode(), own_type or shared_type or JSON
    if body.graphql is not None:
        return canonical(body.graphql.wire()).encode(), own_type or shared_type or JSON
    if body.form is not None:
        if not isinstance(body.form, dict):
            raise Invalid("must be a map", ("form",))
        return encode_form(body.form).encode(), own_type or FORM
    if body.text is not None:
        content_type = own_type or shared_type or "text/plain; charset=utf-8"
        return _encode_text(body.text, content_type), content_type
    if isinstance(body, Upload) and body.base64 is not None:
        return decode_base64(body.base64), own_type or BYTES
    if isinstance(body, Upload) and body.multipart is not None:
        return _encode_multipart(body.multipart, own_type)
    return None, own_type


def content_type_in(headers: Mapping[str, str]) -> str:
    return next((value.strip() for name, value in headers.items() if name.lower() == "content-type"), "")
