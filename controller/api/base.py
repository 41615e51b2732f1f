"""The base model and the scalar types that every kind shares."""

import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]


class Model(BaseModel):
    """Frozen, camelCase on the wire, and closed to unknown fields."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    # Rules for the CRD, as (CEL rule, message).
    schema_rules: ClassVar[tuple[tuple[str, str], ...]] = ()
    # For a spec: rules in which `self` is the whole object, so that they see its status too.
    object_rules: ClassVar[tuple[tuple[str, str], ...]] = ()

    def wire(self) -> JsonObject:
        """Only the fields that were set, so that a default added later changes no hash."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Stored(Model):
    """Part of a stored format, which leaves out what has its default."""

    def wire(self) -> JsonObject:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class Choice(Model):
    """A model with fields that exclude each other, given by their wire names. The CRDs get the same rules."""

    exactly_one: ClassVar[tuple[str, ...]] = ()
    at_most_one: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="after")
    def _check_alternatives(self) -> Self:
        if self.exactly_one and self._count(self.exactly_one) != 1:
            raise ValueError(f"set exactly one of {', '.join(self.exactly_one)}")
        if self.at_most_one and self._count(self.at_most_one) > 1:
            raise ValueError(f"set at most one of {', '.join(self.at_most_one)}")
        return self

    def _count(self, wire_names: tuple[str, ...]) -> int:
        names, values = _names_by_wire_name(type(self)), vars(self)
        return sum([values[names[name]] is not None for name in wire_names])

    def chosen(self) -> tuple[str, Any]:
        """The wire name and value of the one alternative that is set."""
        names, values = _names_by_wire_name(type(self)), vars(self)
        for name in self.exactly_one:
            if (value := values[names[name]]) is not None:
                return name, value
        raise AssertionError("validation sees to it that one is set")


@cache
def _names_by_wire_name(model: type[Model]) -> dict[str, str]:
    return {field.alias or name: name for name, field in model.model_fields.items()}


_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"([0-9]{1,6}(?:\.[0-9]{1,3})?)(ms|s|m|h|d)"


@lru_cache(maxsize=256)
def seconds(duration: str) -> float:
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_DURATION_PART, duration))


def _positive(duration: str) -> str:
    if seconds(duration) <= 0:
        raise ValueError("must be longer than zero")
    return duration


Duration = Annotated[str, StringConstraints(pattern=f"^({_DURATION_PART})+$", max_length=32)]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
StepName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][-A-Za-z0-9_]*$", max_length=63)]
NamespaceName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]
ObjectName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]


@lru_cache(maxsize=1024)  # a Receipt is written several times with the same moments
def timestamp(moment: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def moment_of(value: str | float) -> float:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value


# Seconds since the epoch in code, RFC 3339 on the wire.
Moment = Annotated[
    float,
    BeforeValidator(moment_of),
    PlainSerializer(lambda moment: timestamp(moment, "microseconds"), return_type=str),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
