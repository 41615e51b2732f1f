"""What one release stored must mean the same to every later one. Never edit the golden files."""

import copy
import json
from pathlib import Path

import pytest

from controller.actions.sql.ledger import Entry
from controller.api.canonical import digest
from controller.api.dependencies import Named
from controller.api.inbox import InboxSpec
from controller.api.names import Owner
from controller.api.receipt import CapturedOutputs, ReceiptSpec, StepId
from controller.backends.kubernetes.receipts import ClusterReceipts
from controller.cluster.client import path_of
from controller.engine.keys import per_label, step_key
from controller.inbox.message import Message
from controller.inbox.order import place_of
from tests.simulation.api_server import InMemory
from tests.simulation.database import LedgerTable
from tests.simulation.steps import once
from tests.simulation.world import World
from tests.testbed.manifests import operation

GOLDEN = Path(__file__).parents[2] / "golden"
KEYS = json.loads((GOLDEN / "keys-1.json").read_text(encoding="utf-8"))
STORED = json.loads((GOLDEN / "receipts-1.json").read_text(encoding="utf-8"))
CLAIMS = json.loads((GOLDEN / "receipts-1-claims.json").read_text(encoding="utf-8"))
SPLIT = json.loads((GOLDEN / "receipts-2.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", KEYS["keys"])
def test_keys(case):
    owner, step_id = Owner(*case["owner"]), StepId(*case["slot"])
    assert step_key(case["scope"], owner, step_id, case["round"], case["call"]) == case["key"]


@pytest.mark.parametrize("case", KEYS["values"])
def test_hashes_and_per_values(case):
    assert (digest(case["value"]), per_label(case["value"])) == (case["digest"], case["per"])


@pytest.mark.parametrize("case", KEYS["receiptNames"])
def test_receipt_names(case):
    assert Owner("Operation", "shop", case["name"]).receipt_name == case["receipt"]


@pytest.mark.parametrize("kind", ["Stack", "Operation"])
def test_a_receipt_opens_whole(kind):
    spec = STORED[kind]["receipt"]["spec"]
    assert ReceiptSpec.model_validate(spec).wire() == spec


def test_a_stored_stack_resends_its_call_in_doubt_and_nothing_else(world, monkeypatch):
    async def row_is_there(self, session, key):
        return Entry("any", "done", CapturedOutputs())

    monkeypatch.setattr(LedgerTable, "read", row_is_there)
    world.billing.collections["customers"] = dict(STORED["customers"])
    world.apply(STORED["Stack"]["receipt"], tenant := STORED["Stack"]["owner"])
    world.run(5)
    assert [{"key": sent.key, "body": sent.body} for sent in world.billing.mutations] == [
        STORED["requestInDoubt"]
    ]
    assert (world.status(tenant)["phase"], world.effects.refs) == ("Ready", ["charge"])
    world.delete(tenant)
    world.run(5)
    assert world.billing.things("customers") == {}


def test_a_stored_operation_replays_its_end(world):
    world.apply(STORED["Operation"]["receipt"], order := STORED["Operation"]["owner"])
    world.run(5)
    assert [step["state"] for step in world.status(order)["steps"]] == ["Undone", "Failed"]
    assert (world.status(order)["phase"], world.billing.requests) == ("Failed", [])


def test_an_owner_run_anew_gets_the_stored_keys_and_fingerprints(world):
    def marks(receipt):
        runs = [record["run"] for record in receipt["spec"]["records"] if "run" in record]
        return [(run["key"], run["fingerprint"]) for run in runs]

    world.apply(tenant := STORED["Stack"]["owner"])
    world.run(5)
    assert marks(world.receipt(tenant)) == marks(STORED["Stack"]["receipt"])


def test_a_receipt_from_a_later_release_is_left_alone(world):
    receipt = STORED["Operation"]["receipt"]
    world.apply(receipt | {"spec": receipt["spec"] | {"format": 4}}, order := STORED["Operation"]["owner"])
    world.run(600)
    assert "cannot be read by this release" in world.status(order)["message"]
    assert (world.receipt(order)["spec"]["format"], world.billing.requests) == (4, [])


def test_claims_creations_and_marks_are_derived_as_they_were_stored(world):
    world.billing.collections = copy.deepcopy(CLAIMS["things"])
    world.apply(CLAIMS["secret"], CLAIMS["receipt"])
    assert world.api.get("Secret", "s")["metadata"]["uid"] == CLAIMS["secret"]["metadata"]["uid"]
    world.apply(tenant := CLAIMS["owner"])
    world.run(5)
    assert (world.status(tenant)["phase"], world.billing.mutations) == ("Ready", [])
    assert world.receipt(tenant)["spec"] == CLAIMS["receipt"]["spec"]


@pytest.mark.parametrize("order", [1, -1])
def test_pages_and_archives_open_whole(world, order):
    world.billing.collections, db = copy.deepcopy((SPLIT["things"], SPLIT["owner"]))
    world.apply(*SPLIT["receipts"][::order])
    for release in (2, 1):
        db["spec"]["inputs"]["release"] = release
        world.apply(db)
        world.run(5)
        assert (world.status(db)["phase"], world.billing.mutations) == ("Ready", [])
    assert world.status(db)["steps"][1]["outputs"] == SPLIT["outputsOfRelease1"]


def test_a_format_1_receipt_that_comes_to_be_split_keeps_every_record():
    with World(splits_receipts=True) as world:
        world.apply(receipt := STORED["Operation"]["receipt"], order := STORED["Operation"]["owner"])
        world.run(5)
        world.apply(order | {"spec": order["spec"] | {"retention": "99h"}})
        world.run(5)
        split = world.api.get("Receipt", receipt["metadata"]["name"])["spec"]
        assert (split["format"], split["records"]) == (2, [])
        assert world.receipt(order)["spec"]["records"] == receipt["spec"]["records"]


def test_a_secret_is_still_known_as_its_runs(world):
    world.apply(*CLAIMS["shownOnce"])
    world.run(5)
    assert (world.status(CLAIMS["shownOnce"][-1])["phase"], world.billing.mutations) == ("Ready", [])


def test_a_message_gets_the_stored_lane_and_version(world):
    stored, templates = CLAIMS["place"], world.processes[0].services.templates
    spec, message = InboxSpec.model_validate(stored["inbox"]), Message(json.dumps(stored["body"]).encode())
    place = world.loop.run_until_complete(place_of("orders", spec, message, templates))
    assert place.annotation() == stored["annotation"]


NAMESPACES = json.loads((GOLDEN / "namespace-records.json").read_text())


def test_a_stored_namespace_record_still_shows_that_its_namespace_is_another(world):
    for name, spec in NAMESPACES["records"].items():
        record = {"kind": "NamespaceRecord", "metadata": {"name": name}, "spec": spec}
        world.api.handle("POST", path_of("NamespaceRecord", None), json.dumps(record), None, None)
    labels = {"kustomize.toolkit.fluxcd.io/name": "apps"}
    world.apply(
        order := operation("order", once("charge")) | {"metadata": {"name": "order", "labels": labels}}
    )
    world.run(5)
    assert world.status(order)["message"].endswith("fixpoint init -n shop")


@pytest.mark.parametrize(("needed", "label"), NAMESPACES["needs"].items())
async def test_a_stored_label_still_holds_what_it_names(needed, label):
    cluster, spec = InMemory(), {"format": 1, "owner": {"kind": "Stack", "name": "acme"}}
    cluster.server.apply(
        {"kind": "Receipt", "metadata": {"name": "stack-acme", "labels": {label: ""}}, "spec": spec}
    )
    needing = ClusterReceipts(cluster, str).needing("shop", Named(*needed.split("/")))
    assert [owner.name async for owner in needing] == ["acme"]
