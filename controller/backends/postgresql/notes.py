"""Small documents that replicas share, each written by compare-and-swap."""

import json

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.problems import Stale
from controller.backends.postgresql.database import Database

_READ = "SELECT revision, content FROM {s}.notes WHERE namespace = $1 AND kind = $2 AND name = $3"
_CREATE = "INSERT INTO {s}.notes VALUES ($1, $2, $3, $4 + 1, $5) ON CONFLICT DO NOTHING RETURNING revision"
_UPDATE = """
    UPDATE {s}.notes SET revision = revision + 1, content = $5
    WHERE namespace = $1 AND kind = $2 AND name = $3 AND revision = $4 RETURNING revision"""


class Note:
    def __init__(self, database: Database, namespace: str, kind: str, name: str) -> None:
        self.content: JsonObject = {}
        self.revision = 0  # as last read or written. 0: there is none
        self._database = database
        self._key = namespace, kind, name

    async def read(self) -> None:
        found = await self._database.rows(_READ, *self._key)
        self.revision, self.content = (
            (found[0]["revision"], json.loads(found[0]["content"])) if found else (0, {})
        )

    async def write(self, content: JsonObject) -> None:
        """Raises Stale."""
        statement = _UPDATE if self.revision else _CREATE
        revision = await self._database.value(statement, *self._key, self.revision, canonical(content))
        if revision is None:
            raise Stale("/".join(self._key))
        self.revision, self.content = revision, content
