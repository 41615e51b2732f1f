"""`fixpoint run` as a subprocess that a test can kill, freeze and measure."""

import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import httpx
import psutil

from tests.testbed.cluster import FIXPOINT, Namespace
from tests.testbed.ports import answers_ok
from tests.testbed.process import Process, peak_rss_bytes
from tests.testbed.server import Server


def skewed(seconds: float) -> list[object]:
    """The `command` of an operator whose wall clock is this far ahead."""
    return [sys.executable, "-P", Path(__file__).with_name("skewed.py"), seconds, "run"]


class Operator(Server):
    """Watches `namespace`. `arguments` follow the standard ones; `command` stands for `fixpoint run`."""

    def __init__(
        self,
        namespace: Namespace,
        *arguments: str,
        everywhere: bool = False,  # only on an API server that nothing else uses
        leader_election: bool = False,
        kubeconfig: Path | None = None,
        env: Mapping[str, str] | None = None,
        command: Sequence[object] = (FIXPOINT, "run"),
        folder: Path | None = None,
    ) -> None:
        super().__init__(folder)
        self.namespace = namespace
        address = f"{self.host}:{self._port('health')}"
        self.health_url = f"http://{address}"
        self.process = Process(self.folder, "operator")
        election = ["--lease-namespace", namespace.name] if leader_election else ["--no-leader-election"]
        self._command = [
            *command,
            *([] if everywhere else ["--namespace", namespace.name]),
            *election,
            "--health-address",
            address,
            *arguments,
        ]
        self._env = {
            "KUBECONFIG": kubeconfig or namespace.cluster.operator_kubeconfig,
            "PYTHONUNBUFFERED": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **(env or {}),
        }
        namespace.log_tails.append(self.process.log_tail)

    def start(self, *, wait: bool = True) -> None:
        self.process.start(self._command, self._env)
        if wait:
            self.process.wait_until(self.is_ready)

    def is_ready(self) -> bool:
        return answers_ok(f"{self.health_url}/readyz")

    def stop(self) -> None:
        """SIGTERM, and wait for the drain. The exit code is then in `process.returncode`."""
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def restart(self, *, wait: bool = True) -> None:
        """SIGKILL, then start."""
        self.kill()
        self.start(wait=wait)

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def log(self) -> str:
        """The output of every start so far."""
        return self.process.log()

    def metrics(self) -> str:
        return httpx.get(f"{self.health_url}/metrics", trust_env=False).raise_for_status().text

    def cpu_seconds(self) -> float:
        times = self._handle().cpu_times()
        return times.user + times.system

    def peak_rss_bytes(self) -> int:
        return peak_rss_bytes(self._handle().pid)

    def _handle(self) -> psutil.Process:
        if handle := self.process.handle:
            return handle
        raise RuntimeError(f"The operator is not running:\n{self.process.log_tail()}")
