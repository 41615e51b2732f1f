"""`fixpoint describe`."""

import math
from collections.abc import Iterator

import click
from pydantic import ValidationError
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from controller.api.base import JsonObject, moment_of, timestamp
from controller.api.names import step_label
from controller.api.problems import Invalid
from controller.api.receipt import ReceiptSpec
from controller.api.status import PROMISES
from controller.cli.chain import drawn, waiting_for
from controller.cli.changes import changes_in, render_changes
from controller.cli.failure import Failure
from controller.cli.options import output_option
from controller.cli.subject import (
    NamedOwner,
    Reference,
    is_observed,
    status_of,
    subject_options,
    with_subject,
)
from controller.cli.terminal import compact, console, print_json, state_text, table_of, text


@click.command()
@subject_options
@click.option("-w", "--watch", is_flag=True, help="Keep showing progress, until Ctrl-C.")
@output_option
def describe(
    reference: Reference, namespace: str | None, context: str | None, watch: bool, output: str
) -> None:
    """Show the steps of a Stack or Operation, and their history."""
    work = _watch if watch else _show
    try:
        with_subject(reference, namespace, context, lambda subject: work(subject, output == "json"))
    except KeyboardInterrupt:
        if not watch:
            raise


async def _show(subject: NamedOwner, as_json: bool) -> None:
    report = await _report(subject, await subject.find())
    if as_json:
        print_json(report)
    else:
        console().print(Group(*_render(report)))


async def _watch(subject: NamedOwner, as_json: bool) -> None:
    screen, shown = console(), None
    in_place = screen.is_terminal and not as_json
    with Live(console=screen, auto_refresh=False, redirect_stdout=False, transient=not in_place) as live:
        async for body in subject.follow(math.inf):
            report = await _report(subject, body)
            if report == shown:
                continue
            shown = report
            if as_json:
                print_json(report, one_line=True)
            elif in_place:
                live.update(Group(*_render(report)), refresh=True)
            else:
                screen.print(Group(*_render(report), ""))


async def _report(subject: NamedOwner, body: JsonObject | None) -> JsonObject:
    receipt = await subject.receipt()
    if body is None and receipt is None:
        raise subject.not_found()
    try:
        journal = ReceiptSpec.model_validate(receipt.spec) if receipt else None
    except ValidationError as error:
        raise Failure(
            f"cannot read the Receipt; is this fixpoint older than the operator? {Invalid.first_of(error)}"
        ) from None
    return {
        **subject.owner.wire(),
        "exists": body is not None,
        "observed": body is not None and is_observed(body),
        "status": status_of(body) if body else _recorded_status(journal),
        "template": _template_of(body) if body else None,
        "waitingFor": await waiting_for(subject, body) if body else [],
        "receipt": receipt.owner.receipt_name if receipt else None,
        "changes": changes_in(journal),
        "history": sorted(_history(journal), key=lambda entry: entry["startedAt"]) if journal else [],
        "archivedValues": _archived_values(journal),
    }


def _template_of(body: JsonObject) -> JsonObject | None:
    if (named := body["spec"].get("template")) is None:
        return None
    generation = status_of(body).get("observedTemplateGeneration")
    return {"namespace": body["metadata"]["namespace"], **named, "generation": generation}


def _archived_values(journal: ReceiptSpec | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for archive in journal.archives if journal else ():
        if not archive.is_renamed:
            values.setdefault(archive.step, []).extend(archive.values)
    return values


def _recorded_status(journal: ReceiptSpec | None) -> JsonObject:
    if journal is None or journal.end is None:
        return {}
    return {"phase": journal.end.phase, "endedAt": timestamp(journal.end.at), "outputs": journal.end.outputs}


def _history(journal: ReceiptSpec) -> Iterator[JsonObject]:
    for record in journal.records:
        for run, round_number in ((record.run, record.round), (record.undo, record.undo_round)):
            if run is not None:
                yield {
                    **record.step_id._asdict(),
                    "call": run.purpose,
                    "round": round_number,
                    "state": run.state,
                    "guard": run.protection.guard if run.protection else None,
                    "key": run.key,
                    "attempts": run.attempts,
                    "startedAt": _instant(run.first_sent_at or run.started_at),
                    "endedAt": _instant(run.ended_at),
                    "message": run.message,
                }


def _instant(moment: float | None) -> str | None:
    return None if moment is None else timestamp(moment, "milliseconds")


def _render(report: JsonObject) -> Iterator[RenderableType]:
    status = report["status"]
    title = text(f"{report['kind']} {report['namespace']}/{report['name']}  ", "bold")
    yield Text.assemble(title, state_text(status.get("phase", "")), "  ", text(status.get("progress")))
    if not report["exists"]:
        yield text(f"It has been deleted. This is from its Receipt, {report['receipt']}.", "yellow")
    elif not report["observed"]:
        yield text("The operator has not seen the latest spec yet.", "yellow")
    if template := report["template"]:
        generation = f", generation {template['generation']}" if template["generation"] else ""
        yield text(f"Its steps are those of Template {template['namespace']}/{template['name']}{generation}.")
    if status.get("message"):
        yield text(status["message"])
    if report["waitingFor"]:
        yield from ("", drawn(report["waitingFor"]))
    if steps := status.get("steps"):
        yield from ("", _steps_table(steps))
    yield from render_outputs(status.get("outputs"))
    yield from render_changes(report["changes"])
    if report["history"]:
        yield from ("", text("History", "bold"), _history_table(report["history"]))
    for step, values in report["archivedValues"].items():
        yield text(f"Step {step} also ran for earlier values of per: {len(values)}, the last {values[-1]}.")


def render_outputs(outputs: JsonObject | None) -> Iterator[RenderableType]:
    if outputs:
        yield from ("", text("Outputs", "bold"))
        yield from (text(f"  {name}: {compact(value)}") for name, value in outputs.items())


def _steps_table(steps: list[JsonObject]) -> Table:
    table = table_of("STEP", "STATE", "GUARD", "ATTEMPTS", "DETAIL")
    for step in steps:
        items = [(step_label(step["name"], item["name"]), item) for item in step.get("items", [])]
        earlier = [
            (f"{step_label(step['name'], each.get('item'))} per {each['name']}", each)
            for each in step.get("earlier", [])
        ]
        for name, each in [(step["name"], step), *items, *earlier]:
            guard = each.get("guard")
            table.add_row(
                text(f"{name} (adopted)" if each.get("adopted") else name),
                state_text(each["state"]),
                text(guard and f"{guard} ({PROMISES.get(guard)})"),
                text(each.get("attempts")),
                text(each.get("message") or (compact(each["outputs"]) if each.get("outputs") else None)),
            )
    return table


def _history_table(history: list[JsonObject]) -> Table:
    table = table_of("STARTED", "STEP", "CALL", "STATE", "TOOK", "KEY")
    for entry in history:
        started = moment_of(entry["startedAt"])
        per = "" if entry["per"] is None else f" per {entry['per']}"
        table.add_row(
            timestamp(started),
            text(step_label(entry["step"], entry["item"]) + per),
            entry["call"] + (f", {entry['attempts']} attempts" if entry["attempts"] > 1 else ""),
            state_text(entry["state"]),
            entry["endedAt"] and f"{moment_of(entry['endedAt']) - started:.1f}s",
            text(entry["key"]),
        )
    return table
