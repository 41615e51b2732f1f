"""`fixpoint approve`."""

import click

from controller.api.base import JsonObject
from controller.api.names import APPROVE, APPROVER
from controller.api.requests import ApprovalAnswer
from controller.api.status import State
from controller.cli.failure import Declined, Failure
from controller.cli.options import answer_timeout_option
from controller.cli.requests import ask, taken_up
from controller.cli.schema import did_you_mean
from controller.cli.subject import (
    NamedOwner,
    Reference,
    annotation_of,
    is_observed,
    latest_line,
    progress_by_label,
    state_line,
    step_and_item,
    subject_options,
    with_subject,
)
from controller.cli.terminal import say
from controller.cluster.client import OPERATOR, Cluster

_AUTHENTICATION = "authentication.k8s.io/v1"


@click.command()
@subject_options
@click.argument("step")
@click.option("--reject", is_flag=True, help="Say no. The step fails, and an Operation is undone.")
@answer_timeout_option
def approve(
    reference: Reference, namespace: str | None, context: str | None, step: str, reject: bool, timeout: float
) -> None:
    """Answer a step that waits for approval, in your own name. It takes the RBAC verb `approve`.

    STEP is the step's name, or NAME[KEY] for one item of a forEach.
    """
    with_subject(reference, namespace, context, lambda subject: _answer(subject, step, not reject, timeout))


async def _own_name(cluster: Cluster) -> str:
    body = {"apiVersion": _AUTHENTICATION, "kind": "SelfSubjectReview"}
    review = await cluster.request(OPERATOR, "POST", f"/apis/{_AUTHENTICATION}/selfsubjectreviews", body=body)
    return str(review["status"]["userInfo"]["username"])


def _asking(subject: NamedOwner, body: JsonObject, label: str) -> JsonObject:
    known = progress_by_label(body)
    if not is_observed(body):
        raise Declined(f"the operator has not seen the latest spec of {subject} yet; look again then")
    if body["spec"].get("suspend"):
        raise Declined(f"{subject} is suspended; it asks again once spec.suspend is unset")
    if label not in known:
        raise Failure(f"{subject} has no step {label}{did_you_mean(label, known)}")
    if "question" not in known[label]:
        asking = ", ".join(name for name, each in known.items() if "question" in each)
        raise Declined(
            f"step {label} is not waiting for approval; "
            + (f"these are: {asking}" if asking else state_line("it is", known[label]))
        )
    return known[label]


def _check_nothing_pending(body: JsonObject) -> None:
    """There is one annotation, and to overwrite it would lose that answer."""
    if annotation_of(body, APPROVE) is not None:
        raise Declined("the operator has yet to act on another answer; try again then")


async def _answer(subject: NamedOwner, label: str, approved: bool, timeout: float) -> None:
    body, by = await subject.get(), await _own_name(subject.cluster)
    asked, (step, item) = _asking(subject, body, label), step_and_item(label)
    answer = ApprovalAnswer(
        uid=body["metadata"]["uid"], step=step, item=item, attempt=asked["attempt"], approved=approved
    )
    value = answer.model_dump_json(by_alias=True, exclude_defaults=True)
    await ask(subject, body, {APPROVE: value, APPROVER: by}, _check_nothing_pending)
    verdict = f'{"approved" if approved else "rejected"} "{asked["question"]}" as {by}'
    if not timeout:
        say(f"Told the operator that you have {verdict}.")
        return
    latest = await taken_up(subject, subject.path, APPROVE, value, timeout)
    after = progress_by_label(latest or {}).get(label, {})
    if "question" in after or (approved and after.get("state") == State.FAILED):
        raise Declined(f"the answer was not used, as the step has changed. {state_line(label, after)}")
    say(f"You have {verdict}.")
    say(latest_line(subject, latest))
