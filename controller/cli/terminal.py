"""Printing. Text from a cluster or a target is never read as markup or as an escape sequence."""

import json
import sys

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from controller.api.base import Json
from controller.runtime.logs import printable

_COLOURS = {
    **dict.fromkeys(["Ready", "Succeeded", "Done"], "green"),
    **dict.fromkeys(["Running", "Started", "Undoing", "Deleting"], "cyan"),
    **dict.fromkeys(["Failed", "Conflict", "Invalid", "DeadLetter", "Stalled"], "red"),
    "InDoubt": "yellow",
}


def console() -> Console:
    # In a pipe nothing is wrapped, so that a command in a message can be copied or grepped whole.
    return Console(width=None if sys.stdout.isatty() else 10_000, markup=False, emoji=False, highlight=False)


def text(value: object, style: str = "") -> Text:
    return Text("" if value is None else printable(str(value)), style)


def state_text(state: str) -> Text:
    return text(state, _COLOURS.get(state, "dim"))


def table_of(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def say(line: str) -> None:
    click.echo(printable(line))


def confirm(question: str) -> bool:
    """False if there is no terminal to ask. A no ends the command."""
    return sys.stdin.isatty() and click.confirm(printable(question), abort=True)


def print_json(value: Json, *, one_line: bool = False) -> None:
    click.echo(json.dumps(value, indent=None if one_line else 2))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
