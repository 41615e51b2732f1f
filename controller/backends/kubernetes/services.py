"""The services of a pass, with every port on one cluster."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random, SystemRandom
from typing import Any

from controller.actions.registry import Actions
from controller.api.dependencies import Dependencies
from controller.backends.kubernetes.connections import ClusterConnections
from controller.backends.kubernetes.history import ClusterHistory
from controller.backends.kubernetes.holds import ClusterHolds
from controller.backends.kubernetes.owners import ClusterOwners
from controller.backends.kubernetes.receipts import ClusterReceipts, OwnReceipts
from controller.backends.kubernetes.secrets import ClusterSecrets
from controller.backends.kubernetes.shared_reads import SharedReads
from controller.backends.kubernetes.templates import ClusterTemplates
from controller.cluster.client import Cluster
from controller.connections.registry import LiveConnections
from controller.expressions.templates import Templates
from controller.reconcile.services import Services
from controller.state.lanes import Lanes, WatchedTurns
from controller.state.listings import Listings


@dataclass(frozen=True, kw_only=True)
class ClusterServices(Services):
    cluster: Cluster
    shared_reads: SharedReads
    cluster_receipts: ClusterReceipts  # also reads the copies of a store's records
    cluster_history: ClusterHistory

    @classmethod
    def on(
        cls,
        cluster: Cluster,
        templates: Templates,
        live_connections: LiveConnections,
        dependencies: Dependencies,
        clock: Callable[[], float] = time.time,
        random: Random | None = None,
        is_read_only: bool = False,
        namespaces: Sequence[str] = (),
        **others: Any,
    ) -> "ClusterServices":
        random = random or SystemRandom()
        reads, owners = SharedReads(cluster), ClusterOwners(cluster, clock)

        def new_id() -> str:
            return random.randbytes(12).hex()

        receipts, lanes, listings = ClusterReceipts(cluster, new_id), Lanes(), Listings(namespaces)
        history = ClusterHistory(cluster, reads, clock, may_write=not is_read_only)
        template_store = ClusterTemplates(reads)
        return cls(
            cluster=cluster,
            shared_reads=reads,
            cluster_receipts=receipts,
            cluster_history=history,
            receipts=receipts if is_read_only else OwnReceipts(cluster, new_id),
            owners=owners,
            secrets=ClusterSecrets(cluster, reads),
            connections=ClusterConnections(reads),
            template_store=template_store,
            holds=ClusterHolds(cluster, receipts, owners, template_store, namespaces),
            listings=listings,
            lanes=lanes,
            turns=WatchedTurns(lanes, listings),
            history=history,
            actions=Actions(cluster),
            templates=templates,
            live_connections=live_connections,
            dependencies=dependencies,
            clock=clock,
            random=random,
            **others,
        )
