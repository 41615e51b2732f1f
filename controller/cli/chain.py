"""What an owner is waiting for, down the chain of its reads."""

from collections.abc import Sequence
from typing import cast

from rich.text import Text
from rich.tree import Tree

from controller.api.base import JsonObject
from controller.api.names import OwnerKind
from controller.api.problems import Forbidden
from controller.api.status import State
from controller.cli.subject import GOOD_PHASES, NamedOwner, status_of
from controller.cli.terminal import state_text, text


async def waiting_for(
    subject: NamedOwner, body: JsonObject, seen: set[str] | None = None
) -> list[JsonObject]:
    """The owners that hold up its unfinished reads. One that has been shown already is not followed again."""
    seen = {f"{subject.owner.kind}/{subject.owner.name}"} if seen is None else seen
    unfinished = [each for each in status_of(body).get("steps", ()) if each["state"] != State.DONE]
    links = []
    for step, read in ((each["name"], read) for each in unfinished for read in each.get("reads", ())):
        kind, _, name = read.partition("/")
        other = NamedOwner(subject.cluster, subject.owner._replace(kind=cast(OwnerKind, kind), name=name))
        try:
            found = await other.find()
            status = status_of(found) if found else {"message": "it does not exist"}
        except Forbidden:
            found, status = None, {"message": "you may not read it"}
        if status.get("phase") in GOOD_PHASES:
            continue
        is_new = read not in seen
        seen.add(read)
        below = await waiting_for(other, found, seen) if found and is_new else []
        shown = {"phase": status.get("phase"), "message": status.get("message")}
        links.append({"step": step, "kind": kind, "name": name, **shown, "waitingFor": below})
    return links


def drawn(links: Sequence[JsonObject], tree: Tree | None = None) -> Tree:
    tree = Tree(text("Waiting for", "bold")) if tree is None else tree
    for link in links:
        line = Text.assemble(
            text(f"{link['kind']} {link['name']} (step {link['step']})  "), state_text(link["phase"] or "")
        )
        if link["message"] and not link["waitingFor"]:
            line += text(f"  {link['message']}")
        drawn(link["waitingFor"], tree.add(line))
    return tree
