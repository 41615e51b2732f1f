"""Runs a command's work against the cluster that kubectl would use."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from controller.cli.failure import Failure
from controller.cluster.client import ClusterError

if TYPE_CHECKING:
    from controller.cluster.kubernetes_client import KubernetesCluster

T = TypeVar("T")


def in_cluster(
    context: str | None, namespace: str | None, work: Callable[["KubernetesCluster", str], Awaitable[T]]
) -> T:
    """`work` is given the cluster and the namespace: the one asked for, or else the context's."""
    from controller.cluster.kubernetes_client import KubernetesCluster  # slow, and --help needs none

    async def connected() -> T:
        async with await KubernetesCluster.connect(context) as cluster:
            return await work(cluster, namespace or cluster.credentials.namespace)

    try:
        return asyncio.run(connected())
    except ClusterError as error:
        raise Failure(str(error)) from None
