"""A backlog of one-step Operations, worked off by Fixpoint, by plain kopf, and by a bare client."""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.bench import MIB, Bench, charge, for_each, print_table, verdict, wait_until_idle
from controller.api.names import STARTED_AS
from controller.cluster.client import OPERATOR, Cluster, path_of
from controller.cluster.objects import Object
from tests.testbed.cluster import Namespace
from tests.testbed.manifests import Manifest, resource
from tests.testbed.operator import Operator


@dataclass(frozen=True)
class Result:
    writes_each: float
    per_second: float
    cpu_ms_each: float
    peak_mib: float = 0
    samples: Counter[str] = field(default_factory=Counter)


class Sampled(Operator):
    """Sampling is part of the CPU that is measured."""

    def __init__(self, namespace: Namespace) -> None:
        super().__init__(
            namespace, command=(sys.executable, Path(__file__).with_name("sampled_operator.py"), "run")
        )
        self._env["SAMPLES"] = self.folder / "samples.json"


def _stop_and_read_samples(operator: Operator) -> Counter[str]:
    operator.stop()
    path = operator.folder / "samples.json"
    return Counter(json.loads(path.read_text()) if path.exists() else {})


class PlainKopf(Operator):
    def __init__(self, namespace: Namespace, target_url: str) -> None:
        super().__init__(namespace, env={"TARGET": target_url})
        script = Path(__file__).with_name("plain_kopf.py")
        self._command = [sys.executable, "-m", "kopf", "run", "--standalone", "-n", namespace.name, script]

    def is_ready(self) -> bool:
        return "Initial authentication has finished" in self.log()


def _fill(bench: Bench, hint: str, count: int) -> Namespace:
    namespace = bench.namespace(hint)
    bench.create_all(namespace, (charge(f"order-{number}") for number in range(count)))
    return namespace


def _work_off(
    bench: Bench, namespace: Namespace, make: Callable[[Namespace], Operator], count: int, least_writes: int
) -> Result:
    with make(bench.namespace("empty")) as idle:
        wait_until_idle(idle, 1)
        start_up_cpu, start_up_samples = idle.cpu_seconds(), _stop_and_read_samples(idle)
    bench.calls.clear()
    began = time.time()
    with make(namespace) as operator:
        bench.wait_for_calls(count)
        bench.wait_for_writes(namespace, began, least_writes * count, operator)
        cpu, peak = operator.cpu_seconds() - start_up_cpu, operator.peak_rss_bytes()
        samples = _stop_and_read_samples(operator) - start_up_samples
    writes = bench.writes(namespace, began)
    return Result(writes.count / count, count / writes.seconds, 1000 * cpu / count, peak / MIB, samples)


def _floor(bench: Bench, sample: Namespace, count: int) -> Result:
    """The protocol's four writes, with the documents that Fixpoint wrote, and no read, watch or call."""
    done = sample.get("Receipt", "operation-order-0")["spec"]
    status = sample.get("Operation", "order-0")["status"]
    record = done["records"][0]
    call = {"effect": "http", "action": charge("any")["spec"]["steps"][0]["once"]["http"]}
    started = {key: done[key] for key in done.keys() - {"end"}}
    started["records"] = [record | {"run": record["run"] | {"state": "Started", "call": call}}]
    namespace = _fill(bench, "floor", count)

    async def write(cluster: Cluster, body: Manifest) -> None:
        owner = Object(cluster, "Operation", body)
        name = owner.metadata["name"]
        await owner.mark({STARTED_AS: f"{name}/{owner.metadata['uid']}"})
        receipt = resource("Receipt", f"operation-{name}", **started)
        created = await cluster.request(OPERATOR, "POST", path_of("Receipt", namespace.name), body=receipt)
        await Object(cluster, "Receipt", created).replace({"/spec": done})
        await owner.replace({"/status": status}, "/status")

    bodies = namespace.list("Operation")
    began, cpu_before = time.time(), time.thread_time()
    for_each(bodies, write)
    cpu = time.thread_time() - cpu_before
    writes = bench.writes(namespace, began)
    return Result(writes.count / count, count / writes.seconds, 1000 * cpu / count)


def run(bench: Bench, count: int) -> None:
    namespace = _fill(bench, "fixpoint", count)
    ours = _work_off(bench, namespace, Sampled, count, 4)
    namespace.wait_all("Operation", "Succeeded", count=count)
    floor = _floor(bench, namespace, count)
    kopf = _work_off(
        bench, _fill(bench, "kopf", count), lambda each: PlainKopf(each, bench.target.url), count, 2
    )

    speed, cpu, memory = (
        ours.per_second / floor.per_second,
        ours.cpu_ms_each / kopf.cpu_ms_each,
        ours.peak_mib / kopf.peak_mib,
    )
    print_table(
        f"A backlog of {count:,} one-step Operations",
        [
            ["", "Fixpoint", "Plain kopf", "Floor", "Target"],
            [
                "API-server writes each",
                *(f"{r.writes_each:.2f}" for r in (ours, kopf, floor)),
                f"4: {verdict(ours.writes_each < 4.005)}",
            ],
            [
                "Operations a second",
                *(f"{r.per_second:.1f}" for r in (ours, kopf, floor)),
                f"0.85 of the floor: {speed:.2f}, {verdict(speed >= 0.85)}",
            ],
            [
                "Operator CPU each, ms",
                *(f"{r.cpu_ms_each:.1f}" for r in (ours, kopf, floor)),
                f"1.1 of kopf: {cpu:.2f}, {verdict(cpu <= 1.1)}",
            ],
            [
                "Peak memory, MiB",
                *(f"{r.peak_mib:.0f}" for r in (ours, kopf)),
                "",
                f"0.3 of kopf: {memory:.2f}, {verdict(memory <= 0.3)}",
            ],
        ],
    )
    shares = [(part, number / ours.samples.total()) for part, number in ours.samples.most_common()]
    print_table(
        "Where Fixpoint's CPU goes",
        [
            ["", "Share", "ms"],
            *([part, f"{share:.0%}", f"{share * ours.cpu_ms_each:.1f}"] for part, share in shares),
        ],
    )
