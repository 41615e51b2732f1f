"""JupyterHub's REST API: users, groups whose members are added and removed, and tokens shown once."""

import re
from functools import cached_property

import httpx

from tests.testbed.ports import answers_ok
from tests.testbed.provision import pinned_python
from tests.testbed.server import HttpServer

# The proxy only routes browsers to notebooks, so the hub gets one that does nothing.
CONFIG = """
from jupyterhub.proxy import Proxy

class NoProxy(Proxy):
    should_start = False
    async def add_route(self, *_): pass
    async def delete_route(self, *_): pass
    async def get_all_routes(self): return {{}}

c.JupyterHub.proxy_class = NoProxy
c.JupyterHub.bind_url = c.JupyterHub.hub_bind_url = {url!r}
c.JupyterHub.authenticator_class = "null"
c.JupyterHub.services = [{{"name": "fixpoint", "api_token": {token!r}}}]
c.JupyterHub.load_roles = [
    {{"name": "fixpoint", "services": ["fixpoint"], "scopes": ["admin:users", "admin:groups", "tokens"]}}
]
"""


class JupyterHub(HttpServer):
    token = "hub-administrator-token"
    process_name = "jupyterhub"

    @cached_property
    def api(self) -> httpx.Client:
        """As the administrator: `api.get("/users")`."""
        headers = {"Authorization": f"token {self.token}"}
        return httpx.Client(base_url=f"{self.url}/hub/api", headers=headers, timeout=60, trust_env=False)

    def writes(self) -> list[str]:
        """Each request in the hub's own log that is no GET, such as `201 POST /users/ada`."""
        logged = re.findall(r"\] (\d{3} (?:POST|PUT|PATCH|DELETE)) /hub/api(\S+)", self.process.log())
        return [" ".join(each) for each in logged]

    def start(self) -> None:
        (self.folder / "jupyterhub_config.py").write_text(CONFIG.format(url=self.url, token=self.token))
        self.process.start([pinned_python(), "-m", "jupyterhub"])
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.kill()

    def is_ready(self) -> bool:
        return answers_ok(f"{self.url}/hub/api/")
