"""`fixpoint manifests`: the files of manifests/ and crds/, put together as kustomize would."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import yaml

from controller.api.base import JsonObject
from controller.api.problems import Invalid
from controller.api.secret import check_secret_key, is_name
from controller.cli.options import NamespaceType

OWN_NAMESPACE = "fixpoint-system"
# What is in crds/.
_API = ("CustomResourceDefinition", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
_CLUSTER_SCOPED = (*_API, "Namespace", "ClusterRole", "ClusterRoleBinding", "FlowSchema")


def _image(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None and value.split() != [value]:
        raise click.BadParameter(f"{value!r} is not the name of an image")
    return value


def _secret(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None and not is_name(value):
        # Not quoted, since it may be the URL itself.
        raise click.BadParameter("give the name of a Secret that holds the store's URL")
    return value


def _secret_key(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    try:
        if value is not None:
            check_secret_key(value)
    except Invalid as error:
        raise click.BadParameter(error.reason) from None
    return value


def _arguments(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    if any(value.partition("=")[0] == "--store" for value in values):
        raise click.BadParameter(
            "--store would show its password to whoever can read Pods; use --store-secret"
        )
    return values


@click.command()
@click.option("--image", metavar="NAME", callback=_image, help="The operator's image, from `make image`.")
@click.option(
    "-n", "--namespace", type=NamespaceType(), help=f"Where the operator runs. Default: {OWN_NAMESPACE}."
)
@click.option(
    "--single-namespace",
    is_flag=True,
    help="Watch only --namespace, and print nothing cluster-wide. The namespace and the CRDs must exist.",
)
@click.option(
    "--store-secret",
    metavar="NAME",
    callback=_secret,
    help="Keep the records in PostgreSQL, whose URL is in this Secret of the operator's namespace.",
)
@click.option("--store-secret-key", metavar="KEY", callback=_secret_key, help="The URL's key. Default: url.")
@click.option(
    "--arg",
    "arguments",
    metavar="OPTION",
    multiple=True,
    callback=_arguments,
    help="One more option for `fixpoint run`, as in --arg=--key-scope=prod. Repeatable.",
)
@click.option("--crds-only", is_flag=True, help="Print only the CRDs and their admission policy.")
@click.option("--no-crds", is_flag=True, help="Leave those out. Deleting a CRD deletes its Receipts.")
def manifests(
    image: str | None,
    namespace: str | None,
    single_namespace: bool,
    store_secret: str | None,
    store_secret_key: str | None,
    arguments: tuple[str, ...],
    crds_only: bool,
    no_crds: bool,
) -> None:
    """Print the CRDs and install manifests, for `kubectl apply -f -`."""
    if store_secret_key and not store_secret:
        raise click.UsageError("--store-secret-key needs --store-secret")
    if crds_only:
        if image or namespace or single_namespace or store_secret or arguments or no_crds:
            raise click.UsageError("--crds-only takes no other option")
        _print(list(_read("crds")))
        return
    if single_namespace and not namespace:
        raise click.UsageError("--single-namespace needs --namespace")

    objects = _for_one_namespace() if single_namespace else list(_read("manifests"))
    for each in objects:
        _move(each, namespace or OWN_NAMESPACE)
    if store_secret:
        _add_store(_pod(objects), store_secret, store_secret_key)
    (operator,) = _pod(objects)["containers"]
    operator["args"] += arguments
    operator["image"] = image or operator["image"]
    _print([each for each in objects if not (no_crds and each["kind"] in _API)])
    if not image:
        click.echo(
            f"The Deployment names the image {operator['image']}, which is not published. "
            "Build it with `make image` and pass --image, or run the operator with `fixpoint run`.",
            err=True,
        )


def _root() -> Path:
    """A wheel carries both folders; an editable install finds them in the checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "shipped" if (package / "shipped").is_dir() else package.parent


def _read(resource: str | Path) -> Iterator[JsonObject]:
    path = _root() / resource
    if path.is_file():
        yield from yaml.load_all(path.read_bytes(), yaml.CSafeLoader)
    else:
        for entry in yaml.safe_load((path / "kustomization.yaml").read_bytes())["resources"]:
            yield from _read(path / entry)


def _for_one_namespace() -> list[JsonObject]:
    objects = list(_read("manifests/operator"))
    for each in objects:
        each["kind"] = each["kind"].removeprefix("Cluster")
        if "roleRef" in each:
            each["roleRef"]["kind"] = "Role"
    _pod(objects)["containers"][0]["args"].append("--namespace=$(POD_NAMESPACE)")
    return objects


def _move(body: JsonObject, namespace: str) -> None:
    metadata = body["metadata"]
    if body["kind"] == "Namespace" and namespace != OWN_NAMESPACE:
        metadata["name"] = namespace
        # It may exist already, and hold Pods that the profile would keep from starting.
        del metadata["labels"]["pod-security.kubernetes.io/enforce"]
    if body["kind"] not in _CLUSTER_SCOPED:
        metadata["namespace"] = namespace
    for subject in body.get("subjects", ()):
        subject["namespace"] = namespace
    if body["kind"] == "FlowSchema":
        body["spec"]["rules"][0]["subjects"][0]["serviceAccount"]["namespace"] = namespace


def _add_store(pod: JsonObject, secret: str, key: str | None) -> None:
    patch = _pod(_read("manifests/store/deployment.yaml"))
    (operator,), (added,) = pod["containers"], patch["containers"]
    patch["volumes"][0]["secret"]["secretName"] = secret
    url = added["env"][0]["valueFrom"]["secretKeyRef"]
    url.update(name=secret, key=key or url["key"])
    pod["securityContext"] |= patch["securityContext"]
    pod["volumes"] = patch["volumes"] + pod["volumes"]
    for field in ("env", "volumeMounts"):
        operator[field] = added[field] + operator[field]


def _pod(objects: Iterable[JsonObject]) -> JsonObject:
    deployment = next(each for each in objects if each["kind"] == "Deployment")
    pod: JsonObject = deployment["spec"]["template"]["spec"]
    return pod


class _Dumper(yaml.CSafeDumper):
    """kubectl reads more words as numbers and booleans than PyYAML does: `1e3`, `0o7`, `y` and `n`."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_ambiguous = text[:1].isdigit() or text.lower() in ("y", "n")
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if is_ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _print(objects: list[JsonObject]) -> None:
    click.echo(yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=110), nl=False)
