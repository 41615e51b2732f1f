"""The leader's watches: our own kinds through kopf, and the metadata of those that they use or hold."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from controller.api.base import JsonObject
from controller.cluster.client import OPERATOR, path_of
from controller.cluster.kubernetes_client import KubernetesCluster
from controller.cluster.listing import Listing
from controller.cluster.subscriptions import EventType, Scope, Subscription
from controller.cluster.tasks import run_together
from controller.cluster.watch_health import watch_name
from controller.runtime.kopf_operator import KopfOperator

Notice = Callable[[str, EventType, JsonObject], None]
Listed = Callable[[str, Scope, float], None]

KINDS = ("Connection", "Template", "Receipt", "Stack", "Operation")
BUILT_IN_KINDS = ("Secret", "ConfigMap", "Role", "RoleBinding")
_METADATA_ONLY = ("Connection", "Template")


def _pass_on(notice: Notice, kind: str, body: JsonObject, deleted: bool) -> None:
    notice(kind, "DELETED" if deleted else "MODIFIED", body)


class Watches:
    def __init__(
        self,
        cluster: KubernetesCluster,
        reclaim_signals: Callable[[], None],
        namespaces: Sequence[str],
        notice: Notice,
        listed: Listed,
    ) -> None:
        scopes: Sequence[Scope] = namespaces or [None]
        subscriptions = [
            Subscription(kind, partial(_Relay, notice, listed, kind), metadata_only=kind in _METADATA_ONLY)
            for kind in KINDS
        ]
        self._kopf = KopfOperator(
            cluster.credentials, cluster.watch_health, reclaim_signals, scopes, subscriptions
        )
        self._built_in = [
            Listing(
                cluster,
                OPERATOR,
                path_of(kind, scope),
                seen=partial(_pass_on, notice, kind),
                listed=lambda _: None,
                metadata_only=True,
                name=watch_name(kind, scope),
            )
            for kind in BUILT_IN_KINDS
            for scope in scopes
        ]

    @property
    def established(self) -> bool:
        return self._kopf.established and all(listing.established for listing in self._built_in)

    async def run(self) -> None:
        """Until cancelled."""
        tasks = [asyncio.create_task(self._kopf.run(), name="kopf")]
        tasks += [asyncio.create_task(listing.follow(), name=listing.name) for listing in self._built_in]
        await run_together(tasks)


@dataclass
class _Relay:
    on_notice: Notice
    on_listed: Listed
    kind: str
    scope: Scope
    listing_began_at: float = 0

    def listing_began(self) -> None:
        self.listing_began_at = time.monotonic()

    def notice(self, event_type: EventType, body: JsonObject) -> None:
        self.on_notice(self.kind, event_type, body)

    def listing_ended(self) -> None:
        self.on_listed(self.kind, self.scope, self.listing_began_at)
