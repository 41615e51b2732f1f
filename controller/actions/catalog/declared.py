"""What a step declares, checked and in one form.

Each function takes a revealed spec, or a sealed one. In that, what is not known yet passes every check.
"""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from controller.api.base import Json
from controller.api.databases import DatabaseResource, GrantsResource, Privileges, RoleResource
from controller.api.problems import Invalid, at
from controller.api.secret import check_name
from controller.connections.sql.quoting import LONGEST_POSTGRESQL_NAME
from controller.expressions.sealed import is_pending

EVERY = "*"
ALL = "ALL"
DEFAULT_SCHEMA = "public"

Kind = Literal["database", "schema", "tables", "sequences", "functions"]
Vocabulary = Mapping[Kind, frozenset[str]]

_ON_ROWS = frozenset({"SELECT", "INSERT", "UPDATE", "DELETE", "REFERENCES", "TRIGGER"})
_MYSQL_TABLES = _ON_ROWS | {"CREATE", "DROP", "ALTER", "INDEX", "CREATE VIEW", "SHOW VIEW"}
_MYSQL_ROUTINES = frozenset({"EXECUTE", "ALTER ROUTINE"})
_MYSQL_DATABASE = (
    _MYSQL_TABLES | _MYSQL_ROUTINES | {"CREATE ROUTINE", "CREATE TEMPORARY TABLES", "EVENT", "LOCK TABLES"}
)
VOCABULARIES: Mapping[str, Vocabulary] = {
    "postgresql": {
        "database": frozenset({"CONNECT", "CREATE", "TEMPORARY"}),
        "schema": frozenset({"USAGE", "CREATE"}),
        "tables": _ON_ROWS | {"TRUNCATE", "MAINTAIN"},
        "sequences": frozenset({"USAGE", "SELECT", "UPDATE"}),
        "functions": frozenset({"EXECUTE"}),
    },
    "mysql": {
        "database": _MYSQL_DATABASE,
        "schema": _MYSQL_DATABASE,
        "tables": _MYSQL_TABLES,
        "sequences": frozenset(),
        "functions": _MYSQL_ROUTINES,
    },
}
_ANY_SERVER: Vocabulary = {
    kind: names | VOCABULARIES["mysql"][kind] for kind, names in VOCABULARIES["postgresql"].items()
}
MYSQL_OWN_DATABASES = ("mysql", "sys", "information_schema", "performance_schema")
_OWN_DATABASES = ("template0", "template1", *MYSQL_OWN_DATABASES)


@dataclass(frozen=True, slots=True)
class Role:
    name: str
    login: bool | None
    member_of: Sequence[str]
    connection_limit: int | None


@dataclass(frozen=True, slots=True)
class Database:
    name: str
    owner: str | None
    schemas: Sequence[str]
    extensions: Sequence[str]
    allow_public: bool | None
    former_owner: str | None = None  # a hash of its name


@dataclass(frozen=True, slots=True)
class Rule:
    kind: Kind
    schema: str
    name: str  # of one object, or EVERY
    allow: frozenset[str]
    is_all: bool = False  # so it means only those that the server's version has


@dataclass(frozen=True, slots=True)
class Grants:
    database: str
    role: str
    rules: Sequence[Rule]


def role_of(spec: RoleResource) -> Role:
    name, login, limit = _role_name(spec.name, "name"), _flag(spec.login, "login"), spec.connection_limit
    if name.startswith("pg_"):
        raise Invalid("names that start with pg_ belong to the server", ("name",))
    member_of = [_role_name(each, "memberOf") for each in _names(spec.member_of, "memberOf")]
    if name in member_of and not is_pending(name):
        raise Invalid("a role cannot be a member of itself", ("memberOf",))
    if not (limit is None or is_pending(limit) or (type(limit) is int and 0 < limit < 2**31)):
        raise Invalid("must be a whole number, 1 or more; leave it out for no limit", ("connectionLimit",))
    if secret := spec.secret:
        if login is False:
            raise Invalid("a role with `login: false` has no use for a password", ("secret",))
        login = True
        if not is_pending(secret.name):
            with at("secret", "name"):
                check_name("Secret", secret.name)
        if secret.database is not None:
            _name(secret.database, "secret", "database")
    return Role(name, login, member_of, limit if isinstance(limit, int) else None)


def database_of(spec: DatabaseResource) -> Database:
    if _name(spec.name, "name").lower() in _OWN_DATABASES:
        raise Invalid(f"the database {spec.name} belongs to the server", ("name",))
    return Database(
        spec.name,
        None if spec.owner is None else _role_name(spec.owner, "owner"),
        _names(spec.schemas, "schemas"),
        _names(spec.extensions, "extensions"),
        _flag(spec.allow_public, "allowPublic"),
    )


def grants_of(spec: GrantsResource, vocabulary: Vocabulary = _ANY_SERVER) -> Grants:
    rules: list[Rule] = []
    for index, entry in enumerate(spec.privileges):
        with at("privileges", index):
            rules += _rules(entry, vocabulary)
    return Grants(_name(spec.database, "database"), _role_name(spec.role, "role"), rules)


def _rules(entry: Privileges, vocabulary: Vocabulary) -> Iterator[Rule]:
    schema = DEFAULT_SCHEMA if entry.schema_ is None else _name(entry.schema_, "schema")
    if schema == EVERY:
        raise Invalid("must name one schema; give each its own entry", ("schema",))
    fields: dict[Kind, Json] = {
        "tables": entry.tables,
        "sequences": entry.sequences,
        "functions": entry.functions,
    }
    objects = {kind: _names(names, kind) for kind, names in fields.items() if names is not None}
    if not objects:
        objects["database" if entry.schema_ is None else "schema"] = [EVERY]
    allow = {" ".join(word.upper().split()) for word in _names(entry.allow, "allow") if not is_pending(word)}
    allow = {{"ALL PRIVILEGES": ALL, "TEMP": "TEMPORARY"}.get(word, word) for word in allow}
    known = {word for kind in objects for word in vocabulary[kind]}
    if unknown := sorted(allow - known - {ALL}):
        choices = ", ".join([*sorted(known), ALL])
        raise Invalid(f"{unknown[0]} is no privilege on {' or '.join(objects)}; use {choices}", ("allow",))
    for kind, names in objects.items():
        if names and not vocabulary[kind]:
            raise Invalid("is only for PostgreSQL", (kind,))
        if allowed := vocabulary[kind] if ALL in allow else vocabulary[kind] & allow:
            yield from (Rule(kind, schema, name, allowed, ALL in allow) for name in names)


def _name(name: str, *path: str) -> str:
    if is_pending(name):
        return name
    if not name or name != name.strip() or any(unicodedata.category(letter) == "Cc" for letter in name):
        raise Invalid(f"{name!r} is empty, or has a control character or white space at an end", path)
    if (length := len(name.encode())) > LONGEST_POSTGRESQL_NAME:
        raise Invalid(f"{name!r} has {length} bytes, and a name can have {LONGEST_POSTGRESQL_NAME}", path)
    return name


def _role_name(name: str, field: str) -> str:
    # Even in quotes, these mean everyone and no one.
    if name.lower() in ("public", "none"):
        raise Invalid(f"{name} cannot be the name of a role", (field,))
    return _name(name, field)


def _names(value: Json, field: str) -> list[str]:
    names = [] if value is None else [value] if isinstance(value, str) else value
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise Invalid("must be a list of names", (field,))
    return [_name(name, field) for name in dict.fromkeys(names)]


def _flag(value: Json, field: str) -> bool | None:
    if value is None or isinstance(value, bool):
        return value
    if is_pending(value):
        return None
    raise Invalid("must be true or false", (field,))
