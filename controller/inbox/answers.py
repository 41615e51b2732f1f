"""The operator's side of `fixpoint inbox get`. See `questions`."""

import json
from contextlib import suppress

from pydantic import ValidationError

from controller.api.base import JsonObject
from controller.api.canonical import canonical, size_of
from controller.api.limits import KIB
from controller.api.names import DEAD_LETTER, DELIVERY, Owner
from controller.api.object_view import ObjectView
from controller.api.problems import BackendError, Invalid, Stale
from controller.backends.postgresql.rows import Row
from controller.backends.postgresql.store import Store
from controller.cluster.client import path_of
from controller.cluster.listing import name_of
from controller.cluster.objects import annotate
from controller.inbox.delivery import DEAD_LETTER_LABEL, REPLAYED, Delivery, name_prefix, operation_name
from controller.inbox.keys import delivery_annotation
from controller.inbox.lookup import belongs
from controller.inbox.questions import QUESTION_PREFIX, Answer, Found, Question
from controller.inbox.row_keys import entry_in
from controller.inbox.showing import show
from controller.inbox.typed_key import TypedKey, read_key
from controller.ports import wherever_kept

_KEPT_SECONDS = 120  # if nobody takes it off
_MOST_FOUND = 20
_LARGEST_ANSWER = 128 * KIB  # half of what an object's annotations may hold
_OF_A_RECEIPT = ("end", "failure", "goneAt", "retention", "keysExpireAt", "stepsHash", "supersededBy")


async def answer_questions(store: Store, inbox: JsonObject) -> None:
    now, answers = store.database.clock(), dict[str, str | None]()
    for name, text in ObjectView(inbox).annotations.items():
        if not name.startswith(QUESTION_PREFIX):
            continue
        with suppress(ValidationError):
            if Answer.model_validate_json(text).answered_at + _KEPT_SECONDS < now:
                answers[name] = None
        with suppress(ValidationError):
            answers[name] = canonical(
                (await _answer(store, inbox, Question.model_validate_json(text))).wire()
            )
            break  # the write brings the next one up
    if answers:
        await annotate(store.for_objects.cluster, path_of("Inbox", *name_of(inbox)), answers)


async def _answer(store: Store, inbox: JsonObject, question: Question) -> Answer:
    problem: str | None = None
    found: list[Found] = []
    try:
        key = read_key(inbox["spec"], question.key, question.source)
        for row in (await _rows_of(store, *name_of(inbox), key))[:_MOST_FOUND]:
            found.append(await _describe(store, await _shown(store, row) if question.show else row))
    except Stale:
        problem = "its row was changing; ask again"
    except (BackendError, Invalid) as error:
        problem = str(error)
    answer = Answer(answered_at=store.database.clock(), found=tuple(found), problem=problem)
    if size_of(answer.wire()) > _LARGEST_ANSWER:
        return answer.replace(
            found=(), problem="the answer is too large. Add --show, and use fixpoint describe"
        )
    return answer


async def _rows_of(store: Store, namespace: str, inbox: str, key: TypedKey) -> list[Row]:
    """The key's own come first."""
    names = [operation_name(inbox, identity) for identity in key.identities]
    rows = await store.records.read_all([Owner("Operation", namespace, name) for name in names])
    own = [row for row in rows if entry_in(row)]
    # As it stands in a Delivery, which is itself text in a document.
    shown = json.dumps(canonical({"key": key.text})[1 : -2 if key.needs_search else -1])[1:-1]
    others = []
    async for row in store.records.mentioning(namespace, name_prefix(inbox), [shown, *names], bool(own)):
        subject = row.subject()
        annotation = delivery_annotation(subject.body) if subject else (row.spec() or {}).get("delivery")
        is_dead_letter = subject is not None and DEAD_LETTER_LABEL in subject.metadata["labels"]
        if row.name not in names and belongs(annotation, inbox, key, names, is_dead_letter and not own):
            others.append(row)
        if len(others) >= _MOST_FOUND:
            break
    return own + others


async def _shown(store: Store, row: Row) -> Row:
    """As an Operation, or as a Receipt once that has gone."""
    if row.operation and not row.is_shown:
        await show(store, row)
    elif row.operation is None:
        await wherever_kept(store.for_objects.receipts, row.key)
    return await store.records.read(row.key)


async def _describe(store: Store, row: Row) -> Found:
    spec = None
    if receipt := row.as_kept():
        spec = {name: receipt.spec[name] for name in _OF_A_RECEIPT if name in receipt.spec}
        spec["delivery"] = _brief(receipt.spec.get("delivery"))
    count, first = await store.records.ahead_of(row) if row.is_waiting and row.opened_at else (0, None)
    return Found(
        name=row.name,
        is_row=not row.is_shown,
        operation=await _operation_of(store, row),
        receipt=spec,
        ahead=count,
        holder=await _operation_of(store, first) if first else None,
    )


async def _operation_of(store: Store, row: Row) -> JsonObject | None:
    """None for a row that has succeeded, of which the Receipt says all."""
    subject = row.subject() if row.gone_at is None else None
    if row.is_shown:
        subject = await store.for_objects.owners.find(row.kind, row.namespace, row.name) or subject
    if subject is None:
        return None
    annotations = {name: subject.annotations.get(name) for name in (DEAD_LETTER, REPLAYED)}
    annotations[DELIVERY] = _brief(subject.annotations.get(DELIVERY))
    metadata = {name: value for name, value in subject.metadata.items() if name != "managedFields"}
    steps = [
        {name: value for name, value in step.items() if name != "outputs"}
        for step in subject.status.get("steps", ())
    ]
    return {
        "metadata": metadata | {"annotations": {name: value for name, value in annotations.items() if value}},
        "spec": {
            name: value for name, value in subject.body["spec"].items() if name not in ("steps", "inputs")
        },
        "status": subject.status and subject.status | {"steps": steps},
    }


def _brief(annotation: str | None) -> str | None:
    delivery = Delivery.read(annotation)
    return delivery.replace(template=None).annotation() if delivery else None
