"""The operator, run with the Deployment's own arguments and its ServiceAccount's token."""

import json
import re
from collections import defaultdict

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.testbed.billing import Billing
from tests.testbed.cluster import FIXPOINT, has_condition
from tests.testbed.commands import in_process
from tests.testbed.grants import grant
from tests.testbed.jobs import fail_job, released_job
from tests.testbed.manifests import (
    REPOSITORY,
    connection,
    example,
    operation,
    resource,
    secret,
    stack,
    template,
)
from tests.testbed.pods import Replica, kubeconfig_of, run_e2e
from tests.testbed.provision import program
from tests.testbed.renderers import by_name, output_of, printed
from tests.testbed.steps import charge_step, customer_step
from tests.testbed.store import new_store
from tests.testbed.waiting import eventually

PASSWORD = {"name": "password", "ensure": {"password": {"secret": "${metadata.name}"}}}
STORES_RIGHTS = {("patch", "inboxes")}
STORES_METRICS = re.compile(r"fixpoint_(store|rows|inbox(?!_deliveries))_")


@pytest.mark.slow
def test_the_e2e_script_passes_on_the_default_install(apiserver, home, namespace):
    # Other tests share this API server, so it must not watch their namespaces.
    only_ours = f"--namespace={namespace.name}"
    with Replica(apiserver, home, only_ours) as leader, Replica(apiserver, home, only_ours) as standby:
        run_e2e(namespace, leader, standby)
        assert leader.process.returncode == 0
        assert "Leading" in standby.process.log()
    assert not [
        event for event in apiserver.requests(namespace.name) if event["responseStatus"]["code"] == 403
    ]


@pytest.fixture(scope="module", params=["etcd", pytest.param("store", marks=pytest.mark.slow)])
def has_store(request):
    return request.param == "store"


@pytest.fixture(scope="module")
def replica(apiserver, cluster, has_store, request):
    """The single-namespace install, with no argument added."""
    home, options = cluster.new_namespace("single"), []
    if has_store:
        # As `kubectl create secret --from-file` leaves it.
        home.apply(secret("records", url=new_store(request.getfixturevalue("postgres")) + "\n"))
        options = ["--store-secret=records"]
    home.apply(list(printed("--single-namespace", "--namespace", home.name, *options).values()))
    with Replica(apiserver, home) as replica:
        home.log_tails.append(replica.process.log_tail)
        yield replica


def deliver(replica, name, *steps, retention):
    source = {"http": {"scheme": "Bearer", "secret": f'${{secret("{name}", "token")}}', "wait": "60s"}}
    inbox = resource(
        "Inbox", name, source=source, steps=list(steps), ttlAfterSuccess="1s", retention=retention
    )
    replica.home.apply(secret(name, token="the-token"), inbox)
    ready = replica.home.wait("Inbox", name, lambda found: has_condition(found, "Ready"))
    path = f"/inbox/{replica.home.name}/{name}"
    assert ready["status"]["url"] == f"http://fixpoint.{replica.home.name}.svc{path}"
    headers = {"Authorization": "Bearer the-token", "Idempotency-Key": "1"}
    with httpx.Client(base_url=replica.url("inbox"), headers=headers, trust_env=False, timeout=70) as client:
        assert [client.post(path, json={}).status_code for _ in range(2)] == [201, 201]


@pytest.fixture(scope="module")
def exercised(replica, has_store):
    """The replica, once it has done one of everything that needs a right or shows in a metric."""
    home = replica.home
    home.apply(example("quickstart.yaml"))
    home.wait_phase("Stack", "hello", "Ready")
    home.patch("ConfigMap", "hello-config", {"data": {"greeting": "changed"}})
    home.wait("ConfigMap", "hello-config", lambda found: found["data"]["greeting"] == "Hello, world")

    # With keys, a Receipt would stay for their window.
    with Billing(honour_keys=False) as billing:
        keys = [
            {"name": key, "ensure": {"password": {"secret": "pair", "key": key}}, "deletionPolicy": "Delete"}
            for key in ("first", "second")
        ]
        home.apply(billing.connection("billing"))
        home.apply(stack("pair", *keys, customer_step(deletionPolicy="Delete")))
        home.wait_phase("Stack", "pair", "Ready")
        home.delete("Stack", "pair")
        assert (home.find("Secret", "pair"), billing.customers) == (None, {})

        deliver(replica, "orders", charge_step(ref="order"), retention="1h" if has_store else "3s")
        if has_store:
            in_process(home, "inbox", "get", "orders", "1")
        eventually(lambda: not home.list("Operation", labelSelector="fixpoint.dev/inbox"), "its ttl to pass")
        eventually(lambda: all("orders" not in each["metadata"]["name"] for each in home.list("Receipt")))
        assert billing.charges_by_ref() == {"order": 1}

    grant(home, "default", "jobs.batch")
    pod = {"spec": {"containers": [{"name": "run", "image": "a"}]}}
    home.apply(operation("job", {"name": "run", "once": {"job": {"template": pod}}}))
    fail_job(home, released_job(home, "Operation/job"))
    home.wait_phase("Operation", "job", "Failed")

    greeting = {"name": "greeting", "read": {"configMap": {"name": "hello-config"}}}
    home.apply(template("greeter", greeting), resource("Stack", "greeted", template={"name": "greeter"}))
    home.wait_phase("Stack", "greeted", "Ready")

    home.apply(stack("invalid", PASSWORD | {"when": "${nonsense}"}))
    eventually(lambda: home.events("invalid"), "an Event")
    return replica


def test_a_single_namespace_operator_uses_every_right_that_it_has_and_asks_for_no_other(
    apiserver, exercised, has_store
):
    home = exercised.home
    granted = {
        (verb, name)
        for role in ("fixpoint", "fixpoint-lease")
        for rule in home.get("Role", role)["rules"]
        for verb in rule["verbs"]
        for name in rule["resources"]
    }
    used = set()
    for event in apiserver.requests(home.name, f"system:serviceaccount:{home.name}:fixpoint"):
        assert event["responseStatus"]["code"] != 403, event["requestURI"]
        parts = (event["objectRef"]["resource"], event["objectRef"].get("subresource"))
        as_itself = (event["verb"], "/".join(filter(None, parts)))
        used.add(("impersonate", "serviceaccounts") if "impersonatedUser" in event else as_itself)
    # NamespaceRecords are in no namespace, so this operator is refused them, and goes on without.
    granted = {right for right in granted if right[1] != "namespacerecords"}
    assert used <= granted
    if has_store:
        assert used >= STORES_RIGHTS
    else:
        # A watch is audited only when it ends. Each follows a list.
        assert granted - used - STORES_RIGHTS <= {("watch", name) for verb, name in used if verb == "list"}
    assert "forbidden" not in exercised.process.log().lower()


def monitoring_queries():
    folder = REPOSITORY / "manifests" / "monitoring"
    groups = yaml.safe_load((folder / "alerts.yaml").read_text())["spec"]["groups"]
    dashboard = json.loads((folder / "dashboard.json").read_text())
    yield from (rule["expr"] for group in groups for rule in group["rules"])
    yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    yield from (each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query")


def test_alerts_and_dashboard_use_only_metrics_and_labels_that_are_exported(exercised, has_store):
    exported = defaultdict(set)
    text = httpx.get(f"{exercised.url('health')}/metrics", trust_env=False).text
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            exported[sample.name] |= {"__name__", "job", "instance", *sample.labels}

    for query in monitoring_queries():
        if not has_store and STORES_METRICS.search(query):
            continue
        names = set(re.findall(r"\b(?:fixpoint|process)_\w+", query))
        assert names, query
        assert names <= exported.keys(), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", query)))
        matched = re.findall(r'(\w+)[=!]~?=?"', query)
        assert {*grouped, *matched} <= set.union(*(exported[name] for name in names)), query


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{as_lua(key)}] = {as_lua(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(as_lua, value)) + "}"
    return "nil" if value is None else json.dumps(value, ensure_ascii=False)


def argo_health(body):
    """Argo CD runs Lua 5.1, with most of the standard library closed."""
    checks = yaml.safe_load((REPOSITORY / "manifests" / "argocd" / "argocd-cm.yaml").read_text())["data"]
    script = f"""
        local function check() {checks[f"resource.customizations.health.fixpoint.dev_{body['kind']}"]} end
        local health = setfenv(check, {{obj = {as_lua(body)}, ipairs = ipairs}})()
        io.write(health.status, "\\n", health.message)
    """
    return tuple(output_of(program("lua5.1"), "-", stdin=script).split("\n", 1))


def test_argo_cd_reads_the_health_of_real_statuses(replica, billing, name):
    home = replica.home
    billing.honour_keys = False
    billing.lose_reply("POST /charges", when=lambda request: request.data["ref"].endswith("doubt"))
    billing.answer("POST /charges", 402, {}, when=lambda request: request.data["ref"].endswith("failed"))
    home.apply(connection(name, http={"url": billing.url}, timeout="2s", settle="1s"))
    charge = charge_step(name)
    cases = [
        (stack(f"{name}-ready", PASSWORD), "Ready", "Healthy"),
        (stack(f"{name}-waiting", charge_step("missing")), "Running", "Progressing"),
        (stack(f"{name}-suspended", PASSWORD, suspend=True), "Suspended", "Suspended"),
        (stack(f"{name}-invalid", PASSWORD | {"when": "${nonsense}"}), "Invalid", "Degraded"),
        (operation(f"{name}-succeeded", charge), "Succeeded", "Healthy"),
        (operation(f"{name}-failed", charge), "Failed", "Degraded"),
        (operation(f"{name}-doubt", charge), "InDoubt", "Degraded"),
    ]
    for manifest, _, _ in cases:
        assert argo_health(home.create(manifest))[0] == "Progressing"
    for manifest, phase, health in cases:
        owner = home.wait_phase(manifest["kind"], manifest["metadata"]["name"], phase)
        assert argo_health(owner) == (health, owner["status"].get("message", ""))
    edited = home.patch("Stack", f"{name}-ready", {"spec": {"interval": "1h"}})
    assert (edited["status"]["phase"], argo_health(edited)[0]) == ("Ready", "Progressing")

    source = {"http": {"scheme": "Bearer", "secret": f'${{secret("{name}", "token")}}'}}
    home.apply(resource("Inbox", name, source=source, steps=[charge]))
    assert (
        argo_health(home.wait("Inbox", name, lambda it: has_condition(it, "Reconciling")))[0] == "Progressing"
    )
    home.apply(secret(name, token="the-token"))
    assert argo_health(home.wait("Inbox", name, lambda it: has_condition(it, "Ready")))[0] == "Healthy"
    home.patch("Inbox", name, {"spec": {"suspend": True}})
    assert argo_health(home.wait("Inbox", name, lambda it: not has_condition(it, "Ready")))[0] == "Suspended"


def test_the_release_gate_passes_only_once_the_migration_has_succeeded(apiserver, replica, postgres):
    home, database = replica.home, postgres.create_database()
    login = {"username": postgres.username, "password": postgres.password}
    home.apply(connection("db", sql={"url": postgres.url(database), **login}))
    hooks = by_name(example("release-gate.yaml"))
    home.apply(list(hooks.values()))
    pod = hooks["Job/release-gate"]["spec"]["template"]["spec"]
    kubeconfig = kubeconfig_of(apiserver, home, pod["serviceAccountName"])
    command = ["env", f"KUBECONFIG={kubeconfig}", str(FIXPOINT), *pod["containers"][0]["args"]]

    refused = home.cluster.run(command, check=False)
    assert refused.returncode == 1
    assert '"orders" does not exist' in refused.stdout

    postgres.query("CREATE TABLE orders (id int)", database=database)
    home.fixpoint("resolve", "operation/migrate-1-4-0", "migrate", "--retry")
    home.cluster.run(command)
    assert not postgres.query("SELECT currency FROM orders", database=database)

    # The next sync makes the hook anew. A second ALTER TABLE would fail.
    home.delete("Operation", "migrate-1-4-0")
    home.apply(hooks["Operation/migrate-1-4-0"])
    home.cluster.run(command)
