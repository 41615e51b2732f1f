"""One operator process: the product's triggers, queue, workers and Reconciler, with fate between them and
the world."""

import asyncio
import contextlib
import json
import math
from collections import deque
from functools import cached_property
from random import Random
from types import SimpleNamespace

from pydantic_core import to_json

from controller.api.names import Owner
from controller.api.problems import BackendError
from controller.backends.kubernetes.services import ClusterServices
from controller.backends.kubernetes.shared_reads import SHARED_KINDS
from controller.backends.postgresql.store import Store
from controller.cluster.client import Cluster, Rejected, Unreachable, path_of
from controller.cluster.clock import ServerClock
from controller.connections.live import Environment, LiveConnection
from controller.connections.network import NetworkPolicy
from controller.expressions import cel_worker
from controller.expressions.evaluator import Evaluator
from controller.expressions.templates import Templates
from controller.inbox.delivery import INBOX_LABEL
from controller.inbox.intake import Intake
from controller.inbox.pending import PendingByInbox
from controller.reconcile.reconciler import Reconciler
from controller.runtime.dependants import Dependants
from controller.runtime.store import StoreRuntime
from controller.runtime.triggers import Triggers
from controller.runtime.work_queue import Limits, Priority, WorkQueue
from controller.runtime.workers import Workers
from tests.simulation import billing
from tests.simulation.api_server import NAMESPACE
from tests.simulation.store import SimulatedDatabase


class InProcessCel:
    """Virtual time would not wait for a child process."""

    async def ask(self, source, request):
        return json.loads(cel_worker.answer(request()))


_TEMPLATES = Templates(Evaluator(InProcessCel()))
_ENVIRONMENT = Environment(NetworkPolicy())
_WATCHED = ("Stack", "Operation", "Receipt", "Connection", "Secret", "ConfigMap", "Template", "Inbox")
_NO_METRICS = SimpleNamespace(passed=lambda *_: None, waited=lambda _: None)


class _Connection(LiveConnection):
    def __init__(self, process, namespace, name, spec):
        super().__init__(namespace, name, spec, _ENVIRONMENT)
        self.process = process
        self._clients = {"http": billing.Client(process, self) if spec.http else None, "sql.pruning": {}}

    async def client(self, key, factory):
        return self._clients[key]


class Process(Cluster):
    """Its own Cluster and live Connections."""

    def __init__(self, world):
        self.world = world
        self.is_dead = False
        self._frozen_until = 0.0
        self._live_connections = {}
        self._tasks = {}  # a set would not keep its order from run to run
        self._unheard = {kind: deque() for kind in _WATCHED}
        self._pending_by_inbox = PendingByInbox(cluster_wide=True)
        own_skew, self._server_skew = world.skews()
        self._clock = ServerClock(lambda: world.now + own_skew, world.loop.time)
        self._read_the_date(world.loop.time())

        queue = WorkQueue(Limits(), lambda key: self._triggers.priority_when_due(key), world.loop.time)
        workers = self._workers = Workers(queue, self._run_pass, self._must_finish, _NO_METRICS)
        dependants = Dependants(self, workers.wake_for_dependency)
        random = Random(world.random.getrandbits(32))
        database = SimulatedDatabase(self, own_skew) if world.uses_store else None
        clock = database.clock if database else self._clock
        self.services = ClusterServices.on(self, _TEMPLATES, self, dependants, clock=clock, random=random)
        self.store = database and StoreRuntime(
            Store(database, self.services), Limits(), self.wake, self._row_passed
        )
        if self.store:
            self.services = self.store.store.for_objects
        self._triggers = Triggers(workers, dependants, self.services)
        self._reconciler = Reconciler(self.services)

        self._triggers.start()
        dependants.open()
        workers.resume()
        self.spawn(workers.run())
        self._is_watching = False
        if self.store:
            self.spawn(self._run_with_store())
        else:
            self._start_watching()

    async def _run_with_store(self):
        await self.store.begin_term()
        self._start_watching()
        for work in (self.store.lead(), self.store.rows.run(), self.store.inboxes.run()):
            self.spawn(work)

    def _row_passed(self, result, _):
        self.world.count_pass()
        self.world.expect(result != "crash" or self.is_dead, "no pass over a row crashes")

    async def mark(self, inbox):
        """As its Runner would."""
        status = {"store": (await self.store.inboxes.first_mark(inbox)).wire()}
        path = f"{path_of('Inbox', inbox.namespace, inbox.name)}/status"
        await self.request(None, "PATCH", path, body={"status": status})

    def _start_watching(self):
        self._is_watching = True
        for kind in _WATCHED:
            for body in self.world.api.all(kind):
                self._tell(kind, self._hear, "LISTED", body)
            self._tell(kind, self._hear_end_of_listing, kind)

    def for_spec(self, namespace, name, spec):
        known = self._live_connections.get((namespace, name))
        if known is None or known.spec != spec:
            self._live_connections[namespace, name] = _Connection(self, namespace, name, spec)
        return self._live_connections[namespace, name]

    def notice(self, before, after):
        body = after or before
        if self._is_watching and body.get("kind") in _WATCHED:
            event_type = "MODIFIED" if before and after else "ADDED" if after else "DELETED"
            self._tell(body["kind"], self._hear, event_type, body)

    def _tell(self, kind, *news):
        """Each kind has a watch of its own, which keeps its order and may lag."""
        world, unheard = self.world, self._unheard[kind]
        unheard.append(news)
        if len(unheard) == 1:
            lag = world.random.uniform(0, 3) if world.chance(0.3) else world.latency()
            world.loop.call_later(lag, self._catch_up, unheard)

    def _catch_up(self, unheard):
        if self.world.now < self._frozen_until:
            self.world.loop.call_later(self._frozen_until - self.world.now, self._catch_up, unheard)
            return
        while unheard and not self.is_dead:
            hear, *what = unheard.popleft()
            hear(*what)

    def _hear(self, event_type, body):
        kind, metadata = body["kind"], body["metadata"]
        if kind in SHARED_KINDS:
            self.services.shared_reads.changed(path_of(kind, metadata["namespace"], metadata["name"]))
        if INBOX_LABEL in metadata.get("labels", ()) and kind == "Operation":
            self._pending_by_inbox.seen(body, deleted=event_type == "DELETED")
        self._triggers.notice(kind, event_type, body)
        if self.store:
            self.store.notice(kind, event_type, body)
        if self.store and kind == "Inbox":
            self.store.inboxes.notice(body)

    def _hear_end_of_listing(self, kind):
        self._triggers.listed(kind, None, 0)
        if kind == "Operation":
            self._pending_by_inbox.listed(
                None, {(NAMESPACE, body["metadata"]["name"]) for body in self.world.api.all(kind)}
            )

    def wake(self, owner):
        self._workers.wake(owner, Priority.CHANGE)

    def spawn(self, work):
        """The task dies with the process."""
        self._own(task := self.world.spawn(work))
        return task

    def _own(self, task):
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)

    @cached_property
    def intake(self):
        return Intake(self.services, self._pending_by_inbox, self.store and self.store.inboxes)

    async def _run_pass(self, key):
        self._own(asyncio.current_task())
        try:
            self.world.count_pass()
            if isinstance(key, Owner):
                return await self._reconciler.reconcile(key, self._triggers.take_hint(key))
            return await self._reconciler.tend(*key)
        except BackendError:
            raise
        except Exception as error:
            self.world.fail(error)  # the workers would only log it
            raise

    def _must_finish(self, key):
        return self._reconciler.must_finish(key)

    def _read_the_date(self, asked_at):
        self._clock.observe(math.floor(self.world.now + self._server_skew), self.world.loop.time() - asked_at)

    def kill(self):
        self.is_dead = True
        for task in list(self._tasks):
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
        await self.wait_until_thawed()

    async def wait_until_thawed(self):
        world = self.world
        while world.now < self._frozen_until and not self.is_dead:
            await asyncio.sleep(self._frozen_until - world.now)
        if self.is_dead:
            asyncio.current_task().cancel()  # or the workers would take it for a driver's slip
            raise asyncio.CancelledError

    async def request(self, identity, method, path, *, body=None, query=None, content_type=None, accept=None):
        world, arguments = self.world, (method, path, to_json(body), query, content_type)
        asked_at = world.loop.time()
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
        self._read_the_date(asked_at)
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
