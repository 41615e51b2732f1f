"""`once.sql`: the statements and a ledger row commit together or not at all."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from controller.actions.protocol import Attempt, Context, Effect
from controller.actions.sql.access import (
    checked_address,
    deadline_of,
    outcome_of,
    session_for,
    unavailable,
)
from controller.actions.sql.checks import ANY_SYNTAX, under_any
from controller.actions.sql.ledger import PRUNE_BATCH, Entry, LedgerTable, life_of
from controller.actions.sql.running import Runner, checked_scripts, commands_in, scripts_of
from controller.actions.sql.showing import shown
from controller.api.base import Json
from controller.api.problems import Invalid
from controller.api.receipt import CapturedOutputs, Protection
from controller.api.sql import SqlCall
from controller.api.status import Guard
from controller.connections.sql import DatabaseError
from controller.connections.sql.errors import NEEDS_NO_TRANSACTION, Fault
from controller.connections.sql.session import Session
from controller.engine.outcomes import Absent, Clash, Done, Finding, NotYet, Outcome, Refused, Unknown

PRUNE_EVERY = 60.0
_PRUNE_SHARE_OF_TIMEOUT = 0.1
_NO_LEDGER = (Fault.NO_TABLE, Fault.NO_DATABASE)

log = logging.getLogger(__name__)


class OnceSql(Effect[SqlCall]):
    model = SqlCall
    connection_types = ("sql",)

    def check(self, call: SqlCall) -> None:
        under_any(ANY_SYNTAX, lambda syntax: scripts_of(call, syntax))
        for index, statement in enumerate(call.statements):
            if statement.expect_rows is not None and not call.transaction:
                raise Invalid("needs a transaction to roll back", ("statements", index, "expectRows"))

    def shown(self, call: SqlCall, context: Context) -> Json:
        return shown(call, context)

    def guard(self, call: SqlCall, context: Context) -> Protection:
        checked_scripts(call, context)
        if not call.transaction:
            return Protection(guard=Guard.NONE)
        return Protection(
            guard=Guard.LEDGER, window=life_of(context.retention), detail=_ledger_of(call, context).quoted
        )

    async def send(self, call: SqlCall, attempt: Attempt, context: Context) -> Outcome:
        if call.transaction:
            return await _LedgeredCall(call, attempt, context).send()
        runner = Runner(context)
        try:
            async with session_for(call, context, deadline_of(context, attempt)) as session:
                scripts = scripts_of(call, session.syntax)
                await session.act_as(call.role)
                return Done({"result": await runner.run(session, scripts)})
        except (DatabaseError, Invalid) as failure:
            return runner.outcome_of(failure)

    async def find(self, call: SqlCall, attempt: Attempt, context: Context) -> Finding:
        try:
            entry = await _LedgeredCall(call, attempt, context).read()
        except (DatabaseError, Invalid) as failure:
            return unavailable(failure, context)
        return Done(captured=entry.captured, replayed=True) if entry and entry.state == "done" else Absent()


def _ledger_of(call: SqlCall, context: Context) -> LedgerTable:
    address, settings = (
        checked_address(call, context.required_connection),
        context.required_connection.spec.sql,
    )
    assert settings is not None
    database = call.database or address.database
    if not (database or settings.ledger.schema_):
        raise Invalid(
            "is required for the ledger, because the Connection's URL names no database", ("database",)
        )
    return LedgerTable(settings.ledger, address.family, database)


class _NotClaimed(Exception):
    """The ledger row could not be inserted, so none of the user's statements has run."""

    def __init__(self, error: DatabaseError) -> None:
        self.error = error


class _LedgeredCall:
    def __init__(self, call: SqlCall, attempt: Attempt, context: Context) -> None:
        self._call = call
        self._attempt = attempt
        self._context = context
        self._ledger = _ledger_of(call, context)
        self._deadline = deadline_of(context, attempt)

    async def send(self) -> Outcome:
        await self._prune_if_due()
        outcome = await self._under_new_row(self._run_statements)
        if not isinstance(outcome, Refused) or outcome.final or not self._attempt.in_doubt:
            return outcome
        # An earlier attempt may still be on its way. This row stops it, or else shows that it won.
        message = outcome.message
        return await self._under_new_row(lambda session: self._record_refusal(session, message))

    async def read(self) -> Entry | None:
        async with self._session(read_only=True) as session:
            await session.begin(read_only=True)
            try:
                entry = await self._ledger.read(session, self._attempt.key)
            except DatabaseError as error:
                if error.fault is not Fault.NO_TABLE:
                    raise
                return None
            await session.rollback()
            return entry

    def _session(self, read_only: bool = False) -> AbstractAsyncContextManager[Session]:
        return session_for(self._call, self._context, self._deadline, read_only)

    async def _run_statements(self, session: Session) -> Outcome:
        scripts = scripts_of(self._call, session.syntax)
        commands = commands_in(scripts)
        await session.begin(commands)
        await self._claim(session, Entry(self._attempt.fingerprint, "done", CapturedOutputs()))
        await session.act_as(self._call.role)
        if tables := await session.tables_that_cannot_roll_back(commands):
            raise Invalid(f"a write to {', '.join(tables)} cannot be rolled back. {NEEDS_NO_TRANSACTION}")
        # The row was free, so no earlier attempt committed. But nobody heard what its rollback left.
        if self._attempt.in_doubt and (tables := await session.tables_that_could_keep_a_trace(commands)):
            await session.rollback()
            message = f"an earlier attempt was cut off, and may have written to {', '.join(tables)}"
            return Unknown(f"{message}, which cannot roll back", hopeless=True)
        answer = {"result": await Runner(self._context).run(session, scripts)}
        await session.restore()
        captured = await self._attempt.capture(answer)
        await self._ledger.keep(session, self._attempt.key, captured)
        await session.commit()
        return Done(answer, captured=captured)

    async def _record_refusal(self, session: Session, message: str) -> Outcome:
        await session.begin()
        await self._claim(
            session, Entry(self._attempt.fingerprint, "refused", CapturedOutputs(problem=message))
        )
        await session.commit()
        return Refused(message, final=True)

    async def _claim(self, session: Session, entry: Entry) -> None:
        owner, life = str(self._context.owner), life_of(self._context.retention)
        try:
            await self._ledger.claim(session, self._attempt.key, entry, owner, life)
        except DatabaseError as error:
            raise _NotClaimed(error) from None

    async def _under_new_row(
        self, work: Callable[[Session], Awaitable[Outcome]], may_create: bool = True
    ) -> Outcome:
        try:
            async with self._session() as session:
                return await work(session)
        except (DatabaseError, Invalid) as failure:
            return outcome_of(failure, self._context)
        except _NotClaimed as stopped:
            error = stopped.error

        # From here on the trouble is with the ledger, which never makes the step Failed.
        try:
            if error.fault is Fault.DUPLICATE:
                return self._replay(await self.read())
            if error.fault not in _NO_LEDGER or not may_create:
                return await self._ledger_trouble(error, to_create=False)
            await self._create_ledger()
        except DatabaseError as later:
            return await self._ledger_trouble(later, to_create=error.fault in _NO_LEDGER)
        return await self._under_new_row(work, may_create=False)

    def _replay(self, entry: Entry | None) -> Outcome:
        if entry is None:
            return NotYet("the ledger row was removed while it was being read")
        if entry.state == "refused":
            return Refused(entry.captured.problem or "refused earlier", final=True)
        if entry.fingerprint != self._attempt.fingerprint:
            return Clash(
                f"{self._ledger.quoted} shows that this step ran before with other statements or values"
            )
        return Done(captured=entry.captured, replayed=True)

    async def _create_ledger(self) -> None:
        try:
            async with self._session() as session:
                await self._ledger.create(session)
        except DatabaseError as error:
            if error.fault is not Fault.DUPLICATE:  # another step got there first
                raise

    async def _ledger_trouble(self, error: DatabaseError, to_create: bool) -> NotYet:
        message = f"cannot {'create' if to_create else 'use'} the ledger {self._ledger.quoted}: {error}"
        if error.fault is Fault.DENIED:
            with suppress(DatabaseError):
                async with self._session(read_only=True) as session:
                    grant = await self._ledger.grant_needed(session, to_create)
                message += f". Set the Connection's sql.ledger to another place, or run: {grant}"
        return NotYet(self._context.redactor.redact(message))

    async def _prune_if_due(self) -> None:
        connection = self._context.required_connection
        due: dict[str | None, float] = await connection.client("sql.pruning", lambda: nullcontext({}))
        if time.monotonic() < due.get(self._call.database, 0):
            return
        due[self._call.database] = time.monotonic() + PRUNE_EVERY
        deadline = min(
            self._deadline, time.time() + connection.spec.timeout_seconds * _PRUNE_SHARE_OF_TIMEOUT
        )
        try:
            async with session_for(self._call, self._context, deadline) as session:
                if await self._ledger.prune(session) == PRUNE_BATCH:
                    due[self._call.database] = 0
        except (DatabaseError, Invalid) as failure:
            log.debug("the ledger was not pruned: %s", self._context.redactor.redact(str(failure)))
