"""`fixpoint run`."""

import asyncio
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from controller.api.problems import Invalid
from controller.cli.failure import Failure
from controller.cli.options import DurationType, NamespaceType, context_option, target_options
from controller.runtime.work_queue import Limits

_STORE = "FIXPOINT_STORE"
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _address(_: click.Context, __: click.Parameter, value: str | None) -> tuple[str, int] | None:
    if value is None:
        return None
    host, colon, port = value.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise click.BadParameter(f"{value!r} is not HOST:PORT; leave HOST empty for every interface")
    return host.strip("[]"), int(port)


@click.command(context_settings={"show_default": True})
@click.option(
    "-n",
    "--namespace",
    "namespaces",
    type=NamespaceType(),
    multiple=True,
    help="Watch only this namespace. Repeatable. Default: all.",
)
@context_option
@click.option("--leader-election/--no-leader-election", default=True, help="Work only while holding a Lease.")
@click.option("--lease-namespace", type=NamespaceType(), help="Default: the Pod's, or the context's.")
@click.option("--lease-name", metavar="NAME", help="Default: fixpoint, plus a hash of any --namespace.")
@click.option(
    "--store",
    metavar="URL",
    help=f"Keep the records in this PostgreSQL database. Default: ${_STORE}, or else in etcd.",
)
@click.option(
    "--health-address",
    metavar="HOST:PORT",
    default="127.0.0.1:8081",
    callback=_address,
    help="Serves /healthz, /readyz and /metrics.",
)
@click.option(
    "--inbox-address", metavar="HOST:PORT", callback=_address, help="Serves HTTP Inboxes. Default: off."
)
@click.option("--inbox-tls-cert", type=_FILE, help="A PEM certificate, to serve the inbox over TLS.")
@click.option("--inbox-tls-key", type=_FILE, help="The certificate's key.")
@click.option("--inbox-url", metavar="URL", help="The inbox's public address, for an Inbox's status.")
@target_options
@click.option(
    "--max-passes", type=click.IntRange(1), default=Limits().total, help="Owners worked on at once."
)
@click.option(
    "--max-passes-per-namespace",
    type=click.IntRange(1),
    default=Limits().per_namespace,
    help="The same, for one namespace.",
)
@click.option(
    "--drain-timeout", type=DurationType(), default="45s", help="How long SIGTERM waits for calls in flight."
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
)
@click.option(
    "--log-format", type=click.Choice(["json", "text"]), help="Default: text on a terminal, else json."
)
def run(**given: Any) -> None:
    """Run the operator."""
    if bool(given["inbox_tls_cert"]) != bool(given["inbox_tls_key"]):
        raise click.UsageError("--inbox-tls-cert and --inbox-tls-key go together")
    if not given["inbox_address"] and (given["inbox_tls_cert"] or given["inbox_url"]):
        raise click.UsageError("the other --inbox options need --inbox-address")

    # A container's first process gets only the signals that it has a handler for. The operator sets its
    # own once it has something to finish.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    # Here, so that --help and completion need not load the whole operator.
    from controller.backends.postgresql.address import StoreAddress
    from controller.cluster.credentials import in_pod
    from controller.cluster.kubeconfig import NoCredentials
    from controller.connections.live import Environment
    from controller.connections.network import NetworkPolicy
    from controller.inbox.server import Listener
    from controller.runtime import logs
    from controller.runtime.operator import operate
    from controller.runtime.settings import Address, CannotStart, Settings

    logs.configure(given["log_level"], given["log_format"] or ("text" if sys.stderr.isatty() else "json"))
    # Taken out, so that no child inherits it. An empty one is a mistake, and must not mean etcd.
    from_environment = os.environ.pop(_STORE, None)
    url = from_environment if given["store"] is None else given["store"]
    try:
        store = None if url is None else StoreAddress.read(url)
    except Invalid as error:
        raise Failure(str(error)) from None
    inbox = None
    if given["inbox_address"]:
        host, port = given["inbox_address"]
        inbox = Listener(host, port, given["inbox_tls_cert"], given["inbox_tls_key"], given["inbox_url"])
    network = NetworkPolicy(given["deny_network"], given["allow_network"], in_pod())
    settings = Settings(
        context=given["context"],
        namespaces=tuple(sorted(set(given["namespaces"]))),
        leader_election=given["leader_election"],
        lease_namespace=given["lease_namespace"],
        lease_name=given["lease_name"],
        health_address=Address(*given["health_address"]),
        inbox=inbox,
        store=store,
        key_scope=given["key_scope"],
        environment=Environment(network, given["sqlite_dir"]),
        limits=Limits(given["max_passes"], given["max_passes_per_namespace"]),
        drain_seconds=given["drain_timeout"],
    )
    try:
        asyncio.run(operate(settings))
    except (CannotStart, NoCredentials) as error:
        raise Failure(str(error)) from None
    except Exception:
        logging.getLogger(__name__).critical("The operator crashed", exc_info=True)
        sys.exit(1)
