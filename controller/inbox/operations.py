"""The Operation that an Inbox makes of a message."""

from controller.api.base import JsonObject
from controller.api.canonical import digest
from controller.api.names import API_VERSION, DELIVERY
from controller.inbox.definition import Inbox, open_spec
from controller.inbox.delivery import INBOX_LABEL, Delivery
from controller.inbox.message import Message


def steps_hash(inbox: Inbox) -> str:
    """Not of what a Template holds, since an Operation keeps the revision that it started with."""
    return digest(inbox.declared.get("steps", inbox.declared.get("template")))


def delivery_of(
    inbox: Inbox, message: Message, inputs: JsonObject, key: str | None, origin: str | None = None
) -> Delivery:
    return Delivery(
        format=1,
        inbox=inbox.name,
        key=key and key.encode(errors="replace").decode(),
        nonce=message.nonce,
        template=inbox.declared.get("inputs"),
        inputs=digest(inputs),
        steps=steps_hash(inbox),
        origin=origin,
        arrival=message.arrival,
        identity=digest(message.identity) if message.arrival and inbox.key_template else None,
    )


def operation_for(inbox: Inbox, name: str, inputs: JsonObject, delivery: Delivery) -> JsonObject:
    """It has no owner reference: Operations outlive their Inbox."""
    spec = open_spec(inbox)
    copied = ("steps", "template", "outputs", "serviceAccountName", "deadline")
    return {
        "apiVersion": API_VERSION,
        "kind": "Operation",
        "metadata": {
            "namespace": inbox.namespace,
            "name": name,
            "labels": {INBOX_LABEL: inbox.label},
            "annotations": {DELIVERY: delivery.annotation(), **inbox.marks},
        },
        "spec": {
            **{field: inbox.declared[field] for field in copied if field in inbox.declared},
            "inputs": inputs,
            "ttlAfterSuccess": spec.ttl_after_success,
            "retention": spec.retention,
        },
    }
