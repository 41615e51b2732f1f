"""Runs CEL in child processes, so that no expression can stop the operator or hold up others for long."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from cachetools import FIFOCache

from controller.api.base import JsonObject
from controller.api.limits import MIB
from controller.api.problems import Invalid, Waiting
from controller.api.tenant import current_namespace
from controller.expressions.turns import Turns


class Budget(NamedTuple):
    cpu_seconds: float
    memory_bytes: int


QUICK = Budget(cpu_seconds=0.25, memory_bytes=192 * MIB)
FULL = Budget(cpu_seconds=3.0, memory_bytes=512 * MIB)

_SILENCE_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_MOST_REMEMBERED = 1024
_LONGEST_QUICK_REQUEST = 4 * MIB
_START = (
    "import sys; sys.path[:] = sys.argv[3:];"
    "from controller.expressions.cel_worker import serve; serve(float(sys.argv[1]), int(sys.argv[2]))"
)


class _OverBudget(Invalid):
    pass


class _Unavailable(Exception):
    pass


class _Child:
    def __init__(self, budget: Budget) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_SILENCE_SECONDS)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-c", _START, *map(str, budget), *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env={},
                start_new_session=True,  # Ctrl-C starts a drain, which still needs expressions
            )
        self._answers = self._socket.makefile("rb")
        self._is_ready = False

    def ask(self, request: bytes) -> bytes | None:
        """The answer, or None if the process ended over it."""
        if not self._is_ready and not self._answers.readline():
            raise ChildProcessError("the process ended as it started")
        self._is_ready = True
        with suppress(ConnectionError):
            self._socket.sendall(request)
            if (answer := self._answers.readline()).endswith(b"\n"):
                return answer
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_RETRY_SECONDS)
        return None

    def stop(self) -> int:
        self._process.kill()
        self._answers.close()
        self._socket.close()
        return self._process.wait()


class _Lane:
    """One child, and the one thread that talks to it. A caller that is cancelled leaves both in step."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="cel")
        self._child: _Child | None = None

    async def ask(self, request: bytes) -> JsonObject:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._ask, request)

    async def stop(self) -> None:
        if self._child:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._stop)

    def _stop(self) -> int | None:
        child, self._child = self._child, None
        return child.stop() if child else None

    def _ask(self, request: bytes) -> JsonObject:
        # A child that has served before may have been killed since, or be short of memory. A new one decides.
        while True:
            is_new = self._child is None
            try:
                self._child = self._child or _Child(self._budget)
                answer = self._child.ask(request)
            except OSError as error:
                self._stop()
                raise _Unavailable(str(error)) from None
            if answer is not None:
                decoded: JsonObject = json.loads(answer)
                return decoded
            status = self._stop()
            if status == -signal.SIGPROF:
                raise _OverBudget(f"it takes longer than the limit of {self._budget.cpu_seconds:g} seconds")
            if is_new and status in (-signal.SIGKILL, -signal.SIGTERM):
                raise _Unavailable("the process was killed")
            if is_new and status in (-signal.SIGSEGV, -signal.SIGBUS):
                raise Invalid("CEL crashed on it; write it another way")
            if is_new:
                raise _OverBudget(
                    f"it needs more memory than the limit of {self._budget.memory_bytes // MIB} MiB"
                )


class Sandbox:
    """Every expression starts in a quick lane. One that outgrows it queues with its like in the full one.

    Namespaces take turns, and there are two quick lanes, so that one busy namespace holds up no other.
    """

    def __init__(
        self, quick: Budget = QUICK, full: Budget = FULL, clock: Callable[[], float] = time.time
    ) -> None:
        self._clock = clock
        self._quick_seconds = quick.cpu_seconds
        self._quick = Turns([_Lane(quick), _Lane(quick)])
        self._full = Turns([_Lane(full)])
        self._costly: FIFOCache[tuple[str, str], None] = FIFOCache(_MOST_REMEMBERED)

    async def ask(self, source: str, request: Callable[[], bytes]) -> JsonObject:
        """`request` is called when its turn has come, so that those who wait hold no copy of their data."""
        try:
            return await self._ask(current_namespace(), source, request)
        except _Unavailable as cause:
            raise Waiting(
                f"cannot evaluate expressions just now: {cause}", self._clock() + _RETRY_SECONDS
            ) from None

    async def _ask(self, namespace: str, source: str, request: Callable[[], bytes]) -> JsonObject:
        if (namespace, source) not in self._costly and (
            answer := await self._ask_quickly(namespace, source, request)
        ):
            return answer
        async with self._full.turn(namespace) as lane:
            answer = await lane.ask(request())
        if answer["seconds"] < self._quick_seconds / 4:
            self._costly.pop((namespace, source), None)
        return answer

    async def _ask_quickly(
        self, namespace: str, source: str, request: Callable[[], bytes]
    ) -> JsonObject | None:
        async with self._quick.turn(namespace) as lane:
            if (namespace, source) not in self._costly and len(line := request()) <= _LONGEST_QUICK_REQUEST:
                with suppress(_OverBudget):
                    return await lane.ask(line)
        self._costly[namespace, source] = None
        return None

    async def close(self) -> None:
        await asyncio.gather(*(lane.stop() for lane in (*self._quick.things, *self._full.things)))
