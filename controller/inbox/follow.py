"""Narrow watches. Every replica runs its own, because a standby takes requests too."""

from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import NoReturn, Protocol

from controller.api.base import JsonObject
from controller.cluster.client import OPERATOR, Cluster
from controller.cluster.listing import Listing, Name, name_of

__all__ = ["Mirror", "Name", "follow", "follow_one", "name_of"]


class Mirror(Protocol):
    def seen(self, body: JsonObject, deleted: bool) -> None: ...

    def listed(self, scope: str | None, names: Set[Name]) -> None:
        """These are all there are in one namespace, or in all: any other went while nobody watched."""


async def follow(
    cluster: Cluster, scope: str | None, path: str, selector: Mapping[str, str], mirror: Mirror
) -> NoReturn:
    await Listing(cluster, OPERATOR, path, mirror.seen, partial(mirror.listed, scope), selector).follow()


async def follow_one(cluster: Cluster, path: str, name: str, changed: Callable[[], None]) -> NoReturn:
    """Call `changed` at the start, and whenever one object may have changed."""

    def notice(*_: object) -> None:
        changed()

    selector = {"fieldSelector": f"metadata.name={name}"}
    await Listing(cluster, OPERATOR, path, notice, notice, selector, metadata_only=True).follow()
