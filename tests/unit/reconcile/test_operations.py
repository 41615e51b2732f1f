"""An Operation runs to an end once, and is undone if it fails."""

import json

import pytest

from controller.api.names import FORGET, RESOLVE
from tests.simulation.steps import bucket, once
from tests.simulation.world import owner_of
from tests.testbed.manifests import as_restored, operation


def run(world, *steps, seconds=5, **spec):
    world.apply(order := operation("order", *steps, **spec))
    world.run(seconds)
    return order


def states(world, order):
    return [step["state"] for step in world.status(order)["steps"]]


@pytest.mark.parametrize("count", [1, 2, 7])
def test_it_takes_three_writes_more_than_it_has_steps(world, count):
    order = run(world, *(once(f"step{number}") for number in range(count)), seconds=3600)
    assert world.status(order)["phase"] == "Succeeded"
    assert len([path for _, path in world.api.writes if "/namespaces/" in path]) == count + 3


def test_items_share_their_writes(world):
    run(
        world, once("mail", ref="${item}", forEach={"items": [f"n{n}" for n in range(100)], "key": "${item}"})
    )
    assert len(world.effects.log) == 100
    assert len(world.api.writes) < 25


def test_a_recreated_operation_replays_its_end_without_a_call(world):
    order = run(world, bucket(), once("charge"), outputs={"charge": "${steps.charge.id}"})
    world.delete(order)
    world.billing.requests.clear()
    world.apply(order)
    world.run()
    assert (world.status(order)["outputs"], world.billing.requests) == ({"charge": "effect1"}, [])


@pytest.mark.parametrize("change", [{"inputs": {"flag": 1}}, {"steps": [once("other")]}])
def test_a_recreated_operation_that_differs_is_a_conflict(world, change):
    order = run(world, once("charge"), inputs={"flag": True})
    world.delete(order)
    world.apply(order | {"spec": order["spec"] | change})
    world.run()
    assert (world.status(order)["phase"], world.effects.refs) == ("Conflict", ["charge"])


def test_deleted_in_mid_run_it_stops_after_that_call_and_resumes_later(world):
    order = operation("order", once("first"), once("second"))
    world.billing.scripted.append(
        lambda request: world.delete(order) if request.body["ref"] == "first" else None
    )
    world.apply(order)
    world.run(60)
    assert world.effects.refs == ["first"]
    world.apply(order)
    world.run()
    assert world.effects.refs == ["first", "second"]


@pytest.mark.parametrize("is_recreated", [False, True])
def test_a_restored_operation_waits_for_its_receipt(world, is_recreated):
    order = run(world, once("charge"))
    if is_recreated:
        world.delete(order)
        run(world, once("charge"))
    backup = [as_restored(world.api.get("Operation", "order")), as_restored(world.receipt(order))]
    world.api.wipe("Operation", "order")
    world.api.wipe("Receipt", "operation-order")
    world.apply(backup[0])
    world.run(3600)
    assert "waiting for Receipt operation-order" in world.status(order)["message"]
    world.apply(backup[1])
    world.run()
    assert (world.status(order)["phase"], world.effects.refs) == ("Succeeded", ["charge"])


def test_one_that_is_deleted_before_its_first_pass_makes_no_call(world):
    world.apply(order := operation("order", once("charge")))
    world.delete(order)
    world.run()
    assert (world.billing.requests, world.receipt(order)) == ([], None)


def test_a_copy_under_another_name_does_not_wait(world):
    run(world, once("charge", ref="${metadata.name}"))
    copy = as_restored(world.api.get("Operation", "order"))
    copy["metadata"]["name"] = "another"
    world.apply(copy)
    world.run()
    assert world.effects.refs == ["order", "another"]


def test_forget_starts_over_with_new_keys_but_not_after_a_restore(world):
    world.effects.refused.add("charge")
    order = run(world, once("charge", "Key"))
    for uid in ("of an earlier object", world.api.get("Operation", "order")["metadata"]["uid"]):
        world.annotate(order, FORGET, json.dumps({"uid": uid, "firstRound": 1000}))
        world.run()
    assert len({request.key for request in world.billing.requests}) == len(world.billing.requests) == 2


def test_the_receipt_outlives_the_operation_until_its_retention(world):
    order = run(world, once("charge"), ttlAfterSuccess="1m", retention="1h", seconds=120)
    assert world.api.get("Operation", "order") is None
    world.run(3500)
    assert world.receipt(order)
    world.run(100)
    assert world.receipt(order) is None


def test_an_operation_applied_again_just_in_time_keeps_its_receipt(world):
    order = run(world, once("charge"), ttlAfterSuccess="1s", retention="60s", seconds=50)
    handle, [process] = world.api.handle, world.processes

    def freeze_once_the_owner_is_missed(method, path, *rest):
        if "/receipts/" in path:
            world.api.handle = handle
            world.apply(order)
            process.freeze(20)
        return handle(method, path, *rest)

    world.api.handle = freeze_once_the_owner_is_missed
    process.wake(owner_of(order))
    world.run(60)
    assert world.effects.refs == ["charge"]


def test_an_outdated_read_does_not_end_an_operation_that_was_retried(world):
    world.effects.refused.add("charge")
    order = run(world, once("charge"))
    outdated, handle = [world.receipt(order)], world.api.handle
    world.effects.refused.clear()
    world.down_until["billing"] = world.now + 30
    world.resolve(order, "charge", "retry")
    world.run(5)
    world.api.handle = lambda method, path, *rest: (
        outdated.pop() if outdated and "/receipts/" in path else handle(method, path, *rest)
    )
    world.run(600)
    assert (outdated, world.status(order)["phase"], world.effects.refs) == ([], "Succeeded", ["charge"])


def test_a_retry_is_followed_to_its_end_though_its_annotation_is_removed_meanwhile(world):
    world.effects.refused.add("charge")
    order = run(world, once("charge"))
    world.effects.refused.clear()
    world.billing.scripted.append(lambda request: world.annotate(order, RESOLVE, None))
    world.resolve(order, "charge", "retry")
    world.run(60)
    assert (world.status(order)["phase"], world.effects.refs) == ("Succeeded", ["charge"])


def test_a_decision_in_a_backup_waits_for_the_receipt(world):
    world.effects.refused.add("charge")
    order = run(world, once("charge"))
    world.effects.refused.clear()
    world.resolve(order, "charge", "retry")
    backup = [as_restored(world.api.get("Operation", "order")), as_restored(world.receipt(order))]
    world.api.wipe("Operation", "order")
    world.api.wipe("Receipt", "operation-order")
    for body in backup:
        world.apply(body)
        world.run(60)
    assert (world.status(order)["phase"], world.effects.refs) == ("Succeeded", ["charge"])


def test_a_receipt_does_not_expire_under_its_operation(world):
    assert world.receipt(run(world, once("charge"), retention="1s", seconds=3600))


def test_a_refusal_undoes_finished_steps_in_reverse(world):
    world.effects.refused.add("c")
    order = run(world, *(once(name, undo="None") for name in "abc"))
    assert world.effects.refs == ["a", "b", "undo b", "undo a"]
    assert (world.status(order)["phase"], states(world, order)) == ("Failed", ["Undone", "Undone", "Failed"])


def test_items_fail_independently_and_the_finished_ones_are_undone(world):
    world.effects.refused.add("b")
    run(world, once("each", ref="${item}", undo="None", forEach={"items": ["a", "b", "c"], "key": "${item}"}))
    assert sorted(world.effects.refs) == ["a", "c", "undo a", "undo c"]


def test_a_deadline_undoes_and_starts_nothing_more(world):
    world.down_until["database"] = world.now + 60
    order = run(world, once("a", undo="None"), once("b", "Ledger"), deadline="30s", seconds=600)
    assert world.effects.refs == ["a", "undo a"]
    assert "the deadline of 30s passed" in world.status(order)["message"]


@pytest.mark.parametrize(
    ("verdict", "undone"), [("retry", ["undo b", "undo a"]), ("done", ["undo a"]), ("fail", ["undo a"])]
)
def test_a_refused_undo_stalls_until_resolved(world, verdict, undone):
    world.effects.refused |= {"c", "undo b"}
    order = run(world, *(once(name, undo="Key") for name in "abc"), seconds=600)
    assert (world.status(order)["phase"], world.effects.refs) == ("Undoing", ["a", "b"])
    world.effects.refused.discard("undo b")
    world.resolve(order, "b", verdict)
    world.run()
    assert (world.status(order)["phase"], world.effects.refs[2:]) == ("Failed", undone)


def test_a_retry_runs_failed_and_undone_steps_in_a_new_round(world):
    world.effects.refused.add("c")
    order = run(world, once("a", "Key"), once("b", "Key", undo="Key"), once("c", "Key"))
    world.effects.refused.clear()
    world.resolve(order, "c", "retry")
    world.run()
    assert (world.status(order)["phase"], world.effects.refs) == ("Succeeded", ["a", "b", "undo b", "b", "c"])


def test_a_retry_notices_a_done_step_that_rests_on_an_undone_one(world):
    world.effects.refused.add("ship")
    order = run(world, once("charge", undo="None"), once("note", ref="note ${steps.charge.id}"), once("ship"))
    world.effects.refused.clear()
    world.resolve(order, "ship", "retry")
    world.run()
    assert (world.status(order)["phase"], states(world, order)[1]) == ("Conflict", "Conflict")


def test_a_thing_that_was_made_but_never_finished_is_undone(world):
    step = bucket(undo={"http": {"connection": "plain", "method": "DELETE", "path": "/buckets/logs"}})
    world.billing.scripted.append(
        lambda request: (503, {}) if world.billing.mutations and request.method == "GET" else None
    )
    order = run(world, step, deadline="30s", seconds=120)
    assert (world.status(order)["phase"], world.billing.things("buckets")) == ("Failed", {})


def test_an_output_that_cannot_be_computed_stalls_with_the_effect_recorded(world):
    first = once("charge") | {"outputs": {"id": "${result.missing}"}}
    order = run(world, first, once("mail", ref="${steps.charge.id}"), seconds=3600)
    assert (states(world, order), world.effects.refs) == (["Done", "Pending"], ["charge"])
    assert "outputs.id could not be computed" in world.status(order)["message"]
    world.resolve(order, "charge", "done", id="ch_1")
    world.run()
    assert world.effects.refs == ["charge", "ch_1"]


def test_what_looks_like_an_expression_in_the_inputs_stays_text(world):
    text = '${1 + 1} $${ ${secret("a", "b")} ${secret:a/b} ${}'
    run(world, once("charge", ref="${inputs.text}"), inputs={"text": text})
    assert world.effects.refs == [text]


def test_suspending_a_finished_operation_changes_nothing(world):
    run(world, once("charge"))
    assert world.status(run(world, once("charge"), suspend=True))["phase"] == "Succeeded"


def test_a_suspended_operation_makes_no_call(world):
    order = run(world, once("charge"), suspend=True, seconds=3600)
    assert (world.status(order)["phase"], world.billing.requests) == ("Suspended", [])


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"steps": [once(f"s{n}") for n in range(201)]}, "at most 200"),
        (
            {"steps": [once("a"), once("b", forEach={"items": list(range(1001)), "key": "${item}"})]},
            "limit of 1000",
        ),
        ({"inputs": {"text": "x" * 256 * 1024}}, "256 KiB"),
        ({"inputs": {"deep": json.loads("[" * 64 + "]" * 64)}}, "64 levels"),
        ({"inputs": {"text": "x" * 200_000}, "steps": [once("a", amount=["${inputs.text}"] * 5)]}, "1 MiB"),
    ],
)
def test_what_is_over_a_limit_is_refused_before_any_call(world, spec, complaint):
    order = operation("order", once("a"))
    world.apply(order | {"spec": order["spec"] | spec})
    world.run()
    assert (world.status(order)["phase"], world.billing.requests) == ("Invalid", [])
    assert complaint in world.status(order)["message"]


def test_a_finished_for_each_that_the_deadline_blames_can_be_retried(world):
    each = once("each", ref="${item}", forEach={"items": ["a", "b"], "key": "${item}"})
    order = run(world, each, outputs={"n": "${1 / (size(steps.each) - 2)}"}, deadline="30s", seconds=60)
    assert (world.status(order)["phase"], states(world, order)) == ("Failed", ["Failed"])
    world.resolve(order, "each", "retry")
    world.run(5)
    assert (world.status(order)["phase"], sorted(world.effects.refs)) == ("Invalid", ["a", "b"])
