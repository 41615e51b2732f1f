"""One Connection's limits: calls in flight, calls per period, and a pause that the target asked for."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from controller.api.base import seconds
from controller.api.call_timer import loop_time
from controller.api.connection import ConnectionSpec
from controller.api.problems import Waiting

LONGEST_PAUSE = 900.0
_BUSY_RETRY = 1.0
_LONGEST_SPREAD = 60.0
_SHARE_RECHECK = 0.05


class Share(NamedTuple):
    """How much of the limits this process may use, where several share them."""

    slots: float = 0
    starts: float = 0  # in any one period of the rate limit
    until: float = -math.inf  # by the event loop's clock

    def at_most(self, others: Mapping[str, int]) -> "Share":
        return self._replace(**{name: min(getattr(self, name), most) for name, most in others.items()})


class Need(NamedTuple):
    """Of one limit."""

    limit: int
    used: int
    wanted: int  # with what is used
    spare: int  # more that is worth having at hand
    lasts: float = 0  # for how long a call counts after it has ended


class Limiter:
    """Hands out slots first come, first served."""

    def __init__(
        self,
        name: str,
        spec: ConnectionSpec,
        clock: Callable[[], float],
        ask_for_more: Callable[["Limiter"], None] | None = None,
    ) -> None:
        """With `ask_for_more`, it uses only what it is given through `allow`."""
        self.share = Share() if ask_for_more else Share(math.inf, math.inf, math.inf)
        self._ask_for_more = ask_for_more
        self._most_held = 0  # since the needs were last told
        self._wanting_turns = 0
        self._name = name
        self.clock = clock
        self._held = 0
        self._keepers: set[Hashable] = set()
        self._starts: deque[float] = deque()
        self._paused_until = float("-inf")
        self._last_appointment = float("-inf")
        self._queue: deque[asyncio.Future[bool]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self.configure(spec)

    def configure(self, spec: ConnectionSpec) -> None:
        self._max_concurrent = spec.max_concurrent
        self._requests = spec.rate_limit.requests if spec.rate_limit else 0
        self._period = seconds(spec.rate_limit.per) if spec.rate_limit else 0.0
        self._serve()

    @property
    def is_free(self) -> bool:
        if self._queue or self._held >= self._max_concurrent:
            return False
        return self._opens_at() <= (now := loop_time()) and self._is_within_share(now, more_slots=1)

    @property
    def is_busy(self) -> bool:
        return bool(self._held or self._queue)

    @property
    def paused_for(self) -> float:
        return max(0, self._paused_until - loop_time())

    def allow(self, share: Share) -> None:
        self.share = share
        self._serve()

    def needs(self) -> dict[str, Need]:
        """By the fields of a Share."""
        wanted = max(self._most_held, self._held + len(self._queue))
        needs = {"slots": Need(self._max_concurrent, self._held, wanted, spare=max(1, wanted))}
        if self._requests:
            used, coming = self._recent_starts(loop_time()), len(self._queue) + self._wanting_turns
            spare = max(self._most_held, int(self._requests / self._period / 4))
            needs["starts"] = Need(self._requests, used, used + coming, spare, self._period)
        self._most_held = self._held
        return needs

    def _is_within_share(self, now: float, more_slots: int) -> bool:
        share = self.share
        return (
            now < share.until
            and (not more_slots or self._held + more_slots <= share.slots)
            and (not self._requests or self._recent_starts(now) < share.starts)
        )

    def _recent_starts(self, now: float) -> int:
        while self._starts and self._starts[0] + self._period < now:
            self._starts.popleft()
        return len(self._starts)

    @property
    def is_at_rest(self) -> bool:
        """Whether a new Limiter would behave the same."""
        counted_until = self._starts[-1] + self._period if self._starts else float("-inf")
        return not self._held and not self._queue and max(self._paused_until, counted_until) <= loop_time()

    def pause(self, duration: float) -> None:
        if duration > 0:
            self._paused_until = max(self._paused_until, loop_time() + min(duration, LONGEST_PAUSE))

    async def acquire(self, patience: float, keeper: Hashable = None) -> None:
        """One who has kept a slot gives it back, and goes first."""
        if has_kept := keeper in self._keepers:
            self._keepers.remove(keeper)
            self._held -= 1
        if self.is_free:
            self._take(loop_time())
            return
        if patience <= 0 or self._opens_at() > loop_time() + patience:
            self._serve()
            raise self._turn_away()
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._queue.insert(0 if has_kept else len(self._queue), turn)
        expiry = loop.call_later(patience, self._expire, turn)
        self._serve()
        try:
            granted = await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and turn.result():
                self.release()
            elif turn in self._queue:
                self._queue.remove(turn)
            raise
        finally:
            expiry.cancel()
        if not granted:
            raise self._turn_away()

    async def another_turn(self, patience: float) -> bool:
        """For a further call in a slot that is held. False, with nothing counted, if the wait is too long."""
        now = loop_time()
        latest = now + patience
        while (opens_at := self._opens_at()) > now or not self._is_within_share(now, more_slots=0):
            if opens_at <= now and self._ask_for_more:
                opens_at = now + _SHARE_RECHECK
                self._ask_for_more(self)
            if opens_at > latest:
                return False
            self._wanting_turns += 1
            try:
                await asyncio.sleep(opens_at - now)
            finally:
                self._wanting_turns -= 1
            now = max(loop_time(), opens_at)
        self._count(now)
        return True

    def release(self) -> None:
        self._held -= 1
        self._serve()

    def keep(self, keeper: Hashable) -> None:
        """In place of `release`: the slot stays taken until the keeper's `acquire` or `release_kept`."""
        if keeper in self._keepers:
            self.release()
        self._keepers.add(keeper)

    def release_kept(self, keeper: Hashable) -> None:
        if keeper in self._keepers:
            self._keepers.remove(keeper)
            self.release()

    def _expire(self, turn: asyncio.Future[bool]) -> None:
        if not turn.done():
            self._queue.remove(turn)
            turn.set_result(False)

    def _opens_at(self) -> float:
        if self._requests and len(self._starts) >= self._requests:
            return max(self._paused_until, self._starts[-self._requests] + self._period)
        return self._paused_until

    def _take(self, now: float) -> None:
        self._held += 1
        self._most_held = max(self._most_held, self._held)
        self._count(now)

    def _count(self, now: float) -> None:
        if self._requests:
            self._recent_starts(now)
            self._starts.append(now)

    def _serve(self, due: float = float("-inf")) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._queue and self._held < self._max_concurrent:
            # A timer may fire a clock tick early.
            now, opens_at = max(loop_time(), due), self._opens_at()
            if opens_at > now:
                self._timer = asyncio.get_running_loop().call_at(opens_at, self._serve, opens_at)
                return
            if self._ask_for_more and not self._is_within_share(now, more_slots=1):
                self._ask_for_more(self)
                return
            turn = self._queue.popleft()
            if not turn.done():
                self._take(now)
                turn.set_result(True)

    def _turn_away(self) -> Waiting:
        now, opens_at = loop_time(), self._opens_at()
        if self._paused_until > now:
            reason = "its target asked for a pause"
        elif opens_at > now:
            reason = "its rateLimit is used up"
        elif self._ask_for_more and self._held < self._max_concurrent:
            reason = "other replicas are using what its limits allow"
        else:
            reason = f"all of its {self._max_concurrent} slots (maxConcurrent) are in use"
        back_at = opens_at if opens_at > now else now + _BUSY_RETRY
        if self._requests:
            # Callers come back at the pace of the limit, not all at once to be turned away again.
            in_turn = self._last_appointment + self._period / self._requests
            back_at = self._last_appointment = max(back_at, min(in_turn, back_at + _LONGEST_SPREAD))
        return Waiting(f"waiting for Connection {self._name}: {reason}", self.clock() + back_at - now)
