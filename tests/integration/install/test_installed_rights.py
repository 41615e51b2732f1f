"""What the API server lets the installed operator, its Pods and its users do."""

import pytest

from tests.testbed.cluster import ApiError
from tests.testbed.manifests import example
from tests.testbed.renderers import by_name, printed
from tests.testbed.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
OPERATOR = "system:serviceaccount:fixpoint-system:fixpoint"
KINDS = ("stacks", "operations", "templates", "connections", "inboxes")


def may(cluster, user, right, namespace=""):
    """`right` is written like `patch stacks.fixpoint.dev/status`, and may end in a name."""
    verb, what, *name = right.split()
    what, _, subresource = what.partition("/")
    resource, _, group = what.partition(".")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {"user": user, "resourceAttributes": attributes | {"namespace": namespace, "name": "".join(name)}}
    review = cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
    return review["status"]["allowed"]


def test_the_operator_may_watch_every_namespace(cluster, home):
    for resource in ["secrets", *(f"{kind}.fixpoint.dev" for kind in (*KINDS, "receipts"))]:
        assert may(cluster, OPERATOR, f"list {resource}")
        assert may(cluster, OPERATOR, f"watch {resource}")


@pytest.mark.parametrize(
    "right",
    [
        "create pods",
        "create jobs.batch",
        "patch configmaps",
        "create serviceaccounts/token",
        "impersonate users",
        "impersonate groups",
        f"create rolebindings.{RBAC}",
        "create stacks.fixpoint.dev",
        "delete stacks.fixpoint.dev",
        "create inboxes.fixpoint.dev",
        "delete inboxes.fixpoint.dev",
        "patch customresourcedefinitions.apiextensions.k8s.io",
        "patch leases.coordination.k8s.io another",
    ],
)
def test_the_operator_has_no_right_that_it_does_not_use(cluster, home, right):
    assert not may(cluster, OPERATOR, right, home.name)


def test_the_operator_holds_a_lease_only_at_home(cluster, home):
    right = "patch leases.coordination.k8s.io fixpoint"
    assert may(cluster, OPERATOR, right, home.name)
    assert not may(cluster, OPERATOR, right, "kube-system")


def test_the_operator_may_show_what_a_store_holds(cluster, home):
    assert may(cluster, OPERATOR, "patch inboxes.fixpoint.dev")
    for verb in ("create", "get", "patch", "delete"):
        assert may(cluster, OPERATOR, f"{verb} operations.fixpoint.dev")
        assert may(cluster, OPERATOR, f"{verb} receipts.fixpoint.dev")


def test_a_single_namespace_operator_has_no_right_elsewhere(cluster, namespace):
    namespace.apply(list(printed("--single-namespace", "-n", namespace.name).values()))
    account = f"system:serviceaccount:{namespace.name}:fixpoint"
    for right in ("list secrets", "watch stacks.fixpoint.dev", "impersonate serviceaccounts"):
        allowed = [may(cluster, account, right, where) for where in (namespace.name, "default", "")]
        assert allowed == [True, False, False]


def test_view_edit_and_admin_get_their_share(cluster, home, namespace):
    levels = ("view", "edit", "admin")
    for level in levels:
        namespace.create(
            {
                "apiVersion": f"{RBAC}/v1",
                "kind": "RoleBinding",
                "metadata": {"name": level},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": level},
                "subjects": [{"kind": "User", "name": f"user-{level}"}],
            }
        )

    def who_may(right):
        return [level for level in levels if may(cluster, f"user-{level}", right, namespace.name)]

    eventually(lambda: len(who_may("get receipts.fixpoint.dev")) == len(levels), "the roles to be aggregated")

    for kind in KINDS:
        assert who_may(f"list {kind}.fixpoint.dev") == ["view", "edit", "admin"]
        assert who_may(f"patch {kind}.fixpoint.dev") == ["edit", "admin"]
        assert who_may(f"patch {kind}.fixpoint.dev/status") == []
    assert who_may("get receipts.fixpoint.dev") == ["view", "edit", "admin"]
    assert who_may("approve operations.fixpoint.dev") == who_may("approve stacks.fixpoint.dev") == []
    assert who_may("patch namespacerecords.fixpoint.dev") == []
    assert who_may("patch receipts.fixpoint.dev") == ["admin"]
    assert who_may("create receipts.fixpoint.dev") == who_may("delete receipts.fixpoint.dev") == []


@pytest.mark.parametrize("owner", ["Deployment/fixpoint", "Job/release-gate", "with a store"])
def test_the_restricted_profile_admits_the_pods(cluster, home, owner):
    objects = by_name(example("release-gate.yaml")) | {
        "Deployment/fixpoint": home.get("Deployment", "fixpoint"),
        "with a store": printed("--single-namespace", "-n", "a", "--store-secret=db")["Deployment/fixpoint"],
    }
    spec = objects[owner]["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    cluster.request("POST", cluster.path("Pod", home.name), pod, dryRun="All", fieldValidation="Strict")
    assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]

    del spec["securityContext"]["seccompProfile"]
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        cluster.request("POST", cluster.path("Pod", home.name), pod, dryRun="All")


def test_the_service_and_the_budget_select_the_operators_pods(home):
    pod = home.get("Deployment", "fixpoint")["spec"]["template"]
    service, budget = (home.get(kind, "fixpoint")["spec"] for kind in ("Service", "PodDisruptionBudget"))
    assert service["selector"] == budget["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert [port["targetPort"] for port in service["ports"]] == ["inbox"]
    assert "inbox" in [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
