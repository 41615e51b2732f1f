"""`fixpoint move-receipt`."""

import click

from controller.api.problems import Invalid, Stale
from controller.api.subject import Subject
from controller.backends.kubernetes import moving
from controller.cli.failure import Declined
from controller.cli.requests import ask_for_pass
from controller.cli.subject import NamedOwner, Reference, subject_options, with_subject
from controller.cli.terminal import say
from controller.ports import KeptElsewhere


@click.command("move-receipt")
@subject_options
def move_receipt(reference: Reference, namespace: str | None, context: str | None) -> None:
    """Let a Stack or Operation go on after its `template` has come to name another namespace.

    You vouch for its Receipt: what that says it has made, it may then change and delete with the new
    Connections. Read it first with `fixpoint describe`.
    """
    with_subject(reference, namespace, context, _move)


async def _move(named: NamedOwner) -> None:
    owner, store = Subject.of(named.owner.kind, await named.get()).owner, named.store
    try:
        await store.load(owner)
    except KeptElsewhere as elsewhere:
        former = elsewhere.owner
    else:
        say(f"There is nothing to move: {named} has no Receipt outside namespace {owner.home}.")
        return
    if (receipt := await store.load(former)) is None:
        raise Declined(f"Receipt {former.receipt_name} is missing from namespace {former.home}; restore it")
    try:
        await moving.move_receipt(store, receipt, owner)
    except Invalid as error:
        raise Declined(f"nothing was moved: {error}") from None
    except Stale:
        raise Declined("the Receipt changed meanwhile; run this again") from None
    await ask_for_pass(named)
    say(f"Moved the Receipt of {named} from namespace {former.home} to {owner.home}.")
