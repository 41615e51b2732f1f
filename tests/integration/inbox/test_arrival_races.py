"""What can happen between looking a key up and storing it, forced at the exact request."""

from types import SimpleNamespace

import pytest

from controller.api.names import DELIVERY
from controller.api.problems import Waiting
from controller.backends.kubernetes.services import ClusterServices
from controller.cluster.client import Unreachable
from controller.cluster.kubernetes_client import KubernetesCluster
from controller.expressions.templates import Templates
from controller.inbox.admissions import New, Repeat
from controller.inbox.definition import read_inbox
from controller.inbox.intake import Intake
from controller.inbox.message import Message
from controller.inbox.pending import PendingByInbox
from tests.integration.inbox.support import charging_inbox
from tests.testbed.manifests import resource
from tests.testbed.steps import charge_step

NOW = "2030-01-01T00:00:00Z"


def arrival():
    return Message(b'{"ref": "1", "amount": 100}', id="k", identity=("key", "k"))


@pytest.fixture
async def scene(namespace, monkeypatch):
    """No operator runs: the test plays the reconciler. `around_create` wraps the next create."""
    monkeypatch.setenv("KUBECONFIG", str(namespace.cluster.operator_kubeconfig))
    templates, pending_by_inbox = Templates(), PendingByInbox(cluster_wide=True)
    pending_by_inbox.listed(None, set())
    async with await KubernetesCluster.connect() as cluster:
        intake = Intake(
            ClusterServices.on(cluster, templates, live_connections=None, dependencies=None), pending_by_inbox
        )
        request, wrappers = cluster.request, []

        async def intercepted(identity, method, path, **options):
            def send():
                return request(identity, method, path, **options)

            return await (wrappers.pop()(send) if method == "POST" and wrappers else send())

        async def admit(message, **spec):
            return await intake.admit(
                await read_inbox(namespace.apply(charging_inbox("pay", **spec)), templates), message
            )

        monkeypatch.setattr(cluster, "request", intercepted)
        yield SimpleNamespace(admit=admit, around_create=wrappers.append)
    await templates.close()


def record(namespace, name, **journal):
    delivery = namespace.get("Operation", name)["metadata"]["annotations"][DELIVERY]
    owner = {"kind": "Operation", "name": name}
    namespace.create(
        resource(
            "Receipt", f"operation-{name}", format=1, owner=owner, startedAt=NOW, delivery=delivery, **journal
        )
    )


async def test_a_create_whose_reply_is_lost_is_found_again(scene, namespace):
    async def lose_reply(send):
        await send()
        raise Unreachable("lost")

    scene.around_create(lose_reply)
    with pytest.raises(Unreachable):
        await scene.admit(arrival())
    assert isinstance(await scene.admit(arrival()), Repeat)
    assert len(namespace.list("Operation")) == 1


async def test_a_rival_that_runs_and_expires_meanwhile_still_gives_the_answer(scene, namespace):
    async def let_a_rival_finish(send):
        rival = await scene.admit(arrival(), steps=[charge_step("pay", "before the edit")])
        assert isinstance(rival, New)
        record(
            namespace,
            rival.entry.name,
            end={"phase": "Succeeded", "at": NOW, "outputs": {"payment": "rival"}},
        )
        namespace.delete("Operation", rival.entry.name)
        return await send()

    scene.around_create(let_a_rival_finish)
    admission = await scene.admit(arrival())
    assert isinstance(admission, Repeat)
    assert admission.entry.end.outputs == {"payment": "rival"}
    assert namespace.list("Operation") == []


async def test_an_operation_that_is_being_deleted_does_not_count_as_stored(scene, namespace):
    name = (await scene.admit(arrival())).entry.name
    namespace.patch("Operation", name, {"metadata": {"finalizers": ["example.com/hold"]}})
    namespace.delete("Operation", name, wait=False)
    with pytest.raises(Waiting, match="being deleted"):
        await scene.admit(arrival())
    namespace.patch("Operation", name, {"metadata": {"finalizers": None}})
    assert isinstance(await scene.admit(arrival()), New)


async def test_a_half_run_key_is_not_resumed_with_edited_steps(scene, namespace):
    name = (await scene.admit(arrival())).entry.name
    record(namespace, name)
    namespace.delete("Operation", name)
    assert isinstance(await scene.admit(arrival(), steps=[charge_step("pay", "edited")]), Repeat)
    assert namespace.list("Operation") == []
    assert "fixpoint forget" in namespace.events("pay")[0]["message"]
