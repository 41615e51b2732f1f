"""A role or user, and the password that its Secret holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from controller.actions.catalog.declared import Role, role_of
from controller.actions.catalog.dialect import Dialect, server_address
from controller.actions.catalog.resource import CatalogChange, CatalogResource, address_on, present
from controller.actions.protocol import UNTRACKED, Change, Description, Difference, Effect, Present, StepView
from controller.actions.role.credentials import PASSWORD, Credentials, new_password
from controller.api.base import JsonObject
from controller.api.common import SecretOutputs
from controller.api.databases import RoleResource, RoleSecret
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.connections.live import LiveConnection
from controller.connections.sql.errors import DatabaseError
from controller.engine.outcomes import Absent


class EnsureRole(CatalogResource[RoleResource]):
    holds_state = True

    def check(self, spec: RoleResource, deletes: bool) -> None:
        super().check(spec, deletes)
        role_of(spec)

    def describe(
        self, spec: RoleResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[RoleResource]:
        assert connection is not None
        if spec.name == server_address(connection).username:
            raise Invalid("is the Connection's own user, which could lock itself out", ("name",))
        return Description(
            spec,
            [spec.name],
            addresses=[address_on(connection, "role", spec.name)],
            kept_secret=SecretOutputs(name=spec.secret.name, data={PASSWORD: ""}) if spec.secret else None,
        )

    async def compare(self, spec: RoleResource, ref: JsonObject, dialect: Dialect) -> Absent | Present:
        credentials = await Credentials.read(dialect, spec.name, spec.secret) if spec.secret else None
        password = credentials.password() if credentials else None
        fixes = await dialect.roles.compare(role_of(spec))
        if fixes is None:
            return Absent()
        found = present({"name": spec.name}, fixes)
        return await _with_password(found, credentials, password) if credentials else found

    def create(self, spec: RoleResource, connection: LiveConnection | None) -> Sequence[Change]:
        return [Change("role.create", spec)]

    def update(self, spec: RoleResource, present: Present, step: StepView = UNTRACKED) -> Change:
        sets_password = "sets_password" in present.hints
        return Change("role.update", spec, overwrites_secret=sets_password, harm=present.hints.get("harm"))

    def delete(self, spec: RoleResource, ref: JsonObject | None) -> Change:
        call = RoleResource(connection=spec.connection, name=spec.name)
        return Change(
            "role.delete", call.replace(secret=RoleSecret(name=spec.secret.name)) if spec.secret else call
        )


async def _with_password(found: Present, credentials: Credentials, password: str | None) -> Present:
    whose = f"the password in Secret {credentials.declared.name}"
    if credentials.secret is None or password is None:
        difference = Difference(PASSWORD, "new", "unknown or outdated")
        return _needing_password(found, difference, f"{whose} is missing or outdated")
    login = await credentials.login(password)
    found = replace(found, diff=[*found.diff, *credentials.differences(login)])
    try:
        if await credentials.dialect.roles.accepts(login):
            return found
    except DatabaseError as error:
        return replace(found, not_ready=f"{whose} cannot be tried: {error}")
    # With the version, an edit of the Secret just after an update is not taken for that update's failure.
    field = f"{PASSWORD} (Secret version {credentials.secret.version})"
    return _needing_password(found, Difference(field, "logs in", "is refused"), f"{whose} does not log in")


def _needing_password(found: Present, difference: Difference, problem: str) -> Present:
    """`not_ready` holds the step back also where `onDrift` ignores the difference."""
    hints = found.hints | {"sets_password": True}
    return replace(found, diff=[*found.diff, difference], not_ready=problem, hints=hints)


async def _create(call: RoleResource, dialect: Dialect) -> None:
    await dialect.roles.create(role_of(call))


async def _update(call: RoleResource, dialect: Dialect) -> None:
    if (fixes := await dialect.roles.compare(role_of(call))) is None:
        return
    await dialect.server.apply(fixes)
    if call.secret is None:
        return
    credentials = await Credentials.read(dialect, call.name, call.secret)
    kept = credentials.password()
    login = await credentials.login(kept or new_password())
    await credentials.store(login)
    if kept is None or not await dialect.roles.accepts(login):
        await dialect.roles.set_password(call.name, login.password)


async def _delete(call: RoleResource, dialect: Dialect) -> None:
    await dialect.roles.drop(call.name)
    if call.secret:
        await (await Credentials.read(dialect, call.name, call.secret)).remove()


async def _exists(call: RoleResource, dialect: Dialect) -> bool:
    return await dialect.roles.compare(Role(call.name, None, (), None)) is not None


class _RoleChange(CatalogChange[RoleResource]):
    writes_secrets = True


EFFECTS: dict[str, Effect[Any]] = {
    "role.create": CatalogChange(RoleResource, _create),
    "role.update": _RoleChange(RoleResource, _update),
    "role.delete": _RoleChange(RoleResource, _delete, _exists),
}
