"""JSON on its way into CEL and out again, in the child process. Nothing is changed silently.

CEL has no whole number beyond 64 bits, so it is given the digits as bytes. Those equal only the same number,
`string()` spells them exactly, arithmetic fails, and in a result they are the number again.
"""

import json
from datetime import datetime, timedelta
from typing import Any

from controller.api.numbers import INT64, finite

_CEL_INTEGERS = range(-(2**63), 2**64)


class Converter:
    """For one evaluation at a time."""

    def __init__(self) -> None:
        self.huge: set[bytes] = set()
        self._id: object = None

    def start(self, variables: dict[str, Any]) -> None:
        self.huge.clear()
        self._id = variables.get("id")
        self._into_cel(variables)

    def _into_cel(self, value: Any) -> Any:
        """In place, as the data may be large."""
        if isinstance(value, str):
            if "\0" in value:
                raise ValueError("its data has text with a NUL character, which only a plain path can read")
            if not value.isascii():
                value.encode()
        elif isinstance(value, dict):
            for key, member in value.items():
                value[self._into_cel(key)] = self._into_cel(member)
        elif isinstance(value, list):
            value[:] = map(self._into_cel, value)
        elif isinstance(value, int) and value not in INT64:
            # Such an id is stored as text, and a search for it must find the thing, or it is made again.
            if str(value) == self._id:
                return self._id
            if value not in _CEL_INTEGERS:
                self.huge.add(digits := str(value).encode())
                return digits
        return value

    def out_of_cel(self, value: Any) -> Any:
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                raise ValueError("the keys of a map must be text")
            return {key: self.out_of_cel(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.out_of_cel(member) for member in value]
        if isinstance(value, bytes | bytearray):
            if bytes(value) not in self.huge:
                raise ValueError("the result has bytes; use string() or base64.encode()")
            return int(value)
        if isinstance(value, datetime | timedelta):
            raise ValueError("the result has a timestamp or a duration; use string() or int()")
        if not isinstance(value, str | int | float | None):
            raise ValueError("the result is not something that JSON can hold")
        # The API server stores 2.0 as 2, so the two must be spelled alike.
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value

    def encode(self, value: Any) -> str:
        """Fingerprints cover this spelling, so it never changes."""
        return json.dumps(self.out_of_cel(value), sort_keys=True, separators=(",", ":"), allow_nan=False)

    def decode(self, text: str) -> Any:
        try:
            value = json.loads(text, parse_float=finite, parse_constant=finite)
        except ValueError as error:
            raise ValueError(f"the text is not valid JSON: {error}") from None
        return self._into_cel(value)
