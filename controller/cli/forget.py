"""`fixpoint forget`."""

import sys
import time

import click

from controller.api.base import JsonObject
from controller.api.names import FORGET, step_label
from controller.api.requests import Forgetting
from controller.api.status import State
from controller.backends.kubernetes.receipts import receipt_path
from controller.cli.failure import Declined
from controller.cli.options import answer_timeout_option
from controller.cli.requests import taken_up
from controller.cli.subject import NamedOwner, Reference, subject_options, with_subject
from controller.cli.terminal import say
from controller.cluster.objects import annotate


@click.command()
@subject_options
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Only a terminal is ever asked.")
@answer_timeout_option
def forget(
    reference: Reference, namespace: str | None, context: str | None, yes: bool, timeout: float
) -> None:
    """Start over with new keys, so that every `once` step happens AGAIN."""
    if not yes and sys.stdin.isatty():
        name = f"{reference.kind.lower()}/{reference.name}"
        click.confirm(f"Every once step of {name} will happen again. Go on?", abort=True)
    with_subject(reference, namespace, context, lambda subject: _forget(subject, timeout))


async def _forget(subject: NamedOwner, timeout: float) -> None:
    owner, receipt = await subject.find(), await subject.receipt()
    if (uid := owner["metadata"]["uid"] if owner else receipt and receipt.uid) is None:
        raise subject.not_found()
    journal = receipt.spec if receipt else {}
    _refuse_if_in_doubt(subject, journal, exists=owner is not None)

    # The rounds already used count too, in case this machine's clock is behind.
    rounds = [
        journal.get("firstRound", 0),
        *(record.get("round", 0) for record in journal.get("records", [])),
    ]
    path = receipt_path(receipt.owner) if receipt and not owner else subject.path
    request = Forgetting(uid=uid, first_round=max(int(time.time() * 1000), max(rounds) + 1))
    value = request.model_dump_json(by_alias=True)
    await annotate(subject.cluster, path, {FORGET: value})
    if not timeout:
        say(f"Asked the operator to forget {subject}.")
        return
    await taken_up(subject, path, FORGET, value, timeout)
    after = await subject.receipt()
    if after and after.spec.get("firstRound", 0) < request.first_round:
        raise Declined(f"the operator dropped the request: {subject} was replaced meanwhile")
    say(f"Forgot {subject}: it starts over with new keys{'' if owner else ' when it is applied again'}.")


def _refuse_if_in_doubt(subject: NamedOwner, journal: JsonObject, *, exists: bool) -> None:
    """The operator would hold the request back, and then act on it at a time that nobody chose."""
    for record in journal.get("records", []):
        if any(record.get(part, {}).get("state") == State.IN_DOUBT for part in ("run", "undo")):
            step = step_label(record["step"], record.get("item"))
            raise Declined(
                f"step {step} is in doubt, so nothing is forgotten; {'' if exists else 'apply it again and '}"
                f"settle it first with `fixpoint resolve {subject.owner.argument} {step}`"
            )
