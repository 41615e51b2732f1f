"""One holder for each thing: a step neither takes up nor writes to what another Stack holds.

An address is not always enough to tell: two accounts of one API each have their own `/settings`.
"""

from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import urlsplit

from controller.api.canonical import digest
from controller.api.problems import BackendError, Invalid, Waiting
from controller.api.receipt import ResourceState
from controller.api.sql import family_of
from controller.api.status import State
from controller.connections.live import LiveConnection
from controller.engine import records
from controller.reconcile.context import PassContext
from controller.reconcile.reports import Report, advice, label
from controller.reconcile.secrets import SecretResolver
from controller.reconcile.steps.cycle import RECHECK_SECONDS, Cycle
from controller.state.holders import Holding

_CREATE_RECHECK_SECONDS = 1.0


class LookAgain(Exception):
    """What was observed may be older than what is now known of another Stack."""


async def take_hold(cycle: Cycle, *, is_present: bool, will_write: bool = False) -> Report | None:
    """None if the step may go on with the thing."""
    tracker = cycle.tracker
    tracker.note(addresses=await cycle.addresses(), login=cycle.login)
    if is_present:
        cycle.ctx.services.holders.saw(cycle.ctx.owner, label(tracker.step_id))
    held = records.held_members(tracker.record) if tracker.thing.target == cycle.target else []
    if held and (report := await _keep(cycle, held, will_write)):
        return report
    if new := sorted(set(cycle.members).difference(held)):
        return await _take_up(cycle, new, is_present)
    return None


def _holding(cycle: Cycle, members: list[str]) -> Holding:
    record = cycle.tracker.record.replace(thing=cycle.tracker.thing.replace(target=cycle.target))
    return Holding.of(cycle.ctx.owner, record, members)


async def _keep(cycle: Cycle, held: list[str], will_write: bool) -> Report | None:
    ctx, connection, ours = cycle.ctx, cycle.context.connection, _holding(cycle, held)
    if will_write or ctx.services.listings.are_watched:
        await know_all_holders(ctx)
    found = rivals_of(ctx, ours, connection)
    # Two Stacks that kept one thing with no claim go on for as long as they agree.
    found = [rival for rival in found if will_write or rival.claimed_at]
    if ctx.owner.kind == "Operation":
        ours = ours._replace(claimed_at=None, started_at=float("inf"))
    rival = await outranking(ctx, ours, found)
    if rival is None:
        _forget_what_was_sent_if_taken(cycle, ours)
    if rival is None or _is_vouched_for(cycle):
        return None
    if rival.claimed_at:
        # What it last sent cannot be counted on any more.
        cycle.tracker.reload()
        cycle.tracker.record = cycle.tracker.record.replace(thing=_given_up(cycle.tracker.thing))
        cycle.tracker.save()
    return _conflict(cycle, rival)


def _forget_what_was_sent_if_taken(cycle: Cycle, ours: Holding) -> None:
    """The other Stack has gone again, but may have changed values that cannot be read back."""
    if cycle.ctx.owner.kind == "Stack" and cycle.ctx.services.holders.was_taken_meanwhile(ours):
        cycle.tracker.note(write_only_hash=None, claimed_at=cycle.ctx.now)


def _given_up(thing: ResourceState) -> ResourceState:
    return records.released(thing).replace(made=[], found=[], write_only_hash=None)


async def _take_up(cycle: Cycle, members: list[str], is_present: bool) -> Report | None:
    ctx, tracker, holders = cycle.ctx, cycle.tracker, cycle.ctx.services.holders
    await know_all_holders(ctx)
    ours = _holding(cycle, members)._replace(is_seen=False, is_released=False, is_reserved=True)
    found = [] if ours.is_own else rivals_of(ctx, ours, cycle.context.connection)
    if ctx.owner.kind == "Stack":
        holders.reserve(ours)
    if report := await _give_way(cycle, ours, found, is_present):
        holders.withdraw(ours)
        return report
    _forget_what_was_sent_if_taken(cycle, ours)
    tracker.note(claimed_at=ctx.now if ctx.owner.kind == "Stack" else None, is_released=False)
    return None


async def _give_way(cycle: Cycle, ours: Holding, found: list[Holding], is_present: bool) -> Report | None:
    ctx, tracker = cycle.ctx, cycle.tracker
    gone = [
        rival for rival in found if not (rival.is_reserved or await ctx.services.owners.exists(rival.owner))
    ]
    if not is_present and (report := _outwait_calls_of(cycle, gone)):
        return report
    found = [rival for rival in found if rival not in gone]
    if not found or _is_vouched_for(cycle):
        return None
    for rival in found:
        if not rival.is_seen and (
            report := _waiting_for(cycle, rival, "which is making or adopting the same thing")
        ):
            return report
        if is_present or await sees_the_same(ctx, ours, rival, cycle.context.connection):
            return _conflict(cycle, rival)
    # With this login it is not there. That makes it another thing only if theirs was there just before.
    if not tracker.has_looked_again:
        silent = ctx.services.holders.yet_to_see(found, ours)
        for rival in silent:
            ctx.services.dependencies.wake(rival.owner, ctx.owner)
        if silent and (
            report := _waiting_for(cycle, silent[0], "to show that its thing at the same address is there")
        ):
            return report
        tracker.has_looked_again = True
        raise LookAgain
    tracker.note(is_own=True)
    return None


def _outwait_calls_of(cycle: Cycle, gone: list[Holding]) -> Report | None:
    """A Stack that has gone holds nothing, but its last call may yet make the thing."""
    ctx = cycle.ctx
    for rival in gone:
        if (
            rival.unanswered
            and (until := ctx.timing.since(rival.unanswered[0]) + rival.unanswered[1]) > ctx.now
        ):
            message = f"waiting for an unanswered call of {held_by(rival)}, which has gone, to land"
            report = Report(cycle.tracker.step_id, State.PENDING, message, again_at=until)
            return report if ctx.executor.halts_at(report) else None
    return None


def _waiting_for(cycle: Cycle, rival: Holding, why: str) -> Report | None:
    ctx, step_id = cycle.ctx, cycle.tracker.step_id
    fix = advice(ctx.owner, step_id, "--done")
    message = f"waiting for {held_by(rival)}, {why}. If yours is another, as under another account: {fix}"
    until = ctx.recheck_at(_CREATE_RECHECK_SECONDS)
    report = Report(step_id, State.PENDING, message, again_at=until)
    return report if ctx.executor.halts_at(report) else None


def _is_vouched_for(cycle: Cycle) -> bool:
    tracker = cycle.tracker
    if tracker.verdict != "done":
        return False
    tracker.verdict = None  # it is no consent to whatever may be asked next
    tracker.note(is_own=True)
    tracker.save()
    return True


def _conflict(cycle: Cycle, rival: Holding) -> Report:
    report = cycle.asking(
        f"this is held by {held_by(rival)}, so nothing was sent. Name another thing, or remove that "
        "step with deletionPolicy: Retain. If it only has the same address, as under another account",
        "--done",
    )
    return replace(report, again_at=cycle.ctx.recheck_at(RECHECK_SECONDS))


async def know_all_holders(ctx: PassContext) -> None:
    services = ctx.services
    if services.listings.are_watched:
        await services.listings.complete("Receipt")
    else:
        await services.holders.load(services.receipts, ctx.owner.home)


def rivals_of(ctx: PassContext, ours: Holding, connection: LiveConnection | None) -> list[Holding]:
    rivals = ctx.services.holders.rivals(ours)
    # Secrets, objects and SQLite files belong to a namespace.
    if connection is None:
        rivals = [rival for rival in rivals if rival.owner.namespace == ours.owner.namespace]
    elif connection.spec.sql and family_of(connection.spec.sql.url.partition(":")[0]) == "sqlite":
        rivals = [rival for rival in rivals if rival.owner.home == ours.owner.home]
    return sorted(rivals, key=lambda rival: rival.rank, reverse=True)


async def sees_the_same(
    ctx: PassContext, ours: Holding, rival: Holding, connection: LiveConnection | None
) -> bool:
    """False if it logs in as someone else, to whom the address may mean another thing."""
    if rival.login != ours.login:
        return False
    if connection is None or connection.spec.http is None or rival.connection is None:
        return True
    logins, key = ctx.services.holders.logins, (rival.owner.home, rival.connection)
    if (theirs := logins.get(key)) is None:
        try:
            theirs = _login_of(await SecretResolver(ctx.services, key[0]).live_connection(key[1], ("http",)))
        except (Invalid, Waiting, BackendError):
            return True
        logins[key] = theirs
    return theirs == _login_of(connection)


def _login_of(connection: LiveConnection) -> str:
    assert connection.spec.http is not None
    http, url = connection.spec.http, urlsplit(connection.spec.http.url)
    others = http.model_dump(include={"headers", "basic_auth", "oauth2", "login", "sigv4", "tls"})
    return digest([url.username, url.password, url.query, others])


async def outranking(ctx: PassContext, ours: Holding, rivals: Iterable[Holding]) -> Holding | None:
    """Of Stacks that have all recorded the thing as theirs, the one to which this one must give way."""
    for rival in () if ours.is_own else rivals:
        is_ahead = rival.is_seen and not rival.is_own and rival.rank > ours.rank
        # Anyone can write a claim into a Receipt of their own, which must not unseat a lender's.
        is_trusted = (
            ours.owner.lender is None or ours.connection is None or rival.owner.home == ours.owner.home
        )
        # A Receipt outlives its Stack.
        if is_ahead and is_trusted and await ctx.services.owners.exists(rival.owner):
            return rival
    return None


def held_by(rival: Holding) -> str:
    return f"step {rival.step} of Stack {rival.owner.namespace}/{rival.owner.name}"
