"""The part of `fixpoint describe` that shows what `ensure` steps have changed."""

from collections.abc import Iterator

from rich.console import RenderableType

from controller.api.base import JsonObject, timestamp
from controller.api.changes import Cause
from controller.api.names import step_label
from controller.api.receipt import ReceiptSpec
from controller.cli.terminal import count, table_of, text

_MOST_SHOWN = 50
_WORDS: dict[Cause, str] = {
    "created": "created",
    "remade": "created again",
    "adopted": "adopted",
    "edit": "updated after an edit",
    "secret": "updated for a new secret",
    "drift": "drift repaired",
    "mismatch": "updated to match",
    "rotated": "rotated",
    "deleted": "deleted",
    "retired": "the old one deleted",
}


def changes_in(journal: ReceiptSpec | None) -> list[JsonObject]:
    """The oldest first."""
    found = [(change, record) for record in (journal.records if journal else ()) for change in record.changes]
    return [
        {"step": record.step, "item": record.item, **change.model_dump(), "at": timestamp(change.at)}
        for change, record in sorted(found, key=lambda each: each[0].at)
    ]


def render_changes(changes: list[JsonObject]) -> Iterator[RenderableType]:
    if not changes:
        return
    table = table_of("WHEN", "STEP", "CHANGE", "FIELDS")
    for change in changes[-_MOST_SHOWN:]:
        more = f" and {change['more']} more" if change["more"] else ""
        table.add_row(
            change["at"],
            text(step_label(change["step"], change["item"])),
            text(_WORDS[change["why"]], "yellow" if change["why"] == "drift" else ""),
            text(", ".join(change["fields"]) + more),
        )
    yield from ("", text("Changes", "bold"), table)
    if (hidden := len(changes) - _MOST_SHOWN) > 0:
        yield text(f"-o json has {count(hidden, 'earlier change')} too.", "dim")
