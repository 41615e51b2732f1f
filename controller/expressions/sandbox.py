"""Runs CEL in child processes, so that no expression can stop the operator or hold up others for long."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from cachetools import FIFOCache

from controller.api.base import JsonObject
from controller.api.limits import KIB, MIB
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
_BATCH_BYTES = 16 * KIB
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

    def ask(self, requests: Sequence[bytes]) -> tuple[list[bytes], bool]:
        """The answers to the first few, and whether the process ended over the next."""
        if not self._is_ready and not self._answers.readline():
            raise ChildProcessError("the process ended as it started")
        self._is_ready = True
        answers: list[bytes] = []
        with suppress(ConnectionError):
            self._socket.sendall(b"".join([*requests, b"\n"]))
            while (answer := self._answers.readline()).endswith(b"\n"):
                if answer == b"\n":
                    return answers, False
                answers.append(answer)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_RETRY_SECONDS)
        return answers, True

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

    async def ask(self, requests: Sequence[bytes]) -> Sequence[bytes | Exception]:
        """For the first few requests, and at least one: its answer, or why it has none."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._ask, requests)

    async def stop(self) -> None:
        if self._child:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._stop)

    def _stop(self) -> int | None:
        child, self._child = self._child, None
        return child.stop() if child else None

    def _ask(self, requests: Sequence[bytes]) -> Sequence[bytes | Exception]:
        # A child that has served before may have been killed since, or be short of memory. A new one decides.
        while True:
            is_new = self._child is None
            try:
                self._child = self._child or _Child(self._budget)
                answers, has_ended = self._child.ask(requests)
            except OSError as error:
                self._stop()
                return [_Unavailable(str(error))]
            status = self._stop() if has_ended else None
            if status == -signal.SIGPROF:
                limit = self._budget.cpu_seconds
                return [*answers, _OverBudget(f"it takes longer than the limit of {limit:g} seconds")]
            if answers:
                return answers
            if is_new:
                return [self._why_ended(status)]

    def _why_ended(self, status: int | None) -> Exception:
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            return _Unavailable("the process was killed")
        if status in (-signal.SIGSEGV, -signal.SIGBUS):
            return Invalid("CEL crashed on it; write it another way")
        return _OverBudget(f"it needs more memory than the limit of {self._budget.memory_bytes // MIB} MiB")


class _Question(NamedTuple):
    source: str
    request: Callable[[], bytes]
    outcome: asyncio.Future[bytes | Exception]


class _Queue(NamedTuple):
    questions: deque[_Question]
    asking: asyncio.Task[None]


def _decoded(outcome: bytes | Exception) -> JsonObject:
    if isinstance(outcome, Exception):
        raise outcome
    answer: JsonObject = json.loads(outcome)
    return answer


class Sandbox:
    """Every expression starts in a quick lane. One that outgrows it queues with its like in the full one.

    Namespaces take turns, and there are two quick lanes, so that one busy namespace holds up no other. What a
    namespace has waiting when its turn comes goes to the child together.
    """

    def __init__(
        self, quick: Budget = QUICK, full: Budget = FULL, clock: Callable[[], float] = time.time
    ) -> None:
        self._clock = clock
        self._quick_seconds = quick.cpu_seconds
        self._quick = Turns([_Lane(quick), _Lane(quick)])
        self._full = Turns([_Lane(full)])
        self._queues: dict[str, _Queue] = {}  # for the quick lanes, by namespace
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
        if (namespace, source) not in self._costly:
            with suppress(_OverBudget):
                return _decoded(await self._queued(namespace, source, request))
        async with self._full.turn(namespace) as lane:
            answer = _decoded((await lane.ask([request()]))[0])
        if answer["seconds"] < self._quick_seconds / 4:
            self._costly.pop((namespace, source), None)
        return answer

    def _queued(
        self, namespace: str, source: str, request: Callable[[], bytes]
    ) -> asyncio.Future[bytes | Exception]:
        if (queue := self._queues.get(namespace)) is None or queue.asking.done():
            questions: deque[_Question] = deque()
            asking = asyncio.create_task(self._ask_all(namespace, questions), name="expressions")
            queue = self._queues[namespace] = _Queue(questions, asking)
        queue.questions.append(_Question(source, request, asyncio.get_running_loop().create_future()))
        return queue.questions[-1].outcome

    async def _ask_all(self, namespace: str, questions: deque[_Question]) -> None:
        while questions:
            async with self._quick.turn(namespace) as lane:
                if not (batch := self._next_batch(namespace, questions)):
                    continue
                try:
                    outcomes = await lane.ask([line for _, line in batch])
                except Exception as error:
                    outcomes = [error]
            for (question, _), outcome in zip(batch, outcomes, strict=False):
                self._settle(namespace, question, outcome)
            questions.extendleft(question for question, _ in reversed(batch[len(outcomes) :]))
        del self._queues[namespace]

    def _next_batch(self, namespace: str, questions: deque[_Question]) -> list[tuple[_Question, bytes]]:
        batch, size = [], 0
        while questions and size < _BATCH_BYTES:
            if (question := questions.popleft()).outcome.cancelled():
                continue
            try:
                is_costly = (namespace, question.source) in self._costly
                if is_costly or len(line := question.request()) > _LONGEST_QUICK_REQUEST:
                    raise _OverBudget("it is for the full lane")
            except Exception as error:
                self._settle(namespace, question, error)
                continue
            batch.append((question, line))
            size += len(line)
        return batch

    def _settle(self, namespace: str, question: _Question, outcome: bytes | Exception) -> None:
        if isinstance(outcome, _OverBudget):
            self._costly[namespace, question.source] = None
        if not question.outcome.cancelled():
            question.outcome.set_result(outcome)

    async def close(self) -> None:
        await asyncio.gather(*(lane.stop() for lane in (*self._quick.things, *self._full.things)))
