"""Which thing an `ensure` step stands for: its record, and how it is to be deleted."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from controller.actions.protocol import Description, Resource
from controller.api.base import JsonObject, Model
from controller.api.canonical import digest
from controller.api.changes import Cause
from controller.api.http import HttpResource, ReplacingResource
from controller.api.problems import at, parse
from controller.api.receipt import Call, Record, ResourceState, StepId
from controller.api.requests import Verdict
from controller.api.status import State
from controller.api.steps import Ensure, connection_of
from controller.connections.live import LiveConnection
from controller.engine import records
from controller.expressions.sealed import effect_fields, secret_refs
from controller.expressions.selections import UNKNOWN, Scope
from controller.program.instances import StepInstance
from controller.reconcile.context import PassContext
from controller.reconcile.reports import Proposal, Report
from controller.reconcile.steps.history import past_change


def without_thing(ctx: PassContext, record: Record) -> Record:
    """The step's next thing is another one, with new keys. Later `once` steps get to know."""
    successor = records.next_round(record).replace(thing=None)
    if record.thing is None or not record.thing.seen:
        return successor
    remakes = ctx.journal.header.remakes + 1
    ctx.journal.amend_with_next_write(remakes=remakes)
    return successor.replace(incarnation=record.incarnation + 1, remakes=remakes)


def forget_deleted(ctx: PassContext, record: Record) -> None:
    assert record.thing is not None
    members = records.deletable(record.thing)
    if records.is_retired(record):
        ctx.journal.drop(record.step_id)
        why: Cause = "deleted" if any(members) else "retired"
        record = ctx.journal[record.step_id._replace(per=records.ENSURED)]
    else:
        why, record = "deleted", without_thing(ctx, record)
    ctx.journal.put(records.with_change(record, past_change(ctx, why, members)))


async def delete_call_for(
    ctx: PassContext, resource: Resource[Any], spec: Model, ref: JsonObject | None, scope: Scope
) -> Call:
    change = resource.delete(spec, ref)
    return await ctx.outputs.recorded_call(change.effect, change.call, scope)


async def delete_call_from_template(ctx: PassContext, thing: ResourceState, delete_template: Call) -> Call:
    """For a thing whose id came to be known only after its step had gone."""
    ensure = parse(Ensure, {delete_template.effect: delete_template.action})
    scope = delete_template.scope | {"id": thing.id}
    name, template = ensure.chosen()
    with at("ensure", name):
        spec = await ctx.services.templates.render(template, scope)
    call = await delete_call_for(ctx, ctx.services.actions.resource(name), spec, thing.ref, scope)
    return call.replace(
        service_account=delete_template.service_account, has_secret_answers=delete_template.has_secret_answers
    )


class Pinned(Exception):
    """An edit of an Operation has pointed a finished step at another thing."""


class _Name(NamedTuple):
    identity: str
    aliases: list[str]
    create_location: str
    connection: str | None


class Tracker:
    """Holds the record while the step runs. Nothing is staged until `save`."""

    def __init__(self, ctx: PassContext, instance: StepInstance, ensure: Ensure) -> None:
        self._ctx = ctx
        self.instance = instance
        self.ensure = ensure
        self.name: str = ensure.chosen()[0]
        self.resource = ctx.services.actions.resource(self.name)
        # A step that is named again is no longer being deleted.
        self.record = ctx.journal[instance.step_id].replace(undo=None)
        declared_policy = instance.step.deletion_policy or self.resource.default_deletion_policy
        self.policy = declared_policy if ctx.owner.kind == "Stack" else "Retain"
        self.verdict: Verdict | None = None  # a person's, until it has been acted on
        self._is_asked_for_another = False
        self.has_chosen_id = False
        self.has_adopted = False
        self.has_looked_again = False
        # Set while only observing can tell whether the new name is still that of the recorded thing.
        self.new_name: _Name | None = None

    @property
    def step_id(self) -> StepId:
        return self.instance.step_id

    @property
    def thing(self) -> ResourceState:
        assert self.record.thing is not None
        return self.record.thing

    @property
    def has_lent_connection(self) -> bool:
        return self._ctx.owner.lender is not None and connection_of(self.ensure.chosen()[1]) is not None

    @property
    def may_adopt(self) -> bool:
        return self.ensure.on_existing == "Adopt" or self.verdict == "done"

    @property
    def updates_by_rotating(self) -> bool:
        """A password has no other update than a new value."""
        return self.ensure.password is not None and self.thing.seen

    @property
    def outgoing(self) -> list[Record]:
        """The records of the things that `replacePer` is making a successor for, the oldest first."""
        labels = self.record.rotation.outgoing if self.record.rotation else ()
        stored = (self._ctx.journal[self.step_id._replace(per=per)] for per in labels)
        return [each for each in stored if each.thing]

    def note(self, **changes: Any) -> None:
        self.record = self.record.replace(thing=self.thing.replace(**changes))

    def save(self) -> None:
        if self.step_id not in self._ctx.journal:
            self._ctx.journal.check_room_for(self.record)
        self._ctx.journal.put(self.record)

    def reload(self) -> None:
        self.record = self._ctx.journal[self.step_id]

    def finished(self) -> Report:
        proposal = Proposal("adopt") if self.has_adopted else None
        return Report(self.step_id, State.DONE, outputs=self.record.outputs, proposal=proposal)

    def apply_resolution(self) -> None:
        stored = self._ctx.journal[self.step_id]
        resolution = self._ctx.requests.take(stored, "retry", "done")
        if resolution is None:
            return
        self.verdict, self._is_asked_for_another = resolution.verdict, resolution.verdict == "retry"
        if stored.thing is None:
            self.record = self.record.replace(is_own_step=stored.is_own_step or self.verdict == "retry")
        elif "id" in resolution.outputs:
            self.note(problem=None, tried=[], ref={"id": resolution.outputs["id"]})
        else:
            self.note(problem=None, tried=[])
        self.save()

    def scope(self) -> Scope:
        return self.instance.scope_at(
            self.thing.started_at, id=UNKNOWN if self.thing.id is None else self.thing.id
        )

    async def render(self, scope: Scope) -> Description[Any]:
        _, spec = await self.instance.render_action("ensure", scope)
        if isinstance(spec, HttpResource) and (rotation := self.record.rotation) and rotation.replaced_ids:
            spec = parse(ReplacingResource, spec.wire() | {"replacedIds": rotation.replaced_ids})
        connection = await self._live_connection(connection_of(spec))
        with at("ensure", self.name):
            # That comes first in each cycle. Once `id` is filled in, nothing shows where it stood.
            if scope["id"] is UNKNOWN:
                self.resource.check(spec, self.policy != "Retain")
            return self.resource.describe(spec, self._ctx.owner, connection)

    def has_secret_answers(self, described: Description[Any]) -> bool:
        return bool(self.instance.step.secret_outputs or described.shown_once)

    def fingerprint(self, declared: Description[Any]) -> str:
        return digest({self.name: effect_fields(declared.spec)})

    async def fingerprint_at(self, started_at: float) -> str:
        return self.fingerprint(await self.render(self.instance.scope_at(started_at, id=UNKNOWN)))

    async def declaration(self) -> Description[Any]:
        """The spec with `id` unknown. The record is brought in line with what it names."""
        thing = self.record.thing
        started_at = thing.started_at if thing else self._ctx.now
        declared = await self.render(self.instance.scope_at(started_at, id=UNKNOWN))
        self.has_chosen_id = declared.has_chosen_id
        name = _Name(
            identity=digest([self.name, declared.identity]),
            aliases=[digest([self.name, alias]) for alias in declared.aliases],
            create_location=digest(declared.create_location) if self.has_chosen_id else "",
            connection=connection_of(declared.spec),
        )
        connection = await self._live_connection(name.connection)
        target = connection.target if connection else ""
        if thing is None:
            self.record = self.record.replace(
                thing=ResourceState(identity=name.identity, started_at=started_at, target=target)
            )
        elif not self._may_still_be(thing, name, target):
            self.turn_to_new_thing()
            return await self.declaration()
        self._set_aside_dropped(declared.members)
        if self.record.action != self.instance.step.action_name:
            self.record = self.record.replace(creation=None)
        self.record = self.record.replace(
            action=self.instance.step.action_name, position=self.instance.position
        )
        self.new_name = name
        # One that was never read back is taken to have had a wrong path.
        if not self.thing.seen or self.thing.is_named_by(name.identity, name.aliases):
            self.take_new_name()
        return declared

    def _may_still_be(self, thing: ResourceState, name: _Name, target: str) -> bool:
        if self.record.action != self.instance.step.action_name:
            return False
        if thing.connection != name.connection and thing.target != target:
            return False
        is_known_by_id = self.has_chosen_id and (thing.id is not None or bool(thing.made))
        return is_known_by_id or thing.is_named_by(name.identity, name.aliases)

    async def _live_connection(self, connection: str | None) -> LiveConnection | None:
        if connection is None:
            return None
        return await self._ctx.resolver.live_connection(connection, self.resource.connection_types)

    def take_new_name(self) -> None:
        assert self.new_name is not None
        self.note(**self.new_name._asdict())
        self.new_name = None

    def turn_to_new_thing(self) -> None:
        """The step names another thing now. The old one is left to its deletion policy."""
        before = self.record
        if before.is_pinned and not self._is_asked_for_another:
            raise Pinned
        self._set_aside(self.thing)
        self.start_anew()
        if self.resource.holds_state and self.record.incarnation > before.incarnation:
            # The new name may lead back to a thing that later steps have already been run for.
            self.record = self.record.replace(incarnation=before.incarnation, is_moving=True)
            self._ctx.journal.put(self.record)

    def arrive(self) -> None:
        """The thing has been read back."""
        if self.record.is_moving:
            incarnation = self.record.incarnation + bool(self.thing.made)
            self.record = self.record.replace(incarnation=incarnation, is_moving=False)

    def start_anew(self) -> None:
        self.record = without_thing(self._ctx, self.record)
        self._ctx.journal.put(self.record)

    def make_another(self) -> None:
        """Have the next cycle create, though the thing is there. Only a chosen id can tell the two apart."""
        thing = self.thing
        if self.has_chosen_id:
            self._set_aside(thing)
        self.record = without_thing(self._ctx, self.record).replace(thing=thing.replace(next_part=0))
        self.save()

    def _set_aside(self, thing: ResourceState) -> None:
        if thing.needs_cleanup and records.deletable(thing):
            self._ctx.journal.put(records.retired(self.record, thing, self._ctx.services.new_id()))

    def _set_aside_dropped(self, members: Sequence[str]) -> None:
        dropped = records.releasing(self.thing, members)
        if not dropped.members:
            return
        self._set_aside(dropped)
        kept = records.releasing(self.thing, dropped.members)
        self.record = self.record.replace(
            thing=kept if kept.members else kept.replace(seen=False, applied=None)
        )
        self.save()

    async def record_delete_call(
        self, described: Description[Any], scope: Scope, *, creating: bool = False
    ) -> None:
        """Written with the thing, or ahead of it, so that deleting needs neither the step nor its inputs."""
        ctx, delete_call, delete_template = self._ctx, None, None
        self.note(policy=self.policy)
        if records.deletable(self.thing) or self.thing.replacement or (creating and self.policy != "Retain"):
            if self.has_chosen_id and (creating or self.thing.id is None):
                template = self.ensure.chosen()[1]
                captured = await ctx.services.templates.capture_all(template, scope)
                account = ctx.subject.service_account
                delete_template = Call(
                    effect=self.name, action=template.wire(), service_account=account, scope=captured
                ).replace(
                    has_secret_answers=self.has_secret_answers(described),
                    secrets=sorted({ref.name for ref in secret_refs(described.spec)}),
                )
            else:
                delete_call = await delete_call_for(ctx, self.resource, described.spec, self.thing.ref, scope)
                delete_call = delete_call.replace(has_secret_answers=self.has_secret_answers(described))
        self.note(delete_call=delete_call, delete_template=delete_template)
