"""What an Inbox remembers of its place in a source, where the source itself does not. A stored format.

It is kept in a Secret that the Inbox owns, or else in the store. It is written by compare-and-swap, so that
of two replicas which both think that the source is theirs to read, one stops.
"""

import base64
import json
from typing import NoReturn, Protocol

from controller.api.base import JsonObject
from controller.api.canonical import canonical
from controller.api.names import API_VERSION, GROUP
from controller.api.problems import Stale
from controller.backends.postgresql.database import Database
from controller.backends.postgresql.notes import Note, NoteKey, Notes
from controller.backends.postgresql.witness import ensure_witness
from controller.cluster.client import MERGE_PATCH, OPERATOR, Cluster, Rejected, path_of
from controller.connections.brokers import Bookmark, BrokerError
from controller.inbox.definition import Inbox
from controller.inbox.delivery import operation_name


class KeptBookmark(Bookmark, Protocol):
    title: str

    @property
    def is_left_over(self) -> bool:
        """From a deleted Inbox of this name, and not from one that was lost and has been applied again."""

    async def load(self) -> None: ...


def _overtaken(bookmark: KeptBookmark) -> NoReturn:
    raise BrokerError(f"{bookmark.title}, which keeps the Inbox's place, was changed by someone else")


class SecretBookmark:
    def __init__(self, cluster: Cluster, inbox: Inbox) -> None:
        self.notes: JsonObject = {}
        self._cluster = cluster
        self._inbox = inbox
        self.name = operation_name(inbox.name, ("bookmark",))
        self.title = f"Secret {self.name}"
        self._path = path_of("Secret", inbox.namespace, self.name)
        self._version: str | None = None
        self._owners: set[str] = set()

    @property
    def is_left_over(self) -> bool:
        """One that was restored or orphaned has no owner."""
        return bool(self._owners) and self._inbox.uid not in self._owners

    async def load(self) -> None:
        if secret := await self._cluster.get(OPERATOR, self._path):
            self._take(secret)

    async def confirm(self) -> None:
        secret = await self._cluster.get(OPERATOR, self._path)
        if (secret and secret["metadata"]["resourceVersion"]) != self._version:
            _overtaken(self)

    async def save(self, notes: JsonObject) -> None:
        if notes == self.notes and (self._version is None or self._inbox.uid in self._owners):
            return
        secret = secret_for(self._inbox, self.name, notes)
        try:
            if self._version is None:
                path = path_of("Secret", self._inbox.namespace)
                saved = await self._cluster.request(OPERATOR, "POST", path, body=secret)
            else:
                secret["metadata"]["resourceVersion"] = self._version
                saved = await self._cluster.request(
                    OPERATOR, "PATCH", self._path, body=secret, content_type=MERGE_PATCH
                )
        except Rejected as error:
            if error.status not in (404, 409):
                raise
            _overtaken(self)
        self._take(saved)

    def _take(self, secret: JsonObject) -> None:
        metadata = secret["metadata"]
        self._version, self.notes = metadata["resourceVersion"], notes_in(secret)
        self._owners = {owner["uid"] for owner in metadata.get("ownerReferences", ())}


class StoredBookmark:
    title = "the store's bookmark"

    def __init__(self, cluster: Cluster, database: Database, inbox: Inbox) -> None:
        self.notes: JsonObject = {}
        self.is_left_over = False
        self._cluster = cluster
        self._inbox = inbox
        self._note = Note(Notes(database), NoteKey(inbox.namespace, "Inbox", inbox.name))
        self._whose: JsonObject = {}

    async def load(self) -> None:
        inbox = self._inbox
        self._whose = {"uid": inbox.uid, "witness": await ensure_witness(self._cluster, inbox.namespace)}
        await self._note.read()
        secret = SecretBookmark(self._cluster, inbox)
        await secret.load()
        if secret.notes:
            await self._write(self._whose | ({"uid": ""} if secret.is_left_over else {}), secret.notes)
            # Whoever still reads by the Secret stops, and nobody goes back to it later.
            await secret.save({})
        kept = self._note.content
        self.notes = kept.get("notes", {})
        self.is_left_over = kept.get("witness") == self._whose["witness"] and kept["uid"] != inbox.uid

    async def confirm(self) -> None:
        revision = self._note.revision
        await self._note.read()
        if self._note.revision != revision:
            _overtaken(self)

    async def save(self, notes: JsonObject) -> None:
        if self._note.content != self._whose | {"notes": notes}:
            await self._write(self._whose, notes)
        self.notes = notes

    async def _write(self, whose: JsonObject, notes: JsonObject) -> None:
        try:
            await self._note.write(whose | {"notes": notes})
        except Stale:
            _overtaken(self)


def secret_for(inbox: Inbox, name: str, notes: JsonObject) -> JsonObject:
    owner = {"apiVersion": API_VERSION, "kind": "Inbox", "name": inbox.name, "uid": inbox.uid}
    return {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "type": f"{GROUP}/bookmark",
        "data": {"notes": base64.b64encode(canonical(notes).encode()).decode()},
    }


def notes_in(secret: JsonObject) -> JsonObject:
    try:
        return dict(json.loads(base64.b64decode(secret["data"]["notes"])))
    except (KeyError, TypeError, ValueError):
        return {}
