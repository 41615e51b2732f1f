"""No part of a secret is stored, logged or shown, however the passes fall and whatever a target quotes."""

import base64
import json
import logging
import string
from random import Random
from urllib.parse import quote

import pytest

from controller.api.names import RECONCILE
from controller.reconcile.plan import plan
from tests.simulation.steps import bucket, once
from tests.simulation.world import World, owner_of
from tests.testbed.manifests import connection, operation, stack

RUN = 12


def store(world, name, value):
    data = {"value": base64.b64encode(value.encode()).decode()}
    world.apply({"kind": "Secret", "metadata": {"name": name}, "data": data})


def sending(step, name):
    step["once"]["http"]["headers"] = {"x-secret": f'${{secret("{name}", "value")}}'}
    return step


def issuing(name="issue"):
    step = once(name, "Key", secretOutputs={"name": "issued", "data": {"value": "${result.token}"}})
    step["once"]["http"]["path"] = "/tokens"
    return step


class Gossip:
    """A target that quotes, in any answer, any secret that it has heard or made."""

    def __init__(self, world, random):
        self.secrets, self.seen = [], []
        self._world, self._random = world, random
        self._heard = []
        world.billing.scripted.append(self._answer)
        world.api.watchers.append(
            lambda _, body: body and body["kind"] != "Secret" and self.seen.append(body)
        )

    def new_secret(self):
        self.secrets.append("".join(self._random.choices(string.ascii_letters + string.digits, k=30)) + "a1")
        return self.secrets[-1]

    def rotate(self, name):
        value = self.new_secret()
        shapes = (
            value,
            f"{value}\n",
            json.dumps({"type": "key", "private_key": value}),
            f"https://u:{value}@host/",
        )
        store(
            self._world,
            name,
            self._random.choice(shapes).strip() if name == "header" else self._random.choice(shapes),
        )
        self._heard.append(value)

    def _quote(self):
        value, cut = self._random.choice(self._heard), self._random.randrange(20)
        spellings = (value, value[: RUN + cut], value[cut:], quote(f"<{value}>"), json.dumps({"key": value}))
        return self._random.choice(spellings)

    def _answer(self, request):
        chance = self._random.random()
        body = {"id": "one", "size": self._quote(), "note": f"about {self._quote()} here"}
        if request.path == "/tokens":
            body["token"] = self.new_secret()
            if chance >= 0.4:
                self._heard.append(body["token"])
        return (self._random.choice((429, 429, 409, 500)) if chance < 0.4 else 200), body


def random_owner(random):
    steps = [
        sending(once("send", "Key"), "header"),
        issuing(),
        once("other", "Key"),
        bucket(options={"onExisting": "Adopt"}),
    ]
    steps[2]["once"]["http"]["connection"] = "guarded"
    random.shuffle(steps)
    for step in steps[1:]:
        if random.random() < 0.2:
            step["outputs"] = {"note": "${result.note}"}
    return random.choice((stack, operation))("owner", *steps)


@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(n, marks=pytest.mark.slow) for n in range(20, 60))]
)
def test_no_twelve_characters_of_any_secret_get_out(seed, caplog):
    random = Random(seed)
    with World(seed) as world, caplog.at_level(logging.DEBUG, "controller"):
        gossip = Gossip(world, random)
        for name in ("header", "login"):
            gossip.rotate(name)
        login = {"url": "http://billing.test", "headers": {"authorization": '${secret("login", "value")}'}}
        world.apply(connection("guarded", timeout="10s", http=login), owner := random_owner(random))
        for turn in range(6):
            world.run(random.choice((5, 40)))
            gossip.seen.append(
                world.loop.run_until_complete(plan(world.processes[0].services, owner_of(owner), owner))
            )
            if turn and random.random() < 0.5:
                world.kill_operators()
                world.run(1)
            if random.random() < 0.3:
                gossip.rotate(random.choice(("header", "login")))
            for step in world.status(owner)["steps"]:
                if step["state"] in ("Failed", "InDoubt") and "attempt" in step:
                    world.resolve(owner, step["name"], "retry")
            world.annotate(owner, RECONCILE, str(turn))
    assert world.billing.requests, "the owner ran"
    shown = repr(gossip.seen) + caplog.text
    runs = {value[at : at + RUN] for value in gossip.secrets for at in range(len(value) - RUN + 1)}
    assert not [shown[at - 200 : at + 50] for run in runs if (at := shown.find(run)) >= 0]


def refusing(world, ref, text, after_a_pause=True):
    def script(request):
        if (request.body or {}).get("ref") != ref:
            return None
        is_first = sum(each.body["ref"] == ref for each in world.billing.mutations) == 1
        return (429, {}) if is_first and after_a_pause else (400, {"error": text})

    world.billing.scripted.append(script)


def test_the_rest_of_the_answer_is_still_shown(world):
    store(world, "header", "sent-by-the-first-step")
    refusing(world, "b", "no account for sent-by-the-first-step")
    world.apply(order := operation("order", sending(once("a"), "header"), once("b")))
    world.run(10)
    assert "no account for [redacted]" in world.status(order)["message"]


def test_a_value_from_before_a_rotation_and_a_restart_is_hidden(world):
    store(world, "header", "old pass")
    world.apply(stack("team", sending(once("a"), "header")))
    world.run(5)
    world.kill_operators()
    store(world, "header", "new pass")
    refusing(world, "b", "it used to be old pass.")
    world.apply(team := stack("team", once("b")))
    world.run(10)
    assert "it used to be [redacted]." in world.status(team)["message"]


def test_a_host_may_stand_both_in_a_secret_url_and_in_an_output(world):
    answer = {
        "id": 1,
        "host": "db-7.internal.example.com",
        "token": "postgres://app:Zx81kQ@db-7.internal.example.com/app",
    }
    world.billing.scripted.append(lambda request: (200, answer))
    world.apply(order := operation("order", issuing() | {"outputs": {"host": "${result.host}"}}))
    world.run(5)
    assert world.status(order)["steps"][0]["outputs"] == {"host": answer["host"]}


def test_a_client_id_stays_public_though_a_later_step_reads_it_from_the_secret(world):
    stored = {"name": "client", "data": {"value": "${result.id}"}}
    client = bucket(called="public-client-id", outputs={"client": "${result.id}"}, secretOutputs=stored)
    world.apply(team := stack("team", client, sending(once("use"), "client"), interval="1s"))
    world.run(10)
    assert world.status(team)["phase"] == "Ready"


def stored_of(world, owner):
    return str([world.status(owner), world.receipt(owner)])


def test_a_value_between_two_rotations_is_hidden_after_a_restart(world):
    kept = bucket()
    kept["ensure"]["http"]["headers"] = {"x": '${secret("s", "value")}'}
    for value in ("the first value", "the second value"):
        store(world, "s", value)
        world.apply(stack("team", kept, interval="5s"))
        world.run(60)
    world.kill_operators()
    store(world, "s", "the third value")
    world.billing.scripted.append(
        lambda r: (400, {"was": "the second value"}) if r.method == "POST" else None
    )
    world.apply(team := stack("team", kept, once("charge"), interval="5s"))
    world.run(20)
    assert "was" in world.status(team)["message"]
    assert "the second value" not in stored_of(world, team)


def test_a_typo_in_secret_outputs_does_not_let_the_token_into_outputs(world):
    token = "Zx81kQ9mPl20aaB7ccDD"
    world.billing.scripted.append(lambda request: (200, {"id": "1", "token": token}))
    step = once("issue", secretOutputs={"name": "token", "data": {"v": "${result.tokn}"}})
    world.apply(order := operation("order", step | {"outputs": {"all": "${result}"}}))
    world.run(10)
    assert world.status(order)["phase"] == "Invalid"
    assert token not in stored_of(world, order)


def test_an_id_stays_public_though_the_token_has_it_inside(world):
    answer = {"id": "kZ4pQ7hT2CNTRL", "key": "auth-kZ4pQ7hT2CNTRL-9fJ2mQx8LwP0aVb3Ns6Yd1"}
    world.billing.scripted.append(lambda request: (200, answer))
    step = once("issue", secretOutputs={"name": "token", "data": {"v": "${result.key}"}})
    world.apply(order := operation("order", step | {"outputs": {"id": "${result.id}"}}))
    world.run(10)
    assert world.status(order)["phase"] == "Succeeded"


@pytest.mark.parametrize(("is_watching", "status"), [(True, 200), (True, 400), (False, 400)])
def test_the_value_of_a_secret_that_was_deleted_and_made_again_stays_hidden(world, is_watching, status):
    old, kept = "correct-horse-battery-staple", bucket()
    kept["ensure"]["http"]["headers"] = {"x": '${secret("s", "value")}'}
    store(world, "s", old)
    world.apply(stack("team", kept))
    world.run(5)
    if not is_watching:
        world.kill_operators()
    world.api.delete("Secret", "s")
    store(world, "s", "the new value")
    world.run(10)
    world.kill_operators()
    world.billing.scripted.append(lambda r: (status, {"note": f"was {old}."}) if r.method == "POST" else None)
    world.apply(team := stack("team", kept, once("charge") | {"outputs": {"note": "${result.note}"}}))
    world.run(20)
    assert world.status(team)["phase"] == ("Invalid" if status == 200 else "Failed")
    assert old not in stored_of(world, team)


def test_a_name_that_the_manifest_spells_out_may_be_an_output_though_a_secret_has_it_too(world):
    store(world, "user", "orders")
    named = bucket(outputs={"name": "${result.name}"})
    named["ensure"]["http"]["desired"] = {"name": "orders"}
    world.apply(team := stack("team", named, sending(once("use"), "user")))
    world.run(10)
    assert (world.status(team)["phase"], world.status(team)["steps"][0]["outputs"]) == (
        "Ready",
        {"name": "orders"},
    )


def test_an_encoded_secret_is_hidden_when_the_request_has_encoded_it_again(world):
    store(world, "db", value := "p@ss/w+rd=42secret")
    step = once("a")
    step["once"]["http"]["query"] = {"dsn": '${urlencode(secret("db", "value"))}'}
    world.billing.scripted.append(
        lambda request: (400, {"url": f"?dsn={quote(request.query['dsn'], safe='')}"})
    )
    world.apply(order := operation("order", step))
    world.run(5)
    assert world.billing.requests[0].query == {"dsn": quote(value, safe="")}
    assert '"?dsn=[redacted]"' in world.status(order)["message"]
