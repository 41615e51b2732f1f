"""Stack and Operation: the two kinds that run steps."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from controller.api.base import Duration, Json, JsonObject, Model, ObjectName, PositiveDuration
from controller.api.canonical import nests_deeper, size_of
from controller.api.limits import KIB, MAX_INPUT_BYTES, MAX_NESTING
from controller.api.marks import Render
from controller.api.steps import Step, Steps
from controller.api.templates import STEPS_OR_TEMPLATE, TemplateRef

DEFAULT_INTERVAL = "5m"


def check_inputs(inputs: JsonObject) -> JsonObject:
    if nests_deeper(inputs, MAX_NESTING):
        raise ValueError(f"nested more than {MAX_NESTING} levels deep")
    if (size := size_of(inputs)) > MAX_INPUT_BYTES:
        raise ValueError(f"{size} bytes is over the limit of {MAX_INPUT_BYTES // KIB} KiB")
    return inputs


def check_operation_steps(steps: list[Step]) -> None:
    for step in steps:
        if step.deletion_policy not in (None, "Retain"):
            raise ValueError(f"step {step.name}: deletionPolicy is for Stacks; an Operation has undo")


class OwnerSpec(Model):
    inputs: Annotated[JsonObject, AfterValidator(check_inputs)] = Field(default_factory=dict)
    """Plain data for `${inputs...}`. It is never evaluated."""
    steps: Steps = Field(default_factory=list)
    """The steps, run in list order."""
    template: TemplateRef | None = None
    outputs: Annotated[dict[str, Json], Render.VALUE] = Field(default_factory=dict)
    """Values to show in `status.outputs` once every step is done."""
    suspend: bool = False
    """Make no calls while true."""
    service_account_name: ObjectName = "default"
    """The ServiceAccount that `object` and `job` steps act as."""

    @model_validator(mode="after")
    def _check_steps_or_template(self) -> Self:
        if bool(self.steps) == bool(self.template):
            raise ValueError(STEPS_OR_TEMPLATE[1])
        return self


class StackSpec(OwnerSpec):
    """Steps kept converged: on every change, and every `interval`."""

    schema_rules = (
        STEPS_OR_TEMPLATE,
        (
            "!has(self.steps) || self.steps.all(s, !has(s.undo))",
            "undo is for Operations; a Stack has deletionPolicy",
        ),
    )

    interval: PositiveDuration = DEFAULT_INTERVAL
    """How often to check for drift. Jittered, and never less than a second."""

    @model_validator(mode="after")
    def _check_no_undo(self) -> Self:
        for step in self.steps:
            if step.undo:
                raise ValueError(f"step {step.name}: undo is for Operations; a Stack has deletionPolicy")
        return self


_IS_STUCK = (
    "(has(oldSelf.status) && has(oldSelf.status.phase)"
    " && oldSelf.status.phase in ['Failed', 'Invalid', 'Conflict'])"
)
_IMMUTABLE = (
    "immutable unless the Operation is Failed, Invalid or in Conflict; "
    "one with another name would run every step again"
)


class OperationSpec(OwnerSpec):
    """Steps run to an end. On failure, finished steps are undone in reverse."""

    schema_rules = (STEPS_OR_TEMPLATE,)
    object_rules = tuple(
        (
            f"{_IS_STUCK} || (has(self.spec.{field}) == has(oldSelf.spec.{field})"
            f" && (!has(self.spec.{field}) || self.spec.{field} == oldSelf.spec.{field}))",
            f"{field} {verb} {_IMMUTABLE}",
        )
        for field, verb in (("steps", "are"), ("inputs", "are"), ("template", "is"))
    )

    deadline: PositiveDuration | None = None
    """Fail, and undo, if not finished this long after creation. A call in doubt is settled first."""
    ttl_after_success: Duration | None = None
    """Delete the Operation this long after it succeeds. Its Receipt stays."""
    retention: Duration | None = None
    """Delete the Receipt once the Operation has ended and been gone for this long, and its targets have
    forgotten its keys. Default: never."""

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        check_operation_steps(self.steps)
        return self
