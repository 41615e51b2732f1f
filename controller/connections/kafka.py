"""Kafka: producing to all in-sync replicas, and consuming with offsets committed by hand."""

import asyncio
import math
import re
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiokafka.client
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, TopicPartition, errors
from aiokafka.conn import create_conn
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from controller.api.limits import KIB, MAX_DELIVERY_BYTES, MIB
from controller.api.problems import Invalid
from controller.connections.brokers import (
    BEGINNING_BYTES,
    IDLE_SECONDS,
    KEY_HEADER,
    Bookmark,
    BrokerError,
    Outgoing,
    Received,
    describe,
    preparing,
    text_of,
)
from controller.connections.live import LiveConnection
from controller.connections.tls import ssl_context
from controller.engine.outcomes import Done, NotYet, Outcome, Refused, Unknown

_TOPIC = re.compile(r"[-._A-Za-z0-9]{1,249}")
_ALL_REPLICAS = -1
# How long a killed operator's partitions stay with it. Brokers accept no less than six seconds.
_SESSION_MS = 6000
_CHECK_SECONDS = 15
_CLOSE_SECONDS = 1.5
_FAILURES = (errors.KafkaError, OSError)
# A broker goes past these only for its first batch of records, which it always sends whole.
_FETCH_BYTES, _PARTITION_FETCH_BYTES = 1 * MIB, 256 * KIB
_NO_TOPIC = "it does not exist, or the Connection's user may not see it"
# The broker answers these before it appends anything. Not so an unknown partition: it may have moved since.
_NOT_YET = (errors.NotEnoughReplicasError,)
_REFUSED = (
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
    errors.TopicAuthorizationFailedError,
    errors.InvalidTopicError,
    errors.CorruptRecordException,
)
_INVALID_RECORD = 87  # such as one without a key, for a compacted topic


class _VerifyingName(ssl.SSLContext):
    """Checks a broker's name although the connection is made to its address."""

    context: ssl.SSLContext
    name: str

    def wrap_bio(self, incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, *_: Any, **__: Any) -> ssl.SSLObject:
        return self.context.wrap_bio(incoming, outgoing, server_hostname=self.name)


class _Route:
    """Makes every connection of one client, to the advertised brokers too, under the network policy."""

    def __init__(self, connection: LiveConnection) -> None:
        settings = connection.spec.kafka
        assert settings
        sasl = settings.sasl
        if sasl and sasl.plaintext and settings.tls:
            raise Invalid("cannot be combined with tls", ("kafka", "sasl", "plaintext"))
        uses_tls = not sasl.plaintext if sasl else settings.tls is not None
        self._tls = ssl_context(settings.tls) if uses_tls else None
        self._network = connection.environment.network
        self._failures: dict[str, str] = {}
        servers = [server.strip() for entry in settings.bootstrap_servers for server in entry.split(",")]
        if not all(
            re.fullmatch(r"([^\s:/\[\]]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?", server) for server in servers
        ):
            raise Invalid("each must look like host:9092", ("kafka", "bootstrapServers"))
        self.options: dict[str, Any] = {
            "bootstrap_servers": servers,
            "client_id": "fixpoint",
            "security_protocol": ("SASL_" if sasl else "") + ("SSL" if uses_tls else "PLAINTEXT"),
            # The one option that the driver hands on unread to each connection it makes.
            "ssl_context": self,
        }
        if sasl:
            self.options |= {
                "sasl_mechanism": sasl.mechanism,
                "sasl_plain_username": sasl.username.strip("\r\n"),
                "sasl_plain_password": sasl.password.strip("\r\n"),
            }

    async def connect(self, host: str, port: int, **options: Any) -> Any:
        try:
            *others, last = await self._network.resolve(host, port)
            tls = None
            if self._tls:
                tls = _VerifyingName(ssl.PROTOCOL_TLS_CLIENT)
                tls.context, tls.name = self._tls, host
            self._failures.pop(f"{host}:{port}", None)
            for address in others:
                with suppress(OSError):
                    return await create_conn(address, port, ssl_context=tls, **options)
            return await create_conn(last, port, ssl_context=tls, **options)
        except _FAILURES as error:
            self._failures[f"{host}:{port}"] = describe(error)
            raise

    def explain(self, error: BaseException) -> str:
        """The driver keeps to itself why it could not connect."""
        latest = [f"{broker}: {cause}" for broker, cause in self._failures.items()][-1:]
        return "; ".join([*latest, describe(error)])


async def _connect(host: str, port: int, *, ssl_context: object, **options: Any) -> Any:
    if isinstance(ssl_context, _Route):
        return await ssl_context.connect(host, port, **options)
    return await create_conn(host, port, ssl_context=ssl_context, **options)


# The driver has no hook for making connections.
aiokafka.client.create_conn = _connect


@asynccontextmanager
async def _open_client(connection: LiveConnection) -> AsyncIterator[tuple[AIOKafkaClient, _Route]]:
    """Not the driver's producer, which goes on resending after its caller has given up."""
    route = _Route(connection)
    client = AIOKafkaClient(request_timeout_ms=int(connection.spec.timeout_seconds * 1000), **route.options)
    try:
        yield client, route
    finally:
        await client.close()


async def publish(connection: LiveConnection, message: Outgoing) -> Outcome:
    if not _TOPIC.fullmatch(message.to):
        return Refused(f"{message.to!r} is not a valid topic name")
    client, route = await connection.client("kafka", lambda: _open_client(connection))
    record_key = None if message.ordering_key is None else message.ordering_key.encode()
    try:
        async with preparing(connection):
            partition, leader = await _find_leader(client, message.to, record_key)
    except (*_FAILURES, BrokerError) as error:
        return NotYet(f"could not reach topic {message.to}: {route.explain(error)}")

    batch = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, 0, 0)  # format 2; no compression or transaction
    headers = [(name, value.encode()) for name, value in {**message.headers, KEY_HEADER: message.key}.items()]
    batch.append(0, None, record_key, message.body, headers)
    timeout_ms = int(connection.spec.timeout_seconds * 1000)
    request = ProduceRequest(
        None, _ALL_REPLICAS, timeout_ms, [(message.to, [(partition, bytes(batch.build()))])]
    )
    try:
        response = await client.send(leader, request)
    except _FAILURES as error:
        return Unknown(f"the broker did not confirm: {describe(error)}")
    _, code, offset, *_ = response.topics[0][1][0]
    if code == 0:
        return Done({"result": {"id": message.key, "partition": partition, "offset": offset}})
    client.force_metadata_update()
    refusal = errors.for_code(code)
    answer = f"the broker answered {refusal.message} (error {code})"
    if refusal in _REFUSED or code == _INVALID_RECORD:
        return Refused(answer)
    return NotYet(answer) if refusal in _NOT_YET else Unknown(answer)


async def _find_leader(client: AIOKafkaClient, topic: str, record_key: bytes | None) -> tuple[int, int]:
    """A partition, and a broker that leads it and is connected."""
    cluster = client.cluster
    if not cluster.brokers():
        await client.bootstrap()
    # All topics are listed, because to ask for one by name makes a broker create it.
    is_current = bool(cluster.partitions_for_topic(topic)) or await client.force_metadata_update()
    if partitions := sorted(cluster.partitions_for_topic(topic) or ()):
        partition = DefaultPartitioner()(
            record_key, partitions, list(cluster.available_partitions_for_topic(topic))
        )
        leader = cluster.leader_for_partition(TopicPartition(topic, partition))
        if leader not in (None, -1) and await client.ready(leader):
            return partition, leader
    # The brokers may all have moved.
    await client.bootstrap()
    client.force_metadata_update()
    raise BrokerError(_NO_TOPIC if is_current and not partitions else "no leader answers")


class _Consumer:
    def __init__(self, consumer: AIOKafkaConsumer, topic: str, timeout: float, bookmark: Bookmark) -> None:
        self._consumer = consumer
        self._topic = topic
        self._timeout = timeout
        self._bookmark = bookmark
        self._next_check = 0.0
        self._next_offsets: dict[TopicPartition, int] = {}

    async def receive(self, limit: int) -> Sequence[Received]:
        fetched = await self._consumer.getmany(timeout_ms=int(IDLE_SECONDS * 1000), max_records=limit)
        if not fetched and time.monotonic() > self._next_check:
            # The driver is just as quiet when the brokers are gone.
            async with asyncio.timeout(self._timeout):
                await _require_topic(self._consumer, self._topic)
            self._next_check = time.monotonic() + _CHECK_SECONDS
        batch = []
        for partition, records in fetched.items():
            first_new = await self._first_surely_new(partition, records[0].offset)
            self._next_offsets[partition] = records[-1].offset + 1
            batch += [_received(record, is_new=record.offset >= first_new) for record in records]
        return batch

    async def _first_surely_new(self, partition: TopicPartition, offset: int) -> int:
        """A group with no offset, or one past the end, starts over. What is there may have been read before.

        The next commit hides that, so the bookmark keeps how far it goes.
        """
        note = f"{partition.topic}/{partition.partition}"
        if offset < self._next_offsets.get(partition, math.inf):
            async with asyncio.timeout(self._timeout):
                committed = await self._consumer.committed(partition)
                end = (await self._consumer.end_offsets([partition]))[partition]
            if committed is None or offset < committed:
                await self._bookmark.save(self._bookmark.notes | {note: end})
        return int(self._bookmark.notes.get(note, 0))

    async def acknowledge(self, batch: Sequence[Received]) -> None:
        async with asyncio.timeout(self._timeout):
            await self._consumer.commit(dict(received.handle for received in batch))


async def _require_topic(consumer: AIOKafkaConsumer, topic: str) -> None:
    if topic not in await consumer.topics():
        raise BrokerError(_NO_TOPIC)


def _received(record: Any, is_new: bool) -> Received:
    key, body = None if record.key is None else text_of(record.key), record.value or b""
    is_too_large = len(body) > MAX_DELIVERY_BYTES
    headers = {name: None if value is None else text_of(value) for name, value in record.headers}
    # With the time, because a topic that is made anew counts from zero again.
    place = (record.topic, record.partition, record.offset, record.timestamp or 0)
    return Received(
        body=body[:BEGINNING_BYTES] if is_too_large else body,
        handle=(TopicPartition(record.topic, record.partition), record.offset + 1),
        id="/".join(map(str, place)),
        identity=("kafka", *place),
        headers=headers,
        content_type=headers.get("content-type"),
        details={"key": key, "partition": record.partition, "offset": record.offset},
        order_key=f"partition/{record.partition}" if key is None else f"key/{key}",
        written_at=None if is_new else (record.timestamp or 0) / 1000,
        cut_from=len(body) if is_too_large else None,
    )


@asynccontextmanager
async def consume(
    connection: LiveConnection, name: str, group: str, bookmark: Bookmark, ordered: bool, ahead: int
) -> AsyncIterator[_Consumer]:
    if not _TOPIC.fullmatch(name):
        raise Invalid(f"{name!r} is not a valid topic name")
    route = _Route(connection)
    consumer = AIOKafkaConsumer(
        group_id=group,
        fetch_max_bytes=_FETCH_BYTES,
        max_partition_fetch_bytes=_PARTITION_FETCH_BYTES,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        session_timeout_ms=_SESSION_MS,
        heartbeat_interval_ms=_SESSION_MS // 4,
        **route.options,
    )
    try:
        async with asyncio.timeout(connection.spec.timeout_seconds + _SESSION_MS / 1000):
            await consumer.start()
            # First, because to subscribe to a topic makes a broker create it.
            await _require_topic(consumer, name)
        consumer.subscribe([name])
        yield _Consumer(consumer, name, connection.spec.timeout_seconds, bookmark)
    except _FAILURES as error:
        raise BrokerError(route.explain(error)) from error
    finally:
        # Not cancelled if it is slow: that would leave the driver's tasks running.
        await asyncio.wait([asyncio.create_task(_stop(consumer))], timeout=_CLOSE_SECONDS)


async def _stop(consumer: AIOKafkaConsumer) -> None:
    with suppress(Exception):
        await consumer.stop()
