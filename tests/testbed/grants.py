"""Rights for the ServiceAccount that a Stack acts as."""

from collections.abc import Sequence

from tests.testbed.cluster import Namespace
from tests.testbed.rights import RBAC
from tests.testbed.server import unique_name

USUAL_VERBS = ("get", "list", "watch", "create", "patch", "delete")


def grant(namespace: Namespace, account: str, *resources: str, verbs: Sequence[str] = USUAL_VERBS) -> None:
    """Resources are named as for kubectl: `configmaps`, `jobs.batch`."""
    metadata = {"name": unique_name("rights")}
    rules = [
        {"apiGroups": [group], "resources": [plural], "verbs": list(verbs)}
        for plural, _, group in (resource.partition(".") for resource in resources)
    ]
    common = {"apiVersion": f"{RBAC}/v1", "metadata": metadata}
    namespace.create({**common, "kind": "Role", "rules": rules})
    namespace.create(
        {
            **common,
            "kind": "RoleBinding",
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace.name}],
        }
    )
