"""Small documents that replicas share, each written by compare-and-swap."""

import json
from typing import NamedTuple

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.problems import Stale
from controller.backends.postgresql.batches import Batches
from controller.backends.postgresql.database import Database, as_parameter

_READ = """
    SELECT coalesce(revision, 0) AS revision, coalesce(content, '{}') AS content
    FROM json_array_elements($1) WITH ORDINALITY k LEFT JOIN {s}.notes
        ON namespace = value->>0 AND kind = value->>1 AND name = value->>2
    ORDER BY ordinality"""
_CREATE = "INSERT INTO {s}.notes VALUES ($1, $2, $3, $4 + 1, $5) ON CONFLICT DO NOTHING RETURNING revision"
_UPDATE = """
    UPDATE {s}.notes SET revision = revision + 1, content = $5
    WHERE namespace = $1 AND kind = $2 AND name = $3 AND revision = $4 RETURNING revision"""


class NoteKey(NamedTuple):
    namespace: str
    kind: str  # and name, of the object that it is about
    name: str


class Notes:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.reads = Batches[NoteKey, JsonObject](lambda keys: database.rows(_READ, as_parameter(keys)))


class Note:
    def __init__(self, notes: Notes, key: NoteKey) -> None:
        self.content: JsonObject = {}
        self.revision = 0  # as last read or written. 0: there is none
        self._notes = notes
        self._key = key

    async def read(self) -> None:
        [found] = await self._notes.reads.submit([self._key])
        self.revision, self.content = found["revision"], json.loads(found["content"])

    async def write(self, content: JsonObject) -> None:
        """Raises Stale."""
        statement = _UPDATE if self.revision else _CREATE
        revision = await self._notes.database.value(statement, *self._key, self.revision, canonical(content))
        if revision is None:
            raise Stale("/".join(self._key))
        self.revision, self.content = revision, content
