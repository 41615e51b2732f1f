"""Deliveries a second into an HTTP Inbox, and what each remembered key costs in etcd."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from benchmarks.bench import CLIENTS, Bench, charge, print_table
from tests.testbed.cluster import Namespace
from tests.testbed.manifests import resource
from tests.testbed.operator import Operator
from tests.testbed.ports import free_port

_LEAST_WRITES = 5  # the Operation, and the four of its run


def _deliver_all(url: str, count: int) -> float:
    with httpx.Client(trust_env=False, timeout=120) as client, ThreadPoolExecutor(CLIENTS) as senders:

        def deliver(number: int) -> None:
            headers = {"Authorization": "Bearer sk_benchmark", "Idempotency-Key": f"key-{number}"}
            client.post(url, headers=headers, json={"order": number}).raise_for_status()

        began = time.monotonic()
        list(senders.map(deliver, range(count)))
        return count / (time.monotonic() - began)


def _etcd_bytes_each(bench: Bench, namespace: Namespace, plural: str) -> float:
    prefix = f"/registry/fixpoint.dev/{plural}/{namespace.name}"
    bounds = {"key": f"{prefix}/", "range_end": f"{prefix}0"}
    query = {name: base64.b64encode(key.encode()).decode() for name, key in bounds.items()}
    stored = httpx.post(f"{bench.apiserver.etcd_url}/v3/kv/range", json=query, trust_env=False).json()["kvs"]
    return sum(len(base64.b64decode(pair[part])) for pair in stored for part in ("key", "value")) / len(
        stored
    )


def run(bench: Bench, count: int) -> None:
    namespace, address = bench.namespace("inbox"), f"127.0.0.1:{free_port()}"
    source = {"http": {"scheme": "Bearer", "secret": '${secret("billing", "token")}', "wait": "0s"}}
    inputs = {"order": "${message.body.order}"}
    namespace.apply(
        resource("Inbox", "orders", source=source, inputs=inputs, steps=charge("any")["spec"]["steps"])
    )
    bench.calls.clear()
    with Operator(namespace, "--inbox-address", address) as operator:
        began, url = time.time(), f"http://{address}/inbox/{namespace.name}/orders"
        accepted = _deliver_all(url, count)
        bench.wait_for_calls(count)
        bench.wait_for_writes(namespace, began, _LEAST_WRITES * count, operator)
        finished = count / bench.writes(namespace, began).seconds
        repeats = _deliver_all(url, count)

    floor_namespace, began = bench.namespace("inbox-floor"), time.monotonic()
    bench.create_all(floor_namespace, (charge(f"order-{number}") for number in range(count)))
    floor = count / (time.monotonic() - began)
    print_table(
        f"{count:,} deliveries to an Inbox",
        [
            ["", "Measured"],
            ["Floor: Operations created a second by a bare client", f"{floor:.0f}"],
            ["New keys accepted a second, while their Operations run", f"{accepted:.0f}"],
            ["New keys run to their end a second", f"{finished:.0f}"],
            ["Repeats answered a second", f"{repeats:.0f}"],
            [
                "etcd bytes for each retained key (its Receipt)",
                f"{_etcd_bytes_each(bench, namespace, 'receipts'):.0f}",
            ],
            [
                "etcd bytes more until its Operation's TTL",
                f"{_etcd_bytes_each(bench, namespace, 'operations'):.0f}",
            ],
        ],
    )
