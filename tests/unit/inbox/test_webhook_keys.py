"""For each sender: a retry is a repeat, another event is not, and what may be either waits for a person."""

import json
from pathlib import Path
from urllib.parse import urlencode

import pytest

from controller.api.http_bodies import FORM
from controller.api.http_source import HttpSource
from controller.backends.kubernetes.services import ClusterServices
from controller.expressions.templates import Templates
from controller.inbox.admissions import Unfit
from controller.inbox.dead_letters import pack, unpack
from controller.inbox.definition import read_inbox
from controller.inbox.delivery import operation_name
from controller.inbox.endpoint import message_of
from controller.inbox.intake import Intake
from controller.inbox.pending import PendingByInbox
from controller.inbox.senders import sender_of
from tests.simulation.api_server import NAMESPACE, InMemory
from tests.testbed.steps import charge_step

GOLDEN = Path(__file__).parents[2] / "golden" / "inbox-senders.json"
SLACK, SHOPIFY, GITLAB = ({"scheme": name} for name in ("Slack", "Shopify", "GitLab"))
BASIC = {"scheme": "Basic", "username": "u"}
TOKEN = {"scheme": "Token", "header": "X-Key", "idHeader": "X-Id"}
UNSIGNED_ID = TOKEN | {"scheme": "Hmac"}
SIGNED_ID = UNSIGNED_ID | {"signedText": '${headers["x-id"]}.${body}'}


def inbox_with(http, **spec):
    return {
        "metadata": {"namespace": NAMESPACE, "name": "hook", "uid": "1", "generation": 1},
        "spec": {
            "source": {"http": {"secret": "c2VjcmV0", **http}},
            "inputs": {"all": "${message.text}"},
            "steps": [charge_step()],
            **spec,
        },
    }


async def message(http, headers, body):
    return await message_of(sender_of(HttpSource.model_validate({"secret": "s", **http})), headers, body)


async def outcomes(http, *requests, **spec):
    pending_by_inbox = PendingByInbox(cluster_wide=True)
    pending_by_inbox.listed(None, set())
    services = ClusterServices.on(InMemory(), Templates(), live_connections=None, dependencies=None)
    intake, inbox = (
        Intake(services, pending_by_inbox),
        await read_inbox(inbox_with(http, **spec), Templates()),
    )
    admissions = [await intake.admit(inbox, await message(http, *request)) for request in requests]
    return " ".join(each.flaw if isinstance(each, Unfit) else type(each).__name__ for each in admissions)


def slack_json(time, **body):
    return {"x-slack-request-timestamp": str(time)}, json.dumps(body).encode()


def slack_form(time, **fields):
    return {"x-slack-request-timestamp": str(time), "content-type": FORM}, urlencode(fields).encode()


def interaction(time, **payload):
    return slack_form(time, payload=json.dumps(payload))


def shopify(delivery, event, topic="orders/create", body=b"{}"):
    return {"x-shopify-webhook-id": delivery, "x-shopify-event-id": event, "x-shopify-topic": topic}, body


def with_id(value, body=b"{}", header="x-id"):
    return {header: value}, body


async def test_slack_retries_events_under_a_new_time():
    events = [slack_json(1, event_id="a"), slack_json(2, event_id="a"), slack_json(2, event_id="b")]
    assert await outcomes(SLACK, *events) == "New Repeat New"
    limited = [
        slack_json(time, type="app_rate_limited", minute=minute) for time, minute in ("11", "21", "22")
    ]
    assert await outcomes(SLACK, *limited) == "New Repeat New"


async def test_each_use_of_a_slack_command_or_button_runs_and_no_replay_does():
    for send in (slack_form, interaction):
        uses = [send(1, trigger_id="a"), send(1, trigger_id="a"), send(1, trigger_id="b")]
        assert await outcomes(SLACK, *uses) == "New Repeat New"
        assert await outcomes(SLACK, *(send(time, text="same") for time in "112")) == "New Repeat New"


async def test_a_slack_body_replayed_as_another_type_does_not_run_again():
    headers, body = slack_json(1, event_id="a")
    assert await outcomes(SLACK, (headers, body), (headers | {"content-type": FORM}, body)) == "New keyless"


@pytest.mark.parametrize("key", [{}, {"key": '${message.headers["x-shopify-event-id"]}'}])
async def test_shopify_signs_no_id(key):
    first, other_subscription = shopify("1", "a"), shopify("2", "a")
    other_topic, other_event = shopify("3", "a", "orders/paid"), shopify("4", "b")
    other_order = shopify("5", "a", body=b"[]")
    deliveries = first, first, other_subscription, other_topic, other_event, other_order
    assert await outcomes(SHOPIFY, *deliveries, **key) == "New Repeat Repeat conflict conflict New"


async def test_gitlab_events_with_one_body_or_one_uuid_all_run():
    keyed = [with_id(key, header="idempotency-key") for key in "aab"]
    assert await outcomes(GITLAB, *keyed) == "New Repeat New"
    older = [
        with_id(*each, "x-gitlab-event-uuid") for each in (("a", b"1"), ("a", b"1"), ("a", b"2"), ("b", b"1"))
    ]
    assert await outcomes(GITLAB, *older, ({}, b"1")) == "New Repeat New New keyless"


@pytest.mark.parametrize(
    ("http", "key", "same_body_under_a_new_id"),
    [
        (TOKEN, {}, "New"),
        (SIGNED_ID, {}, "New"),
        (UNSIGNED_ID, {}, "conflict"),
        (UNSIGNED_ID, {"key": '${message.headers["x-id"]}'}, "conflict"),
    ],
)
async def test_an_id_header_is_the_key_only_if_a_replay_cannot_change_it(http, key, same_body_under_a_new_id):
    requests = with_id("1"), with_id("1"), with_id("2"), with_id("3", b"[]")
    assert await outcomes(http, *requests, **key) == f"New Repeat {same_body_under_a_new_id} New"


@pytest.mark.parametrize("http", [SLACK, SHOPIFY, GITLAB])
async def test_a_sender_that_gives_up_meets_no_default_max_pending(http):
    assert not (await read_inbox(inbox_with(http), Templates())).limits_pending
    assert (await read_inbox(inbox_with(http, maxPending=5), Templates())).limits_pending


async def stored_formats():
    requests = {
        "slackEvent": (SLACK, *slack_json(1, event_id="Ev1")),
        "slackOtherJson": (SLACK, *slack_json(1, type="app_rate_limited")),
        "slackCommand": (SLACK, *slack_form(1, trigger_id="1.2.a")),
        "slackInteraction": (SLACK, *interaction(1, trigger_id="1.2.b")),
        "slackOtherForm": (SLACK, *interaction(1, type="view_closed")),
        "shopify": (SHOPIFY, *shopify("1", "a")),
        "gitlab": (GITLAB, *with_id("k", header="idempotency-key")),
        "gitlabBefore17.4": (GITLAB, *with_id("u", header="x-gitlab-event-uuid")),
        "basic": (BASIC, *with_id('"b"', header="idempotency-key")),
        "token": (TOKEN, *with_id("t")),
        "hmacSignedId": (SIGNED_ID, *with_id("s")),
        "hmacUnsignedId": (UNSIGNED_ID, *with_id("u", b"[]")),
    }
    messages = {name: await message(*request) for name, request in requests.items()}
    latin = {"content-type": f"{FORM}; charset=ISO-8859-1", "x-id": "1"}
    return {
        "names": {name: operation_name("pay", each.identity) for name, each in messages.items()},
        "arrivals": {name: each.arrival for name, each in messages.items() if each.arrival},
        "unreadable": [
            pack(messages["slackInteraction"]),
            pack(await message(UNSIGNED_ID, latin, b"payload=%E9")),
        ],
    }


async def test_keys_and_dead_letters_are_as_they_were_released_and_open():
    golden = json.loads(GOLDEN.read_text())
    assert await stored_formats() == golden
    bodies = [await unpack(each).fields() for each in golden["unreadable"]]
    assert bodies == [{"trigger_id": "1.2.b"}, {"payload": "é"}]


async def test_a_github_form_that_an_earlier_release_kept_is_still_its_payload():
    packed = {"signedId": "0", "mediaType": FORM, "headers": {}, "details": {}, "text": 'payload={"a":1}'}
    assert await unpack(packed).fields() == {"a": 1}


@pytest.mark.parametrize(
    ("key", "is_signed"),
    [
        ("${message.body.id}", True),
        ("${message.text}", True),
        ('${message.body.?id.orValue("")}', True),
        ('${message.headers["x-nonce"]}', True),
        ('${message.headers["x-id"]}', False),
        ("${message.id}", False),
    ],
)
async def test_the_key_of_an_hmac_inbox_must_be_signed(key, is_signed):
    http = {"scheme": "Hmac", "header": "X-Sig", "signedText": '${headers["X-Nonce"]}.${body}'}
    problem = (await read_inbox(inbox_with(http, key=key), Templates())).problem
    assert problem is None if is_signed else "key: uses nothing that is signed" in problem


HMAC = {"scheme": "Hmac", "header": "X-Sig", "idHeader": "X-Id"}


@pytest.mark.parametrize(
    ("http", "cause"),
    [
        ({"scheme": "Basic"}, "Basic needs username"),
        ({"scheme": "Token"}, "Token needs header"),
        ({"scheme": "Token", "header": "X-Key:"}, "source.http.header"),
        ({"scheme": "Hmac", "header": "X-Sig"}, "set key"),
        (SLACK | {"header": "X-Sig"}, "header goes only with the scheme Token or Hmac"),
        (TOKEN | {"algorithm": "SHA1"}, "algorithm goes only with the scheme Hmac"),
        (TOKEN | {"idHeader": "x-key"}, "credential"),
        (BASIC | {"idHeader": "Authorization"}, "credential"),
        (HMAC | {"algorithm": "MD5"}, "SHA256"),
        (HMAC | {"signedText": "v0"}, "signedText: must hold ${body}"),
        (HMAC | {"signedText": "${message.text}"}, "signedText: may hold only"),
        (HMAC | {"signedText": "{timestamp}.${body}"}, "signedText: may hold only"),
        (HMAC | {"signedText": "${timestamp}.${body}"}, "need timestampHeader"),
        (HMAC | {"tolerance": "1m"}, "need timestampHeader"),
        (HMAC | {"timestampHeader": "X-Time"}, "must hold ${timestamp}"),
        (HMAC | {"timestampHeader": "x-sig", "signedText": "${timestamp}${body}"}, "set timestampPrefix"),
        (HMAC | {"timestampHeader": "X-Time", "timestampPrefix": "t="}, "at most one"),
        (HMAC | {"secretEncoding": "Hex"}, "source.http.secret: must be hex"),
        (HMAC | {"secretEncoding": "Base64", "previousSecret": "é"}, "previousSecret: must be base64"),
        (GITLAB | {"secret": ""}, "source.http.secret: is empty"),
    ],
)
async def test_a_mistaken_source_says_what_is_wrong(http, cause):
    assert cause in (await read_inbox(inbox_with(http), Templates())).problem
