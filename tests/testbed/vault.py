"""Vault in development mode: unsealed, in memory, with a version 2 key-value store at `secret/`."""

from functools import cached_property

import httpx

from tests.testbed.provision import program
from tests.testbed.server import HttpServer


class Vault(HttpServer):
    root_token = "dummy-root-token"
    process_name = "vault"

    @cached_property
    def api(self) -> httpx.Client:
        """As root: `api.get("/secret/data/app")`."""
        headers = {"X-Vault-Token": self.root_token}
        return httpx.Client(base_url=f"{self.url}/v1", headers=headers, timeout=60, trust_env=False)

    def start(self) -> None:
        self.process.start(
            [
                program("vault"),
                "server",
                "-dev",
                "-dev-no-store-token",
                f"-dev-root-token-id={self.root_token}",
                f"-dev-listen-address={self.host}:{self.port}",
            ],
            {"HOME": self.folder},
        )
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.kill()

    def is_ready(self) -> bool:
        try:
            return self.api.get("/secret/config").is_success
        except httpx.TransportError:
            return False
