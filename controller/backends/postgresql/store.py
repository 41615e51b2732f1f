"""The store's parts, and the services of a pass with its ports on them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from controller.backends.kubernetes.services import ClusterServices
from controller.backends.postgresql.claimed import Claims, RowOwners, RowReceipts
from controller.backends.postgresql.database import Database
from controller.backends.postgresql.history import StoreHistory
from controller.backends.postgresql.receipts import StoredReceipts
from controller.backends.postgresql.records import Records
from controller.backends.postgresql.stacks import StoredStacks
from controller.backends.postgresql.turns import StoredTurns
from controller.state.holders import Holders


class Store:
    def __init__(self, database: Database, services: ClusterServices, namespaces: Sequence[str] = ()) -> None:
        self.database = database
        self.records = records = Records(database, namespaces)
        self.claims = Claims(records)
        self.history = StoreHistory(database, services.cluster_history)
        self.for_objects = replace(
            services,
            receipts=StoredReceipts(records, services.cluster_receipts, services.owners, self.history),
            history=self.history,
            turns=StoredTurns(records, records.read),
        )
        self._namespaces = namespaces

    def for_rows(self, may_start: Callable[[], bool]) -> ClusterServices:
        """These need no Lease, and no watch of the leader's."""
        objects, holders = self.for_objects, Holders()
        return replace(
            objects,
            owners=RowOwners(self.claims, objects.owners),
            receipts=RowReceipts(self.claims, objects.receipts),
            turns=StoredTurns(self.records, self.claims.row_of),
            dependencies=self.claims,
            holders=holders,
            listings=StoredStacks(self.records, holders, self._namespaces),
            shows_success=False,
            may_start=may_start,
            may_send=lambda: True,
            was_handed_over=lambda: False,
        )

    async def tell_leader_of_holders(self) -> None:
        """On a new cluster, a Stack holds its things before it has a copy for the watch to show."""
        await StoredStacks(self.records, self.for_objects.holders).complete("Receipt")
