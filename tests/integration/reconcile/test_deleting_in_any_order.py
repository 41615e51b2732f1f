"""Whole namespaces and whole files are deleted, by the real namespace controller and garbage collector."""

import pytest
import yaml

from controller.api.names import FINALIZER
from tests.testbed.cluster import has_condition
from tests.testbed.manifests import example, operation, secret, stack
from tests.testbed.steps import charge_step, customer_step
from tests.testbed.waiting import eventually


def tenant(billing, name):
    """A customer, whose Connection needs a Secret, and a ConfigMap, which needs a Role."""
    headers = {"Authorization": 'Bearer ${secret("billing", "token")}'}
    return [
        secret("billing", token="sk_test_tenant"),
        billing.connection(http={"headers": headers}, settle="0s"),
        stack(name, customer_step(deletionPolicy="Delete")),
        *yaml.safe_load_all(example("quickstart.yaml")),
    ]


def wait_ready(namespace):
    namespace.wait_all("Stack", "Ready", count=2)


@pytest.mark.parametrize(
    ("count", "operator_is"),
    [(1, "down"), *(pytest.param(20, state, marks=pytest.mark.slow) for state in ("up", "down"))],
)
def test_every_deleted_namespace_goes_after_its_outside_things(
    cluster, start_operator, billing, count, operator_is
):
    doomed = [cluster.new_namespace("doomed") for _ in range(count)]
    operator = start_operator(*(f"--namespace={each.name}" for each in doomed), namespace=doomed[0])
    for namespace in doomed:
        namespace.apply(tenant(billing, namespace.name))
    for namespace in doomed:
        wait_ready(namespace)
    assert len(billing.customers) == count

    if operator_is == "down":
        operator.kill()
    for namespace in doomed:
        namespace.delete("Namespace", namespace.name, wait=False)
    if operator_is == "down":
        for namespace in doomed:
            namespace.wait(
                "Namespace",
                namespace.name,
                lambda it: has_condition(it, "NamespaceFinalizersRemaining"),
                timeout=240,
            )
        assert len(billing.customers) == count
        operator.start()
    for namespace in doomed:
        namespace.wait_gone("Namespace", namespace.name, timeout=240)
    assert billing.customers == {}
    assert [effect.verb for effect in billing.effects] == ["create"] * count + ["delete"] * count


def test_deleting_a_whole_file_removes_what_the_policy_says_and_leaves_no_finalizer(
    operator, namespace, billing
):
    objects = tenant(billing, "acme")
    namespace.apply(objects)
    wait_ready(namespace)
    namespace.kubectl("delete", "--timeout=60s", "-f", "-", stdin=yaml.safe_dump_all(objects))
    assert (billing.customers, namespace.find("ConfigMap", "hello-config")) == ({}, None)
    assert [each["metadata"]["name"] for each in namespace.list("Secret")] == ["hello-login"]
    assert not any(each["metadata"].get("finalizers") for each in namespace.list("Receipt"))


@pytest.mark.parametrize(
    ("cascade", "is_kept"), [("Orphan", True), pytest.param("Foreground", False, marks=pytest.mark.slow)]
)
def test_only_an_orphaning_delete_keeps_things_even_if_the_operator_is_down_for_it(
    operator, namespace, billing, cascade, is_kept
):
    namespace.apply(tenant(billing, "acme"))
    wait_ready(namespace)
    operator.kill()
    for name in ("acme", "hello"):
        namespace.delete("Stack", name, wait=False, cascade=cascade)
        namespace.wait("Stack", name, lambda it: it["metadata"]["finalizers"] == [FINALIZER], timeout=120)
    operator.start()
    eventually(lambda: not namespace.list("Stack"), "the Stacks to go")
    assert (bool(billing.customers), bool(namespace.find("ConfigMap", "hello-config"))) == (is_kept, is_kept)
    assert sorted(each["metadata"]["name"] for each in namespace.list("Receipt")) == [
        "stack-acme",
        "stack-hello",
    ]


def test_a_namespace_that_is_synced_again_repeats_nothing_until_init(cluster, operator, namespace, billing):
    billing.honour_keys = False
    manifests = [billing.connection(), operation("order", charge_step())]
    namespace.apply(manifests)
    namespace.wait_phase("Operation", "order", "Succeeded")
    namespace.delete("Namespace", namespace.name)

    cluster.namespace(namespace.name).apply(manifests)
    waiting = namespace.wait_message("Operation", "order", "waiting for Receipts to be restored")
    assert "fixpoint init" in namespace.fixpoint("describe", "operation/order").stdout
    assert (
        "fixpoint init"
        in namespace.fixpoint("plan", "-f", "-", stdin=yaml.safe_dump(manifests[1]), check=False).stdout
    )
    assert billing.charges_by_ref() == {"order": 1}
    cluster.fixpoint(*waiting["status"]["message"].rpartition("fixpoint ")[2].split())
    namespace.wait_phase("Operation", "order", "Succeeded")
    assert billing.charges_by_ref() == {"order": 2}
