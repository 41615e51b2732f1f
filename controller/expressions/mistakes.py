"""Slips that parse and evaluate, but not to what was meant. They are found in the steps as stored."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from controller.api.base import Json, JsonObject
from controller.api.problems import FieldPath, Invalid
from controller.expressions.holes import URLENCODE
from controller.expressions.scanner import Part, Placeholder, scan
from controller.expressions.selections import suggestion
from controller.expressions.syntax import StepUse

_METADATA = ("name", "namespace", "labels", "annotations")
_REFERENCE = (
    r"""\s*(?P<reference>(?P<variable>\w+)(?:(?:\.|\[["']|\(["'])(?P<key>[\w-]+)[^{}\n]{0,200}?)?)\s*"""
)
# As Jinja, Helm and GitHub Actions, Tekton, and Python spell a variable. `$${` was escaped on purpose.
_LOOKALIKES = [
    re.compile(rf"(?<![${{]){opening}{_REFERENCE}{closing}")
    for opening, closing in ((r"\{\{-?", r"-?\}\}"), (r"\$\(", r"\)"), (r"\{(?=\w+\.)", r"\}"))
]
_BEFORE_PASSWORD = re.compile(r"://[^/?#@\s]*\Z")
_AFTER_PASSWORD = re.compile(r"[^/?#@\s]*@")


class Undeclared(NamedTuple):
    step: str
    output: str | int
    is_guarded: bool
    problem: Invalid


def _strings(value: Json, path: FieldPath) -> Iterator[tuple[str, FieldPath]]:
    if isinstance(value, str):
        yield value, path
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _strings(key, (*path, key))
            yield from _strings(member, (*path, key))
    elif isinstance(value, list):
        for index, member in enumerate(value):
            yield from _strings(member, (*path, index))


def _parts(text: str) -> tuple[Part, ...]:
    """What cannot be read is for `Templates.check` to report."""
    with suppress(Invalid):
        return scan(text)
    return ()


def _users(steps: list[JsonObject], outputs: Json) -> list[tuple[Json, FieldPath]]:
    return [*((step, ("steps", index)) for index, step in enumerate(steps)), (outputs, ("outputs",))]


def _why_undeclared(step: JsonObject, output: str | int) -> str:
    declared = [*(step.get("outputs") or {}), *(["incarnation"] if "ensure" in step else [])]
    if output in declared:
        return ""
    lacks = f"step {step['name']} declares no output {output}"
    if output == "outputs":
        return f"{lacks}; leave out .outputs, as an output is read straight from its step"
    hint = suggestion(str(output), declared)
    return lacks + (hint or f"; add it to that step, as in outputs: {{{output}: ${{result.{output}}}}}")


def _undeclared_in(user: Json, path: FieldPath, steps: dict[str, JsonObject]) -> list[Undeclared]:
    uses: list[tuple[StepUse, Placeholder, FieldPath]] = [
        (use, part, where)
        for text, where in _strings(user, path)
        if "steps" in text
        for part in _parts(text)
        if isinstance(part, Placeholder)
        for expression in part.expressions
        for use in expression.step_uses
    ]
    found = []
    for use, placeholder, where in uses:
        step = steps.get(str(use.keys[0]))
        depth = 2 if step and step.get("forEach") else 1
        output = use.keys[depth] if len(use.keys) > depth else None
        if step and output is not None and (why := _why_undeclared(step, output)):
            problem = placeholder.problem(why).under(*where)
            found.append(Undeclared(step["name"], output, depth >= use.guarded_from, problem))
    # One test, as in `when`, guards every use in the step.
    guarded = {each[:2] for each in found if each.is_guarded}
    return [each._replace(is_guarded=each[:2] in guarded) for each in found]


def undeclared_outputs(steps: list[JsonObject], outputs: Json) -> list[Undeclared]:
    """The uses, in the steps and in the owner's `outputs`, of an output that its step does not declare."""
    by_name = {step["name"]: step for step in steps}
    return [each for user, path in _users(steps, outputs) for each in _undeclared_in(user, path, by_name)]


def check_outputs_exist(
    undeclared: Iterable[Undeclared], is_recorded: Callable[[str, str], bool] = lambda step, output: False
) -> None:
    """A step may have an output that it does not declare: from `resolve --output`, or from before an edit."""
    for each in undeclared:
        if not (each.is_guarded or is_recorded(each.step, str(each.output))):
            raise each.problem.under()  # a copy, as these are remembered


def _is_ours(variable: str, key: str | None, spec: JsonObject, user: Json) -> bool:
    """Argo Workflows has `inputs`, `steps` and `item` too, so the name alone says too little."""
    match variable:
        case "inputs":
            inputs = spec.get("inputs") or (spec.get("inputSchema") or {}).get("properties") or {}
            return key is not None and (not isinstance(inputs, dict) or key in inputs)
        case "steps":
            return any(step["name"] == key for step in spec.get("steps") or ())
        case "item":
            return isinstance(user, dict) and "forEach" in user
        case "metadata":
            return key in _METADATA
        case "message":
            return key is not None and "source" in spec
        case "secret":
            return key is not None
    return variable == "startedAt"


def _lookalikes(user: Json, path: FieldPath, spec: JsonObject) -> Iterator[Invalid]:
    for text, where in _strings(user, path):
        plain = "".join(part if isinstance(part, str) else "\n" for part in _parts(text))
        for match in (match for pattern in _LOOKALIKES for match in pattern.finditer(plain)):
            if _is_ours(match["variable"], match["key"], spec, user):
                written = f"${{{match['reference']}}}"
                yield Invalid(f"{match[0]} is used as plain text; for its value write {written}", where)


def _unencoded_secrets(user: Json, path: FieldPath) -> Iterator[Invalid]:
    """In `scheme://user:password@host`, where a `/`, `@`, `#` or `:` would break the URL."""
    for text, where in _strings(user, path):
        parts = _parts(text) if "://" in text else ()
        plain = [part if isinstance(part, str) else "x" for part in parts]
        for index, part in enumerate(parts):
            if (
                isinstance(part, Placeholder)
                and part.secrets
                and part.encoding != URLENCODE
                and _BEFORE_PASSWORD.search("".join(plain[:index]))
                and _AFTER_PASSWORD.match("".join(plain[index:]))
            ):
                yield part.problem(
                    "a / @ # or : in its value would break the URL; put urlencode(...) around it"
                ).under(*where)


def warnings_for(spec: JsonObject) -> list[Invalid]:
    """For a valid spec of any kind. The paths start inside it."""
    steps, outputs = spec.get("steps") or [], spec.get("outputs")
    users = _users(steps, outputs)
    if "source" in spec:
        users += [(spec.get(name), (name,)) for name in ("key", "orderKey", "version", "inputs")]
    return [
        *(warning for user, path in users for warning in _lookalikes(user, path, spec)),
        *_unencoded_secrets({name: part for name, part in spec.items() if name != "inputs"}, ()),
        *(each.problem for each in undeclared_outputs(steps, outputs) if each.is_guarded),
    ]
