"""The calls that `ensure.sql` makes. They need no ledger, since the thing itself can be looked at."""

from collections.abc import Sequence
from decimal import Decimal

from controller.actions.protocol import Attempt, Context, Effect
from controller.actions.sql.access import (
    Failure,
    deadline_of,
    outcome_of,
    reading,
    session_for,
    unavailable,
)
from controller.actions.sql.checks import Script, query_of
from controller.actions.sql.running import (
    Runner,
    checked_scripts,
    commands_in,
    may_stop_halfway,
    run_hiding_secrets,
    scripts_of,
)
from controller.actions.sql.showing import shown
from controller.api.base import Json, JsonObject
from controller.api.problems import Invalid
from controller.api.receipt import Protection
from controller.api.sql import SqlChange, Statement
from controller.api.status import Guard
from controller.connections.sql import DatabaseError
from controller.connections.sql.errors import Fault
from controller.connections.sql.session import Session
from controller.engine.outcomes import Absent, Done, Finding, Outcome, Refused

_ALREADY_GONE = (Fault.NO_DATABASE, Fault.NO_TABLE, Fault.NO_OBJECT)


async def rows_found(session: Session, query: Statement, field: str, context: Context) -> list[JsonObject]:
    """No rows also for the lone false, 0 or NULL that EXISTS, count and to_regclass give."""
    script = query_of(query, session.syntax, (field,))
    try:
        result = await run_hiding_secrets(session, script.commands[0], script.params, context)
    except DatabaseError as error:
        error.args = (f"{field}: {error}",)
        raise
    if len(result.rows) == len(result.columns) == 1:
        value = result.rows[0][0]
        if value is None or (isinstance(value, int | float | Decimal) and not value):
            return []
    return result.as_json()


def is_one_transaction(call_wants_one: bool, scripts: Sequence[Script]) -> bool:
    """MySQL commits around every statement that defines or grants something."""
    return call_wants_one and all(
        command.syntax.family != "mysql" or command.is_plain or command.only_prepares_session
        for command in commands_in(scripts)
    )


async def _apply(session: Session, call: SqlChange, runner: Runner) -> list[JsonObject]:
    scripts = scripts_of(call, session.syntax)
    if is_one_transaction(call.transaction, scripts):
        await session.begin(commands_in(scripts))
    await session.act_as(call.role)
    rows = await runner.run(session, scripts)
    if session.in_own_transaction:
        await session.restore()
        await session.commit()
    return rows


async def _look(call: SqlChange, attempt: Attempt, context: Context) -> list[JsonObject]:
    assert call.exists is not None
    async with reading(call, context, attempt) as session:
        return await rows_found(session, call.exists, "exists", context)


class _Change(Effect[SqlChange]):
    model = SqlChange
    connection_types = ("sql",)

    def shown(self, call: SqlChange, context: Context) -> Json:
        return shown(call, context)

    async def send(self, call: SqlChange, attempt: Attempt, context: Context) -> Outcome:
        runner = Runner(context)
        try:
            async with session_for(call, context, deadline_of(context, attempt)) as session:
                return Done({"result": await _apply(session, call, runner)})
        except (DatabaseError, Invalid) as failure:
            return self._outcome_of(failure, runner, context)

    async def find(self, call: SqlChange, attempt: Attempt, context: Context) -> Finding:
        try:
            rows = await _look(call, attempt, context)
        except (DatabaseError, Invalid) as failure:
            return unavailable(failure, context)
        return Done({"result": rows}) if rows else Absent("exists finds nothing")

    def _outcome_of(self, failure: Failure, runner: Runner, context: Context) -> Outcome:
        return runner.outcome_of(failure)


class CreateFirstPart(_Change):
    def guard(self, call: SqlChange, context: Context) -> Protection:
        scripts = checked_scripts(call, context)
        acting = [command for command in commands_in(scripts) if not command.only_prepares_session]
        # Finding the thing proves the part finished only if it is all or nothing.
        if is_one_transaction(call.transaction, scripts) or (
            len(acting) == 1 and not may_stop_halfway(acting[0])
        ):
            return Protection(guard=Guard.LOOKUP, can_look=True)
        return Protection(guard=Guard.NONE)


class CreateLaterPart(_Change):
    def guard(self, call: SqlChange, context: Context) -> Protection:
        return Protection(guard=Guard.NONE)


class Update(_Change):
    def guard(self, call: SqlChange, context: Context) -> Protection:
        return Protection(guard=Guard.METHOD)

    def _outcome_of(self, failure: Failure, runner: Runner, context: Context) -> Outcome:
        return outcome_of(failure, context)  # it is safe to repeat, so half of it leaves no doubt


class Delete(Update):
    async def send(self, call: SqlChange, attempt: Attempt, context: Context) -> Outcome:
        try:
            is_there = bool(await _look(call, attempt, context))
        except (DatabaseError, Invalid) as failure:
            went_with_its_database = isinstance(failure, DatabaseError) and failure.fault is Fault.NO_DATABASE
            return Done() if went_with_its_database else outcome_of(failure, context)
        if not is_there and not self._can_be_half_done(call, context):
            return Done()
        try:
            async with session_for(call, context, deadline_of(context, attempt)) as session:
                await _apply(session, call, Runner(context, tolerated=_ALREADY_GONE))
            is_there = bool(await _look(call, attempt, context))
        except (DatabaseError, Invalid) as failure:
            return outcome_of(failure, context)
        return Refused("`delete` ran, but `exists` still finds the thing") if is_there else Done()

    def _can_be_half_done(self, call: SqlChange, context: Context) -> bool:
        """An earlier attempt may have removed what `exists` sees, and stopped before the rest."""
        scripts = checked_scripts(call, context)
        return len(commands_in(scripts)) > 1 and not is_one_transaction(call.transaction, scripts)
