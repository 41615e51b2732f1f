"""The time limit of one call. It measures the target, so it stops while the call waits for this process."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar


def loop_time() -> float:
    return asyncio.get_running_loop().time()


class CallTimer:
    def __init__(self, timeout: asyncio.Timeout, may_pause: bool, outer: "CallTimer | None") -> None:
        # False for a send: an effect must not start after its recorded deadline. An action that sees to
        # that by itself sets it.
        self.may_pause = may_pause
        self.paused_seconds = 0.0
        self.outer = outer
        self._timeout: asyncio.Timeout | None = timeout

    @contextmanager
    def paused(self) -> Iterator[None]:
        timeout, loop = self._timeout, asyncio.get_running_loop()
        if not self.may_pause or timeout is None or timeout.expired() or (due := timeout.when()) is None:
            yield
            return
        began = loop.time()
        timeout.reschedule(None)
        try:
            yield
        finally:
            waited = loop.time() - began
            self.paused_seconds += waited
            if self._timeout:
                timeout.reschedule(due + waited)

    def end(self) -> None:
        self._timeout = None


_timer: ContextVar[CallTimer | None] = ContextVar("timer", default=None)


@asynccontextmanager
async def timed(seconds: float, *, may_pause: bool) -> AsyncIterator[None]:
    """Raises TimeoutError."""
    async with asyncio.timeout(seconds) as timeout:
        timer = CallTimer(timeout, may_pause, _timer.get())
        token = _timer.set(timer)
        try:
            yield
        finally:
            timer.end()
            _timer.reset(token)


def current_timer() -> CallTimer | None:
    return _timer.get()


@contextmanager
def untimed() -> Iterator[None]:
    """Around a wait for the evaluator or for memory."""
    with ExitStack() as pauses:
        timer = _timer.get()
        while timer:
            pauses.enter_context(timer.paused())
            timer = timer.outer
        yield
