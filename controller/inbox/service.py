"""All Inboxes of one replica. Each takes requests; only the leader reads queues and writes status."""

import asyncio
from collections.abc import Coroutine, Sequence, Set
from typing import Any

from aiohttp import web

from controller.api.base import JsonObject
from controller.api.tenant import working_for
from controller.cluster.client import path_of
from controller.inbox.backlog import Backlogs
from controller.inbox.delivery import INBOX_LABEL
from controller.inbox.endpoint import Endpoint
from controller.inbox.follow import Name, follow, name_of
from controller.inbox.intake import Intake
from controller.inbox.runner import Runner
from controller.inbox.server import Listener, serve
from controller.reconcile.services import Services

__all__ = ["InboxService", "Listener"]

_STOP_SECONDS = 2


class InboxService:
    def __init__(self, services: Services, namespaces: Sequence[str], listener: Listener | None) -> None:
        self._cluster = services.cluster
        self._listener = listener
        scopes: Sequence[str | None] = namespaces or (None,)
        self._listed = {scope: asyncio.Event() for scope in scopes}
        self._intake = Intake(services, Backlogs(cluster_wide=not namespaces))
        self._endpoint = Endpoint(self._intake, self._find, listener.base_url if listener else "")
        self._server: web.BaseRunner | None = None
        self._runners: dict[Name, tuple[Runner, asyncio.Task[object]]] = {}
        self._scopes_with_inboxes: set[str | None] = set()
        self._tasks: set[asyncio.Task[object]] = set()
        self._is_following = False
        self._is_leading = False
        self.deliveries = self._intake.deliveries

    async def start(self) -> None:
        if self._listener:
            self._server = await serve(self._listener, self._endpoint)
            self._follow_inboxes()

    async def lead(self) -> None:
        self._follow_inboxes()
        await self._set_leading(True)

    async def follow(self) -> None:
        """Stop what `lead` started. Requests are still taken."""
        await self._set_leading(False)

    async def _set_leading(self, leading: bool) -> None:
        self._is_leading = leading
        await asyncio.gather(*(runner.set_leading(leading) for runner, _ in self._runners.values()))

    async def stop(self) -> None:
        self._endpoint.drain()
        server, self._server = self._server, None
        if server:
            await server.cleanup()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_STOP_SECONDS)

    def seen(self, body: JsonObject, deleted: bool) -> None:
        name = name_of(body)
        if deleted:
            self._remove(name)
        elif name in self._runners:
            self._runners[name][0].update(body)
        else:
            self._follow_operations(self._scope_of(name[0]))
            base_url = self._listener.base_url if self._listener else None
            runner = Runner(self._intake, body, base_url, self._is_leading)
            with working_for(name[0]):
                self._runners[name] = runner, self._spawn(runner.run())

    def listed(self, scope: str | None, names: Set[Name]) -> None:
        for name in self._runners.keys() - names:
            if scope in (None, name[0]):
                self._remove(name)
        self._listed[scope].set()

    async def _find(self, namespace: str, name: str) -> Runner | None:
        if listed := self._listed.get(self._scope_of(namespace)):
            await listed.wait()
        if (namespace, name) not in self._runners:
            return None
        runner = self._runners[namespace, name][0]
        await runner.loaded.wait()
        return runner

    def _scope_of(self, namespace: str) -> str | None:
        return None if None in self._listed else namespace

    def _remove(self, name: Name) -> None:
        if name in self._runners:
            self._runners.pop(name)[1].cancel()

    def _follow_inboxes(self) -> None:
        if not self._is_following:
            self._is_following = True
            for scope in self._listed:
                self._spawn(follow(self._cluster, scope, path_of("Inbox", scope), {}, self))

    def _follow_operations(self, scope: str | None) -> None:
        if scope not in self._scopes_with_inboxes:
            self._scopes_with_inboxes.add(scope)
            path, selector = path_of("Operation", scope), {"labelSelector": INBOX_LABEL}
            self._spawn(follow(self._cluster, scope, path, selector, self._intake.backlogs))
            receipts = self._intake.backlogs.mirror_of_receipts(scope)
            self._spawn(follow(self._cluster, scope, path_of("Receipt", scope), {}, receipts))

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
