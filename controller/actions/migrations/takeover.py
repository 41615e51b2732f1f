"""What a database has got by other means: from the history table of another tool, or from `baseline`."""

import hashlib
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from controller.actions.migrations.files import File, Key, Tool, Version, is_snapshot, key_of
from controller.actions.migrations.history import Entry, State
from controller.api.base import Json, JsonObject
from controller.connections.sql.quoting import qualified_name
from controller.connections.sql.session import Session

BY_BASELINE = "baseline"

_TABLES = (
    "('flyway_schema_history', 'schema_version', 'schema_migrations', 'goose_db_version',"
    " '_prisma_migrations')"
)
_FIND = {
    "postgresql": (
        "SELECT n.nspname, c.relname, pg_table_is_visible(c.oid) FROM pg_class c"
        f" JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind = 'r' AND c.relname IN {_TABLES}"
        " AND (pg_table_is_visible(c.oid)"
        " OR has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')) ORDER BY 1, 2"
    ),
    "mysql": (
        "SELECT table_schema, table_name, 1 FROM information_schema.tables"
        f" WHERE table_schema = DATABASE() AND table_name IN {_TABLES} ORDER BY 2"
    ),
}
_CONTENT = {
    "postgresql": (
        "SELECT o.name FROM (SELECT oid, relname, relnamespace FROM pg_class"
        " WHERE relkind IN ('r', 'p', 'v', 'm') UNION ALL SELECT oid, proname, pronamespace FROM pg_proc)"
        " o (oid, name, schema) JOIN pg_namespace n ON n.oid = o.schema"
        " WHERE n.nspname !~ '^(pg_|information_schema$)'"
        " AND NOT EXISTS (SELECT FROM pg_depend d WHERE d.objid = o.oid AND d.deptype = 'e') LIMIT 99"
    ),
    "mysql": (
        "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() UNION ALL"
        " SELECT routine_name FROM information_schema.routines WHERE routine_schema = DATABASE() LIMIT 99"
    ),
}


@dataclass(frozen=True, slots=True)
class Ran:
    """A file that another tool has applied."""

    name: str
    version: Version | None
    checksum: Json = None
    needs_file: bool = True


@dataclass(slots=True)
class ToolHistory:
    tool: Tool
    ran: dict[Key, Ran] = field(default_factory=dict)
    baseline: Version | None = None  # every file up to this counts as applied
    failed: Version | None = None  # and may be half done

    def add(self, ran: Ran) -> None:
        self.ran[key_of(ran.name, ran.version)] = ran

    def add_version(self, value: Json, files: Sequence[File]) -> None:
        if version := Version.of(str(value)):
            self.add(Ran(f"version {version.text}", version.among(files)))


def _of_flyway(rows: list[JsonObject], files: Sequence[File]) -> ToolHistory:
    history = ToolHistory(Tool.FLYWAY)
    for row in sorted(rows, key=lambda row: row["installed_rank"]):
        kind, version = row["type"], Version.of(row["version"] or "")
        name = row["script"].rpartition("/")[2]
        if not row["success"]:
            history.failed = version or history.failed
        elif kind.endswith("BASELINE"):
            history.baseline = version
        elif kind == "DELETE" or kind.startswith("UNDO"):
            history.ran.pop(version or name, None)
        elif kind == "SQL":
            history.add(Ran(name, version, row["checksum"]))
        elif version:
            history.add(Ran(f"version {version.text}", version, needs_file=False))  # written in Java
    return history


def _of_golang_migrate(rows: list[JsonObject], files: Sequence[File]) -> ToolHistory:
    """It keeps only the latest version."""
    history, latest = ToolHistory(Tool.GOLANG_MIGRATE), max(rows, key=lambda row: int(row["version"]))
    if (version := Version.of(str(latest["version"]))) is None:
        return history
    for file in files:
        if file.version and file.version < version:
            history.add(Ran(file.name, file.version))
    if latest["dirty"]:
        history.failed = version
    else:
        history.add_version(version.text, files)
    return history


def _of_dbmate(rows: list[JsonObject], files: Sequence[File]) -> ToolHistory:
    history = ToolHistory(Tool.DBMATE)
    for row in rows:
        history.add_version(row["version"], files)
    return history


def _of_goose(rows: list[JsonObject], files: Sequence[File]) -> ToolHistory:
    history = ToolHistory(Tool.GOOSE)
    latest = {row["version_id"]: row["is_applied"] for row in sorted(rows, key=lambda row: row["id"])}
    for version, is_applied in latest.items():
        if version and is_applied:  # version 0 is its own first row
            history.add_version(version, files)
    return history


def _of_prisma(rows: list[JsonObject], files: Sequence[File]) -> ToolHistory:
    history = ToolHistory(Tool.PRISMA)
    for row in rows:
        name = row["migration_name"]
        version = Version.of(name.partition("_")[0])
        version = version and version.of_file(name)
        if row.get("rolled_back_at"):
            continue
        if row["finished_at"]:
            history.add(Ran(name, version, row.get("checksum")))
        else:
            history.failed = version
    return history


# A table is known by its columns, since golang-migrate and dbmate give theirs one name. The first fit counts.
_READERS: list[tuple[set[str], Callable[[list[JsonObject], Sequence[File]], ToolHistory]]] = [
    ({"installed_rank", "version", "type", "script", "checksum", "success"}, _of_flyway),
    ({"id", "version_id", "is_applied"}, _of_goose),
    ({"migration_name", "finished_at"}, _of_prisma),
    ({"version", "dirty"}, _of_golang_migrate),
    ({"version"}, _of_dbmate),
]


async def tool_histories(session: Session, files: Sequence[File]) -> list[ToolHistory]:
    family, found = session.syntax.family, []
    for schema, name, is_in_search_path in (await session.send(_FIND[family])).rows:
        result = await session.send(f"SELECT * FROM {qualified_name(schema, name, family)}")
        read = next((read for columns, read in _READERS if columns <= set(result.columns)), None)
        if not (read and result.rows) or (read is _of_dbmate and name != "schema_migrations"):
            continue
        history = read(result.as_json(), files)
        # One in another schema may be another application's.
        if is_in_search_path or _names_one_of(history, files):
            found.append(history)
    if len(found) > 1:
        tools = {file.tool for file in files}
        return [history for history in found if history.tool in tools] or found
    return found


def _names_one_of(history: ToolHistory, files: Sequence[File]) -> bool:
    return history.tool in (Tool.FLYWAY, Tool.PRISMA) and any(
        (ran := history.ran.get(file.key))
        and file.name.startswith(ran.name)
        and _is_same(history.tool, ran, file)
        for file in files
    )


async def is_empty(session: Session, own_table: str) -> bool:
    names = [row[0] for row in (await session.send(_CONTENT[session.syntax.family])).rows]
    return all(name == own_table or name.startswith("fixpoint_") for name in names)


def _is_same(tool: Tool, ran: Ran, file: File) -> bool:
    if ran.checksum is None:
        return True
    if tool is Tool.FLYWAY:
        crc = zlib.crc32(re.sub(rb"\A\xef\xbb\xbf|[\r\n]", b"", file.content))
        return bool(crc == ran.checksum % 2**32)
    plain = file.content.replace(b"\r\n", b"\n")
    forms = [plain, plain.rstrip(), *(plain.rstrip() + b"\n" * count for count in (1, 2))]
    forms += [file.content, *(form.replace(b"\n", b"\r\n") for form in forms)]
    return any(hashlib.sha256(form).hexdigest() == ran.checksum for form in forms)


def entries_up_to(baseline: Version, files: Sequence[File], source: str) -> list[Entry]:
    covered = [
        file for file in files if file.version and file.version <= baseline and not is_snapshot(file.name)
    ]
    return [
        *(Entry.applied(file, source) for file in covered),
        Entry(baseline.text, "", State.BASELINE, source=source),
    ]


def entries_from(history: ToolHistory, files: Sequence[File]) -> list[Entry]:
    """One whose file has changed gets no checksum, and so counts as edited."""
    by_key, source = {file.key: file for file in files}, history.tool.value
    entries = entries_up_to(history.baseline, files, source) if history.baseline else []
    for key, ran in history.ran.items():
        if file := by_key.get(key):
            entry = Entry.applied(file, source)
            entries.append(entry if _is_same(history.tool, ran, file) else replace(entry, checksum=""))
        else:
            state = State.APPLIED if ran.needs_file else State.REMOVED
            entries.append(Entry(ran.version.text if ran.version else None, ran.name, state, source=source))
    return entries
