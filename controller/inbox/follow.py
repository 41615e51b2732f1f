"""What the Inboxes watch. Every replica runs its own watches, because a standby takes requests too."""

from collections.abc import Callable, Set
from typing import NoReturn, Protocol

from controller.api.base import JsonObject
from controller.cluster.client import OPERATOR, Cluster, path_of
from controller.cluster.listing import Listing, Name, name_of
from controller.cluster.subscriptions import EventType, Scope


class Mirror(Protocol):
    def seen(self, body: JsonObject, deleted: bool) -> None: ...

    def listed(self, scope: Scope, names: Set[Name]) -> None:
        """These are all there are in one namespace, or in all: any other went while nobody watched."""


class Mirroring:
    """The subscriber that keeps a mirror current in one scope."""

    def __init__(self, mirror: Mirror, scope: Scope) -> None:
        self._mirror = mirror
        self._scope = scope
        self._listed: set[Name] = set()

    def listing_began(self) -> None:
        self._listed = set()

    def notice(self, event_type: EventType, body: JsonObject) -> None:
        if event_type == "LISTED":
            self._listed.add(name_of(body))
        self._mirror.seen(body, event_type == "DELETED")

    def listing_ended(self) -> None:
        self._mirror.listed(self._scope, self._listed)
        self._listed = set()


async def follow_secret(cluster: Cluster, namespace: str, name: str, changed: Callable[[], None]) -> NoReturn:
    """Call `changed` at the start, and whenever the Secret may have changed."""

    def notice(*_: object) -> None:
        changed()

    path, selector = path_of("Secret", namespace), {"fieldSelector": f"metadata.name={name}"}
    await Listing(cluster, OPERATOR, path, notice, notice, selector, metadata_only=True).follow()
