"""Keeps a Stack and the Connections it needs from going while there is something to delete."""

from collections.abc import Iterable

from controller.cluster.client import Cluster, path_of
from controller.cluster.objects import Object, Stale, each_in
from controller.reconcile.journal import needs_label
from controller.reconcile.visit import Visit


async def hold_connections(visit: Visit) -> None:
    for name in sorted(visit.journal.needed_connections):
        connection = await visit.access.connection(name)
        while connection:
            try:
                await connection.mark(held=True)
                break
            except Stale:
                # Most likely another Stack has just done the same.
                visit.access.forget_reads()
                connection = await visit.access.connection(name)


async def release_connections(cluster: Cluster, namespace: str, names: Iterable[str]) -> None:
    for name in sorted(names):
        await release_connection(cluster, namespace, name)


async def release_connection(cluster: Cluster, namespace: str, name: str) -> bool:
    """False while some Stack still needs it."""
    connection = await Object.read(cluster, "Connection", namespace, name)
    if connection is None or not connection.is_held:
        return True
    if await _is_needed(cluster, namespace, name):
        return False
    try:
        await connection.mark(held=False)
    except Stale:
        return False
    return True


async def _is_needed(cluster: Cluster, namespace: str, name: str) -> bool:
    async for receipt in each_in(cluster, path_of("Receipt", namespace), needs_label(name), page=1):
        # A Stack whose finalizer was removed by hand leaves a Receipt that will never delete anything.
        if await Object.read(cluster, "Stack", namespace, receipt["spec"]["owner"]["name"]):
            return True
    return False
