"""What the calls of `ensure.http` send, and what that means for fields which no comparison covers."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from controller.actions.http.comparison import (
    laid_over,
    leaves,
    scalars,
    undeclared,
    values_at,
    without_paths,
)
from controller.actions.http.encoding import content_type_in, takes_plain_text
from controller.actions.http.finding import View
from controller.actions.http.naming import without_version
from controller.actions.protocol import Uncompared
from controller.api.base import Json, JsonObject
from controller.api.canonical import canonical, plain_text
from controller.api.http import Create, HttpResource, Update, Write, Writing, members_of
from controller.api.http_bodies import Part
from controller.connections.http_response import ReadAs
from controller.expressions.sealed import awaited_names, seal, secret_refs

Field = tuple[str, Json]

_READ_AS: dict[str, ReadAs] = {"Text": "text", "Base64": "base64"}
_SET_BY_TARGET = re.compile(
    r"id|uu?id|etag|_?links|(created|updated|(last_?)?modified)(_?(at|on|time))?|(create|update)_?time",
    re.IGNORECASE,
)
_NAMING = ("", "slug", "vhost", "user", "namespace")
_MASK = re.compile(r"[*\u2022]{3,}|[<\[_*]*(redacted|hidden|masked)[>\]_*]+|REDACTED|<secret>")


def declared_body(spec: HttpResource) -> Json:
    """`desired`, less the lists that have calls of their own."""
    return without_paths(spec.desired, [members.field for members in members_of(spec)])


def body_of(write: Write, default: Json) -> Json:
    """The fields that it sends, however they are encoded."""
    if write.multipart:
        return _fields_in(write.multipart)
    own = write.graphql.variables if write.graphql else write.base64 or write.body
    body = default if own is None else own
    if write.extra and isinstance(body, dict | None):
        return laid_over(body or {}, write.extra)
    return body


def _fields_in(parts: Iterable[Part]) -> JsonObject:
    return {
        str(index): part.model_dump(exclude={"name"}) | {"text": {part.name: part.text}}
        for index, part in enumerate(parts)
    }


def update_of(spec: HttpResource) -> Update:
    """A PUT that left out a list with calls of its own would empty it."""
    update = spec.update or Update()
    keeps_lists = update.members and update.merge is None and update.method in (None, "PUT")
    return update.replace(merge=True) if keeps_lists and not update.has_own_body else update


def updated(spec: HttpResource) -> Json:
    return body_of(spec.update or Write(), declared_body(spec))


def headers_of(spec: HttpResource, write: Writing) -> dict[str, str]:
    overridden = {name.lower() for name in write.headers}
    shared = {name: value for name, value in spec.headers.items() if name.lower() not in overridden}
    return shared | write.headers


def encoding_of(spec: HttpResource, write: Writing | None) -> str:
    content_type = content_type_in(headers_of(spec, write or Write()))
    return spec.encoding or ("Text" if takes_plain_text(content_type) else "JSON")


def view_of(spec: HttpResource) -> View:
    is_raw = isinstance(spec.desired, str) and spec.observed is None
    read_as = _READ_AS.get(encoding_of(spec, spec.update), "auto") if is_raw else "auto"
    return View(spec.observed, spec.gone_when, read_as, bool(members_of(spec)))


def is_replacing(spec: HttpResource) -> bool:
    update = update_of(spec)
    return update.method in (None, "PUT") and not (update.merge or update.graphql)


def _beside_body(write: Write) -> Iterator[Field]:
    """A header with a secret in it is taken to be a login, whose rotation changes nothing."""
    yield from leaves(without_version(write.query))
    for name, value in sorted(write.headers.items()):
        if not (secret_refs(value) or name.lower().endswith("version")):
            yield name.lower(), value
    if write.graphql:
        yield "graphql", seal(" ".join(write.graphql.query.split()))


def _without(fields: Iterable[Field], others: Iterable[Field]) -> list[Field]:
    excluded = set(map(canonical, others))
    return [field for field in fields if canonical(field) not in excluded]


def uncompared(spec: HttpResource) -> Uncompared:
    create, update, declared = spec.create or Create(), spec.update or Update(), list(leaves(spec.desired))
    unreadable = [
        field
        for path, value in values_at(spec.desired, spec.write_only)
        for field in leaves(value, path.rpartition(".")[2])
    ]
    sent_later = [*leaves(updated(spec)), *_beside_body(update)]
    kept = [*sent_later, *_without(declared, unreadable)]
    only_first = _without([*leaves(body_of(create, declared_body(spec))), *_beside_body(create)], kept)
    later_values = [value for _, value in sent_later]
    return Uncompared(
        only_at_creation=only_first,
        updatable=[*kept, *(field for field in only_first if field[1] in later_values)],
        upkeep=sent_later if spec.in_sync else _without(sent_later, declared),
        replaced=[path for path, _ in scalars(updated(spec))] if is_replacing(spec) else (),
    )


def dropped(spec: HttpResource, observed: Json) -> list[str]:
    """What a PUT would take from the resource."""
    if isinstance(sent := updated(spec), str) and awaited_names(sent):
        return []  # the step builds it from the resource
    left_out = undeclared(sent, observed)
    return sorted({field for field, value in left_out if not _outlives_put(spec, field, value)})


def _outlives_put(spec: HttpResource, field: str, value: Json) -> bool:
    """The target sets it, or it only repeats a part of the resource's address."""
    name, text = field.rpartition(".")[2], plain_text(value)
    if _SET_BY_TARGET.fullmatch(name) or (name in spec.query and plain_text(spec.query[name]) == text):
        return True
    segments = [unquote(segment) for segment in spec.path.split("/")]
    stem = re.sub(r"_?(id|name|key)$", "", name.lower())
    return text in segments and (stem in _NAMING or any(each.startswith(stem) for each in segments))


def masked(spec: HttpResource, observed: Json) -> str | None:
    """A field that a merge would overwrite with the mask that hides its value."""
    declared = dict(scalars(updated(spec)))
    for path, value in scalars(laid_over(observed, updated(spec))):
        if path not in declared and isinstance(value, str) and _MASK.fullmatch(value):
            return path
    return None
