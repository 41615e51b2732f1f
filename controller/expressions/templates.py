"""Templates: strings with `${...}` in them, and the JSON and the models that hold such strings."""

from collections.abc import Iterator, Set
from contextlib import suppress
from typing import TypeVar

from controller.api.base import Json, JsonObject, Model
from controller.api.limits import MAX_RECEIPT_BYTES, MAX_RESPONSE_BYTES
from controller.api.marks import Render
from controller.api.problems import Invalid, at
from controller.expressions.completion import Completion
from controller.expressions.evaluator import Evaluator, Scope
from controller.expressions.fields import ANSWER_NAMES, Site, conditions, sites_of
from controller.expressions.forms import ComputedSecret
from controller.expressions.holes import SecretRef
from controller.expressions.rendering import Rendering, check_placement, sole_placeholder
from controller.expressions.scanner import Placeholder, scan
from controller.expressions.sealed import late_expressions
from controller.expressions.selections import UNKNOWN, narrow, suggestion
from controller.expressions.syntax import Expression, Selection
from controller.expressions.values import Allowance, kind_of

M = TypeVar("M", bound=Model)


def _placeholders(template: Model | Json, only: Render | None = None) -> Iterator[tuple[Site, Placeholder]]:
    for site in sites_of(template):
        # In a sealed model, the other sites are no longer templates.
        if only not in (None, site.render):
            continue
        with at(*site.path):
            parts = scan(site.text)
        yield from ((site, part) for part in parts if isinstance(part, Placeholder))


def selections_of(template: Model | Json, only: Render | None = None) -> list[Selection]:
    return [
        selection
        for _, placeholder in _placeholders(template, only)
        for expression in placeholder.expressions
        for selection in expression.selections
    ]


def mentions(template: Model | Json, name: str) -> bool:
    """Whether a template that has not been rendered uses this variable."""
    return any(selection[0] == name for selection in selections_of(template))


def _check_steps(expression: Expression, steps: Set[str]) -> None:
    for selection in expression.selections:
        match selection:
            case ("steps", name, *_) if name not in steps:
                raise Invalid(f"no earlier step is named {name}{suggestion(str(name), sorted(steps))}")


def condition_in(template: str) -> Placeholder:
    """The expression of a condition. Raises Invalid for a string that can never be true or false."""
    placeholder = sole_placeholder(scan(template))
    if placeholder is None:
        raise Invalid('a condition is one whole ${...}, such as ${inputs.plan == "pro"}')
    return placeholder


def _secrets_in(template: Model | Json) -> Iterator[SecretRef | ComputedSecret]:
    """In every string that can be read as a template. What is wrong with the others is for `check`."""
    for site in sites_of(template):
        with suppress(Invalid):
            for part in scan(site.text):
                yield from part.secrets if isinstance(part, Placeholder) else ()


def secrets_named(template: Json) -> set[SecretRef]:
    """Outright. One that is computed is known once its call is rendered."""
    return {secret for secret in _secrets_in(template) if isinstance(secret, SecretRef)}


def may_read_secret(template: Model | Json, name: str, key: str) -> bool:
    return any(
        all(
            isinstance(part, Expression) or part == wanted
            for part, wanted in ((each.name, name), (each.key, key))
        )
        for each in _secrets_in(template)
    )


class Templates:
    """One for each process. Every method raises Invalid, with the path of the field at fault."""

    def __init__(self, evaluator: Evaluator | None = None) -> None:
        self._evaluator = evaluator or Evaluator()

    async def close(self) -> None:
        await self._evaluator.close()

    async def value(self, template: Json, scope: Scope) -> Json:
        """Plain data, or UNKNOWN if any part of it needs something unknown."""
        return await self._plain(template, Render.VALUE, scope)

    async def unstored(self, template: Json, scope: Scope) -> Json:
        """As `value`, for a result that is only looked at or sent on. Its numbers may be of any size."""
        return await self._plain(template, Render.VALUE, scope, is_stored=False)

    async def text(self, template: str, scope: Scope) -> Json:
        """Text, or UNKNOWN."""
        return await self._plain(template, Render.TEXT, scope)

    async def path(self, template: str, scope: Scope) -> Json:
        """Text in which each result is percent-encoded, or UNKNOWN."""
        return await self._plain(template, Render.PATH, scope)

    async def condition(self, template: str | bool, scope: Scope) -> Json:
        """True, False or UNKNOWN."""
        if isinstance(template, bool):
            return template
        placeholder = condition_in(template)
        result = await self.value(placeholder.written, scope)
        if result is not UNKNOWN and not isinstance(result, bool):
            raise placeholder.problem(f"a condition must be true or false, and this is {kind_of(result)}")
        return result

    async def render(self, model: M, scope: Scope) -> M:
        """The sealed model: evaluated by its marks, with holes for secrets and for what is unknown."""
        return (await self.render_with_size(model, scope))[0]

    async def render_with_size(self, model: M, scope: Scope) -> tuple[M, int]:
        rendering = Rendering(self._evaluator, scope, Allowance(MAX_RECEIPT_BYTES), sealing=True)
        return await rendering.of(model, None), rendering.allowance.spent

    async def completed(self, revealed: M, scope: Scope) -> M:
        return await Completion(self._evaluator, scope).of(revealed)

    async def check(self, template: Model | Json, names: Set[str], steps: Set[str]) -> None:
        """Find what is wrong whatever the data: syntax, unknown names and steps, misplaced functions."""
        for condition, path in conditions(template):
            with at(*path):
                condition_in(condition)
        for site, placeholder in _placeholders(template):
            is_answer = site.render is Render.ANSWER
            visible = {*names, *(ANSWER_NAMES if is_answer else ()), *site.sees}
            # What is evaluated later has no mark for a path, so it goes by its name.
            render = Render.PATH if is_answer and site.path[-1:] == ("path",) else site.render
            with at(*site.path):
                check_placement(placeholder, render, isinstance(template, Model) and not is_answer)
            for expression in placeholder.expressions:
                try:
                    await self._evaluator.check(expression, visible)
                    _check_steps(expression, steps)
                except Invalid as error:
                    raise placeholder.problem(error.reason).under(*site.path) from None

    async def capture(self, template: Model | Json, scope: Scope) -> JsonObject:
        """The part of the scope that a sealed model, or a plain template, will need later."""
        if not isinstance(template, Model):
            return narrow(scope, selections_of(template))
        late = [each for expression in late_expressions(template) for each in expression.selections]
        return narrow(scope, [*selections_of(template, Render.ANSWER), *late])

    async def capture_all(self, model: Model, scope: Scope) -> JsonObject:
        """The part of the scope that it takes to render the model, and to judge its answer, later."""
        return narrow(scope, selections_of(model))

    async def _plain(self, template: Json, render: Render, scope: Scope, is_stored: bool = True) -> Json:
        rendering = Rendering(self._evaluator, scope, Allowance(MAX_RESPONSE_BYTES, is_stored), sealing=False)
        result = await rendering.of(template, render)
        return UNKNOWN if rendering.met_unknown else result
