"""Run the workload on several replicas while they, and the servers around them, are knocked over."""

import argparse
import random
import signal
import sys
import time
from contextlib import ExitStack, nullcontext
from functools import partial

import httpx
from rich.console import Console

from benchmarks.bench import print_table
from hack.chaos.person import Person
from hack.chaos.replicas import Replicas, ServingReplica
from hack.chaos.senders import Senders
from hack.chaos.verdict import judge
from hack.chaos.workload import KINDS, Workload
from tests.testbed.apiserver import ApiServer
from tests.testbed.billing import Billing
from tests.testbed.operator import Operator
from tests.testbed.postgres import Postgres
from tests.testbed.rabbitmq import RabbitMQ
from tests.testbed.server import Server, temporary_folder
from tests.testbed.store import new_store

# Each pick is seconds frozen, or None for SIGKILL. 11 outlasts a call's timeout plus settle, and 20 a Lease.
LONGEST_FREEZE = 20
BLOWS = [None] * 8 + [1, 3, 11, LONGEST_FREEZE]

# The default of each option on etcd, its default with --store, and its help.
OPTIONS = {
    "effects": (2000, 20_000, "effects to ask for"),
    "blows": (100, 200, "kills and freezes of a replica"),
    "replicas": (2, 3, "replicas of the operator"),
    "pace": (0.0, 3.0, "least seconds from blow to blow, so that the work keeps up"),
    "lost-replies": (0.1, 0.02, "share of the HTTP target's replies that are lost"),
}

console = Console(markup=False, highlight=False, soft_wrap=True)


class Store(Postgres):
    def stop(self) -> None:
        self.process.stop(signal.SIGQUIT)  # as in a crash: only what has been committed to its log is kept


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make chaos ARGS=")
    parser.add_argument(
        "--store", action="store_true", help="keep records in PostgreSQL, and send most effects to Inboxes"
    )
    for name, (on_etcd, on_store, meaning) in OPTIONS.items():
        parser.add_argument(
            f"--{name}", type=type(on_etcd), help=f"{meaning} ({on_etcd}; --store: {on_store})"
        )
    parser.add_argument(
        "--leader-election",
        action=argparse.BooleanOptionalAction,
        help="without it, all replicas work as leaders (on only with --store)",
    )
    parser.add_argument("--restarts", type=int, default=2, help="of each server (2)")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults, but not their timing (1)")
    parser.add_argument(
        "--patience", type=float, default=300, help="seconds to bear no progress once faults stop (300)"
    )
    is_on_store = parser.parse_known_args()[0].store
    defaults = {name.replace("-", "_"): values[is_on_store] for name, values in OPTIONS.items()}
    parser.set_defaults(leader_election=is_on_store, **defaults)
    arguments = parser.parse_args()
    if arguments.effects < 1 or arguments.blows < 1 or arguments.replicas < 2:
        parser.error("--effects and --blows must be at least 1, and --replicas at least 2")
    return arguments


def knock_over(
    workload: Workload, replicas: Replicas, servers: list[Server], arguments: argparse.Namespace
) -> None:
    chance, outages = random.Random(arguments.seed), servers * arguments.restarts
    began = time.monotonic()
    for blow in range(arguments.blows):
        next_blow = time.monotonic() + arguments.pace
        victim = replicas.pick_victim()
        workload.ask_for(share(arguments.effects, blow, arguments.blows))
        replicas.wait_for_a_call(victim)
        if seconds := chance.choice(BLOWS):
            replicas.freeze(victim, seconds)
        else:
            replicas.kill(victim)
        for number in share(len(outages), blow, arguments.blows):
            outages[number].restart()
            replicas.tally[f"{type(outages[number]).__name__} restarts"] += 1
        if (blow + 1) % 10 == 0:
            took, arrived = time.monotonic() - began, len(workload.arrivals())
            console.print(f"{blow + 1} blows in {took:.0f} s; {arrived} of {len(workload.asked)} effects")
        time.sleep(max(0, next_blow - time.monotonic()))
    replicas.wait_for_thaws()
    arrived = set(workload.arrivals())
    for kind in KINDS:
        count = sum(effect.kind == kind and effect.ref in arrived for effect in workload.asked)
        replicas.tally[f"{kind} effects before the faults stopped"] = count


def share(total: int, part: int, parts: int) -> range:
    return range(total * part // parts, total * (part + 1) // parts)


def drain(workload: Workload, replicas: Replicas, person: Person, patience: float) -> list[str]:
    """Wait until nothing is unfinished, or nothing moves any more. Gives what is left."""
    workload.billing.clear_faults()
    last_state, deadline = None, time.monotonic() + patience
    while True:
        replicas.revive()
        try:
            operations = workload.namespace.list("Operation")
            waiting = workload.unfinished(operations)
        except httpx.HTTPError as error:  # an overloaded API server gives up on a long listing
            if time.monotonic() > deadline:
                return [f"cannot see what is left: {error}"]
            console.print(f"Listing again: {error}")
            time.sleep(10)
            continue
        state = (len(waiting), len(set(workload.arrivals())))
        if state != last_state:
            last_state, deadline = state, time.monotonic() + patience
        if not waiting or time.monotonic() > deadline:
            return waiting
        console.print(f"Waiting: {'; '.join(waiting)[:160]}")
        person.resolve(operations)
        time.sleep(10)


def report(workload: Workload, person: Person) -> list[str]:
    """Print the table, and give what is wrong in it."""
    arrivals, resolved, faults = workload.arrivals(), set(person.resolved.values()), []
    rows = [
        ["Effect", "Asked", "Declared", "In lanes", "Seen", "Duplicated", "Lost", "Out of order", "Resolved"]
    ]
    for kind, title in KINDS.items():
        asked = [effect for effect in workload.asked if effect.kind == kind]
        found = judge(asked, arrivals)
        wrong = {"Duplicated": found.duplicated, "Lost": found.lost, "Out of order": found.out_of_order}
        counts = (
            len(asked),
            sum(effect.is_declared for effect in asked),
            sum(effect.lane is not None for effect in asked),
            found.seen,
            *map(len, wrong.values()),
            sum(effect.ref in resolved for effect in asked),
        )
        rows.append([title, *counts])
        faults += [f"{what}: {', '.join(refs[:20])}" for what, refs in wrong.items() if refs]
    print_table("What the targets saw", rows)
    return faults


def main() -> int:
    arguments, started = parse_arguments(), time.monotonic()
    logs = temporary_folder("chaos")
    console.print(f"Starting servers. The replicas log to {logs}")
    with ExitStack() as running:
        servers = [running.enter_context(server()) for server in (ApiServer, Postgres, RabbitMQ)]
        apiserver, postgres, rabbitmq = servers
        billing = running.enter_context(Billing())
        apiserver.cluster.install_crds()
        namespace = apiserver.cluster.namespace("chaos")

        new_replica = partial(Operator, namespace)
        if arguments.store:
            servers.insert(0, store := running.enter_context(Store()))
            new_replica = partial(ServingReplica, namespace, env={"FIXPOINT_STORE": new_store(store)})
        operators = [
            new_replica(leader_election=arguments.leader_election, folder=logs / f"replica-{number + 1}")
            for number in range(arguments.replicas)
        ]
        senders = None
        if arguments.store:
            senders = running.enter_context(Senders([each.inboxes_url for each in operators]))
        workload = Workload(namespace, billing, postgres, rabbitmq, senders, arguments.seed)
        workload.prepare(arguments.lost_replies)
        for each in operators:
            running.enter_context(each)
        replicas = Replicas(operators, random.Random(arguments.seed), elected=arguments.leader_election)
        person = Person(workload)
        with person.on_call(LONGEST_FREEZE) if senders else nullcontext():
            knock_over(workload, replicas, servers, arguments)
        stuck = drain(workload, replicas, person, arguments.patience)
        faults = report(workload, person) + [f"Stuck: {line}" for line in stuck[:20]]
        faults += senders.wrong_answers[:20] if senders else []

    replicas.tally["leaders elected"] = replicas.count_in_logs("Leading: took the Lease")
    console.print(", ".join(f"{what}: {count}" for what, count in sorted(replicas.tally.items())))
    for line in faults:
        console.print(line, style="red")
    verdict = "FAILED" if faults else "No duplicate, no loss, no lane out of order"
    console.print(f"{verdict}, in {time.monotonic() - started:.0f} s.", style="bold")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
