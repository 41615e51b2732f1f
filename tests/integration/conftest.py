"""Real servers, each started when a test first asks for it and shared by all workers.

A test that stops a server starts one of its own, or puts a `proxy` in front of the shared one.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock

from tests.testbed.alertmanager import Alertmanager
from tests.testbed.apiserver import ApiServer
from tests.testbed.billing import Billing
from tests.testbed.kafka import Kafka
from tests.testbed.mariadb import MariaDB
from tests.testbed.operator import Operator
from tests.testbed.postgres import PgBouncer, Postgres
from tests.testbed.proxy import Proxy
from tests.testbed.rabbitmq import RabbitMQ
from tests.testbed.rights import write_operator_account
from tests.testbed.server import unique_name
from tests.testbed.smtp import Smtp
from tests.testbed.sqs import Sqs


@pytest.fixture(scope="session", autouse=True)
def bytecode(run_folder):
    """Where none may be written beside the source, every operator would spend a second compiling itself."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(run_folder / "bytecode"))
        yield


@pytest.fixture(scope="session")
def apiserver(run_folder):
    running = os.environ.get("FIXPOINT_TEST_CLUSTER")
    if running and not ApiServer(Path(running)).process.running:
        pytest.fail(f"FIXPOINT_TEST_CLUSTER names no API server. Run `python -m tests.testbed up {running}`.")
    if running:
        return ApiServer(Path(running))
    return ApiServer(run_folder / "apiserver").ensure_started()


@pytest.fixture(scope="session")
def cluster(apiserver, run_folder):
    kubeconfig = run_folder / "operator.kubeconfig"
    with FileLock(apiserver.folder / "crds.lock"):
        if not kubeconfig.exists():
            apiserver.cluster.install_crds()
            apiserver.start_controllers()
            write_operator_account(apiserver, kubeconfig)
    apiserver.cluster.operator_kubeconfig = kubeconfig
    return apiserver.cluster


@pytest.fixture
def namespace(cluster, request):
    """A new namespace that no operator watches yet."""
    return cluster.new_namespace(request.node.name.removeprefix("test_"))


@pytest.fixture
def start_operator(request, run_folder):
    """Starts operators that end with the test. They watch the `namespace` fixture unless told another."""
    with ExitStack() as running:

        def start(*arguments, namespace=None, wait=True, **options):
            namespace = namespace or request.getfixturevalue("namespace")
            operator = Operator(namespace, *arguments, folder=run_folder / unique_name("operator"), **options)
            running.callback(operator.close)
            running.callback(lambda: print(operator.process.log_tail()))  # pytest shows it on failure
            operator.start(wait=wait)
            return operator

        yield start


@pytest.fixture
def operator(start_operator):
    """An operator of this test's own, watching `namespace`."""
    return start_operator()


@pytest.fixture(scope="module")
def operator_arguments():
    """Override this in a module to pass arguments to its `shared_operator`."""
    return []


@pytest.fixture(scope="module")
def shared_operator(cluster, operator_arguments, run_folder, request):
    namespace = cluster.new_namespace(request.path.stem.removeprefix("test_"))
    with Operator(namespace, *operator_arguments, folder=run_folder / unique_name("operator")) as operator:
        yield operator


@pytest.fixture(scope="module")
def shared_namespace(shared_operator):
    """One namespace with a running operator for the whole module. Tests keep apart by using `name`."""
    return shared_operator.namespace


@pytest.fixture
def name():
    """A name that no other test uses, for objects in `shared_namespace`."""
    return unique_name("t")


@pytest.fixture
def billing():
    with Billing() as server:
        yield server


@pytest.fixture
def smtp():
    with Smtp() as server:
        yield server


@pytest.fixture
def proxy():
    """`proxy(port)` starts a Proxy in front of that loopback port."""
    with ExitStack() as running:
        yield lambda port: running.enter_context(Proxy(port))


@pytest.fixture(scope="session")
def postgres(run_folder):
    return Postgres(run_folder / "postgres").ensure_started()


@pytest.fixture(scope="session")
def pgbouncer(postgres, run_folder):
    return PgBouncer(postgres, run_folder / "pgbouncer").ensure_started()


@pytest.fixture(scope="session")
def mariadb(run_folder):
    return MariaDB(run_folder / "mariadb").ensure_started()


@pytest.fixture(scope="session")
def rabbitmq(run_folder):
    return RabbitMQ(run_folder / "rabbitmq").ensure_started()


@pytest.fixture(scope="session")
def alertmanager(run_folder):
    return Alertmanager(run_folder / "alertmanager").ensure_started()


@pytest.fixture(scope="session")
def sqs(run_folder):
    return Sqs(run_folder / "sqs").ensure_started()


@pytest.fixture(scope="session")
def kafka():
    with Kafka() as broker:
        yield broker
