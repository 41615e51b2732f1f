"""The lane and version of a message."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

from controller.api.base import Json
from controller.api.canonical import digest
from controller.api.inbox import InboxSpec
from controller.api.place import Place
from controller.api.problems import Invalid, at
from controller.expressions.templates import Templates
from controller.inbox.message import Message

_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,40}")
_TIME = re.compile(r"([0-9]{4}-[0-9-]{5}[Tt ][0-9:]{8})(\.[0-9]{1,12})?([Zz]|[-+][0-9:]{2,5})?")


async def place_of(inbox: str, spec: InboxSpec, message: Message, templates: Templates) -> Place | None:
    """With no position yet. None if the message need not wait for any other."""
    key = message.order_key if spec.ordered else None
    if spec.order_key is not None:
        with at("orderKey"):
            key = await templates.text(spec.order_key, await message.scope())
    if spec.version is None:
        return None if key is None else Place(lane=_hash([inbox, key]), position=0)
    with at("version"):
        if key is None:
            raise Invalid("this source has no order of its own; set orderKey")
        version = _as_number(await templates.value(spec.version, await message.scope()))
    return Place(lane=_hash([inbox, key]), position=0, version=version, scale=_hash(spec.version)[:8])


def _hash(value: Json) -> str:
    return digest(value).partition(":")[2]


def _as_number(version: Json) -> Decimal:
    """Other text has no one order: "10" sorts before "9", and "1.10" is below "1.9" as a number."""
    if type(version) in (int, float) or (isinstance(version, str) and _WHOLE_NUMBER.fullmatch(version)):
        return Decimal(str(version))
    if isinstance(version, str) and (found := _TIME.fullmatch(version)):
        whole, fraction, zone = found.groups()
        with suppress(ValueError):
            moment = datetime.fromisoformat((whole + (zone or "Z")).upper())
            return int(moment.timestamp()) + Decimal(fraction or 0)
    raise Invalid("must be a number, or text that is a whole number or a time such as 2027-01-15T08:00:00Z")
