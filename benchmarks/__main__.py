"""Runs the benchmarks side by side on one API server, and prints their tables."""

import argparse
import os
from contextlib import ExitStack
from pathlib import Path

from benchmarks import backlog, inbox, scale, sharing
from benchmarks.bench import Bench
from benchmarks.store import comparison
from tests.testbed.apiserver import ApiServer
from tests.testbed.fake_api import FakeApi

BENCHMARKS = {
    "backlog": (backlog.run, 1000),
    "inbox": (inbox.run, 1000),
    "cel": (sharing.run_cel, 800),
    "memory": (sharing.run_memory, 50),
    "scale": (scale.run, 10_000),  # last, since its objects stay in the API server
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", action="append", choices=["store", *BENCHMARKS])
    parser.add_argument("--size", type=float, default=1, help="a share of the full size, such as 0.1")
    parser.add_argument(
        "--part", action="append", choices=comparison.PARTS, help="only this row of the store's benchmark"
    )
    parser.add_argument("--rounds", type=int, default=1, help="of each of the store's rows; shows the median")
    options = parser.parse_args()
    if options.size <= 0 or options.rounds < 1:
        parser.error("--size and --rounds must be above 0")
    with ExitStack() as servers:
        running = os.environ.get("FIXPOINT_TEST_CLUSTER")
        apiserver = ApiServer(Path(running)) if running else servers.enter_context(ApiServer())
        apiserver.cluster.install_crds()
        bench = Bench(apiserver, servers.enter_context(FakeApi()))
        for name in options.only or (["store"] if options.part else ["store", *BENCHMARKS]):
            if name == "store":
                comparison.run(bench, options.size, options.part or comparison.PARTS, options.rounds)
            else:
                run, full_size = BENCHMARKS[name]
                run(bench, round(full_size * options.size))


if __name__ == "__main__":
    main()
