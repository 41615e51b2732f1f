"""`ensure.sql`: anything in a database that a query can find."""

import re
from collections.abc import Sequence

from controller.actions.protocol import (
    UNTRACKED,
    Change,
    Context,
    Description,
    Difference,
    Observation,
    Present,
    Resource,
    StepView,
    Uncompared,
)
from controller.actions.sql.access import (
    checked_address,
    reading,
    unavailable,
    usable_address,
    without_default_database,
)
from controller.actions.sql.changes import is_one_transaction, rows_found
from controller.actions.sql.checks import (
    ANY_SYNTAX,
    Script,
    check_stays_in_transaction,
    query_of,
    script_of,
    under_any,
)
from controller.actions.sql.values import place_sought, sought, values_in
from controller.api.base import Json, JsonObject
from controller.api.canonical import digest
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.api.sql import SqlChange, SqlResource, Statement
from controller.connections.live import LiveConnection
from controller.connections.sql import DatabaseError
from controller.connections.sql.lexer import SYNTAXES, Syntax
from controller.engine.outcomes import Absent
from controller.expressions.sealed import secret_refs

_SETS_PASSWORD = re.compile(r"\b(PASSWORD|IDENTIFIED)\b", re.IGNORECASE)


class EnsureSql(Resource[SqlResource]):
    connection_types = ("sql",)
    holds_state = True

    def check(self, spec: SqlResource, deletes: bool) -> None:
        under_any(ANY_SYNTAX, lambda syntax: _check_sql(spec, syntax))
        if deletes and not spec.delete:
            raise Invalid("is required, because the step's deletionPolicy deletes", ("delete",))

    def describe(
        self, spec: SqlResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[SqlResource]:
        spec = without_default_database(spec, connection)
        return Description(
            spec,
            identity=[spec.database, _statement(spec, spec.exists).wire()],
            aliases=_aliases(spec),
            addresses=_addresses(spec, connection),
            write_only=[_statement(spec, sql).wire() for sql in spec.update] or None,
            uncompared=_uncompared(spec),
        )

    async def observe(self, spec: SqlResource, ref: JsonObject | None, context: Context) -> Observation:
        try:
            family = checked_address(spec, context.required_connection).family
            under_any(SYNTAXES[family], lambda syntax: _check_sql(spec, syntax))
            async with reading(spec, context) as session:
                rows = await rows_found(session, _statement(spec, spec.exists), "exists", context)
                matches = True
                if rows and spec.matches:
                    matches = bool(
                        await rows_found(session, _statement(spec, spec.matches), "matches", context)
                    )
        except (DatabaseError, Invalid) as failure:
            return unavailable(failure, context)
        if not rows:
            return Absent("exists finds nothing")
        return Present({"result": rows}, diff=() if matches else (Difference("matches", True, False),))

    def create(self, spec: SqlResource, connection: LiveConnection | None) -> Sequence[Change]:
        return _parts(spec, SYNTAXES[checked_address(spec, connection).family] if connection else ANY_SYNTAX)

    def update(self, spec: SqlResource, present: Present, step: StepView = UNTRACKED) -> Change | None:
        if not spec.update:
            return None
        call = _call(spec, spec.update)
        sets_secret = bool(secret_refs(call)) or any(map(_SETS_PASSWORD.search, spec.update))
        return Change("sql.update", call, overwrites_secret=sets_secret)

    def delete(self, spec: SqlResource, ref: JsonObject | None) -> Change:
        return Change("sql.delete", _call(spec, spec.delete, looks=True))


def _aliases(spec: SqlResource) -> Sequence[Json]:
    """SQL can be reworded, and taking that for a rename would drop a live database."""
    same_statements = [
        [field, spec.database, [_statement(spec, sql).wire() for sql in statements]]
        for field, statements in (("create", spec.create), ("delete", spec.delete))
        if statements
    ]
    table, values = sought(_exists(spec))
    return [["sought", spec.database, table, values], *same_statements] if values else same_statements


def _uncompared(spec: SqlResource) -> Uncompared:
    """What a statement does cannot be told, so any update may stand for one. Its values can be told."""
    statements = [[spec.role, _as_meant(spec, spec.create)]]
    return Uncompared(
        only_at_creation=[*statements, *_values(spec, "create")],
        updatable=[*statements, *_values(spec, "update")] if spec.update else (),
        upkeep=_as_meant(spec, [*spec.update, *filter(None, [spec.matches])]),
    )


def _addresses(spec: SqlResource, connection: LiveConnection | None) -> Sequence[Json]:
    if (at := usable_address(spec, connection)) is None:
        return []
    place = place_sought(_exists(spec), spec.database or at.database, at.family)
    return [[at.family, at.host, at.port, place]] if place else []


def _check_sql(spec: SqlResource, syntax: Syntax) -> None:
    query_of(_statement(spec, spec.exists), syntax, ("exists",))
    if spec.matches:
        query_of(_statement(spec, spec.matches), syntax, ("matches",))
    for field in ("create", "update", "delete"):
        _scripts(spec, field, syntax)


def _scripts(spec: SqlResource, field: str, syntax: Syntax) -> list[Script]:
    scripts = []
    for index, sql in enumerate(getattr(spec, field)):
        scripts.append(script := script_of(_statement(spec, sql), syntax, (field, index)))
        if not script.commands:
            raise Invalid("holds no statement", (field, index))
        if spec.transaction:
            check_stays_in_transaction(script, (field, index))
    return scripts


def _statement(spec: SqlResource, sql: str) -> Statement:
    """With only the params that it uses: a deletion must not need the Secret that only `create` reads."""
    if not isinstance(spec.params, dict):
        return Statement(sql=sql, params=spec.params)
    used = set(re.findall(r":(\w+)", sql))
    return Statement(sql=sql, params={name: value for name, value in spec.params.items() if name in used})


def _exists(spec: SqlResource) -> Script:
    return under_any(ANY_SYNTAX, lambda syntax: query_of(_statement(spec, spec.exists), syntax, ("exists",)))


def _values(spec: SqlResource, field: str) -> list[str]:
    scripts = under_any(ANY_SYNTAX, lambda syntax: _scripts(spec, field, syntax))
    return [digest(value) for script in scripts for value in values_in(script)]


def _as_meant(spec: SqlResource, statements: Sequence[str]) -> Json:
    """Without what only lays the text out."""
    return [_statement(spec, " ".join(sql.split()).rstrip("; ")).wire() for sql in statements]


def _call(spec: SqlResource, statements: Sequence[str], looks: bool = False) -> SqlChange:
    return SqlChange(
        connection=spec.connection,
        database=spec.database,
        role=spec.role,
        transaction=spec.transaction,
        statements=[_statement(spec, sql) for sql in statements],
        exists=_statement(spec, spec.exists) if looks else None,
    )


def _parts(spec: SqlResource, syntaxes: Sequence[Syntax]) -> list[Change]:
    """One for each commit, so that the journal knows how far a create has come."""
    scripts = under_any(syntaxes, lambda syntax: _scripts(spec, "create", syntax))
    groups: list[list[str]] = []
    if not is_one_transaction(spec.transaction, scripts):
        # Each part has its own connection, so it repeats the SET and USE statements before it.
        preparations: list[str] = []
        for sql, script in zip(spec.create, scripts, strict=True):
            if all(command.only_prepares_session for command in script.commands):
                preparations.append(sql)
            else:
                groups.append([*preparations, sql])
    has_own_transactions = any(each.controls_transaction for script in scripts for each in script.commands)
    first, *later = groups if groups and not has_own_transactions else [spec.create]
    return [
        Change("sql.create", _call(spec, first, looks=True), converges=False),
        *(Change("sql.continue", _call(spec, group), converges=False) for group in later),
    ]
