"""The `fixpoint` command. Each subcommand lives in the module of its name, and loads only when used."""

import importlib
from difflib import get_close_matches

import click

COMMANDS = (
    "run",
    "manifests",
    "validate",
    "plan",
    "describe",
    "wait",
    "inbox",
    "reconcile",
    "resolve",
    "approve",
    "forget",
    "move-receipt",
    "init",
    "accept-store",
    "completion",
)


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            name = cmd_name.replace("-", "_")
            command: click.Command = getattr(importlib.import_module(f"controller.cli.{name}"), name)
            return command
        if not ctx.resilient_parsing and (close := get_close_matches(cmd_name, COMMANDS, n=1)):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
        return None


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="fixpoint", message="fixpoint %(version)s")
def main() -> None:
    """A Kubernetes operator that makes side effects idempotent."""
