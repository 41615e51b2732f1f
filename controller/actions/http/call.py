"""`once.http`: one request."""

from dataclasses import replace
from typing import ClassVar, Generic, TypeVar

from controller.actions.http import polling
from controller.actions.http.checks import (
    check_body,
    check_judged,
    check_key_is_promised,
    check_lookup,
    check_request,
)
from controller.actions.http.encoding import ACTION_HEADERS, carries_key, with_key
from controller.actions.http.finding import Match, View, look_up
from controller.actions.http.graphql import only_errors
from controller.actions.http.judging import CannotTell, holds, lack_of_body
from controller.actions.http.session import Session
from controller.actions.http.verdicts import Rulings, classify
from controller.actions.protocol import Attempt, Context, Effect
from controller.api.base import JsonObject, seconds
from controller.api.http import HttpCall
from controller.api.http_connection import Idempotency
from controller.api.problems import Invalid
from controller.api.receipt import Protection
from controller.api.status import Guard
from controller.connections.http import settings_of
from controller.connections.http_response import Response
from controller.connections.http_transport import NoAnswer, NotSent
from controller.engine.outcomes import Absent, Done, Finding, NotYet, Outcome, Unavailable, Unknown
from controller.expressions.fields import ANSWER_NAMES
from controller.expressions.sealed import awaited_names

C = TypeVar("C", bound=HttpCall)


def _key_placement(idempotency: Idempotency) -> str:
    if idempotency.query_param is not None:
        return f"parameter {idempotency.query_param}"
    if idempotency.header is None:
        return f"field {idempotency.body_field}"
    return f"header {idempotency.header.lower()}{' quoted' if idempotency.quoted else ''}"


async def _rule(session: Session, call: HttpCall, response: Response) -> Rulings:
    variables = response.variables()
    try:
        if await holds(session.context, "retryWhen", call.retry_when, variables):
            return Rulings(retry=True)
        if await holds(session.context, "failedWhen", call.failed_when, variables):
            return Rulings(failed=True)
    except CannotTell as problem:
        return Rulings(problem=str(problem))
    return Rulings()


async def _explained(done: Done, attempt: Attempt) -> Done:
    """A body that cannot be read is a problem only if an output needed it."""
    if (why := lack_of_body(done.answer)) is None:
        return done
    captured = await attempt.capture(done.answer)
    return replace(
        done,
        captured=captured.replace(problem=f"its outputs are missing: {why}")
        if captured.problem
        else captured,
    )


class RequestEffect(Effect[C], Generic[C]):
    """What the calls of `once.http` and of `ensure.http` share."""

    connection_types = ("http",)
    # Methods that are safe to send again with no other guard.
    repeatable: ClassVar[tuple[str, ...]] = ()

    def guard(self, call: C, context: Context) -> Protection:
        idempotency = settings_of(context.required_connection).idempotency
        can_look = call.lookup is not None and call.guard != "None"
        if idempotency and carries_key(call, idempotency):
            with_key(call, idempotency, "")
            if call.guard in (None, "Key"):
                window, detail = seconds(idempotency.window), _key_placement(idempotency)
                return Protection(guard=Guard.KEY, window=window, can_look=can_look, detail=detail)
        if call.guard == "Key":
            raise Invalid(
                "is Key, but its Connection has no idempotency that this call can carry", ("guard",)
            )
        if call.guard is None and call.method in self.repeatable:
            return Protection(guard=Guard.METHOD, can_look=can_look)
        return Protection(guard=Guard(call.guard or ("Lookup" if can_look else "None")), can_look=can_look)

    async def send(self, call: C, attempt: Attempt, context: Context) -> Outcome:
        return await self.send_completed(call, call, attempt, context)

    async def send_completed(self, call: C, written: C, attempt: Attempt, context: Context) -> Outcome:
        """`written` is the call before it was filled in from a read."""
        idempotency = settings_of(context.required_connection).idempotency
        try:
            keyed = (
                with_key(call, idempotency, attempt.key)
                if idempotency and carries_key(call, idempotency)
                else call
            )
            session = await Session.open(context, keyed.headers, attempt.deadline)
            if awaited_names(written.path) & ANSWER_NAMES:
                session = replace(session, shown_path=written.path.partition("?")[0])
            url = session.url(call.path, keyed.query)
            response = await session.send(call.method, url, keyed)
        except (NotSent, Invalid) as error:
            return NotYet(str(error))
        except NoAnswer as error:
            return Unknown(f"{session.name(call.method, url)} got no answer: {error}")
        return await self.judge(session, call, response, attempt)

    async def judge(self, session: Session, call: C, response: Response, attempt: Attempt) -> Outcome:
        rulings = await _rule(session, call, response)
        heading = f"{session.name(call.method, response.url)} answered {response.status}"
        is_quoted = rulings.retry or rulings.failed or not response.is_success
        excerpt = session.excerpt(response) if is_quoted else ""
        if call.graphql and not is_quoted:
            excerpt = session.excerpt(only_errors(response))
        outcome = classify(call, response, rulings, attempt.in_doubt, heading, excerpt)
        if not isinstance(outcome, Done):
            return outcome
        if call.poll is None or response.status >= 400:
            return await _explained(outcome, attempt)
        try:
            return await polling.start(session, call.poll, response, outcome.answer)
        except CannotTell as problem:
            return Unknown(f"{heading}, but {problem}", hopeless=not response.unreadable)

    async def find(self, call: C, attempt: Attempt, context: Context) -> Finding:
        try:
            session = await Session.open(context, self.headers_for_reading(call))
            match = await self.look_up(session, call)
            if match is None:
                return Absent()
            if call.poll:
                # That the work exists does not say how it ended.
                return await polling.start(session, call.poll, match.response, match.variables())
            return Done(match.variables())
        except CannotTell as problem:
            return problem.outcome
        except (NotSent, Invalid) as error:
            return Unavailable(str(error))

    async def poll(self, call: C, handle: JsonObject, attempt: Attempt, context: Context) -> Outcome:
        assert call.poll is not None, "only a call with poll is Accepted"
        try:
            session = await Session.open(context, self.headers_for_reading(call))
            return await polling.look(session, call.poll, handle)
        except CannotTell as problem:
            return NotYet(str(problem), problem.outcome.retry_after)
        except NotSent as error:
            return NotYet(str(error))

    def headers_for_reading(self, call: C) -> dict[str, str]:
        return {
            name: value
            for name, value in call.headers.items()
            if name.lower() not in ACTION_HEADERS and not awaited_names({name: value})
        }

    async def look_up(self, session: Session, call: C) -> Match | None:
        assert call.lookup is not None, "only a call with a lookup can look"
        return await look_up(session, call.lookup, View())


class CallEffect(RequestEffect[HttpCall]):
    model = HttpCall

    def check_with(self, template: HttpCall, connection: JsonObject) -> None:
        check_key_is_promised(template.guard, connection)

    def check(self, call: HttpCall) -> None:
        check_request(call.path, call.headers)
        check_body(call, call.method)
        check_judged(call, call.poll)
        check_lookup(call.lookup)
        if call.guard == "Lookup" and call.lookup is None:
            raise Invalid("is Lookup, but there is no lookup", ("guard",))
        if call.lookup and call.method == "DELETE":
            raise Invalid(
                "finds what a call made, so a DELETE has none; if a repeat is harmless, set guard: Method",
                ("lookup",),
            )
        if call.lookup and call.lookup.id is not None:
            raise Invalid("only ensure steps have an id; use outputs", ("lookup", "id"))
