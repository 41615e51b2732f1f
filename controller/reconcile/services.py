"""What a pass is given. The operator, `plan` and the simulation each supply their own."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random, SystemRandom

from controller.actions.registry import Actions
from controller.api.dependencies import Dependencies
from controller.api.names import Owner
from controller.connections.live import LiveConnection
from controller.connections.registry import LiveConnections
from controller.expressions.templates import Templates
from controller.ports import Connections, History, Holds, Owners, RecordStore, Secrets, TemplateStore, Turns
from controller.state.holders import Holders
from controller.state.lanes import Lanes
from controller.state.listings import Listings
from controller.state.recent_reads import RecentReads
from controller.state.recent_secrets import RecentValues
from controller.state.stopwatch import Stopwatch


class Observer:
    """Hears what happens, for metrics."""

    def call(self, owner: Owner, action: str, guard: str, outcome: str, seconds: float) -> None: ...

    def duplicate_suppressed(self, owner: Owner, guard: str) -> None: ...

    def drift_repaired(self, owner: Owner) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Services:
    receipts: RecordStore
    owners: Owners
    secrets: Secrets
    connections: Connections
    template_store: TemplateStore
    holds: Holds
    history: History
    turns: Turns
    templates: Templates
    live_connections: LiveConnections
    dependencies: Dependencies
    actions: Actions
    observer: Observer = field(default_factory=Observer)
    listings: Listings = field(default_factory=Listings)
    holders: Holders = field(default_factory=Holders)
    lanes: Lanes = field(default_factory=Lanes)
    recent_secrets: RecentValues = field(default_factory=RecentValues)
    recent_reads: RecentReads = field(default_factory=RecentReads)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    key_scope: str = ""
    shows_success: bool = True  # false for rows, of which one that has succeeded keeps no status
    may_start: Callable[[], bool] = lambda: True  # false while draining
    may_send: Callable[[], bool] = lambda: True  # false without the Lease
    # Whether the last leader stepped down by itself, and so may yet record the answers to its calls.
    was_handed_over: Callable[[], bool] = lambda: False
    check_read: Callable[[LiveConnection], None] = lambda connection: None  # raises Withheld
    clock: Callable[[], float] = time.time
    random: Random = field(default_factory=SystemRandom)

    def new_id(self) -> str:
        return self.random.randbytes(8).hex()
