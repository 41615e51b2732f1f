"""The life of one call: `advance(run, event, now)` gives its next state and what to do about it.

Theory of operation. A call is written down as Started, by compare-and-swap, before it is sent. So whoever
finds it Pending knows that nothing is under way, and whoever finds it Started knows that it may have arrived.
From Started it moves only on evidence: an answer, a lookup, a poll, or a person's word.

Without evidence it may be sent again only under a guard that makes a repeat harmless, and doubt is sticky:
that a later attempt had no effect says nothing about an earlier one. When no guard is left, the call is
InDoubt and waits for a person. Proof that it arrived counts whenever it comes, even after that.

TRANSITIONS lists every event that a state can meet, and the other states that it can lead to. Anything
else is a bug in the caller.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from controller.api.base import timestamp
from controller.api.receipt import CapturedOutputs, Run
from controller.api.status import Guard, State
from controller.engine import guards, runs
from controller.engine.events import (
    Answered,
    Command,
    Event,
    LookedUp,
    LookUp,
    Offer,
    Poll,
    Polled,
    Resolved,
    Rest,
    Send,
    Vanished,
    Wait,
    Wake,
)
from controller.engine.outcomes import (
    Absent,
    Accepted,
    Clash,
    Done,
    NotYet,
    Outcome,
    Refused,
    Unavailable,
    Unknown,
)

Move = tuple[Run, Command]

NO_ANSWER = "no answer was recorded"
FOREIGN_REPLAY = (
    "the target did nothing, and replayed its answer to an earlier call with this key, "
    "which this Receipt did not make"
)
SHORTEST_RECHECK = 2.0
LONGEST_RECHECK = 60.0


def advance(run: Run, event: Event, now: float) -> Move:
    return TRANSITIONS[run.state, type(event)].move(run, event, now)


def _rest(run: Run, event: Event, now: float) -> Move:
    return run, Rest()


def _due_at(run: Run, offer: Offer, now: float) -> float:
    # A new credential or address is worth trying at once.
    if run.retry_at is None or offer.connection_hash != run.connection_hash:
        return now
    return max(now, run.retry_at)


def _first_send(run: Run, event: Wake, now: float) -> Move:
    if (due := _due_at(run, event.offer, now)) > now:
        return run, Wait(due)
    return runs.begun(run, event.offer, now), Send()


def _resume(run: Run, event: Wake, now: float) -> Move:
    recorded, current = runs.protection_of(run), event.offer.protection
    doubtful = runs.doubted(run) if run.awaiting_answer else run
    if run.converges and run.handle is None:
        return doubtful.replace(state=State.PENDING), Rest()
    if current.target != recorded.target:
        return _give_up(run, "the Connection now points elsewhere", now)
    if run.handle is not None:
        return run, Poll()

    due = max(_due_at(run, event.offer, now), runs.answer_due_at(run))
    obstacle = guards.why_not_resend(doubtful, current, due)
    if obstacle is None:
        return (run, Wait(due)) if due > now else (runs.begun(doubtful, event.offer, now), Send())
    if not recorded.can_look:
        return _give_up(run, obstacle, now)
    # The run is left as it is, so that an operator still waiting for the answer can record it.
    if (look_at := max(due, runs.quiet_at(doubtful, event.offer.begun_by))) > now:
        return run, Wait(look_at, f"{_last_news(run)}; looking for the effect at {timestamp(look_at)}")
    return run, LookUp()


def _last_news(run: Run) -> str:
    return NO_ANSWER if run.awaiting_answer else run.message or NO_ANSWER


def _give_up(run: Run, why: str, now: float) -> Move:
    if run.deadline is not None and run.deadline > now:
        return run, Wait(run.deadline, f"{_last_news(run)}; InDoubt at {timestamp(run.deadline)}")
    return runs.in_doubt(run, f"{_last_news(run)}; {why}"), Rest()


def _answered_late(run: Run, event: Answered, now: float) -> Move:
    """Only proof that the call arrived counts from an attempt that is no longer awaited."""
    sent = run.replace(fingerprint=event.fingerprint)
    match event.outcome:
        case Done():
            overtaken = run.awaiting_answer and event.attempt != run.attempt
            return runs.done(runs.doubted(sent) if overtaken else sent, event.captured, now), Rest()
        case Accepted() if run.handle is None and run.call is not None and run.state is not State.PENDING:
            return runs.accepted(sent, event.outcome, event.captured, now), Poll()
        case Accepted() if run.state is State.PENDING or run.resolved:
            return runs.in_doubt(sent, "the target accepted an attempt that had been written off"), Rest()
    return run, Rest()


def _is_replay_of_another_call(run: Run, outcome: Outcome) -> bool:
    """Keys come from names, so an earlier owner of this name may have used this one.

    Only a ledger, which holds the fingerprint, can tell whether that was the same call.
    """
    is_replay = isinstance(outcome, Done | Accepted | Refused) and outcome.replayed
    is_checked = run.converges or runs.protection_of(run).guard is Guard.LEDGER
    return is_replay and not is_checked and not runs.may_have_arrived(run)


def _answered(run: Run, event: Answered, now: float) -> Move:
    outcome = event.outcome
    if _is_replay_of_another_call(run, outcome):
        return runs.failed(run, FOREIGN_REPLAY, now, State.CONFLICT).replace(captured=event.captured), Rest()
    if isinstance(outcome, Done | Accepted) or not (run.awaiting_answer and event.attempt == run.attempt):
        return _answered_late(run, event, now)

    # Doubt is sticky: an attempt that had no effect says nothing about an earlier one.
    sticky = run.doubt_until is not None and not run.converges
    match outcome:
        case NotYet():
            run = runs.postponed(run, outcome.message, now, outcome.retry_after)
            return run.replace(state=State.STARTED if sticky else State.PENDING), Rest()
        case Refused() if sticky and not outcome.final:
            return runs.postponed(run, outcome.message, now).replace(refusals=run.refusals + 1), Rest()
        case Refused() if outcome.is_judged:
            return runs.failed(run, outcome.message, now), Rest()
        case Refused():
            postponed = runs.postponed(run, outcome.message, now, outcome.retry_after)
            return runs.failed(postponed, outcome.message, now), Rest()
        case Clash():
            return runs.failed(run, outcome.message, now, State.CONFLICT), Rest()
        case Unknown() if outcome.hopeless:
            return runs.in_doubt(run, outcome.message), Rest()
        case Unknown():
            refusals = run.refusals + 1 if outcome.is_objection else 0
            run = runs.postponed(runs.doubted(run), outcome.message, now, outcome.retry_after)
            if run.converges:
                return run.replace(state=State.PENDING), Rest()
            is_spent = outcome.replayed and runs.protection_of(run).guard is Guard.KEY
            return run.replace(state=State.STARTED, key_is_spent=is_spent, refusals=refusals), Rest()


def _recheck_at(since: float | None, now: float, retry_after: float | None) -> float:
    return now + max(recheck_delay(now - (since or now), SHORTEST_RECHECK), retry_after or 0)


def recheck_delay(waited: float, shortest: float) -> float:
    """It grows with the time waited so far, so it needs no counter in the Receipt."""
    return min(max(shortest, waited / 4), LONGEST_RECHECK)


def _looked(run: Run, event: LookedUp, now: float) -> Move:
    doubtful = runs.doubted(run) if run.awaiting_answer else run
    match finding := event.finding:
        case Done():
            return runs.done(run, event.captured, now), Rest()
        case Accepted():
            return runs.accepted(run, finding, event.captured, now), Poll()
        case Unavailable() if finding.stalled:
            return runs.in_doubt(run, f"the lookup cannot tell: {finding.message}"), Rest()
        case Unavailable():
            until = _recheck_at(doubtful.doubt_until, now, finding.retry_after)
            return run, Wait(until, f"the outcome is unknown and the lookup failed: {finding.message}")
        case Absent() if run.key_is_spent:
            # A resend would get the same error, and such a target may still finish the work by itself.
            return runs.in_doubt(
                run, f"{run.message}; resends get the same, and the lookup finds nothing"
            ), Rest()
        case Absent() if doubtful.refusals:
            # A Stack tries again, and each try takes this long, so it rests as long for the failure to show.
            message = run.message or "refused"
            return runs.failed(
                runs.postponed(run, message, now, runs.landing_seconds(run)), message, now
            ), Rest()
        case Absent():
            return runs.begun(doubtful, event.offer, now), Send()


def _polled(run: Run, event: Polled, now: float) -> Move:
    match outcome := event.outcome:
        case Done():
            return runs.done(run, event.captured, now), Rest()
        case Refused() | Clash():
            return runs.failed(run, outcome.message, now), Rest()
        case Unknown():
            return runs.in_doubt(run, outcome.message), Rest()
        case Accepted():
            run, until = run.replace(handle=outcome.handle), now + outcome.every
        case NotYet() if outcome.ends_poll and run.converges:
            run = runs.postponed(run, outcome.message, now)
            if outcome.retry_after is not None:
                run = run.replace(retry_at=now + outcome.retry_after)
            return run.replace(state=State.PENDING, handle=None, poll_until=None), Rest()
        case NotYet():
            until = _recheck_at(run.first_sent_at, now, outcome.retry_after)
    if run.poll_until is None:
        return run, Wait(until, outcome.message)
    if now >= run.poll_until:
        return runs.in_doubt(run, f"no result within the poll's timeout: {outcome.message}"), Rest()
    return run, Wait(min(until, run.poll_until), outcome.message)


def _declared_done(run: Run, event: Resolved, now: float) -> Move:
    if event.verdict != "done":
        return run, Rest()
    ref = {"id": event.outputs["id"]} if run.intent and "id" in event.outputs else run.captured.ref
    captured = CapturedOutputs(outputs=run.captured.outputs | event.outputs, ref=ref)
    if run.state is State.DONE:
        return run.replace(captured=captured), Rest()
    return runs.done(run, captured, now).replace(resolved=True), Rest()


def _doubt_resolved(run: Run, event: Resolved, now: float) -> Move:
    if event.verdict == "done":
        return _declared_done(run, event, now)
    if (quiet := runs.quiet_at(run, event.begun_by)) > now:
        return run, Wait(
            quiet, f"--{event.verdict} applies at {timestamp(quiet)}, when no call can still land"
        )
    if event.verdict == "retry":
        return runs.cleared(run), Rest()
    return runs.declared_failed(run, now), Rest()


def _vanished(run: Run, event: Vanished, now: float) -> Move:
    why = "this was done, but its ledger row is gone: the database may have lost it"
    return runs.in_doubt(run, why), Rest()


class Transition(NamedTuple):
    move: Callable[[Run, Any, float], Move]
    leads_to: tuple[State, ...] = ()


_PENDING, _STARTED, _DONE = State.PENDING, State.STARTED, State.DONE
_FAILED, _IN_DOUBT, _CONFLICT = State.FAILED, State.IN_DOUBT, State.CONFLICT

TRANSITIONS: dict[tuple[State, type[Event]], Transition] = {
    (_PENDING, Wake): Transition(_first_send, (_STARTED,)),
    (_PENDING, Answered): Transition(_answered_late, (_DONE, _IN_DOUBT)),
    (_PENDING, Resolved): Transition(_declared_done, (_DONE,)),
    (_STARTED, Wake): Transition(_resume, (_PENDING, _IN_DOUBT)),
    (_STARTED, Answered): Transition(_answered, (_DONE, _PENDING, _FAILED, _CONFLICT, _IN_DOUBT)),
    (_STARTED, LookedUp): Transition(_looked, (_DONE, _FAILED, _IN_DOUBT)),
    (_STARTED, Polled): Transition(_polled, (_DONE, _PENDING, _FAILED, _IN_DOUBT)),
    (_STARTED, Resolved): Transition(_doubt_resolved, (_DONE, _PENDING, _FAILED)),
    (_IN_DOUBT, Wake): Transition(_rest),
    (_IN_DOUBT, Answered): Transition(_answered_late, (_DONE, _STARTED)),
    (_IN_DOUBT, Resolved): Transition(_doubt_resolved, (_DONE, _PENDING, _FAILED)),
    (_FAILED, Wake): Transition(_rest),
    (_FAILED, Answered): Transition(_answered_late, (_DONE, _STARTED, _IN_DOUBT)),
    (_FAILED, Resolved): Transition(_declared_done, (_DONE,)),
    (_CONFLICT, Wake): Transition(_rest),
    (_CONFLICT, Answered): Transition(_rest),
    (_CONFLICT, Resolved): Transition(_declared_done, (_DONE,)),
    (_DONE, Wake): Transition(_rest),
    (_DONE, Answered): Transition(_rest),
    (_DONE, Resolved): Transition(_declared_done),
    (_DONE, Vanished): Transition(_vanished, (_IN_DOUBT,)),
}
