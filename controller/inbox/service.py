"""All Inboxes of one replica. Each takes requests; one reads a source and writes status."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence, Set
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from aiohttp import web

from controller.api.base import JsonObject
from controller.api.names import lender_in
from controller.api.tenant import working_for
from controller.backends.kubernetes.services import ClusterServices
from controller.cluster.client import ClusterError
from controller.cluster.listing import Name, name_of
from controller.cluster.subscriptions import Scope, Subscription, Watch
from controller.cluster.tasks import set_within
from controller.inbox.delivery import INBOX_LABEL
from controller.inbox.endpoint import Endpoint
from controller.inbox.follow import Mirroring
from controller.inbox.intake import Intake
from controller.inbox.pending import PendingByInbox
from controller.inbox.runner import Runner
from controller.inbox.server import Listener, serve
from controller.inbox.standing import StoredInboxes

_STOP_SECONDS = 2
_LOADING_SECONDS = 20  # one Inbox that cannot be loaded must not keep the replica out of service


class _Used:
    """Tells the runners of changes to the objects of one kind that they use."""

    def __init__(
        self, runners: Mapping[Name, tuple[Runner, object]], used_by: Callable[[Runner], Name | None]
    ) -> None:
        self._runners = runners
        self._used_by = used_by

    def seen(self, body: JsonObject, deleted: bool) -> None:
        for runner, _ in self._runners.values():
            if self._used_by(runner) == name_of(body):
                runner.reload()

    def listed(self, scope: Scope, names: Set[Name]) -> None:
        for runner, _ in self._runners.values():
            if (used := self._used_by(runner)) and scope in (None, used[0]) and used not in names:
                runner.reload()


class InboxService:
    def __init__(
        self,
        services: ClusterServices,
        watch: Watch,
        namespaces: Sequence[str],
        listener: Listener | None,
        stored: StoredInboxes | None = None,
    ) -> None:
        self._stored = stored
        self._watch = watch
        self._listener = listener
        scopes: Sequence[Scope] = namespaces or (None,)
        self._listed = {scope: asyncio.Event() for scope in scopes}
        self._intake = Intake(services, PendingByInbox(cluster_wide=not namespaces), stored)
        self._endpoint = Endpoint(self._intake, self._find, listener.base_url if listener else "")
        self._server: web.BaseRunner | None = None
        self._runners: dict[Name, tuple[Runner, asyncio.Task[object]]] = {}
        self._scopes_with_inboxes: set[Scope] = set()
        self._tasks: set[asyncio.Task[object]] = set()
        self.is_ready = listener is None  # to take requests
        self._is_following = False
        self._is_leading = False
        self.deliveries = self._intake.deliveries

    @property
    def lacks_store(self) -> bool:
        inboxes = (runner.inbox for runner, _ in self._runners.values())
        return self._stored is None and any(inbox and inbox.is_marked for inbox in inboxes)

    async def start(self) -> None:
        if self._listener:
            self._server = await serve(self._listener, self._endpoint)
            self._spawn(self._get_ready())
        if self._listener or self._stored:
            self._follow_inboxes()
        if self._stored:
            self._spawn(self._check_with_store(self._stored))
            self._spawn(self._follow_standings(self._stored))

    async def _until_listed(self) -> None:
        for listed in self._listed.values():
            await listed.wait()

    async def _get_ready(self) -> None:
        await self._until_listed()
        await asyncio.gather(
            *(set_within(runner.loaded, _LOADING_SECONDS) for runner, _ in self._runners.values())
        )
        self.is_ready = True

    async def _check_with_store(self, stored: StoredInboxes) -> NoReturn:
        await self._until_listed()
        await stored.run()

    async def _follow_standings(self, stored: StoredInboxes) -> NoReturn:
        while True:
            await stored.next_check()
            await self._set_leading(self._is_leading)

    async def lead(self) -> None:
        self._follow_inboxes()
        await self._set_leading(True)

    async def follow(self) -> None:
        """Stop what `lead` started. Requests are still taken."""
        await self._set_leading(False)

    async def _set_leading(self, leading: bool) -> None:
        self._is_leading = leading
        await asyncio.gather(*(runner.review(has_lease=leading) for runner, _ in self._runners.values()))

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
            return
        if self._stored:
            self._stored.notice(body)
        for namespace in filter(None, (name[0], lender_in(body["spec"], name[0]))):
            if (scope := self._scope_of(namespace)) in self._listed:
                self._follow_what_inboxes_use(scope)
        if name in self._runners:
            runner = self._runners[name][0]
            template = runner.template
            runner.update(body)
            if runner.template != template:
                self._let_go_of(template)
        else:
            base_url = self._listener.base_url if self._listener else None
            runner = Runner(self._intake, body, base_url, self._is_leading)
            with working_for(name[0]):
                self._runners[name] = runner, self._spawn(runner.run())

    def listed(self, scope: Scope, names: Set[Name]) -> None:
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

    def _scope_of(self, namespace: str) -> Scope:
        return None if None in self._listed else namespace

    def _remove(self, name: Name) -> None:
        if name in self._runners:
            runner, task = self._runners.pop(name)
            task.cancel()
            if self._stored:
                self._stored.forget(name)
            self._let_go_of(runner.template)

    def _let_go_of(self, template: Name | None) -> None:
        async def release(namespace: str, name: str) -> None:
            # If this fails, the Template is let go when someone deletes it.
            with suppress(ClusterError):
                await self._intake.services.holds.release(namespace, "Template", name)

        if template and self._is_leading:
            self._spawn(release(*template))

    def _follow_inboxes(self) -> None:
        if not self._is_following:
            self._is_following = True
            self._spawn(self._watch(list(self._listed), [Subscription("Inbox", partial(Mirroring, self))]))

    def _follow_what_inboxes_use(self, scope: Scope) -> None:
        if scope not in self._scopes_with_inboxes:
            self._scopes_with_inboxes.add(scope)
            pending_by_inbox = self._intake.pending_by_inbox
            connections = _Used(self._runners, lambda runner: runner.connection)
            templates = _Used(self._runners, lambda runner: runner.template)
            subscriptions = [
                Subscription("Operation", partial(Mirroring, pending_by_inbox), label_selector=INBOX_LABEL),
                Subscription("Receipt", partial(Mirroring, pending_by_inbox.mirror_of_receipts(scope))),
                Subscription("Connection", partial(Mirroring, connections), metadata_only=True),
                Subscription("Template", partial(Mirroring, templates), metadata_only=True),
            ]
            self._spawn(self._watch([scope], subscriptions))

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
