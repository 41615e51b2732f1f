"""The bodies that an HTTP request can have."""

from typing import Annotated, ClassVar

from pydantic import Field

from controller.api.base import Choice, Json, Model
from controller.api.marks import Render

FORM = "application/x-www-form-urlencoded"


class GraphQl(Model):
    """A GraphQL request, sent by POST. An answer with `errors` never counts as done, or as absent."""

    query: str = Field(min_length=1)
    """The query or mutation. It is sent as written: values go in `variables`."""
    variables: Annotated[Json, Render.VALUE] = None
    """A map with a value for each `$name`."""


class Part(Choice):
    """One field or file of a multipart body."""

    exactly_one = ("text", "json", "base64")

    name: Annotated[str, Render.TEXT]
    """The field's name."""
    filename: Annotated[str | None, Render.TEXT] = None
    """Makes it a file."""
    content_type: Annotated[str | None, Render.TEXT] = None
    """Default: none for `text`, `application/json` for `json`, `application/octet-stream` for `base64`."""
    text: Annotated[str | None, Render.TEXT] = None
    """Its content as text."""
    json_: Annotated[Json, Render.VALUE] = Field(default=None, alias="json")
    """Its content as JSON."""
    base64: Annotated[str | None, Render.TEXT] = Field(default=None, alias="base64")
    """Its content as bytes, written in base64."""


class ReadBody(Choice):
    """The bodies that can hold a question."""

    at_most_one: ClassVar[tuple[str, ...]] = ("json", "form", "text", "graphql")

    json_: Annotated[Json, Render.VALUE] = Field(default=None, alias="json")
    """A JSON body."""
    form: Annotated[Json, Render.VALUE] = None
    """A form body, as a map. Nested values are sent as `a[b][0]=v`."""
    text: Annotated[str | None, Render.TEXT] = None
    """A text body. It is `text/plain` in UTF-8, unless `Content-Type` in `headers` says otherwise."""
    graphql: GraphQl | None = None

    @property
    def has_body(self) -> bool:
        return bool(self._count(self.at_most_one))


class Upload(Model):
    """The bodies that can hold a file."""

    base64: Annotated[str | None, Render.TEXT] = Field(default=None, alias="base64")
    """A body of bytes, written in base64."""
    multipart: list[Part] | None = Field(default=None, min_length=1)
    """A `multipart/form-data` body."""
