"""Moves messages from a queue, outbox or schedule into Operations, and only then acknowledges them."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import NoReturn

from controller.api.budget import MESSAGES, decoded_size
from controller.api.canonical import digest
from controller.api.problems import BackendError, Invalid, Waiting
from controller.cluster.backoff import backoff
from controller.connections.brokers import KEY_HEADER, BrokerError, Consumer, Received, Unsuitable, driver_for
from controller.connections.live import LiveConnection
from controller.inbox.admissions import Unfit
from controller.inbox.bookmark import KeptBookmark
from controller.inbox.dead_letters import DeadLetters
from controller.inbox.definition import Inbox, open_spec
from controller.inbox.intake import Intake
from controller.inbox.keys import AtCap, Full, Keys
from controller.inbox.message import Message, charset_of, media_type
from controller.inbox.status import Health

_FIRST_DELAY, _LONGEST_DELAY = 0.5, 10.0
# A busy source is at its limit much of the time. Only a lasting pause is worth a status write.
_PAUSE_WORTH_REPORTING = 5.0

log = logging.getLogger(__name__)


def message_of(received: Received) -> Message:
    header = next(
        (value for name, value in received.headers.items() if name.lower() == KEY_HEADER.lower()), None
    )
    key = str(header) if isinstance(header, str | int) else ""
    return Message(
        raw=received.body,
        headers=received.headers,
        media_type=media_type(received.content_type),
        charset=charset_of(received.content_type),
        id=key or received.id,
        identity=("key", key) if key else received.identity,
        origin=None if key or received.origin is None else digest(received.origin),
        details=received.details,
        order_key=received.order_key,
        arrival=received.arrival,
        written_at=received.written_at,
        cut_from=received.cut_from,
    )


@dataclass(frozen=True, slots=True)
class Feed:
    """A source that is read, where an HTTP one is listened to."""

    name: str
    healthy: Health
    open: Callable[[KeptBookmark, int], AbstractAsyncContextManager[Consumer]]
    connection: str | None = None


def feed_through(connection: LiveConnection, inbox: Inbox) -> Feed:
    spec = open_spec(inbox)
    queue, outbox = spec.source.queue, spec.source.outbox

    def open_source(bookmark: KeptBookmark, at_once: int) -> AbstractAsyncContextManager[Consumer]:
        if outbox:
            from controller.inbox.outbox import open_outbox

            return open_outbox(connection, outbox, bookmark)
        assert queue
        group = queue.group or f"fixpoint.{inbox.namespace}.{inbox.name}"
        return driver_for(connection).consume(connection, queue.name, group, bookmark, spec.ordered, at_once)

    name = queue.name if queue else spec.source.chosen()[1].table
    healthy = Health("Ready", "Consuming", f"reading {name} through Connection {connection.name}")
    return Feed(name, healthy, open_source, connection.name)


class Pump:
    def __init__(self, intake: Intake, inbox: Callable[[], Inbox], report: Callable[[Health], None]) -> None:
        self._intake = intake
        self._inbox = inbox  # edits that leave the source alone apply without reconnecting
        self._report = report
        self._failures = 0

    async def run(self, feed: Feed) -> None:
        """For an Inbox that takes no messages, it only opens the feed."""
        name = feed.name
        while True:
            try:
                keys = await self._intake.keys(self._inbox())
                bookmark = keys.bookmark()
                await bookmark.load()
                async with feed.open(bookmark, keys.created_at_once) as consumer:
                    if not self._inbox().is_open:
                        return
                    await keys.take_over()
                    await self._consume(consumer, keys, feed.healthy)
            except Invalid as error:
                self._report(Health("Stalled", "Invalid", f"Connection {feed.connection}: {error}"))
            except Unsuitable as error:
                self._report(Health("Stalled", "UnsuitableSource", f"cannot read {name}: {error}"))
            except (BrokerError, BackendError, Waiting) as error:
                self._report(
                    Health("Reconciling", "SourceUnavailable", f"cannot read {name}: {error}; retrying")
                )
            except Exception as error:
                # Only the type: a driver's message may quote its credentials.
                log.error("reading %s: unexpected %s", name, type(error).__name__)
                message = f"cannot read {name}: unexpected {type(error).__name__}; retrying"
                self._report(Health("Reconciling", "SourceUnavailable", message))
            await self._back_off()

    async def _consume(self, consumer: Consumer, keys: Keys, healthy: Health) -> NoReturn:
        # After a failure, connecting is not enough to call it mended.
        if not self._failures:
            self._report(healthy)
        namespace = self._inbox().namespace
        # What cannot be stored yet is held on to: some brokers drop a message that is handed back too often.
        held: list[tuple[Received, Message]] = []
        limit, obstacle = 0, None
        while True:
            # A store that failed halfway is finished first: its own bytes may be what fills the Inbox.
            if not obstacle:
                with MESSAGES.holding(namespace) as hold:
                    hold.count(sum(len(received.body) for received, _ in held))
                    limit = await self._room(keys)
            with MESSAGES.holding(namespace):
                held = held or [(each, message_of(each)) for each in await consumer.receive(limit)]
                count, obstacle = await self._store_in_order([message for _, message in held])
                if count:
                    await consumer.acknowledge([received for received, _ in held[:count]])
                    del held[:count]
            if obstacle:
                self._report(
                    Health("Reconciling", "CannotStore", f"cannot store a message: {obstacle}; retrying")
                )
                await self._back_off()
            elif not held:
                self._failures = 0
                self._report(healthy)

    async def _store_in_order(self, messages: Sequence[Message]) -> tuple[int, str | None]:
        """How many were stored, and what stopped the next unless that was a lack of room."""
        count = 0
        try:
            while count < len(messages):
                inbox = self._inbox()
                keys = await self._intake.keys(inbox)
                # Copies, so that a message which has to wait does not keep its decoded body.
                some = [replace(message) for message in messages[count : count + keys.created_at_once]]
                with MESSAGES.holding(inbox.namespace) as hold:
                    await hold.take(sum(len(each.raw) + decoded_size(each.raw) for each in some), "message")
                    async for admission in self._intake.admit_in_order(inbox, keys, list(some)):
                        message = some.pop(0)
                        if isinstance(admission, Unfit):
                            await DeadLetters(self._intake).add(inbox, message, admission)
                        count += 1
        except Full:
            return count, None
        except (BackendError, Waiting) as error:
            return count, str(error)
        return count, None

    async def _room(self, keys: Keys) -> int:
        while True:
            try:
                room = await keys.wait_for_room(lambda: open_spec(self._inbox()), _PAUSE_WORTH_REPORTING)
                return min(room, keys.received_at_once)
            except AtCap:
                continue  # its status says so
            except Full:
                limit = open_spec(inbox := self._inbox()).max_pending
                message = f"paused: {limit} Operations are unfinished, which is maxPending; see "
                self._report(Health("Ready", "Paused", message + inbox.listing_command))

    async def _back_off(self) -> None:
        self._failures += 1
        await asyncio.sleep(backoff(self._failures, _FIRST_DELAY, _LONGEST_DELAY))
