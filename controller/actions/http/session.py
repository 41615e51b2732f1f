"""The requests of one step within one time limit."""

import time
import weakref
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Self, TypeVar

from yarl import URL

from controller.actions.http.encoding import content_type_in, encode_body, encode_query, is_json
from controller.actions.http.graphql import graphql_problem, only_errors
from controller.actions.http.judging import CannotTell
from controller.actions.http.verdicts import GONE, is_passing
from controller.actions.protocol import Context
from controller.api.base import JsonObject
from controller.api.budget import ANSWERS
from controller.api.call_timer import current_timer, loop_time
from controller.api.http import Reading
from controller.api.http_bodies import ReadBody
from controller.api.problems import Invalid
from controller.connections.http import HttpClient, clean_headers, client_of, settings_of
from controller.connections.http_response import ReadAs, Response
from controller.connections.http_transport import NoAnswer, NotSent

T = TypeVar("T")

# Stop just before the caller cancels, in order to say how far the call got.
_SHARE_KEPT_BACK = 0.05
_MOST_KEPT_BACK = 0.5
_PLAIN_GET = Reading.model_construct()


def _for_reading(shared: Mapping[str, str], request: Reading) -> dict[str, str]:
    """The step's headers describe its writes. Their type also fits a question in the same language."""
    own = clean_headers(request.headers)
    headers = {
        name: value for name, value in {**shared, **own}.items() if not name.startswith(("content-", "if-"))
    }
    if not request.has_body:
        return headers
    content_type = content_type_in(shared)
    if (
        request.form is None
        and "patch" not in content_type
        and is_json(content_type) == (request.text is None)
    ):
        headers["content-type"] = content_type
    return headers | own


def is_not_found(response: Response, request: Reading) -> bool:
    """From a GraphQL server it means that the endpoint is wrong."""
    return response.status in GONE and not (response.redirected or request.graphql)


@dataclass(frozen=True, slots=True)
class Session:
    context: Context
    client: HttpClient
    headers: Mapping[str, str]
    until: float
    shown_path: str | None = None  # for messages, if the real one holds something that was read
    _pages: dict[Hashable, weakref.ref[Response]] = field(default_factory=dict)  # by their claims
    _doubts: list[Callable[[float], Awaitable[bool]]] = field(default_factory=list)  # see `confirmed`

    @classmethod
    async def open(cls, context: Context, headers: Mapping[str, str], deadline: float | None = None) -> Self:
        """Raises NotSent."""
        patience = (
            context.required_connection.spec.timeout_seconds if deadline is None else deadline - time.time()
        )
        until = loop_time() + patience - min(patience * _SHARE_KEPT_BACK, _MOST_KEPT_BACK)
        try:
            cleaned = clean_headers(headers)
        except Invalid as problem:
            raise NotSent(str(problem)) from None
        if timer := current_timer():
            timer.may_pause = True  # `send` keeps to `until`, however long the call is paused
        client = await client_of(context.required_connection, context.judge.templates)
        return cls(context, client, cleaned, until)

    def url(self, path: str, query: JsonObject) -> URL:
        return self.client.address.at(path, encode_query(query))

    def name(self, method: str, url: URL) -> str:
        """For messages: without the base URL and the query, where credentials go."""
        return f"{method} {self.shown_path or self.client.address.bookmark(url).get('path', url.raw_path)}"

    def _with_body(self, headers: Mapping[str, str], body: ReadBody) -> tuple[dict[str, str], bytes | None]:
        shared = content_type_in(settings_of(self.context.required_connection).headers)
        content, content_type = encode_body(body, content_type_in(headers), shared)
        return {**headers, **({"content-type": content_type} if content_type else {})}, content

    async def send(self, method: str, url: URL, body: ReadBody) -> Response:
        headers, content = self._with_body(self.headers, body)
        return await self.client.request(method, url, headers, content, self.context.redactor, self.until)

    async def read(self, url: URL, request: Reading = _PLAIN_GET, read_as: ReadAs = "auto") -> Response:
        """Raises CannotTell if nothing answers."""
        headers, content = self._with_body(_for_reading(self.headers, request), request)
        self._release_dropped_pages()
        until = self._reading_until()
        try:
            response = await self.client.request(
                request.verb, url, headers, content, self.context.redactor, until, read_as=read_as
            )
        except NotSent as error:
            raise CannotTell(str(error)) from None
        except NoAnswer as error:
            raise CannotTell(f"{self.name(request.verb, url)} got no answer: {error}") from None
        self._pages[response.claim] = weakref.ref(response)
        if response.needs_rereading:
            self._doubts.append(response.needs_rereading)
        return response

    def _reading_until(self) -> float:
        timer = current_timer()
        return self.until + (timer.paused_seconds if timer else 0)

    async def confirmed(self, look: Callable[[], Awaitable[T]], may_lack: Callable[[T], bool]) -> T:
        """Some APIs show nothing to a login that has lapsed, so finding nothing may take a second look."""
        first = len(self._doubts)
        found = await look()
        if may_lack(found) and (doubts := self._doubts[first:]) and await doubts[0](self._reading_until()):
            return await look()
        return found

    def _release_dropped_pages(self) -> None:
        for claim, page in list(self._pages.items()):
            if page() is None and (hold := ANSWERS.current):
                hold.release(claim)
                del self._pages[claim]

    def excerpt(self, response: Response) -> str:
        if self.context.has_secret_answers and response.text:
            return "(not quoted, as the step has secretOutputs)"
        return response.excerpt(self.context.redactor)

    def quoted(self, response: Response, request: Reading, remark: str = "") -> str:
        heading = f"{self.name(request.verb, response.url)} answered {response.status}{remark}"
        excerpt = self.excerpt(only_errors(response) if response.is_success else response)
        return f"{heading}: {excerpt}" if excerpt else heading

    def require_body(self, response: Response, request: Reading = _PLAIN_GET) -> None:
        """Raises CannotTell unless this answer to a read is a good one."""
        if response.is_success and response.status != 206 and not response.unreadable:
            if request.graphql and (problem := graphql_problem(response)):
                # Errors come for a mistyped query as for an outage, and a stalled read is tried again too.
                message = self.quoted(response, request, f" {problem}")
                raise CannotTell(message, response.retry_after, stalled=not is_passing(response))
            return
        heading = f"{self.name(request.verb, response.url)} answered {response.status}"
        if response.is_success:
            raise CannotTell(
                f"{heading}, but its body is of no use: {response.unreadable or 'it is partial'}"
            )
        if 300 <= response.status < 400:
            why = "loops or leaves the Connection's origin" if request.verb == "GET" else "is not followed"
            raise CannotTell(f"{heading}, a redirect that {why}", stalled=True)
        lasting = response.status < 500 and not is_passing(response)
        remark = " after a redirect" if response.redirected else ""
        raise CannotTell(self.quoted(response, request, remark), response.retry_after, lasting)
