"""Whether a Secret still holds what a step had one chance to write.

Each key's source is noted on the Secret in the same write as its value: the run that gave it, and its
recipe, which is a hash of its expression.
"""

from controller.api.base import timestamp
from controller.api.canonical import digest
from controller.api.common import SecretOutputs
from controller.api.secret import Secret
from controller.expressions.evaluator import Scope
from controller.expressions.sealed import has_unknown
from controller.reconcile.reports import listed
from controller.reconcile.visit import Visit


async def recipes_of(visit: Visit, secret_outputs: SecretOutputs | None, scope: Scope) -> dict[str, str]:
    # What the run itself settles is no part of a recipe.
    scope, templates = {**scope, "id": None, "startedAt": None}, visit.services.templates
    return {
        key: digest([template, await templates.capture(template, scope)])[-8:]
        for key, template in (secret_outputs.data.items() if secret_outputs else ())
    }


def sources_of(recipes: dict[str, str], started_at: float) -> dict[str, str]:
    return {key: f"{timestamp(started_at, 'microseconds')} {recipe}" for key, recipe in recipes.items()}


async def flaw_of(
    visit: Visit,
    secret_outputs: SecretOutputs | None,
    scope: Scope,
    started_at: float,
    *,
    is_vouched_for: bool = False,
    ignores_edits: bool = False,
) -> str | None:
    """What is wrong with the Secret, for a run that began at `started_at`."""
    if secret_outputs is None or has_unknown(secret_outputs.name):
        return None
    secret = await visit.access.secret(secret_outputs.name)
    if secret is None:
        return f"its Secret {secret_outputs.name} is missing"
    if lacking := sorted(secret_outputs.data.keys() - secret.data.keys()):
        return f"its Secret {secret.name} has no {listed(lacking)}"
    if not secret.is_made_for(visit.owner):
        return None
    due = sources_of(await recipes_of(visit, secret_outputs, scope), started_at)
    # A value with no source was put there by a person, or before sources were noted.
    found = (
        due if is_vouched_for else due | {key: secret.sources[key] for key in due if key in secret.sources}
    )
    if stale := sorted(key for key in due if found[key].split()[:1] != due[key].split()[:1]):
        return f"its Secret {secret.name} holds the {listed(stale)} of another run"
    if (stale := sorted(key for key in due if found[key] != due[key])) and not ignores_edits:
        return f"its Secret {secret.name} holds {listed(stale)} as declared before an edit"
    await _note(visit, secret, found)
    return None


async def _note(visit: Visit, secret: Secret, sources: dict[str, str]) -> None:
    if not sources.items() <= secret.sources.items():
        await visit.services.secrets.note_sources(visit.owner, secret, sources)
        visit.access.forget_reads()
