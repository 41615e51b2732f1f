"""A Receipt of many records is split, and that changes nothing but its cost."""

import json

import pytest

from controller.api.names import FORGET
from controller.cluster.client import rejection
from controller.engine import journal
from tests.simulation import world as worlds
from tests.simulation.steps import bucket, once
from tests.testbed.manifests import operation, stack


@pytest.fixture(autouse=True)
def long_schedules(monkeypatch):
    monkeypatch.setattr(worlds, "_MOST_PASSES", 50_000)


def each_of(count):
    return {"items": [f"t{number}" for number in range(count)], "key": "${item}"}


def pages(world):
    return [body for body in world.api.all("Receipt") if body["spec"].get("isPage")]


def applied(world, owner, seconds=120):
    world.apply(owner)
    world.run(seconds)
    return world.status(owner)


SHAPES = {
    "once items": (100, lambda count: operation("o", once("a", ref="${item}", forEach=each_of(count)))),
    "once steps": (20, lambda count: operation("o", *(once(f"s{number}") for number in range(count)))),
    "ensure items": (40, lambda count: stack("s", bucket(called="${item}", forEach=each_of(count)))),
}


@pytest.mark.parametrize(
    "shape",
    ["once steps", *(pytest.param(each, marks=pytest.mark.slow) for each in ("once items", "ensure items"))],
)
def test_ten_times_the_work_stores_at_most_twenty_times_the_bytes(shape):
    few, owner_of = SHAPES[shape]

    def stored(count):
        with worlds.World() as world:
            sizes, world.effects.created = [], lambda *_: None
            world.api.watchers.append(
                lambda _, body: body and body["kind"] == "Receipt" and sizes.append(len(json.dumps(body)))
            )
            assert applied(world, owner_of(count))["phase"] in ("Succeeded", "Ready")
            assert len(world.billing.mutations) == count
            return sum(sizes)

    assert stored(10 * few) <= 20 * stored(few)


def test_a_large_operation_is_undone_whole_and_its_pages_expire_with_it(world):
    world.effects.refused.add("ship")
    charges = once("charge", ref="${item}", undo="None", forEach=each_of(100))
    order = operation("order", charges, once("ship"), retention="10s")
    assert (applied(world, order)["phase"], len(set(world.effects.refs))) == ("Failed", 200)
    assert pages(world)
    world.delete(order)
    world.run(60)
    assert world.api.all("Receipt") == []


def test_a_thing_in_a_page_is_still_held_after_a_restart(world):
    world.effects.created = lambda *_: None
    team = stack("team", bucket(called="${item}", forEach=each_of(80)))
    applied(world, team)
    assert any(record["item"] == "t0" for page in pages(world) for record in page["spec"]["records"])
    world.kill_operators()
    assert applied(world, stack("copy", bucket(called="t0", size=2)))["phase"] == "Conflict"


def restorable(body):
    return body | {"metadata": {key: body["metadata"][key] for key in ("name", "labels")}}


def test_nothing_is_sent_while_a_page_is_missing(world):
    team = stack("team", once("a", ref="${item}", forEach=each_of(80)))
    applied(world, team)
    lost = pages(world)[0]
    world.kill_operators()
    world.api.wipe("Receipt", lost["metadata"]["name"])
    world.run(60)
    assert f"Receipt {lost['metadata']['name']}, which is missing" in world.status(team)["message"]
    world.apply(restorable(lost))
    world.run(10)
    assert (world.status(team)["phase"], len(world.effects.refs)) == ("Ready", 80)


def migrating(release, tenants=120, name="migrate", amount=1, **step):
    ref, per = "${item} ${inputs.release}", {"per": "${inputs.release}"}
    step = once(name, ref=ref, amount=amount, options=per, forEach=each_of(tenants), **step)
    return stack("db", step, inputs={"release": release})


def test_releases_do_not_fill_the_receipt_and_none_runs_twice(world):
    outputs = [applied(world, migrating(release, 200), 30)["steps"][0]["outputs"] for release in range(4)]
    assert len(world.receipt(migrating(0))["spec"]["records"]) == 200
    world.kill_operators()
    back = applied(world, migrating(0, 200), 30)
    assert (back["phase"], back["steps"][0]["outputs"], len(world.effects.refs)) == (
        "Ready",
        outputs[0],
        800,
    )
    world.api.writes.clear()
    world.run(2000)
    assert world.api.writes == []


@pytest.mark.parametrize(
    ("edit", "phase"),
    [
        ({"amount": 2}, "Conflict"),
        ({"name": "renamed"}, "Conflict"),
        ({"name": "renamed", "renamedFrom": "migrate"}, "Ready"),
    ],
)
def test_an_archived_value_is_guarded_against_edits_like_any_other(world, edit, phase):
    for release in (1, 2):
        applied(world, migrating(release), 30)
    assert (applied(world, migrating(1, **edit), 30)["phase"], len(world.effects.refs)) == (phase, 240)


def test_a_new_step_under_an_archived_steps_old_name_gets_other_keys(world):
    def keyed(owner):
        owner["spec"]["steps"][0]["once"]["http"]["connection"] = "keyed"
        return owner

    for owner in (migrating(1), migrating(2), migrating(2, name="renamed", renamedFrom="migrate")):
        applied(world, keyed(owner), 15)
    again = keyed(migrating(1))
    again["spec"]["steps"][0]["once"]["http"]["json"]["ref"] += " again"
    assert applied(world, again, 15)["phase"] == "Ready"
    assert len({request.key for request in world.billing.mutations}) == 360


def test_a_value_does_not_run_again_while_its_archive_is_missing(world):
    for release in (1, 2):
        applied(world, migrating(release), 30)
    world.kill_operators()
    world.api.wipe("Receipt", world.receipt(migrating(1))["spec"]["archives"][0]["page"])
    assert "which is missing" in applied(world, migrating(1), 30)["message"]
    assert len(world.effects.refs) == 240


def test_a_step_that_would_not_fit_sends_none_of_its_items(world, monkeypatch):
    monkeypatch.setattr(journal, "MAX_RECEIPT_BYTES", 210_000)
    steps = [once(name, ref=f"{name} ${{item}}", forEach=each_of(100)) for name in "abc"]
    status = applied(world, operation("order", *steps), 300)
    assert (status["phase"], len(world.effects.refs)) == ("Invalid", 200)


def refuse(world, monkeypatch, status, is_refused):
    handle = world.api.handle

    def refusing(method, path, body, *others):
        if is_refused(method, path, body.decode()):
            raise rejection(status, "Refused", path)
        return handle(method, path, body, *others)

    monkeypatch.setattr(world.api, "handle", refusing)


def is_new_page(method, path, body):
    return method == "POST" and "isPage" in body


def with_history_and_things():
    things = bucket(called="${item}", forEach=each_of(40), deletionPolicy="Delete")
    return stack("team", once("a", ref="${item}", forEach=each_of(80)), things)


def test_a_stack_deletes_its_things_though_its_pages_have_gone_with_the_namespace(world, monkeypatch):
    world.effects.created = lambda *_: None
    applied(world, team := with_history_and_things())
    world.kill_operators()
    refuse(world, monkeypatch, 403, is_new_page)
    assert pages(world)
    for receipt in world.api.all("Receipt"):
        world.delete(receipt)
    world.delete(team)
    world.run(120)
    assert (world.billing.things("buckets"), world.api.all("Stack"), world.api.all("Receipt")) == ({}, [], [])


def test_while_a_page_is_missing_a_stack_holds_its_things_and_can_be_forgotten(world):
    world.effects.created = lambda *_: None
    applied(world, team := with_history_and_things())
    world.kill_operators()
    world.api.wipe("Receipt", pages(world)[0]["metadata"]["name"])
    assert applied(world, stack("copy", bucket(called="t0", size=2)), 30)["phase"] == "Conflict"
    world.delete(stack("copy"))
    world.effects.log.clear()
    uid = world.api.get("Stack", "team")["metadata"]["uid"]
    world.annotate(team, FORGET, json.dumps({"uid": uid, "firstRound": 5}))
    world.run(60)
    assert (world.status(team)["phase"], len(world.effects.refs)) == ("Ready", 80)


def test_where_no_page_may_be_made_the_receipt_stays_whole(world, monkeypatch):
    refuse(world, monkeypatch, 403, is_new_page)
    phases = [applied(world, migrating(release), 30)["phase"] for release in (1, 2, 1)]
    assert (phases, len(world.effects.refs), pages(world)) == (["Ready"] * 3, 240, [])


def test_pages_made_for_writes_that_failed_do_not_stay(world, monkeypatch):
    applied(world, migrating(1), 30)
    refuse(world, monkeypatch, 500, lambda method, path, _: method == "PATCH" and "/receipts/" in path)
    applied(world, migrating(2), 10)
    monkeypatch.undo()
    applied(world, migrating(2))
    spec = world.api.get("Receipt", "stack-db")["spec"]
    assert len(pages(world)) == len(spec["pages"]) + len(spec["archives"])


def moving(first, second):
    def step(name, items):
        each = {"items": [{"name": name, "v": v} for name, v in items.items()], "key": "${item.name}"}
        return once(name, ref="${item.name} ${item.v}", options={"per": "${item.v}"}, forEach=each)

    return stack("db", step("first", first), step("second", second))


@pytest.mark.parametrize(
    "edits",
    [
        [({"a": 1, "b": 1}, {}), ({"b": 2}, {"a": 1})],
        [({}, {"a": 1, "b": 1}), ({}, {"a": 2, "b": 2}), ({"a": 1}, {"b": 2})],
    ],
)
def test_an_item_that_moves_to_another_step_does_not_repeat_an_archived_call(edits):
    with worlds.World(splits_receipts=True) as world:
        phases = [applied(world, moving(*lists), 10)["phase"] for lists in edits]
        assert (phases[-1], world.effects.count("a 1")) == ("Conflict", 1)


def test_nor_does_a_step_that_drops_its_per(world):
    for release in (1, 2):
        applied(world, migrating(release), 30)
    without = migrating(1)
    del without["spec"]["steps"][0]["once"]["per"]
    assert (applied(world, without, 30)["phase"], len(world.effects.refs)) == ("Conflict", 240)


def test_an_operation_archives_nothing():
    def order(release):
        charge = once("charge", ref="c${inputs.release}", options={"per": "${inputs.release}"})
        return operation(
            "order", charge, once("ship", amount="${steps.charge.id.typo}"), inputs={"release": release}
        )

    with worlds.World(splits_receipts=True) as world:
        for release in (1, 2):
            applied(world, order(release), 10)
        receipt = world.receipt(order(2))["spec"]
        assert ("archives" in receipt, {record["per"] for record in receipt["records"]}) == (
            False,
            {"1", "2"},
        )
