"""`fixpoint resolve`."""

import json
import re
from collections.abc import Sequence

import click

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.requests import Verdict
from controller.api.status import Phase
from controller.cli.decisions import Decision, decide, earlier_values, steps_run_again
from controller.cli.failure import Declined, Failure
from controller.cli.options import answer_timeout_option, context_option, namespace_option
from controller.cli.resolve_many import Selection, resolve_many
from controller.cli.schema import did_you_mean
from controller.cli.subject import (
    NamedOwner,
    ReferenceType,
    latest_line,
    progress_by_label,
    with_subject,
)
from controller.cli.terminal import confirm, say


def _outputs(_: click.Context, __: click.Parameter, values: Sequence[str]) -> JsonObject:
    outputs: JsonObject = {}
    for value in values:
        if not (found := re.fullmatch(r"([^=]+?)(:?=)(.*)", value, re.DOTALL)):
            raise click.BadParameter(f"{value!r} is neither NAME=TEXT nor NAME:=JSON")
        name, sign, given = found.groups()
        try:
            outputs[name] = given if sign == "=" else json.loads(canonical(json.loads(given)))
        except ValueError:
            raise click.BadParameter(f"{given!r} is not JSON; for text, write {name}=...") from None
    return outputs


@click.command()
@click.argument("owner", metavar="[KIND/NAME]", required=False, shell_complete=ReferenceType().shell_complete)
@click.argument("step", required=False)
@namespace_option
@context_option
@click.option(
    "-l",
    "--selector",
    help="In place of KIND/NAME: the Failed Operations with these labels, such as fixpoint.dev/inbox=NAME.",
)
@click.option("--in-doubt", is_flag=True, help="With --selector: those in doubt, and not the Failed ones.")
@click.option("--per", metavar="VALUE", help="An earlier value of the step's per, which it was not done for.")
@click.option("--done", is_flag=True, help="It happened. Nothing is sent.")
@click.option(
    "--output",
    "outputs",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_outputs,
    help="With --done: an output of the step. NAME:=JSON gives a number, list or map. Repeatable.",
)
@click.option("--retry", is_flag=True, help="It did not happen. Send it again.")
@click.option("--fail", is_flag=True, help="It did not happen, and should not. Fail the step.")
@click.option(
    "-y", "--yes", is_flag=True, help="Do not ask before undone steps run again, or with --selector."
)
@answer_timeout_option
def resolve(
    owner: str | None,
    step: str | None,
    namespace: str | None,
    context: str | None,
    selector: str | None,
    in_doubt: bool,
    per: str | None,
    done: bool,
    outputs: JsonObject,
    retry: bool,
    fail: bool,
    yes: bool,
    timeout: float,
) -> None:
    """Say what became of a step that is in doubt, failed or in conflict. Look at the target first.

    STEP is the step's name, or NAME[KEY] for one item of a forEach. With --selector it is optional, and
    leaves alone the Operations that stopped at another step.
    """
    if done + retry + fail != 1:
        raise click.UsageError("give exactly one of --done, --retry and --fail")
    if outputs and not done:
        raise click.UsageError("--output goes with --done")
    verdict: Verdict = "done" if done else "retry" if retry else "fail"
    if selector is not None:
        if step is not None or "/" in (owner or "").partition("[")[0]:
            raise click.UsageError("give either KIND/NAME or --selector")
        if outputs or per is not None:
            raise click.UsageError("--output and --per are about one call, so they do not go with --selector")
        selection = Selection(selector, Phase.IN_DOUBT if in_doubt else Phase.FAILED, owner, verdict)
        resolve_many(selection, namespace, context, yes, timeout)
        return
    if in_doubt:
        raise click.UsageError("--in-doubt goes with --selector")
    if owner is None:
        raise click.UsageError("give KIND/NAME and STEP, or --selector")
    reference = ReferenceType().convert(owner, None, click.get_current_context())
    if step is None:
        raise click.UsageError("Missing argument 'STEP'.")
    decision = Decision(step, verdict, per, outputs)
    with_subject(reference, namespace, context, lambda subject: _resolve(subject, decision, yes, timeout))


def _attempt_of(subject: NamedOwner, body: JsonObject, decision: Decision) -> str:
    known, label = progress_by_label(body), decision.label
    if decision.per is not None:
        if progress := decision.progress_in(body):
            return str(progress["attempt"])
        values = ", ".join(earlier_values(body, label)) or "none"
        raise Failure(f"step {label} was not left undone for {decision.per}; such values: {values}")
    if not known:
        raise Failure(f"{subject} has not started, so there is nothing to resolve")
    if label not in known:
        hint = did_you_mean(label, known) or f"; it has {', '.join(known)}"
        raise Failure(f"{subject} has no {'unfinished item' if '[' in label else 'step'} {label}{hint}")
    if items := known[label].get("items"):
        raise Failure(f"step {label} has items; name one, such as '{label}[{items[0]['name']}]'")
    if not known[label].get("attempt"):
        raise Declined(f"step {label} is {known[label]['state']}, and there is nothing to resolve")
    return str(known[label]["attempt"])


def _announce_repeats(body: JsonObject, verdict: Verdict, is_confirmed: bool) -> None:
    if not (undone := steps_run_again(body, verdict)):
        return
    warning = f"These steps were undone, and will run again: {', '.join(undone)}"
    if verdict == "retry" or is_confirmed:
        say(f"{warning}.")
    elif not confirm(f"{warning}. Go on?"):
        raise Declined(f"nothing was resolved. {warning}. If that is right, add --yes")


async def _resolve(subject: NamedOwner, decision: Decision, is_confirmed: bool, timeout: float) -> None:
    body, label = await subject.get(), decision.label
    attempt = _attempt_of(subject, body, decision)
    _announce_repeats(body, decision.verdict, is_confirmed)
    latest = await decide(subject, body, decision, attempt, timeout)
    if not timeout:
        say(f"Asked the operator to resolve step {label} as --{decision.verdict}.")
        return
    say(f"Resolved step {label} as --{decision.verdict}.")
    say(latest_line(subject, latest))
