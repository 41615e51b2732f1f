"""Into a store, onto a new cluster, and with the wrong store."""

import signal
import sys
from contextlib import ExitStack

import pytest

from tests.integration.inbox.support import (
    charging_inbox,
    http_source,
    order,
    send,
    wait_inbox,
)
from tests.integration.store.support import back_up, charged, failed, open_inbox, wait_charged, wait_marked
from tests.testbed.apiserver import ApiServer
from tests.testbed.commands import in_process
from tests.testbed.fake_api import Reply
from tests.testbed.manifests import operation, stack
from tests.testbed.node.release import release_tree
from tests.testbed.steps import charge_step, customer_step
from tests.testbed.store import new_store
from tests.testbed.waiting import consistently, eventually

pytestmark = pytest.mark.slow


def team(name="team"):
    customer = customer_step("pay", deletionPolicy="Delete")
    customer["ensure"]["http"]["desired"]["email"] = "team@example.com"
    customer["ensure"]["http"]["lookup"]["query"]["email"] = "team@example.com"
    return stack(name, customer, charge_step("pay"))


def synced(manifest):
    return manifest | {
        "metadata": manifest["metadata"] | {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}
    }


def refuse_next(billing):
    billing.fault("POST /charges", lambda _: Reply(422, {}))


def test_a_new_cluster_carries_on_from_the_same_manifests(start_replica, store, billing):
    billing.honour_keys = False
    manifests = [
        billing.connection("pay"),
        *map(synced, (charging_inbox("pay"), team(), operation("paid", charge_step("pay")))),
    ]
    with ExitStack() as first, ApiServer() as second:
        old = first.enter_context(ApiServer()).cluster
        old.install_crds()
        namespace = old.namespace("shop")
        replica = start_replica(store, namespace=namespace)
        old.fixpoint("init")
        namespace.apply(*manifests)
        namespace.wait_phase("Stack", "team", "Ready")
        outputs = namespace.wait_phase("Operation", "paid", "Succeeded")["status"]["steps"][0]["outputs"]
        wait_inbox(namespace, "pay")
        answer = send(replica.url(), "a", order("a")).json()
        refuse_next(billing)
        send(replica.url(), "b", order("b"))
        eventually(lambda: failed(namespace, "pay"))
        replica.operator.kill()
        first.close()

        second.cluster.install_crds()
        namespace, sent = second.cluster.namespace("shop"), len(billing.effects)
        manifests[2]["spec"]["suspend"] = True  # so that only the store can say that it holds its customer
        namespace.apply(synced(team("rival")), *manifests)
        replica = start_replica(store, namespace=namespace)
        namespace.wait_phase("Stack", "rival", "Conflict")
        namespace.apply(synced(team()))
        namespace.wait_phase("Stack", "team", "Ready")
        assert (
            namespace.wait_phase("Operation", "paid", "Succeeded")["status"]["steps"][0]["outputs"] == outputs
        )
        wait_inbox(namespace, "pay")
        assert send(replica.url(), "a", order("a")).json() == answer
        assert send(replica.url(), "b", order("b")).status_code == 424
        [letter] = eventually(lambda: failed(namespace, "pay"))
        assert len(billing.effects) == sent

        in_process(namespace, "resolve", f"operation/{letter['metadata']['name']}", "charge", "--retry")
        namespace.delete("Stack", "rival")
        namespace.delete("Stack", "team")
        assert (sorted(wait_charged(billing, 4)), billing.customers) == (["a", "b", "paid", "team"], {})


@pytest.mark.parametrize("elects", [True, False], ids=["with a Lease", "both at work"])
def test_the_first_release_hands_over_with_a_call_in_flight(start_replica, store, namespace, billing, elects):
    its_main = "import sys; sys.path.insert(0, sys.argv.pop(1)); from controller.cli.main import main; main()"
    old = start_replica(
        None, command=[sys.executable, "-P", "-c", its_main, release_tree(), "run"], leader_election=elects
    )
    open_inbox(namespace, billing, source=http_source(wait="5s"), ttlAfterSuccess="1s")
    namespace.apply(team())
    namespace.wait_phase("Stack", "team", "Ready")
    answer = send(old.url(), "gone", order("gone")).json()
    eventually(lambda: not namespace.list("Operation"), "only its Receipt to be left")
    refuse_next(billing)
    assert send(old.url(), "failed", order("failed")).status_code == 424
    held = billing.hold("POST /charges", after_effect=True)
    assert send(old.url(), "slow", order("slow")).status_code == 202

    new = start_replica(store, leader_election=elects)
    assert send(new.url(), "gone", order("gone")).json() == answer
    if elects:
        old.operator.process.send_signal(signal.SIGTERM)  # it keeps the Lease until its call is answered
    else:
        namespace.wait("Receipt", "stack-team", lambda receipt: "store" in receipt["spec"])
    held.release()
    wait_marked(namespace)
    eventually(lambda: send(new.url(), "slow", order("slow")).status_code == 201, "its answer to be kept")
    assert send(new.url(), "gone", order("gone")).json() == answer
    assert send(new.url(), "row", order("row")).status_code == 201
    if elects:
        # It stays out of the lead, and what it takes as a standby is judged by the store.
        old.operator.restart()
        assert send(old.url(), "row", order("row")).status_code in (201, 202)
        new.operator.stop()
        send(old.url(), "late", order("late"))
        assert "fixpoint_leader 0" in old.operator.metrics()
        new.operator.start()
    else:
        old.operator.kill()
        send(new.url(), "late", order("late"))
    [letter] = failed(namespace, "pay")
    in_process(namespace, "resolve", f"operation/{letter['metadata']['name']}", "charge", "--retry")
    namespace.delete("Stack", "team")
    assert sorted(wait_charged(billing, 6)) == ["failed", "gone", "late", "row", "slow", "team"]
    assert billing.customers == {}


@pytest.mark.parametrize("wrong", ["none", "empty", "older"])
def test_on_the_wrong_store_it_waits_and_says_why(start_replica, store, postgres, namespace, billing, wrong):
    def releases(release):
        step = charge_step("pay", "v${inputs.release}", once={"per": "${inputs.release}"})
        return stack("app", step, inputs={"release": release})

    replica = start_replica(store)
    open_inbox(namespace, billing)
    namespace.apply(releases(1))
    namespace.wait_phase("Stack", "app", "Ready")
    replica.operator.stop()
    restore = back_up(postgres, store)
    replica.operator.start()
    namespace.apply(releases(2))
    assert send(replica.url(), "a", order("a")).status_code == 201
    namespace.wait_phase("Stack", "app", "Ready")
    wait_marked(namespace, beyond=2)
    replica.operator.stop()

    if wrong == "older":
        restore()
    replica = start_replica({"none": None, "empty": new_store(postgres), "older": store}[wrong])
    reason = {"none": "the operator has none", "empty": "another store", "older": "newer than the store"}[
        wrong
    ]
    namespace.apply(releases(3))
    namespace.wait_message("Stack", "app", reason)
    wait_inbox(namespace, "pay", "Stalled", "fixpoint accept-store")
    assert send(replica.url(), "a", order("a")).status_code == 503
    consistently(lambda: sorted(charged(billing)) == ["a", "v1", "v2"], seconds=2)

    in_process(namespace, "accept-store")
    namespace.wait_phase("Stack", "app", "Ready")
    wait_inbox(namespace, "pay")
    assert send(replica.url(), "b", order("b")).status_code == 201
    namespace.apply(releases(2))
    namespace.wait_phase("Stack", "app", "Ready")
    assert sorted(charged(billing)) == ["a", "b", "v1", "v2", "v3"]


@pytest.mark.parametrize("is_disposable", [False, True])
def test_only_a_disposable_namespace_starts_over(
    start_replica, store, cluster, namespace, billing, is_disposable
):
    billing.honour_keys = False
    annotations = {"fixpoint.dev/disposable": "true"} if is_disposable else {}
    itself = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": namespace.name, "annotations": annotations},
    }
    start_replica(store)
    for _ in range(2):
        namespace.apply(itself, billing.connection("pay"), operation("seed", charge_step("pay")))
        namespace.wait_phase("Operation", "seed", "Succeeded")
        namespace.delete("Namespace", namespace.name)
    assert charged(billing) == ["seed"] * (1 + is_disposable)


def test_a_message_of_a_disposable_namespace_does_not_run_in_the_next_one(
    start_replica, store, namespace, billing
):
    metadata = {"name": namespace.name, "annotations": {"fixpoint.dev/disposable": "true"}}
    itself = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    namespace.apply(itself)
    replica = start_replica(store)
    ask = {"name": "ask", "wait": {"approval": {"message": "May it?"}}}
    open_inbox(namespace, billing, source=http_source(wait="0s"), steps=[charge_step("pay"), ask])
    send(replica.url(), "a", order("a"))
    eventually(lambda: namespace.list("Operation"), "it to be shown")
    namespace.delete("Namespace", namespace.name)
    namespace.apply(itself, billing.connection("pay"))
    consistently(lambda: not namespace.list("Operation"), seconds=40)  # longer than a refusal is remembered
    assert len(billing.charges) == 1
