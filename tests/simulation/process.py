"""One operator process: the product's Reconciler, with fate standing between it and the world."""

import asyncio
import contextlib
from functools import cached_property
from random import Random

from pydantic_core import from_json, to_json

from controller.api.names import CONTROL_ANNOTATIONS, Owner
from controller.cluster.client import Cluster, ClusterError, Rejected, Unreachable
from controller.connections.link import Environment, Link
from controller.connections.network import NetworkPolicy
from controller.expressions.templates import Templates
from controller.inbox.backlog import Backlogs
from controller.inbox.intake import Intake
from controller.reconcile.reconciler import Reconciler, Sighting, is_newcomer
from controller.reconcile.services import Services
from controller.runtime.workers import FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS
from tests.simulation import billing
from tests.simulation.api_server import NAMESPACE

# Only plain paths are used, which need no CEL process, so one instance can serve every loop.
_TEMPLATES = Templates()
_ENVIRONMENT = Environment(NetworkPolicy())


class _Link(Link):
    def __init__(self, process, namespace, name, spec):
        super().__init__(namespace, name, spec, _ENVIRONMENT)
        self.process = process
        self._clients = {"http": billing.Client(process, self) if spec.http else None, "sql.pruning": {}}

    async def client(self, key, factory):
        return self._clients[key]


class Process(Cluster):
    """Its own Cluster, Links and Dependencies. It never hears of a change to a Connection or Secret."""

    def __init__(self, world):
        self.world = world
        self.is_dead = False
        self._frozen_until = 0.0
        self._links = {}
        self._wakers = {}
        self._tasks = []
        self._newcomers = {}
        self._awaiting_receipt = set()
        random = Random(world.random.getrandbits(32))
        self.services = Services(
            self,
            _TEMPLATES,
            self,
            self,
            clock=world.loop.wall_time,
            random=random,
        )
        self._reconciler = Reconciler(self.services)
        for kind in ("Stack", "Operation", "Receipt"):
            for body in world.api.all(kind):
                self.notice(None, body)

    def link(self, namespace, name, spec):
        if name not in self._links or self._links[name].spec != spec:
            self._links[name] = _Link(self, namespace, name, spec)
        return self._links[name]

    def use(self, owner, dependency):
        if dependency.kind == "Receipt":
            self._awaiting_receipt.add(owner)

    def keep_only(self, owner, dependencies): ...

    def notice(self, before, after):
        body = after or before
        if body["kind"] == "Receipt" and before is None:
            owner = Owner(body["spec"]["owner"]["kind"], NAMESPACE, body["spec"]["owner"]["name"])
            if owner in self._awaiting_receipt or not self.world.api.has(owner.kind, owner.name):
                self.wake(owner)
        elif body["kind"] in ("Stack", "Operation") and not _is_echo(before, after):
            owner = Owner(body["kind"], NAMESPACE, body["metadata"]["name"])
            # Never withdrawn, as if the watch lagged.
            if after and is_newcomer(after):
                self._newcomers[owner] = Sighting("", 0, from_json(to_json(after)))
            self.wake(owner)

    def wake(self, owner):
        if owner not in self._wakers:
            self._wakers[owner] = asyncio.Event()
            self.spawn(self._work(owner, self._wakers[owner]))
        self._wakers[owner].set()

    def spawn(self, work):
        """The task dies with the process."""
        self._tasks.append(task := self.world.spawn(work))
        return task

    @cached_property
    def intake(self):
        backlogs = Backlogs(cluster_wide=True)
        backlogs.listed(None, set())
        return Intake(self.services, backlogs)

    async def _work(self, owner, woken):
        delay, failures = None, 0
        while True:
            timer = None if delay is None else self.world.loop.call_later(delay, woken.set)
            await woken.wait()
            woken.clear()
            if timer:
                timer.cancel()
            try:
                delay = await self._reconciler.reconcile(owner, self._newcomers.pop(owner, None))
                failures = 0
            except ClusterError:
                failures += 1
                delay = min(
                    FIRST_BACKOFF_SECONDS * 2**failures, LONGEST_BACKOFF_SECONDS
                ) * self.world.random.uniform(0.5, 1)
            self.world.count_pass()

    def kill(self):
        self.is_dead = True
        for task in self._tasks:
            task.cancel()

    def freeze(self, seconds):
        self._frozen_until = self.world.now + seconds
        self.world.trace("freeze for", seconds)

    async def yield_to_fate(self, on_the_way_back=False):
        """Stands before and after every exchange with the outside: here a process may die or freeze."""
        world = self.world
        if not self.is_dead and world.chance(0.25):
            world.crash(self)
        elif world.chance(0.25):
            self.freeze(world.random.choice((0.5, 3, 12, 25, 120)))
        # The next request's delay mostly stands for a reply's too.
        if not self.is_dead and not (on_the_way_back and world.random.random() < 0.75):
            await asyncio.sleep(world.latency())
        while world.now < self._frozen_until and not self.is_dead:
            await asyncio.sleep(self._frozen_until - world.now)
        if self.is_dead:
            raise asyncio.CancelledError

    async def request(self, identity, method, path, *, body=None, query=None, content_type=None, accept=None):
        world, arguments = self.world, (method, path, to_json(body), query, content_type)
        await self.yield_to_fate()
        if world.is_down("api"):
            raise Unreachable("connection refused")
        if method != "GET" and world.chance(0.5):
            landing = world.loop.call_later(
                world.random.uniform(0, 20), _handle_unheard, world.api, arguments
            )
            world.api.late_writes.append(landing)
            raise Unreachable("timed out")
        if (
            "/receipts/" in path
            and method == "GET"
            and world.chance(0.5)
            and (stale := world.api.previous_version(path))
        ):
            world.trace("stale read", path)
            return stale
        answer = world.api.handle(*arguments)
        if world.chance(0.5):
            raise Unreachable("connection reset")
        await self.yield_to_fate(on_the_way_back=True)
        return answer

    def watch(self, identity, path, *, query, accept=None):
        raise NotImplementedError("a pass never watches")


def _handle_unheard(api, arguments):
    with contextlib.suppress(Rejected):
        api.handle(*arguments)


def _is_echo(before, after):
    had_ended, has_ended = ("endedAt" in (body or {}).get("status", ()) for body in (before, after))
    return _intent(before) == _intent(after) and (has_ended or not had_ended)


def _intent(body):
    if body is None:
        return None
    metadata = body["metadata"]
    asked = [metadata.get("annotations", {}).get(name) for name in CONTROL_ANNOTATIONS]
    return metadata["uid"], metadata["generation"], "deletionTimestamp" in metadata, asked
