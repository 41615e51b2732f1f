"""What a kind of server must do for roles, databases and grants.

A dialect compares by reading the catalog, and gives a Fix for each difference. A step shows those, and its
update compares again before it carries them out, so that it is safe to repeat. Every method may raise
DatabaseError or Invalid.
"""

import importlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from controller.actions.catalog.declared import Database, Grants, Role
from controller.actions.protocol import Context, Difference
from controller.actions.sql.access import session_for
from controller.api.base import Json
from controller.api.problems import Invalid
from controller.api.sql import DEFAULT_PORTS, InDatabase
from controller.api.wording import first_few
from controller.connections.live import LiveConnection
from controller.connections.sql.address import Address, TlsMode, address_of
from controller.connections.sql.errors import DatabaseError, Fault
from controller.connections.sql.quoting import quote_value
from controller.connections.sql.script import commands_of
from controller.connections.sql.session import Session
from controller.expressions.sealed import seal


@dataclass(frozen=True, slots=True)
class Fix:
    difference: Difference
    statements: Sequence[str]
    harm: str | None = None  # what it takes away, as in `Change.harm`
    database: str | None = None  # where it runs, if not in the Connection's
    acts_for: Collection[str] = ()  # roles whose rights it needs


@dataclass(frozen=True, slots=True)
class DatabaseComparison:
    fixes: Sequence[Fix]
    is_public: bool = False  # every role may connect
    is_open: bool = True  # it accepts connections
    is_still_formers: bool = False  # `former_owner` has yet to lose it


@dataclass(frozen=True, slots=True)
class GrantsComparison:
    fixes: Sequence[Fix]
    holds_any: bool
    absent: Sequence[str] = ()  # objects that are named and not there


class Catalog:
    """A session, for the operator's own statements."""

    def __init__(self, session: Session) -> None:
        self.session = session

    async def rows(self, sql: str, **params: Json) -> Sequence[Sequence[Any]]:
        (command,) = commands_of(seal(sql), self.session.syntax)
        return (await self.session.run(command, params)).rows

    async def run(self, *statements: str) -> None:
        for sql in statements:
            await self.rows(sql)

    def literal(self, value: str) -> str:
        return quote_value(value, self.session.syntax)


class Server(ABC):
    """One server, for one observation or call."""

    def __init__(self, context: Context, deadline: float) -> None:
        self.context = context
        self.address = address_of(context.required_connection)
        self._deadline = deadline

    @asynccontextmanager
    async def open(self, database: str | None = None, *, writes: bool = False) -> AsyncIterator[Catalog]:
        """With no transaction, so each statement commits by itself."""
        place = InDatabase(connection=self.context.required_connection.name, database=database)
        async with session_for(place, self.context, self._deadline, read_only=not writes) as session:
            yield Catalog(session)

    async def apply(self, fixes: Sequence[Fix]) -> None:
        """In order. What takes away commits apart from what gives, so a refused grant keeps no one in."""
        for (database, _), group in groupby(fixes, lambda fix: (fix.database, fix.harm is None)):
            await self.apply_together(list(group), database)

    @abstractmethod
    async def apply_together(self, fixes: Sequence[Fix], database: str | None) -> None: ...


class Roles(ABC):
    @abstractmethod
    async def compare(self, role: Role) -> list[Fix] | None:
        """None if it is not there."""

    @abstractmethod
    async def create(self, role: Role) -> None:
        """All or nothing, with no password that anyone knows. It fails if the name is taken."""

    @abstractmethod
    async def set_password(self, name: str, password: str) -> None: ...

    @abstractmethod
    async def accepts(self, login: Address) -> bool:
        """Whether the password is right. The role need not have access to the database yet."""

    @abstractmethod
    def url_query(self, tls_mode: TlsMode) -> str: ...

    @abstractmethod
    async def drop(self, name: str) -> None:
        """With its sessions and privileges. Raises `still_owns` before it changes anything."""


class Databases(ABC):
    @abstractmethod
    async def compare(self, database: Database) -> DatabaseComparison | None:
        """None if it is not there."""

    @abstractmethod
    async def create(self, database: Database) -> None:
        """All or nothing, and open to no other role. It fails if the name is taken."""

    @abstractmethod
    async def drop(self, database: Database) -> None:
        """With its sessions."""


class Privileges(ABC):
    @abstractmethod
    async def compare(self, grants: Grants) -> GrantsComparison: ...

    @abstractmethod
    async def revoke_all(self, database: str, role: str) -> None:
        """There is nothing to do if either has gone."""


@dataclass(frozen=True, slots=True)
class Dialect:
    server: Server
    roles: Roles
    databases: Databases
    privileges: Privileges


def server_address(connection: LiveConnection) -> Address:
    address = address_of(connection)
    if address.family not in DEFAULT_PORTS:
        raise Invalid("must lead to PostgreSQL, MySQL or MariaDB", ("connection",))
    return address


def dialect_for(context: Context, deadline: float) -> Dialect:
    # By name, so that a driver is loaded only if a Connection needs it.
    family = server_address(context.required_connection).family
    module = importlib.import_module(f"controller.actions.catalog.{family}")
    dialect: Dialect = module.dialect(context, deadline)
    return dialect


def some_of(names: Collection[str]) -> str:
    return first_few(sorted(names))


def no_such_role(name: str) -> DatabaseError:
    return DatabaseError(Fault.BUSY, f"waiting for role {name}, which does not exist")


def no_such_database(name: str) -> DatabaseError:
    return DatabaseError(Fault.BUSY, f"waiting for database {name}, which does not exist")


def still_owns(name: str, objects: Collection[str]) -> DatabaseError:
    return DatabaseError(
        Fault.BUSY, f"role {name} still owns {some_of(objects)}. Drop those, or give them to another role"
    )


def login_fix(role: Role, statement: str) -> Fix:
    harm = None if role.login else "keep the role from logging in"
    return Fix(Difference("login", role.login, not role.login), [statement], harm)


def limit_fix(role: Role, observed: int | None, statement: str) -> Fix:
    harm = "lift its connection limit" if role.connection_limit is None else None
    return Fix(Difference("connectionLimit", role.connection_limit, observed), [statement], harm)


def membership_fix(group: str, *, is_wanted: bool, statements: Sequence[str]) -> Fix:
    harm = None if is_wanted else f"revoke its membership in {group}"
    return Fix(Difference(f"memberOf {group}", is_wanted, not is_wanted), statements, harm)
