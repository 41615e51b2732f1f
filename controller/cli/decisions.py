"""A verdict on one step: which steps want one, handing it to the operator, and whether that took it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.names import CONSENT, RESOLVE, step_label
from controller.api.problems import Forbidden
from controller.api.requests import Resolution, Verdict
from controller.api.status import Phase, State
from controller.api.subject import Subject
from controller.backends.kubernetes.receipts import receipt_path
from controller.cli.failure import Declined
from controller.cli.requests import ask, taken_up
from controller.cli.subject import (
    NamedOwner,
    annotation_of,
    progress_by_label,
    state_line,
    status_of,
    step_and_item,
)
from controller.cluster.client import OPERATOR, Rejected, path_of
from controller.cluster.objects import annotate
from controller.engine.resolutions import consent_to


@dataclass(frozen=True)
class Decision:
    label: str  # as typed: NAME or NAME[KEY]
    verdict: Verdict
    per: str | None = None
    outputs: JsonObject = field(default_factory=dict)

    def progress_in(self, body: JsonObject) -> JsonObject | None:
        if self.per is None:
            return progress_by_label(body).get(self.label)
        earlier = earlier_values(body, self.label)
        # Text may be given without its quotes.
        return earlier.get(self.per) or earlier.get(canonical(self.per))

    def on(self, attempt: str) -> Resolution:
        step, item = step_and_item(self.label)
        return Resolution(step=step, item=item, attempt=attempt, verdict=self.verdict, outputs=self.outputs)


def earlier_values(body: JsonObject, label: str) -> dict[str, JsonObject]:
    return {
        each["name"]: each
        for step in status_of(body).get("steps", [])
        for each in step.get("earlier", [])
        if step_label(step["name"], each.get("item")) == label
    }


def _labels_in(body: JsonObject, state: State) -> list[str]:
    progress = progress_by_label(body).items()
    return [label for label, each in progress if each["state"] == state and not each.get("items")]


def steps_to_resolve(body: JsonObject) -> list[str]:
    """Those of an Operation that are in doubt, or that it has failed at."""
    status = status_of(body)
    if status.get("phase") != Phase.FAILED:
        return _labels_in(body, State.IN_DOUBT)
    # A deadline or `--fail` can blame a step that did not fail itself.
    return _labels_in(body, State.FAILED) or [
        label for label in progress_by_label(body) if status.get("message", "").startswith(f"step {label}: ")
    ]


def steps_run_again(body: JsonObject, verdict: Verdict) -> list[str]:
    """A Failed Operation that goes on runs what it had undone, which `--done` alone does not suggest."""
    return _labels_in(body, State.UNDONE) if "endedAt" in status_of(body) and verdict != "fail" else []


def _check_nothing_pending(body: JsonObject, resolution: Resolution) -> None:
    """There is one annotation, and to overwrite a decision about another step would lose it."""
    with suppress(ValidationError):
        pending = Resolution.model_validate_json(annotation_of(body, RESOLVE) or "")
        if (pending.step, pending.item) != (resolution.step, resolution.item):
            raise Declined(
                f"the operator has yet to act on a decision about step {pending.step}; try again then"
            )


async def _give_consent(named: NamedOwner, subject: Subject, resolution: str) -> None:
    if (owner := subject.owner).lender is None:
        return
    try:
        await annotate(named.cluster, receipt_path(owner), {CONSENT: consent_to(subject, resolution)})
    except Forbidden:
        raise Declined(
            f"--done is taken on trust, and {named} uses the Connections of namespace {owner.lender}. "
            "Ask someone who may patch Receipts there to run this command"
        ) from None


async def _submit(
    subject: NamedOwner, body: JsonObject, resolution: Resolution, check: Callable[[JsonObject], None]
) -> str:
    check(body)
    value = resolution.model_dump_json(by_alias=True, exclude_defaults=True)
    if resolution.verdict == "done":
        await _give_consent(subject, Subject.of(subject.owner.kind, body), value)

    def check_again(latest: JsonObject) -> None:
        check(latest)
        _check_nothing_pending(latest, resolution)

    await ask(subject, body, {RESOLVE: value}, check_again)
    return value


async def _refusals(subject: NamedOwner, uid: str) -> set[str]:
    """The versions of the operator's ResolutionIgnored Events."""
    path = path_of("Event", subject.owner.namespace)
    query = {"fieldSelector": f"involvedObject.uid={uid},reason=ResolutionIgnored"}
    try:
        events = await subject.cluster.request(OPERATOR, "GET", path, query=query)
    except Rejected:
        return set()  # listing Events is not a right that this command requires
    return {event["metadata"]["resourceVersion"] for event in events["items"]}


async def decide(
    subject: NamedOwner,
    body: JsonObject,
    decision: Decision,
    attempt: str,
    timeout: float,
    check: Callable[[JsonObject], None] = lambda _: None,
) -> JsonObject | None:
    """The owner once the operator has acted, or None if it has gone. With no timeout, it is `body`.

    The request is written only to a version of the owner for which `check` has raised nothing.
    """
    before, uid = decision.progress_in(body), body["metadata"]["uid"]
    earlier_refusals = await _refusals(subject, uid)
    value = await _submit(subject, body, decision.on(attempt), check)
    if not timeout:
        return body
    latest = await taken_up(subject, subject.path, RESOLVE, value, timeout)
    after = decision.progress_in(latest or {})
    if after == before or await _refusals(subject, uid) - earlier_refusals:
        now = state_line(decision.label, after) if after else f"{decision.label} is over"
        raise Declined(
            f"the operator ignored --{decision.verdict}, which does not apply to the step as it is now. {now}"
        )
    return latest
