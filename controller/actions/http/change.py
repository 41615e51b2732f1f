"""The create, update and delete calls of `ensure.http`."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field

from controller.actions.http.call import RequestEffect
from controller.actions.http.comparison import laid_over
from controller.actions.http.finding import Match, View, look_up, read
from controller.actions.http.judging import DEFAULT_ID, CannotTell, completed, id_of, judging
from controller.actions.http.session import Session
from controller.actions.http.verdicts import GONE
from controller.actions.protocol import Attempt, Context
from controller.api.base import Json, JsonObject
from controller.api.http import ANSWER_WAS_LOST, HttpCall, Lookup
from controller.api.marks import Mark, Render
from controller.api.receipt import Protection
from controller.connections.http_response import ReadAs, Response
from controller.engine.outcomes import (
    Absent,
    Accepted,
    Done,
    Finding,
    NotYet,
    Outcome,
    Refused,
    Unavailable,
    Unknown,
)
from controller.expressions.sealed import awaited_names

CHANGE = "http.change"
_OVERTAKEN = "the resource changed between reading and writing it"
_NO_IF_MATCH = "set update.ifMatch: false"


class HttpChange(HttpCall):
    """A call with all that is needed to judge it once its step is gone. It is stored in Receipts.

    `lookup` finds the resource: for a create that is the effect, for a delete the lack of it, and for
    an update what `merge` starts from. It also gives the `result` that an update or a delete mentions.
    """

    purpose: Literal["create", "update", "delete"]
    id: Annotated[str | None, Render.ANSWER] = None
    # The lookup can give the id if the answer does not.
    id_is_optional: Annotated[bool, Mark.NOT_IN_FINGERPRINT] = False
    observed: Annotated[str | None, Render.ANSWER] = None
    gone_when: Annotated[str | None, Render.ANSWER] = None
    read_as: Annotated[ReadAs, Mark.NOT_IN_FINGERPRINT] = "auto"
    has_members: Annotated[bool, Mark.NOT_IN_FINGERPRINT] = False
    # For a read by POST, which the headers of the write could turn into that write.
    read_headers: Annotated[dict[str, str] | None, Render.TEXT, Mark.NOT_IN_FINGERPRINT] = None
    merge: bool = False
    if_match: Annotated[str | None, Render.TEXT, Mark.NOT_IN_FINGERPRINT] = None
    replaced_ids: Annotated[list[str], Mark.NOT_IN_FINGERPRINT] = Field(default_factory=list)
    # A list shows a secret as a mask or not at all, and neither may take the place of one that works.
    needs_own_answer: Annotated[bool, Mark.NOT_IN_FINGERPRINT] = False

    @property
    def view(self) -> View:
        return View(self.observed, self.gone_when, self.read_as, self.has_members)

    @property
    def needs_read(self) -> bool:
        return self.merge or bool(awaited_names(self))


def _merged(call: HttpChange, observed: Json) -> HttpChange:
    if call.form is not None:
        return call.replace(form=laid_over(observed, call.form))
    return call.replace(json_=laid_over(observed, call.json_ or {}))


def _conditional(call: HttpChange) -> HttpChange:
    return call.replace(headers={"if-match": call.if_match, **call.headers}) if call.if_match else call


def _says_no(body: Json) -> bool:
    if not isinstance(body, dict):
        return body is False
    return any(body.get(name) is False for name in ("ok", "success", "deleted", "result")) or bool(
        body.get("error") or body.get("errors")
    )


def _not_yet(found: Unavailable | Accepted) -> NotYet:
    return NotYet(found.message, found.retry_after if isinstance(found, Unavailable) else None)


async def _completed(call: HttpChange, found: Done, context: Context) -> HttpChange:
    """With what it takes from the resource. That is never stored. Raises CannotTell."""
    assert call.lookup is not None
    with judging(_name_of(call.lookup), found.answer):
        call = await completed(context, call, found.answer)
    return _merged(call, found.answer["result"]) if call.merge else call


def _name_of(request: HttpCall | Lookup) -> str:
    method = request.verb if isinstance(request, Lookup) else request.method
    return f"{method} {request.path.partition('?')[0]}"


def _last_segment(url: str) -> str:
    return unquote(urlsplit(url).path.rstrip("/").rpartition("/")[2])


def _id_in_location(outcome: Done | Accepted, asked: str) -> str | None:
    """While the work goes on, it is where to poll, unless a 201 says that it is the new resource."""
    response = outcome.answer.get("response", {})
    status, found = response.get("status"), _last_segment(response.get("headers", {}).get("location", ""))
    is_resource = status == 201 or (isinstance(outcome, Done) and status != 202)
    return found if is_resource and found != _last_segment(asked) else None


async def _id_in(context: Context, source: HttpChange | Lookup, outcome: Done | Accepted) -> str | int:
    assert source.id is not None
    field = "lookup.id" if isinstance(source, Lookup) else f"{source.purpose}.id"
    try:
        found = await id_of(context, field, source.id, outcome.answer)
    except CannotTell:
        if source.id != DEFAULT_ID or not (located := _id_in_location(outcome, source.path)):
            raise
        found = await id_of(context, field, DEFAULT_ID, {"result": {"id": located}})
    # A body that is only the id often ends in a newline.
    return found.strip() or found if isinstance(found, str) else found


async def _with_id(
    context: Context, source: HttpChange | Lookup, outcome: Done | Accepted, known: JsonObject | None = None
) -> Done | Accepted:
    try:
        with judging(_name_of(source), outcome.answer):
            ref = {"id": await _id_in(context, source, outcome)}
    except CannotTell as problem:
        if isinstance(outcome, Accepted):
            return outcome
        return replace(outcome, ref=known, problem=None if known else str(problem))
    if isinstance(outcome, Accepted):
        return replace(outcome, handle={**outcome.handle, "ref": ref})
    return replace(outcome, ref=ref)


class ChangeEffect(RequestEffect[HttpChange]):
    model = HttpChange
    repeatable = ("PUT", "DELETE")

    def guard(self, call: HttpChange, context: Context) -> Protection:
        return super().guard(call if call.purpose == "create" else call.replace(lookup=None), context)

    async def send(self, call: HttpChange, attempt: Attempt, context: Context) -> Outcome:
        if call.purpose == "delete":
            return await self._delete(call, attempt, context)
        found = await self._find_again(call, attempt, context) if call.needs_read else Done()
        if not isinstance(found, Done):
            return NotYet("it went before its update") if isinstance(found, Absent) else _not_yet(found)
        return await self._located(call, await self._send_after(found, call, attempt, context), context)

    async def _send_after(self, found: Done, call: HttpChange, attempt: Attempt, context: Context) -> Outcome:
        """Each try at an update or a delete has a key of its own, so no key goes with two bodies."""
        if not call.needs_read:
            return await super().send(_conditional(call), attempt, context)
        try:
            whole = await _completed(call, found, context)
        except CannotTell as problem:
            return Refused(str(problem))
        outcome = await self.send_completed(_conditional(whole), call, attempt, context)
        if isinstance(outcome, Refused):
            latest = await self._find_again(call, attempt, context)
            with suppress(CannotTell):
                if isinstance(latest, Done) and await _completed(call, latest, context) != whole:
                    return NotYet(f"{_OVERTAKEN}: {outcome.message}")
        return outcome

    async def judge(
        self, session: Session, call: HttpChange, response: Response, attempt: Attempt
    ) -> Outcome:
        if call.if_match and response.status == 412:
            return NotYet(f"{_OVERTAKEN} (412). If this lasts, {_NO_IF_MATCH}")
        outcome = await super().judge(session, call, response, attempt)
        if call.if_match and response.status in (400, 501) and isinstance(outcome, Refused | Unknown):
            return replace(
                outcome, message=f"{outcome.message}. If it does not take If-Match, {_NO_IF_MATCH}"
            )
        return outcome

    async def poll(self, call: HttpChange, handle: JsonObject, attempt: Attempt, context: Context) -> Outcome:
        outcome = await super().poll(call, handle, attempt, context)
        if isinstance(outcome, Done):
            return await self._located(call, outcome, context, handle.get("ref"))
        if (
            call.purpose == "delete"
            and isinstance(outcome, NotYet)
            and await self._is_gone(call, attempt, context)
        ):
            return Done()
        return outcome

    async def find(self, call: HttpChange, attempt: Attempt, context: Context) -> Finding:
        found = await super().find(call, attempt, context)
        if isinstance(found, Done | Accepted) and call.lookup and call.lookup.id:
            found = await _with_id(context, call.lookup, found)
        if isinstance(found, Done) and call.needs_own_answer:
            ref = found.ref and found.ref | {ANSWER_WAS_LOST: True}
            return Done(ref=ref, problem=found.problem or "the answer to its create was lost")
        return found

    def headers_for_reading(self, call: HttpChange) -> dict[str, str]:
        return super().headers_for_reading(call) if call.read_headers is None else call.read_headers

    async def look_up(self, session: Session, call: HttpChange) -> Match | None:
        assert call.lookup is not None, "only a call with a lookup can look"
        if call.lookup.id is not None:
            return await look_up(session, call.lookup, call.view, call.replaced_ids)
        # With no id to find out, this is the resource's own path, which may well serve a list.
        found = await read(session, call.lookup, call.view)
        return found if isinstance(found, Match) else None

    async def _located(
        self, call: HttpChange, outcome: Outcome, context: Context, known: JsonObject | None = None
    ) -> Outcome:
        if call.id is None or not isinstance(outcome, Done | Accepted):
            return outcome
        outcome = await _with_id(context, call, outcome, known)
        return (
            replace(outcome, problem=None) if isinstance(outcome, Done) and call.id_is_optional else outcome
        )

    async def _delete(self, call: HttpChange, attempt: Attempt, context: Context) -> Outcome:
        # Only DELETE promises that a second one is harmless.
        looks_first = call.needs_read or call.method != "DELETE"
        found = await self._find_again(call, attempt, context) if looks_first else Done()
        if not isinstance(found, Done):
            return Done() if isinstance(found, Absent) else _not_yet(found)
        outcome = await self._send_after(found, call, attempt, context)
        if isinstance(outcome, Refused | Unknown) and await self._is_gone(call, attempt, context):
            return Done()
        status = outcome.answer.get("response", {}).get("status") if isinstance(outcome, Done) else None
        # A mistyped path answers so too.
        if status in GONE and isinstance(await self._find_again(call, attempt, context), Done):
            return NotYet(f"the delete answered {status}, but the resource is still there: check delete.path")
        # A mutation that does nothing says so in its data, in words of its own.
        is_doubtful = isinstance(outcome, Done) and (call.graphql or _says_no(outcome.answer.get("result")))
        if is_doubtful and not await self._is_gone(call, attempt, context):
            return NotYet(
                f"the delete answered {status}, but the resource is not seen to be gone: check delete"
            )
        return outcome

    async def _find_again(self, call: HttpChange, attempt: Attempt, context: Context) -> Finding:
        return await super().find(call.replace(poll=None), attempt, context)

    async def _is_gone(self, call: HttpChange, attempt: Attempt, context: Context) -> bool:
        return isinstance(await self._find_again(call, attempt, context), Absent)
