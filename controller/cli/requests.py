"""Waiting for the operator to act on what it was asked through an annotation."""

from collections.abc import Callable

from controller.api.base import JsonObject
from controller.cli.failure import TimedOut
from controller.cli.subject import NamedOwner, annotation_of


async def answered(
    subject: NamedOwner, path: str, is_answered: Callable[[JsonObject], bool], timeout: float
) -> JsonObject | None:
    """The object once the operator has answered, or None if it has been deleted."""
    last: JsonObject = {}
    async for body in subject.follow(timeout, path):
        if body is None or is_answered(body):
            return body
        last = body
    message = last.get("status", {}).get("message")
    raise TimedOut(
        f"the operator has not acted on the request in {timeout:g}s; it still stands. "
        + (f"{subject} says: {message}" if message else "Is the operator running?")
    )


async def taken_up(
    subject: NamedOwner, path: str, name: str, value: str, timeout: float
) -> JsonObject | None:
    """The operator removes an annotation once it has acted on it."""
    return await answered(subject, path, lambda body: annotation_of(body, name) != value, timeout)
