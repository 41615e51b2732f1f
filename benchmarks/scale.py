"""Many owners at rest: memory, idle writes, the cost of a restart, and how long a newcomer waits."""

import itertools
import statistics
import time
from dataclasses import dataclass

from benchmarks.bench import MIB, PATIENCE, Bench, charge, print_table, verdict, wait_until_idle
from tests.testbed.cluster import Namespace
from tests.testbed.manifests import Manifest, stack
from tests.testbed.operator import Operator
from tests.testbed.waiting import eventually

_PROBES = 30
_LEAST_WRITES = 3  # of a new Stack: its mark, its Receipt and its status
_probe_numbers = itertools.count()


@dataclass(frozen=True)
class Restart:
    ready_cpu: float
    cpu_ms_each: float
    peak_mib: float
    writes: int


def _stack(name: str) -> Manifest:
    thing = {"connection": "billing", "path": "/things/${metadata.name}", "desired": {"plan": "pro"}}
    return stack(name, {"name": "thing", "ensure": {"http": thing}}, interval="24h")


def _populate(bench: Bench, namespace: Namespace, numbers: range) -> float:
    """Adds a Stack for each number and an Operation for every tenth. Gives the peak MiB while new."""
    bench.create_all(namespace, (_stack(f"tenant-{number}") for number in numbers))
    bench.create_all(namespace, (charge(f"order-{number}") for number in numbers[::10]))
    began = time.time()
    with Operator(namespace) as operator:
        bench.wait_for_writes(namespace, began, _LEAST_WRITES * len(numbers), operator)
        wait_until_idle(operator, 5)
        return operator.peak_rss_bytes() / MIB


def _wait_for_checks(bench: Bench, count: int) -> None:
    eventually(lambda: len(bench.target.requests) >= count, "drift checks", timeout=PATIENCE, interval=0.5)


def _restart(bench: Bench, namespace: Namespace, stacks: int, start_up_cpu: float) -> Restart:
    """Until every Stack has been checked again."""
    bench.target.requests.clear()
    began = time.time()
    with Operator(namespace) as operator:
        ready_cpu = operator.cpu_seconds()
        _wait_for_checks(bench, stacks)
        wait_until_idle(operator)
        cpu_ms_each = 1000 * (operator.cpu_seconds() - start_up_cpu) / (stacks * 1.1)
        peak = operator.peak_rss_bytes() / MIB
    return Restart(ready_cpu, cpu_ms_each, peak, bench.writes(namespace, began).count)


def _time_to_first_call(bench: Bench, namespace: Namespace) -> float:
    """The median milliseconds from starting to create an Operation until its call arrives."""

    def probe() -> float:
        name, began = f"probe-{next(_probe_numbers)}", time.monotonic()
        namespace.create(charge(name))
        arrived = eventually(lambda: bench.calls.get(name), f"the call of {name}", interval=0.05)
        time.sleep(0.2)
        return 1000 * (arrived - began)

    return statistics.median(probe() for _ in range(_PROBES))


def _beside_drift_checks(bench: Bench, busy: Namespace, quiet: Namespace, stacks: int) -> float:
    bench.target.requests.clear()
    with Operator(busy, "--namespace", quiet.name):
        _wait_for_checks(bench, stacks // 20)
        waited = _time_to_first_call(bench, quiet)
        if len(bench.target.requests) >= stacks:
            print("The drift checks ended before the probes did, so that figure is too low.")
    return waited


def _beside_hanging_target(bench: Bench, quiet: Namespace, count: int) -> float:
    stuck = bench.namespace("hanging")
    hold = bench.target.hold("POST /charges", times=None, when=lambda request: "stuck" in request.data["ref"])
    bench.create_all(stuck, (charge(f"stuck-{number}") for number in range(count)))
    operator = Operator(stuck, "--namespace", quiet.name)
    with operator:
        hold.wait()
        waited = _time_to_first_call(bench, quiet)
        operator.kill()
    hold.release()
    return waited


def run(bench: Bench, stacks: int) -> None:
    quiet, namespace, few = bench.namespace("quiet"), bench.namespace("scale"), stacks // 10
    with Operator(quiet) as operator:
        wait_until_idle(operator, 1)
        start_up_cpu = operator.cpu_seconds()
        idle = _time_to_first_call(bench, quiet)
    _populate(bench, namespace, range(few))
    small = _restart(bench, namespace, few, start_up_cpu)
    converging_mib = _populate(bench, namespace, range(few, stacks))
    large = _restart(bench, namespace, stacks, start_up_cpu)
    growth, peak = large.cpu_ms_each / small.cpu_ms_each, max(large.peak_mib, converging_mib)
    print_table(
        "A restart, until every Stack has been checked",
        [
            ["Stacks + Operations", f"{few:,} + {few // 10:,}", f"{stacks:,} + {few:,}", "Target"],
            [
                "Peak memory, MiB",
                f"{small.peak_mib:.0f}",
                f"{large.peak_mib:.0f} ({converging_mib:.0f} when new)",
                f"200: {verdict(peak <= 200)}",
            ],
            ["API-server writes", small.writes, large.writes, f"0: {verdict(large.writes == 0)}"],
            [
                "CPU until ready, s",
                f"{small.ready_cpu:.1f}",
                f"{large.ready_cpu:.1f}",
                f"15: {verdict(large.ready_cpu <= 15)}",
            ],
            [
                "CPU for each owner, ms",
                f"{small.cpu_ms_each:.2f}",
                f"{large.cpu_ms_each:.2f}",
                f"1.2 times: {growth:.2f}, {verdict(growth <= 1.2)}",
            ],
        ],
    )
    loaded = {
        f"{stacks:,} drift checks due": _beside_drift_checks(bench, namespace, quiet, stacks),
        f"{few:,} Operations hanging in another namespace": _beside_hanging_target(bench, quiet, few),
    }
    print_table(
        "From creating an Operation to its first call",
        [
            ["", "Median, ms", "Target"],
            ["Idle", f"{idle:.0f}", ""],
            *(
                [what, f"{ms:.0f}", f"3 times idle: {ms / idle:.1f}, {verdict(ms <= 3 * idle)}"]
                for what, ms in loaded.items()
            ),
        ],
    )
