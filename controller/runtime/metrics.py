"""Prometheus metrics. No label holds an owner's name, a key, or anything else that grows without bound."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.api.budget import ANSWERS, MESSAGES, OBJECTS
from controller.api.names import Owner, OwnerKind
from controller.api.status import Phase
from controller.reconcile.services import Observer
from controller.runtime.work_queue import Priority, Turn, WorkQueue

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300)


class Metrics(Observer):
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._passes = self._counter("reconciles", "Passes, by how they ended.", "kind", "result")
        self._pass_seconds = self._histogram("reconcile_duration", "How long a pass took.", "kind")
        self._wait_seconds = self._histogram("queue_wait", "How long a due pass waited to start.", "priority")
        self._calls = self._counter("calls", "Calls to targets.", "namespace", "action", "guard", "outcome")
        self._call_seconds = self._histogram("call_duration", "How long a call took.", "action")
        self._suppressed = self._counter(
            "duplicates_suppressed", "Effects that would have happened again.", "namespace", "guard"
        )
        self._repaired = self._counter("drift_repaired", "Things put back as declared.", "namespace")
        self._store_seconds = self._histogram("store_request_duration", "How long a statement took.")
        self._store_errors = self._counter("store_errors", "Statements to the store that failed.")

    def store_request(self, seconds: float, has_failed: bool) -> None:
        self._store_seconds.observe(seconds)
        self._store_errors.inc(has_failed)

    def passed(self, kind: str, result: str, seconds: float) -> None:
        self._passes.labels(kind, result).inc()
        self._pass_seconds.labels(kind).observe(seconds)

    def waited(self, turn: Turn) -> None:
        self._wait_seconds.labels(turn.priority.name.lower()).observe(turn.waited)

    def call(self, owner: Owner, action: str, guard: str, outcome: str, seconds: float) -> None:
        self._calls.labels(owner.namespace, action, guard, outcome).inc()
        self._call_seconds.labels(action).observe(seconds)

    def duplicate_suppressed(self, owner: Owner, guard: str) -> None:
        self._suppressed.labels(owner.namespace, guard).inc()

    def drift_repaired(self, owner: Owner) -> None:
        self._repaired.labels(owner.namespace).inc()

    def exposition(self) -> bytes:
        return generate_latest(self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"fixpoint_{name}_total", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(
            f"fixpoint_{name}_seconds", meaning, labels, registry=self.registry, buckets=_SECONDS
        )


def store_up(is_up: bool) -> Metric:
    return GaugeMetricFamily(
        "fixpoint_store_up", "1 while the store answers, and has every Inbox's keys.", is_up
    )


@dataclass(eq=False)
class Readings(Collector):
    """Read from the operator's state at each scrape."""

    queue: WorkQueue
    phases: Callable[[], Mapping[tuple[OwnerKind, str, str], int]]
    is_leading: Callable[[], bool]
    deliveries: Callable[[], Mapping[tuple[str, str, str], int]]
    lacks_store: Callable[[], bool]

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("fixpoint_leader", "1 on the replica that runs passes.", self.is_leading())
        if self.lacks_store():
            yield store_up(False)
        yield GaugeMetricFamily("fixpoint_reconciles_running", "Passes now running.", self.queue.running)
        depth = GaugeMetricFamily("fixpoint_queue_depth", "Passes due but not started.", labels=["priority"])
        for priority in Priority:
            depth.add_metric([priority.name.lower()], self.queue.depth(priority))
        yield depth
        budget = GaugeMetricFamily(
            "fixpoint_memory_budget_used_bytes", "Large data now held.", labels=["part"]
        )
        for name, part in {"messages": MESSAGES, "objects": OBJECTS, "answers": ANSWERS}.items():
            budget.add_metric([name], part.used)
        yield budget
        phases = self.phases()
        owners = GaugeMetricFamily(
            "fixpoint_owners", "Stacks and Operations, by phase.", labels=["kind", "namespace", "phase"]
        )
        for labels, count in phases.items():
            owners.add_metric(labels, count)
        yield owners
        in_doubt = sum(count for (_, _, phase), count in phases.items() if phase == Phase.IN_DOUBT)
        yield GaugeMetricFamily("fixpoint_owners_in_doubt", "Owners that need `fixpoint resolve`.", in_doubt)
        deliveries = CounterMetricFamily(
            "fixpoint_inbox_deliveries", "Deliveries to Inboxes.", labels=["namespace", "inbox", "outcome"]
        )
        for inbox_labels, count in self.deliveries().items():
            deliveries.add_metric(inbox_labels, count)
        yield deliveries
