"""Sources hand messages over in their own order, also across reconnects and when a reader freezes."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from controller.api.connection import ConnectionSpec
from controller.connections.brokers import BrokerError, driver_for
from controller.connections.live import Environment, LiveConnection
from controller.connections.network import NetworkPolicy
from tests.integration.inbox.support import AmqpQueue, KafkaTopic, SqsQueue


class InMemory:
    def __init__(self):
        self.notes = {}

    async def save(self, notes):
        self.notes = notes


@asynccontextmanager
async def reading(queue):
    connection = LiveConnection(
        "shop", "broker", ConnectionSpec.model_validate(queue.settings), Environment(NetworkPolicy())
    )
    async with driver_for(connection).consume(
        connection, queue.name, queue.name, InMemory(), True, 100
    ) as consumer:
        yield consumer


async def take(consumer, count):
    """All but the last are acknowledged."""
    taken = []
    async with asyncio.timeout(60):
        while len(taken) < count:
            for received in await consumer.receive(1):
                taken.append(received)
                if len(taken) < count:
                    await consumer.acknowledge([received])
    return taken


def numbers(messages):
    return [int(message.body) for message in messages]


@pytest.mark.parametrize("kind", ["classic", "quorum"])
async def test_no_amqp_message_passes_one_that_a_frozen_reader_holds(rabbitmq, kind):
    queue = await asyncio.to_thread(AmqpQueue, rabbitmq, **{"x-queue-type": kind})
    await asyncio.to_thread(queue.put, *((str(number), number) for number in range(30)))
    async with reading(queue) as frozen:
        assert numbers(await take(frozen, 3)) == [0, 1, 2]
        with pytest.raises(BrokerError, match="another consumer"):
            async with reading(queue):
                pass
    async with reading(queue) as successor:
        rest = await take(successor, 28)
    assert numbers(rest) == list(range(2, 30))
    assert {message.order_key for message in rest} == {"queue"}


async def test_no_message_of_a_fifo_group_passes_one_that_a_frozen_reader_holds(sqs):
    queue = SqsQueue(sqs, fifo=True)
    for number, group in enumerate("aab"):
        queue.put((None, number), MessageGroupId=group, MessageDeduplicationId=str(number))
    async with reading(queue) as frozen, reading(queue) as successor:
        assert numbers(await take(frozen, 1)) == [0]
        taken = await take(successor, 3)
    assert [(int(message.body), message.order_key) for message in taken] == [(2, "b"), (0, "a"), (1, "a")]


async def test_a_standard_sqs_queue_has_no_order(sqs):
    queue = SqsQueue(sqs)
    queue.put((None, 0))
    async with reading(queue) as consumer:
        assert (await take(consumer, 1))[0].order_key is None


async def test_kafka_orders_by_key_or_else_by_partition(kafka):
    topic = KafkaTopic(kafka)
    topic.put((None, 0), (None, 1), key="alice", partition=1)
    topic.put((None, 2), partition=1)
    async with reading(topic) as consumer:
        taken = await take(consumer, 3)
    assert numbers(taken) == [0, 1, 2]
    assert [message.order_key for message in taken] == ["key/alice", "key/alice", "partition/1"]
