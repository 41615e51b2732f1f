"""How a declared value is written to a column of each type, and compared with what is there.

The database compares wherever it can, after giving the value the form that storing it would.
"""

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.elements import Grouping
from sqlalchemy.types import NullType, UserDefinedType

from controller.api.base import Json
from controller.api.canonical import plain_text, same
from controller.api.problems import Invalid
from controller.connections.sql.quoting import array_of, json_text

Expression = sa.ColumnElement[Any]

_BOOLEANS = {"true": 1, "false": 0}


class _Named(UserDefinedType[Any]):
    """A type as the database's catalog spells it."""

    cache_ok = True

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def get_col_spec(self, **_: Any) -> str:
        return self.spelling.replace("%", "%%")


def _bound(value: Any) -> Expression:
    # With no type of its own, it takes the column's.
    return sa.type_coerce(sa.bindparam(None, value), NullType())


def _cast(value: Expression, spelling: str) -> Expression:
    return sa.cast(value, _Named(spelling))


def _text(value: Json) -> str:
    return json_text(value) if isinstance(value, dict | list) else plain_text(value)


def _document(value: Json) -> Json:
    """A string that holds a JSON object or array is that document, as it would be in an INSERT."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _same_document(declared: Json, observed: Any) -> bool:
    try:
        return same(_document(declared), json.loads(observed))
    except (ValueError, TypeError, RecursionError):
        return False


def _moment(value: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(value)
    except (ValueError, TypeError):
        return None


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


@dataclass(frozen=True)
class Column(ABC):
    name: str
    type: str

    def written(self, value: Json) -> Expression:
        return sa.null() if value is None else self._written(value)

    def finds(self, column: Expression, value: Json) -> Expression:
        """Equality as the unique index has it."""
        return column == self._stored(value)

    def holds(self, column: Expression, value: Json) -> Expression:
        return column.is_(None) if value is None else self._holds(column, value)

    def is_another_spelling(self, declared: Json, observed: Any) -> bool:
        """For types that the database keeps as text, and so compares too strictly."""
        return isinstance(declared, dict | list) and _same_document(declared, observed)

    @abstractmethod
    def _written(self, value: Json) -> Expression: ...

    def _stored(self, value: Json) -> Expression:
        return self._written(value)

    @abstractmethod
    def _holds(self, column: Expression, value: Json) -> Expression: ...


@dataclass(frozen=True)
class PostgresqlColumn(Column):
    base_type: str
    category: str

    def _written(self, value: Json) -> Expression:
        if self.base_type in ("json", "jsonb"):
            return _bound(json_text(_document(value)))
        if self.category == "A" and isinstance(value, list):
            return _bound(array_of(value))
        if self.base_type == "timestamp" and (moment := _moment(value)):
            return _bound(_in_utc(moment).isoformat())  # the server would ignore the offset
        return _bound(_text(value))

    def _stored(self, value: Json) -> Expression:
        # A cast rounds as storing does, but it also cuts short a string that storing refuses.
        return self._written(value) if self.category == "S" else _cast(self._written(value), self.type)

    def _holds(self, column: Expression, value: Json) -> Expression:
        if self.category == "S":
            return self.finds(column, value)
        # Every type converts to jsonb, while json, xml and point have no equality of their own.
        return sa.func.to_jsonb(column) == sa.func.to_jsonb(self._stored(value))


class MysqlColumn(Column):
    _NUMBERS = frozenset(
        ("tinyint", "smallint", "mediumint", "int", "bigint", "bit", "year", "decimal", "float", "double")
    )

    @property
    def _kind(self) -> str:
        return self.type.partition("(")[0].partition(" ")[0].lower()

    @property
    def _size(self) -> str:
        """Such as `(10,2)`."""
        return self.type.partition(" ")[0][len(self._kind) :]

    def _written(self, value: Json) -> Expression:
        if self._kind in self._NUMBERS:
            return _bound(self._number(value))
        if self._kind == "json":
            return _bound(json_text(_document(value)))
        if self._kind in ("datetime", "timestamp") and (moment := _moment(value)):
            text = _bound(_in_utc(moment).isoformat(" "))
            is_instant = self._kind == "timestamp" and moment.tzinfo
            return sa.func.convert_tz(text, "+00:00", sa.text("@@time_zone")) if is_instant else text
        if self._kind == "set" and isinstance(value, list):
            return _bound(",".join(map(_text, value)))
        return _bound(_text(value).rstrip(" ") if self._kind == "char" else _text(value))

    def _number(self, value: Json) -> Decimal:
        # MySQL would compare any other text as 0, and so find another row.
        with suppress(InvalidOperation):
            number = Decimal(_BOOLEANS.get(_text(value).lower(), _text(value)))
            if number.is_finite() and abs(number.adjusted()) < 400:
                return number
        raise Invalid(f"the column {self.name} is {self._kind}, so its value must be a number or a boolean")

    def _stored(self, value: Json) -> Expression:
        spelling = {
            "decimal": f"DECIMAL{self._size}",
            "float": "FLOAT",
            "datetime": f"DATETIME{self._size}",
            "timestamp": f"DATETIME{self._size}",
            "date": "DATE",
            "time": f"TIME{self._size}",
        }.get(self._kind)
        written = self._written(value)
        # Not sa.cast, which leaves out a cast to a type that it does not know MySQL has.
        return sa.Function("CAST", written.op("AS")(sa.literal_column(spelling))) if spelling else written

    def _holds(self, column: Expression, value: Json) -> Expression:
        if self._kind == "json":
            return sa.false()  # `is_another_spelling` decides
        if not self._kind.endswith(("char", "text")):
            return self.finds(column, value)
        # Most collations ignore case, accents and trailing spaces.
        in_utf8 = sa.Function[Any]("CONVERT", column.op("USING")(sa.literal_column("utf8mb4")))
        return sa.func.hex(in_utf8) == sa.func.hex(self._written(value))

    def is_another_spelling(self, declared: Json, observed: Any) -> bool:
        if self._kind == "set" and isinstance(observed, str) and declared is not None:
            members = map(_text, declared) if isinstance(declared, list) else _text(declared).split(",")
            return set(members) - {""} == set(observed.split(",")) - {""}
        if self._kind == "json" and declared is not None:
            return _same_document(declared, observed)
        return super().is_another_spelling(declared, observed)


class SqliteColumn(Column):
    def _written(self, value: Json) -> Expression:
        if "json" in self.type:
            return _bound(json_text(_document(value)))
        if isinstance(value, dict | list) or any(word in self.type for word in ("char", "clob", "text")):
            return _bound(_text(value))
        is_boolean = isinstance(value, str) and ("bool" in self.type or "int" in self.type)
        return _bound(_BOOLEANS.get(value.lower(), value) if is_boolean else value)

    def finds(self, column: Expression, value: Json) -> Expression:
        if self.type in ("", "any", "blob"):
            # Such a column keeps 1 and '1' apart, and a recorded key does not.
            return sa.or_(column == self._written(value), sa.cast(column, sa.Text) == _text(value))
        return super().finds(column, value)

    def _holds(self, column: Expression, value: Json) -> Expression:
        return self.finds(Grouping(sa.collate(column, "BINARY")), value)

    def is_another_spelling(self, declared: Json, observed: Any) -> bool:
        if "date" in self.type or "time" in self.type:
            ours, theirs = _moment(declared), _moment(observed)
            return ours is not None and theirs is not None and _in_utc(ours) == _in_utc(theirs)
        if "json" in self.type and declared is not None:
            return _same_document(declared, observed)
        return super().is_another_spelling(declared, observed)
