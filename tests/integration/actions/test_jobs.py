"""`once.job`: one Job for each key, and never a second one on a guess."""

import pytest

from tests.testbed.cluster import messages_of, step_of
from tests.testbed.grants import grant
from tests.testbed.jobs import add_pod, fail_job, finish_job, jobs_of, pod_status, released_job
from tests.testbed.manifests import operation, stack
from tests.testbed.steps import charge_step

POD = {"initContainers": [{"name": "wait", "image": "a"}], "containers": [{"name": "run", "image": "a"}]}


@pytest.fixture(scope="module")
def operator_arguments():
    # With so few workers, a Job that held one would stop these tests.
    return ["--max-passes", "2"]


@pytest.fixture(scope="module")
def here(shared_namespace):
    grant(shared_namespace, "default", "jobs.batch")
    return shared_namespace


def job_step(**fields):
    return {"name": "run", "once": {"job": {"template": {"spec": POD}, **fields}}}


def test_a_job_gets_safe_defaults_and_its_ttl_only_once_its_outcome_is_recorded(here, name):
    step = job_step(ttlSecondsAfterFinished="${inputs.ttl}", metadata={"labels": {"team": "data"}})
    here.apply(operation(name, step | {"outputs": {"pods": "${result.status.succeeded}"}}, inputs={"ttl": 0}))
    job = released_job(here, f"Operation/{name}")
    pod = job["spec"]["template"]["spec"]
    assert (job["spec"]["backoffLimit"], pod["restartPolicy"]) == (0, "Never")
    assert "ttlSecondsAfterFinished" not in job["spec"]
    assert job["metadata"]["labels"]["team"] == "data"
    assert job["spec"]["podReplacementPolicy"] == "Failed"
    for restorable in (job, job["spec"]["template"]):
        assert restorable["metadata"]["labels"]["velero.io/exclude-from-backup"] == "true"

    finish_job(here, job)
    done = step_of(here.wait_phase("Operation", name, "Succeeded"), "run")
    assert (done["guard"], done["outputs"]) == ("Name", {"pods": 1})
    for container in pod["initContainers"] + pod["containers"]:
        assert container["env"] == [{"name": "FIXPOINT_KEY", "value": done["key"]}]
    here.wait_gone("Job", job["metadata"]["name"])


def test_waiting_for_jobs_holds_no_worker(here, name):
    names = [f"{name}.{'long-' * 20}{number}" for number in range(4)]
    here.apply([operation(each, job_step()) for each in names])
    for job in [released_job(here, f"Operation/{each}") for each in names]:
        finish_job(here, job)
    for each in names:
        here.wait_phase("Operation", each, "Succeeded")


def test_a_failed_job_fails_the_step_and_an_edit_starts_a_new_one(here, name):
    here.apply(stack(name, job_step(ttlSecondsAfterFinished=60)))
    first = released_job(here, f"Stack/{name}")
    fail_job(here, first)
    said = messages_of(here.wait_phase("Stack", name, "Failed"))
    assert "BackoffLimitExceeded" in said and f"kubectl logs job/{first['metadata']['name']}" in said
    here.wait("Job", first["metadata"]["name"], lambda found: found["spec"].get("ttlSecondsAfterFinished"))
    assert len(jobs_of(here, f"Stack/{name}")) == 1

    here.apply(stack(name, job_step(backoffLimit=2)))
    second = released_job(here, f"Stack/{name}")
    assert second["spec"]["backoffLimit"] == 2
    finish_job(here, second)
    here.wait_phase("Stack", name, "Ready")


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        pytest.param(
            {"exit_code": None}, "its Pod is gone", marks=pytest.mark.slow
        ),  # its retry takes a minute
        ({"exit_code": 137}, "ended by SIGKILL"),
        ({"succeeded": 2}, "2 of its Pods succeeded"),
        ({"reason": "DeadlineExceeded"}, "DeadlineExceeded"),
    ],
)
def test_a_job_that_was_cut_short_undoes_nothing_and_a_retry_keeps_its_key(here, name, billing, ending, said):
    refund = {"http": {"connection": name, "method": "POST", "path": "/refunds", "json": {}}}
    here.apply(billing.connection(name), operation(name, charge_step(name, undo=refund), job_step()))
    first = released_job(here, f"Operation/{name}")
    fail_job(here, first, **ending)
    doubt = messages_of(here.wait_phase("Operation", name, "InDoubt"))
    assert said in doubt and "kubectl logs" not in doubt
    if ending == {"exit_code": None}:
        here.fixpoint("resolve", f"operation/{name}", "run", "--retry", "--timeout=0")
        second = released_job(here, f"Operation/{name}", timeout=90)
        assert second["metadata"]["labels"] == first["metadata"]["labels"]
        finish_job(here, second)
        here.wait_phase("Operation", name, "Succeeded")
    assert [request.path for request in billing.mutations] == ["/charges"]


def test_a_pod_that_cannot_start_gives_its_own_reason(here, name):
    here.apply(operation(name, job_step()))
    job = released_job(here, f"Operation/{name}")
    add_pod(
        here, job, pod_status(job, "Pending", waiting={"reason": "ErrImagePull", "message": "no such image"})
    )
    here.wait_message("Operation", name, "cannot start (ErrImagePull: no such image)")


def test_counting_a_failed_job_as_done_asks_before_an_undone_charge_is_made_again(here, name, billing):
    refund = {"http": {"connection": name, "method": "POST", "path": "/charges", "json": {"ref": "refund"}}}
    here.apply(billing.connection(name), operation(name, charge_step(name, undo=refund), job_step()))
    fail_job(here, released_job(here, f"Operation/{name}"))
    here.wait_phase("Operation", name, "Failed")
    command = ("resolve", f"operation/{name}", "run", "--done")
    refused = here.fixpoint(*command, check=False)
    assert refused.returncode and "will run again: charge" in refused.stderr
    assert billing.charges_by_ref() == {name: 1, "refund": 1}
    assert "will run again: charge" in here.fixpoint(*command, "--yes").stdout
    here.wait_phase("Operation", name, "Succeeded")
    assert billing.charges_by_ref() == {name: 2, "refund": 1}


def test_a_job_removed_before_its_result_was_seen_is_in_doubt_and_not_started_again(here, name):
    here.apply(stack(name, job_step()))
    here.delete("Job", released_job(here, f"Stack/{name}")["metadata"]["name"])
    assert "deleted before its result was seen" in messages_of(here.wait_phase("Stack", name, "InDoubt"))

    here.apply(stack(name, job_step(backoffLimit=1)))
    here.wait_phase("Stack", name, "InDoubt")
    assert jobs_of(here, f"Stack/{name}") == []


@pytest.mark.parametrize(
    "fields", [{"suspend": True}, {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}}]
)
def test_a_job_that_someone_else_starts_stays_suspended(here, name, fields):
    here.apply(operation(name, job_step(**fields)))
    here.wait_message("Operation", name, "is suspended")
    [job] = jobs_of(here, f"Operation/{name}")
    assert job["spec"]["suspend"]
    finish_job(here, here.patch("Job", job["metadata"]["name"], {"spec": {"suspend": False}}))
    here.wait_phase("Operation", name, "Succeeded")


def test_a_later_suspend_is_left_alone(here, name):
    here.apply(operation(name, job_step()))
    job = released_job(here, f"Operation/{name}")["metadata"]["name"]
    here.patch("Job", job, {"spec": {"suspend": True}})
    here.wait_message("Operation", name, "is suspended")
    assert here.get("Job", job)["spec"]["suspend"]


def test_a_job_needs_the_service_accounts_rights(here, name):
    grant(here, name, "jobs.batch", verbs=["get"])
    here.apply(operation(name, job_step(), serviceAccountName=name))
    here.wait_message("Operation", name, f"ServiceAccount {name} may not create jobs.batch")
    assert jobs_of(here, f"Operation/{name}") == []
    grant(here, name, "jobs.batch")
    released_job(here, f"Operation/{name}")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"template": {"containers": []}}, "template.spec.containers: is required"),
        ({"template": {"spec": {"containers": [{"name": "a", "env": {"A": "b"}}]}}}, "env: must be a list"),
        ({"template": {"spec": {"containers": [{"name": "a", "imag": "a"}]}}}, "imag"),
        ({"template": {"spec": {"containers": [{"args": ['${secret("a", "b")}']}]}}}, "secretKeyRef"),
        ({"ttlSecondsAfterFinished": "1h"}, "must be a whole number"),
    ],
)
def test_a_bad_job_says_what_is_wrong(here, name, fields, message):
    here.apply(operation(name, job_step(**fields)))
    assert message in messages_of(here.wait_phase("Operation", name, "Invalid", "Failed"))
    assert jobs_of(here, f"Operation/{name}") == []
