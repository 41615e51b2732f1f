"""What a Job's Pods say about it. They are read as the operator, so a step's account needs no right to them.

A Job counts a Pod that was evicted or killed as failed, though its work may be done. So only a program that
is seen to have ended by itself has refused. A Pod that has gone can tell nothing.
"""

from collections.abc import AsyncIterator

from controller.api.base import JsonObject
from controller.cluster.client import Cluster, path_of
from controller.cluster.objects import each_in

_SIGNALS_BY_EXIT_CODE = {137: "SIGKILL", 143: "SIGTERM"}


def _pods(cluster: Cluster, job: JsonObject) -> AsyncIterator[JsonObject]:
    selector = f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"
    return each_in(cluster, path_of("Pod", job["metadata"]["namespace"]), selector, page=20)


def reason_in(status: JsonObject) -> str:
    return ": ".join(filter(None, [status.get("reason"), status.get("message")]))


def condition_of(body: JsonObject, name: str, status: str = "True") -> JsonObject | None:
    conditions = body.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if (each["type"], each["status"]) == (name, status)), None)


def _states(pod: JsonObject, field: str, state: str) -> list[JsonObject]:
    return [each["state"][state] for each in pod["status"].get(field, ()) if state in each.get("state", {})]


def why_cut_short(pod: JsonObject) -> str | None:
    """For a Pod that has not succeeded. None if its program ended by itself."""
    if disruption := condition_of(pod, "DisruptionTarget"):
        return reason_in(disruption) or "disrupted"
    if pod["status"].get("reason"):
        return reason_in(pod["status"])
    # Not of init containers: a sidecar is always ended by a signal.
    for ended in _states(pod, "containerStatuses", "terminated"):
        if ended.get("reason") in ("Unknown", "ContainerStatusUnknown"):
            return "its end was not seen, as when a node restarts"
        if signal := _SIGNALS_BY_EXIT_CODE.get(ended["exitCode"]):
            return "OOMKilled" if ended.get("reason") == "OOMKilled" else f"ended by {signal}"
    if "deletionTimestamp" in pod["metadata"]:
        return "deleted"
    return None if pod["status"]["phase"] == "Failed" else "not ended"


def why_not_started(pod: JsonObject) -> str | None:
    if unscheduled := condition_of(pod, "PodScheduled", "False"):
        return reason_in(unscheduled)
    waiting = [
        *_states(pod, "initContainerStatuses", "waiting"),
        *_states(pod, "containerStatuses", "waiting"),
    ]
    return next((reason_in(each) for each in waiting if each.get("message")), None)


async def disruption_of(cluster: Cluster, job: JsonObject) -> str | None:
    """Why a failed Job may have done its work after all."""
    if succeeded := job["status"].get("succeeded"):
        return f"{succeeded} of its Pods succeeded"
    refusals = 0
    async for pod in _pods(cluster, job):
        if pod["status"]["phase"] == "Succeeded":
            return f"its Pod {pod['metadata']['name']} succeeded"
        if why := why_cut_short(pod):
            return f"its Pod {pod['metadata']['name']} was cut short ({why})"
        refusals += 1
    if refusals < max(1, job["status"].get("failed", 0)):
        return "its Pod is gone, as after an eviction, a deletion or a deadline"
    return None


async def obstacle_to(cluster: Cluster, job: JsonObject) -> str | None:
    """Why a Job that has not ended is not running."""
    if job.get("status", {}).get("ready"):
        return None
    async for pod in _pods(cluster, job):
        if pod["status"]["phase"] in ("Pending", "Running") and (why := why_not_started(pod)):
            return f"its Pod {pod['metadata']['name']} cannot start ({why})"
    return None
