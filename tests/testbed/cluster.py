"""A small synchronous Kubernetes client on kept-alive connections. kubectl is slow under emulation."""

import hashlib
import json
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import httpx
import yaml

from tests.testbed.manifests import FIXPOINT_API, REPOSITORY, Manifest
from tests.testbed.provision import program
from tests.testbed.server import unique_name
from tests.testbed.waiting import DEFAULT_TIMEOUT, eventually

FIXPOINT = Path(sys.executable).with_name("fixpoint")

API_VERSIONS = {
    **dict.fromkeys(
        ["Stack", "Operation", "Template", "Connection", "Inbox", "Receipt", "NamespaceRecord"], FIXPOINT_API
    ),
    **dict.fromkeys(
        ["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"], "rbac.authorization.k8s.io/v1"
    ),
    **dict.fromkeys(
        ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"], "admissionregistration.k8s.io/v1"
    ),
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "Deployment": "apps/v1",
    "FlowSchema": "flowcontrol.apiserver.k8s.io/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
}
CRD_DIGEST = "testbed.fixpoint.dev/digest"

Source = Manifest | str | Iterable[Manifest]


class ApiError(Exception):
    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        is_json = "json" in response.headers.get("Content-Type", "")
        self.message: str = response.json().get("message", response.text) if is_json else response.text
        super().__init__(f"{self.status}: {self.message}")


def phase_of(owner: Manifest) -> str | None:
    """The phase, once the operator has seen the latest spec."""
    status = owner.get("status", {})
    return (
        status.get("phase") if status.get("observedGeneration") == owner["metadata"]["generation"] else None
    )


def has_condition(resource: Manifest, name: str) -> bool:
    conditions = resource.get("status", {}).get("conditions") or []
    return any(each["type"] == name and each["status"] == "True" for each in conditions)


def step_of(owner: Manifest, name: str) -> Manifest:
    """A step's status, or an empty dict while it has none."""
    return next((step for step in owner.get("status", {}).get("steps", []) if step["name"] == name), {})


def messages_of(owner: Manifest) -> str:
    """All that the status tells a person."""
    status = owner.get("status", {})
    parts = [status, *status.get("conditions", []), *status.get("steps", [])]
    return "\n".join(part["message"] for part in parts if part.get("message"))


class Cluster:
    def __init__(
        self, url: str, ca_file: Path, token: str, kubeconfig: Path, operator_kubeconfig: Path
    ) -> None:
        self.kubeconfig = kubeconfig
        self.operator_kubeconfig = operator_kubeconfig
        self.http = httpx.Client(
            base_url=url,
            verify=ssl.create_default_context(cafile=ca_file),
            headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
            limits=httpx.Limits(keepalive_expiry=60),
            timeout=90,
            trust_env=False,
        )
        self._resources: dict[tuple[str, str], Manifest] = {}

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        **query: Any,
    ) -> Manifest:
        content = None if body is None else json.dumps(body, ensure_ascii=False, default=str)
        response = self.http.request(
            method, path, content=content, params=query, headers={"Content-Type": content_type}
        )
        if response.is_error:
            raise ApiError(response)
        answer: Manifest = response.json()
        return answer

    def path(self, kind: str, namespace: str, name: str = "") -> str:
        """`kind` is a well-known kind, or comes with its API version: `networking.k8s.io/v1/Ingress`."""
        api_version, _, kind = kind.rpartition("/")
        api_version = api_version or API_VERSIONS.get(kind, "v1")
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        if (root, kind) not in self._resources:
            for resource in self.request("GET", root)["resources"]:
                if "/" not in resource["name"]:
                    self._resources[root, resource["kind"]] = resource
        resource = self._resources[root, kind]
        scope = f"/namespaces/{namespace}" if resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}/{name}".rstrip("/")

    def namespace(self, name: str) -> "Namespace":
        """A client for this namespace, which is created if it is missing."""
        namespace = Namespace(self, name)
        namespace.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        return namespace

    def new_namespace(self, hint: str = "test") -> "Namespace":
        return self.namespace(unique_name(re.sub(r"[^a-z0-9]+", "-", hint.lower())[:30].strip("-")))

    def install_crds(self, folder: Path = REPOSITORY / "crds") -> None:
        """Apply the CRDs that differ from the installed ones, and wait until they are served."""
        scope = Namespace(self, "default")
        for path in sorted(folder.glob("*.yaml")):
            text = path.read_text()
            digest = hashlib.sha256(text.encode()).hexdigest()
            for crd in yaml.load_all(text, yaml.CSafeLoader):
                if crd and crd.get("kind") == "CustomResourceDefinition":
                    self._install_crd(scope, crd, digest)
                elif crd and crd["kind"].startswith("ValidatingAdmissionPolicy"):
                    scope.apply(crd)

    def _install_crd(self, scope: "Namespace", crd: Manifest, digest: str) -> None:
        kind, name = crd["kind"], crd["metadata"]["name"]
        installed = scope.find(kind, name)
        if not installed or installed["metadata"].get("annotations", {}).get(CRD_DIGEST) != digest:
            crd["metadata"].setdefault("annotations", {})[CRD_DIGEST] = digest
            scope.apply(crd)
        elif has_condition(installed, "Established"):
            return
        scope.wait(kind, name, lambda found: has_condition(found, "Established"))
        eventually(lambda: self._is_discoverable(crd), f"{name} in discovery")

    def _is_discoverable(self, crd: Manifest) -> bool:
        spec = crd["spec"]
        response = self.http.get(f"/apis/{spec['group']}/{spec['versions'][0]['name']}")
        return response.is_success and any(
            resource["name"] == spec["names"]["plural"] for resource in response.json()["resources"]
        )

    def run(
        self, command: list[str], stdin: str | None = None, check: bool = True, timeout: float = 180
    ) -> subprocess.CompletedProcess[str]:
        """Run a command as the administrator."""
        env = os.environ | {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.kubeconfig.with_name("kubectl-cache")),
        }
        done = subprocess.run(
            command, input=stdin or "", env=env, capture_output=True, text=True, timeout=timeout
        )
        if check and done.returncode:
            raise RuntimeError(
                f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
            )
        return done

    def kubectl(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run([str(program("kubectl")), *arguments], **options)

    def fixpoint(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run([str(FIXPOINT), *arguments], **options)


class Namespace:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name
        self.log_tails: list[Callable[[], str]] = []  # shown when a wait times out

    def apply(self, *sources: Source) -> Manifest:
        """Server-side apply of dicts, lists of dicts or YAML text. Returns the last object as stored."""
        stored: Manifest = {}
        for source in sources:
            documents = yaml.safe_load_all(source) if isinstance(source, str) else source
            for manifest in filter(None, [documents] if isinstance(documents, dict) else documents):
                stored = self.cluster.request(
                    "PATCH",
                    self._path_of(manifest, manifest["metadata"]["name"]),
                    manifest,
                    "application/apply-patch+yaml",
                    fieldManager="testbed",
                    fieldValidation="Strict",
                    force="true",
                )
        return stored

    def create(self, manifest: Manifest) -> Manifest:
        """A plain create: cheaper than `apply`, and what a restore does."""
        return self.cluster.request("POST", self._path_of(manifest), manifest, fieldValidation="Strict")

    def get(self, kind: str, name: str) -> Manifest:
        return self.cluster.request("GET", self.cluster.path(kind, self.name, name))

    def find(self, kind: str, name: str) -> Manifest | None:
        try:
            return self.get(kind, name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def patch(self, kind: str, name: str, changes: Manifest) -> Manifest:
        """A JSON merge patch."""
        path = self.cluster.path(kind, self.name, name)
        return self.cluster.request("PATCH", path, changes, "application/merge-patch+json")

    def patch_status(self, kind: str, name: str, status: Manifest) -> Manifest:
        return self.patch(kind, f"{name}/status", {"status": status})

    def delete(self, kind: str, name: str, *, wait: bool = True, cascade: str = "Background") -> None:
        self.cluster.request("DELETE", self.cluster.path(kind, self.name, name), propagationPolicy=cascade)
        if wait:
            self.wait_gone(kind, name)

    def delete_all(self, kind: str) -> None:
        def is_done() -> bool:
            try:
                self.cluster.request(
                    "DELETE", self.cluster.path(kind, self.name), propagationPolicy="Background"
                )
            except httpx.RemoteProtocolError:  # the API server hangs up after a minute, with a part deleted
                return False
            return True

        eventually(is_done, f"every {kind} to be deleted", timeout=300)

    def events(self, name: str | None = None) -> list[Manifest]:
        return [event for event in self.list("Event") if name in (None, event["involvedObject"].get("name"))]

    def wait(
        self,
        kind: str,
        name: str,
        predicate: Callable[[Manifest], object] = bool,
        *,
        what: str = "as expected",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Manifest:
        def matching() -> Manifest | None:
            found = self.find(kind, name)
            return found if found and predicate(found) else None

        return eventually(
            matching, f"{kind}/{name} to be {what}", timeout=timeout, explain=lambda: self.explain(kind, name)
        )

    def wait_phase(self, kind: str, name: str, *phases: str, timeout: float = DEFAULT_TIMEOUT) -> Manifest:
        what = " or ".join(phases)
        return self.wait(kind, name, lambda owner: phase_of(owner) in phases, what=what, timeout=timeout)

    def wait_message(self, kind: str, name: str, text: str, *, timeout: float = DEFAULT_TIMEOUT) -> Manifest:
        what = f"saying {text!r}"
        return self.wait(kind, name, lambda owner: text in messages_of(owner), what=what, timeout=timeout)

    def wait_gone(self, kind: str, name: str, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        eventually(
            lambda: not self.find(kind, name),
            f"{kind}/{name} to go",
            timeout=timeout,
            explain=lambda: self.explain(kind, name),
        )

    def wait_all(self, kind: str, *phases: str, count: int, timeout: float = 180) -> list[Manifest]:
        """Wait until there are `count` of this kind and each is in one of the phases."""

        def settled() -> list[Manifest] | None:
            try:
                owners = self.list(kind)
            except httpx.HTTPStatusError as error:
                # An emulated API server can fall that far behind while operators are killed again and again.
                if error.response.status_code == 504:
                    return None
                raise
            return (
                owners if len(owners) == count and all(phase_of(each) in phases for each in owners) else None
            )

        def stragglers() -> str:
            owners = self.list(kind)
            names = [each["metadata"]["name"] for each in owners if phase_of(each) not in phases]
            first = self.explain(kind, names[0]) if names else ""
            return f"{len(owners)} exist; {len(names)} are not there yet: {names[:10]}\n{first}"

        what = f"{count} of {kind} to be {' or '.join(phases)}"
        return eventually(settled, what, timeout=timeout, interval=0.5 + count / 150, explain=stragglers)

    def explain(self, kind: str, name: str) -> str:
        found = self.find(kind, name)
        status = yaml.safe_dump({"status": found.get("status")}) if found else "It does not exist."
        return "\n".join([status, *(tail() for tail in self.log_tails)])

    def kubectl(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.cluster.kubectl("-n", self.name, *arguments, **options)

    def fixpoint(self, *arguments: str, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.cluster.fixpoint(*arguments, "-n", self.name, **options)

    def _path_of(self, manifest: Manifest, name: str = "") -> str:
        namespace = manifest["metadata"].get("namespace", self.name)
        return self.cluster.path(f"{manifest['apiVersion']}/{manifest['kind']}", namespace, name)

    # Last, because it hides the built-in name from the annotations below it.
    def list(self, kind: str, **query: str) -> list[Manifest]:
        items: list[Manifest] = (
            self.cluster.http.get(self.cluster.path(kind, self.name), params=query)
            .raise_for_status()
            .json()["items"]
        )
        return items
