"""The two shapes an action can have, and what it is given.

A *sealed* model is a rendered one whose secrets are still references; it is safe to store. A
*revealed* model has their values. Methods that talk to a target get revealed models, and methods that
only describe a call get sealed ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from controller.api.base import Json, JsonObject, Model
from controller.api.common import SecretOutputs
from controller.api.dependencies import Dependency
from controller.api.names import Owner
from controller.api.receipt import CapturedOutputs, Protection
from controller.api.requests import Verdict
from controller.api.status import Phase
from controller.cluster.client import Cluster
from controller.connections.live import LiveConnection
from controller.engine.outcomes import Absent, Finding, Outcome, Unavailable
from controller.expressions.judge import Judge
from controller.expressions.redaction import Redactor
from controller.expressions.sealed import display, effect_fields

M = TypeVar("M", bound=Model)

# The one member of a thing that has no parts.
WHOLE = ""


@dataclass(frozen=True, slots=True)
class Context:
    """What an action may use for one step. The Connection's limits are already being held."""

    owner: Owner
    service_account: str
    cluster: Cluster
    connection: LiveConnection | None  # the one that the model's `connection` field names
    judge: Judge  # evaluates `Render.ANSWER` fields
    redactor: Redactor  # add any credential obtained on the way; redact before cutting a message short
    watch: Callable[[Dependency], None]  # run the owner again when this object changes
    retention: float | None  # seconds that the Receipt is kept after the end; None is for ever
    has_secret_answers: bool = False  # they may hold a value that no redactor knows yet, so none is quoted

    @property
    def required_connection(self) -> LiveConnection:
        assert self.connection is not None, "this action names no Connection"
        return self.connection


@dataclass(frozen=True, slots=True)
class Attempt:
    key: str
    fingerprint: str
    started_at: float  # of the round, so the same on every resend
    deadline: float  # the caller cancels the action at this time, and records Unknown
    in_doubt: bool  # an earlier attempt with this key may have had its effect
    members: Sequence[str]  # which members a deletion covers
    # Computes the outputs and stores the secret ones, for an action that must do so before it commits.
    capture: Callable[[JsonObject], Awaitable[CapturedOutputs]]
    is_vouched_for: bool = False  # a person has said that the earlier attempts with this key did nothing


class Effect(ABC, Generic[M]):
    """Something that happens. An exception that escapes `send` counts as Unknown."""

    model: type[M]
    # The Connection types that `connection` may name. Empty if the model has no such field.
    connection_types: ClassVar[tuple[str, ...]] = ()
    writes_secrets: ClassVar[bool] = False  # by itself, so later steps must read them anew

    def check(self, call: M) -> None:
        """Raise Invalid for what is wrong with a sealed call, before the owner makes any call.

        Strings may still hold holes for unknown values, and a `Render.VALUE` field may be one.
        """

    def check_with(self, template: M, connection: JsonObject) -> None:
        """As `check`, for what does not go with the spec of its Connection. Neither is rendered."""

    def shown(self, call: M, context: Context) -> Json:
        """A sealed call, as `plan` prints it."""
        return display(effect_fields(call))

    @abstractmethod
    def guard(self, call: M, context: Context) -> Protection:
        """Give `guard`, `window`, `can_look` and `detail`, or raise Invalid. No I/O."""

    @abstractmethod
    async def send(self, call: M, attempt: Attempt, context: Context) -> Outcome: ...

    async def find(self, call: M, attempt: Attempt, context: Context) -> Finding:
        """Look for the effect without causing it: for `can_look`, and to check a ledger row."""
        raise NotImplementedError

    async def poll(self, call: M, handle: JsonObject, attempt: Attempt, context: Context) -> Outcome:
        """Ask after an Accepted call, whose handle is in the Receipt by now. Accepted means still going."""
        raise NotImplementedError

    async def tidy(self, call: M, handle: JsonObject, context: Context) -> None:
        """Clean up after an Accepted call whose end is recorded. Best effort: a crash skips it."""


@dataclass(frozen=True, slots=True)
class Difference:
    field: str
    declared: Json = None
    observed: Json = None


@dataclass(frozen=True, slots=True)
class Obstacle:
    """What an observation found that only a person can clear, such as a write that was cut off."""

    phase: Phase  # InDoubt, Conflict or Invalid
    message: str
    choices: Mapping[Verdict, str] = field(default_factory=dict)  # what each `resolve` would mean
    # Whether `ref` shows that it was reported before. If not, a verdict is about something else.
    is_known: bool = False


@dataclass(frozen=True, slots=True)
class Present:
    answer: JsonObject = field(repr=False)  # `result` and `response`, for the outputs
    ref: JsonObject | None = None  # stored, so it holds no secret and stays the same while nothing changes
    diff: Sequence[Difference] = ()
    missing: Sequence[str] = ()  # declared members that are not there, while others are
    not_ready: str | None = None  # why `readyWhen` does not hold
    hints: JsonObject = field(default_factory=dict)  # for `update`, such as an ETag
    # `diff` is work that has come from outside the spec. It is no drift, and an update may do only a part.
    is_backlog: bool = False
    obstacle: Obstacle | None = None
    fixes: Mapping[str, str] = field(default_factory=dict)  # by field: what to do if no update mends it


@dataclass(frozen=True, slots=True)
class StepView:
    """What the step knows that an update may need, and that no observation shows."""

    declared: Model | None = None  # the spec with `id` unknown
    has_unsent: bool = False  # something that cannot be compared has changed


UNTRACKED = StepView()


Observation = Absent | Present | Unavailable


@dataclass(frozen=True, slots=True)
class Change:
    """A call that a Resource wants made."""

    effect: str  # a key of some action module's EFFECTS
    call: Model  # sealed: pass any text that came from a target through `seal`
    # True: observing again ends any doubt. False: it goes through the whole `once` protocol.
    converges: bool = True
    secret_outputs: SecretOutputs | None = None
    leaves: Sequence[str] = ()  # fields of the diff that are for the next update to mend
    accumulates: bool = False  # two that were decided on one observation would do the work twice
    # What an update would destroy of a thing that someone else made:
    overwrites_secret: bool = False
    drops: Sequence[str] = ()  # fields that are not declared
    harm: str | None = None  # any other loss, in words that follow "the update would"


@dataclass(frozen=True, slots=True)
class Uncompared:
    """Sealed parts of a spec whose edits no observation would reveal."""

    only_at_creation: Sequence[Json] = ()
    updatable: Sequence[Json] = ()  # those that an update sends too, or may stand for
    upkeep: Json = None  # what shapes an update, so that editing it calls for one
    replaced: Sequence[str] = ()  # fields that an update clears once they are no longer declared


@dataclass(frozen=True, slots=True)
class Description(Generic[M]):
    """What a sealed spec says of its thing. The values are hashed and stored, so none may change its form."""

    spec: M  # in one spelling, whether or not it repeats what its owner or Connection says
    identity: Json  # the fields that name the thing, without the Connection
    # Where `identity` is a guess: other values, any of which proves it the same thing.
    aliases: Sequence[Json] = ()
    # Where it is, such that Connections which differ in how they get there give the same.
    addresses: Sequence[Json] = ()
    login: Json = None  # the step's own values that may choose an account, as credentials do
    members: Sequence[str] = (WHOLE,)  # the parts that are created, adopted and deleted one by one
    # Whether only `ref["id"]`, which the target chooses, tells apart things of one identity. If so:
    has_chosen_id: bool = False
    natural_key: Model | None = None  # finds the thing while its id is not known
    create_location: Json = None  # while this stays, a new identity may be a slip
    # What cannot be read back. It is sent on adoption, and when it or one of its Secrets changes.
    write_only: Json = None
    uncompared: Uncompared = Uncompared()  # it is frozen
    shown_once: SecretOutputs | None = None  # what `create` stores in a Secret
    kept_secret: SecretOutputs | None = None  # keys that the resource itself keeps in a Secret


class Resource(ABC, Generic[M]):
    """Something that is kept true. An exception that escapes `observe` counts as Unavailable."""

    connection_types: ClassVar[tuple[str, ...]] = ()
    # Whether making it anew loses what later steps put into it. If so, absence is confirmed twice,
    # and later `once` steps count as changed.
    holds_state: ClassVar[bool] = False
    # Whether a thing that has vanished may be made again without a person's say.
    remakes_unasked: ClassVar[bool] = True
    default_deletion_policy: ClassVar[str] = "Retain"

    def check(self, spec: M, deletes: bool) -> None:
        """As `Effect.check`. `deletes` says that the step's policy will need `delete`."""

    def check_with(self, template: M, connection: JsonObject) -> None:
        """As `Effect.check_with`."""

    @abstractmethod
    def describe(self, spec: M, owner: Owner, connection: LiveConnection | None) -> Description[M]:
        """For a spec that has passed `check`. No I/O."""

    @abstractmethod
    async def observe(self, spec: M, ref: JsonObject | None, context: Context) -> Observation:
        """Only reads. `id` is `ref["id"]`; when a Present brings another, the step is observed again."""

    @abstractmethod
    def create(self, spec: M, connection: LiveConnection | None) -> Sequence[Change]:
        """The calls that make it, each recorded before the next starts."""

    @abstractmethod
    def update(self, spec: M, present: Present, step: StepView = UNTRACKED) -> Change | None:
        """Mend `present.diff` and `present.missing`, and send what is write-only. None if it cannot."""

    def resolve(self, spec: M, present: Present, verdict: Verdict) -> Change:
        """Clear `present.obstacle` in the way that a person has chosen."""
        raise NotImplementedError

    @abstractmethod
    def delete(self, spec: M, ref: JsonObject | None) -> Change:
        """Recorded long before it is sent. Sending it when the thing is already gone must be Done."""
