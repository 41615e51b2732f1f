"""`ensure.http`: a REST resource or a GraphQL record."""

from collections.abc import Sequence
from dataclasses import replace

from controller.actions.http import naming
from controller.actions.http.bodies import dropped, is_replacing, masked, uncompared, update_of, updated
from controller.actions.http.change import CHANGE
from controller.actions.http.checks import check_key_is_promised
from controller.actions.http.comparison import values_at
from controller.actions.http.judging import DEFAULT_ID, or_unavailable
from controller.actions.http.members import MEMBERS
from controller.actions.http.naming import has_chosen_id, natural_lookup, own_read, says_which
from controller.actions.http.observing import observe
from controller.actions.http.resource_checks import WHICH, check_resource
from controller.actions.http.writes import change_for, finding_by, members_change
from controller.actions.protocol import (
    UNTRACKED,
    Change,
    Context,
    Description,
    Observation,
    Present,
    Resource,
    StepView,
)
from controller.api.base import Json, JsonObject
from controller.api.http import Create, HttpResource, Write, members_of, replaced_ids_of
from controller.api.names import Owner
from controller.api.problems import Invalid, at
from controller.connections.live import LiveConnection
from controller.expressions.sealed import awaited_names, has_unknown, seal, secret_refs


def _write_only(spec: HttpResource) -> Json:
    return values_at([spec.desired, updated(spec)], spec.write_only) or None


def _update_of_fields(spec: HttpResource, present: Present, step: StepView) -> Change | None:
    write, observed = update_of(spec), present.answer.get("result")
    declared = step.declared if isinstance(step.declared, HttpResource) else spec
    if not says_which(declared, update_of(declared)):
        if write.model_fields_set - {"members", "merge"}:
            raise Invalid(f"must say which thing to update, {WHICH}", ("update",))
        return None
    if write.merge and (hidden := masked(spec, observed)):
        raise Invalid(
            f"update.merge would send back {hidden}, which the target shows only as a mask. "
            "Declare it in desired, and in writeOnly"
        )
    # An ETag belongs to the path that gave it.
    read = own_read(spec)
    is_same_place = (spec.path if write.path is None else write.path) == read.path and read.verb == "GET"
    etag = present.hints.get("etag") if write.if_match and is_same_place else None
    # What it takes from the resource is read when it is sent: an answer is never stored.
    finder = finding_by(spec, read) if write.merge or awaited_names(write.replace(members=[])) else {}
    call = change_for(
        spec, write, "update", id=write.id, if_match=seal(etag), merge=write.merge or None, **finder
    )
    return Change(
        CHANGE,
        call,
        # As with a JSON Patch that appends.
        accumulates=call.method != "PUT" and isinstance(call.json_, list),
        overwrites_secret=bool(_write_only(spec) or secret_refs(updated(spec))),
        drops=dropped(spec, observed) if is_replacing(spec) and write.merge is None else (),
    )


class RestResource(Resource[HttpResource]):
    connection_types = ("http",)
    holds_state = True

    def check(self, spec: HttpResource, deletes: bool) -> None:
        check_resource(spec, deletes)

    def check_with(self, template: HttpResource, connection: JsonObject) -> None:
        with at("create"):
            check_key_is_promised(template.create.guard if template.create else None, connection)

    def describe(
        self, spec: HttpResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[HttpResource]:
        return Description(
            spec,
            identity=naming.identity(spec),
            addresses=naming.addresses(spec, connection),
            login={name.lower(): value for name, value in spec.headers.items()},
            has_chosen_id=has_chosen_id(spec),
            natural_key=spec.lookup,
            create_location=spec.create and [(spec.create.path or "").strip("/"), spec.create.query],
            write_only=_write_only(spec),
            uncompared=uncompared(spec),
            shown_once=spec.create.secret_outputs if spec.create else None,
        )

    async def observe(self, spec: HttpResource, ref: JsonObject | None, context: Context) -> Observation:
        return await or_unavailable(observe(spec, ref, context))

    def create(self, spec: HttpResource, connection: LiveConnection | None) -> Sequence[Change]:
        write = spec.create or Create()
        needs_path = write.path is None and has_unknown([spec.path, spec.query])
        if needs_path or not (write.method or says_which(spec, write)):
            why = "needs an id that the target has yet to choose" if needs_path else "does not name it"
            raise Invalid(
                f"path {why}; say where to create it, such as create: {{method: POST, path: /things}}",
                ("create", "path"),
            )
        if not has_chosen_id(spec):
            is_put = write.method in (None, "PUT") and write.guard in (None, "Method") and not write.graphql
            finder = finding_by(spec, None if is_put else own_read(spec))
            call = change_for(spec, write, "create", guard=write.guard, **finder)
            # Reading the thing back would not bring back a value that is shown only once.
            return [Change(CHANGE, call, is_put and write.secret_outputs is None, write.secret_outputs)]
        call = change_for(
            spec,
            write,
            "create",
            guard=write.guard,
            id=write.id or DEFAULT_ID,
            id_is_optional=(write.id is None and spec.lookup is not None) or None,
            replaced_ids=replaced_ids_of(spec) or None,
            needs_own_answer=(spec.replace_per is not None and write.secret_outputs is not None) or None,
            **finding_by(spec, natural_lookup(spec)),
        )
        return [Change(CHANGE, call, converges=False, secret_outputs=write.secret_outputs)]

    def update(self, spec: HttpResource, present: Present, step: StepView = UNTRACKED) -> Change | None:
        """The fields first, and then the lists that have calls of their own."""
        undeclared: dict[str, int] = present.hints.get("lists", {})
        if not undeclared:
            return _update_of_fields(spec, present, step)
        count = sum(undeclared.values())
        harm = f"remove {count} {'member that is' if count == 1 else 'members that are'} not declared"
        if step.has_unsent or len(present.diff) > len(undeclared):
            first = _update_of_fields(spec, present, step)
            leaves = [field or "desired" for field in undeclared]
            return first and replace(first, leaves=leaves, harm=harm if count else None)
        lists = [members for members in members_of(spec) if members.field in undeclared]
        call = members_change(spec, lists)
        return Change(MEMBERS, call, accumulates=call.accumulates, harm=harm if count else None)

    def delete(self, spec: HttpResource, ref: JsonObject | None) -> Change:
        finder = finding_by(spec, own_read(spec))
        return Change(CHANGE, change_for(spec, spec.delete or Write(), "delete", **finder))
