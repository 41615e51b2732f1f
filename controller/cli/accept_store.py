"""`fixpoint accept-store`."""

import sys

import click

from controller.api.store_mark import is_binding, mark_in
from controller.cli.options import NamespaceType, context_option
from controller.cli.session import in_cluster
from controller.cli.terminal import say
from controller.cluster.client import MERGE_PATCH, OPERATOR, Cluster, path_of
from controller.cluster.listing import name_of
from controller.cluster.objects import each_in


@click.command("accept-store")
@click.option("-n", "--namespace", type=NamespaceType(), help="Only this namespace. Default: every one.")
@context_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Only a terminal is ever asked.")
def accept_store(namespace: str | None, context: str | None, yes: bool) -> None:
    """Go on with the store that the operator has now, or with none, though it lacks records.

    Stacks and Operations go on from their Receipts in the cluster. An Inbox's keys that the store lacks are
    forgotten, so a message that comes again runs AGAIN, and one that had not run is lost.
    """
    if not yes and sys.stdin.isatty():
        click.confirm("Inboxes will forget the keys that the operator's store lacks. Go on?", abort=True)
    in_cluster(context, namespace, lambda cluster, _: _waive_marks(cluster, namespace))


async def _waive_marks(cluster: Cluster, namespace: str | None) -> None:
    async def waive(path: str, holder: str) -> None:
        patch = {holder: {"store": {"isWaived": True}}}
        await cluster.request(OPERATOR, "PATCH", path, body=patch, content_type=MERGE_PATCH)

    receipts = inboxes = 0
    async for body in each_in(cluster, path_of("Receipt", namespace)):
        if is_binding(mark_in(body["spec"])) and not body["spec"].get("isPage"):
            await waive(path_of("Receipt", *name_of(body)), "spec")
            receipts += 1
    # After the Receipts, so that an Inbox is marked again only once their keys have moved in.
    async for body in each_in(cluster, path_of("Inbox", namespace)):
        await waive(f"{path_of('Inbox', *name_of(body))}/status", "status")
        inboxes += 1
    say(f"Nothing waits for a missing store any more. Receipts changed: {receipts:,}. Inboxes: {inboxes:,}.")
