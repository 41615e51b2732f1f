"""Asks the operator what the store has for a key. `inbox.questions` has the way."""

import asyncio
import secrets
import time

from pydantic import ValidationError

from controller.api.base import JsonObject
from controller.api.names import Owner
from controller.api.object_view import ObjectView
from controller.api.subject import Subject
from controller.cli.failure import Failure
from controller.cli.fates import fate_of
from controller.cluster.client import OPERATOR, Cluster, Denied, path_of
from controller.cluster.listing import name_of
from controller.cluster.objects import annotate
from controller.engine.journal import Receipt
from controller.inbox.lookup import Ahead, Trace
from controller.inbox.questions import QUESTION_PREFIX, Answer, Found, Question

_PATIENCE_SECONDS = 30
_PAUSE_SECONDS = 0.1


async def ask_operator(cluster: Cluster, inbox: JsonObject, question: Question) -> list[JsonObject]:
    """The fates of the key's messages."""
    (namespace, _), annotation = name_of(inbox), QUESTION_PREFIX + secrets.token_hex(8)
    path = path_of("Inbox", *name_of(inbox))

    try:
        await annotate(cluster, path, {annotation: question.model_dump_json(by_alias=True)})
    except Denied as error:
        raise Failure(
            f"{error.message}. This Inbox's keys are in a store, and asking the operator about them needs "
            f"patch on Inboxes in namespace {namespace}. The ClusterRole fixpoint-edit has it"
        ) from None
    try:
        answer = await _answer(cluster, path, annotation)
    finally:
        await annotate(cluster, path, {annotation: None})
    if answer.problem:
        raise Failure(answer.problem)
    return [_fate_of(found, namespace) for found in answer.found]


async def _answer(cluster: Cluster, path: str, annotation: str) -> Answer:
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while True:
        inbox = ObjectView(await cluster.request(OPERATOR, "GET", path))
        try:
            return Answer.model_validate_json(inbox.annotations.get(annotation, ""), extra="ignore")
        except ValidationError:
            if time.monotonic() > give_up_at:
                raise Failure(
                    f"the operator has not answered in {_PATIENCE_SECONDS}s. Is it running? "
                    f"The Inbox says: {inbox.status.get('message')}"
                ) from None
        await asyncio.sleep(_PAUSE_SECONDS)


def _fate_of(found: Found, namespace: str) -> JsonObject:
    owner = Owner("Operation", namespace, found.name)
    operation = Subject.of("Operation", found.operation) if found.operation else None
    receipt = Receipt(owner, found.receipt, "", 0) if found.receipt else None
    ahead = Ahead(found.ahead, Subject.of("Operation", found.holder)) if found.holder else None
    fate = fate_of(Trace(owner, operation, receipt), ahead)
    return fate | {"exists": False, "isRow": True} if found.is_row else fate
