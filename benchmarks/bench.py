"""What the benchmarks share: the servers, the manifests, and readings from the audit log."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from controller.api.base import moment_of
from controller.cluster.client import OPERATOR, Cluster, path_of
from controller.cluster.kubernetes_client import KubernetesCluster
from tests.testbed.apiserver import WRITE_VERBS, ApiServer
from tests.testbed.cluster import Namespace
from tests.testbed.fake_api import FakeApi, Reply
from tests.testbed.manifests import Manifest, connection, operation, secret
from tests.testbed.operator import Operator
from tests.testbed.steps import charge_step
from tests.testbed.waiting import eventually

MIB = 2**20
CLIENTS = 32
PATIENCE = 3600


@dataclass(frozen=True)
class Writes:
    count: int
    seconds: float  # from the start of the first to the end of the last


class Bench:
    def __init__(self, apiserver: ApiServer, target: FakeApi) -> None:
        self.apiserver = apiserver
        self.target = target
        self.calls: dict[str, float] = {}  # when each charge arrived, by its ref
        target.route("POST /charges", self._charge)
        target.route("GET /things/{name}", lambda request: Reply(200, {"plan": "pro"}))
        os.environ["KUBECONFIG"] = str(apiserver.operator_kubeconfig)

    def _charge(self, request) -> Reply:
        self.calls[request.data["ref"]] = request.time
        return Reply(201, {"id": f"ch_{len(self.calls)}"})

    def namespace(self, hint: str, **connection_spec: object) -> Namespace:
        """With a Connection `billing` that is set up as in the examples."""
        namespace = self.apiserver.cluster.new_namespace(hint)
        http = {
            "url": self.target.url,
            "headers": {"Authorization": 'Bearer ${secret("billing", "token")}'},
            "idempotency": {"header": "Idempotency-Key", "window": "24h"},
        }
        namespace.apply(
            secret("billing", token="sk_benchmark"), connection("billing", http=http, **connection_spec)
        )
        return namespace

    def create_all(self, namespace: Namespace, manifests: Iterable[Manifest]) -> None:
        async def create(cluster: Cluster, manifest: Manifest) -> None:
            await cluster.request(OPERATOR, "POST", path_of(manifest["kind"], namespace.name), body=manifest)

        for_each(manifests, create)

    def writes(self, namespace: Namespace, since: float) -> Writes:
        spans = [
            (moment_of(event["requestReceivedTimestamp"]), moment_of(event["stageTimestamp"]))
            for event in self.apiserver.requests(namespace.name)
            if event["verb"] in WRITE_VERBS and event["objectRef"]["resource"] != "leases"
        ]
        spans = [span for span in spans if span[0] >= since]
        return Writes(len(spans), max(end for _, end in spans) - min(spans)[0] if spans else 0)

    def wait_for_writes(self, namespace: Namespace, since: float, count: int, operator: Operator) -> None:
        """An operator is also idle while all its requests wait for the API server."""
        wait_until_idle(operator)
        eventually(
            lambda: self.writes(namespace, since).count >= count,
            f"{count} writes",
            timeout=PATIENCE,
            interval=3,
        )
        wait_until_idle(operator)

    def wait_for_calls(self, count: int) -> None:
        eventually(lambda: len(self.calls) >= count, f"{count} calls", timeout=PATIENCE, interval=0.2)


def charge(name: str) -> Manifest:
    return operation(name, charge_step())


def for_each(items: Iterable, work: Callable[[Cluster, object], Awaitable[None]]) -> None:
    async def run() -> None:
        remaining = iter(items)

        async def client() -> None:
            for item in remaining:
                await work(cluster, item)

        async with await KubernetesCluster.connect() as cluster:
            await asyncio.gather(*(client() for _ in range(CLIENTS)))

    asyncio.run(run())


def wait_until_idle(operator: Operator, seconds: float = 3) -> None:
    """Judged by its CPU, since asking the API server would add to the load being measured."""

    def is_idle() -> bool:
        before = operator.cpu_seconds()
        time.sleep(seconds)
        return operator.cpu_seconds() - before <= 0.01 * seconds

    eventually(is_idle, "the operator to be idle", timeout=PATIENCE)


def print_table(title: str, rows: Iterable[Iterable[object]]) -> None:
    header, *body = [[str(cell) for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *body]
    print(f"\n## {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def verdict(holds: bool) -> str:
    return "holds" if holds else "MISSED"
