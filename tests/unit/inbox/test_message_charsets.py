"""A body is read as it was written, or not at all."""

import pytest

from controller.api.http_bodies import FORM
from controller.inbox.message import Message, charset_of, media_type


async def content_of(content_type, raw):
    return await Message(raw, media_type=media_type(content_type), charset=charset_of(content_type)).content()


@pytest.mark.parametrize(
    ("content_type", "raw", "field", "value"),
    [
        ("text/plain", "Zoë".encode("utf-8-sig"), "text", "Zoë"),
        ('text/plain; Charset="ISO-8859-1"', b"Zo\xeb", "text", "Zoë"),
        ("text/plain; charset=utf-16le", "Zoe".encode("utf-16le"), "text", "Zoe"),
        ("text/plain; charset=iso-2022-jp", "日本".encode("iso-2022-jp"), "text", "日本"),
        ("text/plain; a*=1; a*0=2", b"a", "text", "a"),
        (FORM, b"name=Zo%C3%AB", "body", {"name": "Zoë"}),
        (f"{FORM}; charset=UTF8", b"name=Zo%C3%AB", "body", {"name": "Zoë"}),
        (f"{FORM}; charset=windows-1252", b"price=%805", "body", {"price": "€5"}),
        ("application/json; charset=iso-8859-1", '"Zoë"'.encode(), "body", "Zoë"),
    ],
)
async def test_it_is_read_in_its_charset(content_type, raw, field, value):
    assert (await content_of(content_type, raw)).fields[field] == value


@pytest.mark.parametrize(
    ("content_type", "raw", "problem"),
    [
        ("text/plain", b"Zo\xeb", "not UTF-8"),
        ("application/json", b'"Zo\xeb"', "not UTF-8"),
        ("text/plain; charset=us-ascii", b"Zo\xeb", "not us-ascii"),
        ("text/plain; charset=iso-8859-1", "Zoë".encode(), "looks like UTF-8"),
        (f"{FORM}; charset=iso-8859-1", b"name=Zo%C3%AB", "looks like UTF-8"),
        ("text/plain; charset=klingon", b"a", "klingon, is not known"),
        ("text/plain; charset=zlib", b"a", "zlib, is not known"),
    ],
)
async def test_in_a_wrong_charset_it_has_no_text(content_type, raw, problem):
    content = await content_of(content_type, raw)
    assert content.fields == {}
    assert problem in content.problem


async def test_a_form_with_escapes_in_an_undeclared_charset_has_no_fields():
    content = await content_of(FORM, b"name=Zo%EB")
    assert (content.fields, content.problem) == ({"text": "name=Zo%EB"}, "the body is not UTF-8 text")
