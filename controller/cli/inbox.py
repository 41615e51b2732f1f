"""`fixpoint inbox get`."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import click
from rich.console import Group, RenderableType
from rich.text import Text

from controller.api.base import JsonObject
from controller.api.inbox import InboxSpec
from controller.api.names import lender_in
from controller.api.object_view import ObjectView
from controller.api.problems import Invalid
from controller.api.secret import check_name
from controller.api.store_mark import is_binding, mark_in
from controller.backends.kubernetes.receipts import ClusterReceipts
from controller.cli.asking import ask_operator
from controller.cli.describe import render_outputs
from controller.cli.failure import Declined, Failure, TimedOut
from controller.cli.fates import Fate, fate_of
from controller.cli.options import context_option, namespace_option, output_option
from controller.cli.session import in_cluster
from controller.cli.subject import names_of, state_line
from controller.cli.terminal import compact, console, count, print_json, state_text, text
from controller.cluster.client import OPERATOR, Cluster, Denied, path_of
from controller.inbox.lookup import Findings, Lookup
from controller.inbox.questions import Question
from controller.inbox.typed_key import read_key
from controller.runtime.logs import printable

_NO_RECORD = 4
_EXIT_CODES = {
    **dict.fromkeys([Fate.SUCCEEDED, Fate.SKIPPED], 0),
    **dict.fromkeys([Fate.RUNNING, Fate.WAITING], TimedOut.exit_code),
    **dict.fromkeys([Fate.REPLAYED, Fate.UNKNOWN], _NO_RECORD),
}


@click.group()
def inbox() -> None:
    """Look into an Inbox."""


def _complete_name(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    with suppress(Failure):
        names = in_cluster(
            ctx.params.get("context"),
            ctx.params.get("namespace"),
            lambda cluster, namespace: names_of(cluster, "Inbox", namespace),
        )
        return [name for name in names if name.startswith(incomplete)]
    return []


@inbox.command()
@click.argument("name", shell_complete=_complete_name)
@click.argument("key")
@click.option("--source", metavar="URI", help="For a CloudEvent: its source. KEY is then its id.")
@click.option("--show", is_flag=True, help="With a store: make an Operation of its row, for other commands.")
@namespace_option
@context_option
@output_option
def get(
    name: str,
    key: str,
    source: str | None,
    show: bool,
    namespace: str | None,
    context: str | None,
    output: str,
) -> None:
    """Tell what became of a key.

    KEY is the value of the Inbox's `key`, or else the source's own id: an Idempotency-Key, an event's or
    message's id, a row's id, or a tick's time. Put -- before one that starts with a dash.

    Exits 0 if it succeeded or was skipped, 1 if it needs a person, 2 on an error, 3 if it is still under way,
    and 4 if there is no record of it.
    """
    if not key:
        raise click.UsageError("KEY is empty")
    try:
        check_name("Inbox", name)
        report = in_cluster(context, namespace, partial(_report, name, key, source, show))
    except Invalid as error:
        raise Failure(printable(str(error))) from None
    if output == "json":
        print_json(report)
    else:
        console().print(Group(*_render(report)))
    raise SystemExit(_EXIT_CODES.get(report["state"], Declined.exit_code))


async def _report(
    name: str, typed: str, source: str | None, show: bool, cluster: Cluster, namespace: str
) -> JsonObject:
    try:
        body = await cluster.get(OPERATOR, path_of("Inbox", namespace, name))
        declared = body["spec"] if body else {}  # its keys outlive it
        key, receipts = read_key(declared, typed, source), ClusterReceipts(cluster, secrets.token_hex)
        lookup = Lookup(cluster, receipts, namespace, name, lender_in(declared, namespace))
        if body and is_binding(mark_in(ObjectView(body).status)):
            question = Question(key=key.text, source=source, show=show)
            found, messages = Findings(), await ask_operator(cluster, body, question)
        else:
            found, messages = await lookup.find(key), []
        for trace in found.traces:
            if not (trace.operation or trace.receipt):
                raise _hidden(
                    f"the key has been seen, but operation/{trace.owner.name} has gone", trace.owner.home
                )
            messages.append(
                fate_of(trace, await lookup.ahead_of(trace.operation) if trace.operation else None)
            )
    except Denied as error:
        raise Failure(
            f"{error.message}. This command needs get on Inboxes, and get and list on Operations and "
            f"Receipts, in namespace {namespace}. The ClusterRole fixpoint-view has them"
        ) from None
    if not messages and body is None:
        raise Failure(f"there is no inbox/{name} in namespace {namespace}, and no record of this key")
    if not messages and found.unsearched and key.needs_search:
        raise _hidden("no Operation has this id", found.unsearched)
    return {
        "inbox": name,
        "namespace": namespace,
        "key": key.text,
        "state": min((each["state"] for each in messages), key=list(Fate).index, default=Fate.UNKNOWN),
        "notes": [] if messages or body is None else list(_why_unknown(body, found.unsearched)),
        "messages": messages,
    }


def _hidden(known: str, lender: str) -> Failure:
    return Failure(
        f"{known}. The Receipts are in namespace {lender}, with the Inbox's Template, and you may not read "
        "them. Ask someone who may get and list Receipts there to run this command"
    )


def _why_unknown(body: JsonObject, unsearched: str | None) -> Iterator[str]:
    declared, status = body["spec"], body.get("status") or {}
    retention = declared.get("retention", InboxSpec.model_fields["retention"].default)
    yield (
        "It was never seen, or it has expired: the two cannot be told apart. A key is remembered for "
        f"{retention} (retention) after its Operation has ended and gone."
    )
    if "key" in declared:
        yield f"The key of this Inbox is {declared['key']}."
    if "when" in declared:
        yield "A message that `when` dropped leaves no record either."
    if "nextTick" in status:
        yield f"The next tick is {status['nextTick']}."
    if unsearched:
        yield (
            f"You may not list the Receipts in namespace {unsearched}. So once its Operation has gone, a "
            "dead letter is not found, nor is a CloudEvent without --source."
        )


def _render(report: JsonObject) -> Iterator[RenderableType]:
    title = f"Key {compact(report['key'])} of Inbox {report['namespace']}/{report['inbox']}  "
    yield Text.assemble(text(title, "bold"), state_text(report["state"]))
    yield from map(text, report["notes"])
    for message in report["messages"]:
        yield from ("", *_render_message(message))


def _render_message(message: JsonObject) -> Iterator[RenderableType]:
    flaw = f" ({message['deadLetter']})" if message["state"] is Fate.DEAD_LETTER else ""
    yield Text.assemble(text(f"operation/{message['operation']}  "), state_text(message["state"]), text(flaw))
    if message["message"]:
        yield text(message["message"])
    yield from (text(each) for each in message["resolve"] if each not in (message["message"] or ""))
    if behind := message["behind"]:
        yield text(f"It is behind {count(behind['count'], 'message')} in its lane. The one whose turn it is:")
        yield text(state_line(f"  key {compact(behind['id'])}, operation/{behind['operation']}", behind))
    if message["endedAt"]:
        yield text(f"It ended at {message['endedAt']}.")
    if message.get("isRow"):
        yield text("It is a row in the store. For describe, resolve or forget, run this again with --show.")
    elif not message["exists"]:
        yield text("The Operation has gone. This is from its Receipt.")
    if message["keptUntil"]:
        yield text(f"It is remembered until {message['keptUntil']}.")
    yield from render_outputs(message["outputs"])
