"""A cluster, its targets and its operators, on virtual time. One seed decides everything that happens."""

import asyncio
import json
import time
from contextlib import ExitStack, suppress
from functools import partial
from random import Random

from pytest import MonkeyPatch

from controller.actions.sql import once
from controller.api.names import APPROVE, APPROVER, RESOLVE, Owner
from controller.api.problems import BackendError, Waiting
from controller.backends.kubernetes import receipts
from controller.backends.kubernetes.pages import keyed
from controller.cluster import backoff
from controller.reconcile.steps import once as once_verb
from controller.runtime import workers
from tests.simulation import database
from tests.simulation.api_server import NAMESPACE, ApiServer
from tests.simulation.billing import KEY_WINDOW, Billing
from tests.simulation.effects import Effects
from tests.simulation.process import Process
from tests.simulation.steps import GUARDS
from tests.simulation.store import SimulatedStore
from tests.simulation.virtual_time import EPOCH, VirtualLoop
from tests.testbed.manifests import connection

TIMEOUT = SETTLE = 10
_MOST_PASSES = 5000

_URL = {"url": "http://billing.test"}
_KEYS = {"idempotency": {"header": "Idempotency-Key", "window": f"{KEY_WINDOW:.0f}s"}}
CONNECTIONS = {
    "plain": connection("plain", timeout=f"{TIMEOUT}s", http=_URL),
    "keyed": connection("keyed", timeout=f"{TIMEOUT}s", http=_URL | _KEYS),
    "db": connection("db", timeout=f"{TIMEOUT}s", sql={"url": "postgresql://app@db.test/app"}),
}


class BrokenPromise(AssertionError):
    pass


class World:
    def __init__(self, seed=0, operators=1, verbose=False, splits_receipts=False, store_url=None):
        self.store, self._store_url = None, store_url
        self.uses_store = False  # for the operators that start from now on
        self.random = Random(seed)
        self.splits_receipts = splits_receipts  # into pages and archives, however small they are
        self.loop = VirtualLoop()
        self.fault_rate = 0.0
        self.down_until = {}
        self.own_skews = self.server_skews = (
            0,
        )  # what an operator's clock, and its API server's, may be off by
        self.replies_to_lose = []  # functions of a request; each loses one reply
        self.api = ApiServer(self.loop.wall_time)
        self.effects = Effects(self)
        self.billing = Billing(self)
        self.database = database.Database()
        self.processes = []
        self._operators = operators
        self._verbose = verbose
        self._errors = []
        self._passes = 0
        self._is_shut_down = False
        self._exits = ExitStack()

    def __enter__(self):
        patches = self._exits.enter_context(MonkeyPatch.context())
        patches.setattr(time, "time", self.loop.wall_time)
        patches.setattr(time, "monotonic", self.loop.time)
        patches.setattr(backoff, "random", Random(self.random.getrandbits(32)))
        patches.setattr(workers, "Damper", partial(workers.Damper, self.loop.time))
        patches.setattr(once, "session_for", database.session_for)
        patches.setattr(once, "LedgerTable", database.LedgerTable)
        if self.splits_receipts:
            patches.setattr(receipts, "FEWEST_IN_A_PAGE", 1)
            patches.setattr(once_verb, "FEWEST_TO_ARCHIVE", 1)
        if self._store_url:
            self.store = SimulatedStore(self, self._store_url, patches)
            self._exits.callback(self.store.close)
            self.uses_store = self.random.random() < 0.7
            if not self.uses_store:
                self.loop.call_later(
                    self.random.choice((0.1, 0.5, 3, 30)) * self.random.random(), self._move_in
                )
        self.loop.set_exception_handler(lambda loop, context: self._errors.append(context.get("exception")))
        self.api.watchers.append(self._tell_operators)
        self.apply(*CONNECTIONS.values())
        for _ in range(self._operators):
            self.start_operator()
        return self

    def __exit__(self, *_):
        self.shut_down()
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks))
        self.loop.close()
        self._exits.close()

    @property
    def now(self):
        return self.loop.wall_time()

    def run(self, seconds=1):
        self.loop.run_until_complete(asyncio.sleep(seconds))
        for error in filter(None, self._errors):
            raise error

    def spawn(self, work):
        task = self.loop.create_task(work)
        task.add_done_callback(lambda task: task.cancelled() or self._errors.append(task.exception()))
        return task

    def expect(self, holds, promise):
        """Not an `assert`: the product would take an exception from a target for an unknown outcome."""
        if not holds:
            self.trace("BROKEN", promise)
            self._errors.append(BrokenPromise(promise))

    def fail(self, error):
        self._errors.append(error)

    def skew_clocks(self):
        """Of the operators that start from now on. In some worlds the API servers disagree too."""
        self.own_skews = (0, 0, 60, -60, 3600, -3600)
        if self.random.random() < 0.25:
            self.server_skews = (0, 60, -60)

    @property
    def safe_guards(self):
        """How much of a key's window has passed can be told only by a clock that all share."""
        return [guard for guard in GUARDS if "Key" not in guard or self.server_skews == (0,)]

    @property
    def worst_skew(self):
        """Between the times that two operators record. A Date header has whole seconds."""
        return max(self.server_skews) - min(self.server_skews) + 2

    def skews(self):
        return self.random.choice(self.own_skews), self.random.choice(self.server_skews)

    def count_pass(self):
        self._passes += 1
        assert self._passes < _MOST_PASSES, "the operator is in a busy loop"

    def trace(self, *words):
        if self._verbose:
            print(f"{self.now - EPOCH:9.3f}", *words)

    def chance(self, weight):
        return self.fault_rate > 0 and self.random.random() < self.fault_rate * weight

    def latency(self):
        return self.random.random() * 0.02

    def is_down(self, what):
        return self.now < self.down_until.get(what, 0)

    def loses_reply(self, request):
        matching = next((matches for matches in self.replies_to_lose if matches(request)), None)
        if matching:
            self.replies_to_lose.remove(matching)
        return matching is not None

    def start_operator(self):
        if not self._is_shut_down:
            self.processes.append(Process(self))

    def _move_in(self):
        """A rolling update to a store, in which the last replica without one may stay for a while."""
        self.trace("move in")
        self.uses_store = True
        if old := [process for process in self.processes if not process.store]:
            self.crash(old[-1], restart_after=0.5)
            self.loop.call_later(self.random.choice((0.01, 1, 20)), self._move_in)

    @property
    def is_on_store(self):
        return self.uses_store and all(process.store for process in self.processes)

    async def keep_marked(self, inbox):
        while "store" not in self.api.get("Inbox", inbox.name).get("status", ()):
            if self.is_on_store and self.processes:
                process = self.processes[0]
                await asyncio.wait([process.spawn(_unless_held_up(process.mark(inbox)))])
            await asyncio.sleep(self.random.uniform(0, 2))

    def operations(self):
        """The inputs and phase of each, whether it is an object or a row."""
        found = [(each["spec"]["inputs"], each["status"]["phase"]) for each in self.api.all("Operation")]
        for row in self.store.rows.values() if self.store else ():
            if row.operation and not row.is_shown:
                found.append((row.subject().spec["inputs"], (row.spec() or {}).get("end", {}).get("phase")))
        return found

    def shut_down(self):
        """Also calls off the restarts of operators that crashed earlier."""
        self._is_shut_down = True
        self.kill_operators(restart_after=None)

    def crash(self, process, restart_after=2.0):
        self.trace("crash")
        process.kill()
        self.processes.remove(process)
        if restart_after is not None:
            self.loop.call_later(self.random.uniform(0, restart_after), self.start_operator)

    def kill_operators(self, restart_after=0.5):
        for process in list(self.processes):
            self.crash(process, restart_after)

    def _tell_operators(self, before, after):
        if self._verbose:
            body = after or before
            shown = body.get("status") if body["kind"] in ("Stack", "Operation") else body.get("spec")
            self.trace(
                body["kind"], "written" if after else "gone", json.dumps(body["metadata"]), json.dumps(shown)
            )
        for process in self.processes:
            process.notice(before, after)

    def apply(self, *manifests):
        for manifest in manifests:
            self.api.apply(manifest)

    def status(self, manifest):
        return self.find(manifest).get("status", {})

    def find(self, manifest):
        return self.api.get(manifest["kind"], manifest["metadata"]["name"], namespace_of(manifest))

    def receipt(self, manifest):
        """With the records of its pages put back in."""
        owner = owner_of(manifest)
        row = self.store and self.store.rows.get(owner.unlent)
        is_run_as_row = row and row.operation and not row.is_shown  # then any copy is from before
        if (
            row
            and row.receipt
            and (is_run_as_row or not self.api.get("Receipt", owner.receipt_name, owner.home))
        ):
            return {"kind": "Receipt", "metadata": {}, "spec": row.as_kept().spec}
        body = self.api.get("Receipt", owner.receipt_name, owner.home)
        if body is None or "pages" not in body["spec"]:
            return body
        found = {
            name: keyed(self.api.get("Receipt", name, owner.home)["spec"]["records"])
            for name in receipts.page_names(body)
        }
        return body | {"spec": receipts.receipt_from(body, found).spec}

    def delete(self, manifest):
        self.api.delete(manifest["kind"], manifest["metadata"]["name"], namespace_of(manifest))

    def annotate(self, manifest, name, value):
        self._annotate(manifest, {name: value})

    def _annotate(self, manifest, annotations):
        patch = {"metadata": {"annotations": annotations}}
        self.api.patch(manifest["kind"], manifest["metadata"]["name"], patch, namespace_of(manifest))

    def _shown(self, manifest, step, item):
        shown = next(entry for entry in self.status(manifest)["steps"] if entry["name"] == step)
        return shown if item is None else next(entry for entry in shown["items"] if entry["name"] == item)

    def approve(self, manifest, step, item=None, by="ada", **fields):
        uid, attempt = self.find(manifest)["metadata"]["uid"], self._shown(manifest, step, item)["attempt"]
        answer = {"uid": uid, "step": step, "item": item, "attempt": attempt, "approved": True} | fields
        self._annotate(manifest, {APPROVE: json.dumps(answer), APPROVER: by})

    def resolve(self, manifest, step, verdict, item=None, **outputs):
        """As the command line does it: by naming the attempt that the status shows."""
        shown = self._shown(manifest, step, item)
        request = {
            "step": step,
            "item": item,
            "attempt": shown["attempt"],
            "verdict": verdict,
            "outputs": outputs,
        }
        self.trace("resolve", request)
        self.annotate(manifest, RESOLVE, json.dumps(request))


async def _unless_held_up(work):
    with suppress(BackendError, Waiting):
        await work


def namespace_of(manifest):
    return manifest["metadata"].get("namespace", NAMESPACE)


def owner_of(manifest):
    return Owner.of(manifest["kind"], namespace_of(manifest), manifest["metadata"]["name"], manifest["spec"])
