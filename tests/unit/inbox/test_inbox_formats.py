"""If any of this changed, the repeats of stored keys would run again after an upgrade."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import aiormq

from controller.api.connection import ConnectionSpec
from controller.api.inbox import OutboxSource
from controller.connections import amqp, kafka, sqs
from controller.connections.amqp_frames import CuttingReader
from controller.connections.live import LiveConnection
from controller.inbox import outbox
from controller.inbox.bookmark import notes_in, secret_for
from controller.inbox.dead_letters import pack, unpack
from controller.inbox.delivery import Delivery, inbox_label, operation_name
from controller.inbox.endpoint import message_of as request_message
from controller.inbox.message import Message
from controller.inbox.operations import delivery_of
from controller.inbox.pump import message_of
from controller.inbox.senders import SENDERS

GOLDEN = Path(__file__).parents[2] / "golden" / "inbox.json"
LINK = LiveConnection("shop", "broker", ConnectionSpec(amqp={"url": "amqp://broker.test:5672/shop"}), None)


def kafka_message(*headers, timestamp=1700000000000):
    record = SimpleNamespace(
        topic="t", partition=1, offset=7, timestamp=timestamp, headers=headers, key=None, value=b"{}"
    )
    return message_of(kafka._received(record, is_new=True))


async def amqp_message():
    channel = SimpleNamespace(
        closing=asyncio.Future(), on_consumer_cancel_callbacks=set(), is_closed=False, number=1
    )
    (reader := CuttingReader()).sizes_on(1).append(2)
    consumer = amqp._Consumer(LINK, "q", channel, reader, may_be_stream=False)
    header = SimpleNamespace(properties=aiormq.spec.Basic.Properties(message_id="m"))
    await consumer.take(SimpleNamespace(header=header, body=b"{}", delivery_tag=1, routing_key="q"))
    return message_of((await consumer.receive(1))[0])


def outbox_message():
    source = OutboxSource(connection="db", table="app.outbox", done_column="done")
    table = outbox._Outbox(LINK, source, SimpleNamespace(notes={"note": "arrival"}))
    return message_of(table._received(outbox._Waiting(7, "note"), {"id": 7, "amount": 1, "done": None}))


async def current_formats():
    messages = {
        "bearer": await request_message(SENDERS["Bearer"], {"idempotency-key": r'"a \"key\""'}, b""),
        "cloudevent": await request_message(
            SENDERS["Bearer"], {"ce-source": "/shop", "ce-id": "%C3%A9"}, b""
        ),
        "github": await request_message(SENDERS["GitHub"], {"x-github-delivery": "1"}, b"{}"),
        "stripe": await request_message(SENDERS["Stripe"], {}, b'{"id": "evt_1"}'),
        "standard": await request_message(SENDERS["StandardWebhooks"], {"webhook-id": "msg_1"}, b"{}"),
        "amqp": await amqp_message(),
        "outbox": outbox_message(),
        "kafka": kafka_message(),
        "header": kafka_message(("Idempotency-Key", b"k")),
        "sqs": message_of(sqs._received({"Body": "{}", "ReceiptHandle": "r", "MessageId": "m"}, False)),
    }
    inbox = SimpleNamespace(
        name="pay",
        key_template=None,
        declared={"inputs": {"n": "${message.body.n}"}, "steps": [{"name": "a"}]},
    )
    unreadable = Message(
        b"\xff", {"a": "b"}, "text/plain", "1", ["key", "1"], "v1:0", {"offset": 7}, nonce="n"
    )
    return {
        "names": {source: operation_name("pay", message.identity) for source, message in messages.items()},
        "origins": {source: message.origin for source, message in messages.items() if message.origin},
        "longInbox": [operation_name("a" * 29 + "." + "b" * 200, ("key", "k")), inbox_label("a" * 64)],
        "delivery": delivery_of(inbox, unreadable, {"n": 1}, "1", "v1:0").annotation(),
        "unreadable": pack(unreadable),
    }


async def test_names_and_records_are_as_they_were_released():
    assert await current_formats() == json.loads(GOLDEN.read_text())


def formats_with_arrivals():
    inbox = SimpleNamespace(name="pay", uid="1", key_template="${message.id}", declared={"steps": []})
    message = Message(b"{", id="7", identity=("row", "t", "7"), nonce="n")
    message = replace(message, order_key="outbox", arrival="a", written_at=1.5)
    return {
        "delivery": delivery_of(inbox, message, {}, "7").annotation(),
        "unreadable": pack(message),
        "bookmark": secret_for(inbox, operation_name("pay", ("bookmark",)), {"topic/0": 7}),
    }


def test_arrivals_and_bookmarks_are_as_they_were_released_and_open():
    golden = json.loads(GOLDEN.with_name("inbox-arrivals.json").read_text())
    assert formats_with_arrivals() == golden
    assert Delivery.read(golden["delivery"]).arrival == "a"
    assert pack(unpack(golden["unreadable"])) == golden["unreadable"]
    assert notes_in(golden["bookmark"]) == {"topic/0": 7}


def test_released_records_open():
    golden = json.loads(GOLDEN.read_text())
    assert Delivery.read(golden["delivery"]).template == {"n": "${message.body.n}"}
    assert unpack(golden["unreadable"]).raw == b"\xff"
    assert Delivery.read(json.dumps({**json.loads(golden["delivery"]), "fromALaterRelease": 1}))


def test_a_topic_made_anew_does_not_repeat_its_keys():
    assert kafka_message().identity != kafka_message(timestamp=1800000000000).identity
