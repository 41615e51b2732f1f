"""HTTP: the call that `once` makes and the resource that `ensure` keeps."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from controller.api.base import Choice, Json, Model, PositiveDuration
from controller.api.common import SecretOutputs
from controller.api.http_bodies import GraphQl, ReadBody, Upload
from controller.api.marks import Mark, Render

Method = Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]
WriteMethod = Literal["POST", "PUT", "PATCH", "DELETE"]
ChosenGuard = Literal["Key", "Lookup", "Method", "None"]
Status = Annotated[int, Field(ge=200, le=599)]

# In the `ref` of a thing that only a lookup has seen, so that what its create showed once is lost.
ANSWER_WAS_LOST = "answerWasLost"


class Poll(Model):
    """Wait for work that the target finishes later. The last answer becomes the step's `result`."""

    path: Annotated[str | None, Render.ANSWER] = None
    """What to GET, from the first answer: `/exports/${result.id}`, or an expression that yields a URL on
    the Connection's origin. Default: the `Location` header."""
    done_when: Annotated[str, Render.ANSWER]
    """True when the work has succeeded, such as `${result.state == "done"}`."""
    failed_when: Annotated[str | None, Render.ANSWER] = None
    """True when the work has failed."""
    timeout: PositiveDuration = "1h"
    """How long to wait before the step is InDoubt."""
    interval: PositiveDuration = "2s"
    """The time between two looks."""


class Reading(ReadBody):
    """A request that changes nothing, and so may be sent any number of times."""

    method: Literal["GET", "POST"] | None = None
    """Default: POST if there is a body, else GET."""
    query: Annotated[dict[str, Json], Render.VALUE] = Field(default_factory=dict)
    """Query parameters. A list repeats its parameter, and a null is left out."""
    headers: Annotated[dict[str, str], Render.TEXT] = Field(default_factory=dict)
    """More headers."""

    @property
    def verb(self) -> str:
        return self.method or ("POST" if self.has_body else "GET")


class Paged(Reading):
    """A read whose answer may have further pages."""

    next: Annotated[Json, Render.ANSWER, Mark.SEES_REQUEST] = None
    """The next page: an expression that yields its URL, or a map of what changes in the query, the body
    or the GraphQL variables, and null after the last. Default: the `Link` header."""


class Lookup(Paged):
    """A read that finds the thing by its natural key. It must see a write within `settle`."""

    path: Annotated[str, Render.PATH]
    """Appended to the Connection's URL."""
    items: Annotated[str | None, Render.ANSWER] = None
    """The matches on one page, such as `${response.body.data}`. Default: the body, which must be a list.
    If the target does not filter, do it here with `.filter(...)`. Two matches stall the step."""
    single: bool = False
    """The path names one thing and not a list: 2xx is the match, and 404 or 410 is none."""
    id: Annotated[str | None, Render.ANSWER] = None
    """`ensure` only: the id of the match. Default: `create.id`, then `${result.id}`."""


class Observe(Paged):
    """How the resource is read, if not by a plain GET. Its path, query and body help to name the resource."""

    path: Annotated[str | None, Render.PATH] = None
    """Default: the resource's `path` and `query`."""


class Judged(Model):
    """How the answer to a call is judged."""

    expect: Annotated[list[Status], Mark.NOT_IN_FINGERPRINT] = Field(default_factory=list)
    """Further statuses that mean done, such as 202, or 409 for "already exists"."""
    failed_when: Annotated[str | None, Render.ANSWER] = None
    """True for an answer that means nothing was done and nothing will be, such as `${!result.ok}`."""
    retry_when: Annotated[str | None, Render.ANSWER] = None
    """True for an answer that means nothing was done yet, so that the call is safe to send again."""


class HttpCall(Judged, ReadBody, Upload):
    """One HTTP request."""

    at_most_one = (*ReadBody.at_most_one, "base64", "multipart")

    connection: Annotated[str, Render.TEXT]
    """The name of an `http` Connection."""
    method: Method = "POST"
    """The request's method."""
    path: Annotated[str, Render.PATH] = ""
    """Appended to the Connection's URL. What an expression yields is percent-encoded."""
    query: Annotated[dict[str, Json], Render.VALUE] = Field(default_factory=dict)
    """Query parameters. A list repeats its parameter, and a null is left out."""
    headers: Annotated[dict[str, str], Render.TEXT] = Field(default_factory=dict)
    """Headers, on top of the Connection's."""
    poll: Annotated[Poll | None, Mark.NOT_IN_FINGERPRINT] = None
    lookup: Annotated[Lookup | None, Mark.NOT_IN_FINGERPRINT] = None
    guard: Annotated[ChosenGuard | None, Mark.NOT_IN_FINGERPRINT] = None
    """What decides after an unknown outcome. `Method` sends it again, so set it only if a repeat is
    harmless. Default: `Key` if the Connection has `idempotency`, else `Lookup` if there is one, else
    `None`."""


class Writing(Judged, Choice):
    """What the calls that change a resource have in common."""

    at_most_one: ClassVar[tuple[str, ...]] = ("body", "graphql")

    query: Annotated[dict[str, Json], Render.VALUE] = Field(default_factory=dict)
    """Query parameters."""
    headers: Annotated[dict[str, str], Render.TEXT] = Field(default_factory=dict)
    """Headers, on top of the resource's."""
    graphql: GraphQl | None = None


class MemberWrite(Writing):
    """A call for each member if it mentions `member`, or one for all if it mentions `members`."""

    method: WriteMethod | None = None
    """Default: POST to add, DELETE to remove."""
    path: Annotated[str, Render.PATH]
    """Appended to the Connection's URL."""
    body: Annotated[Json, Render.VALUE] = None
    """Default: none."""


class Members(Model):
    """A list in `desired` that changes through calls of its own. Its order does not matter."""

    field: str = ""
    """The list's dotted path, such as `users`. Default: `desired` itself is the list."""
    add: Annotated[MemberWrite, Mark.SEES_MEMBERS]
    """Adds what is declared and missing. `member` is as it is declared."""
    remove: Annotated[MemberWrite, Mark.SEES_MEMBERS]
    """Removes what is there and not declared. `member` is as the target shows it."""


class Write(Writing, Upload):
    """A call that changes the resource."""

    at_most_one = (*Writing.at_most_one, "base64", "multipart")

    method: WriteMethod | None = None
    """Default: PUT to create and update, DELETE to delete, POST for `graphql`."""
    path: Annotated[str | None, Render.PATH] = None
    """Default: the resource's `path` and `query`."""
    body: Annotated[Json, Render.VALUE] = None
    """Default: all of `desired` to create and update, nothing to delete. So too for `graphql.variables`."""
    extra: Annotated[dict[str, Json], Render.VALUE] = Field(default_factory=dict)
    """Fields to lay over the body or the variables of this call only, such as `id: ${id}`."""
    poll: Annotated[Poll | None, Mark.NOT_IN_FINGERPRINT] = None
    id: Annotated[str | None, Render.ANSWER] = None
    """The resource's id, from the answer. Default: on create `${result.id}`, or else the end of the
    `Location` header; an update keeps the id."""

    @property
    def has_own_body(self) -> bool:
        return self.body is not None or bool(self.graphql or self.base64 or self.multipart)


class Create(Write):
    """The call that creates the resource."""

    secret_outputs: Annotated[SecretOutputs | None, Mark.NOT_IN_FINGERPRINT] = None
    guard: Annotated[ChosenGuard | None, Mark.NOT_IN_FINGERPRINT] = None
    """As in `once.http`, for a create that is not a PUT to the resource's own name."""


class Update(Write):
    """The call that updates the resource."""

    merge: Annotated[bool | None, Mark.NOT_IN_FINGERPRINT] = None
    """True sends the resource as it is read, with `desired` laid over it. False sends `desired` alone. So
    does the default, but it stalls before a PUT that would drop fields of a resource that was adopted."""
    if_match: Annotated[bool, Mark.NOT_IN_FINGERPRINT] = True
    """Send the strong ETag of the read as `If-Match`. Set it to false for a target that refuses that."""
    members: list[Members] = Field(default_factory=list)
    """Lists that the target changes through separate calls. Other calls leave them out of `desired`."""


class HttpResource(Model):
    """A REST resource."""

    connection: Annotated[str, Render.TEXT]
    """The name of an `http` Connection."""
    path: Annotated[str, Render.PATH, Mark.SEES_ID]
    """Where to read it. If the target chooses the id, write `${id}` in its place."""
    query: Annotated[dict[str, Json], Render.VALUE, Mark.SEES_ID] = Field(default_factory=dict)
    """Query parameters that go with `path`. Like `path` they name the resource, `api-version` aside."""
    headers: Annotated[dict[str, str], Render.TEXT] = Field(default_factory=dict)
    """Headers for each of this step's calls, on top of the Connection's."""
    desired: Annotated[Json, Render.VALUE] = None
    """The fields to keep true. Fields that are not named here are not compared."""
    encoding: Literal["JSON", "Form", "Text", "Base64"] | None = None
    """How bodies are sent. With `Form`, a number or boolean also matches its text. With `Text`, `desired` is
    the body as it is, and with `Base64` its bytes. Default: `Text` for a string under a `Content-Type` that
    is not JSON, else `JSON`."""
    observe: Annotated[Observe | None, Mark.SEES_ID] = None
    create: Create | None = None
    update: Annotated[Update | None, Mark.SEES_ID, Mark.SEES_READ] = None
    """The call that updates the resource. `result` in what it sends is the resource, read just before."""
    delete: Annotated[Write | None, Mark.SEES_ID, Mark.SEES_READ] = None
    """The call that deletes the resource. `result` in what it sends is the resource, read just before."""
    lookup: Annotated[Lookup | None, Mark.NOT_IN_FINGERPRINT] = None
    observed: Annotated[str | None, Render.ANSWER, Mark.SEES_ID] = None
    """The resource inside the answer to the read, such as `${response.body.data}`. Default: the body."""
    gone_when: Annotated[str | None, Render.ANSWER, Mark.SEES_ID] = None
    """True for a resource that is still served but counts as absent, such as `${result.state == "expired"}`.
    If it mentions `result` and not `id`, it also filters what `lookup` finds."""
    write_only: Annotated[list[str], Mark.NOT_IN_FINGERPRINT] = Field(default_factory=list)
    """Dotted paths in `desired` that cannot be read back, such as `password`. They are not compared, and
    are sent on adoption and when they or their Secret change."""
    ignore: Annotated[list[str], Mark.NOT_IN_FINGERPRINT] = Field(default_factory=list)
    """Dotted paths in `desired` that are sent with each write but never cause one."""
    unordered: Annotated[list[str], Mark.NOT_IN_FINGERPRINT] = Field(default_factory=list)
    """Dotted paths of lists in `desired` whose order does not matter."""
    json_fields: Annotated[list[str], Mark.NOT_IN_FINGERPRINT] = Field(default_factory=list)
    """Dotted paths of strings in `desired` that hold JSON, and are compared as whole documents."""
    in_sync: Annotated[str | None, Render.ANSWER, Mark.SEES_ID] = None
    """True when no update is needed. It replaces the comparison with `desired`."""
    ready_when: Annotated[str | None, Render.ANSWER, Mark.SEES_ID] = None
    """Later steps wait until this is true, such as `${result.status == "active"}`."""
    replace_per: Annotated[Json, Render.VALUE, Mark.NOT_IN_FINGERPRINT] = None
    """Stacks only: for each new value, such as `${inputs.rotation}`, create a new resource, run the later
    steps, and then delete the old one, even under `deletionPolicy: Retain`. Needs `${id}` in `path`."""


class ReplacingResource(HttpResource):
    """One that `replacePer` has had others before. No manifest holds this."""

    replaced_ids: Annotated[list[str], Mark.NOT_IN_FINGERPRINT]
    """As in the record's `rotation`."""


def replaced_ids_of(spec: HttpResource) -> list[str]:
    return spec.replaced_ids if isinstance(spec, ReplacingResource) else []


def members_of(spec: HttpResource) -> list[Members]:
    return spec.update.members if spec.update else []
