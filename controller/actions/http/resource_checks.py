"""What can be found wrong with a sealed `ensure.http` spec before anything is sent."""

from controller.actions.http.bodies import body_of, declared_body
from controller.actions.http.checks import (
    check_base64,
    check_body,
    check_conditions,
    check_graphql,
    check_judged,
    check_lookup,
    check_reading,
    check_request,
    check_upload,
)
from controller.actions.http.comparison import values_at
from controller.actions.http.lists import is_only_a_list, list_at
from controller.actions.http.naming import has_chosen_id, has_lost_its_id, is_nameless, says_which
from controller.actions.http.writes import member_call
from controller.api.http import HttpResource, Members, Write, members_of
from controller.api.problems import Invalid, at
from controller.api.secret import check_secret_key
from controller.expressions.sealed import awaited_names, check_map, is_pending, secret_refs

WHICH = "since path alone does not name it: give it a path such as /things/${id}, or a body that does"
_NOT_A_MAP = "must be a map, to go with extra or encoding: Form"


def check_resource(spec: HttpResource, deletes: bool) -> None:
    check_request(spec.path, spec.headers)
    check_lookup(spec.lookup)
    check_conditions(goneWhen=spec.gone_when, inSync=spec.in_sync, readyWhen=spec.ready_when)
    _check_observe(spec)
    _check_desired(spec)
    for purpose, write in (("create", spec.create), ("update", spec.update), ("delete", spec.delete)):
        if write:
            with at(purpose):
                _check_write(spec, write, purpose)
    for index, members in enumerate(members_of(spec)):
        with at("update", "members", index):
            _check_members(spec, members)
    _check_naming(spec, deletes)
    if spec.update and spec.update.merge:
        check_map(spec.desired, "desired", reason="must be a map, to go with update.merge")
        if spec.update.has_own_body:
            raise Invalid("sends the resource with desired laid over it; remove body", ("update", "merge"))
    if spec.create and spec.create.secret_outputs:
        with at("create", "secretOutputs", "data"):
            for key in spec.create.secret_outputs.data:
                check_secret_key(key)


def _check_observe(spec: HttpResource) -> None:
    if spec.observe is None:
        return
    with at("observe"):
        check_reading(spec.observe, spec.observe.path)
    if spec.observe.graphql and spec.observed is None:
        raise Invalid(
            "must pick the record from a GraphQL answer, such as ${response.body.data.thing}", ("observed",)
        )
    if spec.observe.has_body and spec.desired is spec.in_sync is spec.observed is spec.gone_when is None:
        raise Invalid("is needed, as any answer to a search would count as the thing", ("goneWhen",))


def _check_desired(spec: HttpResource) -> None:
    if spec.encoding == "Form":
        check_map(spec.desired, "desired", reason="must be a map, to go with encoding: Form")
    if spec.encoding in ("Text", "Base64") and not isinstance(spec.desired, str | None):
        raise Invalid(f"must be a string, to go with encoding: {spec.encoding}", ("desired",))
    if spec.encoding == "Base64":
        with at("desired"):
            check_base64(declared_body(spec))


def _check_write(spec: HttpResource, write: Write, purpose: str) -> None:
    check_request(write.path, write.headers)
    check_judged(write, write.poll)
    if write.graphql and spec.observe is None and write.path in (None, spec.path):
        raise Invalid("needs a query that reads the record, as observe.graphql", ("graphql",))
    if write.extra and (write.base64 or write.multipart):
        raise Invalid("adds fields to a map, which this body is not", ("extra",))
    body = write.graphql.variables if write.graphql else write.body
    if write.extra or spec.encoding == "Form":
        check_map(
            declared_body(spec) if body is None and purpose != "delete" else body, "body", reason=_NOT_A_MAP
        )
    if write.extra and isinstance(body, str) and awaited_names(body):
        raise Invalid("cannot be added to a body that is built from result; put it in the body", ("extra",))
    sent = body_of(write, None if purpose == "delete" else declared_body(spec))
    if write.graphql:
        check_graphql(write.graphql.query, sent, write.method or "POST")
    elif spec.encoding == "Base64":
        check_base64(sent)
    check_upload(write)


def _check_members(spec: HttpResource, members: Members) -> None:
    declared = list_at(spec.desired, members.field)
    if not (isinstance(declared, list) or is_pending(declared) or is_pending(spec.desired)):
        raise Invalid("must name a list in desired; declare [] for none", ("field",))
    if any(
        values_at(spec.desired, [path]) != values_at(declared_body(spec), [path]) for path in spec.write_only
    ):
        raise Invalid(
            "holds a writeOnly field, whose changes no call would send; keep each member with forEach",
            ("field",),
        )
    for name, write, method in (("add", members.add, "POST"), ("remove", members.remove, "DELETE")):
        with at(name):
            check_request(write.path, write.headers)
            check_judged(write)
            call = member_call(spec, write, method)
            check_body(call, call.method)
            if not awaited_names(write) & {"member", "members"}:
                raise Invalid("must say which, with ${member} or ${members}")


def _check_naming(spec: HttpResource, deletes: bool) -> None:
    if has_lost_its_id(spec):
        raise Invalid(
            "has an empty place where ${id} belongs. Flux's postBuild empties it, unless the manifest "
            "has the annotation kustomize.toolkit.fluxcd.io/substitute: disabled",
            ("path",),
        )
    if deletes:
        _check_deletion(spec)
    if spec.create and spec.create.guard == "Lookup" and has_chosen_id(spec) and not spec.lookup:
        raise Invalid("is Lookup, but there is no lookup", ("create", "guard"))
    if spec.replace_per is not None and not has_chosen_id(spec):
        raise Invalid("needs ${id} in path, to tell the new thing from the old", ("replacePer",))
    if secret_refs(spec.replace_per):
        raise Invalid("cannot hold secret(); use an input or a date", ("replacePer",))


def _check_deletion(spec: HttpResource) -> None:
    if is_nameless(spec):
        raise Invalid(
            "is a whole list, so nothing records which thing to delete. Give the thing's own path here and "
            "the list's as observe.path, or have observed pick it by id",
            ("path",),
        )
    if is_only_a_list(spec) and spec.delete is None:
        raise Invalid(
            "is needed, or the members would stay. Without one, set deletionPolicy: Retain, and declare [] "
            "to remove them",
            ("delete",),
        )
    if not says_which(spec, spec.delete or Write()):
        raise Invalid(f"must say which thing to delete, {WHICH}", ("delete",))
