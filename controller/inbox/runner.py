"""One Inbox on one replica: keeps its credentials current and, if it looks after it, its source and status.

On etcd the leader looks after every Inbox. With a store, whichever replica has claimed it there does.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

from controller.api.base import JsonObject
from controller.api.dependencies import Dependency, Named
from controller.api.http_source import HttpSource
from controller.api.inbox import ScheduleSource
from controller.api.names import lender_in
from controller.api.problems import BackendError, Invalid, Waiting, at
from controller.api.revision import Revision
from controller.cluster.listing import Name, name_of
from controller.cluster.tasks import cancel_and_wait, set_within, surviving
from controller.connections.brokers import BROKER_TYPES
from controller.inbox.answers import answer_questions
from controller.inbox.dead_letters import DeadLetters
from controller.inbox.definition import Inbox, has_store_mark, marks_of, open_spec, read_inbox
from controller.inbox.follow import follow_secret
from controller.inbox.intake import Intake
from controller.inbox.pump import Feed, Pump, feed_through
from controller.inbox.schedule import open_schedule
from controller.inbox.standing import Standing, StoredInboxes, no_store
from controller.inbox.status import Health, Ticks
from controller.inbox.status_writer import StatusWriter
from controller.inbox.verifier import Verifier
from controller.reconcile.lending import sound_revision, template_for
from controller.reconcile.secrets import SecretResolver

Job = Callable[[], Coroutine[Any, Any, object]]

_RETRY_SECONDS = 1
# No watch tells of a change to a namespace's labels, by which a Template may allow it.
_LENDER_RECHECK_SECONDS = 15
_SUSPENDED = Health(None, "Suspended", "taking no new messages; set suspend to false to go on")
_NO_LISTENER = Health(
    "Stalled", "NoListener", "the operator takes no requests; start it with --inbox-address"
)

log = logging.getLogger(__name__)


class _Shared(NamedTuple):
    """The key of a job that reads a queue beside other replicas."""

    source: Hashable


class Runner:
    def __init__(self, intake: Intake, body: JsonObject, base_url: str | None, leading: bool) -> None:
        self.inbox: Inbox | None = None
        self.verifier: Verifier | None = None
        self.connection: Name | None = None  # of the source, from before it is read
        # False until this generation's secrets have been read, or found missing.
        self.loaded = asyncio.Event()
        self._intake = intake
        self._services = intake.services
        self._body = body
        self._namespace, self._name = name_of(body)
        self._title = f"Inbox/{self._namespace}/{self._name}"
        self._base_url = base_url
        self._stored = intake.stored
        self._has_lease = leading
        self._leading, self._standing = self._part()
        self._has_questions = asyncio.Event()
        self._stale = asyncio.Event()
        self._status = StatusWriter(intake, self._current, lambda: self._body, base_url)
        self._jobs: dict[Hashable, asyncio.Task[object]] = {}

    @property
    def template(self) -> Name | None:
        named = self._body["spec"].get("template")
        return (named.get("namespace", self._namespace), named["name"]) if named else None

    def update(self, body: JsonObject) -> None:
        is_edited = any(
            body["metadata"][name] != self._body["metadata"][name] for name in ("uid", "generation")
        )
        if is_edited or any(read(body) != read(self._body) for read in (marks_of, has_store_mark)):
            self.loaded.clear()
            self._stale.set()
        self._body = body
        self._status.refresh()
        self._has_questions.set()

    def reload(self) -> None:
        self._stale.set()

    async def review(self, has_lease: bool) -> None:
        """For when the Lease, or its standing with the store, may have changed hands."""
        self._has_lease = has_lease
        if (part := self._part()) == (self._leading, self._standing):
            return
        (self._leading, self._standing), self._status.ticks = part, None
        self._stale.set()
        if not self._leading:
            # Not left to the next load, which needs the API server.
            await self._end(lambda key: not isinstance(key, Named | _Shared))

    def _part(self) -> tuple[bool, Standing | None]:
        if self._stored is None:
            return self._has_lease, None
        name = self._namespace, self._name
        return self._stored.looks_after(name, self._has_lease), self._stored.standing(name)

    def _obstacle(self, inbox: Inbox) -> Health | None:
        """Why its keys cannot be reached."""
        if self._stored and self._standing:
            return self._stored.obstacle(inbox, self._standing)
        return no_store(inbox.namespace) if inbox.is_marked else None

    async def run(self) -> NoReturn:
        try:
            while True:
                self._stale.clear()
                with surviving("Loading an Inbox", self._title):
                    await self._load()
                    await set_within(self._stale, _LENDER_RECHECK_SECONDS if self._current().lender else None)
                    continue
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            await self._end(lambda _: True)

    async def _load(self) -> None:
        inbox, closed = await self._read(self._body)
        needs: set[Dependency] = set()
        resolver = SecretResolver(self._services, inbox.namespace, needs.add)
        jobs: dict[Hashable, Job] = {}
        verifier, health, self.connection, obstacle = None, None, None, self._obstacle(inbox)
        try:
            if inbox.source and inbox.source.http:
                verifier = await self._verifier(inbox.source.http, resolver)
                health = Health("Ready", "Listening", "taking requests")
                health = _NO_LISTENER if self._base_url is None else health
            elif obstacle:
                pass
            elif inbox.source and inbox.source.schedule:
                jobs |= self._schedule_job(inbox, inbox.source.schedule, resolver)
            elif inbox.is_open and (self._leading or self._may_share(inbox)):
                jobs |= await self._source_job(inbox, resolver)
        except Waiting as error:
            health = Health("Reconciling", "Waiting", str(error))
        except Invalid as error:
            health = Health("Stalled", "Invalid", resolver.redactor.redact(str(error)))

        for need in needs:
            assert isinstance(need, Named)
            if need.kind == "Secret":
                jobs[need] = partial(
                    follow_secret, self._services.cluster, inbox.namespace, need.name, self.reload
                )
        jobs |= {
            "status": self._status.keep_status,
            "counts": self._status.keep_counts,
            "retries": self._read_retried,
        }
        if self._stored and self._standing in (Standing.OBJECTS, Standing.UNMARKED):
            jobs["mark"] = partial(self._mark, self._stored)
        elif self._stored and not obstacle:
            jobs["questions"] = partial(self._answer_questions, self._stored)
        self.inbox, self.verifier, self._status.health = inbox, verifier, obstacle or closed or health
        if self._body["metadata"]["generation"] == inbox.generation:
            self.loaded.set()
        await self._end(lambda key: key not in jobs)
        for key, job in jobs.items():
            if key not in self._jobs and (self._leading or isinstance(key, Named | _Shared)):
                self._jobs[key] = asyncio.create_task(job())
        self._status.refresh()

    async def _read(self, body: JsonObject) -> tuple[Inbox, Health | None]:
        """And why it takes no new messages, if it takes none."""
        revision = obstacle = None
        try:
            revision = await self._revision(body["spec"])
        except Waiting as error:
            obstacle = Health("Reconciling", "Waiting", str(error))
        except Invalid as error:
            obstacle = Health("Stalled", "Invalid", str(error))
        inbox = await read_inbox(body, self._services.templates, revision)
        if inbox.problem:
            return inbox, Health("Stalled", "Invalid", inbox.problem)
        if obstacle:
            return replace(inbox, spec=None, problem=obstacle.message), obstacle
        return inbox, None if inbox.is_open else _SUSPENDED

    async def _revision(self, declared: JsonObject) -> Revision | None:
        if "template" not in declared:
            return None
        name, lender = declared["template"]["name"], lender_in(declared, self._namespace)
        named = Named("Template", name, lender or "")
        template = await template_for(self._services, self._namespace, named, lambda _: None)
        if self._leading and not template.is_held:
            await self._services.holds.hold(lender or self._namespace, Named("Template", name))
        return sound_revision(template)

    async def _verifier(self, source: HttpSource, resolver: SecretResolver) -> Verifier:
        with at("source", "http"):
            return Verifier(await resolver.reveal(await self._services.templates.render(source, {})))

    async def _source_job(self, inbox: Inbox, resolver: SecretResolver) -> dict[Hashable, Job]:
        spec = open_spec(inbox)
        types = BROKER_TYPES if spec.source.queue else ("sql",)
        self.connection = inbox.namespace, spec.source.chosen()[1].connection
        connection = await resolver.live_connection(self.connection[1], types)
        # The job starts anew when the source, the Connection or its credentials change.
        key = spec.source.model_dump_json(), spec.ordered, connection.spec.model_dump_json()
        # Kafka's readers would have one bookmark between them.
        is_shared = self._may_share(inbox) and not connection.spec.kafka
        return {
            _Shared(key) if is_shared else key: partial(self._pump, feed_through(connection, inbox), resolver)
        }

    def _may_share(self, inbox: Inbox) -> bool:
        spec = open_spec(inbox)
        return bool(self._stored and spec.source.queue and not spec.ordered)

    def _schedule_job(
        self, inbox: Inbox, source: ScheduleSource, resolver: SecretResolver
    ) -> dict[Hashable, Job]:
        """Also while the Inbox takes no messages, so that an edit of the line is noted when it is made."""

        def show(ticks: Ticks) -> None:
            self._status.ticks = ticks
            self._status.refresh()

        feed = Feed(
            "the schedule",
            Health("Ready", "Scheduled", f"running at {source.cron} in {source.time_zone}"),
            lambda bookmark, _: open_schedule(
                source, lambda: self._body, self._services.clock, show, bookmark
            ),
        )
        return {(source.model_dump_json(), inbox.uid, inbox.is_open): partial(self._pump, feed, resolver)}

    async def _pump(self, feed: Feed, resolver: SecretResolver) -> None:
        def report(health: Health) -> None:
            health = Health(health.holds, health.reason, resolver.redactor.redact(health.message))
            if health != self._status.source_health:
                log.info("%s", health.message, extra={"owner": self._title})
                self._status.source_health = health
                self._status.refresh()

        self._status.ticks = None
        try:
            await Pump(self._intake, self._current, report).run(feed)
        finally:
            self._status.source_health = None

    def _current(self) -> Inbox:
        assert self.inbox
        return self.inbox

    async def _end(self, is_over: Callable[[Hashable], bool]) -> None:
        ending = [self._jobs.pop(key) for key in list(self._jobs) if is_over(key)]
        await cancel_and_wait(ending)

    async def _mark(self, stored: StoredInboxes) -> NoReturn:
        while True:
            try:
                mark = await stored.first_mark(self._current())
                await self._status.patch({"store": {"revision": None, "isWaived": None, **mark.wire()}})
            except (BackendError, Waiting) as error:
                self._status.health = Health("Reconciling", "MovingIn", f"cannot use the store yet: {error}")
                self._status.refresh()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _answer_questions(self, stored: StoredInboxes) -> NoReturn:
        while True:
            self._has_questions.clear()
            with surviving("Answering about a key", self._title):
                await answer_questions(stored.store, self._body)
                await self._has_questions.wait()
                continue
            await asyncio.sleep(_RETRY_SECONDS)

    async def _read_retried(self) -> NoReturn:
        pending_operations = await self._intake.pending_by_inbox.of(self._current())
        while True:
            await pending_operations.wait_until(lambda: pending_operations.retried, None)
            for name in sorted(pending_operations.retried):
                with surviving("Reading a dead letter again", f"Operation/{self._namespace}/{name}"):
                    await DeadLetters(self._intake).read_again(self._current(), name)
            await asyncio.sleep(_RETRY_SECONDS)
