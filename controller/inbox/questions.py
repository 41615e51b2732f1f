"""How `fixpoint inbox get` asks the operator about rows: by an annotation on the Inbox.

The operator puts its answer in the question's place, and whoever asked takes that off again.
"""

from controller.api.base import JsonObject, Model, Moment
from controller.api.names import GROUP

QUESTION_PREFIX = f"find.{GROUP}/"


class Question(Model):
    key: str
    source: str | None = None
    show: bool = False


class Found(Model):
    """One message, with no more of it than its Operation's status would tell."""

    name: str
    is_row: bool
    operation: JsonObject | None = None
    receipt: JsonObject | None = None
    ahead: int = 0
    holder: JsonObject | None = None


class Answer(Model):
    answered_at: Moment
    found: tuple[Found, ...] = ()
    problem: str | None = None
