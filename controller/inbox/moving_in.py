"""Imports the Receipts that the leader's watch shows without a mark, also those that need no pass."""

import asyncio
from contextlib import suppress
from typing import NoReturn

from controller.api.base import JsonObject
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.api.store_mark import mark_in
from controller.backends.kubernetes.receipts import owner_of
from controller.backends.postgresql.receipts import is_imported
from controller.backends.postgresql.store import Store
from controller.cluster.tasks import surviving

_AT_ONCE = 8
_RETRY_SECONDS = 1.0


class MovingIn:
    def __init__(self, store: Store) -> None:
        self._receipts = store.for_objects.receipts
        self._waiting: dict[Owner, object] = {}  # each with a token of the last event
        self._is_due = asyncio.Event()

    def notice(self, body: JsonObject, is_deleted: bool) -> None:
        if body["spec"].get("isPage"):
            return
        owner, mark = owner_of(body), mark_in(body["spec"])
        self._waiting.pop(owner, None)
        if not is_deleted and (mark is None or mark.is_waived):
            self._waiting[owner] = object()
            self._is_due.set()

    def left_in(self, namespace: str) -> list[Owner]:
        """Of those that can be an Inbox's."""
        return [each for each in self._waiting if (each.kind, each.namespace) == ("Operation", namespace)]

    def is_waiting(self, owner: Owner) -> bool:
        return owner in self._waiting

    async def run(self) -> NoReturn:
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            waiting = list(self._waiting.items())
            for start in range(0, len(waiting), _AT_ONCE):
                await asyncio.gather(*(self._import(*each) for each in waiting[start : start + _AT_ONCE]))
            if any(self._waiting.get(owner) is token for owner, token in waiting):
                await asyncio.sleep(_RETRY_SECONDS)
                self._is_due.set()

    async def _import(self, owner: Owner, token: object) -> None:
        with surviving("Moving into the store", owner):
            with suppress(Invalid):  # it never will, and its owner's status says why
                if (receipt := await self._receipts.load(owner)) and not is_imported(receipt):
                    return
            if self._waiting.get(owner) is token:
                del self._waiting[owner]
