"""What the calls of `ensure.http` send, and what that means for fields which no comparison covers."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from controller.actions.http.comparison import laid_over, leaves, scalars, undeclared, values_at
from controller.actions.protocol import Uncompared
from controller.api.base import Json, JsonObject
from controller.api.canonical import canonical, plain_text
from controller.api.http import Create, HttpResource, Update, Write
from controller.expressions.sealed import secret_refs

Field = tuple[str, Json]

# A new version of an API serves the same things.
_API_VERSION = re.compile(r"api[-_]?version", re.IGNORECASE)
_SET_BY_TARGET = re.compile(
    r"id|uu?id|etag|_?links|(created|updated|(last_?)?modified)(_?(at|on|time))?|(create|update)_?time",
    re.IGNORECASE,
)
_NAMING = ("", "slug", "vhost", "user", "namespace")
_MASK = re.compile(r"[*\u2022]{3,}|[<\[_*]*(redacted|hidden|masked)[>\]_*]+|REDACTED|<secret>")


def body_of(write: Write, default: Json) -> Json:
    body = default if write.body is None else write.body
    if write.extra and isinstance(body, dict | None):
        return {**(body or {}), **write.extra}
    return body


def updated(spec: HttpResource) -> Json:
    return body_of(spec.update or Write(), spec.desired)


def without_version(query: JsonObject) -> JsonObject:
    return {name: value for name, value in query.items() if not _API_VERSION.fullmatch(name)}


def is_replacing(spec: HttpResource) -> bool:
    update = spec.update or Update()
    return update.method in (None, "PUT") and not update.merge


def _beside_body(write: Write) -> Iterator[Field]:
    """A header with a secret in it is taken to be a login, whose rotation changes nothing."""
    yield from leaves(without_version(write.query))
    for name, value in sorted(write.headers.items()):
        if not (secret_refs(value) or name.lower().endswith("version")):
            yield name.lower(), value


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
    only_first = _without([*leaves(body_of(create, spec.desired)), *_beside_body(create)], kept)
    later_values = [value for _, value in sent_later]
    return Uncompared(
        only_at_creation=only_first,
        updatable=[*kept, *(field for field in only_first if field[1] in later_values)],
        upkeep=sent_later if spec.in_sync else _without(sent_later, declared),
        replaced=[path for path, _ in scalars(updated(spec))] if is_replacing(spec) else (),
    )


def dropped(spec: HttpResource, observed: Json) -> list[str]:
    """What a PUT would take from the resource."""
    left_out = undeclared(updated(spec), observed)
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
