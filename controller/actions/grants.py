"""`ensure.grants`: exactly these privileges for one role in one database."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from controller.actions.catalog.declared import VOCABULARIES, grants_of
from controller.actions.catalog.dialect import Dialect, GrantsComparison, server_address, some_of
from controller.actions.catalog.resource import CatalogChange, CatalogResource, address_on, present
from controller.actions.protocol import UNTRACKED, Change, Description, Effect, Present, StepView
from controller.api.base import JsonObject
from controller.api.databases import GrantsResource
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.connections.live import LiveConnection
from controller.connections.sql.errors import DatabaseError, Fault
from controller.engine.outcomes import Absent

# Tells a list that comes to no grant at all, and has been carried out, from one that has not.
_APPLIED = {"isApplied": True}


class EnsureGrants(CatalogResource[GrantsResource]):
    def check(self, spec: GrantsResource, deletes: bool) -> None:
        super().check(spec, deletes)
        grants_of(spec)

    def describe(
        self, spec: GrantsResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[GrantsResource]:
        assert connection is not None
        address = server_address(connection)
        if spec.role == address.username:
            raise Invalid("is the Connection's own user, which could lock itself out", ("role",))
        grants_of(spec, VOCABULARIES[address.family])
        names = [spec.database, spec.role]
        return Description(spec, names, addresses=[address_on(connection, "grants", *names)])

    async def compare(self, spec: GrantsResource, ref: JsonObject, dialect: Dialect) -> Absent | Present:
        comparison = await _compare(spec, dialect)
        if not comparison.holds_any and (comparison.fixes or not ref):
            return Absent("the role has no privilege in the database")
        not_ready = f"there is no {some_of(comparison.absent)}" if comparison.absent else None
        found = present({"database": spec.database, "role": spec.role}, comparison.fixes)
        return replace(found, ref=_APPLIED, not_ready=not_ready)

    def create(self, spec: GrantsResource, connection: LiveConnection | None) -> Sequence[Change]:
        return [Change("grants.create", spec)]

    def update(self, spec: GrantsResource, present: Present, step: StepView = UNTRACKED) -> Change:
        return Change("grants.update", spec, harm=present.hints.get("harm"))

    def delete(self, spec: GrantsResource, ref: JsonObject | None) -> Change:
        call = GrantsResource(connection=spec.connection, database=spec.database, role=spec.role)
        return Change("grants.delete", call)


async def _compare(spec: GrantsResource, dialect: Dialect) -> GrantsComparison:
    return await dialect.privileges.compare(grants_of(spec, VOCABULARIES[dialect.server.address.family]))


async def _create(call: GrantsResource, dialect: Dialect) -> JsonObject:
    comparison = await _compare(call, dialect)
    if comparison.holds_any:
        raise DatabaseError(Fault.DUPLICATE, f"role {call.role} has just been granted something")
    await dialect.server.apply(comparison.fixes[:1])
    return _APPLIED


async def _update(call: GrantsResource, dialect: Dialect) -> None:
    await dialect.server.apply((await _compare(call, dialect)).fixes)


async def _delete(call: GrantsResource, dialect: Dialect) -> None:
    await dialect.privileges.revoke_all(call.database, call.role)


EFFECTS: dict[str, Effect[Any]] = {
    "grants.create": CatalogChange(GrantsResource, _create),
    "grants.update": CatalogChange(GrantsResource, _update),
    "grants.delete": CatalogChange(GrantsResource, _delete),
}
RESOURCE = EnsureGrants()
