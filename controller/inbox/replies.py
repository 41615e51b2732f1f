"""The answers of the HTTP inbox."""

from collections.abc import Mapping
from http import HTTPStatus

from aiohttp import web

from controller.api.base import Json
from controller.api.canonical import canonical
from controller.api.status import Phase
from controller.inbox.keys import Entry

RETRY_SOON = {"Retry-After": "1"}


class Refusal(Exception):
    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.response = problem(status, detail, headers)


def reply(status: int, body: Json, headers: Mapping[str, str] | None = None) -> web.Response:
    # Canonical, so that a repeat gets the same bytes.
    return web.Response(status=status, text=canonical(body), content_type="application/json", headers=headers)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **more: Json) -> web.Response:
    body = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
        **more,
    }
    response = reply(status, body, headers)
    response.content_type, response.charset = "application/problem+json", None
    return response


def ending(entry: Entry, success_status: int, headers: Mapping[str, str]) -> web.Response:
    assert entry.end
    if entry.is_superseded:
        return web.Response(status=204, headers=headers)
    if entry.end.phase == Phase.SUCCEEDED:
        return reply(success_status, entry.end.outputs, headers)
    # Not why: that may quote the target, whose answers are for the Operation's owner alone.
    step = entry.failure.step if entry.failure else ""
    detail = f"step {step} of Operation {entry.name} failed" if step else f"Operation {entry.name} failed"
    return problem(424, detail, headers, step=step, operation=entry.name)
