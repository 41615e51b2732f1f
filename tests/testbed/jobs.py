"""There is no Job controller or kubelet, so tests play their part."""

from tests.testbed.cluster import Namespace
from tests.testbed.manifests import Manifest
from tests.testbed.server import unique_name
from tests.testbed.waiting import DEFAULT_TIMEOUT, eventually


def jobs_of(namespace: Namespace, owner: str) -> list[Manifest]:
    """`owner` is such as `Stack/acme`."""
    jobs = namespace.list("Job")
    return [job for job in jobs if job["metadata"]["annotations"]["fixpoint.dev/made-for"] == owner]


def is_running(job: Manifest) -> bool:
    return not job["spec"]["suspend"] and not job["status"].get("conditions")


def released_job(namespace: Namespace, owner: str, timeout: float = DEFAULT_TIMEOUT) -> Manifest:
    """Wait for a Job of this owner that would be running."""
    return eventually(
        lambda: next(filter(is_running, jobs_of(namespace, owner)), None),
        f"a running Job of {owner}",
        timeout=timeout,
        explain=lambda: namespace.explain(*owner.split("/")),
    )


def add_pod(namespace: Namespace, job: Manifest, status: Manifest) -> None:
    labels = {"batch.kubernetes.io/controller-uid": job["metadata"]["uid"]}
    metadata = {"name": unique_name("pod"), "labels": labels}
    namespace.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": job["spec"]["template"]["spec"]}
    )
    namespace.patch_status("Pod", metadata["name"], status)


def pod_status(job: Manifest, phase: str, **state: Manifest) -> Manifest:
    container = job["spec"]["template"]["spec"]["containers"][0]
    return {"phase": phase, "containerStatuses": [{"name": container["name"], "state": state}]}


def fail_job(
    namespace: Namespace,
    job: Manifest,
    *,
    exit_code: int | None = 1,
    reason: str = "BackoffLimitExceeded",
    succeeded: int = 0,
) -> None:
    """With no exit code, its Pod is gone."""
    if exit_code is not None:
        add_pod(namespace, job, pod_status(job, "Failed", terminated={"exitCode": exit_code}))
    _end(namespace, job, ["FailureTarget", "Failed"], reason, failed=1, succeeded=succeeded)


def finish_job(namespace: Namespace, job: Manifest) -> None:
    now = job["metadata"]["creationTimestamp"]
    _end(
        namespace,
        job,
        ["SuccessCriteriaMet", "Complete"],
        "CompletionsReached",
        succeeded=1,
        completionTime=now,
    )


def _end(namespace: Namespace, job: Manifest, types: list[str], reason: str, **status: object) -> None:
    assert not job["spec"]["suspend"], "a suspended Job does not run"
    now = job["metadata"]["creationTimestamp"]
    conditions = [
        {"type": each, "status": "True", "reason": reason, "lastTransitionTime": now} for each in types
    ]
    namespace.patch_status(
        "Job", job["metadata"]["name"], {**status, "startTime": now, "conditions": conditions}
    )
