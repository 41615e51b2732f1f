"""Keeps `plan` from sending the cluster's Secrets to a place that only the files name.

Planning comes before review, so the files may be anyone's. What they hold themselves is theirs to send.
"""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field

from controller.api.base import Json, JsonObject
from controller.api.problems import Withheld
from controller.cli.overlay import secret_data
from controller.cluster.client import OPERATOR, Cluster, Identity, path_of
from controller.connections.live import LiveConnection
from controller.expressions.templates import may_read_secret

_LIMITS = ("timeout", "settle", "maxConcurrent", "rateLimit")


@dataclass
class Unapplied:
    """What the files bring, by path."""

    connections: set[str] = field(default_factory=set)  # those that are new or edited
    secret_keys: dict[str, set[str]] = field(default_factory=dict)
    new_values: set[tuple[str, str, str]] = field(default_factory=set)  # by namespace, Secret and key

    def add_connection(self, path: str, body: JsonObject, live: JsonObject | None) -> None:
        if live is None or _without_limits(live["spec"]) != _without_limits(body["spec"]):
            self.connections.add(path)

    def add_secret(self, namespace: str, body: JsonObject, live: JsonObject | None) -> None:
        name, given, before = body["metadata"]["name"], secret_data(body), (live or {}).get("data") or {}
        self.secret_keys.setdefault(path_of("Secret", namespace, name), set()).update(given)
        self.new_values |= {(namespace, name, key) for key in given if given[key] != before.get(key)}

    def changes_secrets_of(self, connection: JsonObject) -> bool:
        """Its address may be in one."""
        return any(
            namespace == connection["metadata"]["namespace"]
            and may_read_secret(connection["spec"], name, key)
            for namespace, name, key in self.new_values
        )


def _without_limits(spec: JsonObject) -> JsonObject:
    return {name: value for name, value in spec.items() if name not in _LIMITS}


class SecretFence(Cluster):
    """The cluster for one owner's plan. It notes whether the owner has been given a Secret."""

    def __init__(self, cluster: Cluster, unapplied: Unapplied) -> None:
        self._cluster = cluster
        self._unapplied = unapplied
        self._secret: str | None = None

    def check_read(self, connection: LiveConnection) -> None:
        name = connection.name
        if self._secret and path_of("Connection", connection.namespace, name) in self._unapplied.connections:
            raise Withheld(
                f"Connection {name} is new or edited in the files, or one of its secrets is, and asking it "
                f"could send it the cluster's Secret {self._secret}; read the files, then pass "
                "--trust-connections"
            )

    async def request(
        self,
        identity: Identity,
        method: str,
        path: str,
        *,
        body: Json = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> JsonObject:
        answer = await self._cluster.request(
            identity, method, path, body=body, query=query, content_type=content_type, accept=accept
        )
        if answer.get("kind") == "Secret":
            from_files = self._unapplied.secret_keys.get(path, ()) if identity is OPERATOR else ()
            if set(answer.get("data") or ()).difference(from_files):
                self._secret = answer["metadata"]["name"]
        elif answer.get("kind") == "Connection" and self._unapplied.changes_secrets_of(answer):
            self._unapplied.connections.add(path)
        return answer

    def watch(
        self, identity: Identity, path: str, *, query: Mapping[str, str], accept: str = "application/json"
    ) -> AsyncIterator[JsonObject]:
        return self._cluster.watch(identity, path, query=query, accept=accept)
