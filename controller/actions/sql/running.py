"""Runs a step's statements, and knows at each moment whether any of them has taken effect."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, islice

from controller.actions.protocol import Context
from controller.actions.sql.access import (
    Failure,
    checked_address,
    outcome_of,
    secrets_among,
    without_fragments,
)
from controller.actions.sql.checks import Script, check_stays_in_transaction, script_of, under_any
from controller.api.base import JsonObject
from controller.api.sql import SqlCall
from controller.connections.sql import DatabaseError
from controller.connections.sql.errors import Fault
from controller.connections.sql.lexer import SYNTAXES, Kind, Syntax
from controller.connections.sql.pool import close_idle_connections
from controller.connections.sql.script import Command, without_outer_transaction
from controller.connections.sql.session import Result, Session
from controller.engine.outcomes import NotYet, Refused, Unknown
from controller.expressions.sealed import Literal

_BEFORE_A_PASSWORD = {"PASSWORD", "IDENTIFIED"}
# A single statement meets these before it has done any work.
_AT_THE_START = (Fault.MALFORMED, Fault.DENIED, Fault.NO_TABLE, Fault.NO_OBJECT)
_BEFORE_A_LIST = (Fault.MALFORMED, Fault.DENIED)
_RUN_OTHERS = ("CALL", "DO", "EXECUTE", "BEGIN", "IF")
_ENDS_A_TRANSACTION = re.compile(r"\b(commit|rollback|call)\b", re.IGNORECASE)


def scripts_of(call: SqlCall, syntax: Syntax) -> list[Script]:
    scripts = [script_of(each, syntax, ("statements", index)) for index, each in enumerate(call.statements)]
    if not call.transaction:
        return scripts
    kept = iter(without_outer_transaction(commands_in(scripts)))
    scripts = [
        replace(script, commands=list(filter(None, islice(kept, len(script.commands))))) for script in scripts
    ]
    for index, script in enumerate(scripts):
        check_stays_in_transaction(script, ("statements", index))
    return scripts


def checked_scripts(call: SqlCall, context: Context) -> list[Script]:
    """Before connecting, when the server's escaping mode is not known yet."""
    family = checked_address(call, context.required_connection).family
    return under_any(SYNTAXES[family], lambda syntax: scripts_of(call, syntax))


def commands_in(scripts: Sequence[Script]) -> list[Command]:
    return [command for script in scripts for command in script.commands]


def may_stop_halfway(command: Command) -> bool:
    """Whether, outside a transaction, it can fail and still leave something behind."""
    if command.syntax.family == "mysql":
        is_compound = command.verb in ("CALL", "EXECUTE", "IF") or command.starts_with("BEGIN", "NOT")
        return is_compound or command.starts_with("CREATE", "OR", "REPLACE", "TABLE") or _has_a_list(command)
    if command.verb == "DO":
        return any(_ENDS_A_TRANSACTION.search(token.text) for token in command.tokens)
    return command.verb == "CALL" or "CONCURRENTLY" in command.words


def may_have_left_something(command: Command, error: DatabaseError, is_unsafe: bool) -> bool:
    """For one that failed outside a transaction. `is_unsafe`: it writes to a table that cannot roll back."""
    is_list = command.syntax.family == "mysql" and _has_a_list(command)
    never_began = command.verb not in _RUN_OTHERS and error.fault in (
        _BEFORE_A_LIST if is_list else _AT_THE_START
    )
    return not never_began and (may_stop_halfway(command) or is_unsafe)


def _has_a_list(command: Command) -> bool:
    """MySQL works through a list of tables or accounts, and keeps the part that succeeded."""
    words = command.words
    if command.verb in ("GRANT", "REVOKE"):
        return "," in dropwhile(lambda word: word not in ("TO", "FROM"), words)
    return "," in words and (command.verb == "DROP" or words[1:2] in (["USER"], ["ROLE"]))


async def run_hiding_secrets(
    session: Session, command: Command, params: JsonObject, context: Context
) -> Result:
    try:
        return await session.run(command, params)
    except DatabaseError as error:
        error.args = (without_fragments(str(error), _secrets_in(command, params, context)),)
        raise


def _secrets_in(command: Command, params: JsonObject, context: Context) -> Iterator[str]:
    literals = [hole.value for hole in command.holes if isinstance(hole, Literal)]
    yield from secrets_among([params, literals], context)
    # A password is one wherever it came from.
    is_password = False
    for token, hole in command.with_holes():
        if is_password and (isinstance(hole, Literal) or token.kind in (Kind.STRING, Kind.PARAMETER)):
            is_parameter = token.kind is Kind.PARAMETER
            typed = params.get(token.text[1:]) if is_parameter else token.text[1:-1]
            yield str(hole.value if isinstance(hole, Literal) else typed)
            is_password = False
        is_password |= token.word in _BEFORE_A_PASSWORD


class Runner:
    """For one attempt at one call."""

    def __init__(self, context: Context, tolerated: Sequence[Fault] = ()) -> None:
        self._context = context
        self._tolerated = tolerated
        self.left_something = False

    async def run(self, session: Session, scripts: Sequence[Script]) -> list[JsonObject]:
        """The rows of the last statement that returns any."""
        commands = commands_in(scripts)
        unsafe_tables = (
            [] if session.in_own_transaction else await session.tables_that_cannot_roll_back(commands)
        )
        returned, number = Result(0), 0
        for script in scripts:
            result = Result(0)
            for command in script.commands:
                number += 1
                if number == 1 and command.sets_isolation and session.in_own_transaction:
                    continue  # `begin` has run it
                try:
                    result = await self._run_one(session, command, script.params, bool(unsafe_tables))
                except DatabaseError as error:
                    if len(commands) > 1:
                        error.args = (f"statement {number} ({command.verb}): {error}",)
                    raise
                returned = result if result.columns else returned
            if script.expect_rows not in (None, result.count):
                raise DatabaseError(
                    Fault.REJECTED,
                    f"statement {number} affected {result.count} row(s),"
                    f" and expectRows is {script.expect_rows}",
                )
        if not session.in_own_transaction and session.server_is_in_transaction:
            raise DatabaseError(Fault.REJECTED, "the last transaction has no COMMIT, so it was rolled back")
        return returned.as_json()

    async def _run_one(
        self, session: Session, command: Command, params: JsonObject, is_unsafe: bool
    ) -> Result:
        if command.needs_idle_database and command.syntax.family == "postgresql":
            await close_idle_connections("postgresql")
        commits = not session.in_own_transaction
        ends_one = commits and session.server_is_in_transaction and command.unwrapped.may_commit_what_is_open
        # MySQL commits what is open before it tries a statement.
        self.left_something |= ends_one and command.syntax.family == "mysql"
        try:
            result = await run_hiding_secrets(session, command, params, self._context)
        except DatabaseError as error:
            if commits and error.fault in self._tolerated:
                return Result(0)
            if commits and may_have_left_something(command, error, is_unsafe):
                self.left_something = True
            raise
        if ends_one or (commits and not (command.only_prepares_session or session.server_is_in_transaction)):
            self.left_something = True
        return result

    def outcome_of(self, failure: Failure) -> NotYet | Refused | Unknown:
        outcome = outcome_of(failure, self._context)
        if not self.left_something:
            return outcome
        return Unknown(f"failed after a part of it may have taken effect: {outcome.message}", hopeless=True)
