"""`fixpoint wait`."""

import click

from controller.api.base import JsonObject
from controller.api.names import FORGET, RESOLVE
from controller.api.status import Phase, State
from controller.cli.failure import Declined, TimedOut
from controller.cli.options import output_option, timeout_option
from controller.cli.subject import (
    GOOD_PHASES,
    NamedOwner,
    Reference,
    annotation_of,
    is_observed,
    is_stalled,
    state_line,
    status_of,
    subject_options,
    with_subject,
)
from controller.cli.terminal import print_json
from controller.runtime.logs import printable


@click.command()
@subject_options
@timeout_option("10m", "How long to wait. 0 looks once.")
@output_option
def wait(
    reference: Reference, namespace: str | None, context: str | None, timeout: float, output: str
) -> None:
    """Wait for a Stack to be ready or an Operation to succeed.

    Exits 0 when it has, 1 as soon as it stalls or fails, 2 on an error and 3 on a timeout.
    """
    with_subject(reference, namespace, context, lambda subject: _wait(subject, timeout, output == "json"))


def has_come_to_rest(body: JsonObject) -> bool:
    """Whether only a person, or drift, will change the status now."""
    if not is_observed(body) or annotation_of(body, RESOLVE) or annotation_of(body, FORGET):
        return False
    return is_stalled(body) or status_of(body).get("phase") in (*GOOD_PHASES, Phase.FAILED, Phase.SUSPENDED)


class _Progress:
    """Prints a line for each step, and for the whole, whenever that line changes."""

    def __init__(self, subject: NamedOwner, *, to_stderr: bool) -> None:
        self._name = str(subject)
        self._to_stderr = to_stderr
        self._shown: dict[str, str] = {}

    def show(self, status: JsonObject) -> None:
        for step in status.get("steps", []):
            if step["state"] != State.PENDING or step.get("message"):
                self._print(step["name"], "  " + state_line(step["name"], step))
        self._print(self._name, state_line(self._name, status))

    def _print(self, name: str, line: str) -> None:
        if self._shown.get(name) != line:
            self._shown[name] = line
            click.echo(printable(line), err=self._to_stderr)


async def _wait(subject: NamedOwner, timeout: float, as_json: bool) -> None:
    progress = _Progress(subject, to_stderr=as_json)
    status: JsonObject = {}
    has_ended = was_there = False
    async for body in subject.follow(timeout):
        if body:
            status = status_of(body) if is_observed(body) else {}
            has_ended, was_there = has_come_to_rest(body), True
        elif end := await _recorded_end(subject):
            status, has_ended = end, True
        elif was_there:
            status, has_ended = {"phase": "Deleted"}, True
        else:
            status = {
                "phase": "NotFound",
                "message": f"waiting for it in namespace {subject.owner.namespace}",
            }
        progress.show(status)
        if has_ended:
            break
    if as_json:
        print_json(status)
    if not has_ended:
        raise TimedOut(f"gave up on {subject} after {timeout:g}s")
    if status["phase"] not in GOOD_PHASES:
        raise Declined(f"{subject} is {status['phase']}; see `fixpoint describe {subject.owner.argument}`")


async def _recorded_end(subject: NamedOwner) -> JsonObject | None:
    """With a short `ttlAfterSuccess`, an Operation can be gone before we see it succeed."""
    receipt = await subject.receipt()
    if receipt is None or not (end := receipt.spec.get("end")):
        return None
    message = f"it is gone, and its Receipt records that it ended at {end['at']}"
    return {
        "phase": end["phase"],
        "message": message,
        "endedAt": end["at"],
        "outputs": end.get("outputs", {}),
    }
