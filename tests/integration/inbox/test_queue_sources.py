"""Queues as sources: repeats, dead letters, back-pressure and reconnecting."""

import base64
import json
import random
import time
from functools import partial

import aio_pika
import pytest
from pamqp import encode

from tests.integration.inbox.support import (
    AmqpQueue,
    KafkaTopic,
    charging_inbox,
    dead_letters_of,
    operations_of,
    order,
    queue_source,
    retry,
    wait_inbox,
)
from tests.testbed.manifests import connection
from tests.testbed.waiting import consistently, eventually


@pytest.fixture
def consume(open_inbox, shared_namespace, name):
    def start(queue, settings=None, **spec):
        shared_namespace.apply(connection(f"{name}-broker", **(settings or queue.settings)))
        open_inbox(queue_source(f"{name}-broker", queue), **spec)

    return start


@pytest.mark.parametrize(
    "queue",
    ["amqp", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("kafka", "sqs"))],
    indirect=True,
)
def test_poison_becomes_dead_letters_and_blocks_nothing(queue, consume, shared_namespace, billing, name):
    poison = [b'{"ref": ', b"[" * 100_000, b'{"ref": "no amount"}']
    queue.put(*((f"poison-{index}", body) for index, body in enumerate(poison)))
    queue.put(
        ("poison-0", poison[0]), ("a", order("${1 + 1}")), ("a", order("${1 + 1}")), ("skip", order(amount=0))
    )
    consume(queue, when="${!has(message.body.amount) || message.body.amount != 0}")
    eventually(
        lambda: queue.is_drained() and billing.charges and len(dead_letters_of(shared_namespace, name)) == 3
    )
    kept = [
        body["spec"]["inputs"]["message"]["text"].encode() for body in dead_letters_of(shared_namespace, name)
    ]
    assert sorted(kept) == sorted(poison)

    queue.put(("a", order("other inputs")))
    (conflict,) = eventually(lambda: dead_letters_of(shared_namespace, name, "conflict"))
    assert billing.charges_by_ref() == {"${1 + 1}": 1}
    assert len(operations_of(shared_namespace, name)) == 5
    retry(shared_namespace, conflict, "charge")
    eventually(lambda: billing.charges_by_ref() == {"${1 + 1}": 1, "other inputs": 1})


@pytest.mark.parametrize("queue", ["kafka", "sqs"], indirect=True)
def test_without_a_header_the_brokers_own_id_is_the_key(queue, consume, billing):
    queue.put((None, order()), (None, order()))
    consume(queue)
    eventually(lambda: queue.is_drained() and billing.charges_by_ref() == {"1": 2})


def test_keyless_messages_each_wait_for_a_person(rabbitmq, consume, shared_namespace, billing, name):
    queue = AmqpQueue(rabbitmq)
    consume(queue, deadline="1s")
    for _ in range(2):
        message = {
            "properties": {},
            "routing_key": queue.name,
            "payload": json.dumps(order()),
            "payload_encoding": "string",
        }
        rabbitmq.api.post(f"/exchanges/{queue.vhost}/amq.default/publish", json=message).raise_for_status()
    eventually(lambda: len(dead_letters_of(shared_namespace, name, "keyless")) == 2 and queue.is_drained())
    assert billing.requests == []
    retry(shared_namespace, dead_letters_of(shared_namespace, name)[0], "charge")
    eventually(lambda: billing.charges_by_ref() == {"1": 1})


def test_properties_that_are_not_text_do_not_block_the_queue(rabbitmq, consume, billing, monkeypatch):
    queue = AmqpQueue(rabbitmq)
    strict = encode.METHODS["shortstr"]
    monkeypatch.setitem(
        encode.METHODS, "shortstr", lambda text: b"\x02\xff\xfe" if text == "binary" else strict(text)
    )
    queue.put(("binary", order("odd")), ("binary", order("odd")), ("plain", order("plain")))
    consume(queue)
    eventually(lambda: queue.is_drained() and len(billing.charges) >= 2)
    assert billing.charges_by_ref() == {"odd": 1, "plain": 1}


def test_a_message_too_large_for_an_operation_is_kept_whole(
    rabbitmq, consume, shared_namespace, billing, name
):
    queue = AmqpQueue(rabbitmq)
    body = {**order(), "padding": base64.b64encode(random.Random(1).randbytes(210_000)).decode()}
    queue.put(("large", body))
    consume(queue, inputs="${message.body}")
    (dead_letter,) = eventually(lambda: queue.is_drained() and dead_letters_of(shared_namespace, name))
    parts = [
        shared_namespace.get("Secret", part)["data"]["part"]
        for part in dead_letter["spec"]["inputs"]["messageSecrets"]
    ]
    assert json.loads(json.loads(b"".join(map(base64.b64decode, parts)))["text"]) == body
    consume(queue)
    retry(shared_namespace, dead_letter, "read")
    eventually(lambda: billing.charges_by_ref() == {"1": 1})


def test_a_dead_letter_does_not_show_a_credential_in_a_header(rabbitmq, consume, shared_namespace, name):
    queue = AmqpQueue(rabbitmq)
    message = aio_pika.Message(b"not json", message_id="1", headers={"X-Api-Key": "from-the-gateway"})
    queue.on_channel(lambda channel: channel.default_exchange.publish(message, queue.name))
    consume(queue)
    (dead_letter,) = eventually(lambda: queue.is_drained() and dead_letters_of(shared_namespace, name))
    assert "from-the-gateway" not in json.dumps(dead_letter)
    assert dead_letter["spec"]["inputs"]["messageSecrets"]


def test_the_same_id_from_another_broker_is_not_dropped(rabbitmq, consume, shared_namespace, billing, name):
    first, second = AmqpQueue(rabbitmq), AmqpQueue(rabbitmq)
    keyed = aio_pika.Message(json.dumps(order("keyed")).encode(), headers={"idempotency-key": "everywhere"})
    for queue in (first, second):
        queue.put(("1", order()))
        queue.on_channel(lambda channel: channel.default_exchange.publish(keyed, "credits"))
        consume(queue)
        eventually(queue.is_drained)
    eventually(lambda: dead_letters_of(shared_namespace, name, "conflict") and len(billing.charges) >= 2)
    assert len(operations_of(shared_namespace, name)) == 3
    assert billing.charges_by_ref() == {"1": 1, "keyed": 1}


def test_a_full_inbox_pauses_and_status_is_not_written_for_each_message(
    rabbitmq, consume, shared_namespace, apiserver, billing, name
):
    queue = AmqpQueue(rabbitmq)
    held = billing.hold("POST /charges", times=2)
    queue.put(*((str(index), order(str(index))) for index in range(8)))
    consume(queue, maxPending=2)
    wait_inbox(shared_namespace, name, saying="paused")
    assert len(operations_of(shared_namespace, name)) == 2
    held.release()
    eventually(lambda: len(billing.charges) == 8)
    wait_inbox(shared_namespace, name, saying="reading")
    assert sum(f"inboxes/status {name} " in write for write in apiserver.writes(shared_namespace.name)) <= 3


def test_it_reconnects_by_itself_and_shows_no_password(
    rabbitmq, consume, shared_operator, proxy, billing, name
):
    namespace, queue, gate = shared_operator.namespace, AmqpQueue(rabbitmq), proxy(rabbitmq.port)
    consume(queue, queue.through(gate.port))
    gate.refuse()
    status = wait_inbox(namespace, name, "Reconciling", saying="cannot read credits")
    queue.put(("a", order("a")))
    gate.resume()
    eventually(lambda: billing.charges_by_ref() == {"a": 1} and queue.is_drained())

    queue.on_channel(lambda channel: channel.queue_delete(queue.name))
    wait_inbox(namespace, name, "Reconciling", saying="no queue")
    queue.on_channel(lambda channel: channel.declare_queue(queue.name))
    queue.put(("b", order("b")))
    eventually(lambda: billing.charges_by_ref() == {"a": 1, "b": 1})
    wait_inbox(namespace, name)
    assert rabbitmq.password not in json.dumps(status) + shared_operator.log()


def test_a_suspended_or_deleted_inbox_leaves_messages_in_the_queue(
    rabbitmq, consume, shared_namespace, billing, name
):
    queue = AmqpQueue(rabbitmq)
    consume(queue)
    shared_namespace.apply(charging_inbox(name, queue_source(f"{name}-broker", queue), suspend=True))
    shared_namespace.wait("Inbox", name, lambda inbox: "no new messages" in inbox["status"]["message"])
    queue.put(("a", order("a")))
    consistently(lambda: queue.depth() == 1, seconds=0.5)
    consume(queue)
    eventually(lambda: billing.charges_by_ref() == {"a": 1})

    shared_namespace.delete("Inbox", name)
    eventually(
        lambda: (
            queue.on_channel(lambda channel: channel.get_queue(queue.name)).declaration_result.consumer_count
            == 0
        )
    )
    assert len(operations_of(shared_namespace, name)) == 1


def test_inputs_that_the_steps_cannot_use_do_not_fill_the_inbox(
    rabbitmq, consume, shared_namespace, billing, name
):
    queue = AmqpQueue(rabbitmq)
    queue.put(("a", {"ref": "a"}), ("b", order("b")), ("b", {"ref": "other inputs"}))
    consume(queue, inputs="${message.body}", maxPending=1)
    eventually(lambda: queue.is_drained() and len(dead_letters_of(shared_namespace, name, "unreadable")) == 2)
    assert billing.charges_by_ref() == {"b": 1}
    assert all("amount" in body["status"]["message"] for body in dead_letters_of(shared_namespace, name))


def test_a_stream_stalls_the_inbox_instead_of_being_skipped(rabbitmq, shared_namespace, billing, name):
    stream = AmqpQueue(rabbitmq, **{"x-queue-type": "stream"})
    stream.put(("a", order()))
    shared_namespace.apply(
        connection(f"{name}-broker", **stream.settings),
        billing.connection(name),
        charging_inbox(name, queue_source(f"{name}-broker", stream)),
    )
    wait_inbox(shared_namespace, name, "Stalled", saying="it is a stream")
    shared_namespace.delete("Inbox", name)
    assert billing.requests == []


@pytest.mark.slow
def test_records_older_than_retention_do_not_run_unasked_when_a_group_has_no_offsets(
    kafka, consume, shared_namespace, billing, name
):
    topic, long_ago = KafkaTopic(kafka), {"timestamp": int(time.time() - 7200) * 1000, "partition": 0}
    topic.put((None, order("old")), **long_ago)
    topic.put((None, order("recent")), partition=0)
    topic.put((None, order("old too")), **long_ago)
    consume(topic, retention="1h", maxStored=1)
    eventually(lambda: topic.depth() == 2)

    # Another connection, which finds an offset in the group.
    consume(topic, topic.settings | {"timeout": "20s"}, retention="1h")
    eventually(topic.is_drained)
    topic.put((None, order("backdated")), **long_ago)
    eventually(
        lambda: len(dead_letters_of(shared_namespace, name, "expired")) == 2 and len(billing.charges) > 1
    )
    assert billing.charges_by_ref() == {"recent": 1, "backdated": 1}
    retry(shared_namespace, dead_letters_of(shared_namespace, name)[0], "charge")
    eventually(lambda: len(billing.charges) == 3)


def test_a_mistyped_topic_is_reported_and_not_created(kafka, shared_namespace, billing, name):
    topic = KafkaTopic(kafka)
    topic.name += "-typo"
    shared_namespace.apply(
        connection(f"{name}-broker", **topic.settings),
        charging_inbox(name, queue_source(f"{name}-broker", topic)),
    )
    wait_inbox(shared_namespace, name, "Reconciling", saying="does not exist")
    shared_namespace.delete("Inbox", name)
    assert topic.name not in topic.all_topics()


def test_an_oversized_message_is_not_held_in_memory(rabbitmq, consume, shared_operator, billing, name):
    queue = AmqpQueue(rabbitmq, **{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "rejected"})
    rejected = partial(queue.on_channel, lambda channel: channel.declare_queue("rejected"))
    rejected()
    consume(queue, when="${has(message.body)}")
    before = shared_operator.peak_rss_bytes()
    queue.put(("huge", b"x" * 60 * 2**20), ("empty", b""), ("a", order("a")))
    eventually(lambda: billing.charges_by_ref() == {"a": 1})
    assert shared_operator.peak_rss_bytes() - before < 30 * 2**20
    eventually(lambda: len(dead_letters_of(shared_operator.namespace, name)) == 2)
    assert "message huge is too large" in json.dumps(dead_letters_of(shared_operator.namespace, name))
    assert rejected().declaration_result.message_count == 1
