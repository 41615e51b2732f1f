"""What an expression's result may be: JSON that the API server stores unchanged, or text."""

import json
import math
from collections.abc import Mapping

from controller.api.base import Json
from controller.api.limits import MAX_NESTING, MIB
from controller.api.numbers import INT64
from controller.api.problems import Invalid

# The API server spells a smaller whole float in digits, so it comes back as an integer.
_STORED_WITH_EXPONENT = 1e21
_KINDS = (
    (type(None), "null"),
    (bool, "a boolean"),
    (int | float, "a number"),
    (str, "text"),
    (list | tuple, "a list"),
    (Mapping, "a map"),
)


def kind_of(value: object) -> str:
    return next((name for kind, name in _KINDS if isinstance(value, kind)), f"of type {type(value).__name__}")


class Allowance:
    """Counts what one rendering produces, so that it stops before it has built something huge."""

    def __init__(self, limit: int, is_stored: bool = True) -> None:
        self._limit = limit
        self.is_stored = is_stored  # if not, a whole number may be of any size
        self.spent = 0

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > self._limit:
            raise Invalid(f"the result is over the limit of {self._limit // MIB} MiB")

    def text(self, text: str) -> str:
        try:
            self.spend(len(text) if text.isascii() else len(text.encode()))
        except UnicodeEncodeError:
            raise Invalid("the text is not valid Unicode: it has half of a surrogate pair") from None
        return text


def _number(value: float) -> float:
    if not math.isfinite(value):
        raise Invalid("the result is infinite or not a number, which JSON cannot hold")
    return int(value) if value.is_integer() and int(value) in INT64 else value


def storable(value: Json, allowance: Allowance, levels: int = MAX_NESTING) -> Json:
    allowance.spend(2)
    if isinstance(value, str):
        return allowance.text(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        value = _number(value)
        if isinstance(value, float) and not 2**63 <= abs(value) < _STORED_WITH_EXPONENT:
            return value
    if isinstance(value, int | float):
        if allowance.is_stored and int(value) not in INT64:
            raise Invalid(
                "a whole number does not fit in 64 bits, so storing it would change it; "
                "make it text with string()"
            )
        return value
    if not isinstance(value, list | tuple | Mapping):
        raise Invalid(f"a value is {kind_of(value)}, which JSON cannot hold")
    if levels == 0:
        raise Invalid(f"the result is nested more than {MAX_NESTING} levels deep")
    if not isinstance(value, Mapping):
        return [storable(member, allowance, levels - 1) for member in value]
    if not all(isinstance(key, str) for key in value):
        raise Invalid("the keys of a map must be text")
    return {allowance.text(key): storable(member, allowance, levels - 1) for key, member in value.items()}


def check_joinable(value: Json) -> None:
    if not isinstance(value, str):
        raise Invalid(f"+ joins text here, and one side is {kind_of(value)}; convert with string()")


def as_text(value: Json, allowance: Allowance) -> str:
    if isinstance(value, str):
        return allowance.text(value)
    if isinstance(value, int | float):
        return allowance.text(json.dumps(_number(value) if isinstance(value, float) else value))
    hint = '; use .join(",") or pick one member' if isinstance(value, list | tuple) else ""
    raise Invalid(f"the result is {kind_of(value)}, which cannot be part of text{hint}")
