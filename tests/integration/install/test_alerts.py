"""The alert rules and the dashboard's queries, as Prometheus reads them."""

import json
import re

import pytest
import yaml

from controller.api.status import Phase
from tests.testbed.manifests import REPOSITORY
from tests.testbed.provision import program
from tests.testbed.renderers import output_of

FOLDER = REPOSITORY / "manifests" / "monitoring"
RULES = yaml.safe_load((FOLDER / "alerts.yaml").read_text())["spec"]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())

# Three hours, one sample a minute, in promtool's notation.
ZERO, ONE, RISING, FAST = "0x180", "1x180", "0+1x180", "0+100x180"
HEALTHY = {
    'fixpoint_leader{instance="a"}': ONE,
    'fixpoint_leader{instance="b"}': ZERO,
    'fixpoint_owners{phase="Ready"}': ONE,
    'fixpoint_owners{phase="Running"}': ONE,
    'fixpoint_reconciles_total{result="ok"}': "0+10x180",
    'fixpoint_reconciles_total{result="api_error"}': RISING,
    'fixpoint_calls_total{outcome="Done"}': "0+10x180",
    'fixpoint_calls_total{outcome="NotYet"}': RISING,
    "fixpoint_drift_repaired_total": "0x170 1x10",
}
TROUBLE = {
    "FixpointDown": {'fixpoint_leader{instance="a"}': "1x60", 'fixpoint_leader{instance="b"}': "0x60"},
    "FixpointHasNoLeader": {'fixpoint_leader{instance="a"}': ZERO},
    "FixpointPassesCrash": {'fixpoint_reconciles_total{result="crash"}': "_x175 1x5"},
    "FixpointApiErrors": {'fixpoint_reconciles_total{result="api_error"}': FAST},
    "FixpointFallsBehind": {
        'fixpoint_queue_wait_seconds_bucket{priority="change", le="30"}': RISING,
        'fixpoint_queue_wait_seconds_bucket{priority="change", le="60"}': FAST,
        'fixpoint_queue_wait_seconds_bucket{priority="change", le="+Inf"}': FAST,
    },
    "FixpointStepInDoubt": {'fixpoint_owners{phase="InDoubt"}': ONE},
    "FixpointOwnerStalled": {'fixpoint_owners{phase="Conflict"}': ONE},
    "FixpointCleanupStuck": {'fixpoint_owners{phase="Deleting"}': ONE},
    "FixpointTargetFailing": {'fixpoint_calls_total{outcome="Unknown"}': FAST},
    "FixpointDriftKeepsReturning": {"fixpoint_drift_repaired_total": RISING},
}
HEALTHY_STORE = HEALTHY | {
    'fixpoint_store_up{instance="a"}': ONE,
    'fixpoint_store_up{instance="b"}': "1x177 0 1x2",
    "fixpoint_store_errors_total": RISING,
    "fixpoint_store_request_duration_seconds_count": FAST,
    'fixpoint_store_request_duration_seconds_bucket{le="1"}': "0+95x180",
    'fixpoint_store_request_duration_seconds_bucket{le="10"}': FAST,
    'fixpoint_store_request_duration_seconds_bucket{le="+Inf"}': FAST,
    'fixpoint_reconciles_total{kind="Row", result="ok"}': "0+10000x180",
    'fixpoint_reconciles_total{kind="Row", result="api_error"}': FAST,
    'fixpoint_inbox_lag_seconds{inbox="busy"}': "1x174 300x5",
    'fixpoint_inbox_oldest_pending_seconds{inbox="busy"}': "30x180",
    'fixpoint_inbox_lanes_waiting{inbox="busy"}': "100x180",
    'fixpoint_inbox_hidden{inbox="busy"}': ZERO,
    'fixpoint_inbox_oldest_pending_seconds{inbox="waits"}': "0+60x180",
    'fixpoint_inbox_lanes_waiting{inbox="waits"}': ZERO,
}
STORE_TROUBLE = {
    # Its errors raise no second alert.
    "FixpointStoreDown": {
        'fixpoint_store_up{instance="a"}': ZERO,
        'fixpoint_store_up{instance="b"}': ZERO,
        "fixpoint_store_errors_total": FAST,
    },
    "FixpointStoreErrors": {"fixpoint_store_errors_total": "0+10x180"},
    "FixpointStoreSlow": {'fixpoint_store_request_duration_seconds_bucket{le="1"}': "0+50x180"},
    "FixpointInboxFallsBehind": {'fixpoint_inbox_lag_seconds{inbox="busy"}': RISING},
    "FixpointLanesWait": {'fixpoint_inbox_lanes_waiting{inbox="waits"}': ONE},
    "FixpointInboxOverflows": {'fixpoint_inbox_hidden{inbox="busy"}': ONE},
    "FixpointApiErrors": {'fixpoint_reconciles_total{kind="Row", result="api_error"}': "0+5000x180"},
}


def scenario(name, series, firing):
    expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in firing]
    query = 'group by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "name": name,
        "interval": "1m",
        "input_series": [{"series": selector, "values": values} for selector, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "179m", "exp_samples": expected}],
    }


def test_every_alert_has_a_trouble():
    alerts = {rule["alert"] for group in RULES["groups"] for rule in group["rules"]}
    assert alerts == TROUBLE.keys() | STORE_TROUBLE.keys()


@pytest.mark.parametrize(
    ("healthy", "troubles"),
    [
        pytest.param(HEALTHY, TROUBLE, id="etcd"),
        pytest.param(HEALTHY_STORE, STORE_TROUBLE, id="store"),
        pytest.param(HEALTHY_STORE, TROUBLE, id="the others on a store", marks=pytest.mark.slow),
    ],
)
def test_each_alert_fires_on_its_own_trouble_and_none_on_a_healthy_day(healthy, troubles, tmp_path):
    tests = [scenario(alert, healthy | series, [alert]) for alert, series in troubles.items()]
    suite = {"rule_files": ["rules.yaml"], "tests": [scenario("healthy", healthy, []), *tests]}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in output_of(program("promtool"), "test", "rules", "tests.yaml", cwd=tmp_path)


def test_the_dashboards_queries_are_valid(tmp_path):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    rules = [
        {"record": f"query_{number}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for number, query in enumerate(queries)
    ]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(queries)} rules found" in output_of(
        program("promtool"), "check", "rules", tmp_path / "rules.yaml"
    )


@pytest.mark.parametrize("file", ["alerts.yaml", "dashboard.json"])
def test_queries_name_only_phases_that_exist(file):
    named = "|".join(re.findall(r'phase=~?\\?"([\w|]+)', (FOLDER / file).read_text())).split("|")
    assert set(named) <= {"New", *Phase}
