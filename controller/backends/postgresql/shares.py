"""Shares out a Connection's limits among the replicas that use it.

Each replica writes down how much it may use, in one note for each Connection, and never more than the others
have left. A call then asks only its own replica. A share runs out unless it is renewed.
"""

import asyncio
import math
from collections.abc import Mapping
from contextvars import Context
from typing import NamedTuple

from controller.api.call_timer import loop_time
from controller.api.problems import BackendError, Stale
from controller.backends.postgresql.database import Database
from controller.backends.postgresql.notes import Note, NoteKey, Notes
from controller.cluster.tasks import cancel_and_wait, set_within
from controller.connections.limiter import Limiter, Need, Share

_USED_SECONDS = 3.0  # a share is used for this long after it was written
_KEPT_SECONDS = 6.0  # and is left alone by the others for this long
_RENEW_SECONDS = 1.0
_LOOK_SECONDS = 0.2
_SOONEST_SECONDS = 0.02
_IDLE_SECONDS = 10.0
_TURN_SECONDS = 1.0  # for which a replica has what does not divide evenly


class Part(NamedTuple):
    """What a replica has of one limit."""

    granted: int
    wanted: int
    until: float


def allowance(need: Need, replica: str, others: Mapping[str, Part], now: float) -> int:
    """How much this replica may use. If it uses more, it starts nothing until that is no longer so."""
    wanting = sorted([replica, *(name for name, part in others.items() if part.wanted)])
    each, rest = divmod(need.limit, len(wanting))
    turn = int(now / _TURN_SECONDS)
    fair = {name: each + ((index + turn) % len(wanting) < rest) for index, name in enumerate(wanting)}
    owed = sum(min(part.wanted, fair.get(name, 0)) for name, part in others.items())
    taken = sum(part.granted for part in others.values())
    is_any_short = any(part.granted < part.wanted for part in others.values())
    return max(
        0, min(need.wanted + (0 if is_any_short else need.spare), need.limit - owed, need.limit - taken)
    )


class _Sharer:
    def __init__(self, database: Database, note: Note, limiter: Limiter) -> None:
        self.is_short = asyncio.Event()
        self._clock = database.clock
        self._replica = database.replica
        self._note = note
        self._limiter = limiter
        self._written_at = -math.inf

    async def run(self) -> None:
        """Until the Connection has been idle for a while."""
        loop = asyncio.get_running_loop()
        needed_at = loop.time()
        while not self._limiter.is_at_rest or loop.time() < needed_at + _IDLE_SECONDS:
            self.is_short.clear()
            try:
                if await self._agree():
                    needed_at = loop.time()
            except Stale:
                self.is_short.set()
            except BackendError:
                await asyncio.sleep(_LOOK_SECONDS)
            await asyncio.sleep(_SOONEST_SECONDS)
            await set_within(self.is_short, _LOOK_SECONDS if self._limiter.is_busy else _RENEW_SECONDS / 2)
        self._limiter.allow(Share())

    async def _agree(self) -> bool:
        """Whether any slot was wanted."""
        limiter, began = self._limiter, loop_time()
        await self._note.read()
        now, known, needs = self._clock(), self._note.content, limiter.needs()
        limiter.pause(known.get("pausedUntil", 0) - now)
        content, allowed, is_changed = {}, {}, began >= self._written_at + _RENEW_SECONDS
        for limit, need in needs.items():
            parts = {name: Part(*part) for name, part in known.get(limit, {}).items() if part[2] > now}
            before = parts.pop(self._replica, Part(0, 0, 0))
            allowed[limit] = allowance(need, self._replica, parts, now)
            ours = Part(max(allowed[limit], need.used), need.wanted, now + _KEPT_SECONDS + need.lasts)
            content[limit] = parts | {self._replica: ours}
            is_changed |= ours.granted != before.granted or (bool(parts) and ours.wanted != before.wanted)
        if (paused_until := now + limiter.paused_for) > known.get("pausedUntil", now) + _LOOK_SECONDS:
            known, is_changed = known | {"pausedUntil": paused_until}, True
        # Less at once, so that nothing is taken which the note is to give away. More once it is written.
        limiter.allow(limiter.share.at_most(allowed))
        if is_changed:
            await self._note.write(known | content)
            self._written_at = began
        limiter.allow(Share(**allowed, until=self._written_at + _USED_SECONDS))
        return needs["slots"].wanted > 0

    async def leave(self) -> None:
        self._limiter.allow(Share())
        await self._note.read()
        slots = self._note.content.get("slots", {})
        await self._note.write(self._note.content | {"slots": slots | {self._replica: Part(0, 0, 0)}})


class Shares:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._notes = Notes(database)
        self._sharers: dict[tuple[str, str], tuple[_Sharer, asyncio.Task[None]]] = {}

    def ask(self, connection: tuple[str, str], limiter: Limiter) -> None:
        """For a limiter that has too little."""
        if (known := self._sharers.get(connection)) and not known[1].done():
            known[0].is_short.set()
            return
        self._sharers = {name: each for name, each in self._sharers.items() if not each[1].done()}
        note = Note(self._notes, NoteKey(connection[0], "Connection", connection[1]))
        sharer = _Sharer(self._database, note, limiter)
        self._sharers[connection] = sharer, asyncio.create_task(sharer.run(), context=Context())

    async def close(self) -> None:
        sharers = [sharer for sharer, task in self._sharers.values() if not task.done()]
        await cancel_and_wait([task for _, task in self._sharers.values()])
        await asyncio.gather(*(sharer.leave() for sharer in sharers), return_exceptions=True)
