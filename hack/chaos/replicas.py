"""The replicas, and the blows that they are dealt."""

import os
import random
import threading
import time
from collections import Counter
from contextlib import suppress

import httpx

from hack.chaos.senders import TOKEN
from tests.testbed.cluster import Namespace
from tests.testbed.operator import Operator
from tests.testbed.ports import HOST, free_port
from tests.testbed.waiting import eventually

# A standby must outlive the Lease to take it. If every replica were hit at random, hardly any would lead.
_RESPITE_SECONDS = 40

_probe = httpx.Client(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=1, trust_env=False)


class ServingReplica(Operator):
    """Serves the HTTP Inboxes, and counts as ready only once they can reach their keys."""

    def __init__(self, namespace: Namespace, **options: object) -> None:
        address = f"{HOST}:{free_port()}"
        super().__init__(namespace, "--inbox-address", address, **options)
        self.inboxes_url = f"http://{address}/inbox/{namespace.name}"

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            # With no key, it is refused at the last step.
            return super().is_ready() and _probe.post(f"{self.inboxes_url}/key", json={}).status_code == 400
        return False


class Replicas:
    def __init__(self, operators: list[Operator], chance: random.Random, *, elected: bool) -> None:
        self.operators = operators
        self.tally = Counter[str]()
        self._chance = chance
        self._elected = elected
        self._thaws: dict[Operator, threading.Timer] = {}
        self._began = time.monotonic()

    def pick_victim(self) -> Operator:
        """One that is ready. The others may be starting or frozen."""

        def ready() -> Operator | None:
            self.revive()
            for each in self._chance.sample(self.operators, len(self.operators)):
                if each is not self._spared() and not self._is_frozen(each) and each.is_ready():
                    return each
            return None

        return eventually(ready, "a replica to be ready", timeout=300, explain=self._log_tails)

    def wait_for_a_call(self, victim: Operator) -> None:
        """So that the blow lands on work in progress, at some point or other of it."""
        with victim.process.log_path.open("rb") as log, suppress(TimeoutError):
            log.seek(0, os.SEEK_END)
            eventually(lambda: b"once attempt" in log.read(), timeout=3, interval=0.01)
            self.tally["blows on a replica at work"] += 1
            time.sleep(self._chance.uniform(0, 0.2))

    def kill(self, victim: Operator) -> None:
        victim.restart(wait=False)
        self.tally["kills"] += 1

    def freeze(self, victim: Operator, seconds: float) -> None:
        victim.freeze()
        thaw = self._thaws[victim] = threading.Timer(seconds, victim.thaw)
        thaw.daemon = True
        thaw.start()
        self.tally["freezes"] += 1

    def wait_for_thaws(self) -> None:
        for thaw in self._thaws.values():
            thaw.join()

    def revive(self) -> None:
        """Restart replicas that exited by themselves, as a Deployment would."""
        for each in self.operators:
            if not each.process.running:
                each.start(wait=False)
                self.tally["unprompted exits"] += 1

    def count_in_logs(self, text: str) -> int:
        return sum(each.log().count(text) for each in self.operators)

    def _spared(self) -> Operator | None:
        turn = int((time.monotonic() - self._began) / _RESPITE_SECONDS)
        return self.operators[turn % len(self.operators)] if self._elected else None

    def _is_frozen(self, operator: Operator) -> bool:
        return operator in self._thaws and self._thaws[operator].is_alive()

    def _log_tails(self) -> str:
        return "\n".join(each.process.log_tail() for each in self.operators)
