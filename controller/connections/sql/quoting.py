"""Names and values as SQL text, for the places where a server takes no parameter."""

import json

from controller.api.base import Json
from controller.api.problems import Invalid
from controller.connections.sql.lexer import Syntax

# PostgreSQL cuts a longer name without an error, so two names could become one.
LONGEST_POSTGRESQL_NAME = 63
# A database's owner chooses its search_path, so operators are named in full too.
EQUALS = "OPERATOR(pg_catalog.=)"


def quote_name(name: str, family: str) -> str:
    if not name or "\0" in name:
        raise Invalid("a name in SQL cannot be empty or hold a NUL character")
    if family != "postgresql":
        # SQLite would read a double-quoted name that matches no column as a string.
        return "`" + name.replace("`", "``") + "`"
    if len(name.encode()) > LONGEST_POSTGRESQL_NAME:
        raise Invalid(f"PostgreSQL would cut a name to {LONGEST_POSTGRESQL_NAME} bytes; use a shorter one")
    doubled = name.replace('"', '""')
    if "$" in name:
        # With no dollar sign in the text, nothing can end a $$ body around it.
        return 'U&"' + doubled.replace("\\", "\\\\").replace("$", "\\0024") + '"'
    return f'"{doubled}"'


def qualified_name(schema: str | None, name: str, family: str) -> str:
    return ".".join(quote_name(part, family) for part in (schema, name) if part is not None)


def storable(text: str) -> str:
    """In a database of any encoding."""
    return text.replace("\0", "").encode("ascii", "backslashreplace").decode()


def json_text(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def quote_value(value: Json, syntax: Syntax) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool | int | float):
        return repr(value).upper()
    text = (value if isinstance(value, str) else json_text(value)).replace("'", "''")
    if "\0" in text and syntax.family != "mysql":
        raise Invalid("a literal cannot hold a NUL character")
    if syntax.family == "postgresql" and ("\\" in text or "$" in text):
        # An E string means the same whatever standard_conforming_strings is.
        return "E'" + text.replace("\\", "\\\\").replace("$", "\\044") + "'"
    return "'" + (text.replace("\\", "\\\\") if syntax.backslash_escapes else text) + "'"


def array_of(members: list[Json]) -> str:
    """A PostgreSQL array's text, which the server reads as whichever array type it needs."""

    def element(member: Json) -> str:
        if member is None or isinstance(member, list):
            return "NULL" if member is None else array_of(member)
        text = member if isinstance(member, str) else json_text(member)
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, members)) + "}"
