"""Turns an observation into the facts that the `ensure` table decides by. It changes no record.

An edit must not pass for applied just because no comparison covers it. Some fields take effect only when a
thing is created, and others only shape an update. So the record's Creation has hashes of both, as they were
when the thing last matched.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from textwrap import wrap

from controller.actions.protocol import Change, Present, StepView
from controller.api.base import Json
from controller.api.canonical import digest, same
from controller.api.changes import Cause
from controller.api.problems import Invalid
from controller.api.receipt import Creation, Record
from controller.engine import records
from controller.engine.ensure import NO_FACTS, Event, Fact
from controller.expressions.holes import SecretRef
from controller.expressions.redaction import mark_of
from controller.expressions.sealed import secret_refs
from controller.reconcile.steps import history, rotation
from controller.reconcile.steps.cycle import Cycle

_HASH_LENGTH = 8


def _those(holds: dict[Fact, object]) -> Fact:
    facts = NO_FACTS
    for fact, is_so in holds.items():
        if is_so:
            facts |= fact
    return facts


def standing_facts(cycle: Cycle) -> Fact:
    """Those that need no observation."""
    tracker, thing, ensure = cycle.tracker, cycle.tracker.thing, cycle.tracker.ensure
    return _those(
        {
            Fact.RETRY: tracker.verdict == "retry",
            Fact.DONE: tracker.verdict == "done",
            Fact.ADOPTION_ALLOWED: tracker.may_adopt,
            Fact.ADOPTION_FORBIDDEN: ensure.on_existing == "Stall" or tracker.has_lent_connection,
            Fact.REMAKING_FORBIDDEN: ensure.on_missing == "Stall" or not tracker.resource.remakes_unasked,
            Fact.REPLACEMENT_DUE: rotation.is_due(cycle),
            Fact.SAME_CREATE_PATH: tracker.new_name
            and tracker.new_name.create_location == thing.create_location,
            Fact.OTHER_TARGET: thing.target != cycle.target,
            Fact.KNOWN_BY_ID: tracker.has_chosen_id and thing.members,
            Fact.NEVER_WRITTEN_TO: thing.is_untouched,
            Fact.HOLDS_STATE: tracker.resource.holds_state,
            Fact.HAD_NO_ROWS: not thing.members,
            Fact.CREATE_UNFINISHED: thing.next_part is not None,
            Fact.ANSWER_NOT_KEPT: thing.problem,
        }
    )


class Found:
    """A thing that is there. What is found out for one event is kept for the acts and messages after it."""

    def __init__(self, cycle: Cycle, present: Present) -> None:
        if cycle.ctx.secrecy.redactor.leaks(present.ref):
            raise Invalid("the thing's id holds a secret value, so it cannot be stored")
        self.cycle = cycle
        self.present = present
        self.creation = Creation()
        self.late_edit: str | None = None
        self.secret_flaw: str | None = None
        self.update: Change | None = None
        self.secrets_hash = self.rules_hash = ""

    async def facts(self, event: Event) -> Fact:
        if event is Event.FOUND:
            return self._which_it_is()
        return await (self._whose_it_is() if event is Event.HELD else self._how_it_differs())

    def _which_it_is(self) -> Fact:
        thing, run = self.cycle.tracker.thing, self.cycle.tracker.record.run
        may_have_moved_it = run is not None and run.purpose == "update" and run.doubt_until is not None
        return _those(
            {
                Fact.OTHER_ID: not same((self.present.ref or {}).get("id"), thing.id),
                Fact.ID_MAY_CHANGE: thing.id is None or may_have_moved_it,
                Fact.DIFFERS: self.present.diff,
                Fact.REMOVED_STEP_MAY_HAVE_IT: self.removed_step,
            }
        )

    async def _whose_it_is(self) -> Fact:
        cycle, present = self.cycle, self.present
        self.creation = await creation_of(cycle)
        self.late_edit = await _late_edit(cycle, self.creation)
        needs_update = self.strangers and (present.diff or present.missing or cycle.write_only_hash)
        return _those(
            {
                Fact.NOT_OURS: self.strangers,
                Fact.CREATE_ONLY_SECRET: self.creation.secrets,
                Fact.CREATE_ONLY_EDIT: self.late_edit,
            }
        ) | (self._of_update(bool(cycle.write_only_hash)) if needs_update else NO_FACTS)

    async def _how_it_differs(self) -> Fact:
        cycle, tracker, thing = self.cycle, self.cycle.tracker, self.cycle.tracker.thing
        if thing.next_part is not None or thing.problem:
            return NO_FACTS
        # With no Connection, the Secret is itself the thing, and has just been observed.
        self.secret_flaw = await cycle.ctx.outputs.flaw_of(
            cycle.described.shown_once if cycle.context.connection else None,
            cycle.scope,
            thing.started_at,
            is_vouched_for=tracker.verdict == "done" and not tracker.has_adopted,
        )
        self.secrets_hash = await history.secrets_hash(cycle.ctx, cycle.declared)
        self.rules_hash = await history.rules_hash(cycle.ctx, cycle.declared, cycle.scope)
        if self._is_as_last_matched and tracker.ensure.on_drift == "Ignore":
            self.present = replace(self.present, diff=())
        is_edited = thing.applied != cycle.fingerprint
        is_unsent = cycle.write_only_hash not in (None, thing.write_only_hash) or (
            is_edited and calls_for_update(tracker.record.creation, self.creation)
        )
        return _those(
            {
                Fact.SECRET_FLAWED: self.secret_flaw,
                Fact.ROWS_GONE: self.gone_rows,
                Fact.OBSTACLE: (obstacle := self.present.obstacle),
                Fact.OBSTACLE_DECIDED: obstacle and obstacle.is_known and tracker.verdict in obstacle.choices,
                Fact.DIFFERS: self.fields,
                Fact.UNSENT: is_unsent,
                Fact.SURVIVED_UPDATE: not (is_edited or self.has_new_secret) and self.survivors,
                Fact.MAY_BE_OVERTAKEN: thing.may_be_overtaken,
            }
        ) | (self._of_update(is_unsent) if self.fields or is_unsent else NO_FACTS)

    def _of_update(self, has_unsent: bool) -> Fact:
        step = StepView(self.cycle.declared.spec, has_unsent)
        self.update = update = self.cycle.tracker.resource.update(
            self.cycle.described.spec, self.present, step
        )
        if update is None:
            return Fact.NO_UPDATE
        return _those({Fact.HARMFUL_UPDATE: update.overwrites_secret or update.drops or update.harm})

    @property
    def has_new_secret(self) -> bool:
        if stored := self.cycle.tracker.thing.secrets_hash:
            return stored != self.secrets_hash
        declared = [difference.declared for difference in self.present.diff]
        return bool(self.secrets_hash) and self.cycle.ctx.secrecy.redactor.leaks(declared)

    @property
    def has_hashes(self) -> bool:
        """A record from an earlier release gets them with its next change, and no write of its own."""
        record, thing = self.cycle.tracker.record, self.cycle.tracker.thing
        return bool(record.changes or thing.secrets_hash or thing.rules_hash or not thing.matched)

    @property
    def _is_as_last_matched(self) -> bool:
        """Whether the step would send what it did when the thing last matched."""
        thing = self.cycle.tracker.thing
        is_unedited = thing.applied == self.cycle.fingerprint and not self.present.is_backlog
        return is_unedited and thing.matched and not self.has_new_secret

    @property
    def cause_of_update(self) -> Cause:
        cycle, tracker, thing = self.cycle, self.cycle.tracker, self.cycle.tracker.thing
        if tracker.updates_by_rotating:
            return "rotated"
        if thing.applied is None:
            return "mismatch"
        has_new_rules = thing.matched and self.has_hashes and thing.rules_hash != self.rules_hash
        if thing.applied != cycle.fingerprint or has_new_rules or self.present.is_backlog:
            return "edit"
        if self.has_new_secret or thing.write_only_hash not in (None, cycle.write_only_hash):
            return "secret"
        if thing.matched:
            return "drift" if self.fields else "mismatch"
        earlier_try = tracker.record.run and tracker.record.run.intent
        return (
            "secret"
            if earlier_try and earlier_try.change and earlier_try.change.why == "secret"
            else "mismatch"
        )

    @property
    def fields(self) -> list[str]:
        """Those that differ, and the rows that are missing."""
        return [difference.field for difference in self.present.diff] + list(self.present.missing)

    @property
    def survivors(self) -> list[str]:
        tried = () if self.present.is_backlog else self.cycle.tracker.thing.tried
        return sorted(set(self.fields).intersection(tried))

    @property
    def gone_rows(self) -> list[str]:
        return sorted(set(self.present.missing) & set(self.cycle.tracker.thing.members))

    @cached_property
    def strangers(self) -> list[str]:
        """The members that are there, and that no step of this owner has had."""
        cycle, thing = self.cycle, self.cycle.tracker.thing
        ours = thing.members if thing.target == cycle.target else ()
        unknown = set(cycle.members).difference(self.present.missing, ours)
        for record in cycle.ctx.journal if unknown else ():
            if record.thing and cycle.is_of(record.thing):
                unknown.difference_update(record.thing.members)
        return sorted(unknown)

    @cached_property
    def removed_step(self) -> Record | None:
        """Two paths or table names can lead to one thing, which the old step's deletion would take away."""
        cycle, record, thing = self.cycle, self.cycle.tracker.record, self.cycle.tracker.thing
        if thing.seen or thing.members or record.is_own_step:
            return None
        there = set(cycle.members).difference(self.present.missing)
        for old in cycle.earlier_steps.vanished.values():
            theirs = old.thing
            if (
                theirs
                and theirs.needs_cleanup
                and old.step != record.step
                and (old.item, old.action, theirs.target) == (record.item, record.action, cycle.target)
                and not theirs.is_named_by(thing.identity, thing.aliases)
                and records.may_be_same(theirs, thing)
                and records.spelled_like(records.deletable(theirs), there)
            ):
                return old
        return None


def _hash(value: Json) -> str:
    return digest(value)[-_HASH_LENGTH:] if value else ""


def _joined(parts: Iterable[Json]) -> str:
    return "".join(sorted({_hash(part) for part in parts}))


def _split(joined: str) -> set[str]:
    return set(wrap(joined, _HASH_LENGTH))


def _keyed(value: str, uid: str) -> str:
    return f"{_hash(uid)}:{mark_of(value, uid)}"


async def _secret(cycle: Cycle, ref: SecretRef) -> tuple[str, str]:
    secret = await cycle.ctx.resolver.holding(ref)
    return secret.data[ref.key].decode(errors="replace"), secret.uid


async def creation_of(cycle: Cycle) -> Creation:
    uncompared = cycle.declared.uncompared
    refs = secret_refs(list(uncompared.only_at_creation)) - secret_refs(uncompared.upkeep)
    return Creation(
        fields=_joined(uncompared.only_at_creation),
        secrets={"/".join(ref): _keyed(*await _secret(cycle, ref)) for ref in sorted(refs)},
        owner=_hash(refs and cycle.ctx.subject.uid),
        upkeep=_hash(uncompared.upkeep),
        replaced=_joined(uncompared.replaced),
    )


def calls_for_update(then: Creation | None, now: Creation) -> bool:
    if then is None or then == now:
        return False
    return then.upkeep != now.upkeep or not _split(then.replaced) <= _split(now.replaced)


async def _late_edit(cycle: Cycle, now: Creation) -> str | None:
    """What has changed that only a create would apply."""
    then = cycle.tracker.record.creation
    if then is None or then == now:
        return None
    return _changed_field(cycle, then, now) or await _changed_secret(cycle, then, now)


def _changed_field(cycle: Cycle, then: Creation, now: Creation) -> str | None:
    """An update that changes with it is taken to carry the edit out, if it has every new value."""
    before, after = _split(then.fields), _split(now.fields)
    updatable = {_hash(part) for part in cycle.declared.uncompared.updatable}
    if then.upkeep != now.upkeep:
        is_carried_out = after - before <= updatable
    else:
        is_carried_out = after <= before and before - after <= updatable
    return None if is_carried_out else "something has changed"


async def _changed_secret(cycle: Cycle, then: Creation, now: Creation) -> str | None:
    for name in sorted(then.secrets.keys() & now.secrets.keys()):
        ref = SecretRef(*name.split("/", 1))
        value, uid = await _secret(cycle, ref)
        uids = {uid, *cycle.ctx.secrecy.uids_of(ref)}
        if then.secrets[name] in {_keyed(value, each) for each in uids}:
            continue
        if then.secrets[name].partition(":")[0] in map(_hash, uids):
            return "a secret has changed"
        # The hash cannot be checked without the old Secret. If the owner is new too, both were restored.
        if then.owner == now.owner:
            return f"Secret {ref.name} was made anew, so a secret may have changed"
    return None
