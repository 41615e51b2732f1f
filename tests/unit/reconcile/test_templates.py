"""A Template lends a capability, and never the credential."""

import base64
import json

import pytest

from controller.api.names import CONSENT, DEAD_LETTER, FINALIZER, FORGET, RESOLVE
from controller.api.subject import Subject
from controller.backends.kubernetes.moving import move_receipt
from controller.engine.resolutions import consent_to
from controller.reconcile.secrets import _credentials_spelled_out
from tests.simulation.steps import bucket, customer, once
from tests.simulation.world import CONNECTIONS, owner_of
from tests.testbed.manifests import connection, placed, resource, stack, template

TOKEN = "lent-4f9c2b7e1d8a6035"
SCHEMA = {"properties": {"name": {"type": "string"}, "size": {"type": "integer", "default": 1}}}
NAMED = bucket(called="${inputs.name}", size="${inputs.size}", deletionPolicy="Delete")


def offer(*steps, allowed=("shop", "blog"), **spec):
    spec = {"inputSchema": SCHEMA, "allowedNamespaces": {"names": list(allowed)}} | spec
    return placed("platform", template("offer", *(steps or [NAMED]), **spec))


def user(namespace="shop", kind="Stack", **inputs):
    named = {"name": "offer", "namespace": "platform"}
    return placed(namespace, resource(kind, "mine", template=named, inputs={"name": namespace} | inputs))


def sizes(world):
    return {name: thing["size"] for name, thing in world.billing.things("buckets").items()}


@pytest.fixture(autouse=True)
def platform(world):
    data = {"token": base64.b64encode(TOKEN.encode()).decode()}
    http = {"url": "http://billing.test", "headers": {"authorization": '${secret("admin", "token")}'}}
    world.apply(
        placed("platform", {"kind": "Secret", "metadata": {"name": "admin"}, "data": data}),
        placed("platform", connection("plain", timeout="10s", http=http)),
    )


def test_defaults_are_filled_in_and_an_edit_reaches_every_user(world):
    world.apply(offer(), user("shop"), user("blog", size=5))
    world.run(5)
    assert sizes(world) == {"shop": 1, "blog": 5}
    world.apply(offer(NAMED, bucket("extra", called="${inputs.name}-2", size=9)))
    world.run(2)
    assert sizes(world) == {"shop": 1, "blog": 5, "shop-2": 9, "blog-2": 9}
    assert world.status(user())["observedTemplateGeneration"] == 2
    writes = len(world.api.writes)
    world.run(3600)
    assert len(world.api.writes) == writes


@pytest.mark.parametrize(
    ("manifests", "cause"),
    [
        ([user()], "waiting for Template offer in namespace platform"),
        ([offer(allowed=["blog"]), user()], "Template platform/offer does not allow namespace shop"),
        ([offer(), user(size="big")], 'inputs.size: "big" is not of type "integer"'),
        ([offer(), user(sise=2)], "inputs.sise: the Template has no such input"),
        ([offer(inputSchema={"typ": "object"}), user()], "inputSchema.typ: is not a keyword"),
        (
            [offer({"name": "a", "once": {"http": {"connection": "${inputs.name}"}}}), user()],
            "step a: once.http.connection: must be a plain name",
        ),
    ],
)
def test_bad_input_is_named_before_any_call_and_leaves_nothing_with_the_lender(world, manifests, cause):
    world.apply(*manifests)
    world.run(60)
    assert cause in world.status(user())["message"]
    assert (world.billing.requests, world.api.all("Receipt")) == ([], [])


def test_no_annotation_gets_a_receipt_into_a_namespace_that_lends_nothing(world):
    world.apply(user())
    uid = world.find(user())["metadata"]["uid"]
    world.annotate(user(), FORGET, json.dumps({"uid": uid, "firstRound": 5}))
    world.run(60)
    assert world.api.all("Receipt") == []


@pytest.mark.parametrize("kind", ["Stack", "Operation"])
def test_nor_past_the_schema(world, kind):
    manifest = user(kind=kind, size="big")
    manifest["metadata"]["annotations"] = {DEAD_LETTER: "no"}
    world.apply(offer(once("a", amount="${inputs.size}")), manifest)
    world.run(5)
    world.annotate(manifest, DEAD_LETTER, None)
    if kind == "Operation":
        world.resolve(manifest, "a", "retry")
    world.run(5)
    assert (world.status(manifest)["phase"], world.billing.requests) == ("Invalid", [])


def test_a_namespace_that_is_no_longer_allowed_changes_nothing_but_can_still_clean_up(world):
    world.apply(offer(), user())
    world.run(5)
    world.apply(offer(allowed=[]), user(size=2))
    world.run(5)
    assert (world.status(user())["phase"], sizes(world)) == ("Invalid", {"shop": 1})
    world.delete(user())
    world.run(5)
    assert (world.find(user()), sizes(world)) == (None, {})


def test_the_tenants_own_connection_of_the_same_name_is_not_used(world):
    world.apply(connection("plain", http={"url": "http://tenant.test"}), offer(), user())
    world.run(5)
    assert {request.host for request in world.billing.requests} == {"billing.test"}


def test_a_call_written_into_the_tenants_receipt_is_never_sent(world):
    world.apply(offer(), user())
    world.run(5)
    real = world.receipt(user())["spec"]
    record = real["records"][0]
    call = record["thing"]["farewell"] | {"action": record["thing"]["farewell"]["action"] | {"path": "/evil"}}
    forged = {
        "isPage": None,
        "keptIn": None,
        "records": [record | {"thing": record["thing"] | {"farewell": call}}],
    }
    world.api.patch("Receipt", "stack-mine", {"spec": forged})
    world.delete(user())
    world.run(60)
    assert {request.path for request in world.billing.requests} == {"/buckets/shop"}
    assert sizes(world) == {}


@pytest.mark.parametrize("is_held", [True, False])
def test_a_tenant_cannot_take_up_what_it_did_not_make_but_the_lender_can_let_it(world, is_held):
    world.apply(offer())
    if is_held:
        world.apply(user("blog"))
    else:
        world.billing.things("buckets")["blog"] = {"id": "blog", "size": 1}
    world.run(5)
    world.apply(thief := user("shop", name="blog", size=666))
    for _ in range(3):
        world.run(5)
        world.resolve(thief, "bucket", "done")
    world.run(5)
    assert (world.status(thief)["phase"], sizes(world)) == ("Conflict", {"blog": 1})
    if not is_held:
        agree(world, thief, "bucket")
        world.run(5)
        assert sizes(world) == {"blog": 666}
        assert CONSENT not in world.receipt(thief)["metadata"].get("annotations", {})


def agree(world, manifest, step):
    world.resolve(manifest, step, "done")
    subject = Subject.of("Stack", world.find(manifest))
    consent = {CONSENT: consent_to(subject, subject.annotations[RESOLVE])}
    world.api.patch("Receipt", subject.owner.receipt_name, {"metadata": {"annotations": consent}}, "platform")


def test_consent_is_void_once_the_tenant_has_edited(world):
    world.billing.things("buckets").update({name: {"id": name, "size": 1} for name in ("agreed", "other")})
    world.apply(offer(), user(name="agreed", size=2))
    world.run(5)
    agree(world, user(), "bucket")
    world.apply(user(name="other", size=2))
    world.run(5)
    assert sizes(world) == {"agreed": 1, "other": 1}


def test_a_tenant_cannot_supply_an_id(world):
    world.billing.things("customers")["theirs"] = {"id": "theirs", "email": "b@example.com", "plan": "free"}
    world.apply(offer(customer(lookup=False)), user())
    world.run(5)
    world.resolve(user(), "customer", "done", id="theirs")
    world.run(600)
    assert world.billing.things("customers")["theirs"]["plan"] == "free"


def test_an_operation_keeps_its_revision_until_it_has_failed_and_is_retried(world):
    def revision(ref):
        return offer({"name": "pause", "wait": {"for": "1m"}}, once("a", ref=ref))

    world.effects.refused.add("first")
    world.apply(revision("first"), order := user(kind="Operation"))
    world.run(5)
    world.apply(revision("second"))
    world.kill_operators()
    world.run(600)
    assert (world.status(order)["phase"], world.effects.refs) == ("Failed", [])
    world.resolve(order, "a", "retry")
    world.run(5)
    assert (world.status(order)["phase"], world.effects.refs) == ("Succeeded", ["second"])
    assert [event["reason"] for event in world.api.all("Event")] == ["Failed"]
    world.delete(order)
    world.apply(revision("third"), order)
    world.run(5)
    assert (world.status(order)["phase"], world.effects.refs) == ("Succeeded", ["second"])


def test_all_that_is_lent_is_held_until_its_last_user_has_gone(world):
    lent = [("Template", "offer"), ("Connection", "plain"), ("Secret", "admin")]
    world.apply(offer(), user())
    world.run(5)
    for kind, name in lent:
        world.api.delete(kind, name, "platform")
    world.run(60)
    assert [world.api.get(*each, "platform")["metadata"]["finalizers"] for each in lent] == [[FINALIZER]] * 3
    world.delete(user())
    world.run(30)
    assert ([world.api.get(*each, "platform") for each in lent], sizes(world)) == ([None] * 3, {})


def test_so_is_a_tenants_secret_that_the_deletion_needs(world):
    step = bucket(deletionPolicy="Delete")
    step["ensure"]["http"]["delete"] = {"headers": {"x-own": '${secret("own", "token")}'}}
    data = {"token": base64.b64encode(b"a-long-enough-token").decode()}
    world.apply({"kind": "Secret", "metadata": {"name": "own"}, "data": data}, offer(step), user())
    world.run(5)
    world.api.delete("Secret", "own")
    world.run(60)
    world.delete(user())
    world.run(30)
    assert (sizes(world), world.api.get("Secret", "own")) == ({}, None)


def move(world, before, after):
    store, run = world.processes[0].services.receipts, world.loop.run_until_complete
    run(move_receipt(store, run(store.load(owner_of(before))), owner_of(after)))
    world.run(400)


def test_steps_can_move_into_a_template_of_the_same_namespace(world):
    world.apply(stack("mine", once("a")))
    world.run(5)
    world.apply(
        template("offer", once("a"), once("b")), resource("Stack", "mine", template={"name": "offer"})
    )
    world.run(5)
    assert world.effects.refs == ["a", "b"]


@pytest.mark.parametrize("is_made_again", [False, True])
@pytest.mark.parametrize("direction", [1, -1])
def test_with_another_lender_nothing_repeats_and_it_goes_on_once_its_receipt_is_moved(
    world, direction, is_made_again
):
    steps = once("a"), bucket(deletionPolicy="Delete" if not is_made_again else "Retain")
    before, after = [stack("mine", *steps), user()][::direction]
    world.apply(CONNECTIONS["plain"], offer(*steps), before)
    world.run(5)
    if is_made_again:
        world.delete(before)
        world.run(5)
    world.apply(after)
    world.run(60)
    assert "fixpoint move-receipt stack/mine -n shop" in world.status(after)["message"]
    move(world, before, after)
    assert (world.status(after)["phase"], world.effects.refs) == ("Ready", ["a"])
    world.delete(after)
    world.run(30)
    assert (world.find(after), bool(sizes(world))) == (None, is_made_again)


def test_a_receipt_that_expires_takes_its_signpost_along(world):
    order = user(kind="Operation")
    order["spec"] |= {"ttlAfterSuccess": "1s", "retention": "10s"}
    world.apply(offer(once("a")), order)
    world.run(60)
    assert (world.effects.refs, world.api.all("Receipt")) == (["a"], [])


@pytest.mark.parametrize("direction", [1, -1])
def test_one_whose_receipt_has_yet_to_be_moved_is_deleted_from_where_that_is(world, direction):
    step = bucket(deletionPolicy="Delete")
    before, after = [stack("mine", step), user()][::direction]
    world.apply(offer(step), before)
    world.run(5)
    world.apply(after)
    world.run(10)
    for namespace in ("shop", "platform"):
        world.api.delete("Connection", "plain", namespace)
    world.run(10)
    world.delete(after)
    world.run(30)
    assert (world.find(after), sizes(world)) == (None, {})
    assert not world.api.get("Template", "offer", "platform")["metadata"].get("finalizers")


def test_a_deletion_that_was_left_behind_by_a_move_is_not_passed_over(world):
    step = bucket(deletionPolicy="Delete")
    world.apply(offer({"name": "pause", "wait": {"for": "1h"}}, step), before := stack("mine", step))
    world.run(5)
    world.apply(user())
    move(world, before, user())
    world.delete(user())
    world.run(60)
    assert "has not run since its Receipt was moved" in world.status(user())["message"]
    assert sizes(world) == {"logs": 1}
    agree(world, user(), "bucket")
    world.run(5)
    assert world.find(user()) is None


def test_a_target_that_shows_the_lent_credential_cannot_put_it_in_the_tenants_secret(world):
    world.billing.things("buckets")["echo"] = {
        "id": "echo",
        "seen": f"Bearer {TOKEN}",
        "own": "for-the-tenant",
    }
    source = {"http": {"connection": "plain", "path": "/buckets/echo"}}
    stored = {"name": "kept", "data": {"all": "${result}", "own": "${result.own}"}}
    world.apply(offer({"name": "seen", "read": source, "secretOutputs": stored}), user())
    world.run(5)
    assert "it holds a credential of a lent Connection" in world.status(user())["message"]
    assert world.api.get("Secret", "kept")["data"].keys() == {"own"}


def test_nor_one_that_the_connection_spells_out_in_a_list():
    spec = {"http": {"login": {"json": {"auth": [{"password": TOKEN}], "secrets": ["another-4f9c2b7e"]}}}}
    assert set(_credentials_spelled_out(spec)) == {TOKEN, "another-4f9c2b7e"}


def test_a_template_goes_once_its_user_has_named_others_and_gone(world):
    world.apply(offer(), user())
    for named in (
        {"name": "offer", "namespace": "platfrom"},
        {"name": "offer"},
        {"name": "nope", "namespace": "platform"},
    ):
        world.run(3)
        world.apply(resource("Stack", "mine", template=named))
    world.run(3)
    world.delete(user())
    world.api.delete("Template", "offer", "platform")
    world.run(10)
    assert (world.api.all("Stack"), world.api.all("Template"), sizes(world)) == ([], [], {})
