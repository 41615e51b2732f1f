"""What `fixpoint run` was told."""

from dataclasses import dataclass
from typing import NamedTuple

from controller.backends.postgresql.address import StoreAddress
from controller.connections.live import Environment
from controller.inbox.server import Listener
from controller.runtime.work_queue import Limits


class CannotStart(Exception):
    """Something must be put right before the operator can run."""


class Address(NamedTuple):
    host: str  # empty: every interface
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Settings:
    context: str | None
    namespaces: tuple[str, ...]  # empty: all
    leader_election: bool
    lease_namespace: str | None
    lease_name: str | None
    health_address: Address
    inbox: Listener | None
    store: StoreAddress | None
    key_scope: str
    environment: Environment
    limits: Limits
    drain_seconds: float
