"""The page of state machines, drawn from the engine's own tables."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum

from controller.engine import ensure, machine


def _diagram(first: str, arrows: Mapping[tuple[str, str], Iterable[str]]) -> str:
    lines = [f"    {start} --> {end}: {', '.join(labels)}" for (start, end), labels in arrows.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", f"    [*] --> {first}", *lines, "```"])


def _words(member: Enum) -> str:
    return str(member.name).lower().replace("_", " ")


def _of_a_call() -> str:
    arrows = defaultdict(list)
    for (state, event), transition in machine.TRANSITIONS.items():
        for end in transition.leads_to:
            arrows[str(state), str(end)].append(event.__name__)
    return _diagram("Pending", arrows)


def _of_a_thing() -> str:
    arrows = defaultdict(list)
    for (stage, act), end in ensure.NEXT_STAGE.items():
        arrows[_words(stage), _words(end)].append(_words(act))
    return _diagram("new", arrows | {("kept", "moved"): ["an edit of its path"]})


def _rules(event: ensure.Event) -> str:
    rows = ["| Stage | If | Unless | Then |", "|---|---|---|---|"]
    for rule in ensure.TABLE[event]:
        stages, when, unless = (map(_words, flags) for flags in (rule.stages, rule.when, rule.unless))
        then = rule.then.value if isinstance(rule.then, ensure.Act) else f"**stop:** {_words(rule.then)}"
        rows.append(f"| {', '.join(stages)} | {' and '.join(when)} | {' or '.join(unless)} | {then} |")
    return f"### When it {event.value}\n\n" + "\n".join(rows)


def state_machines() -> list[str]:
    return [
        "# State machines",
        "These are for changing the engine. [How it works](how-it-works.md) has a simpler picture.",
        "## One call",
        "Each arrow names the events that can take it. `controller/engine/machine.py` has the reasons.",
        _of_a_call(),
        "## One ensured thing",
        "The first rule that applies wins. `controller/engine/ensure.py` explains the stages and the facts.",
        _of_a_thing(),
        *map(_rules, ensure.Event),
    ]
