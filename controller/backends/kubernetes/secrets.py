"""The Secrets that a pass reads, and those that it writes for `secretOutputs`."""

from collections.abc import Mapping

from controller.api.names import Owner
from controller.api.problems import Invalid, Waiting
from controller.api.secret import Secret
from controller.backends.kubernetes.shared_reads import SharedReads
from controller.cluster.client import Cluster, Rejected, path_of
from controller.cluster.secrets import read_secret, secret_from, try_creating_secret, write_secret

_TRIES = 5


class ClusterSecrets:
    def __init__(self, cluster: Cluster, reads: SharedReads) -> None:
        self._cluster = cluster
        self._reads = reads

    async def read(self, namespace: str, name: str, not_before: float | None = None) -> Secret | None:
        body = await self._reads.get(path_of("Secret", namespace, name), not_before)
        return None if body is None else secret_from(body)

    async def check_creatable(self, owner: Owner, name: str) -> None:
        await try_creating_secret(self._cluster, owner, name)

    async def write(
        self, owner: Owner, name: str, values: Mapping[str, str], sources: Mapping[str, str]
    ) -> None:
        for tries_left in reversed(range(_TRIES)):
            current = await read_secret(self._cluster, owner.namespace, name)
            try:
                await write_secret(self._cluster, owner, name, values, current, sources)
                return
            except Rejected as error:
                if error.status in (413, 422):
                    raise Invalid(f"the API server refused Secret {name} ({error.reason})") from None
                if error.status != 409 or not tries_left:
                    raise

    async def note_sources(self, owner: Owner, secret: Secret, sources: Mapping[str, str]) -> None:
        try:
            await write_secret(self._cluster, owner, secret.name, {}, secret, sources)
        except Rejected as error:
            if error.status != 409:
                raise Waiting(f"Secret {secret.name} could not be annotated: {error.message}") from None
