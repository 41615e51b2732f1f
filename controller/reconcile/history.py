"""What an owner's own body says about its past."""

from controller.api.base import JsonObject, moment_of, seconds
from controller.api.names import DEAD_LETTER, FORGET, RECONCILE, RESOLVE, STARTED_AS
from controller.api.status import Phase, State


def _started_as(body: JsonObject) -> str | None:
    """The uid in the annotation, unless that was copied from an owner of another name."""
    metadata = body["metadata"]
    name, _, uid = (metadata.get("annotations") or {}).get(STARTED_AS, "").partition("/")
    return str(uid) if name == metadata["name"] else None


def has_started(body: JsonObject) -> bool:
    return _started_as(body) is not None


def started_mark(body: JsonObject) -> dict[str, str]:
    metadata = body["metadata"]
    return {STARTED_AS: f"{metadata['name']}/{_started_as(body) or metadata['uid']}"}


def is_newcomer(body: JsonObject) -> bool:
    """Whether no operator has written to it yet."""
    is_observed = (body.get("status") or {}).get("observedGeneration", -1) != -1
    return not (is_observed or _started_as(body) or "deletionTimestamp" in body["metadata"])


def shows_history(body: JsonObject) -> bool:
    """Whether the owner must have had a Receipt."""
    return _started_as(body) not in (None, body["metadata"]["uid"]) or shows_progress(
        body.get("status") or {}
    )


def shows_progress(status: JsonObject) -> bool:
    return "receipt" in status or any(
        step["state"] not in (State.PENDING, State.SKIPPED) for step in status.get("steps", ())
    )


def is_dead_letter(body: JsonObject) -> bool:
    return DEAD_LETTER in (body["metadata"].get("annotations") or {})


def has_ended(body: JsonObject) -> bool:
    """Whether the status alone shows a finished Operation of which nobody asks anything."""
    metadata, status = body["metadata"], body.get("status") or {}
    annotations = metadata.get("annotations") or {}
    return (
        "endedAt" in status
        and status["observedGeneration"] == metadata["generation"]
        and not (RESOLVE in annotations or FORGET in annotations)
        and annotations.get(RECONCILE) == status.get("lastHandledReconcile")
    )


def expires_at(body: JsonObject) -> float | None:
    """When a finished Operation is to be deleted. One that only replayed its end gets the full time too."""
    ttl, status = body["spec"].get("ttlAfterSuccess"), body["status"]
    if ttl is None or status["phase"] != Phase.SUCCEEDED:
        return None
    # Both times are cut to whole seconds.
    return (
        max(moment_of(status["endedAt"]), moment_of(body["metadata"]["creationTimestamp"])) + 1 + seconds(ttl)
    )


def receipt_due_at(receipt: JsonObject) -> float | None:
    """When the Receipt of an owner that is gone needs a pass: to note that, and then to be deleted."""
    if "retention" not in receipt or "end" not in receipt:
        return None
    if "goneAt" not in receipt:
        return 0
    retained_until = moment_of(receipt["goneAt"]) + seconds(receipt["retention"])
    return max(retained_until, moment_of(receipt.get("keysExpireAt", 0)))


def is_at_rest(body: JsonObject) -> bool:
    return has_ended(body) and expires_at(body) is None
