"""A read, and the further pages of its answer. Whatever may have missed a page raises CannotTell."""

import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from typing import Self

from yarl import URL

from controller.actions.http.comparison import laid_over, scalars
from controller.actions.http.encoding import encode_query, fields_of, with_fields
from controller.actions.http.judging import CannotTell, NoSuchList, judging, value_of
from controller.actions.http.session import Session
from controller.actions.http.verdicts import GONE
from controller.api.base import Json, JsonObject
from controller.api.canonical import digest, size_of
from controller.api.http import Lookup
from controller.api.limits import MAX_RESPONSE_BYTES, MIB
from controller.api.problems import Invalid
from controller.connections.http_response import ReadAs, Response, next_link

MAX_PAGES = 500
# Fields by which well-known APIs say that a list goes on, and the maps that they put them in.
_MORE_PAGES = re.compile(
    r"has_?(more|next_?page)|(@odata\.)?next_?(cursor|page|(page_?)?(token|url)|link|marker)?|continue|is_?truncated",
    re.IGNORECASE,
)
_ABOUT_PAGES = re.compile(r"_?links|(response_?)?meta(data)?|paging|pagination|page_?info", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Page:
    session: Session
    field: str  # the one that declares the read, for messages
    request: Lookup  # with the query and body of this page
    response: Response

    @classmethod
    async def first(cls, session: Session, field: str, request: Lookup, read_as: ReadAs = "auto") -> Self:
        url = session.url(request.path, request.query)
        return cls(session, field, request, await session.read(url, request, read_as))

    @property
    def name(self) -> str:
        return self.session.name(self.request.verb, self.response.url)

    def require_body(self) -> None:
        try:
            self.session.require_body(self.response, self.request)
        except CannotTell as problem:
            if self.response.status in GONE and not self.request.single:
                problem.outcome = NoSuchList(str(problem), stalled=problem.outcome.stalled)
            raise
        if self.response.status == 202:
            raise CannotTell(f"{self.name} answered 202", self.response.retry_after)

    def require_last(self) -> None:
        """For a page that names no next one."""
        signs = _signs_of_more(self.response.body, self.request.graphql is not None)
        if self.request.next is None and (sign := next(signs, None)):
            raise CannotTell(
                f"the answer to {self.name} has {sign}, so it goes on; set {self.field}.next", stalled=True
            )


def _signs_of_more(body: Json, is_graphql: bool) -> Iterator[str]:
    """In GraphQL a list may be at any depth, beside fields of the record that are named alike."""
    for name, value in body.items() if isinstance(body, dict) else ():
        if value and (name == "hasNextPage" if is_graphql else _MORE_PAGES.fullmatch(name)):
            yield name
        elif is_graphql or _ABOUT_PAGES.fullmatch(name):
            yield from (f"{name}.{sign}" for sign in _signs_of_more(value, is_graphql))
    match body:
        case {"totalResults": int(total), "Resources": list(shown)} if len(shown) < total:  # SCIM
            yield "more totalResults than Resources"


async def pages_from(page: Page) -> AsyncIterator[Page]:
    """`page` has passed `require_body`, and so has each that follows it."""
    asked = {(page.response.url, digest(_question_in(page.request)))}
    while True:
        yield page
        with judging(page.name, page.response.variables()):
            following = await _following(page)
        if following is None:
            return
        url, request = following
        if (question := (url, digest(_question_in(request)))) in asked:
            raise CannotTell(
                f"the pages of {page.name} go in a circle; check {page.field}.next", stalled=True
            )
        if len(asked) == MAX_PAGES:
            raise CannotTell(
                f"{page.name} has over {MAX_PAGES} pages; narrow {page.field}.query", stalled=True
            )
        asked.add(question)
        page = replace(page, request=request, response=await page.session.read(url, request))
        page.require_body()


async def joined(first: Page) -> Response:
    """One answer whose lists hold the elements of every page."""
    read: list[Page] = []  # so that their memory stays counted
    body, size = None, 0
    async for page in pages_from(first):
        body = _join(body, page.response.body)
        size += size_of(page.response.body) if read else 0
        if size > MAX_RESPONSE_BYTES:
            raise CannotTell(
                f"the pages of {first.name} are over {MAX_RESPONSE_BYTES // MIB} MiB", stalled=True
            )
        read.append(page)
    read[-1].require_last()
    if len(read) == 1:
        return first.response
    # An ETag speaks for one page.
    headers = {name: value for name, value in first.response.headers.items() if name != "etag"}
    return replace(first.response, headers=headers, body=body)


def _join(earlier: Json, later: Json) -> Json:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {key: _join(earlier.get(key), value) for key, value in later.items()}
    # A list that every page repeats is not the one that is paged.
    if isinstance(earlier, list) and isinstance(later, list) and earlier != later:
        return earlier + later
    return earlier if later is None and isinstance(earlier, list | dict) else later


def _question_in(request: Lookup) -> Json:
    return (request.graphql.variables or {}) if request.graphql else fields_of(request)


def _with_question(request: Lookup, fields: JsonObject) -> Lookup:
    if request.graphql:
        return request.replace(graphql=request.graphql.replace(variables=fields))
    return with_fields(request, fields)


async def _named_next(page: Page) -> Json:
    request, response = page.request, page.response
    if request.next is not None:
        asked = {"query": request.query, "variables" if request.graphql else "body": _question_in(request)}
        answer = {**response.variables(), "request": asked}
        return await value_of(page.session.context, f"{page.field}.next", request.next, answer)
    header = response.headers.get("link", "")
    if "next" in header.lower() and "<" not in header:
        raise CannotTell(f"the Link header cannot be read; set {page.field}.next", stalled=True)
    return next_link(header)


async def _following(page: Page) -> tuple[URL, Lookup] | None:
    address, request, url = page.session.client.address, page.request, page.response.url
    named = await _named_next(page)
    if named is False or all(value == "" for _, value in scalars(named)):
        return None
    if isinstance(named, dict):
        if isinstance(fields := _question_in(request), dict):
            in_body = {name: value for name, value in named.items() if name not in request.query}
            request = _with_question(request, laid_over(fields, in_body))
            named = {name: value for name, value in named.items() if name not in in_body}
        return address.with_parameters(url, encode_query(named)), request.replace(query=request.query | named)
    if not isinstance(named, str):
        raise CannotTell(f"{page.field}.next must give a URL, a map, or null", stalled=True)
    try:
        url = address.follow(url, named)
    except Invalid as problem:
        raise CannotTell(f"the next page is not read: {problem}", stalled=True) from None
    return url, request.replace(query=dict(url.query))
