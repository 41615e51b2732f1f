"""`fixpoint plan`."""

import asyncio
import sys
from collections.abc import Sequence, Set
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import click

from controller.api.budget import OBJECTS
from controller.api.dependencies import Dependency
from controller.api.names import Owner, OwnerKind
from controller.api.problems import Forbidden, Invalid
from controller.api.secret import is_name
from controller.api.subject import Subject
from controller.api.tenant import working_for
from controller.backends.kubernetes.services import ClusterServices
from controller.backends.kubernetes.templates import users_of
from controller.cli.checks import Checked, check_sources
from controller.cli.failure import Failure
from controller.cli.options import (
    context_option,
    files_option,
    namespace_option,
    output_option,
    target_options,
)
from controller.cli.overlay import Overlay
from controller.cli.plan_report import OwnerPlan, as_json, exit_code, render
from controller.cli.secret_fence import SecretFence, Unapplied
from controller.cli.session import in_cluster
from controller.cli.terminal import console, print_json
from controller.cluster.client import OPERATOR, Cluster, path_of
from controller.connections.live import Environment
from controller.connections.network import NetworkPolicy
from controller.connections.registry import LiveConnections
from controller.expressions.evaluator import Evaluator
from controller.expressions.sandbox import Sandbox
from controller.expressions.templates import Templates
from controller.reconcile import plan as planning
from controller.runtime.logs import describe_exception, printable

if TYPE_CHECKING:
    from controller.cluster.kubernetes_client import KubernetesCluster

_OWNERS_AT_ONCE = 8


@click.command()
@files_option
@namespace_option
@context_option
@output_option
@click.option("--delete", is_flag=True, help="Show what deleting the files' Stacks would do.")
@click.option(
    "--trust-connections",
    is_flag=True,
    help="Use the cluster's Secrets with Connections that are new or edited in the files.",
)
@target_options
def plan(
    sources: Sequence[str], namespace: str | None, context: str | None, output: str, **given: Any
) -> None:
    """Show what applying these files would do. It only reads, from this machine and with your rights.

    Connections, Templates, Secrets and ConfigMaps in the files count as applied, and each Stack that uses
    such a Template is planned too. Exits 0 if nothing would change, 1 if something would, and 2 on an error.
    """
    environment = Environment(
        NetworkPolicy(given["deny_network"], given["allow_network"]), given["sqlite_dir"]
    )
    planner = _Planner(
        sources, namespace, environment, given["key_scope"], given["trust_connections"], given["delete"]
    )
    try:
        plans = in_cluster(context, namespace, planner.run)
    except click.ClickException:
        raise
    except Exception as error:  # Python's own exit code would read as "there are changes"
        raise Failure(f"planning crashed:\n{describe_exception(error)}") from None
    if output == "json":
        print_json(as_json(plans))
    else:
        console().print(render(plans))
    sys.exit(exit_code(plans))


class _NoDependencies:
    def use(self, owner: Owner, dependency: Dependency) -> None:
        pass

    def keep_only(self, owner: Owner, dependencies: Set[Dependency]) -> None:
        pass

    def wake(self, owner: Owner, asker: Owner) -> None:
        pass


@dataclass(frozen=True)
class _Planner:
    sources: Sequence[str]
    asked_namespace: str | None
    environment: Environment
    key_scope: str
    trusts_connections: bool
    deletes: bool
    unapplied: Unapplied = field(default_factory=Unapplied)

    async def run(self, cluster: "KubernetesCluster", namespace: str) -> list[OwnerPlan]:
        await cluster.set_clock()
        async with AsyncExitStack() as clients:
            templates = Templates(Evaluator(Sandbox(clock=cluster.clock)))
            live_connections, overlay = LiveConnections(self.environment, cluster.clock), Overlay(cluster)
            clients.push_async_callback(templates.close)
            clients.push_async_callback(live_connections.close)
            checked = await check_sources(self.sources, templates, namespace)
            for warning in checked.warnings:
                click.echo(printable(f"Warning: {warning}"), err=True)
            if not checked.problems:
                await self._apply(checked, cluster, overlay, namespace)
            if checked.problems:
                raise Failure(
                    "\n".join(
                        ["the files have problems", *(printable(str(each)) for each in checked.problems)]
                    )
                )
            services = ClusterServices.on(
                cluster=overlay,
                templates=templates,
                live_connections=live_connections,
                dependencies=_NoDependencies(),
                key_scope=self.key_scope,
                clock=cluster.clock,
                is_read_only=True,
            )
            turns = asyncio.Semaphore(_OWNERS_AT_ONCE)
            subjects = await self._subjects(checked, cluster, namespace)
            return await asyncio.gather(*(self._plan(services, each, turns) for each in subjects))

    async def _subjects(self, checked: Checked, cluster: Cluster, default_namespace: str) -> list[Subject]:
        """Those in the files, and then the other Stacks that use a Template in the files."""
        subjects: dict[Owner, Subject] = {}
        for manifest in checked.ours:
            if (kind := manifest.kind) in ("Stack", "Operation"):
                subject = Subject.of(cast(OwnerKind, kind), manifest.in_namespace(default_namespace))
                subjects[subject.owner.unlent] = subject
        for manifest in () if self.deletes else checked.ours:
            if manifest.kind == "Template":
                metadata = manifest.in_namespace(default_namespace)["metadata"]
                async for body in users_of(cluster, "Stack", metadata["namespace"], metadata["name"]):
                    if not (subject := Subject.of("Stack", body)).is_deleting:
                        subjects.setdefault(subject.owner.unlent, subject)
        return list(subjects.values())

    async def _plan(self, services: ClusterServices, subject: Subject, turns: asyncio.Semaphore) -> OwnerPlan:
        owner, services = subject.owner, self._fenced(services)
        async with turns:
            with working_for(owner.namespace), OBJECTS.holding():
                if self.deletes:
                    return OwnerPlan(owner, await planning.plan_deletion(services, owner))
                return OwnerPlan(owner, await planning.plan(services, owner, subject.body))

    def _fenced(self, services: ClusterServices) -> ClusterServices:
        if self.trusts_connections:
            return services
        fence = SecretFence(services.cluster, self.unapplied)
        return ClusterServices.on(
            fence,
            services.templates,
            services.live_connections,
            services.dependencies,
            services.clock,
            is_read_only=True,
            key_scope=services.key_scope,
            holders=services.holders,
            recent_secrets=services.recent_secrets,
            check_read=fence.check_read,
        )

    async def _apply(
        self, checked: Checked, cluster: Cluster, overlay: Overlay, default_namespace: str
    ) -> None:
        core = [each for each in checked.others if each.body.get("apiVersion") == "v1"]
        for manifest in core:
            if manifest.kind == "Namespace" and is_name(name := str(manifest.metadata.get("name"))):
                with suppress(Forbidden):
                    overlay.apply_namespace(
                        manifest.body, await cluster.get(OPERATOR, path_of("Namespace", None, name))
                    )
        for manifest in [*checked.ours, *(each for each in core if each.kind in ("Secret", "ConfigMap"))]:
            namespace = manifest.metadata.get("namespace") or default_namespace
            try:
                if self.asked_namespace not in (None, namespace):
                    raise Invalid(
                        f"is {namespace}, but -n says {self.asked_namespace}", ["metadata", "namespace"]
                    )
                if "name" not in manifest.metadata:
                    raise Invalid("is needed for a plan", ["metadata", "name"])
                if self.deletes:
                    continue
                path = path_of(manifest.kind, namespace, manifest.metadata["name"])
                if manifest.kind == "Secret":
                    await overlay.apply_secret(namespace, manifest.body)
                    self.unapplied.add_secret(namespace, manifest.body, await cluster.get(OPERATOR, path))
                elif manifest.kind == "Connection":
                    self.unapplied.add_connection(path, manifest.body, await cluster.get(OPERATOR, path))
                    await overlay.apply_spec(namespace, manifest.body)
                elif manifest.kind == "Template":
                    await overlay.apply_spec(namespace, manifest.body)
                elif manifest.kind == "ConfigMap":
                    overlay.apply_config_map(namespace, manifest.body)
            except Invalid as error:
                checked.problems.append(manifest.problem(error))
