"""kustomize, Helm and `fixpoint manifests` give the same objects."""

import os
import tomllib

import pytest
import yaml
from click.testing import CliRunner

from controller.cli.main import main
from tests.testbed.manifests import REPOSITORY, example
from tests.testbed.provision import program
from tests.testbed.renderers import CHART, by_name, charted, kustomized, output_of, printed

CLUSTER_SCOPED = {"CustomResourceDefinition", "Namespace", "ClusterRole", "ClusterRoleBinding", "FlowSchema"}


def pod_of(objects):
    return objects["Deployment/fixpoint"]["spec"]["template"]


def overlay(folder, base, **fields):
    resources = [os.path.relpath(REPOSITORY / base, folder)]
    (folder / "kustomization.yaml").write_text(yaml.safe_dump({"resources": resources, **fields}))
    return kustomized(folder)


@pytest.fixture(scope="module")
def base():
    return kustomized("manifests")


def test_the_command_prints_what_kustomize_builds(base):
    assert printed() == base


def test_a_packaged_chart_renders_what_kustomize_builds(base, tmp_path):
    output_of(program("helm"), "package", CHART, "--destination", tmp_path)
    (package,) = tmp_path.glob("*.tgz")
    expected = {name: each for name, each in base.items() if each["kind"] != "Namespace"}
    assert charted("fixpoint-system", package) == expected


def test_the_chart_passes_lint():
    assert "0 chart(s) failed" in output_of(program("helm"), "lint", "--strict", CHART)


def test_the_three_single_namespace_installs_agree_and_have_nothing_cluster_wide(tmp_path):
    built = overlay(tmp_path, "manifests/single-namespace", namespace="team-a")
    assert printed("--single-namespace", "--namespace", "team-a") == built
    assert charted("team-a", singleNamespace=True) == built
    assert not {each["kind"] for each in built.values()} & CLUSTER_SCOPED
    assert {each["metadata"]["namespace"] for each in built.values()} == {"team-a"}


@pytest.mark.slow
def test_another_namespace_and_image_reach_every_object(tmp_path):
    images = [{"name": "fixpoint", "newName": "team/fixpoint", "newTag": "v7"}]
    built = overlay(tmp_path, "manifests", namespace="ops", images=images)
    objects = printed("--namespace", "ops", "--image", "team/fixpoint:v7")
    # It may hold other Pods already, which enforcing the profile would break.
    assert objects.pop("Namespace/ops")["metadata"]["labels"] == {
        "pod-security.kubernetes.io/warn": "restricted"
    }
    del built["Namespace/ops"]
    assert objects == built
    assert charted("ops", image={"repository": "team/fixpoint", "tag": "v7"}) == built


def on_store(folder, base, **fields):
    return overlay(
        folder, base, components=[os.path.relpath(REPOSITORY / "manifests/store", folder)], **fields
    )


def test_the_three_installs_with_a_store_agree(tmp_path):
    built = on_store(tmp_path, "manifests/single-namespace", namespace="a")
    assert printed("--single-namespace", "-n", "a", "--store-secret", "fixpoint-store") == built
    assert charted("a", singleNamespace=True, store={"secretName": "fixpoint-store"}) == built


@pytest.mark.slow
def test_a_generated_secret_reaches_the_default_install(tmp_path):
    generated = [{"name": "fixpoint-store", "literals": ["url=postgresql://a:b@db/c"]}]
    built = on_store(tmp_path, "manifests", namespace="fixpoint-system", secretGenerator=generated)
    (hashed,) = [name for name in built if name.startswith("Secret/fixpoint-store-")]
    name = built.pop(hashed)["metadata"]["name"]
    assert printed("--store-secret", name) == built


def test_the_stores_url_is_a_required_variable_and_its_files_suit_libpq():
    pod = pod_of(printed("--no-crds", "--store-secret=db-app", "--store-secret-key=uri"))["spec"]
    assert pod_of(charted("a", crds=False, store={"secretName": "db-app", "key": "uri"}))["spec"] == pod
    (container,), (volume, _) = pod["containers"], pod["volumes"]
    source = {"secretKeyRef": {"name": "db-app", "key": "uri"}}
    assert {"name": "FIXPOINT_STORE", "valueFrom": source} in container["env"]
    assert "store" not in " ".join(container["args"]).lower()
    mount = {"name": volume["name"], "mountPath": "/etc/fixpoint/store", "readOnly": True}
    assert mount in container["volumeMounts"]
    # libpq takes a key that root owns if only its group can read it too.
    assert volume["secret"] == {"secretName": "db-app", "defaultMode": 0o440}
    assert f":{pod['securityContext']['fsGroup']}\n" in (REPOSITORY / "Dockerfile").read_text()


def test_the_chart_renders_the_same_monitoring():
    objects = charted("fixpoint-system", crds=False, monitoring={"enabled": True})
    built = kustomized("manifests/monitoring")
    assert len(built) == 3
    assert {name: objects[name] for name in built} == built


def test_every_chart_value_takes_effect(namespace):
    as_given = {
        "imagePullSecrets": [{"name": "pull"}],
        "priorityClassName": "high",
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "terminationGracePeriodSeconds": 90,
    }
    volumes, mounts = [{"name": "data", "emptyDir": {}}], [{"name": "data", "mountPath": "/data"}]
    objects = charted(
        namespace.name,
        **as_given,
        crds=False,
        userRoles=False,
        replicas=3,
        image={"pullPolicy": "Always"},
        keyScope="prod: eu",
        inboxUrl="https://hooks.example.com",
        extraArgs=["--sqlite-dir=/data"],
        extraEnv=[{"name": "TZ", "value": "UTC"}],
        extraVolumes=volumes,
        extraVolumeMounts=mounts,
        resources={"limits": {"memory": "4Gi"}},
        podLabels={"team": "platform"},
        podAnnotations={"note": "true"},
        monitoring={"enabled": True, "labels": {"release": "prometheus"}},
    )
    pod = pod_of(objects)
    (container,) = pod["spec"]["containers"]
    assert {field: pod["spec"][field] for field in as_given} == as_given
    assert (pod["spec"]["volumes"][1:], container["volumeMounts"][1:]) == (volumes, mounts)
    assert pod["metadata"] == {
        "labels": {"app.kubernetes.io/name": "fixpoint", "team": "platform"},
        "annotations": {
            "note": "true",
            "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "spool",
        },
    }
    assert container["args"][-4:] == [
        "--lease-name=fixpoint",
        "--key-scope=prod: eu",
        "--inbox-url=https://hooks.example.com",
        "--sqlite-dir=/data",
    ]
    assert container["env"][-1] == {"name": "TZ", "value": "UTC"}
    assert (container["imagePullPolicy"], container["resources"]["limits"]) == ("Always", {"memory": "4Gi"})
    assert objects["PodMonitor/fixpoint"]["metadata"]["labels"]["release"] == "prometheus"
    assert [name for name in objects if name.startswith(("ClusterRole/", "Custom"))] == [
        "ClusterRole/fixpoint"
    ]
    assert namespace.create(objects["Deployment/fixpoint"])["spec"]["replicas"] == 3


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"keyscope": "prod"}, "keyscope"),
        ({"store": {"secret": "db"}}, "secret"),
        ({"extraArgs": ["--store=postgresql://a:b@db/c"]}, "use store.secretName"),
    ],
)
def test_a_bad_chart_value_is_refused(values, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        charted("ops", **values)


def test_crds_can_be_printed_alone_or_left_out(base):
    crds, rest = printed("--crds-only"), printed("--no-crds")
    assert not crds.keys() & rest.keys()
    assert crds | rest == base


@pytest.mark.slow
def test_the_crds_alone_are_what_kustomize_builds():
    assert printed("--crds-only") == kustomized("crds")


def test_uninstalling_the_chart_keeps_the_crds_and_so_the_receipts(base):
    crds = [each for each in base.values() if each["kind"] == "CustomResourceDefinition"]
    assert {crd["metadata"]["annotations"]["helm.sh/resource-policy"] for crd in crds} == {"keep"}


def test_more_arguments_follow_the_deployments_own():
    objects = printed("--no-crds", "--arg=--key-scope=prod", "--arg", "--deny-network=10.0.0.0/8")
    arguments = pod_of(objects)["spec"]["containers"][0]["args"]
    assert (arguments[0], arguments[-2:]) == ("run", ["--key-scope=prod", "--deny-network=10.0.0.0/8"])


@pytest.mark.parametrize("namespace_name", ["1e3", "y"])
def test_a_namespace_that_kubectl_could_take_for_a_number_or_a_boolean_is_quoted(namespace_name):
    result = CliRunner().invoke(main, ["manifests", "--single-namespace", "-n", namespace_name])
    assert f'namespace: "{namespace_name}"' in result.stdout


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--single-namespace"], "needs --namespace"),
        (["--crds-only", "--no-crds"], "takes no other option"),
        (["--namespace", "Team A"], "not the name of a namespace"),
        (["--image", ""], "not the name of an image"),
        (["--store-secret", ""], "name of a Secret"),
        (["--store-secret", "postgresql://a:hunter2@db/c"], "name of a Secret"),
        (["--store-secret", "db", "--store-secret-key", ""], "not a valid Secret key"),
        (["--store-secret-key", "uri"], "needs --store-secret"),
        (["--crds-only", "--store-secret", "db"], "takes no other option"),
        (["--arg=--store=postgresql://a:hunter2@db/c"], "use --store-secret"),
        (["--arg=--store", "--arg=postgresql://a:hunter2@db/c"], "use --store-secret"),
    ],
)
def test_bad_options_print_no_manifests(options, complaint):
    result = CliRunner().invoke(main, ["manifests", *options])
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr
    assert "hunter2" not in result.stderr


def test_the_image_tag_and_the_chart_carry_the_packages_version(base):
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    gate = by_name(example("release-gate.yaml"))["Job/release-gate"]["spec"]["template"]
    assert {pod["spec"]["containers"][0]["image"] for pod in (pod_of(base), gate)} == {f"fixpoint:{version}"}
    assert (chart["version"], chart["appVersion"]) == (version, version)


def test_the_workflow_is_valid():
    assert output_of(program("actionlint"), *(REPOSITORY / ".github" / "workflows").iterdir()) == ""
