"""`ensure.migrations` as a resource. It is always there, and what differs is the files that are pending."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from controller.actions.migrations.history import State
from controller.actions.migrations.looking import baseline_of, hash_of, read_files, survey_of
from controller.actions.migrations.survey import HISTORY_IS_GONE, Survey
from controller.actions.protocol import (
    UNTRACKED,
    Change,
    Context,
    Description,
    Difference,
    Observation,
    Obstacle,
    Present,
    Resource,
    StepView,
)
from controller.actions.sql.access import unavailable, usable_address, without_default_database
from controller.api.base import JsonObject
from controller.api.call_timer import untimed
from controller.api.migrations import MigrationsResolution, MigrationsResource, MigrationsRun
from controller.api.names import Owner
from controller.api.problems import Invalid, Waiting
from controller.api.requests import Verdict
from controller.api.status import Phase
from controller.connections.live import LiveConnection
from controller.connections.sql import DatabaseError
from controller.engine.outcomes import Unavailable
from controller.expressions.sealed import is_pending, secret_refs


class EnsureMigrations(Resource[MigrationsResource]):
    connection_types = ("sql",)

    def check(self, spec: MigrationsResource, deletes: bool) -> None:
        if deletes:
            raise Invalid("migrations are never undone, so the step's deletionPolicy must be Retain")
        if not all(spec.config_maps) or secret_refs(spec.config_maps):
            raise Invalid("must be names of ConfigMaps", ("configMaps",))
        if not is_pending(spec.baseline):
            baseline_of(spec)

    def describe(
        self, spec: MigrationsResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[MigrationsResource]:
        if owner.lender:
            raise Invalid(
                "a Template cannot lend a Connection for this, since the files of another namespace could"
                " then do anything with it. Migrate with a Connection of that namespace"
            )
        if address := usable_address(spec, connection):
            if address.family == "sqlite":
                raise Invalid("is for PostgreSQL, MySQL and MariaDB")
            if not (spec.database or address.database):
                raise Invalid("is required, because the Connection's URL names no database", ("database",))
        spec = without_default_database(spec, connection)
        # With no members it is neither adopted nor held: the history keeps any number of Stacks in step.
        return Description(spec, identity=[spec.database, spec.table], members=())

    async def observe(
        self, spec: MigrationsResource, ref: JsonObject | None, context: Context
    ) -> Observation:
        try:
            files = await read_files(spec, context)
            survey = await survey_of(spec, files, context)
            if survey.is_busy:
                return Unavailable(_news_of_rival(survey))
            with untimed():  # reading a large dump takes seconds
                return await asyncio.to_thread(_present, survey, ref or {}, hash_of(files))
        except Waiting as waiting:
            return Unavailable(str(waiting))
        except DatabaseError as error:
            return unavailable(error, context)
        except Invalid as problem:
            return Present({}, ref, obstacle=Obstacle(Phase.INVALID, str(problem)))

    def create(self, spec: MigrationsResource, connection: LiveConnection | None) -> Sequence[Change]:
        return ()

    def update(self, spec: MigrationsResource, present: Present, step: StepView = UNTRACKED) -> Change:
        return Change("migrations.apply", MigrationsRun(**spec.wire(), folder=present.hints["folder"]))

    def resolve(self, spec: MigrationsResource, present: Present, verdict: Verdict) -> Change:
        assert present.ref is not None
        call = MigrationsResolution(**spec.wire(), obstacle=present.ref["obstacle"], verdict=verdict)
        return Change("migrations.resolve", call)

    def delete(self, spec: MigrationsResource, ref: JsonObject | None) -> Change:
        raise Invalid("migrations are never undone")


def _news_of_rival(survey: Survey) -> str:
    file = next((file.name for file in survey.pending), "a file")
    return f"waiting for another session of Fixpoint, which is applying {file}"


def _present(survey: Survey, ref: JsonObject, folder: str) -> Present:
    """Raises Invalid for any pending file that could not run, so that none of them does."""
    survey = replace(survey, had_history=bool(ref.get("hasHistory")))
    question, answer = survey.question, {"result": {"version": survey.version}}
    new_ref = {"hasHistory": survey.has_history or question is HISTORY_IS_GONE}
    if question:
        choices = {verdict: meaning for verdict, (meaning, _) in question.answers.items()}
        obstacle = Obstacle(question.phase, question.message, choices, ref.get("obstacle") == question.name)
        return Present(answer, {**new_ref, "obstacle": question.name}, obstacle=obstacle)
    diff = []
    if survey.adopted:
        count = sum(entry.state == State.APPLIED for entry in survey.adopted)
        sources = " and ".join(sorted({entry.source for entry in survey.adopted}))
        diff.append(Difference("history", f"{count} file(s) recorded and not run", f"as {sources} has it"))
    for file in survey.pending:
        in_transaction = survey.statements_of(file).as_one_transaction is not None
        state = f"stopped after statement {done}" if (done := survey.done_of(file)) else "pending"
        diff.append(
            Difference(file.name, "applied" if in_transaction else "applied, with no transaction", state)
        )
    return Present(answer, new_ref, diff, hints={"folder": folder}, is_backlog=True)
