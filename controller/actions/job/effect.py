"""Makes a Job, and follows it to its end.

A name alone would not make a resend safe: the first Job may have run and been deleted. So the Job is
created suspended, and released only once its uid is in the Receipt. A Job that is missing before then
never ran, and one that is missing after is in doubt.
"""

import copy
from contextlib import suppress

from controller.actions.as_account import account_of, explain, failed_write, result_of
from controller.actions.job.pods import condition_of, disruption_of, obstacle_to, reason_in
from controller.actions.protocol import Attempt, Context, Effect
from controller.api.base import Json, JsonObject
from controller.api.dependencies import WatchedObject
from controller.api.kube import JobCall
from controller.api.names import GROUP, MADE_FOR, Owner
from controller.api.problems import Invalid
from controller.api.receipt import Protection
from controller.api.secret import made_for
from controller.api.status import Guard
from controller.cluster.client import JSON_PATCH, ClusterError
from controller.cluster.discovery import ApiResource
from controller.engine.outcomes import Accepted, Clash, Done, NotYet, Outcome, Refused, Unknown
from controller.expressions.sealed import check_map, is_pending, secret_refs

KEY = f"{GROUP}/key"
FINGERPRINT = f"{GROUP}/fingerprint"
# Present until the operator releases the Job, so that it never undoes someone else's suspend.
HELD = f"{GROUP}/held"
KEY_VARIABLE = "FIXPOINT_KEY"

_JOBS = ApiResource("batch/v1", "jobs", namespaced=True)
_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# A Job or Pod that is restored has lost its status, and would run again.
_NOT_BACKED_UP = {"velero.io/exclude-from-backup": "true"}
_POLL_SECONDS = 10
_COUNTS = (
    "backoffLimit",
    "backoffLimitPerIndex",
    "maxFailedIndexes",
    "activeDeadlineSeconds",
    "parallelism",
    "completions",
    "ttlSecondsAfterFinished",
)


def job_name(owner: Owner, key: str, retries: int = 0) -> str:
    # Short enough for the host names of an indexed Job's Pods.
    name = f"{owner.name[:20].replace('.', '-').rstrip('-')}-{key.replace('-', '')}"
    return f"{name}-{retries}" if retries else name


def job_manifest(call: JobCall, owner: Owner, attempt: Attempt, retries: int = 0) -> JsonObject:
    spec = {field: value for field, value in copy.deepcopy(call.wire()).items() if value is not None}
    metadata = spec.pop("metadata", {})
    spec.pop("ttlSecondsAfterFinished", None)
    spec["suspend"] = True
    if "backoffLimitPerIndex" not in spec:
        spec.setdefault("backoffLimit", 0)
    # By default a Pod counts as failed as soon as it is told to stop, though it may yet finish.
    spec.setdefault("podReplacementPolicy", "Failed")
    pod_metadata = spec["template"]["metadata"] = spec["template"].get("metadata") or {}
    pod_metadata["labels"] = (pod_metadata.get("labels") or {}) | _NOT_BACKED_UP
    pod = spec["template"]["spec"]
    pod["restartPolicy"] = pod.get("restartPolicy") or "Never"
    for container in pod["containers"] + (pod.get("initContainers") or []):
        others = [each for each in container.get("env") or () if each.get("name") != KEY_VARIABLE]
        # First, so that other variables can refer to it.
        container["env"] = [{"name": KEY_VARIABLE, "value": attempt.key}, *others]
    annotations = {MADE_FOR: made_for(owner), FINGERPRINT: attempt.fingerprint, HELD: "true"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "name": job_name(owner, attempt.key, retries),
            "labels": metadata.get("labels", {}) | {KEY: attempt.key} | _NOT_BACKED_UP,
            "annotations": metadata.get("annotations", {}) | annotations,
        },
        "spec": spec,
    }


def _is_started_by_others(call: JobCall, job: JsonObject) -> bool:
    return call.suspend or _QUEUE_LABEL in job["metadata"].get("labels", {})


def _maps_in(value: Json, *path: str | int) -> list[tuple[int, JsonObject]]:
    if value is None or is_pending(value):
        return []
    if not (isinstance(value, list) and all(isinstance(each, dict) or is_pending(each) for each in value)):
        raise Invalid("must be a list of maps", path)
    return [(index, each) for index, each in enumerate(value) if isinstance(each, dict)]


def _check_template(template: JsonObject) -> None:
    metadata = template.get("metadata")
    labels = metadata.get("labels") if isinstance(metadata, dict) else None
    check_map(metadata, "template", "metadata")
    check_map(labels, "template", "metadata", "labels")
    pod = template.get("spec")
    if is_pending(pod):
        return
    if not (isinstance(pod, dict) and pod.get("containers")):
        raise Invalid("is required", ("template", "spec", "containers"))
    for field in ("containers", "initContainers"):
        for index, container in _maps_in(pod.get(field), "template", "spec", field):
            _maps_in(container.get("env"), "template", "spec", field, index, "env")


class Job(Effect[JobCall]):
    model = JobCall

    def check(self, call: JobCall) -> None:
        if secret_refs(call):
            raise Invalid(
                "secret() would show the value to all who can read Jobs or Pods; use valueFrom.secretKeyRef"
            )
        for field, value in call.wire().items():
            is_count = type(value) is int and value >= 0
            if field in _COUNTS and not (is_count or value is None or is_pending(value)):
                raise Invalid(f"must be a whole number, 0 or more; got {value!r}", (field,))
        _check_template(call.template)

    def guard(self, call: JobCall, context: Context) -> Protection:
        return Protection(guard=Guard.NAME)

    async def send(self, call: JobCall, attempt: Attempt, context: Context) -> Outcome:
        account, namespace = account_of(context), context.owner.namespace
        try:
            retries, job = await _latest_job(attempt, context)
        except ClusterError as error:
            return NotYet(explain(error, account))
        manifest = job_manifest(call, context.owner, attempt, retries)
        name = manifest["metadata"]["name"]
        if job is None:
            if attempt.in_doubt and _is_started_by_others(call, manifest):
                return Unknown(
                    f"Job {name} is not there, and may have been started and deleted", hopeless=True
                )
            try:
                job = await context.cluster.request(
                    account,
                    "POST",
                    _JOBS.collection_path(namespace),
                    body=manifest,
                    query={"fieldValidation": "Strict"},
                )
            except ClusterError as error:
                outcome = failed_write(error, account)
                # No earlier attempt can have run either: its Job would still be held.
                return Refused(outcome.message, final=True) if isinstance(outcome, Refused) else outcome
        metadata = job["metadata"]
        if metadata.get("annotations", {}).get(FINGERPRINT) != attempt.fingerprint:
            return Clash(
                f"Job {name} exists and is not this step's; look at it with {_describe(name, context)}"
            )
        return Accepted(
            {"name": name, "uid": metadata["uid"]}, every=_POLL_SECONDS, message=f"made Job {name}"
        )

    async def poll(self, call: JobCall, handle: JsonObject, attempt: Attempt, context: Context) -> Outcome:
        account, namespace, name = account_of(context), context.owner.namespace, handle["name"]
        try:
            job = await context.cluster.get(account, _JOBS.path(namespace, name))
            if job is None or job["metadata"]["uid"] != handle["uid"]:
                return Unknown(f"Job {name} was deleted before its result was seen", hopeless=True)
            if condition_of(job, "Complete"):
                return Done({"result": result_of(job)})
            if failure := condition_of(job, "Failed"):
                return await _judge_failure(job, failure, context)
            if HELD in job["metadata"].get("annotations", {}):
                job = await _release(call, job, handle, context)
        except ClusterError as error:
            return NotYet(f"Job {name}: {explain(error, account)}")
        version = job["metadata"]["resourceVersion"]
        context.watch(WatchedObject(_JOBS.collection_path(namespace), name, account.name, version))
        with suppress(ClusterError):
            if not job["spec"].get("suspend") and (obstacle := await obstacle_to(context.cluster, job)):
                return Accepted(handle, every=_POLL_SECONDS, message=f"Job {name}: {obstacle}")
        state = "is suspended" if job["spec"].get("suspend") else "has not finished"
        return Accepted(
            handle, every=_POLL_SECONDS, message=f"Job {name} {state}; see {_describe(name, context)}"
        )

    async def tidy(self, call: JobCall, handle: JsonObject, context: Context) -> None:
        if (ttl := call.ttl_seconds_after_finished) is not None:
            await _patch(
                handle, [{"op": "add", "path": "/spec/ttlSecondsAfterFinished", "value": ttl}], context
            )


async def _latest_job(attempt: Attempt, context: Context) -> tuple[int, JsonObject | None]:
    """Once a person has said that a failed Job did nothing, the next takes the same key and another name."""
    retries = 0
    while True:
        path = _JOBS.path(context.owner.namespace, job_name(context.owner, attempt.key, retries))
        job = await context.cluster.get(account_of(context), path)
        if not (job and attempt.is_vouched_for and condition_of(job, "Failed")):
            return retries, job
        retries += 1


async def _judge_failure(job: JsonObject, failure: JsonObject, context: Context) -> Outcome:
    name = job["metadata"]["name"]
    failed = f"Job {name} failed ({reason_in(failure) or 'no reason given'})"
    if failure.get("reason") == "DeadlineExceeded":
        return Unknown(f"{failed}, and may have done its work by then", hopeless=True)
    try:
        disruption = await disruption_of(context.cluster, job)
    except ClusterError as error:
        return NotYet(f"{failed}, and the operator cannot read its Pods to tell why: {error}")
    if disruption:
        return Unknown(f"{failed}, but {disruption}, so it may have done its work", hopeless=True)
    return Refused(f"{failed}; see kubectl logs job/{name} -n {context.owner.namespace}", final=True)


def _describe(name: str, context: Context) -> str:
    return f"kubectl describe job/{name} -n {context.owner.namespace}"


async def _release(call: JobCall, job: JsonObject, handle: JsonObject, context: Context) -> JsonObject:
    changes: list[JsonObject] = [{"op": "remove", "path": f"/metadata/annotations/{HELD.replace('/', '~1')}"}]
    if not _is_started_by_others(call, job):
        changes.append({"op": "add", "path": "/spec/suspend", "value": False})
    return await _patch(handle, changes, context)


async def _patch(handle: JsonObject, changes: list[JsonObject], context: Context) -> JsonObject:
    return await context.cluster.request(
        account_of(context),
        "PATCH",
        _JOBS.path(context.owner.namespace, handle["name"]),
        body=[{"op": "test", "path": "/metadata/uid", "value": handle["uid"]}, *changes],
        content_type=JSON_PATCH,
    )
