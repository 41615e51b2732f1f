"""Tells one life of a namespace from the next, by the uid of an empty Receipt that the operator keeps there.

What is missing from a namespace that has the same witness as before was deleted by someone. Otherwise it was
lost with its namespace or its cluster. An operator that is confined to a namespace can read nothing else that
would do.
"""

from contextlib import suppress

from controller.api.names import Owner
from controller.api.problems import Stale
from controller.api.store_mark import StoreMark, marked
from controller.backends.kubernetes.receipts import page_spec, post_receipt
from controller.cluster.client import OPERATOR, Cluster, path_of

WITNESS_NAME = "store-witness"


async def find_witness(cluster: Cluster, namespace: str) -> str | None:
    body = await cluster.get(OPERATOR, path_of("Receipt", namespace, WITNESS_NAME))
    return body["metadata"]["uid"] if body else None


async def ensure_witness(cluster: Cluster, namespace: str) -> str:
    """It is marked, so that CRDs which would drop a mark refuse it."""
    spec = marked(page_spec(Owner("Operation", namespace, WITNESS_NAME), []), StoreMark())
    while (uid := await find_witness(cluster, namespace)) is None:
        with suppress(Stale):
            await post_receipt(cluster, namespace, {"name": WITNESS_NAME}, spec)
    return uid
