"""`ensure.database`.

Its `ref` keeps what the catalog cannot say. `decidesAccess` is false only for a database that was adopted
open to PUBLIC, and `owner` lets MySQL revoke from an owner that the step has since replaced. That is a
hash, since a `ref` may hold no value of a Secret, and a user's name is often one.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from controller.actions.catalog.declared import Database, database_of
from controller.actions.catalog.dialect import Dialect, server_address
from controller.actions.catalog.resource import CatalogChange, CatalogResource, address_on, present
from controller.actions.protocol import UNTRACKED, Change, Description, Effect, Present, StepView
from controller.api.base import JsonObject
from controller.api.changes import short_hash
from controller.api.databases import DatabaseChange, DatabaseResource
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.connections.live import LiveConnection
from controller.engine.outcomes import Absent


class EnsureDatabase(CatalogResource[DatabaseResource]):
    holds_state = True

    def check(self, spec: DatabaseResource, deletes: bool) -> None:
        super().check(spec, deletes)
        database_of(spec)

    def describe(
        self, spec: DatabaseResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[DatabaseResource]:
        assert connection is not None
        if server_address(connection).family != "postgresql":
            for field in ("schemas", "extensions", "allowPublic"):
                if spec.wire().get(field):
                    raise Invalid("is only for PostgreSQL", (field,))
        return Description(spec, [spec.name], addresses=[address_on(connection, "database", spec.name)])

    async def compare(self, spec: DatabaseResource, ref: JsonObject, dialect: Dialect) -> Absent | Present:
        comparison = await dialect.databases.compare(_declared(_call(spec, ref)))
        if comparison is None:
            return Absent()
        is_new = not (ref or comparison.is_open)
        is_left_public = comparison.is_public and spec.allow_public is None and not is_new
        keeps_owner = comparison.is_still_formers or spec.owner is None
        ref = {
            "decidesAccess": _decides_access(ref) or not is_left_public,
            "owner": ref.get("owner") if keeps_owner else short_hash(spec.owner),
        }
        return replace(present({"name": spec.name}, comparison.fixes), ref=ref)

    def create(self, spec: DatabaseResource, connection: LiveConnection | None) -> Sequence[Change]:
        return [Change("database.create", _call(spec, {}))]

    def update(self, spec: DatabaseResource, present: Present, step: StepView = UNTRACKED) -> Change:
        return Change("database.update", _call(spec, present.ref or {}), harm=present.hints.get("harm"))

    def delete(self, spec: DatabaseResource, ref: JsonObject | None) -> Change:
        bare = DatabaseResource(connection=spec.connection, name=spec.name, owner=spec.owner)
        return Change("database.delete", _call(bare, {"owner": (ref or {}).get("owner")}))


def _decides_access(ref: JsonObject) -> bool:
    return bool(ref.get("decidesAccess"))


def _call(spec: DatabaseResource, ref: JsonObject) -> DatabaseChange:
    fields = spec.wire()
    if spec.allow_public is None and _decides_access(ref):
        fields["allowPublic"] = False
    if ref.get("owner") not in (None, short_hash(spec.owner)):
        fields["formerOwner"] = ref["owner"]
    return DatabaseChange.model_validate(fields)


def _declared(call: DatabaseChange) -> Database:
    return replace(database_of(call), former_owner=call.former_owner)


async def _create(call: DatabaseChange, dialect: Dialect) -> None:
    await dialect.databases.create(_declared(call))


async def _update(call: DatabaseChange, dialect: Dialect) -> None:
    if comparison := await dialect.databases.compare(_declared(call)):
        await dialect.server.apply(comparison.fixes)


async def _delete(call: DatabaseChange, dialect: Dialect) -> None:
    await dialect.databases.drop(_declared(call))


async def _exists(call: DatabaseChange, dialect: Dialect) -> bool:
    return await dialect.databases.compare(Database(call.name, None, (), (), None)) is not None


EFFECTS: dict[str, Effect[Any]] = {
    "database.create": CatalogChange(DatabaseChange, _create),
    "database.update": CatalogChange(DatabaseChange, _update),
    "database.delete": CatalogChange(DatabaseChange, _delete, _exists),
}
RESOURCE = EnsureDatabase()
