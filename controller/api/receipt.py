"""Receipt: the write-ahead journal of one Stack or Operation.

This is a stored format. A field may be added with a default; none may change its meaning, its default or
its name on the wire.
Format 2 is format 1 with `pages` and `archives`, and is written only by a Receipt that has either.
"""

from typing import Literal, NamedTuple

from pydantic import Field

from controller.api.base import Json, JsonObject, Moment, Stored
from controller.api.changes import PastChange, Rotation
from controller.api.names import Owner, OwnerKind
from controller.api.revision import Revision
from controller.api.status import Guard, Phase, State
from controller.api.store_mark import StoreMark
from controller.api.waits import WaitState

Purpose = Literal["once", "undo", "create", "update", "delete"]

# A call in these states may have arrived, and has no outcome yet.
OUTSTANDING = frozenset({State.STARTED, State.IN_DOUBT})
# The wire names of the fields that make `ResourceState.needs_cleanup` true.
DELETION_FIELDS = frozenset({"farewell", "draft"})


class Call(Stored):
    """Everything needed to send a call again and judge its answer, whatever has been edited since."""

    effect: str
    """Which action performs it."""
    action: JsonObject
    """The rendered action, with secrets as references."""
    service_account: str = "default"
    """The ServiceAccount for calls to Kubernetes."""
    scope: JsonObject = Field(default_factory=dict)
    """The values that the expressions which judge the answer refer to."""
    outputs: JsonObject = Field(default_factory=dict)
    """The expressions for the step's outputs."""
    secret_outputs: JsonObject | None = None
    """The Secret to write and the expressions for its keys."""
    secret_recipes: dict[str, str] = Field(default_factory=dict)
    """For each of those keys, a hash of its expression and of the values that it refers to."""
    members: list[str] = Field(default_factory=list)
    """The rows that a deletion covers."""
    secrets: list[str] = Field(default_factory=list)
    """The Secrets that a deletion which is still a template will need. Their names may be computed."""
    has_secret_answers: bool = False
    """Whether its step has `secretOutputs`, so that any answer about the thing may hold such a value."""


# In place of a recorded deletion that did not move with its Receipt to another namespace.
LEFT_BEHIND = Call(effect="left-behind", action={})


class Protection(Stored):
    """What makes a call safe to send again, as it stood at the first send."""

    guard: Guard
    """The guard to ask first."""
    window: float | None = None
    """Seconds from the first send for which the target remembers the key. Unset: for ever."""
    can_look: bool = False
    """Whether a lookup can take over when the guard runs out."""
    detail: str = ""
    """How the key is passed. If this changes, a resend would not be recognised."""
    target: str = ""
    """A hash of where the Connection points."""
    timeout: float = 30
    """Seconds that one attempt may take."""
    settle: float = 30
    """Seconds after its deadline in which an attempt could still take effect."""


class CapturedOutputs(Stored):
    """What is kept of an answer."""

    outputs: JsonObject = Field(default_factory=dict)
    """The declared outputs."""
    ref: JsonObject | None = None
    """What locates the thing that the call made."""
    secret_keys: list[str] = Field(default_factory=list)
    """The secret outputs that have been stored."""
    problem: str | None = None
    """Why something that should be here could not be computed."""


NOTHING_CAPTURED = CapturedOutputs()


class Intent(Stored):
    """What a create or update will have achieved once it is done."""

    members: list[str] = Field(default_factory=list)
    """The members that it creates."""
    fields: list[str] = Field(default_factory=list)
    """The differences that it mends."""
    write_only_hash: str | None = Field(None, alias="stamp")
    """A hash of the unreadable values that it sends."""
    next_part: int | None = None
    """The call that follows it, in a create of several."""
    change: PastChange | None = None
    """How it will stand in the record's `changes`."""


class Run(Stored):
    """One round of one call, over all its attempts."""

    state: State
    """Pending, Started, Done, Failed, InDoubt or Conflict."""
    purpose: Purpose = "once"
    """What the call is for."""
    key: str
    """The idempotency key."""
    fingerprint: str
    """A hash of what the call does."""
    revision: str = ""
    """A hash of the whole call, with the rules that judge its answer."""
    started_at: Moment
    """When the round began: `startedAt` in expressions."""
    converges: bool = False
    """Whether observing the thing again ends any doubt about the call."""
    call: Call | None = None
    intent: Intent | None = None
    protection: Protection | None = None
    attempts: int = 0
    """Attempts started."""
    attempt: str | None = None
    """The id of the latest attempt."""
    awaiting_answer: bool = False
    """Whether the latest attempt has no recorded outcome."""
    first_sent_at: Moment | None = None
    """When the first attempt started."""
    deadline: Moment | None = None
    """When the latest attempt is given up."""
    doubt_until: Moment | None = None
    """Set once an attempt's outcome is unknown: the last moment at which it could take effect."""
    vouched: str | None = None
    """The fingerprint of an attempt in doubt that a person has said did not happen."""
    refusals: int = 0
    """Refusals in a row that proved nothing, because an earlier attempt is in doubt."""
    key_is_spent: bool = False
    """The target answers every resend with one error, which does not say what became of the call."""
    retry_at: Moment | None = None
    """No attempt starts before this, unless the circumstances change."""
    connection_hash: str = Field("", alias="circumstances")
    """A hash of the versions of the Connection and Secrets that the latest attempt used."""
    handle: JsonObject | None = None
    """Where to look for the result of a call that the target accepted."""
    poll_until: Moment | None = None
    """When an accepted call that has no result becomes InDoubt."""
    ended_at: Moment | None = None
    """When the run became Done or Failed."""
    resolved: bool = False
    """Whether a person decided how it ended."""
    # A plain default would be deep-copied.
    captured: CapturedOutputs = Field(default_factory=lambda: NOTHING_CAPTURED, alias="kept")
    message: str | None = None
    """The latest thing that went wrong."""

    @property
    def outstanding(self) -> bool:
        return self.state in OUTSTANDING


class ResourceState(Stored):
    """What an `ensure` step looks after."""

    identity: str
    """A hash of the fields that name it."""
    aliases: list[str] = Field(default_factory=list)
    """Hashes of other fields, any of which shows that it is the same thing."""
    addresses: list[str] = Field(default_factory=list)
    """Hashes by which another Stack would name it, whatever its Connection."""
    login: str = ""
    """A hash of the step's own headers, which may choose an account."""
    claimed_at: Moment | None = None
    """When the step last took up members that no other Stack held."""
    is_own: bool = False
    """Whether it is known to be another thing than those that other Stacks hold at its address."""
    is_released: bool = False
    """Whether no step names it any more, so that another Stack may take it up."""
    is_untouched: bool = False
    """Whether it was adopted unasked and has not been written to since."""
    create_location: str = Field("", alias="birthplace")
    """A hash of where a thing whose id the target chooses is created."""
    started_at: Moment
    """When its round began: `startedAt` in expressions."""
    connection: str | None = None
    """The Connection that reaches it."""
    target: str = ""
    """A hash of where that Connection pointed."""
    ref: JsonObject | None = None
    """What the target told us that locates it, such as its id."""
    made: list[str] = Field(default_factory=list)
    """The members that this Receipt created: row keys, or one empty string for a single thing."""
    found: list[str] = Field(default_factory=list)
    """The members that were already there."""
    seen: bool = False
    """Whether it was ever read back."""
    missing_since: Moment | None = None
    """When it was first found missing."""
    differs_since: Moment | None = None
    """When it was first found still different after an update."""
    stray_until: Moment | None = None
    """The last moment at which an unanswered write to it could land."""
    early_outputs: JsonObject = Field(default_factory=dict)
    """The step's outputs as last computable, for an undo that comes before the thing is ready."""
    next_part: int | None = None
    """While a create of several calls is unfinished: the index of the call to make."""
    applied: str | None = None
    """The fingerprint of the declaration that it last matched or was sent."""
    matched: bool = False
    """Whether it has been seen to match that declaration."""
    write_only_hash: str | None = Field(None, alias="stamp")
    """A hash of the unreadable values last sent."""
    tried: list[str] = Field(default_factory=list)
    """The fields that an update was sent for and that have not been seen to match since."""
    may_be_overtaken: bool = False
    """Whether an earlier, unanswered write could still have landed after that update."""
    problem: str | None = None
    """What could not be kept from the answer to its create."""
    policy: str = "Retain"
    """Its deletion policy."""
    replacement: Literal["Begun", "Done"] | None = None
    """How far `replacePer` has got with its successor. Once that is done, it is deleted under any policy."""
    secrets_hash: str = ""
    """A keyed hash of the secrets that its step sent when it last matched, to tell a rotation from drift."""
    rules_hash: str = ""
    """A hash of the rules by which it was compared then, to tell an edit of those from drift."""
    delete_call: Call | None = Field(None, alias="farewell")
    delete_template: Call | None = Field(None, alias="draft")

    def is_named_by(self, identity: str, aliases: list[str]) -> bool:
        return identity == self.identity or any(alias in self.aliases for alias in aliases)

    @property
    def members(self) -> list[str]:
        return self.made + self.found

    @property
    def id(self) -> Json:
        return (self.ref or {}).get("id")

    @property
    def needs_cleanup(self) -> bool:
        """Whether its deletion is recorded: as a call, or as a template of one that still lacks the id."""
        return self.delete_call is not None or self.delete_template is not None


class Creation(Stored):
    """Hashes of what an `ensure` step sends and cannot compare, to notice an edit of it."""

    fields: str = ""
    """Of each value that only a create applies, joined."""
    secrets: dict[str, str] = Field(default_factory=dict)
    """Of each secret among those, by `name/key`, after one of the Secret's uid that it is keyed with."""
    owner: str = ""
    """Of the owner's uid, if there are such secrets. A restore changes it along with theirs."""
    upkeep: str = ""
    """Of what an update sends besides the fields that are compared."""
    replaced: str = ""
    """Of the path of each field that a PUT declares, joined."""


class StepId(NamedTuple):
    """Which record a step, item and `per` value share."""

    step: str
    item: str | None = None
    per: str | None = None


class Record(Stored):
    """All that is known of one step, for one item and one `per` value."""

    step: str
    """The step's name."""
    item: str | None = None
    """The item's key."""
    per: str | None = None
    """The value of `per` as JSON, or a hash of a long one. For an `ensure` step: `ensure`, or `retired:`
    and an id once the step has come to name another thing. For the other verbs: `read` or `wait`."""
    action: str = ""
    """Such as `once.http`."""
    position: int = 0
    """The step's place in the list, for deleting in reverse."""
    round: int = 0
    """Part of the key. A step that starts over gets the next round."""
    is_wanted: bool = False
    """Whether a person has asked for this value of `per` to be sent, even once the step has another."""
    is_pinned: bool = False
    """Whether an `ensure` step was done when its Operation was edited, and so must keep to its thing."""
    is_own_step: bool = False
    """Whether a person has said that this is not a renamed step, though it does what one did."""
    run: Run | None = None
    """The step's own call."""
    undo: Run | None = None
    """The call that undoes or deletes it."""
    undo_round: int = 0
    """Part of the undo's key."""
    undo_waived: bool = False
    """Whether a person chose to leave the step as it is after its undo failed."""
    thing: ResourceState | None = None
    creation: Creation | None = None
    rotation: Rotation | None = None
    changes: list[PastChange] = Field(default_factory=list)
    """The last changes that an `ensure` step made, the newest last."""
    read: str = ""
    """A hash of what an Operation's `read` step asked for, and kept."""
    wait: WaitState | None = None
    outputs: JsonObject | None = None
    """The outputs of an `ensure` step when it last matched, or those of a `read` or `wait`."""
    incarnation: int = 0
    """How many things an `ensure` step had before its current one."""
    is_moving: bool = False
    """Whether an `ensure` step names another thing and has yet to see it. Only making it is a new
    incarnation."""
    stray_seconds: float = 0
    """How long after its start an unanswered attempt could still land, if there ever was one."""
    remakes: int = 0
    """The Receipt's `remakes` when a `once` step ran, or when an `ensure` step last made its thing anew."""

    @property
    def step_id(self) -> StepId:
        return StepId(self.step, self.item, self.per)


class OwnerName(Stored):
    """The Stack or Operation that this is the journal of."""

    kind: OwnerKind
    """Its kind."""
    name: str
    """Its name."""
    namespace: str | None = None
    """Its namespace, if it uses a Template of this one."""

    @classmethod
    def of(cls, owner: Owner) -> "OwnerName":
        return cls(kind=owner.kind, name=owner.name, namespace=owner.namespace if owner.lender else None)


class Failure(Stored):
    """Why an Operation is being undone."""

    step: str
    """The step that failed."""
    item: str | None = None
    """The item that failed."""
    message: str
    """Its error."""


class End(Stored):
    """How an Operation ended. A re-created Operation replays this."""

    phase: Phase
    """Succeeded or Failed."""
    at: Moment
    """When."""
    outputs: dict[str, Json] = Field(default_factory=dict)
    """The Operation's outputs."""
    has_effects: bool = False
    """Whether a Failed Operation left a step done and not undone."""


class Page(Stored):
    """A Receipt that holds some of this one's records, and never changes."""

    name: str
    """Its name."""
    size: int
    """The bytes of its records."""


class Archive(Stored):
    """Finished records of values of `per` that a step has moved on from, read only if it goes back."""

    step: str
    """The step's name now."""
    page: str
    """The Receipt that holds them."""
    values: list[str]
    """The values of `per`."""
    is_renamed: bool = False
    """Whether they have gone to the step's new name, so that a new step of this one needs other keys."""


class ReceiptSpec(Stored):
    """The journal of one Stack or Operation. Only the operator writes it, and it outlives its owner."""

    format: Literal[1, 2, 3]
    """The version of this layout."""
    owner: OwnerName
    store: StoreMark | None = None
    started_at: Moment
    """When the owner was first created."""
    retried_at: Moment | None = None
    """When a failed Operation was last started again. Its `deadline` then counts from here."""
    is_editable: bool = False
    """Whether an Operation has stalled on something that an edit may mend."""
    inputs_hash: str = ""
    """A hash of the owner's `inputs`."""
    steps_hash: str = ""
    """A hash of the owner's `steps`."""
    template: Revision | None = None
    kept_in: str | None = None
    """If set, this holds nothing, and the owner's Receipt is in that namespace, with its Template."""
    delivery: str | None = None
    """What an Inbox needs to recognise a repeat."""
    place: str | None = None
    """The lane and version of a message that has one, so that no older message runs after it."""
    superseded_by: str | None = None
    """The higher version that had already run, if the steps were skipped for that."""
    retention: str | None = None
    """How long to keep this once its owner has ended and gone."""
    gone_at: Moment | None = None
    """When the owner was first found to be gone. `retention` counts from here."""
    keys_expire_at: Moment | None = None
    """When the targets will have forgotten the keys that were sent. The Receipt is kept until then."""
    secrets: dict[str, list[str]] = Field(default_factory=dict)
    """Each Secret key that the owner uses or wrote, as `name/key`, or `lent:name/key` for that of a lent
    Connection. With it are the lengths and keyed hashes of the values that it has had, so that they are
    hidden when a target quotes them."""
    needs: list[str] = Field(default_factory=list)
    """What its recorded deletions need besides their Connections, as `Kind/name`, followed by `/namespace`
    for what is lent. Each is held."""
    first_round: int = 0
    """The round that new steps start with. `fixpoint forget` raises it."""
    remakes: int = 0
    """How many times an `ensure` step has made its thing anew."""
    failure: Failure | None = None
    end: End | None = None
    is_page: bool = False
    """Whether this only holds records for the owner's Receipt, which names it in `pages` or `archives`."""
    pages: list[Page] = Field(default_factory=list)
    """Where older records are. A record in a later page, or in `records`, replaces one in an earlier page."""
    archives: list[Archive] = Field(default_factory=list)
    """Where the records of earlier values of `per` are."""
    records: list[Record] = Field(default_factory=list)
    """One entry for each step, item and `per` value. `fixpoint describe` shows them."""
