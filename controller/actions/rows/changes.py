"""The calls that `ensure.rows` makes. Each is one transaction, and safe to repeat."""

from controller.actions.protocol import Attempt, Context, Effect
from controller.actions.rows.members import key_of, member_of
from controller.actions.rows.table import Table
from controller.actions.sql.access import (
    deadline_of,
    outcome_of,
    secrets_among,
    session_for,
    without_fragments,
)
from controller.api.problems import Invalid
from controller.api.receipt import Protection
from controller.api.sql import RowsChange
from controller.api.status import Guard
from controller.connections.sql import DatabaseError
from controller.connections.sql.errors import Fault
from controller.connections.sql.session import READ_COMMITTED
from controller.engine.outcomes import Done, NotYet, Outcome


class _RowsEffect(Effect[RowsChange]):
    model = RowsChange
    connection_types = ("sql",)

    def guard(self, call: RowsChange, context: Context) -> Protection:
        return Protection(guard=Guard.METHOD)


class WriteRows(_RowsEffect):
    async def send(self, call: RowsChange, attempt: Attempt, context: Context) -> Outcome:
        try:
            async with session_for(call, context, deadline_of(context, attempt)) as session:
                # The read that checks a write must see a row that another writer committed in the meantime.
                await session.begin(isolation=READ_COMMITTED)
                await session.act_as(call.role)
                outcome = await _write(await Table.open(session, call), call)
                await (session.commit() if isinstance(outcome, Done) else session.rollback())
                return outcome
        except (DatabaseError, Invalid) as failure:
            failure.args = (without_fragments(str(failure), secrets_among(call.values, context)),)
            return outcome_of(failure, context)


async def _write(table: Table, call: RowsChange) -> Done | NotYet:
    rows = {member_of(row, call.key): row for row in call.values}
    before = await table.read(call.values)
    # In one order, so that two writers of the same rows do not deadlock.
    for member in sorted(rows):
        found = before.get(member)
        if found is None:
            is_current = member not in call.versions
        elif not found.differing or member not in call.versions:
            is_current = True  # nothing to write, or it appeared since and the next look will judge it
        else:
            is_current = await table.update(rows[member], list(found.differing), call.versions[member])
        if not is_current:
            return NotYet(
                f"the row {member} was changed by someone else after it was read; it will be read again"
            )

    await table.upsert([row for member, row in rows.items() if member not in before])
    after = await table.read(call.values)
    if absent := [member for member in rows if member not in after]:
        raise DatabaseError(
            Fault.REJECTED,
            f"the row {absent[0]} is not there after it was written: it clashes with another row on another"
            " unique index, or a trigger or policy hides it",
        )
    return Done({"result": [found.row for found in after.values()]})


class DeleteRows(_RowsEffect):
    async def send(self, call: RowsChange, attempt: Attempt, context: Context) -> Outcome:
        keys = [key_of(member, call.key) for member in attempt.members]
        is_table_open = False
        try:
            async with session_for(call, context, deadline_of(context, attempt)) as session:
                await session.begin()
                await session.act_as(call.role)
                table = await Table.open(session, call)
                is_table_open = True
                await table.delete(keys)
                await session.commit()
        except (DatabaseError, Invalid) as failure:
            is_gone = isinstance(failure, DatabaseError) and failure.fault in (
                Fault.NO_TABLE,
                Fault.NO_DATABASE,
            )
            if is_table_open or not is_gone:
                return outcome_of(failure, context)
        return Done()
