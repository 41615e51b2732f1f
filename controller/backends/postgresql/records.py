"""The table of records: reads and writes in batches, claims, and expiry."""

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Literal, NamedTuple, Protocol

from controller.api.base import JsonObject
from controller.api.names import Owner
from controller.api.place import Place
from controller.api.problems import Stale
from controller.backends.postgresql.batches import Batches
from controller.backends.postgresql.database import Database, as_parameter
from controller.backends.postgresql.rows import Columns, Row

CLAIM_SECONDS = 10.0
SWEPT_AT_ONCE = 500
_SEARCHED_AT_ONCE = 10_000

_IS_KEY = "namespace = $1 AND kind = $2 AND name = $3"
_IS_WATCHED = "($1::jsonb = '[]' OR $1::jsonb ? namespace)"
_KEYS = "SELECT value->>0 AS namespace, value->>1 AS kind, value->>2 AS name FROM json_array_elements($1)"
_MATCHES = "(r.namespace, r.kind, r.name) = (k.namespace, k.kind, k.name)"
# `LIMIT 1` holds the planner to the primary key, whatever its statistics say.
_READ = f"SELECT r.* FROM ({_KEYS}) k, LATERAL (SELECT * FROM {{s}}.records r WHERE {_MATCHES} LIMIT 1) r"
_RENEW = f"""
    UPDATE {{s}}.records r SET due_at = {{s}}.clock() + $3 FROM (
        SELECT r.* FROM ({_KEYS}) k, LATERAL (
            SELECT namespace, kind, name FROM {{s}}.records r WHERE {_MATCHES} AND claimed_by = $2
            FOR UPDATE SKIP LOCKED
        ) r
    ) k WHERE {_MATCHES}"""
_CLAIM = f"""
    UPDATE {{s}}.records r
    SET claimed_by = $7, due_at = {{s}}.clock() + $2, revision = nextval('{{s}}.revisions') FROM (
        SELECT due.* FROM (
            SELECT namespace AS name, array_agg(inbox) FILTER (WHERE missed_mark IS NULL) AS inboxes
            FROM {{s}}.inboxes WHERE {_IS_WATCHED} GROUP BY 1 ORDER BY random()
        ) n, LATERAL (
            SELECT namespace, kind, name FROM {{s}}.records
            WHERE namespace = n.name AND is_shown = $3 AND due_at <= (SELECT {{s}}.clock())
                AND inbox = ANY (n.inboxes)
            ORDER BY due_at LIMIT coalesce(($4::jsonb->>n.name)::integer, $5) FOR UPDATE SKIP LOCKED
        ) due LIMIT $6
    ) k WHERE {_MATCHES} RETURNING r.*"""
_DROP_OPERATIONS = """
    UPDATE {s}.records SET operation = NULL, alias = NULL, revision = nextval('{s}.revisions')
    WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM {s}.records WHERE gone_at <= (SELECT {s}.clock()) AND operation IS NOT NULL
        ORDER BY gone_at LIMIT $1 FOR UPDATE SKIP LOCKED
    )) RETURNING 1"""
_DROP_RECORDS = """
    DELETE FROM {s}.records WHERE ctid = ANY (ARRAY (
        SELECT ctid FROM {s}.records WHERE expires_at <= (SELECT {s}.clock()) AND operation IS NULL
        ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
    )) RETURNING 1"""

Refusal = Literal["stale", "full"]


class RowRunner(Protocol):
    def reserving(self, namespace: str, wanted: int) -> AbstractContextManager[int]:
        """How many of them there is room for."""

    def start(self, row: Row) -> None:
        """It has been claimed for this replica."""


class Change(NamedTuple):
    row: Row  # as it was read, or blank
    columns: Columns
    max_pending: int | None = None
    if_waiting: Columns | None = None  # more columns, for a row that joins a lane behind another
    pages: Mapping[str, str | None] | None = None  # None deletes one

    def wire(self) -> JsonObject:
        row = self.row
        wire = {"namespace": row.namespace, "kind": row.kind, "name": row.name, "revision": row.revision}
        wire |= {"inbox": row.inbox} | self.columns
        options = {"max_pending": self.max_pending, "if_waiting": self.if_waiting, "pages": self.pages}
        return wire | {name: value for name, value in options.items() if value}

    def size(self) -> int:
        texts = (self.columns.get("operation"), self.columns.get("receipt"), *(self.pages or {}).values())
        return sum(len(text) for text in texts if text)

    def applied(self, revision: int, position: int | None, is_waiting: bool) -> Row:
        columns: Columns = self.columns | {
            "revision": revision,
            "position": position,
            "is_waiting": is_waiting,
        }
        if "receipt" in columns:
            columns["receipt_revision"] = revision
        return self.row._replace(**columns | (self.if_waiting or {} if is_waiting else {}))


def _key_of(owner: Owner) -> tuple[str, str, str]:
    return owner.namespace, owner.kind, owner.name


def blank(owner: Owner) -> Row:
    return Row(owner.namespace, owner.kind, owner.name)


class Records:
    def __init__(self, database: Database, namespaces: Sequence[str] = ()) -> None:
        """`namespaces` are those that this operator watches, or none for all."""
        self.database = database
        self.runner: RowRunner | None = None  # while this replica takes on work
        self.awaited: dict[Owner, asyncio.Future[Row]] = {}  # each is given its row if that ends here
        self._namespaces = as_parameter(namespaces)
        self._reads = Batches(self._read)
        self._writes = Batches(self._write)

    def claim_columns(self, is_claimed: bool = True) -> Columns:
        """For a row that is to run now: here if possible, or else on whichever replica has room."""
        now = self.database.clock()
        if is_claimed and self.runner:
            return {"claimed_by": self.database.replica, "due_at": now + CLAIM_SECONDS}
        return {"claimed_by": None, "due_at": now}

    async def read(self, owner: Owner) -> Row:
        """Blank if there is none."""
        return (await self.read_all([owner]))[0]

    async def read_all(self, owners: Sequence[Owner]) -> list[Row]:
        return await self._reads.submit([owner.unlent for owner in owners])

    async def write(self, row: Row, columns: Columns, pages: Mapping[str, str | None] | None = None) -> Row:
        """Raises Stale."""
        [written] = await self.write_all([Change(row, columns, pages=pages)])
        if not isinstance(written, Row):
            raise Stale(str(row.key))
        return written

    async def write_all(self, changes: Sequence[Change]) -> list[Row | Refusal]:
        """In one transaction, and in this order."""
        return await self._writes.submit(changes, sum(change.size() for change in changes))

    async def _read(self, owners: list[Owner]) -> list[Row]:
        rows = await self._rows(_READ, as_parameter([_key_of(owner) for owner in set(owners)]))
        found = {row.key: row for row in rows}
        return [found.get(owner) or blank(owner) for owner in owners]

    async def _write(self, changes: list[Change]) -> list[Row | Refusal]:
        wire, claim = as_parameter([change.wire() for change in changes]), as_parameter(self.claim_columns())
        answer = await self.database.value("SELECT {s}.write($1, $2)", wire, claim)
        results: list[Row | Refusal] = []
        claimed: list[Row] = []
        for change, result in zip(changes, answer["results"], strict=True):
            if result in ("stale", "full"):
                results.append(result)
                continue
            results.append(row := change.applied(*result))
            if change.columns.get("claimed_by"):
                claimed.append(row)
            if row.opened_at is None and (end := self.awaited.pop(row.key, None)):
                end.set_result(row)
        # Here, since whoever asked for the write may have stopped waiting.
        for row in (*claimed, *(Row(**each) for each in answer["woken"])):
            if row.claimed_by == self.database.replica and self.runner and not row.is_shown:
                self.runner.start(row)
        return results

    async def _rows(self, statement: str, *parameters: object) -> list[Row]:
        return [Row(**each) for each in await self.database.rows(statement, *parameters)]

    async def delete(self, row: Row) -> None:
        """Of one that has no Operation. Raises Stale."""
        statement = f"DELETE FROM {{s}}.records WHERE {_IS_KEY} AND revision = $4 RETURNING true"
        if not await self.database.value(statement, *_key_of(row.key), row.revision):
            raise Stale(str(row.key))

    async def page(self, owner: Owner, page: str) -> str | None:
        statement = f"SELECT content FROM {{s}}.pages WHERE {_IS_KEY} AND page = $4"
        content: str | None = await self.database.value(statement, *_key_of(owner), page)
        return content

    async def archived(self, owner: Owner, name: str) -> list[JsonObject] | None:
        content = await self.page(owner, name)
        return list(json.loads(content)) if content else None

    async def add_page(self, owner: Owner, page: str, content: str) -> None:
        """Without a change of the record, which has to list it before it counts."""
        statement = f"INSERT INTO {{s}}.pages SELECT $1, $2, $3, $4, $5 FROM {{s}}.records WHERE {_IS_KEY}"
        await self.database.value(statement, *_key_of(owner), page, content)

    async def claim(
        self, most: int, for_each: int, exceptions: Mapping[str, int], shown: bool = False
    ) -> list[Row]:
        """Rows that are due, or whose claims have run out. `for_each` and `exceptions` are by namespace."""
        limits = as_parameter(exceptions), for_each, most
        return await self._rows(
            _CLAIM, self._namespaces, CLAIM_SECONDS, shown, *limits, self.database.replica
        )

    async def renew(self, owners: Collection[Owner]) -> None:
        keys = as_parameter([_key_of(owner) for owner in owners])
        await self.database.value(_RENEW, keys, self.database.replica, CLAIM_SECONDS)

    async def sweep(self) -> bool:
        """Drop some of what has expired, and say whether there may be more."""
        dropped = [
            await self.database.rows(each, SWEPT_AT_ONCE) for each in (_DROP_OPERATIONS, _DROP_RECORDS)
        ]
        return max(map(len, dropped)) == SWEPT_AT_ONCE

    async def superseding(self, owner: Owner, place: Place) -> Decimal | None:
        highest = await self.database.value(
            "SELECT max(version) FROM {s}.records"
            " WHERE namespace = $1 AND lane = $2 AND scale = $3 AND version > $4",
            *(owner.namespace, place.lane, place.scale, place.version),
        )
        return None if highest is None else Decimal(highest)

    async def by_alias(self, namespace: str, alias: str) -> str | None:
        statement = "SELECT name FROM {s}.records WHERE namespace = $1 AND alias = $2"
        name: str | None = await self.database.value(statement, namespace, alias)
        return name

    async def ahead_of(self, row: Row) -> tuple[int, Row | None]:
        """How many are ahead of it in its lane, and the first of them."""
        ahead = (
            "FROM {s}.records"
            " WHERE namespace = $1 AND inbox = $2 AND lane = $3 AND opened_at IS NOT NULL AND position < $4"
        )
        place = row.namespace, row.inbox, row.lane, row.position
        first = await self._rows(f"SELECT * {ahead} ORDER BY position LIMIT 1", *place)
        return await self.database.value(f"SELECT count(*) {ahead}", *place), next(iter(first), None)

    async def stacks(self) -> dict[Owner, int]:
        """With the revision of each one's Receipt."""
        statement = f"""
            SELECT namespace, name, receipt_revision FROM {{s}}.records
            WHERE kind = 'Stack' AND {_IS_WATCHED}"""
        rows = await self.database.rows(statement, self._namespaces)
        return {Owner("Stack", row["namespace"], row["name"]): row["receipt_revision"] for row in rows}

    async def to_show(self, most: int, but_not_in: Sequence[str] = ()) -> list[Owner]:
        """The next that need a person. An Inbox shows `most` that have failed, and as many that have not."""
        statement = f"""
            SELECT i.namespace, hidden.name
            FROM {{s}}.inboxes i, unnest(ARRAY [false, true]) failed, LATERAL (
                SELECT name FROM {{s}}.records
                WHERE namespace = i.namespace AND inbox = i.inbox AND is_failed = failed AND needs_person
                    AND claimed_by IS NULL
                ORDER BY receipt_revision LIMIT greatest(0, $2 - (
                    SELECT count(*) FROM {{s}}.records
                    WHERE namespace = i.namespace AND inbox = i.inbox AND is_failed = failed AND is_shown
                        AND (is_failed OR opened_at IS NOT NULL)
                ))
            ) hidden WHERE missed_mark IS NULL AND {_IS_WATCHED} AND NOT $3::jsonb ? namespace AND EXISTS (
                SELECT FROM {{s}}.records
                WHERE namespace = i.namespace AND inbox = i.inbox AND needs_person OFFSET 0
            )"""
        found = await self.database.rows(statement, self._namespaces, most, as_parameter(but_not_in))
        return [Owner("Operation", **each) for each in found]

    async def shown(self) -> list[Owner]:
        statement = f"SELECT namespace, name FROM {{s}}.records WHERE is_shown AND {_IS_WATCHED}"
        return [Owner("Operation", **each) for each in await self.database.rows(statement, self._namespaces)]

    async def mentioning(
        self, namespace: str, prefix: str, texts: Sequence[str], only_attended: bool
    ) -> AsyncIterator[Row]:
        """Operations whose names begin with `prefix`, and that have one of these texts. It reads them all."""
        statement = f"""
            SELECT max(name) AS last, json_agg(name) FILTER (WHERE is_found) AS names FROM (
                SELECT name, EXISTS (
                    SELECT FROM unnest($5::text[]) t WHERE strpos(coalesce(operation, receipt), t) > 0
                ) AS is_found
                FROM {{s}}.records WHERE namespace = $1 AND kind = 'Operation' AND name > $2 AND name < $3
                    {"AND (needs_person OR is_shown)" if only_attended else ""}
                ORDER BY name LIMIT $4
            ) searched"""
        after = prefix
        while after:
            [found] = await self.database.rows(
                statement, namespace, after, f"{prefix}~", _SEARCHED_AT_ONCE, list(texts)
            )
            for name in found["names"] or ():
                yield await self.read(Owner("Operation", namespace, name))
            after = found["last"]
