"""The default key of a request, by the kind of its sender. Each identity is a stored format.

A rule is given the message, with the value of the sender's id header as its `id`, and the fields of its
body. It leaves `identity` unset if there is no key, and raises ValueError for a malformed one.
"""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import unquote

from controller.api.base import JsonObject
from controller.api.http_bodies import FORM
from controller.inbox.message import Message

Rule = Callable[[Message, JsonObject], Message]

_LONGEST_KEY = 255


def by_header(message: Message, _: JsonObject) -> Message:
    """For an id that nobody can change without the secret."""
    return _keyed(message, message.id)


def by_body(message: Message, _: JsonObject) -> Message:
    """For an id outside the signature. It only tells a retry from another message with the same body."""
    signed_id = _hash_of(message)
    if not message.id:
        return replace(message, signed_id=signed_id)
    arrival = message.id[:_LONGEST_KEY]
    return replace(message, signed_id=signed_id, identity=("body", signed_id), arrival=arrival)


def of_client(message: Message, fields: JsonObject) -> Message:
    headers = message.headers
    if "idempotency-key" in headers:
        return _keyed(message, idempotency_key(headers["idempotency-key"]))
    if message.media_type.startswith("application/cloudevents"):
        source, key = fields.get("source"), fields.get("id")
    else:
        # A replacement character would make two ids one.
        source, key = (unquote(headers.get(name, ""), errors="strict") for name in ("ce-source", "ce-id"))
    if source and key and isinstance(source, str) and isinstance(key, str):
        return replace(message, id=key, identity=("cloudevent", source, key))
    return message


def of_stripe(message: Message, fields: JsonObject) -> Message:
    return _keyed(message, fields.get("id"))


def of_shopify(message: Message, fields: JsonObject) -> Message:
    """Each subscription to a topic gets an event under an id of its own. Other topics share the event."""
    message = by_body(message, fields)
    headers = {name.removeprefix("x-"): value for name, value in message.headers.items()}
    if event := headers.get("shopify-event-id"):
        return replace(message, arrival=f"{event} {headers.get('shopify-topic', '')}"[:_LONGEST_KEY])
    return message


def of_gitlab(message: Message, _: JsonObject) -> Message:
    """Before 17.4 there is only the event's UUID, which the events that a webhook causes share."""
    if not message.id and (event := message.headers.get("x-gitlab-event-uuid")):
        return replace(message, id=event, identity=("event", event, _hash_of(message)))
    return _keyed(message, message.id)


def of_slack(message: Message, fields: JsonObject) -> Message:
    """A retry is signed with a new time. But forms are not retried, so there a new time is a new message."""
    if not fields:
        return message  # its id may be in what could not be read
    key = fields.get("event_id") or fields.get("trigger_id")
    if not key and message.media_type == FORM:
        key = f"{message.headers['x-slack-request-timestamp']}-{_hash_of(message)}"
    return _keyed(message, key or _hash_of(message))


def idempotency_key(value: str) -> str:
    """The draft sends a structured-field string, in quotes. Stripe's convention is bare."""
    if value.startswith('"'):
        quoted = re.fullmatch(r'"((?:[^"\\]|\\["\\])*)"(?:;.*)?', value)
        if quoted is None:
            raise ValueError("Idempotency-Key starts with a quote, but is not one quoted string")
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    if len(value) > _LONGEST_KEY:
        raise ValueError(f"Idempotency-Key is longer than {_LONGEST_KEY} characters")
    return value


def _keyed(message: Message, key: object) -> Message:
    return replace(message, id=key, identity=("key", key)) if key and isinstance(key, str) else message


def _hash_of(message: Message) -> str:
    return hashlib.sha256(message.raw).hexdigest()
