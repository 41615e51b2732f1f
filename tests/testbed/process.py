"""A child process with a log and a pid file, which any process that knows its folder can stop."""

import os
import pwd
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tests.testbed.waiting import eventually


def unprivileged(folder: Path) -> dict[str, Any]:
    """Popen options for servers that refuse to run as root. Hands `folder` to the account they will use."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def run_setup(command: Sequence[object], folder: Path, **options: Any) -> str:
    """Run a one-time command, and give its output. What it wrote to stderr shows only if it fails."""
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def kill_all_under(folder: Path) -> None:
    for pid_file in folder.rglob("*.process"):
        Process(pid_file.parent, pid_file.stem).kill()


def peak_rss_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


class Process:
    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self.log_path = folder / f"{name}.log"
        self._folder = folder
        self._pid_file = folder / f"{name}.process"
        self._child: subprocess.Popen[bytes] | None = None

    def start(
        self, command: Sequence[object], env: Mapping[str, object] | None = None, **options: Any
    ) -> None:
        if self.running:
            raise RuntimeError(f"{self.name} is already running")
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                list(map(str, command)),
                cwd=self._folder,
                env=os.environ | {name: str(value) for name, value in (env or {}).items()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                **options,
            )
        self._pid_file.write_text(f"{self._child.pid} {_start_tick(self._child.pid)}")

    def wait_until(self, ready: Callable[[], bool], timeout: float = 120) -> None:
        def check() -> bool:
            if not self.running:
                raise RuntimeError(f"{self.name} exited with {self.returncode}:\n{self.log_tail()}")
            return ready()

        eventually(check, f"{self.name} to be ready", timeout=timeout, interval=0.15, explain=self.log_tail)

    @property
    def handle(self) -> psutil.Process | None:
        """The live process, or None once it has ended."""
        if self._child:
            self._child.poll()
        # ValueError: another thread is just writing the file.
        with suppress(FileNotFoundError, ValueError, ProcessLookupError, psutil.NoSuchProcess):
            pid, started = self._pid_file.read_text().split()
            process = psutil.Process(int(pid))
            if _start_tick(process.pid) == started and not _has_ended(process):
                return process
        return None

    def family(self) -> list[psutil.Process]:
        """The live process and its descendants."""
        if not (process := self.handle):
            return []
        with suppress(psutil.NoSuchProcess):
            return [process, *process.children(recursive=True)]
        return [process]

    @property
    def running(self) -> bool:
        return self.handle is not None

    @property
    def returncode(self) -> int | None:
        if self._child is None:
            return None
        return self._child.poll() if self.running else self._child.wait()

    def send_signal(self, number: int) -> None:
        if process := self.handle:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def wait(self, timeout: float = 60) -> int | None:
        eventually(lambda: not self.running, f"{self.name} to exit", timeout=timeout, explain=self.log_tail)
        return self.returncode

    def stop(self, number: int = signal.SIGTERM, timeout: float = 60) -> int | None:
        """Ask the process to end, and return its exit code."""
        self.send_signal(number)
        self.send_signal(signal.SIGCONT)
        try:
            return self.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        """SIGKILL the process and its descendants."""
        if family := self.family():
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            self.wait()

    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def log_tail(self, lines: int = 40) -> str:
        return "\n".join([f"--- end of {self.log_path}", *self.log().splitlines()[-lines:]])


def _has_ended(process: psutil.Process) -> bool:
    # A main thread shows as a zombie while the others are still closing the process's sockets.
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def _start_tick(pid: int) -> str:
    """Tells a process from a later one with its pid. Unlike a start time, it ignores changes of the clock."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
