"""`ensure.rows`: rows by natural key, of which only the declared columns are kept true."""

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
)
from controller.actions.rows.catalog import split_name
from controller.actions.rows.members import field_of, member_of
from controller.actions.rows.table import Table
from controller.actions.sql.access import (
    checked_address,
    reading,
    secrets_among,
    unavailable,
    usable_address,
    without_default_database,
    without_fragments,
)
from controller.api.base import Json, JsonObject
from controller.api.limits import MAX_ITEMS
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.api.sql import RowsChange, RowsResource
from controller.connections.live import LiveConnection
from controller.connections.sql import DatabaseError
from controller.engine.outcomes import Absent
from controller.expressions.redaction import REDACTED
from controller.expressions.sealed import display, has_unknown, is_pending, seal, secret_refs


class EnsureRows(Resource[RowsResource]):
    connection_types = ("sql",)

    def check(self, spec: RowsResource, deletes: bool) -> None:
        if len(set(spec.key)) < len(spec.key):
            raise Invalid("names a column twice", ("key",))
        if spec.version_column in spec.key and not is_pending(spec.version_column):
            raise Invalid("cannot be a part of the key", ("versionColumn",))
        if is_pending(spec.values):
            return
        if not isinstance(spec.values, list):
            raise Invalid("must be a list of rows", ("values",))
        if len(spec.values) > MAX_ITEMS:
            raise Invalid(f"has {len(spec.values):,} rows, and the limit is {MAX_ITEMS:,}", ("values",))
        members = set()
        for index, row in enumerate(spec.values):
            if _check_row(row, spec, ("values", index)):
                member = _sealed_member(row, spec)
                if member in members:
                    raise Invalid(f"has the key {member}, as an earlier row does", ("values", index))
                members.add(member)

    def describe(
        self, spec: RowsResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[RowsResource]:
        spec, addresses = _normalised(spec, connection), []
        if at := usable_address(spec, connection):
            in_full = spec.replace(database=spec.database or at.database)
            addresses = [[at.family, at.host, at.port, _identity(in_full)]]
        members = [_sealed_member(row, spec) for row in spec.values]
        return Description(spec, _identity(spec), addresses=addresses, members=members)

    async def observe(self, spec: RowsResource, ref: JsonObject | None, context: Context) -> Observation:
        try:
            checked_address(spec, context.required_connection)
            async with reading(spec, context) as session:
                found = await (await Table.open(session, spec)).read(spec.values)
        except (DatabaseError, Invalid) as failure:
            failure.args = (without_fragments(str(failure), secrets_among(spec.values, context)),)
            return unavailable(failure, context)
        if spec.values and not found:
            return Absent()
        rows = {member_of(row, spec.key): row for row in spec.values}
        return Present(
            {"result": [each.row for each in found.values()]},
            diff=[
                _difference(field_of(member, column), rows[member][column], observed, context)
                for member, each in found.items()
                for column, observed in sorted(each.differing.items())
            ],
            missing=[member for member in rows if member not in found],
            hints={"versions": {member: each.version for member, each in found.items()}},
        )

    def create(self, spec: RowsResource, connection: LiveConnection | None) -> Sequence[Change]:
        return [Change("rows.write", _call(spec, spec.values))]

    def update(self, spec: RowsResource, present: Present, step: StepView = UNTRACKED) -> Change | None:
        differing, missing = {difference.field for difference in present.diff}, set(present.missing)
        rows, versions, overwrites_secret = [], {}, False
        for row in spec.values:
            member = _sealed_member(row, spec)
            columns = [column for column in row if field_of(member, display(column)) in differing]
            if member in missing:
                rows.append(row)
            elif columns:
                rows.append({column: row[column] for column in (*spec.key, *columns)})
                versions[member] = present.hints["versions"][member]
                overwrites_secret |= bool(secret_refs(rows[-1]))
        call = _call(spec, rows).replace(versions=seal(versions))
        return Change("rows.write", call, overwrites_secret=overwrites_secret) if rows else None

    def delete(self, spec: RowsResource, ref: JsonObject | None) -> Change:
        return Change("rows.delete", _call(spec, []).replace(version_column=None))


def _normalised(spec: RowsResource, connection: LiveConnection | None) -> RowsResource:
    schema, table = split_name(spec.schema_, spec.table)
    if connection and schema and "." not in table:
        address = checked_address(spec, connection)
        # In MySQL a schema is a database.
        if address.family == "mysql" and schema == (spec.database or address.database):
            spec = spec.replace(schema_=None, table=table)
    return without_default_database(spec, connection)


def _identity(spec: RowsResource) -> Json:
    # Spelling out the usual schema must not read as a move, which would delete the rows.
    schema, table = split_name(spec.schema_, spec.table)
    return [spec.database, None if schema in ("public", "main") else schema, table, sorted(spec.key)]


def _check_row(row: Json, spec: RowsResource, path: tuple[str, int]) -> bool:
    """Whether its key is known yet."""
    if is_pending(row):
        return False
    if not isinstance(row, dict):
        raise Invalid("must be a map from column to value", path)
    if has_unknown([*spec.key, *row]):
        return False
    if spec.version_column is not None and spec.version_column in row:
        raise Invalid("is the versionColumn, which the operator sets", (*path, spec.version_column))
    for column in spec.key:
        value = row.get(column)
        if value is None or isinstance(value, dict | list):
            raise Invalid("is a part of the key, so it needs a string, number or boolean", (*path, column))
        if secret_refs(value):
            raise Invalid(
                "is a part of the key, which is recorded, so it cannot be a secret", (*path, column)
            )
    return not has_unknown([row[column] for column in spec.key])


def _sealed_member(row: JsonObject, spec: RowsResource) -> str:
    key = display({column: row[column] for column in spec.key})
    return member_of(key, list(key))


def _difference(field: str, declared: Json, observed: Json, context: Context) -> Difference:
    # What is stored may be the secret from before a rotation, which nothing else knows to hide.
    if any(secrets_among(declared, context)):
        return Difference(field, REDACTED, REDACTED)
    return Difference(field, declared, observed)


def _call(spec: RowsResource, rows: list[JsonObject]) -> RowsChange:
    return RowsChange.model_validate(spec.replace(values=rows).wire())
