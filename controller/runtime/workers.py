"""Runs the passes that the queue hands out, and turns how each ended into when it runs next."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from controller.api.names import Owner
from controller.api.problems import BackendError
from controller.cluster.backoff import backoff
from controller.cluster.client import Rejected
from controller.cluster.tasks import set_within
from controller.runtime.damper import Damper
from controller.runtime.metrics import Metrics
from controller.runtime.work_queue import Key, Priority, Turn, WorkQueue

log = logging.getLogger(__name__)

FIRST_BACKOFF_SECONDS = 0.2
_LONGEST_BACKOFF_SECONDS = 30
_HEARTBEAT_SECONDS = 10
_STUCK_SECONDS = 60


class Workers:
    """While paused, only a key that `must_finish` is run: one whose call has an outcome still to record."""

    def __init__(
        self,
        queue: WorkQueue,
        run_pass: Callable[[Key], Awaitable[float | None]],
        must_finish: Callable[[Key], bool],
        metrics: Metrics,
    ) -> None:
        self._queue = queue
        self._run_pass = run_pass
        self._must_finish = must_finish
        self._metrics = metrics
        self._paused = True
        self._damper = Damper()
        self._failures: dict[Key, int] = {}
        self._passes: set[asyncio.Task[None]] = set()
        self._stirred = asyncio.Event()
        self._heartbeat = time.monotonic()

    def wake(self, key: Key, priority: Priority) -> None:
        if not self._paused:
            self._queue.add(key, priority)
            self._stirred.set()

    def wake_after(self, key: Key, delay: float) -> None:
        if not self._paused or self._must_finish(key):
            self._queue.add_after(key, delay)
            self._stirred.set()

    def wake_for_dependency(self, owner: Owner) -> None:
        if delay := self._damper.delay(owner):
            self.wake_after(owner, delay)
        else:
            self.wake(owner, Priority.FOLLOW_UP)

    def resume(self) -> None:
        self._paused = False

    def pause(self) -> None:
        self._paused = True
        self._failures.clear()
        for key in self._queue.clear():
            self.wake_after(key, 0)

    def problem(self) -> str | None:
        silence = time.monotonic() - self._heartbeat
        return f"the work queue has not turned for {silence:.0f}s" if silence > _STUCK_SECONDS else None

    async def run(self) -> None:
        try:
            while True:
                self._heartbeat = time.monotonic()
                self._stirred.clear()
                while turn := self._queue.take():
                    task = asyncio.create_task(self._work(turn), name=f"pass over {turn.key}")
                    self._passes.add(task)
                    task.add_done_callback(self._passes.discard)
                idle = self._queue.idle_seconds()
                await set_within(
                    self._stirred, _HEARTBEAT_SECONDS if idle is None else min(idle, _HEARTBEAT_SECONDS)
                )
        finally:
            for task in self._passes:
                task.cancel()
            await asyncio.gather(*self._passes, return_exceptions=True)

    async def _work(self, turn: Turn) -> None:
        key, started = turn.key, time.monotonic()
        try:
            delay = await self._run_pass(key)
        except (Exception, asyncio.CancelledError) as error:
            self._failures[key] = self._failures.get(key, 0) + 1
            result, delay = after_failure(key, error, self._failures[key])
        else:
            self._failures.pop(key, None)
            result = "ok"
        finally:
            self._queue.finish(key)
            self._stirred.set()
        if delay is None and self._must_finish(key):
            delay = FIRST_BACKOFF_SECONDS
        if delay is not None:
            self.wake_after(key, delay)
        self._metrics.passed(key.kind, result, time.monotonic() - started)
        self._metrics.waited(turn)


def after_failure(key: Key, error: BaseException, failures: int) -> tuple[str, float]:
    """How the pass ended, and the time until the next. Raises `error` if this task is being cancelled."""
    # A driver can leak a cancellation of its own, which must not make us drop the key.
    if (task := asyncio.current_task()) and task.cancelling():
        raise error
    extra, delay = {"owner": str(key)}, backoff(failures, FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
    if isinstance(error, Rejected) and error.status == 409:
        log.debug("Another writer was first; trying again in %.1fs", delay, extra=extra)
        return "conflict", delay
    if isinstance(error, BackendError):
        log.warning("Trying again in %.1fs: %s", delay, error, extra=extra)
        return "api_error", delay
    log.error("The pass crashed; trying again in %.1fs", delay, exc_info=error, extra=extra)
    return "crash", delay
