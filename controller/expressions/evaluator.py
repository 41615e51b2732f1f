"""Evaluates one expression: a plain selection here and now, anything else in the sandbox."""

import json
import re
from collections.abc import Collection, Mapping
from functools import partial

from cachetools import FIFOCache

from controller.api.base import Json, JsonObject
from controller.api.problems import Invalid
from controller.expressions.sandbox import Sandbox
from controller.expressions.scanner import ESCAPE_HINT
from controller.expressions.selections import UNKNOWN as UNKNOWN
from controller.expressions.selections import MissingKey, narrow, needs_unknown, select, unknown_name
from controller.expressions.selections import Scope as Scope
from controller.expressions.syntax import Expression

_MOST_REMEMBERED = 2048
_LONGEST_REASON = 240
_NOISE = re.compile(r"^[A-Z_]+: (ERROR: <input>:-?\d+:-?\d+: )?| \(in container ''\)| \[[A-Z_]+\]$")
_KEY_NOT_FOUND = "Key not found in map : "
_OPTIONAL = "the result has an optional value; end it with .orValue(...)"
_REWORDED = {
    "Unimplemented type": _OPTIONAL,
    "Iteration budget exceeded": "it loops more than the limit of 10,000 times",
    "Applying SELECT to non-message type": "it selects a key from something that is not a map",
    "malformed UTF-8 bytes": "string() needs bytes that are UTF-8 text, and these are not. To send them, "
    "leave them in base64 and use the request's base64 or multipart field",
    "No matching overloads found : json.encode(*opaque*)": _OPTIONAL,
    "No matching overloads found : json.decode(": "json.decode() takes text. An answer that is JSON has been "
    "decoded already",
}


def _reworded(error: str) -> str:
    reason = _NOISE.sub("", error.partition("\n")[0])
    for beginning, wording in _REWORDED.items():
        if reason.startswith(beginning):
            return wording
    if len(reason) > _LONGEST_REASON:
        # It quotes data. Cutting that short could leave a part of a secret that redaction would miss.
        return re.split(r"""[:'"]""", reason)[0][:_LONGEST_REASON].strip()
    if reason.startswith("Syntax error"):
        return f"{reason}; {ESCAPE_HINT}"
    if "matching overload" in reason:
        return f"{reason}; convert with int(), double() or string()"
    return reason


def _explained(error: str, expression: Expression, scope: Scope) -> str:
    reason = _reworded(error)
    if not reason.startswith(_KEY_NOT_FOUND):
        return reason
    quoted = reason.removeprefix(_KEY_NOT_FOUND)
    for selection in expression.selections:
        try:
            select(selection, scope)
        except Invalid as problem:
            if isinstance(problem, MissingKey) and json.dumps(problem.key, ensure_ascii=False) == quoted:
                return problem.reason
    return f"a map has no key {quoted}"


def _as_dict(value: object) -> JsonObject:
    if not isinstance(value, Mapping):
        raise Invalid(f"its data has a value of type {type(value).__name__}, which JSON cannot hold")
    return dict(value)


_ENCODER = json.JSONEncoder(default=_as_dict, separators=(",", ":"))


def _as_line(request: JsonObject) -> bytes:
    try:
        return (_ENCODER.encode(request) + "\n").encode()
    except RecursionError:
        raise Invalid("its data is nested too deeply") from None


def _check_names(expression: Expression, names: Collection[str]) -> None:
    for selection in expression.selections:
        if selection[0] not in names:
            raise unknown_name(str(selection[0]), names)


class Evaluator:
    def __init__(self, sandbox: Sandbox | None = None) -> None:
        self._sandbox = sandbox or Sandbox()
        self._compiles: FIFOCache[str, None] = FIFOCache(_MOST_REMEMBERED)

    async def check(self, expression: Expression, names: Collection[str]) -> None:
        _check_names(expression, names)
        if expression.is_plain or expression.source in self._compiles:
            return
        answer = await self._ask(expression, None)
        if "error" in answer:
            raise Invalid(_reworded(answer["error"]))
        self._compiles[expression.source] = None

    async def evaluate(self, expression: Expression, scope: Scope) -> Json:
        """The result, or UNKNOWN if the expression mentions something unknown."""
        _check_names(expression, scope)
        if any(needs_unknown(selection, scope) for selection in expression.selections):
            return UNKNOWN
        if expression.is_plain:
            return select(expression.selections[0], scope)
        answer = await self._ask(expression, narrow(scope, expression.selections))
        if "error" in answer:
            raise Invalid(_explained(answer["error"], expression, scope))
        return answer["value"]

    async def close(self) -> None:
        await self._sandbox.close()

    async def _ask(self, expression: Expression, data: JsonObject | None) -> JsonObject:
        request = {
            "source": expression.checked,
            "program": expression.program,
            "variables": sorted(expression.roots),
            "data": data,
        }
        return await self._sandbox.ask(expression.source, partial(_as_line, request))
