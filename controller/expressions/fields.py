"""Finds the templated strings of a model or of plain JSON, by the marks on its fields."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple, TypeVar

from controller.api.base import Json, Model
from controller.api.limits import MAX_NESTING
from controller.api.marks import Mark, Render
from controller.api.problems import FieldPath, Invalid, at

M = TypeVar("M", bound=Model)

# Models around a field add levels of their own.
_DEEPEST_PATH = MAX_NESTING + 8

ANSWER_NAMES = frozenset({"result", "response"})
_NAMES_BY_MARK = {
    Mark.SEES_ID: ("id",),
    Mark.SEES_REQUEST: ("request",),
    Mark.SEES_READ: ANSWER_NAMES,
    Mark.SEES_MEMBERS: ("member", "members"),
}
# What has a value only when the call is sent.
LATE_NAMES = frozenset({*ANSWER_NAMES, *_NAMES_BY_MARK[Mark.SEES_MEMBERS]})

Names = frozenset[str]
NO_NAMES: Names = frozenset()


class MarkedField(NamedTuple):
    name: str
    alias: str
    render: Render | None
    sees: Names
    is_in_fingerprint: bool


class Site(NamedTuple):
    """One string that may hold `${...}`."""

    text: str
    path: FieldPath
    render: Render
    sees: Names  # the variables that marks add to its scope


@lru_cache(maxsize=1024)
def _fields_of(model: type[Model], given: frozenset[str]) -> tuple[MarkedField, ...]:
    return tuple(
        MarkedField(
            name,
            field.alias or name,
            next((mark for mark in field.metadata if isinstance(mark, Render)), None),
            frozenset(
                name for mark, names in _NAMES_BY_MARK.items() if mark in field.metadata for name in names
            ),
            Mark.NOT_IN_FINGERPRINT not in field.metadata and Render.ANSWER not in field.metadata,
        )
        for name, field in model.model_fields.items()
        if name in given
    )


def set_fields(model: Model) -> tuple[MarkedField, ...]:
    return _fields_of(type(model), frozenset(model.model_fields_set))


def conditions(value: Model | Json, path: FieldPath = ()) -> Iterator[tuple[str, FieldPath]]:
    """The strings in fields that must be true or false, which go by their names."""
    if isinstance(value, list):
        for index, member in enumerate(value):
            yield from conditions(member, (*path, index))
    elif isinstance(value, Model):
        for field in set_fields(value):
            member = getattr(value, field.name)
            if not isinstance(member, str):
                yield from conditions(member, (*path, field.alias))
            elif field.render and (field.alias in ("when", "inSync") or field.alias.endswith("When")):
                yield member, (*path, field.alias)


def check_depth(path: FieldPath) -> None:
    if len(path) > _DEEPEST_PATH:
        raise Invalid(f"nested more than {MAX_NESTING} levels deep", path[:4])


def sites_of(template: Model | Json) -> list[Site]:
    """Every marked string with `${` in it, map keys included. Plain JSON counts as one marked value."""
    found: list[Site] = []
    _find_sites(template, None if isinstance(template, Model) else Render.VALUE, (), NO_NAMES, found)
    return found


def _find_sites(value: Json, render: Render | None, path: FieldPath, sees: Names, found: list[Site]) -> None:
    if isinstance(value, str):
        if render and "${" in value:
            found.append(Site(value, path, render, sees))
    elif isinstance(value, dict):
        for key, member in value.items():
            below = (*path, key)
            _find_sites(key, render, below, sees, found)
            _find_sites(member, render, below, sees, found)
    elif isinstance(value, (list, tuple)):
        for index, member in enumerate(value):
            _find_sites(member, render, (*path, index), sees, found)
    elif isinstance(value, Model):
        for field in set_fields(value):
            member, below = getattr(value, field.name), (*path, field.alias)
            _find_sites(member, field.render or render, below, sees | field.sees, found)


def with_sites_changed(model: M, change: Callable[[str, Render], Json]) -> M:
    """ANSWER fields stay, and nothing is validated. What `change` gives is not looked into."""
    changed: M = _changed(model, None, (), change)
    return changed


def _changed(
    value: Json, render: Render | None, path: FieldPath, change: Callable[[str, Render], Json]
) -> Json:
    if render is Render.ANSWER:
        return value
    if isinstance(value, str) and render and "${" in value:
        with at(*path):
            return change(value, render)
    if isinstance(value, Model):
        changes = {
            field.name: _changed(
                getattr(value, field.name), field.render or render, (*path, field.alias), change
            )
            for field in set_fields(value)
        }
        return value.model_copy(update=changes)
    if isinstance(value, dict):
        changed = {
            _changed(key, render, path, change): _changed(member, render, (*path, key), change)
            for key, member in value.items()
        }
        if len(changed) < len(value):
            raise Invalid("two keys are the same once they are filled in", path)
        return changed
    if isinstance(value, list):
        return [_changed(member, render, (*path, index), change) for index, member in enumerate(value)]
    return value
