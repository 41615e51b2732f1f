"""Runs many schedules, or replays one: `python -m tests.simulation --help`."""

import argparse
import gc
import logging
import multiprocessing
import sys
import time
from functools import partial

from tests.simulation.schedule import run_schedule
from tests.testbed.postgres import Postgres


def _failure(store_url, seed):
    try:
        run_schedule(seed, store_url=store_url)
    except Exception as error:
        return f"seed {seed}: {type(error).__name__}: {error}"
    return None


def _prepare_worker():
    logging.disable(logging.ERROR)  # a crash fails its schedule, and a replay prints it
    gc.freeze()
    gc.set_threshold(20_000)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    parser.add_argument("--schedules", type=int, default=1_000_000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--processes", type=int, help="default: one for each core")
    parser.add_argument("--replay", type=int, metavar="SEED", help="print all that happens in one schedule")
    parser.add_argument("--store", action="store_true", help="keep the records in a PostgreSQL of its own")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if not options.store:
        return _run(options, None)
    with Postgres() as postgres:
        return _run(options, postgres.url_with_login())


def _run(options, store_url):
    if options.replay is not None:
        run_schedule(options.replay, verbose=True, store_url=store_url)
        return 0

    seeds = range(options.first_seed, options.first_seed + options.schedules)
    began, failures = time.perf_counter(), 0
    with multiprocessing.Pool(options.processes, initializer=_prepare_worker) as pool:
        for count, failure in enumerate(pool.imap(partial(_failure, store_url), seeds, chunksize=100), 1):
            if failure:
                failures += 1
                print(failure, flush=True)
            if count % 10_000 == 0 or count == len(seeds):
                print(
                    f"{count:,} schedules, {failures} failed, {time.perf_counter() - began:.0f} s", flush=True
                )
    if failures:
        print(f"Replay one with: python -m tests.simulation{' --store' * options.store} --replay SEED")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
