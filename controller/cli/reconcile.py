"""`fixpoint reconcile`."""

import click

from controller.api.base import JsonObject
from controller.api.names import RECONCILE
from controller.cli.failure import Declined
from controller.cli.options import answer_timeout_option
from controller.cli.requests import answered, ask_for_pass
from controller.cli.subject import (
    NamedOwner,
    Reference,
    annotation_of,
    is_stalled,
    state_line,
    status_of,
    subject_options,
    with_subject,
)
from controller.cli.terminal import say


@click.command()
@subject_options
@answer_timeout_option
def reconcile(reference: Reference, namespace: str | None, context: str | None, timeout: float) -> None:
    """Check for drift now, without waiting for the interval. Repeats no `once` step."""
    with_subject(reference, namespace, context, lambda subject: _reconcile(subject, timeout))


def _is_handled(body: JsonObject) -> bool:
    # Not our own token: a later request answers ours too.
    return annotation_of(body, RECONCILE) in (None, status_of(body).get("lastHandledReconcile"))


async def _reconcile(subject: NamedOwner, timeout: float) -> None:
    await subject.get()
    await ask_for_pass(subject)
    if not timeout:
        say(f"Asked the operator to reconcile {subject}.")
        return
    body = await answered(subject, subject.path, _is_handled, timeout)
    if body is None:
        say(f"{subject} is gone: its deletion has finished.")
        return
    say(state_line(str(subject), status_of(body)))
    if is_stalled(body):
        raise Declined(f"{subject} is stalled")
