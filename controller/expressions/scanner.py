"""Splits a template string into its text and its `${...}` parts."""

import re
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from controller.api.limits import KIB
from controller.api.problems import Invalid
from controller.expressions.forms import ComputedSecret, Encoded, Form, arguments_of, read_form, within
from controller.expressions.holes import SecretRef
from controller.expressions.syntax import Expression
from controller.expressions.tokens import Token, tokenize

MAX_EXPRESSION_LENGTH = 8 * KIB
ESCAPE_HINT = "for a literal ${ write $${"

_LONGEST_CACHED = 2 * KIB
_LONGEST_QUOTE = 120
_OPENING = re.compile(r"\$?\$\{")


@dataclass(frozen=True)
class Placeholder:
    """One `${...}`."""

    written: str
    content: Form
    wrapper: Literal["ident", "literal"] | None = None

    @cached_property
    def expressions(self) -> list[Expression]:
        return [form for form in within(self.content) if isinstance(form, Expression)]

    @cached_property
    def secrets(self) -> list[SecretRef | ComputedSecret]:
        return [form for form in within(self.content) if isinstance(form, SecretRef | ComputedSecret)]

    @cached_property
    def encoding(self) -> str | None:
        """The outermost, as a kind of hole."""
        return self.content.kind if isinstance(self.content, Encoded) else None

    def mentions(self, names: Set[str]) -> bool:
        return any(not names.isdisjoint(expression.roots) for expression in self.expressions)

    def problem(self, reason: str) -> Invalid:
        return problem_in(self.written, reason)


Part = str | Placeholder


def problem_in(written: str, reason: str) -> Invalid:
    quote = " ".join(written.split())
    if len(quote) > _LONGEST_QUOTE:
        quote = quote[:_LONGEST_QUOTE] + "..."
    return Invalid(f"{quote}: {reason}")


def _tokens_to_closing_brace(template: str, start: int) -> list[Token]:
    """The tokens of the `${` at `start`, the last being its `}`."""
    stop = start + MAX_EXPRESSION_LENGTH
    tokens: list[Token] = []
    depth = 1
    for token in tokenize(template, start + 2, stop):
        if token.kind == "stray":
            reason = "a string is never closed" if token.text in "\"'" else f"unexpected {token.text!r}"
            raise problem_in(template[start : token.end], f"{reason}; {ESCAPE_HINT}")
        tokens.append(token)
        depth += (token.text == "{") - (token.text == "}")
        if depth == 0:
            return tokens
    limit = f" within {MAX_EXPRESSION_LENGTH} characters" if stop < len(template) else ""
    raise problem_in(template[start:stop], f"no closing }}{limit}; {ESCAPE_HINT}")


def _placeholder(template: str, written: str, tokens: list[Token]) -> Placeholder:
    wrapper: Literal["ident", "literal"] | None = None
    if (arguments := arguments_of(tokens, "ident")) is not None:
        wrapper, tokens = "ident", arguments
    elif (arguments := arguments_of(tokens, "literal")) is not None:
        wrapper, tokens = "literal", arguments
    if not tokens:
        raise Invalid(f"the expression is empty; {ESCAPE_HINT}")
    placeholder = Placeholder(written, read_form(template, tokens), wrapper)
    if wrapper == "ident" and placeholder.secrets:
        raise Invalid("in SQL text, a secret stands directly inside literal()")
    return placeholder


def _scan(template: str) -> tuple[Part, ...]:
    parts: list[Part] = []
    position = 0
    while opening := _OPENING.search(template, position):
        parts.append(template[position : opening.start()])
        if opening.group() == "$${":
            parts.append("${")
            position = opening.end()
            continue
        *tokens, closing = _tokens_to_closing_brace(template, opening.start())
        position = closing.end
        written = template[opening.start() : position]
        try:
            parts.append(_placeholder(template, written, tokens))
        except Invalid as error:
            raise problem_in(written, error.reason) from None
    parts.append(template[position:])
    return tuple(part for part in parts if part)


_scan_cached = lru_cache(maxsize=4096)(_scan)


def scan(template: str) -> tuple[Part, ...]:
    if "${" not in template:
        return (template,)
    return _scan_cached(template) if len(template) <= _LONGEST_CACHED else _scan(template)
