"""What all servers share: a state folder, fixed ports, and a life cycle."""

import secrets
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Self

from filelock import FileLock

from tests.testbed.ports import HOST, free_port
from tests.testbed.process import Process, kill_all_under


def temporary_folder(name: str) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=f"fixpoint-{name}-"))
    folder.chmod(0o711)  # under root, databases run as another user and must reach their own folders
    return folder


def unique_name(prefix: str, separator: str = "-") -> str:
    return f"{prefix}{separator}{secrets.token_hex(4)}"


class Service(ABC):
    """Runs inside a `with` block, and can `stop` and `start` again on the same port with the same data."""

    host = HOST

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        self.stop()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Server(Service):
    """A service in other processes. Its state is in `folder`: two objects on one folder are one server."""

    def __init__(self, folder: Path | None = None) -> None:
        self._owns_folder = folder is None
        self.folder = (folder or temporary_folder(type(self).__name__.lower())).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)

    @abstractmethod
    def is_ready(self) -> bool: ...

    def ensure_started(self) -> Self:
        """Start the server unless another process that shares the folder has."""
        with FileLock(self.folder / "start.lock"):
            processes = [Process(self.folder, path.stem) for path in self.folder.glob("*.process")]
            if not processes:
                self.start()
            for process in processes:
                process.wait_until(self.is_ready)
        return self

    def close(self) -> None:
        kill_all_under(self.folder)
        if self._owns_folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _remember(self, name: str, choose: Callable[[], object]) -> str:
        path = self.folder / name
        with FileLock(self.folder / "remember.lock"):
            if not path.exists():
                path.write_text(str(choose()))
            return path.read_text()

    def _port(self, name: str) -> int:
        return int(self._remember(f"{name}.port", free_port))


class HttpServer(Server):
    """One process, named `process_name`, that answers HTTP at `url`."""

    process_name: str

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.port = self._port("http")
        self.url = f"http://{self.host}:{self.port}"
        self.process = Process(self.folder, self.process_name)
