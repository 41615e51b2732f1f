"""The update that adds and removes the members of lists, through calls of their own.

It reads the resource and sends what is still needed, so it may be cut short anywhere and made again.
"""

import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

from pydantic import Field

from controller.actions.http.call import CallEffect
from controller.actions.http.comparison import Comparison
from controller.actions.http.finding import Gone, Match, View, read
from controller.actions.http.judging import CannotTell, completed
from controller.actions.http.lists import to_add_and_remove
from controller.actions.http.session import Session
from controller.actions.protocol import Attempt, Context, Effect
from controller.api.base import Json, JsonObject, Model
from controller.api.http import HttpCall, Lookup
from controller.api.marks import Mark, Render
from controller.api.problems import Invalid
from controller.api.receipt import Protection
from controller.api.status import Guard
from controller.connections.http_transport import NotSent
from controller.engine.outcomes import Done, NotYet, Outcome, Refused
from controller.expressions.fields import ANSWER_NAMES
from controller.expressions.sealed import awaited_names

MEMBERS = "http.members"
# Of the time limit. A call that starts later would too often end in doubt.
_SHARE_FOR_STARTING = 0.5


class ListChange(Model):
    field: str
    declared: Annotated[list[Json], Render.VALUE]
    add: HttpCall
    remove: HttpCall


class MembersChange(Model):
    """It is stored in Receipts."""

    connection: Annotated[str, Render.TEXT]
    lists: list[ListChange]
    headers: Annotated[dict[str, str], Render.TEXT] = Field(default_factory=dict)
    lookup: Annotated[Lookup, Mark.NOT_IN_FINGERPRINT]
    observed: Annotated[str | None, Render.ANSWER] = None
    gone_when: Annotated[str | None, Render.ANSWER] = None
    comparison: Annotated[JsonObject, Mark.NOT_IN_FINGERPRINT]  # the arguments of Comparison

    @property
    def accumulates(self) -> bool:
        return any(each.add.method != "PUT" for each in self.lists)


class _Wanted(NamedTuple):
    call: HttpCall
    variables: JsonObject


def _calls_for(call: HttpCall, members: list[Json]) -> Iterator[_Wanted]:
    if "member" in awaited_names(call):
        yield from (_Wanted(call, {"member": member, "members": members}) for member in members)
    elif members:
        yield _Wanted(call, {"members": members})


def _wanted(change: MembersChange, thing: Json) -> Iterator[_Wanted]:
    comparison = Comparison(**change.comparison)
    for each in change.lists:
        missing, extra = to_add_and_remove(comparison, each.field, each.declared, thing)
        # A member whose fields have changed is in both, and must end up there.
        yield from _calls_for(each.remove, extra)
        yield from _calls_for(each.add, missing)


async def _read(change: MembersChange, attempt: Attempt, context: Context) -> Match:
    """Raises CannotTell."""
    try:
        session = await Session.open(context, change.headers, attempt.deadline)
        found = await read(session, change.lookup, View(change.observed, change.gone_when, has_members=True))
    except (NotSent, Invalid) as error:
        raise CannotTell(str(error)) from None
    if isinstance(found, Gone):
        raise CannotTell("it went before its update")
    return found


class MembersEffect(Effect[MembersChange]):
    model = MembersChange
    connection_types = ("http",)

    def guard(self, call: MembersChange, context: Context) -> Protection:
        return Protection(guard=Guard.NONE)

    async def send(self, call: MembersChange, attempt: Attempt, context: Context) -> Outcome:
        done: list[_Wanted] = []
        try:
            outcome = await _send_all(call, attempt, context, done)
        except CannotTell as problem:
            outcome = NotYet(str(problem), problem.outcome.retry_after)
        if done and call.accumulates and isinstance(outcome, NotYet | Refused):
            # Until then the list may not show what has just been added.
            settle = context.required_connection.spec.settle_seconds
            return replace(outcome, retry_after=max(settle, outcome.retry_after or 0))
        return outcome


async def _send_all(
    change: MembersChange, attempt: Attempt, context: Context, done: list[_Wanted]
) -> Outcome:
    last_start = time.time() + (attempt.deadline - time.time()) * _SHARE_FOR_STARTING
    found = await _read(change, attempt, context)
    wanted, refusals = list(_wanted(change, found.thing)), list[Refused]()
    for index, each in enumerate(wanted):
        # A try that got nothing done would get no further the next time.
        patience = last_start - time.time()
        has_turn = index == 0 or await context.required_connection.limiter.another_turn(max(0, patience))
        if (done and patience < 0) or not has_turn:
            return NotYet(f"{len(wanted) - index} more calls are needed to add and remove members")
        if done and awaited_names(each.call) & ANSWER_NAMES:
            found = await _read(change, attempt, context)
        match outcome := await _send_one(each, found, _nth(attempt, index), context):
            case Done():
                done.append(each)
            case Refused():  # one member that the target will not have must not keep the others out, or in
                refusals.append(outcome)
            case _:
                return outcome
    if len(refusals) > 1:
        return Refused(f"{refusals[0].message} (and {len(refusals) - 1} more calls were refused)")
    return refusals[0] if refusals else Done()


def _nth(attempt: Attempt, index: int) -> Attempt:
    return replace(attempt, key=str(uuid.uuid5(uuid.UUID(attempt.key), str(index))))


async def _send_one(wanted: _Wanted, found: Match, attempt: Attempt, context: Context) -> Outcome:
    try:
        with found.judged():
            call = await completed(context, wanted.call, found.variables() | wanted.variables)
    except CannotTell as problem:
        return Refused(str(problem))
    judge = replace(context.judge, scope={**context.judge.scope, **wanted.variables})
    return await CallEffect().send_completed(call, wanted.call, attempt, replace(context, judge=judge))
