"""A step's expressions, applied to an answer. Each raises CannotTell if it cannot be evaluated."""

import re
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from itertools import islice
from textwrap import shorten
from typing import TypeVar

from controller.actions.protocol import Context, Observation
from controller.api.base import Json, JsonObject
from controller.api.http import HttpCall
from controller.api.numbers import INT64
from controller.api.problems import Invalid
from controller.connections.http_transport import NotSent
from controller.engine.outcomes import Unavailable
from controller.expressions.sealed import awaited_names

C = TypeVar("C", bound=HttpCall)

DEFAULT_ID = "${result.id}"
_OUTLINE_DEPTH = 5
_OUTLINE_LENGTH = 200
# A key with digits in it may be data, and so a credential.
_FIELD_NAME = re.compile(r"[A-Za-z_@$][A-Za-z_.-]{0,30}")


class NoSuchList(Unavailable):
    """A lookup's own path is not there: it is mistyped, or what it lies under has yet to be made."""


class CannotTell(Exception):
    """A read gave no definite answer."""

    def __init__(self, message: str, retry_after: float | None = None, stalled: bool = False) -> None:
        super().__init__(message)
        self.outcome = Unavailable(message, retry_after, stalled)


async def or_unavailable(observing: Awaitable[Observation]) -> Observation:
    try:
        return await observing
    except CannotTell as problem:
        return problem.outcome
    except NotSent as error:
        return Unavailable(str(error))
    except Invalid as problem:
        return Unavailable(str(problem), stalled=True)


def _outline(value: Json, depth: int) -> str:
    """The names of its fields and none of its values, since a good answer may hold a new credential."""
    if isinstance(value, list):
        return f"[{_outline(value[0], depth - 1) if value and depth else '...' if value else ''}]"
    if not isinstance(value, dict):
        return "null" if value is None else "text" if isinstance(value, str) else "a value"
    fields = [
        f"{key}: {_outline(member, depth - 1)}" if depth and isinstance(member, dict | list | None) else key
        for key, member in islice(value.items(), _OUTLINE_LENGTH)
        if _FIELD_NAME.fullmatch(key)
    ]
    return f"{{{', '.join(fields if len(fields) == len(value) else [*fields, '...'])}}}"


@contextmanager
def judging(request: str, answer: JsonObject) -> Iterator[None]:
    """What goes wrong inside comes to name the request, and what its answer looks like."""
    try:
        yield
    except CannotTell as problem:
        response = answer.get("response", {})
        body = response.get("body")
        shape = "no usable body" if body is None else _outline(body, _OUTLINE_DEPTH)
        shown = shorten(shape, _OUTLINE_LENGTH, placeholder=" ...")
        message = f"{problem} ({request} answered {response.get('status')} with {shown})"
        raise CannotTell(message, problem.outcome.retry_after, problem.outcome.stalled) from None


def lack_of_body(answer: JsonObject) -> str | None:
    why = answer.get("response", {}).get("unreadable")
    return f"the answer's body is of no use, as {why}" if why else None


def _unevaluable(field: str, problem: Invalid, answer: JsonObject) -> CannotTell:
    return CannotTell(f"{field} cannot be evaluated: {lack_of_body(answer) or problem.reason}", stalled=True)


async def value_of(context: Context, field: str, expression: Json, answer: JsonObject) -> Json:
    try:
        return await context.judge.unstored(expression, **answer)
    except Invalid as problem:
        raise _unevaluable(field, problem, answer) from None


async def completed(context: Context, call: C, variables: JsonObject) -> C:
    """The call with the expressions that waited for these variables."""
    try:
        whole = await context.judge.completed(call, **variables)
    except Invalid as problem:
        raise _unevaluable("the call", problem, variables) from None
    for name, written in call.query.items():
        if awaited_names(written) and whole.query.get(name) in (None, "", []):
            raise CannotTell(f"query.{name} is empty, so the call could hit something else", stalled=True)
    return whole


async def holds(context: Context, field: str, condition: str | None, answer: JsonObject) -> bool:
    """A condition that is not set does not hold."""
    try:
        return condition is not None and await context.judge.condition(condition, **answer) is True
    except Invalid as problem:
        raise _unevaluable(field, problem, answer) from None


async def id_of(context: Context, field: str, expression: str, answer: JsonObject) -> str | int:
    """An id goes into the Receipt and into paths."""
    found = await value_of(context, field, expression, answer)
    if isinstance(found, bool) or not isinstance(found, str | int) or found in ("", ".", ".."):
        raise CannotTell(f"{field} must give a whole number or a string that is not empty", stalled=True)
    if context.redactor.leaks(found):
        raise CannotTell(f"{field} gives a secret value, which cannot be stored as an id", stalled=True)
    return str(found) if isinstance(found, int) and found not in INT64 else found
