"""Some fields take effect only when a thing is created. An edit of one must not pass for applied."""

from controller.api.base import Json
from controller.api.canonical import digest
from controller.api.receipt import Creation
from controller.expressions.sealed import secret_refs
from controller.reconcile.ensure.look import Look
from controller.reconcile.reports import Report


def _hash(value: Json) -> str:
    return digest(value)[-16:] if value else ""


async def creation_of(look: Look) -> Creation:
    resource, access = look.keeper.resource, look.visit.access
    fields, upkeep = resource.only_at_creation(look.declared), resource.upkeep(look.declared)
    refs = secret_refs(fields) - secret_refs(upkeep)
    secrets = [await access.secret(name) for name in sorted({ref.name for ref in refs})]
    return Creation(
        fields=_hash(fields),
        secrets=_hash(refs and await access.stamp(None, refs)),
        secret_uids=_hash([secret.uid for secret in secrets if secret]),
        upkeep=_hash(upkeep),
    )


def too_late(look: Look, now: Creation) -> Report | None:
    """An edit that also changes the update is taken to be carried out by it."""
    keeper, then = look.keeper, look.keeper.record.creation
    if then is None or keeper.thing.next_part is not None or then.upkeep != now.upkeep:
        return None
    is_rotated = then.secret_uids == now.secret_uids and then.secrets != now.secrets
    if keeper.verdict == "done" or not (is_rotated or then.fields != now.fields):
        return None
    what = "something" if then.fields != now.fields else "a secret"
    return look.asking(
        f"{what} has changed that applies only when the thing is created, and it is there already, so "
        "nothing was sent. Revert that, give the step an update that makes the change, or",
        "--done (it is as it should be)",
    )
