"""Connections as parsed and rendered. Thousands of owners share a few, so the work is remembered."""

from typing import NamedTuple

from controller.api.base import JsonObject
from controller.api.connection import ConnectionSpec
from controller.api.problems import parse
from controller.expressions.holes import SecretRef
from controller.expressions.sealed import secret_refs
from controller.expressions.templates import Templates
from controller.program.memo import Memo


class SealedConnection(NamedTuple):
    spec: ConnectionSpec
    secrets: set[SecretRef]
    wire: JsonObject
    text: str  # the same only for the same spec


_sealed: Memo[SealedConnection] = Memo()


async def seal_connection(declared: JsonObject, templates: Templates) -> SealedConnection:
    text = repr(declared)
    if (sealed := _sealed.get(text)) is None:
        spec = await templates.render(parse(ConnectionSpec, declared), {})
        _sealed.put(text, sealed := SealedConnection(spec, secret_refs(spec), spec.wire(), text))
    return sealed
