"""Finding one thing: at its own path, or in a list. Whatever is not a clear yes or no raises CannotTell."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property, partial

from controller.actions.http.graphql import graphql_problem
from controller.actions.http.judging import CannotTell, holds, id_of, judging, value_of
from controller.actions.http.paging import Page, joined, pages_from
from controller.actions.http.session import Session, is_not_found
from controller.actions.http.verdicts import is_passing, reads_status
from controller.actions.protocol import Context
from controller.api.base import Json, JsonObject
from controller.api.canonical import canonical
from controller.api.changes import short_hash
from controller.api.http import Lookup
from controller.connections.http_response import ReadAs, Response
from controller.expressions.templates import mentions


@dataclass(frozen=True)
class View:
    """How an answer shows a thing."""

    observed: str | None = None
    gone_when: str | None = None
    read_as: ReadAs = "auto"
    has_members: bool = False

    @cached_property
    def picks_by_id(self) -> bool:
        return mentions([self.observed, self.gone_when], "id")

    @property
    def picks_from_list(self) -> bool:
        return self.picks_by_id or (self.gone_when is not None and ".filter(" in (self.observed or ""))

    def without_id(self) -> "View":
        """For a lookup, which is what finds the id."""
        observed, gone_when = (None if mentions(e, "id") else e for e in (self.observed, self.gone_when))
        return View(observed, gone_when)


@dataclass(frozen=True, slots=True)
class Match:
    thing: Json
    response: Response
    request: str  # for messages

    def variables(self) -> JsonObject:
        return {**self.response.variables(), "result": self.thing}

    def judged(self) -> AbstractContextManager[None]:
        return judging(self.request, self.response.variables())


@dataclass(frozen=True, slots=True)
class Gone:
    evidence: str
    still_served: bool = False


async def read(session: Session, request: Lookup, view: View, field: str = "observe") -> Match | Gone:
    def may_lack(found: Match | Gone) -> bool:
        return isinstance(found, Gone) or view.has_members or isinstance(found.thing, list)

    return await session.confirmed(partial(_read, session, request, view, field), may_lack)


async def _read(session: Session, request: Lookup, view: View, field: str) -> Match | Gone:
    page = await Page.first(session, field, request, view.read_as)
    response = page.response
    if is_not_found(response, request) or await _error_means_gone(page, view.gone_when):
        return Gone(session.quoted(response, request))
    page.require_body()
    # A page that is not read could change what is seen.
    if (
        request.next is not None
        or view.has_members
        or view.picks_from_list
        or isinstance(response.body, list)
    ):
        response = await joined(page)
    whole = Match(response.body, response, page.name)
    with whole.judged():
        return await _inside(session.context, whole, view, null_is_gone=request.graphql is not None)


async def _inside(context: Context, whole: Match, view: View, null_is_gone: bool) -> Match | Gone:
    # Its type matters: the text "7" is not the number 7.
    which = f" for id {canonical(context.judge.scope['id'])}" if view.picks_by_id else ""
    gone = Gone(f"goneWhen is true{which} of the answer to {whole.request}", still_served=True)
    # If it needs no `result`, it also says that `observed` has nothing to pick.
    goes_first = not mentions(view.gone_when, "result")
    if goes_first and await holds(context, "goneWhen", view.gone_when, whole.variables()):
        return gone
    match = whole
    if view.observed is not None:
        thing = await value_of(context, "observed", view.observed, whole.variables())
        if thing is None and null_is_gone:
            return Gone(f"observed is null in the answer to {whole.request}")
        match = Match(thing, whole.response, whole.request)
    field = "goneWhen, in which result is what observed has picked," if view.observed else "goneWhen"
    if not goes_first and await holds(context, field, view.gone_when, match.variables()):
        return gone
    return match


async def _error_means_gone(page: Page, gone_when: str | None) -> bool:
    """Only a condition that is written for errors may give them a meaning."""
    response = page.response
    if gone_when is None or is_passing(response):
        return False
    is_about_it = 400 <= response.status < 500 and reads_status(gone_when)
    if response.is_success and page.request.graphql and graphql_problem(response):
        is_about_it = "response.body.errors" in gone_when
    with suppress(CannotTell):  # the error itself is the better message
        return is_about_it and await holds(page.session.context, "goneWhen", gone_when, response.variables())
    return False


async def _is_replaced(context: Context, lookup: Lookup, match: Match, replaced_ids: Sequence[str]) -> bool:
    if not replaced_ids or lookup.id is None:
        return False
    found = await id_of(context, "lookup.id", lookup.id, match.variables())
    return short_hash(str(found)) in replaced_ids


async def look_up(
    session: Session, lookup: Lookup, view: View, replaced_ids: Sequence[str] = ()
) -> Match | None:
    """None only when the last page has been read and nothing matched."""
    if lookup.single:
        found = await read(session, lookup, view, "lookup")
        if isinstance(found, Match) and isinstance(found.thing, list):
            raise CannotTell("lookup.single is set, but the answer is a list; remove it", stalled=True)
        if isinstance(found, Gone) or await _is_replaced(session.context, lookup, found, replaced_ids):
            return None
        return found
    searching = partial(_search, session, lookup, view, replaced_ids)
    return await session.confirmed(searching, lambda match: match is None)


async def _search(session: Session, lookup: Lookup, view: View, replaced_ids: Sequence[str]) -> Match | None:
    match = None
    # One that does not mention `result` is about the answer to another read, and would hide every match.
    gone_when = view.gone_when if mentions(view.gone_when, "result") else None
    first = await Page.first(session, "lookup", lookup)
    first.require_body()
    async for page in pages_from(first):
        with judging(page.name, page.response.variables()):
            matches = await _matches_on(page, gone_when, replaced_ids)
        for found in matches:
            # A list that shifts while it is read shows one item on two pages.
            if match and (match.response is page.response or match.thing != found.thing):
                raise CannotTell(
                    "the lookup found more than one match; remove the extra ones at the target, "
                    "or narrow lookup.query or lookup.items",
                    stalled=True,
                )
            match = found
    if match is None:
        page.require_last()
    return match


async def _matches_on(page: Page, gone_when: str | None, replaced_ids: Sequence[str]) -> list[Match]:
    """At most two, which is enough to tell one from many."""
    context, lookup, response = page.session.context, page.request, page.response
    items = response.body
    if lookup.items is not None:
        items = await value_of(context, "lookup.items", lookup.items, response.variables())
    if not isinstance(items, list):
        raise CannotTell(
            "the lookup did not give a list; set lookup.items to the list in the answer, such as "
            "${response.body.data}, or lookup.single: true if its path names one thing",
            stalled=True,
        )
    matches: list[Match] = []
    for item in items:
        match = Match(item, response, page.name)
        is_gone = await holds(context, "goneWhen", gone_when, match.variables())
        if not (is_gone or await _is_replaced(context, lookup, match, replaced_ids)):
            matches.append(match)
        if len(matches) == 2:
            break
    return matches
