"""Settles unguarded calls that are in doubt as a person would: by looking at the target."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from hack.chaos.workload import Workload
from tests.testbed.cluster import phase_of
from tests.testbed.manifests import Manifest


class Person:
    def __init__(self, workload: Workload) -> None:
        self.resolved: dict[str, str] = {}  # the ref, by the attempt
        self._workload = workload
        self._noticed: dict[str, float] = {}

    def resolve(self, operations: list[Manifest], longest_freeze: float = 0) -> None:
        """A frozen replica may be about to send. So a missing charge counts only after `longest_freeze`."""
        for each in operations:
            if phase_of(each) != "InDoubt" or not (ref := each["spec"]["inputs"]["ref"]).startswith("bare"):
                continue
            attempt = each["status"]["steps"][0]["attempt"]
            waited = time.monotonic() - self._noticed.setdefault(attempt, time.monotonic())
            charges = self._workload.charges_of(ref)
            if attempt in self.resolved or (not charges and waited < longest_freeze):
                continue
            verdict = ["--done", "--output", f"id={charges[0]['id']}"] if charges else ["--retry"]
            command = ["resolve", f"operation/{each['metadata']['name']}", "charge", *verdict, "--timeout=0"]
            # A late answer may settle it first, and the command then refuses.
            if self._workload.namespace.fixpoint(*command, check=False).returncode == 0:
                self.resolved[attempt] = ref

    @contextmanager
    def on_call(self, longest_freeze: float) -> Iterator[None]:
        """Meanwhile resolve the Inboxes' calls, since each holds up a lane."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(5):
                with suppress(httpx.HTTPError):  # the API server is restarted too
                    shown = self._workload.namespace.list("Operation", labelSelector="fixpoint.dev/inbox")
                    self.resolve(shown, longest_freeze)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
