"""AMQP 0-9-1: confirmed publishing, and consuming with acknowledgements."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Self

import aiormq
from aiormq.abc import AbstractChannel, DeliveredMessage
from aiormq.connection import TransportFactory
from cachetools import TTLCache
from pamqp import decode
from pamqp.common import FieldTable
from pamqp.exceptions import PAMQPException
from yarl import URL

from controller.api.base import Json
from controller.api.brokers import AmqpConnection
from controller.api.problems import Invalid
from controller.connections.amqp_frames import CuttingReader
from controller.connections.brokers import (
    IDLE_SECONDS,
    KEY_HEADER,
    Bookmark,
    BrokerError,
    Outgoing,
    Received,
    Unsuitable,
    describe,
    preparing,
    text_of,
)
from controller.connections.live import LiveConnection
from controller.connections.network import NetworkPolicy
from controller.connections.tls import ssl_context
from controller.engine.outcomes import Done, NotYet, Outcome, Refused, Unknown

_PORTS = {"amqp": 5672, "amqps": 5671}
_HEARTBEAT_SECONDS = "20"
# The broker counts messages and not bytes. After too many bytes, a queue is read one by one for a while.
_has_large_messages: TTLCache[tuple[str, str], bool] = TTLCache(1000, 600)
_DELAY_HEADER = "x-delay"
_STREAM_OFFSET = "x-stream-offset"
# How long a consumer that has just closed may still be counted.
_LEAVING_SECONDS = 2
_NOT_ALONE = "it has another consumer, and two cannot keep its order; stop that one, or set ordered: false"
_A_STREAM = (
    "it is a stream, which does not keep an AMQP consumer's place, so messages would be skipped."
    " Bind a classic or quorum queue to the same exchange, and name that"
)
_PERSISTENT = 2
_DEEPEST_HEADER = 32
_CLOSE_SECONDS = 1
_FAILURES = (aiormq.AMQPError, aiormq.ChannelInvalidStateError, PAMQPException, OSError)

_NewReader = Callable[[], asyncio.StreamReader]


def _tolerating(
    kind: str, start: Callable[[bytes], tuple[int, int]], stand_in: Callable[[bytes], Any]
) -> None:
    strict = decode.METHODS[kind]

    def tolerant(data: bytes) -> tuple[int, Any]:
        try:
            return strict(data)
        except (ValueError, OverflowError, RecursionError):
            prefix, length = start(data)
            return prefix + length, stand_in(data[prefix : prefix + length])

    decode.METHODS[kind] = tolerant


# A property that pamqp cannot decode, such as a binary message id, would end the connection each time
# its message came, and so block the queue for good.
_tolerating("shortstr", decode.octet, text_of)
_tolerating("timestamp", lambda _: (0, 8), lambda _: None)
_tolerating("table", decode.long_uint, lambda data: {"x-unreadable-headers": data})


class _CheckedTransport(TransportFactory):
    def __init__(self, network: NetworkPolicy, tls: ssl.SSLContext | None, new_reader: _NewReader) -> None:
        self._network = network
        self._tls = tls
        self._new_reader = new_reader

    async def create(self, url: URL, **_: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        host = url.raw_host or ""
        sock = await self._network.connect(host, url.port or 0)
        loop, reader = asyncio.get_running_loop(), self._new_reader()
        transport, protocol = await loop.create_connection(
            lambda: asyncio.StreamReaderProtocol(reader),
            sock=sock,
            ssl=self._tls,
            server_hostname=host if self._tls else None,
        )
        return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


def _url_of(settings: AmqpConnection) -> URL:
    try:
        url = URL(settings.url.strip())
        is_valid = url.scheme in _PORTS and url.raw_host and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise Invalid(
            "must look like amqp://host:5672/vhost, with the password percent-encoded", ("amqp", "url")
        )
    if settings.tls and url.scheme != "amqps":
        raise Invalid("needs a URL that starts with amqps://", ("amqp", "tls"))
    user = settings.username.strip("\r\n") if settings.username else url.user
    password = settings.password.strip("\r\n") if settings.password else url.password
    # The URL's own query is dropped: the driver would take paths of the operator's files from it.
    query = {"heartbeat": _HEARTBEAT_SECONDS, "name": "fixpoint"}
    if not user and settings.tls and settings.tls.cert:
        query["auth"] = "external"
    return url.with_user(user).with_password(password).with_query(query)


@contextmanager
def _as_broker_error() -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        raise BrokerError(describe(error)) from error
    except asyncio.CancelledError:
        # The driver also reports a lost connection by cancelling those who wait on it.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise BrokerError("the connection was lost") from None


async def _close(resource: aiormq.Connection | AbstractChannel) -> None:
    with suppress(BrokerError), _as_broker_error():
        async with asyncio.timeout(_CLOSE_SECONDS):
            await resource.close()


class _Session:
    """One connection, made again whenever it is found closed."""

    def __init__(self, connection: LiveConnection, new_reader: _NewReader = asyncio.StreamReader) -> None:
        assert connection.spec.amqp
        self._url = _url_of(connection.spec.amqp)
        tls = ssl_context(connection.spec.amqp.tls) if self._url.scheme == "amqps" else None
        self._transport = _CheckedTransport(connection.environment.network, tls, new_reader)
        self._connection: aiormq.Connection | None = None
        self._connecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._connection:
            await _close(self._connection)

    async def channel(self) -> AbstractChannel:
        async with self._connecting:
            if self._connection is None or not self._connection.is_opened:
                await self.__aexit__()
                self._connection = aiormq.Connection(self._url, transport_factory=self._transport)
                await self._connection.connect()
            connection = self._connection
        return await connection.channel(publisher_confirms=True, on_return_raises=True)


async def publish(connection: LiveConnection, message: Outgoing) -> Outcome:
    try:
        with _as_broker_error():
            async with preparing(connection):
                session = await connection.client("amqp", lambda: _Session(connection))
                # A channel of its own: the broker closes a channel to refuse a message.
                channel = await session.channel()
    except BrokerError as error:
        return NotYet(f"could not connect: {error}")
    try:
        with _as_broker_error():
            return await _send(channel, message)
    except BrokerError as error:
        return Unknown(f"the broker did not confirm: {error}")
    finally:
        await _close(channel)


async def _send(channel: AbstractChannel, message: Outgoing) -> Outcome:
    properties = aiormq.spec.Basic.Properties(
        content_type=message.content_type,
        delivery_mode=_PERSISTENT,
        message_id=message.key,
        headers={**message.headers, KEY_HEADER: message.key},
    )
    try:
        await channel.basic_publish(
            message.body,
            exchange=message.exchange or "",
            routing_key=message.to,
            properties=properties,
            mandatory=message.mandatory,
        )
    except aiormq.PublishError:
        if message.exchange and _DELAY_HEADER in message.headers:
            return Unknown(
                f"exchange {message.exchange} answered that it has no route, which a delayed-message exchange"
                " also does for a message that it keeps and delivers. If it is one, set `mandatory: false`",
                hopeless=True,
            )
        if message.exchange:
            return Refused(f"exchange {message.exchange} has no route for {message.to}; bind a queue to it")
        return Refused(f"there is no queue named {message.to}; declare it")
    except aiormq.DeliveryError:
        # It says the same when one of several queues is full, or a queue fails after storing the message.
        return Unknown("the broker did not answer for the message; a queue may be full")
    except (
        aiormq.ChannelNotFoundEntity,
        aiormq.ChannelAccessRefused,
        aiormq.ChannelPreconditionFailed,
    ) as error:
        return Refused(describe(error))
    except ValueError as error:
        return Refused(f"it cannot be sent over AMQP: {error}")
    return Done({"result": {"id": message.key}})


def _as_json(value: object, depth: int = 0) -> Json:
    if depth > _DEEPEST_HEADER:
        return None
    match value:
        case None | bool() | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
        case bytes() | bytearray():
            return text_of(bytes(value))
        case list():
            return [_as_json(member, depth + 1) for member in value]
        case dict():
            return {name: _as_json(member, depth + 1) for name, member in value.items()}
    return str(value)


class _Consumer:
    def __init__(
        self,
        connection: LiveConnection,
        queue: str,
        channel: AbstractChannel,
        reader: CuttingReader,
        may_be_stream: bool,
    ) -> None:
        self._reader = reader
        self._sizes = reader.sizes_on(channel.number)
        self._may_be_stream = may_be_stream
        self._origin = [connection.target, queue]
        self._timeout = connection.spec.timeout_seconds
        self._channel = channel
        self._arrived: asyncio.Queue[DeliveredMessage | None] = asyncio.Queue()
        channel.closing.add_done_callback(self._wake)
        channel.on_consumer_cancel_callbacks.add(self._wake)

    def _wake(self, _: object) -> None:
        self._arrived.put_nowait(None)

    async def take(self, delivered: DeliveredMessage) -> None:
        self._arrived.put_nowait(delivered)

    async def receive(self, limit: int) -> Sequence[Received]:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                batch = [await self._arrived.get()]
        except TimeoutError:
            return []
        batch += [self._arrived.get_nowait() for _ in range(min(limit - 1, self._arrived.qsize()))]
        return [self._received(delivered) for delivered in batch]

    def _received(self, delivered: DeliveredMessage | None) -> Received:
        if delivered is None or self._channel.is_closed:
            if self._reader.is_overrun:
                raise BrokerError("its messages are too large to take many at a time")
            raise BrokerError("the connection was lost, or the queue was deleted")
        properties, size = delivered.header.properties, self._sizes.popleft()
        if self._may_be_stream and _STREAM_OFFSET in (properties.headers or {}):
            raise Unsuitable(_A_STREAM)
        return Received(
            body=delivered.body,
            handle=delivered.delivery_tag,
            id=properties.message_id or None,
            identity=("key", properties.message_id) if properties.message_id else None,
            origin=self._origin,
            headers=_as_json(properties.headers or {}),
            content_type=properties.content_type,
            details={"routingKey": delivered.routing_key, "correlationId": properties.correlation_id},
            order_key="queue",
            cut_from=size if size > len(delivered.body) else None,
        )

    async def acknowledge(self, batch: Sequence[Received]) -> None:
        self._reader.held -= sum(len(received.body) for received in batch)
        async with asyncio.timeout(self._timeout):
            for received in batch:
                if received.cut_from:
                    # The queue's own dead-letter exchange, if it has one, then keeps the whole message.
                    await self._channel.basic_reject(received.handle, requeue=False)
            if whole := [received for received in batch if not received.cut_from]:
                await self._channel.basic_ack(whole[-1].handle, multiple=True)


async def _count_consumers(channel: AbstractChannel, queue: str) -> int:
    return (await channel.queue_declare(queue, passive=True)).consumer_count or 0


async def _wait_until_free(channel: AbstractChannel, queue: str) -> None:
    """Another consumer, such as a leader that has frozen, may hold a message that is due before the next.

    Not `exclusive`, which a quorum queue ignores.
    """
    give_up_at = time.monotonic() + _LEAVING_SECONDS
    while await _count_consumers(channel, queue):
        if time.monotonic() > give_up_at:
            raise BrokerError(_NOT_ALONE)
        await asyncio.sleep(_LEAVING_SECONDS / 10)


@asynccontextmanager
async def consume(
    connection: LiveConnection, name: str, group: str, bookmark: Bookmark, ordered: bool, ahead: int
) -> AsyncIterator[_Consumer]:
    queue = connection.target, name
    reader = CuttingReader(on_overrun=partial(_has_large_messages.__setitem__, queue, True))

    async def subscribe(as_stream: bool) -> _Consumer:
        channel = await session.channel()
        if ordered:
            await _wait_until_free(channel, name)
        consumer = _Consumer(connection, name, channel, reader, as_stream)
        await channel.basic_qos(prefetch_count=1 if queue in _has_large_messages else ahead)
        arguments: FieldTable = {_STREAM_OFFSET: "first"} if as_stream else {}
        await channel.basic_consume(name, consumer.take, arguments=arguments)
        count = await _count_consumers(channel, name)
        if ordered and count > 1:  # two found it free at once
            raise BrokerError(_NOT_ALONE)
        if as_stream and count == 0:
            raise Unsuitable(_A_STREAM)
        return consumer

    with _as_broker_error():
        async with _Session(connection, lambda: reader) as session:
            async with asyncio.timeout(connection.spec.timeout_seconds + _LEAVING_SECONDS):
                # AMQP does not give a queue's type. RabbitMQ refuses an offset for any but a stream, but a
                # broker may ignore it. A stream then shows by counting no consumers, or by its first message.
                try:
                    consumer = await subscribe(as_stream=True)
                except aiormq.ChannelPreconditionFailed:
                    consumer = await subscribe(as_stream=False)
            yield consumer
