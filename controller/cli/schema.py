"""What the API server would do to a spec: drop nulls, and refuse unknown fields and wrong types.

The models alone would let more through, such as `"5"` for a number.
"""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from controller.api.base import Json, JsonObject
from controller.api.problems import FieldPath, Invalid

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "object": ("a map", (dict,)),
    "array": ("a list", (list,)),
    "string": ("text", (str,)),
    "boolean": ("true or false", (bool,)),
    "integer": ("a whole number", (int,)),
    "number": ("a number", (int, float)),
}
TEXT_MAP: JsonObject = {"type": "object", "additionalProperties": {"type": "string"}}


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]}?" if close else ""


def _member_schema(schema: JsonObject, key: str) -> JsonObject | None:
    found: JsonObject | None = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return found


def as_stored(value: Json, schema: JsonObject | None) -> Json:
    if schema and isinstance(value, list):
        return [as_stored(each, schema.get("items")) for each in value]
    if schema and isinstance(value, dict):
        return {
            key: as_stored(member, _member_schema(schema, key))
            for key, member in value.items()
            if member is not None or _member_schema(schema, key) is None
        }
    return value


def violations(value: Json, schema: JsonObject, path: FieldPath) -> Iterator[Invalid]:
    if "type" not in schema:
        return
    wanted, types = _TYPES[schema["type"]]
    if type(value) not in types:
        hint = ""
        if schema["type"] == "string" and isinstance(value, int | float):
            hint = (
                f", but YAML reads it as {'a boolean' if isinstance(value, bool) else 'a number'}; quote it"
            )
        yield Invalid(f"must be {wanted}{hint}", path)
    elif isinstance(value, dict):
        yield from _map_violations(value, schema, path)
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from violations(each, schema["items"], (*path, index))
    elif "enum" in schema and value not in schema["enum"]:
        choices = [str(choice) for choice in schema["enum"]]
        yield Invalid(f"must be one of {', '.join(choices)}{did_you_mean(str(value), choices)}", path)
    elif "pattern" in schema and not re.search(schema["pattern"], value):
        is_duration = "(ms|s|m|h|d)" in schema["pattern"]
        reason = "be a duration such as 30s, 5m or 1h30m" if is_duration else f"match {schema['pattern']}"
        yield Invalid(f"must {reason}", path)


def _map_violations(value: JsonObject, schema: JsonObject, path: FieldPath) -> Iterator[Invalid]:
    unused = [name for name in schema.get("properties", {}) if name not in value]
    hints = []
    for key, member in value.items():
        if member_schema := _member_schema(schema, key):
            yield from violations(member, member_schema, (*path, key))
        elif "properties" in schema:
            hints.append(hint := did_you_mean(key, unused))
            known = f"; the fields here are {', '.join(schema['properties'])}"
            yield Invalid(f"unknown field{hint or known}", (*path, key))
    for name in schema.get("required", []):
        if name not in value and did_you_mean(name, [name]) not in hints:
            yield Invalid("is required", (*path, name))
