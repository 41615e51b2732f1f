"""The three ways to render the install. Each gives its objects by `Kind/name`."""

from pathlib import Path

import yaml

from tests.testbed.cluster import FIXPOINT
from tests.testbed.manifests import REPOSITORY, Manifest
from tests.testbed.process import run_setup
from tests.testbed.provision import program

CHART = REPOSITORY / "charts" / "fixpoint"
# kustomize does not know that these have no namespace, and the API server drops the one that it adds.
_UNKNOWN_TO_KUSTOMIZE = ("FlowSchema", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


def output_of(*command: object, stdin: str = "", cwd: Path = REPOSITORY) -> str:
    return run_setup(command, cwd, input=stdin)


def by_name(text: str) -> dict[str, Manifest]:
    documents = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))
    objects = {f"{each['kind']}/{each['metadata']['name']}": each for each in documents}
    assert len(objects) == len(documents), "an object is rendered twice"
    return objects


def printed(*options: str) -> dict[str, Manifest]:
    return by_name(output_of(FIXPOINT, "manifests", *options))


def kustomized(folder: Path | str) -> dict[str, Manifest]:
    objects = by_name(output_of(program("kustomize"), "build", folder))
    for each in objects.values():
        if each["kind"] in _UNKNOWN_TO_KUSTOMIZE:
            each["metadata"].pop("namespace", None)
    return objects


def charted(namespace: str, chart: Path = CHART, **values: object) -> dict[str, Manifest]:
    command = [program("helm"), "template", "fixpoint", chart, "--namespace", namespace, "--values", "-"]
    return by_name(output_of(*command, stdin=yaml.safe_dump(values)))
