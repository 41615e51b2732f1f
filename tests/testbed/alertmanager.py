"""Alertmanager, whose silences are a third party's non-idempotent create."""

from functools import cached_property

import httpx

from tests.testbed.ports import answers_ok
from tests.testbed.provision import program
from tests.testbed.server import HttpServer


class Alertmanager(HttpServer):
    process_name = "alertmanager"

    @cached_property
    def api(self) -> httpx.Client:
        """The v2 API: `api.get("/silences")`."""
        return httpx.Client(base_url=f"{self.url}/api/v2", trust_env=False)

    def start(self) -> None:
        (self.folder / "config.yaml").write_text("route: {receiver: none}\nreceivers: [{name: none}]\n")
        self.process.start(
            [
                program("prometheus-alertmanager"),
                "--config.file=config.yaml",
                "--storage.path=data",
                f"--web.listen-address={self.host}:{self.port}",
                "--cluster.listen-address=",
            ]
        )
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.stop()

    def is_ready(self) -> bool:
        return answers_ok(f"{self.url}/-/ready")
