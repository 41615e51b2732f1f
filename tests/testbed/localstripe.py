"""localstripe as a stand-in for Stripe. It ignores `Idempotency-Key`, and forgets all at a restart."""

from functools import cached_property

import httpx

from tests.testbed.ports import accepts_connections
from tests.testbed.provision import pinned_python
from tests.testbed.server import HttpServer

# Its own command listens on every interface, and writes its data to a fixed path in /tmp.
LAUNCHER = """
import sys
from aiohttp import web
from localstripe import resources, server

resources.Store.dump_to_disk = lambda self: None
web.run_app(server.app, host=sys.argv[1], port=int(sys.argv[2]))
"""


class LocalStripe(HttpServer):
    key = "sk_test_dummy"
    process_name = "localstripe"

    @cached_property
    def api(self) -> httpx.Client:
        """`api.get("/customers")`."""
        return httpx.Client(base_url=f"{self.url}/v1", auth=(self.key, ""), timeout=60, trust_env=False)

    def start(self) -> None:
        self.process.start([pinned_python(), "-c", LAUNCHER, self.host, self.port])
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.kill()

    def is_ready(self) -> bool:
        return accepts_connections(self.port)
