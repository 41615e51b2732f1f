"""The parts of one pass, put together for the code that decides what to do.

Each part knows only those before it in `PassContext`, and none of them knows the context.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from controller.api.budget import ANSWERS
from controller.api.canonical import digest
from controller.api.dependencies import UsedDependencies
from controller.api.names import Owner
from controller.api.problems import Invalid, Waiting, Withheld
from controller.api.receipt import Record, StepId
from controller.api.status import Phase, State
from controller.api.subject import Subject
from controller.engine import keys
from controller.engine.journal import Journal
from controller.engine.machine import recheck_delay
from controller.engine.resolutions import Requests
from controller.program.compiled import Program
from controller.reconcile.caller import Caller
from controller.reconcile.calls import Executor
from controller.reconcile.outputs import Outputs
from controller.reconcile.recorder import Recorder
from controller.reconcile.reports import Proposal, Report, outputs_of
from controller.reconcile.secrets import Secrecy, SecretResolver
from controller.reconcile.services import Services
from controller.state.outcomes import UnrecordedOutcomes
from controller.state.stopwatch import Timing

Job = Callable[[], Awaitable[Report]]

DEFAULT_WIDTH = 10


@dataclass(frozen=True)
class PassContext:
    services: Services
    owner: Owner
    program: Program
    journal: Journal
    requests: Requests
    timing: Timing
    used: UsedDependencies
    secrecy: Secrecy
    resolver: SecretResolver
    outputs: Outputs
    recorder: Recorder
    caller: Caller
    executor: Executor
    reads_not_before: float | None  # see `ports`

    @classmethod
    def open(
        cls,
        services: Services,
        executor: type[Executor],
        subject: Subject,
        journal: Journal,
        outcomes: UnrecordedOutcomes,
        used: UsedDependencies,
        reads_not_before: float | None = None,
    ) -> "PassContext":
        owner, program = subject.owner, Program.of(subject.spec["steps"])
        timing = Timing(services.clock, services.stopwatch, owner)
        secrecy = Secrecy(journal, services.recent_secrets, subject.spec)
        resolver = SecretResolver.for_owner(services, owner, used.add, reads_not_before, secrecy)
        outputs = Outputs(services, subject, journal, resolver, secrecy)
        recorder = Recorder(services, subject, journal, outcomes, resolver)
        caller = Caller(services, recorder, resolver, secrecy, outputs, timing, used, program)
        parts = (timing, used, secrecy, resolver, outputs, recorder, caller, executor(caller))
        return cls(services, owner, program, journal, Requests(subject, journal), *parts, reads_not_before)

    @property
    def now(self) -> float:
        return self.services.clock()

    @property
    def subject(self) -> Subject:
        return self.recorder.subject

    @cached_property
    def spec_hashes(self) -> dict[str, str]:
        """By their names in the Receipt. Taken from the spec as stored, which no release adds defaults to."""
        return {"inputs_hash": digest(self.subject.spec.get("inputs") or {}), "steps_hash": self.program.hash}

    @property
    def is_as_recorded(self) -> bool:
        return all(getattr(self.journal.header, name) == value for name, value in self.spec_hashes.items())

    @property
    def has_fixed_steps(self) -> bool:
        """What an Operation's steps say can change only once it has been retried or edited."""
        return self.owner.kind == "Operation" and self.journal.header.retried_at is None

    def has_output(self, step: str, output: str) -> bool:
        return any(output in outputs_of(record) for record in self.journal.of_step(step))

    def key_for(self, record: Record, call: str = "") -> str:
        return keys.step_key(self.services.key_scope, self.owner, record.step_id, record.round, call)

    def recheck_at(self, shortest: float) -> float:
        now = self.now
        return now + recheck_delay(now - (self.subject.unready_since or now), shortest)


async def side_by_side(
    ctx: PassContext, jobs: Sequence[tuple[StepId, Job]], width: int = DEFAULT_WIDTH
) -> list[Report]:
    """Run jobs `width` at a time. An error starts no more, but never cancels a call in flight."""
    if len(jobs) <= 1:
        return [await _report(ctx, *job) for job in jobs]
    recorder, queue = ctx.recorder, deque(enumerate(jobs))
    reports: dict[int, Report] = {}

    async def work() -> None:
        try:
            while queue:
                index, (step_id, job) = queue.popleft()
                reports[index] = await _report(ctx, step_id, job)
        except Exception:
            queue.clear()
            raise
        finally:
            # The others may be a long time yet.
            if recorder.outcomes:
                await recorder.commit()

    workers = [work() for _ in range(min(width, len(jobs)))]
    recorder.has_many_writers = len(workers) > 1
    errors = await asyncio.gather(*workers, return_exceptions=True)
    recorder.has_many_writers = False
    for error in errors:
        if error is not None:
            raise error
    return [reports[index] for index in range(len(jobs))]


async def _report(ctx: PassContext, step_id: StepId, job: Job) -> Report:
    # Jobs that need no I/O would otherwise keep the event loop to themselves.
    await asyncio.sleep(0)
    try:
        with ANSWERS.holding():
            return await job()
    except Invalid as error:
        return Report(step_id, State.PENDING, ctx.secrecy.clean(str(error)), Phase.INVALID)
    except Withheld as error:
        return Report(step_id, State.PENDING, str(error), proposal=Proposal("unknown"))
    except Waiting as error:
        return Report(step_id, State.PENDING, str(error), again_at=error.until)
