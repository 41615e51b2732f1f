"""Fixpoint as a user installs it: outside the checkout, and without the optional brokers."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.testbed.cluster import FIXPOINT
from tests.testbed.manifests import REPOSITORY, example
from tests.testbed.renderers import by_name, output_of, printed

UV = Path(sys.executable).with_name("uv")


def built_wheel(folder):
    output_of(UV, "build", "--out-dir", folder)  # by way of the sdist
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(folder):
    """A repository of the working tree, since HEAD may lack what is being tested."""
    shutil.copytree(REPOSITORY, folder, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Snapshot"]):
        output_of(*git, *arguments, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Shared, so that the dependencies are compiled once. Each test installs Fixpoint anew."""
    folder = tmp_path_factory.mktemp("venv")
    output_of(UV, "venv", "--python", sys.executable, folder)
    return folder


@pytest.mark.parametrize("source", [built_wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_it_installs_itself_and_reconciles_an_example(source, venv, tmp_path, namespace, start_operator):
    pins = REPOSITORY / "requirements" / "runtime.txt"
    output_of(UV, "pip", "uninstall", "--python", venv, "fixpoint")
    output_of(UV, "pip", "install", "--python", venv, "--constraint", pins, source(tmp_path / "source"))
    shutil.rmtree(tmp_path / "source")
    fixpoint = venv / "bin" / "fixpoint"

    manifests = output_of(fixpoint, "manifests", "--store-secret=db", cwd=tmp_path)
    assert by_name(manifests) == printed("--store-secret=db")

    start_operator("--lease-name=fixpoint", command=[fixpoint, "run"], leader_election=True)
    namespace.apply(example("quickstart.yaml"))
    namespace.wait_phase("Stack", "hello", "Ready")
    assert namespace.get("ConfigMap", "hello-config")["data"]["greeting"] == "Hello, world"
    assert namespace.get("Secret", "hello-login")["data"]["password"]


@pytest.mark.slow
def test_kubectl_applies_what_the_command_prints(cluster):
    manifests = output_of(FIXPOINT, "manifests")
    applied = cluster.kubectl("apply", "-f", "-", stdin=manifests)
    assert len(applied.stdout.splitlines()) == len(by_name(manifests))
    assert "PodSecurity" not in applied.stderr
