"""Puts the parts together, and starts and stops them in order.

Stopping: take no new work; release the Lease, so that the next leader need not wait for a long call; let
calls in flight finish and be recorded; close clients.
"""

import asyncio
import gc
import logging
import signal
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NoReturn

from controller.api.base import JsonObject
from controller.api.budget import OBJECTS
from controller.api.names import API_VERSION, PLURALS, Owner
from controller.api.tenant import working_for
from controller.backends.kubernetes.services import ClusterServices
from controller.backends.kubernetes.shared_reads import SHARED_KINDS
from controller.backends.postgresql.database import Database
from controller.backends.postgresql.shares import Shares
from controller.backends.postgresql.store import Store
from controller.cluster.client import OPERATOR, Cluster, ClusterError, Rejected, path_of
from controller.cluster.credentials import Credentials
from controller.cluster.kubernetes_client import KubernetesCluster
from controller.cluster.subscriptions import EventType, Scope, Subscription
from controller.cluster.tasks import cancel_and_wait
from controller.connections.registry import LiveConnections
from controller.expressions.evaluator import Evaluator
from controller.expressions.sandbox import Sandbox
from controller.expressions.templates import Templates
from controller.inbox.service import InboxService
from controller.reconcile.reconciler import Reconciler
from controller.runtime.dependants import Dependants
from controller.runtime.election import Elector, lease_name
from controller.runtime.health import health_application, serving
from controller.runtime.kopf_operator import KopfOperator
from controller.runtime.logs import report_loop_error
from controller.runtime.metrics import Metrics, Readings
from controller.runtime.settings import CannotStart, Settings
from controller.runtime.store import StoreReadings, StoreRuntime, until_answered
from controller.runtime.triggers import Triggers
from controller.runtime.watches import Watches
from controller.runtime.work_queue import Key, Priority, WorkQueue
from controller.runtime.workers import Workers

log = logging.getLogger(__name__)

_CRD_PATIENCE_SECONDS = 10


async def operate(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT."""
    asyncio.get_running_loop().set_exception_handler(report_loop_error)
    credentials = await Credentials.load(settings.context)
    async with AsyncExitStack() as clients:
        cluster = await clients.enter_async_context(KubernetesCluster(credentials))
        metrics, elector, database, shares = Metrics(), None, None, None
        if settings.store:
            database = Database(settings.store, metrics.store_request)
            shares = Shares(database)
            clients.push_async_callback(database.close)
            clients.push_async_callback(shares.close)
        if settings.leader_election:
            # On a client of its own, so that no amount of work can delay a renewal.
            elector = Elector(
                await clients.enter_async_context(KubernetesCluster(credentials, cluster.clock)),
                settings.lease_namespace or credentials.namespace,
                settings.lease_name or lease_name(settings.namespaces),
                has_store=database is not None,
            )
        clock = (database or cluster).clock
        templates = Templates(Evaluator(Sandbox(clock=clock)))
        live_connections = LiveConnections(settings.environment, clock, shares.ask if shares else None)
        clients.push_async_callback(templates.close)
        clients.push_async_callback(live_connections.close)
        await Operator(settings, cluster, elector, templates, live_connections, metrics, database).run()


class Operator:
    def __init__(
        self,
        settings: Settings,
        cluster: KubernetesCluster,
        elector: Elector | None,
        templates: Templates,
        live_connections: LiveConnections,
        metrics: Metrics,
        database: Database | None,
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._elector = elector
        self._election: asyncio.Task[None] | None = None
        self._watches: Watches | None = None
        self._has_started = False
        self._stopping = asyncio.Event()
        self._out_of_patience = False
        self._tasks: list[asyncio.Task[None]] = []

        self._metrics = metrics
        self._queue = WorkQueue(settings.limits, lambda key: self._triggers.priority_when_due(key))
        self._workers = Workers(self._queue, self._run_pass, self._must_finish, self._metrics)
        self._dependants = Dependants(cluster, self._workers.wake_for_dependency)
        services = ClusterServices.on(
            cluster=cluster,
            templates=templates,
            live_connections=live_connections,
            dependencies=self._dependants,
            observer=self._metrics,
            namespaces=settings.namespaces,
            key_scope=settings.key_scope,
            clock=(database or cluster).clock,
            was_handed_over=lambda: elector is not None and elector.was_handed_over,
            may_send=self._is_leading,
            may_start=lambda: self._is_leading() and not self._stopping.is_set(),
        )
        self._store: StoreRuntime | None = None
        if database:
            store = Store(database, services, settings.namespaces)
            wake = partial(self._workers.wake, priority=Priority.CHANGE)
            self._store = StoreRuntime(store, settings.limits, wake, partial(metrics.passed, "Row"))
            services = store.for_objects
            metrics.registry.register(StoreReadings(self._store))
        self._triggers: Triggers = Triggers(self._workers, self._dependants, services)
        self._reconciler = Reconciler(services)
        self._shared_reads = services.shared_reads
        self._inbox = InboxService(
            services,
            self._watch,
            settings.namespaces,
            settings.inbox,
            self._store.inboxes if self._store else None,
        )
        self._metrics.registry.register(
            Readings(
                self._queue,
                self._triggers.phases,
                self._is_leading,
                lambda: self._inbox.deliveries,
                lambda: self._inbox.lacks_store,
            )
        )

    async def run(self) -> None:
        self._claim_signals()
        application = health_application(self._unhealthy, self._unready, self._metrics)
        async with serving(application, self._settings.health_address, "--health-address"):
            gc.freeze()  # modules and classes need never be scanned again
            gc.set_threshold(50_000)  # more than a full load of passes holds, which needs no collector
            workers = self._spawn(self._workers.run(), "the work queue")
            serve = self._spawn(self._serve(), "the operator")
            await self._stopping.wait()
            log.info("Stopping: %d passes are running", self._queue.running)
            await asyncio.gather(self._hand_over(serve), self._stop_inboxes(), self._drain(workers))
            await cancel_and_wait(list(self._tasks))
        for task in self._tasks:
            if not task.cancelled():
                task.result()
        log.info("Stopped")

    def _spawn(self, work: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """None of these tasks ends by itself. If one does, the operator stops and says why."""
        task = asyncio.create_task(work, name=name)
        task.add_done_callback(self._on_task_end)
        self._tasks.append(task)
        return task

    def _on_task_end(self, _: asyncio.Task[None]) -> None:
        self._stopping.set()

    async def _serve(self) -> None:
        await _wait_for_crds(self._cluster)
        if self._store:
            await until_answered(self._store.store.database.read_clock)
            self._spawn(self._store.rows.run(), "the rows")
        try:
            await self._inbox.start()
        except OSError as error:
            raise CannotStart(f"cannot serve the inbox: {error}") from error
        if self._elector is None:
            await self._lead()
            return
        self._election = self._spawn(self._elector.run(), "the election")
        while True:
            await self._elector.wait_until(held=True)
            term = self._spawn(self._lead(), "the term as leader")
            try:
                await self._elector.wait_until(held=False)
                log.warning("Lost the Lease; starting nothing until it is won again")
            finally:
                term.remove_done_callback(self._on_task_end)
                await cancel_and_wait([term])
            if not term.cancelled():
                return
            self._tasks.remove(term)

    async def _lead(self) -> None:
        """One term, until cancelled. Each starts from a fresh listing, so a standby holds nothing."""
        log.info("Watching %s", ", ".join(self._settings.namespaces) or "all namespaces")
        self._watches = Watches(
            self._cluster,
            self._claim_signals,
            self._settings.namespaces,
            self._notice,
            self._triggers.listed,
        )
        self._triggers.start()
        self._dependants.open()
        self._workers.resume()
        tasks: list[asyncio.Task[None]] = []
        try:
            if self._store:
                await self._store.begin_term()
                tasks.append(asyncio.create_task(self._store.lead()))
            await self._inbox.lead()
            tasks.append(asyncio.create_task(self._watches.run()))
            await asyncio.gather(*tasks)
        finally:
            await cancel_and_wait(tasks)
            self._watches = None
            self._workers.pause()
            self._triggers.clear()
            await asyncio.gather(self._dependants.close(), self._inbox.follow())

    async def _watch(self, scopes: Sequence[Scope], subscriptions: Sequence[Subscription]) -> NoReturn:
        credentials, health = self._cluster.credentials, self._cluster.watch_health
        await KopfOperator(credentials, health, self._claim_signals, scopes, subscriptions).run()

    async def _hand_over(self, serve: asyncio.Task[None]) -> None:
        await cancel_and_wait([serve])  # the term has ended, and with it the reading of queues
        if self._elector and self._election:
            await cancel_and_wait([self._election])
            await self._elector.release()

    async def _stop_inboxes(self) -> None:
        await self._inbox.stop()
        if self._store:
            await self._store.leave()

    async def _drain(self, workers: asyncio.Task[None]) -> None:
        self._workers.pause()
        if self._store:
            self._store.rows.stop_taking()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_seconds):
                while self._is_busy() and not (self._out_of_patience or workers.done()):
                    await asyncio.sleep(0.02)
        if self._is_busy():
            log.warning("Gave up on calls in flight; the next leader will ask their guards")
        await cancel_and_wait([workers])

    def _notice(self, kind: str, event_type: EventType, body: JsonObject) -> None:
        if kind in SHARED_KINDS:
            metadata = body["metadata"]
            self._shared_reads.changed(path_of(kind, metadata["namespace"], metadata["name"]))
        self._triggers.notice(kind, event_type, body)
        if self._store:
            self._store.notice(kind, event_type, body)

    async def _run_pass(self, key: Key) -> float | None:
        with working_for(key.namespace), OBJECTS.holding():
            if isinstance(key, Owner):
                return await self._reconciler.reconcile(key, self._triggers.take_hint(key))
            return await self._reconciler.tend(*key)

    def _must_finish(self, key: Key) -> bool:
        return self._reconciler.must_finish(key)

    def _is_busy(self) -> bool:
        running = self._queue.running + (self._store.rows.running if self._store else 0)
        return running > 0 or self._reconciler.has_unrecorded_outcomes(None)

    def _is_leading(self) -> bool:
        return self._elector is None or self._elector.held

    def _unhealthy(self) -> str | None:
        return self._workers.problem() or self._cluster.watch_health.problem()

    def _unready(self) -> str | None:
        """A standby is ready: it serves the inbox, and a rolling update waits for it."""
        if self._stopping.is_set():
            return "stopping"
        if (self._watches and self._watches.established) or (self._elector and self._elector.standing_by):
            self._has_started |= self._inbox.is_ready
        if self._has_started:
            return self._unhealthy()
        return (self._store and self._store.store.database.problem) or "starting"

    def _claim_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)

    def _on_signal(self) -> None:
        self._out_of_patience = self._stopping.is_set()
        self._stopping.set()


async def _wait_for_crds(cluster: Cluster) -> None:
    """CRDs that were just applied take a moment to show. The first answer also sets the clock."""
    misses = 0
    while True:
        try:
            group = await cluster.get(OPERATOR, f"/apis/{API_VERSION}") or {"resources": []}
        except ClusterError as error:
            if isinstance(error, Rejected) and error.status in (401, 403):
                raise CannotStart(f"the API server refuses our credentials: {error}") from error
            log.warning("Waiting for the API server: %s", error)
            await asyncio.sleep(2)
            continue
        missing = set(PLURALS.values()) - {resource["name"] for resource in group["resources"]}
        if not missing:
            return
        if (misses := misses + 1) > _CRD_PATIENCE_SECONDS:
            raise CannotStart(
                f"the CRDs for {', '.join(sorted(missing))} are not installed; "
                "run `fixpoint manifests | kubectl apply -f -`"
            )
        await asyncio.sleep(1)
