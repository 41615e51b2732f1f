import pytest

from tests.integration.store.support import Replica, open_inbox
from tests.testbed.ports import free_port
from tests.testbed.store import new_store


@pytest.fixture(scope="module")
def shared_store(postgres):
    return new_store(postgres)


@pytest.fixture(scope="module")
def operator_arguments(shared_store):
    return ["--inbox-address", f"127.0.0.1:{free_port()}", "--store", shared_store]


@pytest.fixture
def shared_inbox(shared_namespace, billing, name):
    """Applies an Inbox that charges, and returns its URL."""
    return lambda source=None, **spec: open_inbox(shared_namespace, billing, name, source, **spec)


@pytest.fixture
def store(postgres):
    return new_store(postgres)


@pytest.fixture
def start_replica(start_operator):
    """With `store=None`, one on etcd."""

    def start(store, **options):
        address = f"127.0.0.1:{free_port()}"
        env = {"FIXPOINT_STORE": store} if store else {}
        return Replica(
            start_operator("--inbox-address", address, "--lease-name=fixpoint", env=env, **options), address
        )

    return start
