"""What an Inbox stores: no Operation that could never end, and every sound message."""

import json
from dataclasses import replace

import pytest

from controller.api.problems import Invalid
from controller.api.quantity import bytes_in
from controller.backends.kubernetes.services import ClusterServices
from controller.expressions.templates import Templates
from controller.inbox.admissions import New, Repeat, Unfit
from controller.inbox.dead_letters import DeadLetters
from controller.inbox.definition import check_inbox, read_inbox
from controller.inbox.delivery import DEAD_LETTER_LABEL, INBOX_LABEL
from controller.inbox.endpoint import message_of
from controller.inbox.intake import Intake
from controller.inbox.keys import AtCap, Full
from controller.inbox.message import Message
from controller.inbox.pending import PendingByInbox
from controller.inbox.senders import SENDERS
from controller.inbox.status import at_cap, status_for
from tests.simulation.api_server import NAMESPACE, InMemory


def mailing(to="${inputs.user.email}", inputs=None):
    mail = {"connection": "mail", "from": "a@example.com", "to": [to], "subject": "Hi", "text": "Hi"}
    return {
        "metadata": {"namespace": NAMESPACE, "name": "welcome", "uid": "1", "generation": 1},
        "spec": {
            "source": {"queue": {"connection": "broker", "name": "users"}},
            "inputs": inputs or {"user": "${message.body}"},
            "steps": [{"name": "greet", "once": {"mail": mail}}],
        },
    }


@pytest.fixture
def intake():
    pending_by_inbox = PendingByInbox(cluster_wide=True)
    pending_by_inbox.listed(None, set())
    return Intake(
        ClusterServices.on(InMemory(), Templates(), live_connections=None, dependencies=None),
        pending_by_inbox,
    )


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize("body", [b'{"email": "nobody"}', b"{}"])
async def test_it_is_kept_whole_and_runs_once_the_inbox_is_mended(intake, body, key):
    message = Message(body, id=key, identity=key and ("key", key))
    inbox = await read_inbox(mailing(), Templates())
    unfit = await intake.admit(inbox, message)
    assert isinstance(unfit, Unfit)
    await DeadLetters(intake).add(inbox, message, unfit)
    (dead,) = intake.services.cluster.server.all("Operation")
    assert dead["metadata"]["labels"][DEAD_LETTER_LABEL] == "unreadable"
    assert "step greet" in json.dumps(dead["metadata"]["annotations"])
    assert dead["spec"]["inputs"]["message"]["text"] == body.decode()

    mended = await read_inbox(mailing("b@example.com"), Templates())
    assert isinstance(await intake.admit(mended, message), New) == bool(key)


async def test_a_typo_in_the_steps_is_found_before_any_message():
    with pytest.raises(Invalid, match="did you mean user"):
        await check_inbox(mailing("${inputs.usre}"), Templates())
    await check_inbox(mailing("${inputs.anything}", inputs="${message.body}"), Templates())
    await check_inbox(mailing("${metadata.name}@${metadata.namespace}.example.com"), Templates())


async def test_a_very_deep_inbox_is_invalid():
    inputs = {}
    for _ in range(600):
        inputs = {"a": inputs}
    assert "levels deep" in (await read_inbox(mailing(inputs=inputs), Templates())).problem


async def test_a_slow_first_listing_of_operations_turns_no_message_away(intake, monkeypatch):
    monkeypatch.setattr("controller.inbox.object_keys._LISTING_PATIENCE_SECONDS", 0)
    intake.pending_by_inbox = PendingByInbox(cluster_wide=True)
    message = Message(b'{"email": "b@example.com"}', id="k", identity=("key", "k"))
    assert isinstance(await intake.admit(await read_inbox(mailing(), Templates()), message), New)


@pytest.mark.parametrize(
    ("quantity", "size"), [("100Mi", 100 * 2**20), ("1.5k", 1500), ("1e3", 1000), (2048, 2048), ("1G", 10**9)]
)
def test_max_stored_is_a_kubernetes_quantity(quantity, size):
    assert bytes_in(quantity) == size


@pytest.mark.parametrize("quantity", ["100MB", "0", -1, "Mi", "1 Gi", ""])
async def test_any_other_max_stored_is_invalid(quantity):
    inbox = mailing()
    inbox["spec"]["maxStored"] = quantity
    assert "maxStored" in (await read_inbox(inbox, Templates())).problem


async def test_an_inbox_at_its_cap_stays_there_while_a_new_replica_lists(intake, monkeypatch):
    monkeypatch.setattr("controller.inbox.object_keys._LISTING_PATIENCE_SECONDS", 0)
    receipts = intake.pending_by_inbox.mirror_of_receipts(None)
    status = status_for(at_cap("100Mi", ""), None, 1, None, {}, 0)
    inbox = await read_inbox(mailing() | {"status": status}, Templates())
    message = Message(b'{"email": "b@example.com"}', id="k", identity=("key", "k"))
    with pytest.raises(AtCap):
        await intake.admit(inbox, message)
    receipts.listed(None, set())
    assert isinstance(await intake.admit(inbox, message), New)


async def test_a_github_delivery_that_was_stored_without_its_arrival_is_still_a_repeat(intake):
    inbox = await read_inbox(mailing(), Templates())

    async def delivery(delivery_id):
        return await message_of(
            SENDERS["GitHub"], {"x-github-delivery": delivery_id}, b'{"email": "b@example.com"}'
        )

    assert isinstance(await intake.admit(inbox, replace(await delivery("1"), arrival=None)), New)
    assert isinstance(await intake.admit(inbox, await delivery("1")), Repeat)
    assert isinstance(await intake.admit(inbox, await delivery("2")), Unfit)


async def test_github_is_not_turned_away_by_a_limit_that_nobody_set(intake):
    declared = mailing()
    declared["spec"]["source"] = {"http": {"scheme": "GitHub", "secret": "s"}}
    for number in range(1000):
        metadata = {"namespace": NAMESPACE, "name": str(number), "labels": {INBOX_LABEL: "welcome"}}
        intake.pending_by_inbox.seen({"metadata": metadata, "spec": {}}, deleted=False)
    message = await message_of(SENDERS["GitHub"], {"x-github-delivery": "1"}, b'{"email": "b@example.com"}')
    limited = declared | {"spec": declared["spec"] | {"maxPending": 1000}}
    with pytest.raises(Full):
        await intake.admit(await read_inbox(limited, Templates()), message)
    assert isinstance(await intake.admit(await read_inbox(declared, Templates()), message), New)
