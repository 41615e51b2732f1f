"""Plays the kubelet: runs a container as a local process, with its arguments and its account's token."""

import base64
import json
import os
from collections.abc import Sequence
from pathlib import Path

from tests.testbed.apiserver import ApiServer
from tests.testbed.cluster import FIXPOINT, Namespace
from tests.testbed.manifests import REPOSITORY, Manifest
from tests.testbed.ports import answers_ok
from tests.testbed.process import Process
from tests.testbed.provision import program
from tests.testbed.server import Server


def token_of(namespace: Namespace, account: str) -> str:
    path = namespace.cluster.path("ServiceAccount", namespace.name, f"{account}/token")
    return str(namespace.cluster.request("POST", path, {"spec": {}})["status"]["token"])


def kubeconfig_of(apiserver: ApiServer, namespace: Namespace, account: str) -> Path:
    """Stands for the token and the namespace that are mounted in a Pod."""
    path = apiserver.write_kubeconfig(token=token_of(namespace, account))
    config = json.loads(path.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace.name
    path.write_text(json.dumps(config))
    return path


class Replica(Server):
    """One Pod of the Deployment installed in `home`. `arguments` follow the Deployment's own."""

    def __init__(self, apiserver: ApiServer, home: Namespace, *arguments: str) -> None:
        super().__init__()
        self.apiserver, self.home = apiserver, home
        self.pod: Manifest = home.get("Deployment", "fixpoint")["spec"]["template"]["spec"]
        (self.container,) = self.pod["containers"]
        self.process = Process(self.folder, "operator")
        self._extra_arguments = arguments

    @property
    def pid(self) -> int:
        assert self.process.handle, "it is not running"
        return self.process.handle.pid

    def url(self, port_name: str) -> str:
        return f"http://{self._address(port_name)}"

    def start(self) -> None:
        self._launch([*map(self._localised, self.container["args"]), *self._extra_arguments])
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.stop(timeout=self.pod["terminationGracePeriodSeconds"])

    def close(self) -> None:
        self.stop()  # and so release the Lease
        print(self.process.log_tail())
        super().close()

    def is_ready(self) -> bool:
        probes = (self.container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness"))
        return all(answers_ok(self.url(probe["port"]) + probe["path"]) for probe in probes)

    def _launch(self, arguments: Sequence[str]) -> None:
        kubeconfig = kubeconfig_of(self.apiserver, self.home, self.pod["serviceAccountName"])
        variables: dict[str, object] = {"KUBECONFIG": kubeconfig}
        for variable in self.container["env"]:
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                value = self.home.get("Secret", source["name"])["data"][source["key"]]
                variables[variable["name"]] = base64.b64decode(value).decode()
        self.process.start([FIXPOINT, *arguments], variables)

    def _address(self, port_name: str) -> str:
        return f"{self.host}:{self._port(port_name)}"

    def _localised(self, argument: str) -> str:
        """Fills in variables as the kubelet does, and moves each declared port to a free one on loopback."""
        for variable in self.container["env"]:
            if variable.get("valueFrom") == {
                "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}
            }:
                argument = argument.replace(f"$({variable['name']})", self.home.name)
        if "=:" not in argument:
            return argument
        option, _, number = argument.partition("=:")
        names = {port["containerPort"]: port["name"] for port in self.container["ports"]}
        return f"{option}={self._address(names[int(number)])}"


def run_e2e(namespace: Namespace, leader: Replica, standby: Replica) -> None:
    """Run hack/e2e.sh in `namespace`. Where it would roll the Deployment, the leader gets SIGTERM."""
    path = os.pathsep.join([str(FIXPOINT.parent), str(program("kubectl").parent), os.environ["PATH"]])
    settings = {
        "PATH": path,
        "E2E_NAMESPACE": namespace.name,
        "E2E_INBOX": standby.url("inbox"),
        "E2E_RESTART": f"kill {leader.pid}",
    }
    variables = [f"{name}={value}" for name, value in settings.items()]
    namespace.cluster.run(["env", *variables, str(REPOSITORY / "hack" / "e2e.sh")], timeout=500)
