"""Applies one file: in a transaction with its row if it can, else statement by statement."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

from controller.actions.migrations.files import File
from controller.actions.migrations.history import Entry, History, Overtaken, State
from controller.actions.migrations.recording import Recorder
from controller.actions.migrations.statements import Statements, only_prepares, opening_of
from controller.actions.protocol import Context
from controller.actions.sql.access import deadline_of, session_for
from controller.actions.sql.running import may_have_left_something, run_hiding_secrets
from controller.api.migrations import MigrationsResource
from controller.api.problems import Invalid
from controller.connections.sql import DatabaseError, open_session
from controller.connections.sql.errors import Fault, Trace
from controller.connections.sql.quoting import storable
from controller.connections.sql.script import Command
from controller.connections.sql.session import Session

# What follows the server's words is advice for `once.sql`.
_ADVICE = re.compile(r"(?<=\(SQLSTATE \w{5}\))\. .*")
_HOLD_STILL = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"


@dataclass
class Application:
    spec: MigrationsResource
    context: Context
    history: History
    recorder: Recorder
    file: File
    statements: Statements
    done: int  # how many of them have taken effect
    show: Callable[[str], None]

    async def run(self) -> None:
        """Raises DatabaseError or Invalid. Any doubt that it leaves is in the history by then."""
        commands = None if self.done else self.statements.as_one_transaction
        if commands is None or not await self._in_one_transaction(commands):
            await self._one_by_one()

    @asynccontextmanager
    async def _session(self) -> AsyncIterator[Session]:
        async with session_for(self.spec, self.context, deadline_of(self.context)) as session:
            session.lift_deadline()
            yield session

    async def _send(self, session: Session, command: Command, number: int, total: int) -> None:
        self.show(f"statement {number} of {total}, {opening_of(command)}")
        try:
            await run_hiding_secrets(session, command, {}, self.context)
        except DatabaseError as error:
            error.args = (f"{opening_of(command)}: {_ADVICE.sub('', str(error))}",)
            raise

    async def _in_one_transaction(self, commands: Sequence[Command]) -> bool:
        """False if that cannot be, and nothing has been done."""
        entries = list(self.history.entries)
        try:
            async with self._session() as session:
                if await session.tables_that_could_keep_a_trace(commands):
                    return False
                await session.begin(commands)
                async with self._lock(session):
                    await session.act_as(self.spec.role)
                    await self.history.append(session, Entry.applied(self.file))
                    for number, command in enumerate(commands, 1):
                        if not (number == 1 and command.sets_isolation):
                            await self._send(session, command, number, len(commands))
                    await session.restore()
                    await session.commit()
        except DatabaseError as error:
            self.history.entries = entries
            if error.trace is Trace.SOME:
                note = f"it failed, and wrote to a table that cannot roll back: {self._storable(error)}"
                await self._mark(len(self.statements.commands), note)
            elif error.fault is Fault.NOT_IN_TRANSACTION:
                return False
            raise
        return True

    @asynccontextmanager
    async def _lock(self, session: Session) -> AsyncIterator[None]:
        """Let go at once, since a server notices a closed connection later than the next file begins."""
        async with AsyncExitStack() as held:
            ends_by_itself = session.in_own_transaction and session.syntax.family == "postgresql"
            holder = session
            if not ends_by_itself and await session.is_behind_pooler():
                connection, deadline = self.context.required_connection, deadline_of(self.context)
                opening = open_session(connection, self.spec.database, deadline, is_companion=True)
                holder = await held.enter_async_context(opening)
                await holder.send(_HOLD_STILL)
            if not await holder.hold_lock(self.spec.table):
                raise Overtaken
            yield
            if not ends_by_itself:
                with suppress(DatabaseError):
                    await (holder.release_lock(self.spec.table) if holder is session else holder.rollback())

    async def _one_by_one(self) -> None:
        commands, replayed = self.statements.commands, self.statements.session_after(self.done)
        assert replayed is not None
        async with self._session() as session:
            if await session.is_behind_pooler():
                self._check_needs_no_session()
            async with self._lock(session):
                await session.act_as(self.spec.role)
                for command in replayed:
                    await self._send(session, command, self.done, len(commands))
                await self._send_the_rest(session)
                await self.recorder.append(Entry.applied(self.file))

    def _check_needs_no_session(self) -> None:
        lasting = (each for each in self.statements.commands if each.words[1:2] != ["LOCAL"])
        setting = next(filter(only_prepares, lasting), None)
        if setting or self.spec.role:
            what = opening_of(setting) if setting else "`role`"
            raise Invalid(
                f"it runs outside a transaction, where behind a pooler {what} could reach other clients and"
                " miss this file; use a Connection to the server itself"
            )

    async def _send_the_rest(self, session: Session) -> None:
        commands, can_roll_back = self.statements.commands, True
        for number, command in enumerate(commands[self.done :], self.done + 1):
            was_open = session.server_is_in_transaction
            may_commit = _may_commit(command, was_open) or (was_open and not can_roll_back)
            await self._mark(number if may_commit else None, "it was sent, and no answer was recorded")
            try:
                await self._send(session, command, number, len(commands))
            except DatabaseError as error:
                is_in_doubt = may_commit and await _leaves_doubt(session, command, error, was_open)
                note = f"it failed, and may have left a part behind: {self._storable(error)}"
                await self._mark(number if is_in_doubt else None, note)
                raise
            if not session.server_is_in_transaction:
                self.done = number if may_commit else self.done
            elif not was_open:
                can_roll_back = not await session.tables_that_could_keep_a_trace(commands)
        if session.server_is_in_transaction:
            raise DatabaseError(Fault.REJECTED, "its last transaction has no COMMIT, so it was rolled back")

    async def _mark(self, sent: int | None, news: str) -> None:
        """Record how many statements are done, and up to which one they may be."""
        last, checksums = self.history.unfinished, self.statements.checksums
        if sent is None and (last is None or (last.sent is None and last.done == self.done)):
            return
        entry = replace(Entry.applied(self.file), state=State.UNFINISHED, checksum=checksums[self.done])
        if sent is not None:
            entry = replace(entry, sent=sent, sent_checksum=checksums[sent], note=self._note(sent, news))
        await self.recorder.append(replace(entry, done=self.done))

    def _note(self, sent: int, news: str) -> str:
        *earlier, last = self.statements.commands[self.done : sent]
        first = next((command for command in earlier if not only_prepares(command)), None)
        together = f" with all from line {first.line} on" if first else ""
        return f"statement {sent}, {opening_of(last)}{together}: {news}"

    def _storable(self, error: DatabaseError) -> str:
        return storable(self.context.redactor.redact(str(error)).partition("): ")[2])


def _may_commit(command: Command, is_in_transaction: bool) -> bool:
    code = command.unwrapped
    if is_in_transaction:
        return code.controls_transaction if code.syntax.family == "postgresql" else not code.is_plain
    begins = code.controls_transaction and code.verb in ("BEGIN", "START")
    return not (begins or only_prepares(command))


async def _leaves_doubt(session: Session, command: Command, error: DatabaseError, was_open: bool) -> bool:
    if error.is_unanswered or (was_open and command.syntax.family == "mysql"):
        return True  # MySQL commits what is open before it tries a statement
    try:
        if await session.take_back() is not Trace.NONE:
            return True
        code = command.unwrapped
        is_unsafe = bool(await session.tables_that_cannot_roll_back([code]))
    except DatabaseError:
        return True
    return may_have_left_something(code, error, is_unsafe)
