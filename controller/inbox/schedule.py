"""A schedule as a source: a queue of ticks, whose place is kept in the Inbox's bookmark.

Receipts expire, so it is the bookmark that keeps an old tick from running again. It is written twice for
each tick: before the tick is handed out, and once that is stored. After a crash in between, the tick comes
again as a repeat. If its Receipt could have expired by then, it becomes a dead letter.

An edit of the line is written there too, with its time, so that each tick comes from the line that held when
it was due, however late it is taken.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple, Self

from pydantic import ConfigDict, ValidationError

from controller.api.base import JsonObject, Moment, Stored, moment_of, timestamp
from controller.api.cron import last_tick, local_time, tick_after
from controller.api.inbox import ScheduleSource
from controller.connections.brokers import Bookmark, BrokerError, Received
from controller.inbox.bookmark import KeptBookmark
from controller.inbox.status import Ticks

# The clock is the API server's, and may be set while this sleeps.
_LONGEST_SLEEP = 10.0


class Tick(NamedTuple):
    at: int
    zone: str

    @property
    def time(self) -> str:
        return local_time(self.at, self.zone)


class Line(Stored):
    cron: str
    time_zone: str
    since: Moment
    """It gives the ticks after this, up to the `since` of the next line."""


class Doubt(Stored):
    """The ticks up to `through` may have been stored, but not before `since`."""

    through: Moment
    since: Moment


class Position(Stored):
    """The notes of a schedule's bookmark. A stored format."""

    # During an upgrade, an older replica reads what a newer one wrote.
    model_config = ConfigDict(extra="ignore")

    format: Literal[1]
    lines: list[Line]
    """The current one, after those that it replaced and that still have ticks to give."""
    after: Moment
    """Every tick up to this has been stored or passed over."""
    last: str | None = None
    """The `message.time` of the last that was stored."""
    doubt: Doubt | None = None

    def upcoming(self) -> Tick:
        return next(
            Tick(tick, line.time_zone)
            for line, start, end in self._spans()
            if (tick := tick_after(line.cron, line.time_zone, start)) <= end
        )

    def latest(self, now: float) -> Tick | None:
        due = [
            Tick(tick, line.time_zone)
            for line, start, end in self._spans()
            if (tick := last_tick(line.cron, line.time_zone, start, min(end, now)))
        ]
        return max(due, default=None)

    def past(self, tick: Tick) -> Self:
        lines = [line for line, _, end in self._spans() if end > tick.at]
        doubt = self.doubt if self.doubt and self.doubt.through > tick.at else None
        return self.replace(lines=lines, after=tick.at, last=tick.time, doubt=doubt)

    def _spans(self) -> Iterator[tuple[Line, float, float]]:
        ends = [*(line.since for line in self.lines[1:]), math.inf]
        for line, end in zip(self.lines, ends, strict=True):
            yield line, max(self.after, line.since), end


def position_for(source: ScheduleSource, inbox: JsonObject, notes: JsonObject, now: float) -> Position:
    """Where the notes left off, with any edit since."""
    declared = {"cron": source.cron, "timeZone": source.time_zone}
    if not notes:
        since, status = _written_at(inbox, ["cron"], now), inbox.get("status", {})
        last = status.get("lastTick")
        return Position(
            format=1,
            lines=[Line(**declared, since=since)],
            after=max(since, moment_of(last or since)),
            last=last,
            # Then there was a bookmark, and it may have been ahead of the status.
            doubt=Doubt(through=now, since=since) if "nextTick" in status else None,
        )
    position = Position.model_validate(notes)
    current = position.lines[-1]
    if edited := [field for field, value in declared.items() if current.wire()[field] != value]:
        line = Line(**declared, since=max(current.since, _written_at(inbox, edited, now)))
        return position.replace(lines=[*position.lines, line])
    return position


def _written_at(inbox: JsonObject, fields: Sequence[str], now: float) -> float:
    """By when these fields of the schedule had their values. No operator may have been there to see it."""
    metadata = inbox["metadata"]
    if metadata["generation"] == 1:
        return moment_of(metadata["creationTimestamp"])

    def times(field: str) -> Iterator[float]:
        for entry in metadata.get("managedFields", ()):
            owned = entry.get("fieldsV1", {}).get("f:spec", {}).get("f:source", {}).get("f:schedule", {})
            if f"f:{field}" in owned and "time" in entry:
                yield moment_of(entry["time"])

    return max(min(times(field), default=now) for field in fields)


class _Schedule:
    def __init__(
        self,
        source: ScheduleSource,
        position: Position,
        bookmark: Bookmark,
        clock: Callable[[], float],
        show: Callable[[Ticks], None],
    ) -> None:
        self._source = source
        self._position = position
        self._bookmark = bookmark
        self._clock = clock
        self._show = show

    async def receive(self, limit: int) -> Sequence[Received]:
        position, now = self._position, self._clock()
        tick = position.upcoming()
        if tick.at > now:
            await asyncio.sleep(min(tick.at - now, _LONGEST_SLEEP))
            return []
        if self._source.catch_up == "Latest":
            tick = position.latest(now) or tick
        if position.doubt and tick.at <= position.doubt.through:
            return [received(tick, max(tick.at, position.doubt.since))]
        await self.move_to(position.replace(doubt=Doubt(through=tick.at, since=now)))
        return [received(tick, None)]

    async def acknowledge(self, batch: Sequence[Received]) -> None:
        await self.move_to(self._position.past(batch[-1].handle))

    async def move_to(self, position: Position) -> None:
        await self._bookmark.save(position.wire())
        self._position = position
        self._show(Ticks(position.last, position.upcoming().time))


def received(tick: Tick, may_be_stored_since: float | None) -> Received:
    return Received(
        body=b"",
        handle=tick,
        id=timestamp(tick.at),
        identity=("tick", tick.at),
        details={"time": tick.time},
        order_key="schedule",
        written_at=may_be_stored_since,
    )


@asynccontextmanager
async def open_schedule(
    source: ScheduleSource,
    inbox: Callable[[], JsonObject],
    clock: Callable[[], float],
    show: Callable[[Ticks], None],
    bookmark: KeptBookmark,
) -> AsyncIterator[_Schedule]:
    # One that a deleted Inbox has left is as good as gone, however slow the garbage collector is.
    notes = {} if bookmark.is_left_over else bookmark.notes
    try:
        position = position_for(source, inbox(), notes, clock())
    except ValidationError:
        raise BrokerError(f"{bookmark.title} holds no place that this release can read") from None
    schedule = _Schedule(source, position, bookmark, clock, show)
    await schedule.move_to(position)
    yield schedule
