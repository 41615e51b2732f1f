"""Dead letters: Operations that are failed from the start, and hold a message that could not run.

If the Inbox's steps can use the message's inputs, its dead letter has both, and a retry runs them. If
not, it has the message itself and one step that does nothing. A retry lets that step pass, which tells the
Inbox to read the message again.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace

from controller.api.base import JsonObject
from controller.api.canonical import digest
from controller.api.http_bodies import FORM
from controller.api.names import DEAD_LETTER
from controller.api.object_view import ObjectView
from controller.api.problems import Waiting
from controller.cluster.client import MERGE_PATCH, OPERATOR, path_of
from controller.cluster.secrets import read_secret
from controller.inbox.admissions import Filtered, Unfit
from controller.inbox.definition import Inbox, open_spec
from controller.inbox.delivery import (
    DEAD_LETTER_LABEL,
    MESSAGE_BYTES,
    PART_BYTES,
    REPLAYED,
    Identity,
    operation_name,
)
from controller.inbox.intake import Intake
from controller.inbox.keys import Arrival
from controller.inbox.message import Message
from controller.inbox.operations import delivery_of, operation_for
from controller.inbox.unreadable import NOT_WHOLE, POSITION, READ_AGAIN, REPLAYED_AS, position_of

_LONGEST_REASON = 600
# Headers that a gateway may add. More people can read an Operation than a Secret.
_CREDENTIAL_LIKE = re.compile("auth|token|secret|password|api.?key|jwt|oidc|cookie", re.IGNORECASE)


def pack(message: Message) -> JsonObject:
    """A message as an unreadable dead letter keeps it. This is a stored format."""
    packed: JsonObject = {
        "id": message.id,
        "identity": message.identity and list(message.identity),
        "origin": message.origin,
        "signedId": message.signed_id,
        "mediaType": message.media_type,
        "charset": message.charset,
        "hasPayloadField": message.has_payload_field if message.media_type == FORM else None,
        "headers": dict(message.headers),
        "details": message.details,
        "orderKey": message.order_key,
        "arrival": message.arrival,
        "writtenAt": message.written_at,
        "cutFromBytes": message.cut_from,
    }
    try:
        packed["text"] = message.raw.decode()
    except UnicodeDecodeError:
        packed["base64"] = base64.b64encode(message.raw).decode()
    return {name: value for name, value in packed.items() if value is not None}


def unpack(packed: JsonObject) -> Message:
    return Message(
        raw=packed["text"].encode() if "text" in packed else base64.b64decode(packed["base64"]),
        headers=packed["headers"],
        media_type=packed["mediaType"],
        charset=packed.get("charset"),
        # Before this was stored, only GitHub's messages had a `signedId`.
        has_payload_field=packed.get("hasPayloadField", "signedId" in packed),
        id=packed.get("id"),
        identity=packed.get("identity"),
        origin=packed.get("origin"),
        details=packed["details"],
        signed_id=packed.get("signedId"),
        order_key=packed.get("orderKey"),
        arrival=packed.get("arrival") or (packed.get("id") if "signedId" in packed else None),
        written_at=packed.get("writtenAt"),
    )


class DeadLetters:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._cluster = intake.services.cluster

    async def add(
        self, inbox: Inbox, message: Message, unfit: Unfit, replaces: ObjectView | None = None
    ) -> str:
        """Its name. A message with a key or an id leaves one dead letter, however often it comes."""
        if unfit.flaw != "unreadable":
            added = await self._add_runnable(inbox, message, unfit)
            if not isinstance(added, Unfit):
                return added
            unfit = added
        return await self._add_unreadable(inbox, message, unfit, replaces)

    async def _add_runnable(self, inbox: Inbox, message: Message, unfit: Unfit) -> str | Unfit:
        inputs = await self._intake.inputs(open_spec(inbox).inputs, message)
        if isinstance(inputs, Unfit):
            return inputs
        whose = [unfit.name] if unfit.name else message.identity or [message.nonce]
        origin = message.origin if inbox.key_template is None else None
        identity = ("dead", unfit.flaw, *whose, origin or "", digest(inputs))
        name = await self._name_for(inbox, message, identity)
        operation = await self._operation_for(inbox, name, inputs, message)
        intake = self._intake
        if unusable := await intake.rehearse(inbox, operation) or await intake.assign_place(
            inbox, message, operation
        ):
            return unusable
        await self._store(inbox, message, operation, unfit, "A retry runs it as a new message", {})
        return name

    async def _add_unreadable(
        self, inbox: Inbox, message: Message, unfit: Unfit, replaces: ObjectView | None
    ) -> str:
        packed, keys = pack(message), await self._intake.keys(inbox)
        whose = message.identity or [message.nonce]
        content = hashlib.sha256(message.raw).hexdigest()
        earlier = replaces.metadata["name"] if replaces else ""
        identity = ("dead", "unreadable", *whose, message.origin or "", content, earlier)
        name = await self._name_for(inbox, message, identity)
        document = json.dumps(packed, ensure_ascii=False).encode(errors="replace")
        parts = [document[at : at + PART_BYTES] for at in range(0, len(document), PART_BYTES)]
        is_inline = len(parts) == 1 and not any(map(_CREDENTIAL_LIKE.search, message.headers))
        secrets = [] if is_inline else [f"{name}-{index}" for index in range(len(parts))]
        inputs: JsonObject = {"message": packed} if is_inline else {"messageSecrets": secrets}
        operation = await self._operation_for(inbox, name, inputs, message)
        operation["spec"] = {
            "inputs": inputs,
            "steps": READ_AGAIN,
            "retention": operation["spec"]["retention"],
        }
        position = (replaces and position_of(replaces)) or await keys.next_position()
        operation["metadata"]["annotations"][POSITION] = str(position)
        if secrets:
            operation["metadata"]["annotations"][MESSAGE_BYTES] = str(len(document))
        advice = NOT_WHOLE if message.cut_from else "A retry has the Inbox read the message again"
        await self._store(inbox, message, operation, unfit, advice, dict(zip(secrets, parts, strict=False)))
        return name

    async def _operation_for(
        self, inbox: Inbox, name: str, inputs: JsonObject, message: Message
    ) -> JsonObject:
        key_of = await self._intake.name_for(inbox, message)
        delivery = delivery_of(inbox, message, inputs, message.id).replace(key_of=key_of)
        return operation_for(inbox, name, inputs, delivery)

    async def _name_for(self, inbox: Inbox, message: Message, identity: Identity) -> str:
        """Each arrival of an equal message has a dead letter of its own."""
        name = operation_name(inbox.name, identity)
        if message.arrival is None:
            return name
        # The release that knew no arrivals may have made this one's already.
        earlier = await (await self._intake.keys(inbox)).find(name)
        if earlier and earlier.delivery and earlier.delivery.key == message.arrival:
            return name
        return operation_name(inbox.name, (*identity, message.arrival))

    async def _store(
        self,
        inbox: Inbox,
        message: Message,
        operation: JsonObject,
        unfit: Unfit,
        advice: str,
        parts: Mapping[str, bytes],
    ) -> None:
        metadata, keys = operation["metadata"], await self._intake.keys(inbox)
        reason = f"{unfit.reason}: {unfit.detail}" if unfit.detail else unfit.reason
        reason = reason[:_LONGEST_REASON].encode(errors="replace").decode()
        metadata["labels"][DEAD_LETTER_LABEL] = unfit.flaw
        metadata["annotations"][DEAD_LETTER] = f"{reason}. {advice}"
        # The time until a person retries it is not the Operation's.
        operation["spec"].pop("deadline", None)
        entry = await keys.find(metadata["name"])
        if entry is None or not (entry.uid or entry.end):
            [entry] = await keys.create([Arrival(operation, not message.is_retried, parts)])
        if entry.is_being_deleted and entry.end is None:
            raise Waiting(f"Operation {entry.name} is being deleted")
        await keys.keep_parts(entry, parts)

    async def read_again(self, inbox: Inbox, name: str) -> None:
        """Put the message of a retried dead letter through the Inbox as it is now."""
        path = path_of("Operation", inbox.namespace, name)
        operation = await self._cluster.get(OPERATOR, path)
        if operation is None or REPLAYED in operation["metadata"].get("annotations", {}):
            return
        message = await self._message_of(inbox, operation["spec"].get("inputs", {}))
        if message is None:
            outcome = "not read again: its message was not kept whole"
            await self._intake.warn(inbox, name, "NotReplayed", f"Operation {name} was {outcome}")
            expiry = {}
        else:
            # So that a crash from here on cannot make two dead letters of a keyless message.
            message = replace(message, nonce=name, is_retried=True)
            outcome = await self._admit_again(inbox, message, ObjectView(operation))
            expiry = {"ttlAfterSuccess": open_spec(inbox).ttl_after_success}
        patch = {"metadata": {"annotations": {REPLAYED: outcome}}, "spec": expiry}
        await self._cluster.request(OPERATOR, "PATCH", path, body=patch, content_type=MERGE_PATCH)

    async def _admit_again(self, inbox: Inbox, message: Message, dead_letter: ObjectView) -> str:
        admission = await self._intake.admit(inbox, message)
        if isinstance(admission, Filtered):
            return "dropped by when"
        if isinstance(admission, Unfit):
            successor = await self.add(inbox, message, admission, replaces=dead_letter)
        else:
            successor = admission.entry.name
        return REPLAYED_AS + successor

    async def _message_of(self, inbox: Inbox, inputs: JsonObject) -> Message | None:
        try:
            packed = inputs.get("message")
            if packed is None:
                names = inputs["messageSecrets"]
                secrets = [await read_secret(self._cluster, inbox.namespace, name) for name in names]
                packed = json.loads(b"".join(secret.data["part"] for secret in secrets if secret))
                if not all(secrets):
                    return None
            return None if "cutFromBytes" in packed else unpack(packed)
        except (KeyError, TypeError, ValueError):
            return None
