"""Runs the contenders one after another on one PostgreSQL, and prints the tables."""

import math
import sys
from collections.abc import Collection
from functools import partial

from benchmarks.bench import MIB, Bench, print_table, verdict
from benchmarks.store import with_fixpoint
from benchmarks.store.rig import DurablePostgres, Figures, Program, Rig
from benchmarks.store.senders import SENDERS
from tests.testbed.manifests import REPOSITORY
from tests.testbed.provision import pinned_python

PARTS = ["table", "dbos", "fixpoint", "retained", "rabbitmq", "outbox"]
_KEYS = 3000
_RETAINED = 1_000_000


def run(bench: Bench, size: float, parts: Collection[str], rounds: int) -> None:
    keys, retained = math.ceil(_KEYS * size), math.ceil(_RETAINED * size)
    ordered = f"{with_fixpoint.LANES} order keys"
    rows = {
        "table": ("A hand-written key table", partial(_rival, "with_key_table")),
        "dbos": ("DBOS", partial(_rival, "with_dbos")),
        "fixpoint": ("Fixpoint", partial(with_fixpoint.over_http, bench, 0)),
        "retained": (f"Fixpoint, {retained:,} keys kept", partial(with_fixpoint.over_http, bench, retained)),
        "rabbitmq": (f"Fixpoint from RabbitMQ, {ordered}", partial(with_fixpoint.from_rabbitmq, bench)),
        "outbox": (f"Fixpoint from an outbox, {ordered}", partial(with_fixpoint.from_outbox, bench)),
    }
    found: dict[str, Figures] = {}
    with DurablePostgres() as postgres, Program("target") as target:
        rig = Rig(postgres, target, keys, rounds)
        for part, (title, measure) in rows.items():
            if part in parts:
                found[part] = measure(rig)
                print(f"{title}: {found[part].keys_a_second:,.0f} keys a second", file=sys.stderr)
    header = [
        "",
        "Keys a second",
        "CPU a key",
        "PostgreSQL's CPU a key",
        "Repeats a second",
        "API-server writes",
        "Peak memory",
    ]
    print_table(
        f"{keys:,} keys from {SENDERS} senders, each charged exactly once",
        [header, *([rows[part][0], *_cells(figures)] for part, figures in found.items())],
    )
    if goals := _goals(found, keys):
        print_table("The store's goals", [["", "Measured", "Goal", ""], *goals])


def _rival(module: str, rig: Rig) -> Figures:
    python, postgres = pinned_python(REPOSITORY / "requirements" / "bench.txt"), rig.postgres
    database_url = f"{postgres.url(postgres.create_database())}?user={postgres.username}"
    with Program(module, database_url, rig.target.url, python=python) as rival:
        return rig.median(partial(rig.requests, f"{rival.url}/orders", rival.process))


def _cells(figures: Figures) -> list[str]:
    return [
        f"{figures.keys_a_second:,.0f}",
        f"{figures.cpu_each * 1000:.2f} ms",
        f"{figures.database_cpu_each * 1000:.2f} ms",
        "" if figures.repeats_a_second is None else f"{figures.repeats_a_second:,.0f}",
        "" if figures.api_writes is None else str(figures.api_writes),
        f"{figures.peak_bytes / MIB:.0f} MiB",
    ]


def _goals(found: dict[str, Figures], keys: int) -> list[list[str]]:
    def at_least(what: str, ratio: float, goal: float) -> list[str]:
        return [what, f"{ratio:.2f}", f"at least {goal}", verdict(ratio >= goal)]

    goals = []
    fixpoint, dbos, table, retained = map(found.get, ["fixpoint", "dbos", "table", "retained"])
    if fixpoint and dbos:
        goals.append(at_least("Keys a second, of DBOS's", fixpoint.keys_a_second / dbos.keys_a_second, 2))
    if fixpoint and table:
        ratio = fixpoint.repeats_a_second / table.repeats_a_second
        goals.append(at_least("Repeats a second, of the key table's", ratio, 0.5))
    if fixpoint:
        # The Inbox's status is written now and then, however many keys there are.
        each = fixpoint.api_writes / keys
        goals.append(["API-server writes a key", f"{each:.3f}", "under 0.01", verdict(each < 0.01)])
    if fixpoint and retained:
        ratio = retained.keys_a_second / fixpoint.keys_a_second
        goals.append(at_least("Keys a second with retained keys, of the empty rate", ratio, 0.8))
    if retained:
        peak = retained.peak_bytes / MIB
        goals.append(["Peak memory with retained keys", f"{peak:.0f} MiB", "200 MiB", verdict(peak <= 200)])
    return goals
