"""The changes that a run can go through. `machine` decides which one applies."""

from typing import Any

from controller.api.receipt import CapturedOutputs, Protection, Run
from controller.api.status import Guard, State
from controller.engine import backoff
from controller.engine.events import Offer
from controller.engine.outcomes import Accepted

_TICK = 0.001

DECLARED_FAILED = "declared failed with fixpoint resolve"


def protection_of(run: Run) -> Protection:
    return run.protection or Protection(guard=Guard.NONE)


def landing_seconds(run: Run) -> float:
    """How long after its start an attempt can take effect."""
    return protection_of(run).timeout + protection_of(run).settle


def quiet_at(run: Run, begun_by: float = 0) -> float:
    """When the latest attempt, and so every attempt, can no longer take effect.

    The recorded times may come from a clock that was behind. `begun_by` is by the caller's own.
    """
    recorded = max((run.deadline or 0) + protection_of(run).settle, run.doubt_until or 0)
    return max(recorded, begun_by + landing_seconds(run))


def answer_due_at(run: Run) -> float:
    """An attempt gets a head start, or two operators would keep overtaking each other's."""
    if not run.awaiting_answer or run.deadline is None:
        return 0
    sent_at = run.deadline - protection_of(run).timeout
    return min(run.deadline, sent_at + backoff.delay(run.attempts, run.key))


def doubted(run: Run) -> Run:
    """The latest attempt's outcome will not be known."""
    # Each new doubt gets a later time, whatever the clocks say, since a stopwatch tells them apart by it.
    until = max(quiet_at(run), (run.doubt_until or 0) + _TICK)
    return run.replace(awaiting_answer=False, doubt_until=until, refusals=0)


def begun(run: Run, offer: Offer, now: float) -> Run:
    protection = offer.protection
    if run.state is State.STARTED:
        # A resend stays under the recorded guard; only the time limits follow the Connection.
        protection = protection_of(run).replace(timeout=protection.timeout, settle=protection.settle)
    return run.replace(
        state=State.STARTED,
        protection=protection,
        attempts=run.attempts + 1,
        attempt=offer.attempt,
        awaiting_answer=True,
        first_sent_at=run.first_sent_at or now,
        deadline=now + protection.timeout,
        retry_at=None,
        connection_hash=offer.connection_hash,
    )


def postponed(run: Run, message: str, now: float, retry_after: float | None = None) -> Run:
    delay = backoff.delay(run.attempts, run.attempt or run.key, retry_after)
    return run.replace(awaiting_answer=False, message=message, retry_at=now + delay)


def accepted(run: Run, outcome: Accepted, captured: CapturedOutputs, now: float) -> Run:
    return run.replace(
        state=State.STARTED,
        awaiting_answer=False,
        handle=outcome.handle,
        poll_until=None if outcome.timeout is None else now + outcome.timeout,
        retry_at=None,
        captured=captured,
        message=outcome.message,
    )


def _bare(run: Run, state: State, **captured: Any) -> Run:
    """What names the run, and nothing of its attempts but their number."""
    return Run(
        state=state,
        purpose=run.purpose,
        key=run.key,
        fingerprint=run.fingerprint,
        started_at=run.started_at,
        converges=run.converges,
        attempts=run.attempts,
        **captured,
    )


def done(run: Run, captured: CapturedOutputs, now: float) -> Run:
    """Drops all that served to send it again: a Receipt may hold thousands of these."""
    guard = protection_of(run).guard
    # Without a key, a stray earlier attempt can still land, so whatever reverses this must outwait it.
    stray_until = run.doubt_until if guard is Guard.METHOD or run.converges else None
    return _bare(
        run,
        State.DONE,
        intent=run.intent,
        protection=Protection(guard=guard),
        doubt_until=stray_until,
        ended_at=now,
        captured=captured,
    )


def failed(run: Run, message: str, now: float, state: State = State.FAILED) -> Run:
    return run.replace(
        state=state, awaiting_answer=False, call=None, handle=None, ended_at=now, message=message
    )


def was_refused_outright(run: Run) -> bool:
    """Only a refusal that left nothing behind is given a time to retry, and a person's word stands."""
    is_retried = run.retry_at is not None and run.poll_until is None and not run.resolved
    return run.state is State.FAILED and is_retried


def declared_failed(run: Run, now: float) -> Run:
    return failed(run, DECLARED_FAILED, now).replace(resolved=True)


def again(run: Run, key: str, now: float) -> Run:
    """The same call in a new round."""
    return _bare(run, State.PENDING, revision=run.revision, call=run.call).replace(
        key=key, started_at=now, attempts=0
    )


def in_doubt(run: Run, why: str) -> Run:
    return doubted(run).replace(state=State.IN_DOUBT, message=why)


def cleared(run: Run) -> Run:
    """A person vouches that it never happened. The key stays, in case they are wrong."""
    return _bare(run, State.PENDING, vouched=run.fingerprint)


def may_have_arrived(run: Run) -> bool:
    """Whether an earlier attempt at this very call can explain that the target knows its key."""
    return run.doubt_until is not None or run.vouched == run.fingerprint


def succeeding(previous: Run | None, fresh: Run) -> Run:
    """`fresh`, as the next try at what `previous` did not achieve."""
    if previous is None or previous.state is State.DONE or previous.purpose != fresh.purpose:
        return fresh
    is_new_round = previous.key != fresh.key and not fresh.converges
    unedited = previous.revision == fresh.revision
    if is_new_round and not unedited:
        return fresh
    backing_off = fresh.replace(
        attempts=previous.attempts,
        retry_at=previous.retry_at if unedited else None,
        connection_hash=previous.connection_hash,
        message=previous.message if unedited else None,
    )
    if is_new_round:
        return backing_off
    return backing_off.replace(
        protection=previous.protection,
        first_sent_at=previous.first_sent_at,
        doubt_until=previous.doubt_until,
        vouched=previous.vouched,
    )
