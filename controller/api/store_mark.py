"""The mark by which a Receipt or an Inbox says that a store has its records. A stored format."""

from controller.api.base import JsonObject, Stored

# Releases that know no store refuse a Receipt of this format.
COPY_FORMAT = 3


class StoreMark(Stored):
    """The store that has the records. An operator whose store is not this far waits."""

    id: str = ""
    """The id that the store gave itself when it was set up."""
    revision: int = 0
    """How far it had got."""
    is_waived: bool = False
    """Whether a person has said to go on even if the store has less."""


def mark_in(holder: JsonObject) -> StoreMark | None:
    """For the spec of a Receipt, or the status of an Inbox."""
    return StoreMark.model_validate(holder["store"], extra="ignore") if "store" in holder else None


def is_binding(mark: StoreMark | None) -> bool:
    return mark is not None and not mark.is_waived


def marked(spec: JsonObject, mark: StoreMark) -> JsonObject:
    return spec | {"format": COPY_FORMAT, "store": mark.wire()}


def unmarked(spec: JsonObject) -> JsonObject:
    if "store" not in spec:
        return spec
    rest = {name: value for name, value in spec.items() if name != "store"}
    return rest | {"format": 2 if "archives" in spec else 1}


def way_out(namespace: str) -> str:
    return (
        "Start the operator with the store that has these records. To go on without them, though what they "
        f"held may then happen again: fixpoint accept-store -n {namespace}"
    )
