"""Why an `ensure` step changes its thing, as its record keeps that for `fixpoint describe`."""

from collections.abc import Sequence
from typing import Any

from controller.actions.protocol import Description
from controller.api.changes import Cause, PastChange, short_hash
from controller.api.receipt import Record
from controller.expressions.holes import SecretRef
from controller.expressions.sealed import secret_refs
from controller.expressions.selections import Scope
from controller.reconcile.context import PassContext

_MOST_FIELDS = 4
_LONGEST_FIELD = 48
# These decide what counts as a difference, and are in no fingerprint.
_COMPARISON_RULES = ("ignore", "unordered", "json_fields", "write_only", "observed", "in_sync")


def past_change(ctx: PassContext, why: Cause, fields: Sequence[str] = ()) -> PastChange:
    named = [field for field in fields if field]
    # A key of a map or of a row can be a secret.
    shown = [ctx.secrecy.clean(field) for field in named[:_MOST_FIELDS]]
    short = [each if len(each) <= _LONGEST_FIELD else each[: _LONGEST_FIELD - 3] + "..." for each in shown]
    return PastChange(at=ctx.now, why=why, fields=short, more=len(named) - len(shown))


def cause_of_create(record: Record) -> Cause:
    if record.rotation and record.rotation.outgoing:
        return "rotated"
    was_deleted = bool(record.changes) and record.changes[-1].why == "deleted"
    return "remade" if record.incarnation and not (record.is_moving or was_deleted) else "created"


def sent_secrets(declared: Description[Any]) -> set[SecretRef]:
    """Those that the thing gets, as against those that the step logs in with."""
    return secret_refs(declared.spec) - secret_refs(declared.login)


async def secrets_hash(ctx: PassContext, declared: Description[Any]) -> str:
    refs = sent_secrets(declared)
    return short_hash(await ctx.resolver.keyed_hash(None, refs)) if refs else ""


async def rules_hash(ctx: PassContext, declared: Description[Any], scope: Scope) -> str:
    rules = {name: rule for name in _COMPARISON_RULES if (rule := getattr(declared.spec, name, None))}
    if not rules:
        return ""
    return short_hash([rules, await ctx.services.templates.capture(rules.get("in_sync"), scope)])
