"""What the three kinds of broker have in common. Their drivers are extras, and load on first use."""

import asyncio
import importlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

from controller.api.base import Json, JsonObject
from controller.api.limits import KIB
from controller.api.problems import Invalid
from controller.connections.live import LiveConnection
from controller.engine.outcomes import Outcome

BROKER_TYPES = ("amqp", "kafka", "sqs")
KEY_HEADER = "Idempotency-Key"
IDLE_SECONDS = 2.0
BEGINNING_BYTES = 32 * KIB  # what is kept of a message that is too large
# Connecting gives up well before the deadline: after that, nobody could say that nothing was sent.
_PREPARING_SHARE = 0.6


class BrokerError(Exception):
    """The source cannot be used as it is. Connecting again may help."""


class Unsuitable(BrokerError):
    """Reading this source would lose messages."""


@dataclass(frozen=True, slots=True)
class Outgoing:
    key: str
    to: str
    body: bytes = field(repr=False)
    content_type: str
    headers: Mapping[str, str] = field(repr=False)
    exchange: str | None = None
    ordering_key: str | None = None
    mandatory: bool = True


@dataclass(frozen=True, slots=True)
class Received:
    body: bytes = field(repr=False)
    handle: Any  # what acknowledges it
    id: str | None = None
    # The same for every delivery of this message. Operation names come from it, so it never changes.
    identity: Sequence[str | int] | None = None
    # Where the id is unique, if that is not everywhere.
    origin: Json = None
    headers: Mapping[str, Json] = field(default_factory=dict, repr=False)
    content_type: str | None = None
    details: JsonObject = field(default_factory=dict)
    # Messages that share this come in the source's own order.
    order_key: str | None = None
    # If an equal message can have the same identity: the same for every delivery of this one, and no other.
    arrival: str | None = None
    # If it may have been acknowledged before: when it was written.
    written_at: float | None = None
    # If it is too large: its size. The body is then only its beginning, or empty.
    cut_from: int | None = None


class Bookmark(Protocol):
    """Notes that outlast the process. Both calls raise BrokerError if another reader has written since."""

    notes: JsonObject

    async def save(self, notes: JsonObject) -> None: ...

    async def confirm(self) -> None: ...


class Consumer(Protocol):
    """No message comes before an earlier one of its `order_key` that is unacknowledged, whoever held that."""

    async def receive(self, limit: int) -> Sequence[Received]:
        """Waits some seconds for a message. Returning without one says that the source is healthy."""

    async def acknowledge(self, batch: Sequence[Received]) -> None:
        """The first messages of those that were received and are not yet acknowledged."""


class Driver(Protocol):
    """A module. `publish` sends once, and is Done only when the message is in a queue or topic."""

    async def publish(self, connection: LiveConnection, message: Outgoing) -> Outcome: ...

    def consume(
        self, connection: LiveConnection, name: str, group: str, bookmark: Bookmark, ordered: bool, ahead: int
    ) -> AbstractAsyncContextManager[Consumer]:
        """`ahead` is how many messages it is worth having a broker send before they are asked for."""


def driver_for(connection: LiveConnection) -> Driver:
    kind = connection.spec.chosen()[0]
    try:
        return cast(Driver, importlib.import_module(f"controller.connections.{kind}"))
    except ModuleNotFoundError as error:
        raise Invalid(
            f"the {kind} driver ({error.name}) is not installed; install fixpoint[{kind}] or fixpoint[all]"
        ) from None


def preparing(connection: LiveConnection) -> asyncio.Timeout:
    return asyncio.timeout(connection.spec.timeout_seconds * _PREPARING_SHARE)


def is_fifo(queue: str) -> bool:
    return queue.endswith(".fifo")


def text_of(value: bytes) -> str:
    """Escapes what is not UTF-8, so that different ids stay different."""
    return value.decode(errors="backslashreplace")


def describe(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    return str(error) or type(error).__name__
