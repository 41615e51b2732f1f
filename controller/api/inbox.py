"""Inbox: requests, webhooks, queue messages, outbox rows or ticks become one Operation per key."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from controller.api.base import Choice, Duration, Json, Model, ObjectName, PositiveDuration
from controller.api.cron import check_cron, check_time_zone
from controller.api.http_source import HttpSource
from controller.api.marks import Render
from controller.api.owners import check_operation_steps
from controller.api.quantity import Quantity
from controller.api.status import Condition
from controller.api.steps import Steps
from controller.api.store_mark import StoreMark
from controller.api.templates import STEPS_OR_TEMPLATE, TemplateRef


class QueueSource(Model):
    """A queue or topic that already exists."""

    connection: ObjectName
    """An `amqp`, `kafka` or `sqs` Connection."""
    name: str = Field(min_length=1, max_length=1024)
    """The queue or topic. An SQS queue may be given by its URL."""
    group: str | None = Field(default=None, min_length=1, max_length=255)
    """Kafka only: the consumer group. Default: `fixpoint.<namespace>.<inbox>`."""


class OutboxSource(Model):
    """A table that an application adds rows to, in its own transactions."""

    connection: ObjectName
    """An `sql` Connection."""
    table: str = Field(min_length=1, max_length=255)
    """The table, or `schema.table`."""
    id_column: str = Field(default="id", min_length=1, max_length=255)
    """A column whose values are unique and never used again."""
    done_column: str = Field(min_length=1, max_length=255)
    """A timestamp that is NULL in new rows, or a boolean that is false. It is set once the row is stored."""
    json_columns: list[str] = Field(default_factory=list)
    """Text columns to read as JSON. PostgreSQL's `json` and `jsonb` columns need no mention."""
    interval: PositiveDuration = "1s"
    """How long to wait after finding no rows."""


class ScheduleSource(Model):
    """A message for each tick of a cron line. `message.time` is the tick's time, in `timeZone`."""

    cron: Annotated[str, AfterValidator(check_cron)] = Field(max_length=1024)
    """Five fields, such as `30 2 * * MON-FRI`, or `@hourly`, `@daily`, `@weekly`, `@monthly` or `@yearly`."""
    time_zone: Annotated[str, AfterValidator(check_time_zone)] = Field(default="UTC", max_length=255)
    """The zone that `cron` is read in, such as `Europe/Berlin`."""
    catch_up: Literal["All", "Latest"] = "All"
    """Which of the ticks that were missed run: all of them in order, or only the last."""


class Source(Choice):
    """Where messages come from."""

    exactly_one = ("http", "queue", "outbox", "schedule")

    http: HttpSource | None = None
    queue: QueueSource | None = None
    outbox: OutboxSource | None = None
    schedule: ScheduleSource | None = None


class InboxSpec(Model):
    """Turns requests, webhooks, queue messages, outbox rows or ticks into one Operation per key."""

    schema_rules = (
        STEPS_OR_TEMPLATE,
        (
            "has(self.key) == has(oldSelf.key) && (!has(self.key) || self.key == oldSelf.key)",
            "key is immutable, because repeats would run again under a new one; create another Inbox",
        ),
        (
            "has(self.source.schedule) == has(oldSelf.source.schedule)",
            "the source cannot change to or from a schedule; create another Inbox",
        ),
    )

    source: Source
    key: Annotated[str | None, Render.TEXT] = Field(default=None, min_length=1, max_length=4096)
    """What makes two messages the same, such as `${message.body.order}`. Default: the source's own id."""
    when: Annotated[str | bool | None, Render.VALUE] = None
    """Acknowledge and drop a message unless this is true."""
    order_key: Annotated[str | None, Render.TEXT] = Field(default=None, min_length=1, max_length=4096)
    """Messages with the same value run one after another, such as `${message.body.account}`. Default: a
    Kafka record's key or else its partition, an SQS FIFO group, or the whole outbox, schedule or AMQP queue.
    HTTP has none."""
    ordered: bool = True
    """False lets all messages run side by side."""
    version: Annotated[str | None, Render.VALUE] = Field(default=None, min_length=1, max_length=4096)
    """A number or time, such as `${message.body.created}`. A message is skipped if a higher one has succeeded
    for its `orderKey`."""
    inputs: Annotated[Json, Render.VALUE] = None
    """The Operation's inputs, taken from `message`: a map, or an expression that yields one. Nothing else
    of a message is stored or compared."""
    steps: Steps = Field(default_factory=list)
    """The steps of each Operation. They see `inputs`, not `message`."""
    template: TemplateRef | None = None
    outputs: Annotated[dict[str, Json], Render.VALUE] = Field(default_factory=dict)
    """The outputs of each Operation, which are also the answer to a `Bearer` request."""
    service_account_name: ObjectName = "default"
    """The ServiceAccount that `object` and `job` steps act as."""
    deadline: PositiveDuration | None = None
    """Fail, and undo, an Operation that is not finished this long after its message came."""
    ttl_after_success: Duration = "1h"
    """Delete an Operation this long after it succeeds. Its Receipt still answers repeats."""
    retention: Duration = "35d"
    """How long a key is remembered once its Operation has ended and gone."""
    max_pending: int = Field(default=1000, ge=1, le=100_000)
    """With this many unfinished Operations, new requests get 429 and other sources wait. `GitHub`,
    `GitLab`, `Shopify` and `Slack` would lose the message, so they are refused only if this is set."""
    max_stored: Quantity = "100Mi"
    """When its Operations, Receipts and dead letters take this many bytes in etcd, the Inbox is Stalled:
    new requests get 503, and other sources wait. It has no effect with a store."""
    suspend: bool = False
    """Take no new messages while true. Operations that exist go on."""

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if bool(self.steps) == bool(self.template):
            raise ValueError(STEPS_OR_TEMPLATE[1])
        check_operation_steps(self.steps)
        return self

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.ordered and (self.order_key or self.version):
            raise ValueError("orderKey and version do not go with ordered: false")
        if self.version and self.source.http and not self.order_key:
            raise ValueError("version needs an orderKey, which says whose versions are compared")
        return self


class InboxStatus(Model):
    """Whether the Inbox can take messages. Only a schedule's changes with each one."""

    observed_generation: int = -1
    """The generation that this status describes."""
    conditions: list[Condition] = Field(default_factory=list)
    """`Ready`, `Reconciling` and `Stalled`, as kstatus reads them."""
    url: str | None = None
    """Where to send requests."""
    last_tick: str | None = None
    """The time of the last tick that the schedule has taken."""
    next_tick: str | None = None
    """The time of the tick after that. It is in the past while the Inbox is behind."""
    dead_letters: int | None = None
    """How many of its Operations are Failed. It may be a few seconds behind."""
    stored: str | None = None
    """What counts against `maxStored`, rounded down to whole MiB. Not shown with a store."""
    pending: int | None = None
    """With a store: how many of its messages are unfinished. It may be a few seconds behind."""
    store: StoreMark | None = None
    message: str | None = None
    """What the source is doing, or what is wrong and what to type next."""
