"""The Stack or Operation that a command is about: naming it, reading it, and following it."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import click
from click.shell_completion import CompletionItem

from controller.api.base import JsonObject
from controller.api.names import GROUP, PLURALS, Owner, OwnerKind, step_label
from controller.api.problems import Forbidden, Invalid
from controller.api.secret import check_name
from controller.api.status import Phase
from controller.api.subject import Subject
from controller.backends.kubernetes.receipts import ClusterReceipts, receipt_path
from controller.cli.failure import Failure
from controller.cli.options import Command, context_option, namespace_option
from controller.cli.session import in_cluster
from controller.cluster.client import METADATA_LIST, OPERATOR, Cluster, ClusterError, Rejected, path_of
from controller.engine.journal import Receipt
from controller.ports import wherever_kept

T = TypeVar("T")

GOOD_PHASES = (Phase.READY, Phase.SUCCEEDED)
_SPELLINGS: dict[str, OwnerKind] = {
    **dict.fromkeys(["stack", PLURALS["Stack"], "fxstack"], "Stack"),
    **dict.fromkeys(["operation", PLURALS["Operation"], "fxop"], "Operation"),
}


class Reference(NamedTuple):
    kind: OwnerKind
    name: str


async def names_of(cluster: Cluster, kind: str, namespace: str) -> list[str]:
    found = await cluster.request(OPERATOR, "GET", path_of(kind, namespace), accept=METADATA_LIST)
    return [each["metadata"]["name"] for each in found["items"] or []]


class ReferenceType(click.ParamType[Reference]):
    name = "KIND/NAME"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Reference:
        spelling, _, name = value.partition("/")
        kind = _SPELLINGS.get(spelling.lower().removesuffix(f".{GROUP}"))
        if kind is None or not name:
            self.fail(f"{value!r} is neither stack/NAME nor operation/NAME", param, ctx)
        try:
            check_name(kind, name)
        except Invalid as error:
            self.fail(str(error), param, ctx)
        return Reference(kind, name)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        async def existing(cluster: Cluster, namespace: str) -> list[str]:
            return [
                f"{kind.lower()}/{name}"
                for kind in ("Stack", "Operation")
                for name in await names_of(cluster, kind, namespace)
            ]

        choices = ["stack/", "operation/"]
        with suppress(Failure):
            choices = in_cluster(ctx.params.get("context"), ctx.params.get("namespace"), existing)
        return [CompletionItem(choice) for choice in choices if choice.startswith(incomplete)]


def subject_options(command: Command) -> Command:
    argument = click.argument("reference", type=ReferenceType(), metavar="KIND/NAME")
    return argument(namespace_option(context_option(command)))


@dataclass(frozen=True)
class NamedOwner:
    cluster: Cluster
    owner: Owner

    def __str__(self) -> str:
        return f"{self.owner.kind.lower()}/{self.owner.name}"

    @property
    def path(self) -> str:
        return path_of(self.owner.kind, self.owner.namespace, self.owner.name)

    @property
    def store(self) -> ClusterReceipts:
        return ClusterReceipts(self.cluster, secrets.token_hex)

    async def find(self) -> JsonObject | None:
        return await self.cluster.get(OPERATOR, self.path)

    async def receipt(self) -> Receipt | None:
        """None also if it is in a lender's namespace, and the caller may not read it there."""
        body = await self.find()
        owner = Subject.of(self.owner.kind, body).owner if body else self.owner
        try:
            return await wherever_kept(self.store, owner)
        except Forbidden:
            await self.cluster.get(OPERATOR, receipt_path(self.owner))  # raises if it is no lender's doing
            return None

    async def get(self) -> JsonObject:
        if body := await self.find():
            return body
        raise self.not_found()

    def not_found(self) -> Failure:
        return Failure(f"there is no {self} in namespace {self.owner.namespace}")

    async def follow(self, timeout: float, path: str | None = None) -> AsyncIterator[JsonObject | None]:
        """The object, or None, again and again until the timeout. An API-server outage is sat out."""
        deadline, pause, complaint = time.monotonic() + timeout, 0.05, None
        while True:
            try:
                yield await self.cluster.get(OPERATOR, path or self.path)
            except ClusterError as error:
                if isinstance(error, Rejected) and error.status < 500 and error.status != 429:
                    raise
                if str(error) != complaint:
                    click.echo(f"Still trying: {error}", err=True)
                complaint = str(error)
            if (left := deadline - time.monotonic()) <= 0:
                return
            await asyncio.sleep(min(pause, left))
            pause = min(pause * 1.3, 0.5)


def with_subject(
    reference: Reference,
    namespace: str | None,
    context: str | None,
    work: Callable[[NamedOwner], Awaitable[T]],
) -> T:
    def start(cluster: Cluster, namespace: str) -> Awaitable[T]:
        return work(NamedOwner(cluster, Owner(reference.kind, namespace, reference.name)))

    return in_cluster(context, namespace, start)


def status_of(body: JsonObject) -> JsonObject:
    return body.get("status") or {}


def annotation_of(body: JsonObject | None, name: str) -> str | None:
    annotations: dict[str, str] = (body or {}).get("metadata", {}).get("annotations") or {}
    return annotations.get(name)


def is_observed(body: JsonObject) -> bool:
    return Subject.of(body["kind"], body).is_observed


def is_stalled(body: JsonObject) -> bool:
    conditions = status_of(body).get("conditions") or []
    return any(each["type"] == "Stalled" and each["status"] == "True" for each in conditions)


def progress_by_label(body: JsonObject) -> dict[str, JsonObject]:
    """Each step of the status, and each item that it shows."""
    found: dict[str, JsonObject] = {}
    for step in status_of(body).get("steps", []):
        found[step["name"]] = step
        found |= {step_label(step["name"], item["name"]): item for item in step.get("items", [])}
    return found


def step_and_item(label: str) -> tuple[str, str | None]:
    step, bracket, item = label.partition("[")
    return step, item.removesuffix("]") if bracket else None


def latest_line(subject: NamedOwner, body: JsonObject | None) -> str:
    return state_line(str(subject), status_of(body)) if body else f"{subject} is gone."


def state_line(name: str, progress: JsonObject) -> str:
    """One line for an owner's status, a step's or an item's."""
    state = progress.get("phase") or progress.get("state") or "not seen by the operator yet"
    return f"{name}: {state}" + (f": {progress['message']}" if progress.get("message") else "")
