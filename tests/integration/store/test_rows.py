"""Deliveries as rows, on one replica."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.inbox.support import SECRET as SIGNING_SECRET
from tests.integration.inbox.support import (
    TOKEN,
    AmqpQueue,
    database_connection,
    github,
    http_source,
    operations_of,
    order,
    queue_source,
    request,
    send,
)
from tests.integration.store.support import charged, failed, wait_charged
from tests.testbed.cluster import phase_of
from tests.testbed.commands import in_process
from tests.testbed.fake_api import Reply
from tests.testbed.manifests import connection
from tests.testbed.steps import charge_step
from tests.testbed.store import schema_of
from tests.testbed.waiting import consistently, eventually

AT_ONCE = http_source(wait="0s")
BY_ACCOUNT = {"orderKey": "${message.body.account}"}


def refuse(billing, ref, times=1):
    billing.fault(
        "POST /charges", lambda _: Reply(422, {}), times=times, when=lambda sent: sent.data["ref"] == ref
    )


def shown(namespace, inbox, phase):
    def find():
        return next((each for each in operations_of(namespace, inbox) if phase_of(each) == phase), None)

    return f"operation/{eventually(find, f'an Operation that is {phase}')['metadata']['name']}"


def fate(namespace, inbox, key, *more, exits=0):
    return json.loads(
        in_process(namespace, "inbox", "get", inbox, key, "-o", "json", *more, exits=exits).stdout
    )


def test_a_key_runs_once_and_leaves_nothing_in_the_cluster(shared_inbox, shared_namespace, billing, name):
    url = shared_inbox()
    with ThreadPoolExecutor(8) as senders:
        answers = list(senders.map(lambda key: send(url, key, order(key)), "abcd" * 4))
    assert sorted(charged(billing)) == list("abcd")
    assert (
        sorted(each.status_code for each in answers if "Idempotent-Replayed" not in each.headers)[:4]
        == [201] * 4
    )
    again = send(url, "a", order("a"))
    assert (again.status_code, billing.charges[again.json()["payment"]]["ref"]) == (201, "a")
    location = url.partition("/inbox/")[0] + again.headers["Location"]
    assert request("GET", location, headers={"Authorization": f"Bearer {TOKEN}"}).json() == again.json()
    assert send(url, "a", order("a", 101)).status_code == 422
    assert operations_of(shared_namespace, name) == []
    assert [each for each in shared_namespace.list("Receipt") if name in each["metadata"]["name"]] == []

    [message] = fate(shared_namespace, name, "a")["messages"]
    assert (message["state"], message["outputs"], message["isRow"]) == ("Succeeded", again.json(), True)
    assert fate(shared_namespace, name, "never", exits=4)["messages"] == []
    assert not shared_namespace.get("Inbox", name)["metadata"].get("annotations")


def test_one_that_fails_is_shown_and_can_be_retried(shared_inbox, shared_namespace, billing, name):
    url = shared_inbox(inputs="${message.body}")
    body = order("a", 100.0) | {"none": None, "deep": {"z": [None, 1e3], "a": "\u0000 \u00e9"}}
    refuse(billing, "a")
    assert send(url, "a", body).status_code == 424
    operation = shown(shared_namespace, name, "Failed")
    assert send(url, "a", body).status_code == 424
    in_process(shared_namespace, "resolve", operation, "charge", "--retry")
    eventually(lambda: send(url, "a", body).status_code == 201)
    assert charged(billing) == ["a"]


def test_a_call_in_doubt_holds_its_lane_and_no_other(shared_inbox, shared_namespace, billing, name):
    url = shared_inbox(AT_ONCE, limits={"timeout": "1s", "settle": "1s"}, **BY_ACCOUNT)
    billing.lose_reply("POST /charges")
    for ref in ("a1", "a2", "a3"):
        assert send(url, ref, order(ref) | {"account": "a"}).status_code == 202
    wait_charged(billing, 1)
    send(url, "b1", order("b1") | {"account": "b"})
    operation = shown(shared_namespace, name, "InDoubt")
    assert charged(billing) == ["a1", "b1"]
    behind = fate(shared_namespace, name, "a3", exits=3)["messages"][0]["behind"]
    assert (behind["count"], behind["id"], behind["phase"]) == (2, "a1", "InDoubt")
    in_process(shared_namespace, "resolve", operation, "charge", "--done", "--output", "id=x")
    assert wait_charged(billing, 4) == ["a1", "b1", "a2", "a3"]


def test_an_older_version_is_skipped(shared_inbox, billing):
    url = shared_inbox(version="${message.body.amount}", **BY_ACCOUNT)
    answers = [send(url, str(each), order(str(each), each) | {"account": "a"}) for each in (2, 1, 10)]
    assert [answer.status_code for answer in answers] == [201, 204, 201]
    assert charged(billing) == ["2", "10"]


def test_items_side_by_side_do_not_trip_over_each_others_writes(shared_inbox, shared_operator, billing, name):
    each = {"items": [str(number) for number in range(60)], "key": "${item}"}
    url = shared_inbox(steps=[charge_step(name, "${item}", forEach=each)], outputs={})
    assert send(url, "a", order("a")).status_code == 201
    assert sorted(charged(billing)) == sorted(each["items"])
    assert [line for line in shared_operator.log().splitlines() if name in line and "not sent" in line] == []


def test_max_pending_counts_rows(shared_inbox, billing):
    url, held = shared_inbox(AT_ONCE, maxPending=2), billing.hold("POST /charges", times=None)
    assert [send(url, key, order(key)).status_code for key in "abac"] == [202, 202, 409, 429]
    held.release()
    eventually(lambda: send(url, "c", order("c")).status_code == 202)
    assert sorted(wait_charged(billing, 3)) == list("abc")


def test_a_queue_keeps_its_order_past_repeats_and_dead_letters(
    shared_inbox, shared_namespace, rabbitmq, billing, name
):
    queue, refs = AmqpQueue(rabbitmq), [str(number) for number in range(30)]
    messages = [(ref, order(ref)) for ref in refs]
    queue.put(*messages[:10], messages[3], ("bad", b"{"), ("4", order("other")), *messages[10:])
    shared_namespace.apply(connection(f"{name}-broker", **queue.settings))
    shared_inbox(queue_source(f"{name}-broker", queue))
    assert wait_charged(billing, 30) == refs
    eventually(lambda: len(failed(shared_namespace, name)) == 2)
    assert [each["state"] for each in fate(shared_namespace, name, "4", exits=1)["messages"]] == [
        "Succeeded",
        "DeadLetter",
    ]


@pytest.mark.slow
def test_a_wait_is_a_due_row_and_an_approval_is_shown(shared_inbox, shared_namespace, billing, name):
    steps = [
        {"name": "pause", "wait": {"for": "2s"}},
        {"name": "ask", "wait": {"approval": {"message": "May it?"}}},
        charge_step(name, "${inputs.ref}"),
    ]
    send(shared_inbox(AT_ONCE, steps=steps), "a", order("a"))
    consistently(lambda: not operations_of(shared_namespace, name), seconds=1)
    operation = shown(shared_namespace, name, "Running")
    assert charged(billing) == []
    in_process(shared_namespace, "approve", operation, "ask")
    assert wait_charged(billing, 1) == ["a"]


@pytest.mark.slow
def test_a_row_goes_on_once_its_connection_is_there(shared_inbox, shared_namespace, billing, name):
    send(shared_inbox(AT_ONCE, steps=[charge_step(f"{name}-late", "${inputs.ref}")]), "a", order("a"))
    eventually(lambda: "waiting for Connection" in str(fate(shared_namespace, name, "a", exits=3)))
    shared_namespace.apply(billing.connection(f"{name}-late"))
    assert wait_charged(billing, 1) == ["a"]


@pytest.mark.slow
def test_a_deadline_fails_one_that_waits_in_its_lane(shared_inbox, shared_namespace, billing, name):
    url, held = shared_inbox(AT_ONCE, deadline="2s", **BY_ACCOUNT), billing.hold("POST /charges")
    for ref in "ab":
        send(url, ref, order(ref) | {"account": "a"})
    shown(shared_namespace, name, "Failed")
    held.release()
    eventually(lambda: send(url, "a", order("a") | {"account": "a"}).status_code == 201)
    assert charged(billing) == ["a"]


@pytest.mark.slow
def test_deleting_a_shown_operation_frees_its_lane_and_a_repeat_resumes_it(
    shared_inbox, shared_namespace, billing, name
):
    steps = [
        charge_step(name, "${inputs.ref}"),
        {"name": "ask", "when": "${inputs.ref == 'a'}", "wait": {"approval": {"message": "May it?"}}},
    ]
    url = shared_inbox(AT_ONCE, steps=steps, **BY_ACCOUNT)
    for ref in "ab":
        send(url, ref, order(ref) | {"account": "a"})
    shared_namespace.delete("Operation", shown(shared_namespace, name, "Running").partition("/")[2])
    assert wait_charged(billing, 2) == ["a", "b"]
    assert fate(shared_namespace, name, "a", exits=1)["state"] == "Deleted"
    send(url, "a", order("a") | {"account": "a"})
    in_process(shared_namespace, "approve", shown(shared_namespace, name, "Running"), "ask")
    eventually(lambda: send(url, "a", order("a") | {"account": "a"}).status_code == 201)
    assert charged(billing) == ["a", "b"]


@pytest.mark.slow
def test_the_receipt_of_a_resumed_operation_is_kept_up_to_date(shared_inbox, shared_namespace, billing, name):
    steps = [
        {"name": "ask", "wait": {"approval": {"message": "May it?"}}},
        {"name": "pause", "wait": {"for": "8s"}},
        charge_step(name, "${inputs.ref}"),
    ]
    url = shared_inbox(AT_ONCE, steps=steps)
    send(url, "a", order("a"))
    operation = shown(shared_namespace, name, "Running")
    in_process(shared_namespace, "approve", operation, "ask")
    shared_namespace.delete("Operation", operation.partition("/")[2])
    eventually(lambda: not operations_of(shared_namespace, name))
    assert charged(billing) == []

    def ends():
        receipts = [each for each in shared_namespace.list("Receipt") if name in each["metadata"]["name"]]
        return [each["spec"].get("end", {}).get("phase") for each in receipts]

    eventually(lambda: send(url, "a", order("a")).status_code == 201)
    eventually(lambda: ends() == ["Succeeded"], "a Receipt that can expire")
    assert charged(billing) == ["a"]


@pytest.mark.slow
def test_a_key_is_forgotten_only_by_retention_or_by_a_person(
    shared_inbox, shared_namespace, shared_store, postgres, billing, name
):
    def kept():
        statement = f"SELECT operation IS NOT NULL FROM {schema_of(shared_store)}.records WHERE inbox = %s"
        return postgres.query(statement, [name])

    url = shared_inbox(ttlAfterSuccess="1s", retention="15s")
    first = send(url, "a", order("a"))
    eventually(lambda: kept() == [(False,)], "its Operation to be dropped")
    assert send(url, "a", order("a")).json() == first.json()
    eventually(lambda: kept() == [], "its row to be dropped")
    assert send(url, "a", order("a")).json() != first.json()

    eventually(lambda: kept() == [(False,)], "its Operation to be dropped")
    operation = fate(shared_namespace, name, "a", "--show")["messages"][0]["operation"]
    in_process(shared_namespace, "forget", f"operation/{operation}")
    assert send(url, "a", order("a")).status_code == 201
    assert charged(billing) == ["a"] * 3


@pytest.mark.slow
def test_an_unreadable_message_is_kept_whole_and_read_again(shared_inbox, shared_namespace, billing, name):
    source, payload = http_source("GitHub", SIGNING_SECRET), {"order": order("a"), "notes": "n" * 300_000}
    del source["http"]["wait"]
    url = shared_inbox(source)
    assert "deadLetter" in github(url, "one", payload).json()
    operation = shown(shared_namespace, name, "Failed")
    shared_inbox(source, inputs="${message.body.order}")
    in_process(shared_namespace, "resolve", operation, "read", "--retry")
    assert wait_charged(billing, 1) == ["a"]
    assert github(url, "one", payload).json()["repeat"]
    assert "warning" in github(url, "one", payload | {"notes": ""}).json()


@pytest.mark.slow
def test_no_more_than_a_hundred_dead_letters_are_shown(shared_inbox, shared_namespace, billing, name):
    url = shared_inbox()
    refuse(billing, "a", times=103)
    with ThreadPoolExecutor(4) as senders:
        assert {
            each.status_code for each in senders.map(lambda key: send(url, str(key), order("a")), range(103))
        } == {424}
    shared_namespace.wait("Inbox", name, lambda inbox: inbox["status"].get("deadLetters") == 103)
    eventually(lambda: len(failed(shared_namespace, name)) == 100, interval=2, timeout=300)
    consistently(lambda: len(operations_of(shared_namespace, name)) == 100, seconds=2)
    for each in failed(shared_namespace, name)[:5]:
        shared_namespace.delete("Operation", each["metadata"]["name"])
    eventually(lambda: len(failed(shared_namespace, name)) == 98, interval=2, timeout=300)
    shared_namespace.wait("Inbox", name, lambda inbox: inbox["status"].get("deadLetters") == 98)


@pytest.mark.slow
def test_an_outbox_keeps_its_place_in_the_store(shared_inbox, shared_namespace, postgres, billing, name):
    database = postgres.create_database()
    postgres.query(
        "CREATE TABLE outbox (id serial, ref text, amount int DEFAULT 1, done timestamptz);"
        "INSERT INTO outbox (ref) SELECT generate_series(1, 150)",
        database=database,
    )
    shared_namespace.apply(database_connection(f"{name}-db", postgres, database))
    shared_inbox({"outbox": {"connection": f"{name}-db", "table": "outbox", "doneColumn": "done"}})
    assert wait_charged(billing, 150) == [str(number) for number in range(1, 151)]
    assert [each for each in shared_namespace.list("Secret") if name in each["metadata"]["name"]] == []


@pytest.mark.slow
def test_a_queue_of_large_messages_is_read_one_by_one(
    shared_inbox, shared_namespace, rabbitmq, billing, name
):
    queue = AmqpQueue(rabbitmq)
    queue.put(*((ref, order(ref) | {"notes": "n" * 12_000_000}) for ref in "abcd"))
    shared_namespace.apply(connection(f"{name}-broker", **queue.settings))
    shared_inbox(queue_source(f"{name}-broker", queue))
    assert wait_charged(billing, 4) == list("abcd")


@pytest.mark.slow
def test_one_that_is_deleted_as_soon_as_it_is_shown_does_not_run(
    shared_inbox, shared_namespace, billing, name
):
    steps = [{"name": "pause", "wait": {"for": "10s"}}, charge_step(name, "${inputs.ref}")]
    url = shared_inbox(AT_ONCE, steps=steps)
    for key in "abc":
        send(url, key, order(key))
        fate(shared_namespace, name, key, "--show", exits=3)
        for each in operations_of(shared_namespace, name):
            shared_namespace.delete("Operation", each["metadata"]["name"])
        eventually(lambda: not operations_of(shared_namespace, name))
    consistently(lambda: not billing.charges, seconds=12)
