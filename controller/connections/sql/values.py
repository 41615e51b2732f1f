"""Rows as JSON. A value that JSON could only approximate becomes text."""

import base64
import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from controller.api.base import Json
from controller.api.limits import MAX_NESTING
from controller.api.numbers import INT64
from controller.connections.sql.errors import DatabaseError, Fault


def to_json(value: Any, depth: int = 0) -> Json:
    if depth > MAX_NESTING:
        raise DatabaseError(Fault.OVERSIZED, f"a value in the result nests deeper than {MAX_NESTING} levels")
    match value:
        case None | bool() | str():
            return value
        case int():
            return value if value in INT64 else str(value)
        case float():
            return value if math.isfinite(value) else str(Decimal(value))
        case Decimal():
            return _number(value)
        case bytes() | memoryview():
            return base64.b64encode(value).decode()
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        case date() | time():
            return value.isoformat()
        case timedelta():
            return _clock_time(value)
        case list() | tuple():
            return [to_json(member, depth + 1) for member in value]
        case dict():
            return {key: to_json(member, depth + 1) for key, member in value.items()}
    return str(value)


def _number(value: Decimal) -> Json:
    if value.is_finite() and value == value.to_integral_value():
        return int(value) if INT64.start <= value < INT64.stop else f"{value:f}"
    is_exact = value.is_finite() and Decimal(repr(float(value))) == value
    return float(value) if is_exact else f"{value:f}"


def _clock_time(span: timedelta) -> str:
    """MySQL's TIME, which may be negative or longer than a day."""
    hours, rest = divmod(abs(span), timedelta(hours=1))
    minutes_and_seconds = (datetime.min + rest).time().isoformat()[2:]
    return f"{'-' if span < timedelta(0) else ''}{hours:02}{minutes_and_seconds}"
