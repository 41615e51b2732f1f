"""A list of steps, with all that follows from its text alone.

The Operations of an Inbox or a chart all have the same steps, and a Stack keeps its own for months. So a
Program is found by that text, and each thing is worked out when it is first asked for. That goes for a
rendered call too: it depends only on the values that its expressions select, so the rehearsal that checks a
spec and the pass that sends the call share one rendering.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar, cast

from controller.api.base import Json, Model
from controller.api.canonical import digest, nests_deeper
from controller.api.limits import MAX_NESTING
from controller.api.problems import FieldPath
from controller.api.secret import is_name
from controller.api.steps import Step
from controller.expressions.holes import SecretRef
from controller.expressions.selections import Scope, narrow, needs_unknown
from controller.expressions.syntax import Selection
from controller.expressions.templates import Templates, secrets_named, selections_of
from controller.program.memo import Memo

M = TypeVar("M", bound=Model)

# Some levels lie between the top of a spec and a user's own data.
DEEPEST_SPEC = MAX_NESTING + 10
# What a rendered model takes besides its values.
_MODEL_BYTES = 200

_programs: Memo["Program"] = Memo()
_rendered: Memo[Model] = Memo()


def _name_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


class Renderable(Generic[M]):
    """A model with `${...}` in it. `name` is the same only for the same text."""

    def __init__(self, model: M, name: str) -> None:
        self._model = model
        self._name = name

    @cached_property
    def _selections(self) -> list[Selection]:
        return list(dict.fromkeys(selections_of(self._model)))

    async def render(self, templates: Templates, scope: Scope) -> M:
        unknown = [each for each in self._selections if each[0] not in scope or needs_unknown(each, scope)]
        # Unlike the canonical form, repr tells 1.0 from 1.
        key = repr((self._name, narrow(scope, self._selections), unknown))
        if (sealed := _rendered.get(key)) is None:
            sealed, size = await templates.render_with_size(self._model, scope)
            _rendered.put(key, sealed, size + _MODEL_BYTES)
        return cast(M, sealed)


class CompiledStep:
    def __init__(self, step: Step, position: int, text: str) -> None:
        self.step = step
        self.position = position
        self.verb_name = step.chosen()[0]
        name = _name_of(text)
        verbs = (step.chosen(), ("undo", step.undo))
        # By field: the name of the action, and what it sends.
        self.actions = {
            field: (verb.chosen()[0], Renderable(verb if step.wait else verb.chosen()[1], name + field))
            for field, verb in verbs
            if verb
        }
        self.secret_outputs = Renderable(step.secret_outputs, name) if step.secret_outputs else None


class Mentions(NamedTuple):
    secrets: set[SecretRef]
    connections: set[str]


class Program:
    def __init__(self, declared: Json, text: str = "") -> None:
        self.declared = declared
        self.name = _name_of(text)  # unlike `hash`, it tells 1.0 from 1
        self._steps: list[CompiledStep] | None = None
        self.suits_a_stack = False

    @classmethod
    def of(cls, declared: Json) -> "Program":
        """`declared` is `spec.steps` as it is stored, and need not be valid."""
        try:
            text = repr(declared)
        except RecursionError:
            return cls(declared)  # parsing it says why
        if (program := _programs.get(text)) is None:
            _programs.put(text, program := cls(declared, text))
        return program

    @cached_property
    def hash(self) -> str:
        return digest(self.declared)

    @cached_property
    def is_too_deep(self) -> bool:
        return nests_deeper(self.declared, DEEPEST_SPEC - 1)

    @cached_property
    def mentions(self) -> Mentions:
        """What the steps name outright."""
        if nests_deeper(self.declared, 2 * MAX_NESTING):
            return Mentions(set(), set())
        names = {name for _, name in connections_in(self.declared) if is_name(name)}
        return Mentions(secrets_named(self.declared), names)

    @property
    def parsed(self) -> list[Step] | None:
        return None if self._steps is None else [compiled.step for compiled in self._steps]

    @property
    def steps(self) -> Sequence[CompiledStep]:
        assert self._steps is not None, "the spec has not been parsed"
        return self._steps

    def take_parsed(self, steps: Sequence[Step]) -> None:
        if self._steps is None:
            pairs = enumerate(zip(steps, self.declared, strict=True))
            self._steps = [CompiledStep(step, position, repr(text)) for position, (step, text) in pairs]


def connections_in(declared: Json) -> Iterator[tuple[FieldPath, str]]:
    """Each `connection` field of some stored steps."""
    for position, step in enumerate(declared):
        for verb in ("once", "ensure", "read", "undo"):
            for name, action in (step.get(verb) or {}).items():
                if isinstance(action, dict) and isinstance(connection := action.get("connection"), str):
                    yield (position, verb, name, "connection"), connection
