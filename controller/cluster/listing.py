"""Follows a collection: lists it, then watches it from the listing's version, through any failure.

kopf watches our own kinds. This loop is for the rest: Secrets, whose content kopf must never hold,
ConfigMaps, Roles and RoleBindings, and the objects of steps, which are watched with a tenant's rights.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import NoReturn

from controller.api.base import JsonObject
from controller.cluster.backoff import backoff
from controller.cluster.client import (
    METADATA_EVENTS,
    METADATA_LIST,
    OPENED,
    OPERATOR,
    Cluster,
    ClusterError,
    Identity,
    Rejected,
    rejection,
)
from controller.cluster.watch_health import WATCH_SECONDS, Vitals

log = logging.getLogger(__name__)

Name = tuple[str, str]  # namespace and name

_PAGE = {"limit": "500"}
_FIRST_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 2
# Tenants' watches can be many, and some are never allowed.
_LONGEST_TENANT_RETRY_SECONDS = 30


def name_of(body: JsonObject) -> Name:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]


@dataclass
class Listing:
    cluster: Cluster
    identity: Identity
    path: str
    seen: Callable[[JsonObject, bool], None]  # an object, and whether it was deleted
    listed: Callable[[Set[Name]], None]  # these are all there are: any other went while nobody watched
    selector: Mapping[str, str] = field(default_factory=dict)
    metadata_only: bool = False
    name: str = ""  # in logs and health; by default it is made of the path
    established: bool = field(default=False, init=False)
    _version: str | None = field(default=None, init=False)  # how far it has been followed

    async def follow(self) -> NoReturn:
        name = self.name or " ".join(["the watch of", self.path, *self.selector.values()])
        loop, failures = asyncio.get_running_loop(), 0
        with self.cluster.watch_health.tracking(name, is_tenants=self.identity is not OPERATOR) as vitals:
            while True:
                began, status = loop.time(), None
                try:
                    if self._version is None:
                        await self._list(vitals)
                    await self._watch(vitals)
                except Rejected as error:
                    self._version, status = None, error.status
                    if status != 410:  # the version is too old, which is in the order of things
                        vitals.failed(str(error), status)
                except ClusterError as error:
                    vitals.failed(str(error))
                except Exception:
                    self._version = None
                    log.exception("%s failed", name)
                failures = 0 if loop.time() - began > WATCH_SECONDS / 2 else failures + 1
                await asyncio.sleep(self._pause(failures, status))

    def _pause(self, failures: int, status: int | None) -> float:
        longest = _LONGEST_RETRY_SECONDS if self.identity is OPERATOR else _LONGEST_TENANT_RETRY_SECONDS
        if status in (403, 405):
            return longest
        return backoff(failures, _FIRST_RETRY_SECONDS, longest) if failures else 0

    async def _list(self, vitals: Vitals) -> None:
        query, names = {**self.selector, **_PAGE}, set[Name]()
        while (metadata := await self._read_page(query, names, vitals)).get("continue"):
            query["continue"] = metadata["continue"]
        self.listed(names)
        self._version = metadata["resourceVersion"]

    async def _read_page(self, query: Mapping[str, str], names: set[Name], vitals: Vitals) -> JsonObject:
        vitals.asking()
        page = await self.cluster.request(
            self.identity, "GET", self.path, query=query, accept=self._accept(METADATA_LIST)
        )
        vitals.answered()
        for body in page.get("items") or ():
            names.add(name_of(body))
            self._pass_on(body, deleted=False)
        metadata: JsonObject = page["metadata"]
        return metadata

    async def _watch(self, vitals: Vitals) -> None:
        assert self._version is not None
        query = {**self.selector, "allowWatchBookmarks": "true", "resourceVersion": self._version}
        vitals.asking()
        async for event in self.cluster.watch(
            self.identity, self.path, query=query, accept=self._accept(METADATA_EVENTS)
        ):
            if event is OPENED:
                vitals.watching()
                self.established = True
                continue
            if event["type"] == "ERROR":
                status = event["object"]
                raise rejection(status.get("code", 500), status.get("reason", ""), status.get("message", ""))
            self._version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._pass_on(event["object"], event["type"] == "DELETED")

    def _pass_on(self, body: JsonObject, deleted: bool) -> None:
        """One object that cannot be read must not hide the changes to all the others."""
        try:
            self.seen(body, deleted)
        except Exception:
            log.exception("Cannot read %s/%s of %s", *name_of(body), self.path)

    def _accept(self, metadata_type: str) -> str:
        if not self.metadata_only:
            return "application/json"
        # A tenant's aggregated API may have only whole objects. A Secret must never come whole.
        return metadata_type if self.identity is OPERATOR else f"{metadata_type},application/json"
