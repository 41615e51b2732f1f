"""The ways a pass can be held up, sorted by who can fix them."""

from collections.abc import Sequence
from typing import TypeVar

from pydantic import ValidationError

from controller.api.base import Json, Model

M = TypeVar("M", bound=Model)

FieldPath = tuple[str | int, ...]


def dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")


class Invalid(Exception):
    """The user must edit something. `path` locates the field, in wire names."""

    def __init__(self, reason: str, path: Sequence[str | int] = ()) -> None:
        super().__init__(f"{dotted(path)}: {reason}" if path else reason)
        self.reason = reason
        self.path: FieldPath = tuple(path)

    def under(self, *parents: str | int) -> "Invalid":
        return Invalid(self.reason, (*parents, *self.path))

    @classmethod
    def first_of(cls, error: ValidationError) -> "Invalid":
        first = error.errors(include_input=False, include_url=False)[0]
        return cls(first["msg"].removeprefix("Value error, "), first["loc"])

    def naming_step(self, raw_spec: Json) -> str:
        """The message, with the step's name in place of its index."""
        match self.path:
            case ("steps", int(index), *rest):
                name = raw_spec["steps"][index].get("name", index)
                return f"step {name}: {Invalid(self.reason, rest)}"
        return str(self)


class Waiting(Exception):
    """Something is not there yet. The pass runs again at `until`, or when that thing changes."""

    def __init__(self, message: str, until: float | None = None) -> None:
        super().__init__(message)
        self.until = until


class Withheld(Waiting):
    """A plan may not ask this target, so only an apply will tell."""


class Stale(Exception):
    """What was to be written has changed or gone since it was read. Nothing was written."""


class BackendError(Exception):
    """A read or write of our own state did not succeed. A write may still have happened."""


class Forbidden(BackendError):
    """The caller may not see this."""


def parse(model: type[M], wire: Json) -> M:
    try:
        return model.model_validate(wire, by_name=False)
    except ValidationError as error:
        raise Invalid.first_of(error) from None


class at:
    """Locate any Invalid raised inside under this path. Not a generator, as each pass enters dozens."""

    def __init__(self, *path: str | int) -> None:
        self._path = path

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Invalid):
            raise error.under(*self._path) from None
