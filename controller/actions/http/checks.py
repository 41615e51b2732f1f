"""What can be found wrong with a sealed call before anything is sent."""

import re
from collections.abc import Mapping

from controller.actions.http.encoding import decode_base64
from controller.api.base import Json, JsonObject
from controller.api.http import Judged, Lookup, Poll, Reading
from controller.api.http_bodies import ReadBody, Upload
from controller.api.problems import Invalid, at
from controller.connections.http import clean_headers
from controller.connections.http_address import check_path
from controller.expressions.sealed import check_map, has_unknown
from controller.expressions.templates import condition_in

_NOT_CODE = re.compile(r'"(?:[^"\\\n]|\\.)*+"|#.*')
_MUTATION = re.compile(r"\A\s*mutation\b|\}\s*mutation\s*+\w*+\s*+[({]")


def check_request(path: str | None, headers: Mapping[str, str]) -> None:
    check_path(path or "")
    clean_headers({name: value for name, value in headers.items() if not has_unknown(name)})
    for name in headers:
        if name.lower() == "host":
            raise Invalid("only the Connection may set this header", ("headers", name))


def check_conditions(**conditions: str | None) -> None:
    """Found only once there is an answer, this mistake would leave the call in doubt."""
    for field, condition in conditions.items():
        if condition is not None:
            with at(field):
                condition_in(condition)


def check_judged(call: Judged, poll: Poll | None = None) -> None:
    check_conditions(failedWhen=call.failed_when, retryWhen=call.retry_when)
    if poll:
        with at("poll"):
            check_conditions(doneWhen=poll.done_when, failedWhen=poll.failed_when)
            check_path(poll.path or "")


def check_key_is_promised(guard: str | None, connection: JsonObject) -> None:
    if guard == "Key" and "idempotency" not in connection["http"]:
        raise Invalid("is Key, but its Connection has no idempotency", ("guard",))


def check_body(body: ReadBody, method: str) -> None:
    check_map(body.form, "form")
    if body.graphql:
        check_graphql(body.graphql.query, body.graphql.variables, method)
    if isinstance(body, Upload):
        check_upload(body)


def check_graphql(query: str, variables: Json, method: str) -> None:
    with at("graphql"):
        check_map(variables, "variables")
        if "${" in query:
            raise Invalid("takes no ${...}: write $name, and give its value in variables", ("query",))
    if method != "POST":
        raise Invalid(f"is {method}, but graphql is sent by POST", ("method",))


def check_upload(upload: Upload) -> None:
    check_base64(upload.base64)
    for index, part in enumerate(upload.multipart or ()):
        with at("multipart", index):
            check_base64(part.base64)


def check_base64(text: Json) -> None:
    if isinstance(text, str) and "${" not in text:
        decode_base64(text)


def check_reading(request: Reading, path: str | None) -> None:
    check_request(path, request.headers)
    if request.verb == "GET" and request.has_body:
        raise Invalid("is GET, which has no body; set it to POST, or use query", ("method",))
    check_body(request, request.verb)
    if request.graphql and _MUTATION.search(_NOT_CODE.sub("", request.graphql.query)):
        raise Invalid("is a mutation, but a read may be sent any number of times", ("graphql", "query"))


def check_lookup(lookup: Lookup | None) -> None:
    if lookup is None:
        return
    with at("lookup"):
        check_reading(lookup, lookup.path)
        if lookup.graphql and (lookup.single or lookup.items is None):
            raise Invalid(
                "needs items, and not single: a list such as ${response.body.data.things.nodes}, or for a "
                "record that may be null, ${[response.body.data.thing].filter(x, x != null)}",
                ("graphql",),
            )
        if lookup.single and (lookup.items is not None or lookup.next is not None):
            raise Invalid("items and next are for lists; remove them, or remove single", ("single",))
