"""`fixpoint plan` tells what an apply would do, and does none of it."""

import json

import pytest
import yaml
from click.testing import CliRunner

from controller.cli.main import main
from tests.testbed.billing import Billing
from tests.testbed.manifests import connection, operation, secret, stack
from tests.testbed.steps import charge_step, customer_step

TOKEN = "sk_test_only_in_the_file"


@pytest.fixture
def plan(shared_namespace, billing, apiserver):
    runner = CliRunner(env={"KUBECONFIG": str(apiserver.kubeconfig)}, catch_exceptions=False)

    def run(*manifests, output="text", options=()):
        sent = len(billing.mutations)
        arguments = ["plan", "-f", "-", "-o", output, "-n", shared_namespace.name, *options]
        done = runner.invoke(main, arguments, yaml.safe_dump_all(manifests))
        print(done.stdout, done.stderr)
        assert len(billing.mutations) == sent
        assert TOKEN not in done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def support(billing, name):
    headers = {"Authorization": f'Bearer ${{secret("{name}", "token")}}'}
    return secret(name, token=TOKEN), billing.connection(name, http={"headers": headers})


def test_plan_exits_1_before_an_apply_and_0_after_it(plan, shared_namespace, billing, support, name):
    fee = charge_step(name, ref="${steps.customer.id}")
    manifests = [*support, stack(name, customer_step(name), fee), operation(name, charge_step(name))]

    before = plan(*manifests)
    assert before.exit_code == 1
    assert "+ customer (ensure.http): to create" in before.stdout
    assert "[guard Key: exactly once]" in before.stdout
    assert "json.ref: (known after apply)" in before.stdout
    assert billing.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
    assert not any(shared_namespace.find(each["kind"], name) for each in manifests)
    assert not shared_namespace.find("Receipt", f"stack-{name}")

    shared_namespace.apply(manifests)
    shared_namespace.wait_phase("Stack", name, "Ready")
    shared_namespace.wait_phase("Operation", name, "Succeeded")
    after = plan(*manifests)
    assert (after.exit_code, after.stdout.splitlines()[-1]) == (0, "No changes: 3 unchanged.")

    edited = plan(stack(name, customer_step(name, plan="enterprise"), fee))
    assert edited.exit_code == 1
    assert '      - plan: "pro"\n      + plan: "enterprise"\n' in edited.stdout

    conflicting = plan(operation(name, charge_step(name, amount=999)), output="json")
    assert conflicting.exit_code == 2
    assert json.loads(conflicting.stdout)["owners"][0]["steps"][0]["verdict"] == "conflict"


def test_plan_warns_of_a_step_that_nothing_guards(plan, billing, name):
    billing.honour_keys = False
    done = plan(billing.connection(name), operation(name, charge_step(name)), output="json")
    (step,) = json.loads(done.stdout)["owners"][0]["steps"]
    assert (done.exit_code, step["verdict"], step["guard"], step["promise"]) == (
        1,
        "run",
        "None",
        "at most once",
    )


def test_a_target_that_fails_is_an_error_and_its_echo_shows_no_secret(plan, billing, support, name):
    billing.echo_authorization("GET /customers", 500, times=None)
    done = plan(*support, stack(name, customer_step(name)))
    assert done.exit_code == 2
    assert "500" in done.stdout and "to create" not in done.stdout


def test_a_missing_connection_is_named(plan, name):
    done = plan(operation(name, charge_step("absent")))
    assert done.exit_code == 2 and "absent" in done.stdout


def test_files_with_problems_are_not_planned(plan, billing, name):
    elsewhere = stack(name, customer_step(name))
    elsewhere["metadata"]["namespace"] = "elsewhere"
    bad_secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"token": TOKEN}}
    done = plan(billing.connection(name), elsewhere, bad_secret)
    assert done.exit_code == 2 and not billing.requests
    assert "metadata.namespace: is elsewhere, but -n says" in done.stderr
    assert "data.token: is not base64" in done.stderr


@pytest.mark.parametrize("way", ["edited Connection", "new Connection", "step", "another key"])
def test_the_clusters_secrets_go_only_where_the_cluster_or_the_user_says(
    plan, shared_namespace, billing, support, name, way
):
    shared_namespace.apply(support)
    headers, used = (
        support[1]["spec"]["http"]["headers"],
        name if way == "edited Connection" else f"{name}-new",
    )
    step = customer_step(used)
    with Billing() as elsewhere:
        files = [elsewhere.connection(used, http={} if way == "step" else {"headers": headers})]
        if way == "step":
            step["ensure"]["http"]["headers"] = headers
        if way == "another key":
            files.append(secret(name, other="a-value-of-the-files"))
        refused = plan(*files, stack(name, step))
        assert not elsewhere.requests
        assert (
            "known after apply" in refused.stdout and "--trust-connections" in refused.stdout + refused.stderr
        )
        assert plan(*files, stack(name, step), options=["--trust-connections"]).exit_code == 1
        assert elsewhere.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"

    slower = billing.connection(name, http={"headers": headers}, timeout="1m")
    assert plan(slower, stack(name, customer_step(name))).exit_code == 1


def test_nor_where_only_a_secret_in_the_files_says(plan, shared_namespace, billing, name):
    http = {
        "url": f'${{secret("{name}", "url")}}',
        "headers": {"Authorization": f'Bearer ${{secret("{name}", "token")}}'},
    }
    shared_namespace.apply(secret(name, url=billing.url, token=TOKEN), connection(name, http=http))
    owner = stack(name, customer_step(name))
    with Billing() as elsewhere:
        refused = plan(secret(name, url=elsewhere.url), owner)
        assert not elsewhere.requests and "--trust-connections" in refused.stdout + refused.stderr
    plan(secret(name, url=billing.url), owner)
    assert billing.requests[0].headers["Authorization"] == f"Bearer {TOKEN}"
