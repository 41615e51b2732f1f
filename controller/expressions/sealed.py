"""Sealed values: rendered, safe to store, and with holes where secrets and later values belong."""

import html
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from controller.api.base import Json, JsonObject, Model
from controller.api.marks import Render
from controller.api.problems import Invalid
from controller.expressions import holes, paths
from controller.expressions.fields import LATE_NAMES, set_fields, sites_of, with_sites_changed
from controller.expressions.forms import FUNCTIONS
from controller.expressions.holes import UNKNOWN_HOLE, Hole, Piece
from controller.expressions.holes import SecretRef as SecretRef
from controller.expressions.syntax import Expression, read_expression

M = TypeVar("M", bound=Model)

UNKNOWN_TEXT = "(known after apply)"

_FUNCTION_NAMES = {kind: name for name, kind in FUNCTIONS.items()}

# The text for each secret, and for each late hole once it has been evaluated.
Fillings = Mapping[Any, str]


class StandIn(str):
    """Revealed text in which a value is not known yet. Only its type says so: data can spell anything."""


class Awaiting(str):
    """Revealed text with a late hole. It reads as it is displayed, and has the rest ready for completion."""

    pieces: list[Piece]
    render: Render
    secrets: dict[SecretRef, str]


class _Lookalike(str):
    """Revealed data that spells a late hole."""


@dataclass(frozen=True, slots=True)
class Ident:
    name: str


@dataclass(frozen=True, slots=True)
class Literal:
    value: str | int | float | bool | None = field(repr=False)


def _holes_in(sealed: Model | Json) -> Iterator[Hole]:
    for text, _, render, _ in sites_of(sealed):
        if render is not Render.ANSWER and not isinstance(text, _Lookalike):
            pieces = text.pieces if isinstance(text, Awaiting) else holes.split(text)
            yield from (piece for piece in pieces if isinstance(piece, Hole))


def _leaves_in(sealed: Model | Json) -> Iterator[Hole]:
    return (leaf for hole in _holes_in(sealed) for leaf in hole.leaves)


def late_expressions(sealed_or_revealed: Model | Json) -> list[Expression]:
    return [
        read_expression(leaf.source) for leaf in _leaves_in(sealed_or_revealed) if leaf.kind in holes.LATE
    ]


def awaited_names(sealed_or_revealed: Model | Json) -> set[str]:
    """The variables that `Judge.completed` must be given."""
    return {
        name for expression in late_expressions(sealed_or_revealed) for name in expression.roots & LATE_NAMES
    }


def secret_refs(sealed: Model | Json) -> set[SecretRef]:
    return {ref for hole in _holes_in(sealed) for ref in hole.secrets}


def has_unknown(sealed: Model | Json) -> bool:
    return any(leaf.is_unknown for leaf in _leaves_in(sealed))


def check_map(sealed: Json, *path: str, reason: str = "must be a map") -> None:
    if not (sealed is None or isinstance(sealed, dict) or is_pending(sealed)):
        raise Invalid(reason, path)


def is_pending(sealed: Json) -> bool:
    """Whether this is text that may turn out to be a value of any type, once it is known."""
    if not isinstance(sealed, str):
        return False
    kinds = {hole.kind for hole in _holes_in(sealed)}
    return isinstance(sealed, StandIn) or not kinds.isdisjoint((UNKNOWN_HOLE.kind, holes.LATE_VALUE))


def has_stand_in(revealed: Model | Json) -> bool:
    if isinstance(revealed, Model):
        return has_stand_in(list(vars(revealed).values()))
    if isinstance(revealed, dict):
        return has_stand_in([*revealed, *revealed.values()])
    if isinstance(revealed, Awaiting):
        return has_unknown(revealed)
    return any(map(has_stand_in, revealed)) if isinstance(revealed, list) else isinstance(revealed, StandIn)


def _map_strings(value: Json, change: Callable[[str], str]) -> Json:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_strings(key, change): _map_strings(member, change) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(member, change) for member in value]
    return value


def seal(value: Json) -> Json:
    """Data as it stands in a sealed value."""
    return _map_strings(value, holes.escape)


def as_revealed(value: Json) -> Json:
    """Data as it stands in a revealed value."""
    return _map_strings(value, lambda text: _Lookalike(text) if "${late-" in text else text)


def _as_written(piece: Piece) -> str:
    if isinstance(piece, str):
        return json.dumps(piece, ensure_ascii=False)
    if piece.secret:
        return f'secret("{piece.secret.name}", "{piece.secret.key}")'
    if piece.kind in holes.LATE:
        return piece.source
    operands = " + ".join(map(_as_written, piece.encoded))
    return operands if piece.kind == holes.JOINED else f"{_FUNCTION_NAMES[piece.kind]}({operands})"


def _shown(piece: Piece) -> str:
    if isinstance(piece, str):
        return piece
    if piece.secret or piece.kind in (*holes.ENCODINGS, *holes.LATE):
        call = _as_written(piece)
        return f"${{literal({call})}}" if piece.kind == holes.LITERAL_SECRET else f"${{{call}}}"
    if piece == UNKNOWN_HOLE:
        return UNKNOWN_TEXT
    return f"${{{piece.kind}({json.dumps(piece.value, ensure_ascii=False)})}}"


def display(sealed: Json) -> Json:
    """For people to read. A secret shows as the call that names it, and a late hole as written."""
    return _map_strings(sealed, lambda text: "".join(map(_shown, holes.split(text))))


def _sql_part(piece: Piece) -> str | Ident | Literal:
    if isinstance(piece, str):
        return piece
    if piece.kind == holes.IDENT:
        return Ident(piece.value)
    return Literal(piece.value if piece.kind == holes.LITERAL else _shown(piece))


def sql_parts(text: str) -> list[str | Ident | Literal]:
    """SQL text, and the values to quote into it. What is not revealed or not known is a stand-in Literal."""
    return [_sql_part(piece) for piece in holes.split(text)]


def _encoded(piece: Piece, fillings: Fillings) -> str:
    if isinstance(piece, str):
        return piece
    if piece.kind in holes.LATE:
        return fillings[piece]
    if piece.secret:
        # A password from a file ends in a newline, which could not be trimmed once it is encoded.
        line = fillings[piece.secret].rstrip("\r\n")
        return fillings[piece.secret] if "\n" in line else line
    return holes.encode(piece.kind, "".join(_encoded(each, fillings) for each in piece.encoded))


def _is_late(piece: Piece) -> bool:
    return isinstance(piece, Hole) and any(leaf.kind in holes.LATE for leaf in piece.leaves)


def encodings_in(sealed: Model, secrets: Mapping[SecretRef, str]) -> Iterator[str]:
    """What `urlencode` and `base64` make of secrets. A request may encode each of these again."""
    return (
        _encoded(hole, secrets)
        for hole in _holes_in(sealed)
        if hole.kind in (holes.URLENCODE, holes.BASE64) and not _is_late(hole)
    )


def _filled(piece: Piece, fillings: Fillings) -> str:
    if isinstance(piece, str) or piece.kind in (UNKNOWN_HOLE.kind, holes.IDENT, holes.LITERAL):
        return _shown(piece)
    try:
        if not piece.secret:
            text = _encoded(piece, fillings)
            return paths.encode(text) if piece.kind == holes.LATE_PATH else text
        text = fillings[piece.secret]
        if piece.kind == holes.PATH_SECRET:
            return paths.encode(text.rstrip("\r\n"))
        return html.escape(text) if piece.kind == holes.HTML_SECRET else text
    except Invalid as error:
        raise Invalid(f"{_shown(piece)}: {error.reason}") from None


def filled_text(pieces: list[Piece], render: Render, fillings: Fillings) -> str:
    filled = [(_filled(piece, fillings), isinstance(piece, Hole)) for piece in pieces]
    if render is Render.PATH:
        paths.check_segments(filled)
    text = "".join(text for text, _ in filled)
    return StandIn(text) if UNKNOWN_HOLE in pieces else as_revealed(text)


def _reveal_text(text: str, render: Render, secrets: Mapping[SecretRef, str]) -> str:
    pieces = holes.split(text)
    if render is Render.SQL:
        return holes.join(
            Hole.for_value(holes.LITERAL, _filled(piece, secrets))
            if isinstance(piece, Hole) and piece.secrets
            else piece
            for piece in pieces
        )
    if not any(map(_is_late, pieces)):
        return filled_text(pieces, render, secrets)
    awaiting = Awaiting(display(text))
    awaiting.pieces, awaiting.render = pieces, render
    awaiting.secrets = {ref: secrets[ref] for ref in secret_refs(text)}
    return awaiting


def reveal(sealed: M, secrets: Mapping[SecretRef, str]) -> M:
    """The model with its secrets filled in. SQL text stays sealed, for `sql_parts`."""
    if not secrets and all(site.render is Render.ANSWER for site in sites_of(sealed)):
        return sealed
    return with_sites_changed(sealed, lambda text, render: _reveal_text(text, render, secrets))


def _effect_only(value: Json, wire: Json) -> Json:
    if isinstance(value, Model):
        return {
            field.alias: _effect_only(getattr(value, field.name), wire[field.alias])
            for field in set_fields(value)
            if field.is_in_fingerprint
        }
    if isinstance(value, dict):
        return {key: _effect_only(member, wire[key]) for key, member in value.items()}
    if isinstance(value, list):
        return [_effect_only(member, member_wire) for member, member_wire in zip(value, wire, strict=True)]
    return wire


def effect_fields(sealed: Model, wire: JsonObject | None = None) -> JsonObject:
    """What the fingerprint covers: the fields that say what the effect is. `wire` may be at hand."""
    fields: JsonObject = _effect_only(sealed, wire or sealed.wire())
    return fields
