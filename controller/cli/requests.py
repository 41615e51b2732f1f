"""Asking the operator for something through an annotation, and waiting for it to act."""

import time
from collections.abc import Callable

from controller.api.base import JsonObject, timestamp
from controller.api.names import RECONCILE
from controller.cli.failure import TimedOut
from controller.cli.subject import NamedOwner, annotation_of
from controller.cluster.client import Rejected
from controller.cluster.objects import annotate


async def ask(
    subject: NamedOwner, body: JsonObject, annotations: dict[str, str], check: Callable[[JsonObject], None]
) -> None:
    """Annotates a version of it that has passed `check`."""
    while True:
        check(body)
        try:
            version = body["metadata"]["resourceVersion"]
            await annotate(subject.cluster, subject.path, annotations, resourceVersion=version)
            return
        except Rejected as error:
            if error.status != 409:
                raise
        body = await subject.get()


async def ask_for_pass(subject: NamedOwner) -> None:
    await annotate(subject.cluster, subject.path, {RECONCILE: timestamp(time.time(), "microseconds")})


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
