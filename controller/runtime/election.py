"""Leader election on a Lease. It makes contention rare; what makes it safe is the Receipt.

Only this process's monotonic clock is read, so the replicas' wall clocks need not agree.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from controller.api.base import JsonObject, timestamp
from controller.cluster.client import MERGE_PATCH, OPERATOR, Cluster, ClusterError, Rejected
from controller.cluster.replica import new_replica_name

log = logging.getLogger(__name__)

# A release that knows no store would run keys again that only the store has. It believes these two, and so
# never takes a Lease that a replica with a store has held.
_FOR_EVER = 2**31 - 1
_NOBODY = "nobody, but only a release that knows stores may lead"


@dataclass(frozen=True, slots=True)
class Timing:
    duration: int = 15  # a standby takes a Lease that it has seen unchanged for this long
    trust: float = 10  # a leader stops sending this long after it began its last good renewal
    renew: float = 2
    poll: float = 0.5  # how often a standby looks
    request: float = 5


def lease_name(namespaces: Sequence[str]) -> str:
    """Operators contend only if they watch the same namespaces."""
    if not namespaces:
        return "fixpoint"
    return "fixpoint-" + hashlib.sha256(",".join(sorted(set(namespaces))).encode()).hexdigest()[:10]


class Elector:
    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        name: str,
        timing: Timing = Timing(),
        clock: Callable[[], float] = time.monotonic,
        has_store: bool = False,
    ) -> None:
        self._has_store = has_store
        self.identity = new_replica_name()
        self.standing_by = False  # whether another replica was last seen to hold the Lease
        self.was_handed_over = False  # whether the last holder released it, and so may still be running
        self._cluster = cluster
        self._name = name
        self._title = f"{namespace}/{name}"
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{quote(namespace, safe='')}/leases"
        self._path = f"{self._collection}/{quote(name, safe='')}"
        self._timing = timing
        self._clock = clock
        self._lease: JsonObject | None = None
        self._unchanged_since = 0.0
        self._trusted_until = float("-inf")
        self._complaint: str | None = None
        self._turned = asyncio.Event()

    @property
    def held(self) -> bool:
        """Read from the clock at each call, so a process that was frozen knows at once."""
        return self._clock() < self._trusted_until

    async def wait_until(self, *, held: bool) -> None:
        while self.held != held:
            self._turned.clear()
            await self._turned.wait()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(await self.turn())

    async def turn(self) -> float:
        """Renew or try to take the Lease, and say how long to wait before the next turn."""
        try:
            async with asyncio.timeout(self._timing.request):
                await self._renew_or_take()
            self._complaint = None
        except (ClusterError, TimeoutError) as error:
            self._complain(error)
        self._turned.set()
        return self._timing.renew if self.held and not self._complaint else self._timing.poll

    async def release(self) -> None:
        """Call once `run` has ended. If this fails, the Lease just expires."""
        self._trusted_until = float("-inf")
        if self.standing_by:
            return
        try:
            async with asyncio.timeout(self._timing.request):
                while await self._read() and self._holder == self.identity:
                    if await self._swap({"holderIdentity": _NOBODY if self._has_store else None}):
                        log.info("Released the Lease %s", self._title)
                        return
        except (ClusterError, TimeoutError) as error:
            self._complain(error)

    @property
    def _spec(self) -> JsonObject:
        return (self._lease or {}).get("spec") or {}

    @property
    def _holder(self) -> str | None:
        holder = self._spec.get("holderIdentity")
        return None if holder == _NOBODY else holder

    async def _renew_or_take(self) -> None:
        if self._holder == self.identity and await self._claim():
            return
        await self._read()
        if self._holder and self._holder != self.identity:
            self._trusted_until = float("-inf")
            stated = self._spec.get("leaseDurationSeconds")
            duration = stated if stated and stated != _FOR_EVER else self._timing.duration
            if self._clock() < self._unchanged_since + duration:
                if not self.standing_by:
                    log.info("Standing by: %s holds the Lease %s", self._holder, self._title)
                self.standing_by = True
                return
        self.standing_by = False
        await self._claim()

    async def _read(self) -> JsonObject | None:
        before = self._spec
        self._lease = await self._cluster.get(OPERATOR, self._path)
        if self._spec != before:
            self._unchanged_since = self._clock()
        return self._lease

    async def _claim(self) -> bool:
        began, now = self._clock(), timestamp(time.time(), "microseconds")
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": _FOR_EVER if self._has_store else self._timing.duration,
            "renewTime": now,
        }
        if self._holder != self.identity:
            self.was_handed_over = self._lease is not None and self._holder is None
            spec |= {"acquireTime": now, "leaseTransitions": self._spec.get("leaseTransitions", -1) + 1}
        if not await self._swap(spec):
            return False
        if not self.held:
            log.info("Leading: took the Lease %s as %s", self._title, self.identity)
        self._trusted_until = began + self._timing.trust
        return True

    async def _swap(self, spec: JsonObject) -> bool:
        """Write, provided that the Lease is as we last saw it."""
        try:
            if self._lease is None:
                body = {"metadata": {"name": self._name}, "spec": spec}
                self._lease = await self._cluster.request(OPERATOR, "POST", self._collection, body=body)
            else:
                body = {
                    "metadata": {"resourceVersion": self._lease["metadata"]["resourceVersion"]},
                    "spec": spec,
                }
                self._lease = await self._cluster.request(
                    OPERATOR, "PATCH", self._path, body=body, content_type=MERGE_PATCH
                )
        except Rejected as error:
            if error.status == 409 or (error.status == 404 and self._lease is not None):
                return False
            raise
        return True

    def _complain(self, error: Exception) -> None:
        complaint = str(error) or "the API server did not answer in time"
        if isinstance(error, Rejected) and error.status in (403, 404):
            complaint += "; grant the right, or pass --lease-namespace or --no-leader-election"
        if complaint != self._complaint:
            log.warning("Cannot use the Lease %s: %s", self._title, complaint)
        self._complaint = complaint
