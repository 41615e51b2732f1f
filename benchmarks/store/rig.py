"""What every contender runs against, and how a run is timed and judged."""

import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import httpx
import psutil

from benchmarks.store.senders import send_all
from tests.testbed.manifests import REPOSITORY
from tests.testbed.ports import accepts_connections
from tests.testbed.postgres import Postgres
from tests.testbed.process import Process, peak_rss_bytes
from tests.testbed.server import HttpServer
from tests.testbed.waiting import eventually

_WARM_UP_KEYS = 256
_PATIENCE = 600


class DurablePostgres(Postgres):
    """PostgreSQL's own defaults, where the testbed has cheaper ones."""

    more_settings: ClassVar[dict[str, str]] = {"fsync": "on", "shared_buffers": "128MB"}


class Program(HttpServer):
    """A module of this package that serves HTTP on the port that is its first argument."""

    def __init__(self, module: str, *arguments: str, python: Path | str = sys.executable) -> None:
        self.process_name = module
        super().__init__()
        self._command = [python, "-m", f"{__package__}.{module}", self.port, *arguments]

    def start(self) -> None:
        self.process.start(self._command, {"PYTHONPATH": REPOSITORY})
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.kill()

    def is_ready(self) -> bool:
        return accepts_connections(self.port)


class Charge(NamedTuple):
    order: int
    id: str
    time: float


@dataclass(frozen=True)
class Figures:
    keys_a_second: float
    cpu_each: float  # seconds in the contender's processes
    database_cpu_each: float
    peak_bytes: int
    repeats_a_second: float | None = None
    api_writes: int | None = None


class Rig:
    def __init__(self, postgres: Postgres, target: Program, keys: int, rounds: int) -> None:
        self.postgres = postgres
        self.target = target
        self.keys = keys
        self._rounds = rounds
        self._next_order = 0
        self._client = httpx.Client(base_url=target.url, trust_env=False, timeout=60)

    def median(self, measure: Callable[[range], Figures]) -> Figures:
        """Warm up, measure each round on new orders, and give the round with the median rate."""
        measure(self.new_orders(min(_WARM_UP_KEYS, self.keys)))
        rounds = [measure(self.new_orders(self.keys)) for _ in range(self._rounds)]
        return sorted(rounds, key=lambda figures: figures.keys_a_second)[(self._rounds - 1) // 2]

    def requests(self, url: str, contender: Process, orders: range) -> Figures:
        """Send each order, and then each once more."""
        answers: dict[int, bytes] = {}

        def send() -> float:
            answers.update(send_all(url, orders))
            return time.monotonic()

        figures = self._timed(contender, orders, send)
        began = time.monotonic()
        repeated = send_all(url, orders)
        repeats_a_second = len(orders) / (time.monotonic() - began)
        for order, charge, _ in self._charged_once(orders):
            for answer in answers[order], repeated[order]:
                if f'"{charge}"'.encode() not in answer:
                    raise RuntimeError(f"Order {order} is the charge {charge}, but was answered {answer!r}")
        return replace(figures, repeats_a_second=repeats_a_second)

    def backlog(
        self, release: Callable[[], object], contender: Process, orders: range, lanes: int
    ) -> Figures:
        """From `release` until the target has the last order. Its number modulo `lanes` is its lane."""

        def drain() -> float:
            release()
            eventually(
                lambda: self._client.get("/count").json() >= orders.stop,
                f"{len(orders)} charges",
                timeout=_PATIENCE,
                explain=contender.log_tail,
            )
            return self._charges()[-1].time

        figures = self._timed(contender, orders, drain)
        by_lane = sorted((charge.order for charge in self._charged_once(orders)), key=lambda n: n % lanes)
        for earlier, later in itertools.pairwise(by_lane):
            if earlier % lanes == later % lanes and earlier > later:
                raise RuntimeError(f"Order {earlier} overtook {later} in its lane")
        return figures

    def _timed(self, contender: Process, orders: range, work: Callable[[], float]) -> Figures:
        """`work` gives the time at which it ended."""
        self.postgres.query("CHECKPOINT")  # or one run might pay for the writes of another
        cpu, database_cpu = _cpu_seconds(contender), _cpu_seconds(self.postgres.process)
        began = time.monotonic()
        ended = work()
        return Figures(
            keys_a_second=len(orders) / (ended - began),
            cpu_each=(_cpu_seconds(contender) - cpu) / len(orders),
            database_cpu_each=(_cpu_seconds(self.postgres.process) - database_cpu) / len(orders),
            peak_bytes=sum(peak_rss_bytes(member.pid) for member in contender.family()),
        )

    def new_orders(self, count: int) -> range:
        self._next_order += count
        return range(self._next_order - count, self._next_order)

    def _charges(self) -> list[Charge]:
        return [Charge(*charge) for charge in self._client.get("/seen").json()]

    def _charged_once(self, orders: range) -> list[Charge]:
        """The charges of `orders`. Earlier orders are counted again too, since a duplicate can come late."""
        charges = self._charges()
        counts = Counter(charge.order for charge in charges)
        if wrong := [(order, counts[order]) for order in range(orders.stop) if counts[order] != 1]:
            raise RuntimeError(f"{len(wrong)} orders were not charged once. Order and count: {wrong[:10]}")
        return [charge for charge in charges if charge.order in orders]


def _cpu_seconds(process: Process) -> float:
    """With that of its children, living or ended."""
    total = 0.0
    for member in process.family():
        with suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total
