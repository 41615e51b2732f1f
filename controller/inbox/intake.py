"""From a message to an Operation, or to the reason why there is none. The same for every source."""

import asyncio
import json
import logging
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from controller.api.base import Json, JsonObject, seconds
from controller.api.canonical import canonical, digest
from controller.api.names import LANE_LABEL, PLACE, Owner
from controller.api.owners import check_inputs
from controller.api.place import Place
from controller.api.problems import Invalid, Waiting
from controller.backends.kubernetes.services import ClusterServices
from controller.cluster.client import Rejected
from controller.cluster.events import post_event
from controller.inbox.admissions import Admission, Filtered, New, Repeat, Unfit
from controller.inbox.definition import Inbox, open_spec
from controller.inbox.delivery import ALIAS_LABEL, Delivery, Identity, operation_name
from controller.inbox.keys import Arrival, Entry, Keys, OutOfReach
from controller.inbox.message import Message
from controller.inbox.object_keys import ObjectKeys
from controller.inbox.operations import delivery_of, operation_for, steps_hash
from controller.inbox.order import place_of
from controller.inbox.pending import PendingByInbox
from controller.inbox.row_keys import RowKeys
from controller.inbox.standing import StoredInboxes
from controller.program.checks import check_owner, check_with_template

_SHOWN_KEY_LENGTH = 255
# A message's time is by another machine's clock, so its key counts as expired a little early.
_TRUSTED_SHARE_OF_RETENTION = 0.9

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Key:
    identity: Identity
    shown: str
    origin: str | None = None
    alias: str | None = None


@dataclass(frozen=True, slots=True)
class _Known:
    key: _Key
    entry: Entry


@dataclass(frozen=True, slots=True)
class _Unseen:
    key: _Key
    operation: JsonObject
    place: Place | None


_Look = _Known | _Unseen | Filtered | Unfit


class Intake:
    def __init__(
        self, services: ClusterServices, pending_by_inbox: PendingByInbox, stored: StoredInboxes | None = None
    ) -> None:
        self.services = services
        self.stored = stored
        self.pending_by_inbox = pending_by_inbox
        self.deliveries: Counter[tuple[str, str, str]] = Counter()

    async def keys(self, inbox: Inbox) -> Keys:
        """Raises Waiting while they cannot all be known."""
        if self.stored and await self.stored.has_rows(inbox):
            return RowKeys(self.stored, inbox)
        if inbox.is_marked and not self.stored:
            raise OutOfReach
        return ObjectKeys(self.services, self.pending_by_inbox, inbox)

    async def warn(self, inbox: Inbox, operation: str, reason: str, message: str) -> None:
        """One Event for each Operation, however often a sender insists."""
        log.warning("%s", message, extra={"owner": f"Inbox/{inbox.namespace}/{inbox.name}"})
        about = {
            "kind": "Inbox",
            "metadata": {"namespace": inbox.namespace, "name": inbox.name, "uid": inbox.uid},
        }
        name = f"{operation}.{reason.lower()}"
        await post_event(
            self.services.cluster, about, "Warning", reason, message, self.services.clock(), name
        )

    async def admit(self, inbox: Inbox, message: Message) -> Admission:
        """After Waiting or BackendError the message must not be acknowledged, and can be admitted again."""
        keys = await self.keys(inbox)
        look = await self._look(inbox, keys, message)
        [stored] = await self._store(keys, [(message, look)]) if isinstance(look, _Unseen) else [look]
        return await self._settle(inbox, message, stored)

    async def admit_in_order(
        self, inbox: Inbox, keys: Keys, messages: Sequence[Message]
    ) -> AsyncIterator[Admission]:
        """As `admit` for each, with one write for those in a row that are new. At most `created_at_once`."""
        looks = await asyncio.gather(
            *(self._look(inbox, keys, each) for each in messages), return_exceptions=True
        )
        coming = deque(zip(messages, looks, strict=True))
        while coming:
            look = coming[0][1]
            if isinstance(look, BaseException):
                raise look
            unseen: list[tuple[Message, _Unseen]] = []
            for message, its_look in coming:
                if not isinstance(its_look, _Unseen):
                    break
                unseen.append((message, its_look))
            for stored in await self._store(keys, unseen) if isinstance(look, _Unseen) else [look]:
                yield await self._settle(inbox, coming.popleft()[0], stored)

    async def name_for(self, inbox: Inbox, message: Message) -> str | None:
        """Of the Operation that the message's key belongs to, if it has a key."""
        key = await self._key(inbox, message)
        return None if isinstance(key, Unfit) else operation_name(inbox.name, key.identity)

    async def _look(self, inbox: Inbox, keys: Keys, message: Message) -> _Look:
        """All that can be found out without a write."""
        if message.cut_from:
            open_spec(inbox)
            return Unfit("unreadable", f"message {message.id} is too large, at {message.cut_from:,} bytes")
        turned_away = await self._screen(inbox, message)
        # Only a sender that gets the outputs back can tell a filtered message from a repeat.
        if isinstance(turned_away, Filtered) and not inbox.answers_senders:
            return turned_away
        key = await self._key(inbox, message)
        if isinstance(key, Unfit):
            open_spec(inbox)
            return turned_away or key
        name = operation_name(inbox.name, key.identity)
        if entry := await keys.find(name):
            return _Known(key, entry)
        if key.alias and (other := await keys.find_by_alias(key.alias)) not in (None, name):
            return Unfit(
                "conflict", f"key {key.shown!r} was used with another body by Operation {other}", other
            )
        return turned_away or await self._prepare(inbox, message, key, name)

    async def _screen(self, inbox: Inbox, message: Message) -> Filtered | Unfit | None:
        if inbox.spec is None or inbox.spec.when is None:
            return None
        try:
            wanted = await self.services.templates.condition(inbox.spec.when, await message.scope())
        except Invalid as error:
            return Unfit("unreadable", await _explain(message, error.under("when")))
        return None if wanted else Filtered()

    async def _key(self, inbox: Inbox, message: Message) -> _Key | Unfit:
        if inbox.key_template is None:
            if message.identity is None or message.id is None:
                return Unfit("keyless", "the message has no id")
            alias = operation_name(inbox.name, ("alias", message.id)) if message.signed_id else None
            return _Key(message.identity, message.id[:_SHOWN_KEY_LENGTH], message.origin, alias)
        scope = await message.scope_for_key(inbox.sender.id_headers if inbox.sender else ())
        try:
            key = await self.services.templates.text(inbox.key_template, scope)
        except Invalid as error:
            return Unfit("keyless", await _explain(message, error.under("key")))
        if not key.strip():
            return Unfit("keyless", "key: it is empty")
        return _Key(("key", key), key[:_SHOWN_KEY_LENGTH])

    async def inputs(self, template: Json, message: Message) -> JsonObject | Unfit:
        try:
            inputs = await self.services.templates.value(template or {}, await message.scope())
            if not isinstance(inputs, dict):
                raise Invalid("the expression must yield a map")
            # As the API server would hand them back, so that a row renders them as an Operation does.
            return dict(json.loads(canonical(check_inputs(inputs))))
        except Invalid as error:
            return Unfit("unreadable", await _explain(message, error.under("inputs")))
        except ValueError as error:
            return Unfit("unreadable", f"inputs: {error}")

    async def _prepare(self, inbox: Inbox, message: Message, key: _Key, name: str) -> _Unseen | Unfit:
        spec = open_spec(inbox)
        remembered_since = self.services.clock() - seconds(spec.retention) * _TRUSTED_SHARE_OF_RETENTION
        if message.written_at is not None and message.written_at < remembered_since:
            reason = "it may have run already: the source has lost its place, and keys this old are forgotten"
            return Unfit("expired", reason)
        inputs = await self.inputs(spec.inputs, message)
        if isinstance(inputs, Unfit):
            return inputs
        operation = operation_for(
            inbox, name, inputs, delivery_of(inbox, message, inputs, key.shown, key.origin)
        )
        if key.alias:
            operation["metadata"]["labels"][ALIAS_LABEL] = key.alias
        if isinstance(place := await self._lane_for(inbox, message, operation), Unfit):
            return place
        return await self.rehearse(inbox, operation) or _Unseen(key, operation, place)

    async def _store(
        self, keys: Keys, unseen: Sequence[tuple[Message, _Unseen]]
    ) -> list[_Known | New | Unfit]:
        """For the first of them, and for as many more as there is room for."""
        for _, each in unseen:
            await _put_last(keys, each.operation, each.place)
        try:
            entries = await keys.create(
                [Arrival(each.operation, not message.is_retried) for message, each in unseen]
            )
        except Rejected as error:
            if error.status not in (400, 413, 422):
                raise
            return [Unfit("unreadable", "the API server refused its Operation", detail=error.message)]
        return [
            New(entry)
            if entry.delivery and entry.delivery.nonce == message.nonce
            else _Known(each.key, entry)
            for (message, each), entry in zip(unseen, entries, strict=False)
        ]

    async def _settle(self, inbox: Inbox, message: Message, found: _Known | Admission) -> Admission:
        if isinstance(found, _Known):
            found = await self._judge_repeat(inbox, message, found.key, found.entry)
        outcome = found.flaw if isinstance(found, Unfit) else type(found).__name__.lower()
        self.deliveries[inbox.namespace, inbox.name, outcome] += 1
        if isinstance(found, Repeat):
            owner = Owner("Operation", inbox.namespace, found.entry.name)
            self.services.observer.duplicate_suppressed(owner, "Inbox")
        return found

    async def rehearse(self, inbox: Inbox, operation: JsonObject) -> Unfit | None:
        """An Operation whose steps cannot use its inputs would be Invalid, and hold up its lane."""
        revision, templates, actions = inbox.revision, self.services.templates, self.services.actions
        try:
            if revision:
                await check_with_template("Operation", operation, revision, templates, actions)
            else:
                await check_owner("Operation", operation, templates, actions)
        except Invalid as error:
            return Unfit("unreadable", error.naming_step(revision.wire() if revision else operation["spec"]))
        return None

    async def _lane_for(self, inbox: Inbox, message: Message, operation: JsonObject) -> Place | Unfit | None:
        try:
            place = await place_of(inbox.name, open_spec(inbox), message, self.services.templates)
        except Invalid as error:
            return Unfit("unreadable", await _explain(message, error))
        if place:
            operation["metadata"]["labels"][LANE_LABEL] = place.lane
        return place

    async def assign_place(self, inbox: Inbox, message: Message, operation: JsonObject) -> Unfit | None:
        """Put the Operation at the back of its message's lane, if that has one."""
        if isinstance(place := await self._lane_for(inbox, message, operation), Unfit):
            return place
        await _put_last(await self.keys(inbox), operation, place)
        return None

    async def _judge_repeat(self, inbox: Inbox, message: Message, key: _Key, entry: Entry) -> Repeat | Unfit:
        used = f"key {key.shown!r} was already used by Operation {entry.name}"
        if entry.delivery is None:
            return Unfit("conflict", f"{used}, which this Inbox did not make", entry.name)
        if key.origin and entry.delivery.origin not in (None, key.origin):
            return Unfit(
                "conflict", f"{used}, for what may be another queue's message or another row", entry.name
            )
        if _is_another_arrival(entry.delivery, inbox, message):
            return Unfit("conflict", f"{used}, for an earlier message with the same id or body", entry.name)
        inputs = await self.inputs(entry.delivery.template, message)
        if isinstance(inputs, Unfit) or digest(inputs) != entry.delivery.inputs:
            return Unfit("conflict", f"{used}, with other inputs", entry.name)
        if entry.end is None and entry.is_being_deleted:
            raise Waiting(f"Operation {entry.name} is being deleted")
        if entry.end is None and entry.uid is None:
            return Repeat(await self._resume(inbox, message, entry, entry.delivery, inputs))
        return Repeat(entry)

    async def _resume(
        self, inbox: Inbox, message: Message, entry: Entry, delivery: Delivery, inputs: JsonObject
    ) -> Entry:
        """Apply an Operation again that was deleted before its end."""
        if steps_hash(inbox) == delivery.steps:
            operation = operation_for(inbox, entry.name, inputs, delivery)
            if await self.assign_place(inbox, message, operation) is None:
                return (await (await self.keys(inbox)).create([Arrival(operation, is_capped=False)]))[0]
        argument = Owner("Operation", inbox.namespace, entry.name).argument
        await self.warn(
            inbox,
            entry.name,
            "NotResumed",
            f"Operation {entry.name} was deleted before its end and the Inbox has changed since, so a "
            "repeat cannot resume it. To let a repeat run every step, also those that it finished: "
            f"fixpoint forget {argument}",
        )
        return entry


async def _put_last(keys: Keys, operation: JsonObject, place: Place | None) -> None:
    if place:
        place = place.replace(position=await keys.next_position())
        operation["metadata"]["annotations"][PLACE] = place.annotation()


def _is_another_arrival(first: Delivery, inbox: Inbox, message: Message) -> bool:
    """Whether the message has the id of the first, and yet is no redelivery of it."""
    if message.arrival is None:
        return False
    # Under its own `key`, the Inbox has said that messages with different ids are the same.
    if inbox.key_template is not None and first.identity != digest(message.identity):
        return False
    # A record without `arrival` has GitHub's delivery id as its key.
    return (first.arrival or first.key) != message.arrival


async def _explain(message: Message, error: Invalid) -> str:
    problem = (await message.content()).problem
    return f"{problem} ({error})" if problem else str(error)
