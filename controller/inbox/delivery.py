"""How a key becomes an Operation's name, and what is recorded with it. Both are stored formats."""

import hashlib
from collections.abc import Sequence
from typing import Literal

from pydantic import ConfigDict, ValidationError

from controller.api.base import Json, Stored
from controller.api.canonical import canonical
from controller.api.limits import KIB
from controller.api.names import DEAD_LETTER, GROUP

# Labels on an Operation, for selecting.
INBOX_LABEL = f"{GROUP}/inbox"
DEAD_LETTER_LABEL = DEAD_LETTER
ALIAS_LABEL = f"{GROUP}/delivery-id"
# On an unreadable dead letter that was read again: what became of its message.
REPLAYED = f"{GROUP}/replayed"
# On a dead letter whose message is in Secrets, of PART_BYTES each: the bytes in all of them.
MESSAGE_BYTES = f"{GROUP}/message-bytes"
PART_BYTES = 200 * KIB

Identity = Sequence[str | int]
Flaw = Literal["unreadable", "keyless", "conflict", "expired"]

_LONGEST_LABEL = 63
_HASH_LENGTH = 32


def operation_name(inbox: str, identity: Identity) -> str:
    """Also fit to be a label's value."""
    hashed = hashlib.sha256(canonical([inbox, *identity]).encode()).hexdigest()[:_HASH_LENGTH]
    return name_prefix(inbox) + hashed


def name_prefix(inbox: str) -> str:
    return f"{inbox[: _LONGEST_LABEL - _HASH_LENGTH - 1].rstrip('-.')}-"


def inbox_label(inbox: str) -> str:
    return inbox if len(inbox) <= _LONGEST_LABEL else operation_name(inbox, ())


class Delivery(Stored):
    """The value of `fixpoint.dev/delivery`: all it takes to judge a repeat once the Operation is gone."""

    # During an upgrade, an older replica reads what a newer one wrote.
    model_config = ConfigDict(extra="ignore")

    format: Literal[1]
    inbox: str
    key: str | None = None
    """The beginning of the key, for people."""
    nonce: str
    """Tells one arrival from the next, when the reply to a create is lost or two creates race."""
    template: Json = None
    """The Inbox's `inputs` at the time. A repeat is read with this, whatever has been edited since."""
    inputs: str
    """A hash of the Operation's inputs."""
    steps: str
    """A hash of its steps, or of its `template`."""
    origin: str | None = None
    """A hash of where the id comes from, if another broker or table could give out the same one."""
    arrival: str | None = None
    """Tells this message from an equal one with the same id, if the source can. A redelivery shares it."""
    identity: str | None = None
    """A hash of that id, if there is an `arrival` and the Inbox has a `key` of its own."""
    key_of: str | None = None
    """For a dead letter that has a key: the name of the Operation that this key belongs to."""

    def annotation(self) -> str:
        return canonical(self.wire())

    @classmethod
    def read(cls, annotation: str | None) -> "Delivery | None":
        try:
            return cls.model_validate_json(annotation or "")
        except ValidationError:
            return None
