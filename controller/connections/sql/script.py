"""Splits a script into statements, and says what kind of statement each one is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile

from controller.api.problems import Invalid
from controller.connections.sql.client_syntax import Batch, batches_of, not_run
from controller.connections.sql.lexer import HOLE, Kind, Syntax, Token, tokens_of
from controller.expressions.sealed import Ident, Literal, sql_parts

Hole = Ident | Literal

_ROUTINES = {"FUNCTION", "PROCEDURE", "TRIGGER", "EVENT"}
_QUERIES = {"SELECT", "WITH", "VALUES", "TABLE", "SHOW", "PRAGMA", "("}
_WRITES = {"INSERT", "UPDATE", "DELETE", "REPLACE", "MERGE"}
_LASTING_SETTINGS = {"PASSWORD", "DEFAULT", "STATEMENT", "GLOBAL", "PERSIST", "PERSIST_ONLY"}
_CLIENT_VERBS = {
    "mysql": {"SOURCE", "SYSTEM", "CONNECT", "CHARSET", "TEE", "NOTEE", "PAGER", "WARNINGS", "EXIT", "QUIT"},
    "sqlite": {"."},
}
_BEGINNINGS = (["BEGIN"], ["BEGIN", "WORK"], ["BEGIN", "TRANSACTION"], ["START", "TRANSACTION"])
_ENDINGS = [[verb, *more] for verb in ("COMMIT", "END") for more in ([], ["WORK"], ["TRANSACTION"])]
# No server has version 999999: that comment is for the client.
_CONDITIONAL_CODE = re.compile(r"/\*M?!(?:999999.*|\d*(.*))\*/", re.DOTALL)


@dataclass(frozen=True)
class Command:
    """One statement, with its ident() and literal() values still apart from its text."""

    tokens: Sequence[Token]
    holes: Sequence[Hole]
    syntax: Syntax
    line: int = 1
    copy_data: str | None = None  # for COPY FROM stdin
    is_verbatim: bool = False  # from a file, where `:name` is no parameter

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)

    @cached_property
    def words(self) -> list[str]:
        return [token.word for token in self.tokens if token.is_code]

    @property
    def verb(self) -> str:
        return self.words[0]

    def starts_with(self, *words: str) -> bool:
        return tuple(self.words[: len(words)]) == words

    def under(self, syntax: Syntax) -> "Command":
        """As the server reads it after an earlier statement changed its escaping mode."""
        if syntax == self.syntax:
            return self
        return replace(self, tokens=list(tokens_of(self.text, syntax)), syntax=syntax)

    @cached_property
    def unwrapped(self) -> "Command":
        """With the code in MySQL's /*! ... */ brought out, to tell what kind of statement it is."""
        if all(token.kind is not Kind.CONDITIONAL for token in self.tokens):
            return self
        text = "".join(
            _CONDITIONAL_CODE.sub(r" \1 ", token.text) if token.kind is Kind.CONDITIONAL else token.text
            for token in self.tokens
        )
        try:
            bare = replace(self, tokens=list(tokens_of(text, self.syntax)))
        except Invalid:
            return self
        return bare if bare.words else self

    def with_holes(self) -> Iterator[tuple[Token, Hole | None]]:
        """Each token of code, with its value if it is a hole."""
        holes = iter(self.holes)
        for token in self.tokens:
            inside = list(islice(holes, token.text.count(HOLE)))
            if token.is_code:
                yield token, inside[0] if token.kind is Kind.HOLE else None

    @property
    def is_query(self) -> bool:
        return self.verb in _QUERIES

    @property
    def is_write(self) -> bool:
        return self.verb in _WRITES

    @property
    def is_plain(self) -> bool:
        """Reads or writes rows, which no server follows with a commit of its own."""
        return self.is_query or self.is_write

    @property
    def has_blocks(self) -> bool:
        return _has_blocks(self.words[:14])

    @property
    def controls_transaction(self) -> bool:
        if self.verb == "ROLLBACK":
            return "TO" not in self.words[1:3]
        if self.verb == "BEGIN":
            return not self.starts_with("BEGIN", "NOT", "ATOMIC")
        return self.verb in ("COMMIT", "END", "ABORT", "XA") or (
            self.verb in ("START", "PREPARE") and self.words[1:2] == ["TRANSACTION"]
        )

    @property
    def may_commit_what_is_open(self) -> bool:
        """Inside a transaction, and also where another follows at once, as after COMMIT AND CHAIN."""
        if self.verb in ("ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE") or self.is_plain:
            return False
        if self.syntax.family == "mysql":
            return not self.only_prepares_session or "AUTOCOMMIT" in self.text.upper()
        return self.controls_transaction and self.verb not in ("BEGIN", "START")

    @property
    def sets_isolation(self) -> bool:
        return self.starts_with("SET", "TRANSACTION", "ISOLATION", "LEVEL") and all(self.words)

    @property
    def only_prepares_session(self) -> bool:
        if self.verb == "SET":
            return not _LASTING_SETTINGS.intersection(self.words[1:4]) or self.words[2:3] in (["="], ["TO"])
        if self.verb == "PRAGMA":
            return "FOREIGN_KEYS" in self.words
        return self.verb in ("USE", "PREPARE") and not self.controls_transaction

    @property
    def needs_idle_database(self) -> bool:
        """PostgreSQL drops, renames and copies a database only if no one is connected to it."""
        return self.verb in ("DROP", "ALTER", "CREATE") and self.words[1:2] == ["DATABASE"]


def commands_of(sql: str, syntax: Syntax) -> list[Command]:
    """The statements in sealed or revealed SQL text."""
    parts = sql_parts(sql)
    if any(isinstance(part, str) and HOLE in part for part in parts):
        raise Invalid("SQL cannot hold a NUL character")
    text = "".join(part if isinstance(part, str) else HOLE for part in parts)
    return _commands(text, (part for part in parts if not isinstance(part, str)), syntax, is_verbatim=False)


def commands_in_file(text: str, syntax: Syntax) -> list[Command]:
    """The statements in text that is no template."""
    if HOLE in text:
        raise Invalid("holds a NUL character; save it as UTF-8")
    return _commands(text, iter(()), syntax, is_verbatim=True)


def without_outer_transaction(commands: Sequence[Command]) -> list[Command | None]:
    """None in place of a BEGIN and a COMMIT that are the only ones, and enclose all but some SETs."""
    marks = [index for index, command in enumerate(commands) if command.controls_transaction]
    kept: list[Command | None] = list(commands)
    if len(marks) != 2:
        return kept
    begin, commit = (commands[index] for index in marks)
    opening = list(takewhile(lambda word: word != "ISOLATION", begin.words))
    isolation = begin.words[len(opening) :]
    is_enclosed = all(
        each.only_prepares_session for each in [*commands[: marks[0]], *commands[marks[1] + 1 :]]
    )
    if not is_enclosed or opening not in _BEGINNINGS or commit.words not in _ENDINGS:
        return kept
    if isolation and (marks[0] or not all(isolation)):
        return kept
    setting = list(tokens_of(" ".join(["SET TRANSACTION", *isolation]), begin.syntax))
    kept[marks[0]], kept[marks[1]] = replace(begin, tokens=setting) if isolation else None, None
    return kept


def _commands(text: str, holes: Iterator[Hole], syntax: Syntax, is_verbatim: bool) -> list[Command]:
    commands = []
    for batch in batches_of(text.removeprefix("\ufeff"), syntax, was_template=not is_verbatim):
        line = batch.line
        for tokens in _split(batch):
            own = list(islice(holes, sum(token.text.count(HOLE) for token in tokens)))
            lead = sum(token.text.count("\n") for token in takewhile(lambda each: not each.is_code, tokens))
            command = Command(tokens, own, syntax, line + lead, is_verbatim=is_verbatim)
            line += command.text.count("\n")
            if command.words:
                _check_is_for_the_server(command)
                commands.append(command)
            elif own:
                raise Invalid("ident() and literal() cannot stand inside a comment")
        if batch.copy_data is not None:
            commands[-1] = replace(commands[-1], copy_data=batch.copy_data)
    return commands


def _check_is_for_the_server(command: Command) -> None:
    if command.verb in _CLIENT_VERBS.get(command.syntax.family, ()):
        name = "".join(command.words[:2]) if command.verb == "." else command.verb
        raise not_run(name.lower(), command.line)
    if command.verb == "COPY" and "STDOUT" in command.words:
        raise Invalid(f"line {command.line}: COPY TO stdout has nowhere to write; use SELECT")


def _split(batch: Batch) -> Iterator[list[Token]]:
    tokens = batch.tokens
    positions = [index for index, token in enumerate(tokens) if token.is_code]
    words = [tokens[index].word for index in positions]
    start = first = 0
    while (last := _end_of_statement(words, first)) is not None:
        if batch.has_own_delimiter and _may_be_compound(words[first : first + 14]):
            break
        yield tokens[start : positions[last]]
        start, first = positions[last] + 1, last + 1
    yield tokens[start:]


def _may_be_compound(opening: list[str]) -> bool:
    """The empty word is a /*! ... */."""
    return _has_blocks(opening) or opening[0] in ("", "CASE", "FOR", "LOOP", "REPEAT", "WHILE")


def _has_blocks(opening: list[str]) -> bool:
    if opening[:1] in (["CREATE"], ["ALTER"]):
        kind = next((word for word in opening if word in _ROUTINES | {"TABLE", "VIEW", "INDEX"}), None)
        return kind in _ROUTINES
    return opening[:3] == ["BEGIN", "NOT", "ATOMIC"] or opening[:1] == ["IF"]


def _end_of_statement(words: list[str], first: int) -> int | None:
    """The first semicolon outside parentheses and outside the blocks of a routine or trigger."""
    has_blocks = _has_blocks(words[first : first + 14])
    parentheses, blocks = 0, list[str]()
    for index in range(first, len(words)):
        word = words[index]
        parentheses += (word == "(") - (word == ")")
        if word == ";" and parentheses <= 0 and not blocks:
            return index
        if has_blocks and parentheses <= 0:
            before = words[index - 1] if index > first else ";"
            _track_blocks(blocks, before, word, words[index + 1] if index + 1 < len(words) else ";")
    return None


def _track_blocks(blocks: list[str], before: str, word: str, after: str) -> None:
    innermost = blocks[-1] if blocks else None
    if before in (".", "@", "END") and word != "END":
        return
    if word in ("BEGIN", "CASE"):
        blocks.append(word)
    elif word == "IF" and (before in (";", "ROW") or (before in ("THEN", "ELSE") and innermost == "IF")):
        # Inside BEGIN ... END an IF need not be counted.
        if innermost in (None, "IF"):
            blocks.append(word)
    elif word == "END" and after not in ("LOOP", "WHILE", "REPEAT", "FOR") and before != ".":
        # An END that follows no statement or expression is a column's name.
        if after == "IF":
            closes = innermost == "IF"
        elif innermost == "CASE":
            closes = before not in ("SELECT", "SET", "WHERE", "AND", "OR", "BY", ",", "=")
        else:
            closes = innermost == "BEGIN" and before in (";", "BEGIN", "ATOMIC")
        if closes:
            blocks.pop()
