"""The job as a one-step Inbox on the store: over HTTP, from RabbitMQ and from an outbox."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import aio_pika

from benchmarks.bench import Bench
from benchmarks.store.retained import clone_finished_row
from benchmarks.store.rig import Figures, Rig
from benchmarks.store.senders import SENDERS, TOKEN
from tests.testbed.manifests import Manifest, connection, resource, secret
from tests.testbed.operator import Operator
from tests.testbed.ports import HOST, free_port
from tests.testbed.rabbitmq import RabbitMQ
from tests.testbed.store import new_store

LANES = 100
_NAME = "orders"


class _Installation:
    """An Inbox in a new namespace, and an operator with a new store."""

    def __init__(self, bench: Bench, rig: Rig, *needs: Manifest, **spec: object) -> None:
        self.bench, self.rig = bench, rig
        self.namespace = bench.apiserver.cluster.new_namespace("store")
        self.store = new_store(rig.postgres)
        address = f"{HOST}:{free_port()}"
        self.url = f"http://{address}/inbox/{self.namespace.name}/{_NAME}"
        self.operator = Operator(self.namespace, "--store", self.store, "--inbox-address", address)
        call = {"connection": "billing", "method": "POST", "path": "/charges", "json": "${inputs}"}
        self.namespace.apply(
            *needs,
            connection("billing", http={"url": rig.target.url}, maxConcurrent=SENDERS),
            resource(
                "Inbox",
                _NAME,
                inputs={"order": "${message.body.order}"},
                steps=[{"name": "charge", "once": {"http": call}, "outputs": {"id": "${result.id}"}}],
                outputs={"payment": "${steps.charge.id}"},
                **spec,
            ),
        )

    def wait_for_inbox(self) -> None:
        def is_current(inbox: Manifest) -> bool:
            status = inbox.get("status", {})
            return status.get("store") and status["observedGeneration"] == inbox["metadata"]["generation"]

        self.namespace.wait("Inbox", _NAME, is_current, what="on the store")

    def suspend(self, suspended: bool) -> None:
        self.namespace.patch("Inbox", _NAME, {"spec": {"suspend": suspended}})

    def median(self, measure: Callable[[range], Figures]) -> Figures:
        def with_writes(orders: range) -> Figures:
            began = time.time()
            figures = measure(orders)
            return replace(figures, api_writes=self.bench.writes(self.namespace, began).count)

        return self.rig.median(with_writes)


def over_http(bench: Bench, retained: int, rig: Rig) -> Figures:
    source = {"http": {"scheme": "Bearer", "secret": '${secret("senders", "token")}'}}
    installed = _Installation(bench, rig, secret("senders", token=TOKEN), source=source)
    with installed.operator as operator:
        installed.wait_for_inbox()
        measure = partial(rig.requests, installed.url, operator.process)
        if retained:
            measure(rig.new_orders(1))
            operator.stop()
            clone_finished_row(rig.postgres, installed.store, retained)
            operator.start()  # so that the peak includes whatever a start reads
        return installed.median(measure)


def from_rabbitmq(bench: Bench, rig: Rig) -> Figures:
    async def publish(url: str, orders: range) -> None:
        async with await aio_pika.connect(url) as broker:
            exchange = (await broker.channel()).default_exchange
            messages = (
                aio_pika.Message(
                    json.dumps({"order": order, "account": f"account-{order % LANES}"}).encode(),
                    content_type="application/json",
                    message_id=f"key-{order}",
                    delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
                )
                for order in orders
            )
            await asyncio.gather(*(exchange.publish(message, _NAME) for message in messages))

    with RabbitMQ() as rabbitmq:
        vhost = rabbitmq.create_vhost()
        rabbitmq.api.put(f"/queues/{vhost}/{_NAME}", json={"durable": True}).raise_for_status()
        url = rabbitmq.url(vhost, credentials=True)
        broker = connection("broker", amqp={"url": url})
        source = {"queue": {"connection": "broker", "name": _NAME}}
        return _from_backlog(bench, rig, broker, source, lambda orders: asyncio.run(publish(url, orders)))


def from_outbox(bench: Bench, rig: Rig) -> Figures:
    database = rig.postgres.create_database()
    query = partial(rig.postgres.query, database=database)
    query('CREATE TABLE outbox (id bigserial PRIMARY KEY, "order" int, account text, relayed_at timestamptz)')
    query("CREATE INDEX ON outbox (id) WHERE relayed_at IS NULL")

    def insert(orders: range) -> None:
        rows = "SELECT n, 'account-' || mod(n, %s) FROM generate_series(%s::int, %s::int) n"
        query(f'INSERT INTO outbox ("order", account) {rows}', [LANES, orders[0], orders[-1]])

    application = connection("db", sql={"url": rig.postgres.url(database), "username": rig.postgres.username})
    source = {"outbox": {"connection": "db", "table": "outbox", "doneColumn": "relayed_at"}}
    return _from_backlog(bench, rig, application, source, insert)


def _from_backlog(
    bench: Bench, rig: Rig, origin: Manifest, source: Manifest, fill: Callable[[range], None]
) -> Figures:
    """The source is filled while the Inbox is suspended, so that the producer takes none of the CPU."""
    installed = _Installation(bench, rig, origin, source=source, orderKey="${message.body.account}")

    def measure(orders: range) -> Figures:
        installed.suspend(True)
        installed.wait_for_inbox()
        fill(orders)
        return rig.backlog(lambda: installed.suspend(False), installed.operator.process, orders, LANES)

    with installed.operator:
        installed.wait_for_inbox()
        return installed.median(measure)
