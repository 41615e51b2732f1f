"""What can be found wrong with a sealed call before anything is sent."""

from collections.abc import Mapping

from controller.api.base import Json, JsonObject
from controller.api.http import Judged, Lookup
from controller.api.problems import Invalid, at
from controller.connections.http import clean_headers
from controller.connections.http_address import check_path
from controller.expressions.sealed import has_unknown, is_pending
from controller.expressions.templates import condition_in


def check_request(path: str | None, headers: Mapping[str, str]) -> None:
    check_path(path or "")
    clean_headers({name: value for name, value in headers.items() if not has_unknown(name)})
    for name in headers:
        if name.lower() == "host":
            raise Invalid("only the Connection may set this header", ("headers", name))


def check_map(field: str, value: Json, reason: str = "must be a map") -> None:
    if not (value is None or isinstance(value, dict) or is_pending(value)):
        raise Invalid(reason, (field,))


def check_conditions(**conditions: str | None) -> None:
    """Found only once there is an answer, this mistake would leave the call in doubt."""
    for field, condition in conditions.items():
        if condition is not None:
            with at(field):
                condition_in(condition)


def check_judged(call: Judged) -> None:
    check_conditions(failedWhen=call.failed_when, retryWhen=call.retry_when)
    if call.poll:
        with at("poll"):
            check_conditions(doneWhen=call.poll.done_when, failedWhen=call.poll.failed_when)
            check_path(call.poll.path or "")


def check_key_is_promised(guard: str | None, connection: JsonObject) -> None:
    if guard == "Key" and "idempotency" not in connection["http"]:
        raise Invalid("is Key, but its Connection has no idempotency", ("guard",))


def check_lookup(lookup: Lookup | None) -> None:
    if lookup is None:
        return
    with at("lookup"):
        check_path(lookup.path)
        if lookup.single and (lookup.items is not None or lookup.next is not None):
            raise Invalid("items and next are for lists; remove them, or remove single", ("single",))
