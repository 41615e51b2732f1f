"""`ensure.password`: a random value in a Secret, made once or once for each value of `per`.

The values of `per` that a key has had are noted on the Secret, in the write that stores the new password. So
neither a crash nor a lost Receipt rotates it twice.
"""

import asyncio
import secrets
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

from controller.actions.protocol import (
    UNTRACKED,
    Attempt,
    Change,
    Context,
    Description,
    Difference,
    Effect,
    Observation,
    Present,
    Resource,
    StepView,
)
from controller.api.base import JsonObject
from controller.api.changes import MOST_REMEMBERED, short_hash
from controller.api.common import SecretOutputs
from controller.api.dependencies import Named
from controller.api.kube import PasswordResource
from controller.api.names import Owner
from controller.api.problems import Invalid
from controller.api.receipt import Protection
from controller.api.secret import Secret, check_name, check_secret_key
from controller.api.status import Guard
from controller.cluster.client import Cluster, ClusterError, Rejected
from controller.cluster.secrets import read_secret, remove_keys, write_secret
from controller.connections.live import LiveConnection
from controller.engine.outcomes import Absent, Done, NotYet, Outcome, Refused, Unavailable, Unknown
from controller.expressions.sealed import has_unknown, secret_refs

# The items of a forEach may share a Secret. Side by side, all but one of their writes would conflict.
_turns: WeakValueDictionary[tuple[Cluster, str, str], asyncio.Lock] = WeakValueDictionary()


def _answer(spec: PasswordResource) -> JsonObject:
    return {"result": {"secret": spec.secret, "key": spec.key}}


async def _read(spec: PasswordResource, context: Context) -> Secret | None:
    return await read_secret(context.cluster, context.owner.namespace, spec.secret)


def _values_seen(spec: PasswordResource, current: Secret | None) -> list[str]:
    return current.sources.get(spec.key, "").split() if current else []


def _is_new_value(spec: PasswordResource, current: Secret | None) -> bool:
    return spec.per is not None and short_hash(spec.per) not in _values_seen(spec, current)


def _failure(spec: PasswordResource, error: ClusterError) -> Outcome:
    message = f"cannot write Secret {spec.secret}: {error}"
    if not isinstance(error, Rejected) or error.status >= 500:
        return Unknown(message)
    if error.status == 422:
        return Refused(message)
    return NotYet(message, retry_after=0 if error.status == 409 else None)


class _SecretWrite(Effect[PasswordResource]):
    model = PasswordResource

    def guard(self, call: PasswordResource, context: Context) -> Protection:
        return Protection(guard=Guard.METHOD)

    async def send(self, call: PasswordResource, attempt: Attempt, context: Context) -> Outcome:
        async with _turns.setdefault((context.cluster, context.owner.namespace, call.secret), asyncio.Lock()):
            return await self.write(call, context)

    @abstractmethod
    async def write(self, call: PasswordResource, context: Context) -> Outcome: ...


class Generate(_SecretWrite):
    async def write(self, call: PasswordResource, context: Context) -> Outcome:
        alphabet = sorted(set(call.alphabet))
        password = "".join(secrets.choice(alphabet) for _ in range(call.length))
        context.redactor.add(password)
        try:
            current = await _read(call, context)
            seen = _values_seen(call, current)
            if _is_new_value(call, current):
                seen = [*seen, short_hash(call.per)][-MOST_REMEMBERED:]
            elif current and current.data.get(call.key):
                return NotYet(f"Secret {call.secret} got its {call.key} meanwhile", retry_after=0)
            values, sources = {call.key: password}, {call.key: " ".join(seen)} if seen else None
            await write_secret(context.cluster, context.owner, call.secret, values, current, sources)
        except Invalid as error:
            return Refused(error.reason)
        except ClusterError as error:
            return _failure(call, error)
        return Done(_answer(call))


class Remove(_SecretWrite):
    async def write(self, call: PasswordResource, context: Context) -> Outcome:
        try:
            if current := await _read(call, context):
                await remove_keys(context.cluster, context.owner, current, [call.key])
        except ClusterError as error:
            return _failure(call, error)
        return Done()


class Password(Resource[PasswordResource]):
    remakes_unasked = False

    def check(self, spec: PasswordResource, deletes: bool) -> None:
        if not has_unknown(spec.secret):
            check_name("Secret", spec.secret)
        if not has_unknown(spec.key):
            check_secret_key(spec.key)
        if secret_refs(spec.per):
            raise Invalid("cannot hold secret(); use an input or a date", ("per",))

    def describe(
        self, spec: PasswordResource, owner: Owner, connection: LiveConnection | None
    ) -> Description[PasswordResource]:
        shown_once = SecretOutputs(name=spec.secret, data={spec.key: ""})
        return Description(spec, [spec.secret, spec.key], shown_once=shown_once)

    async def observe(self, spec: PasswordResource, ref: JsonObject | None, context: Context) -> Observation:
        context.watch(Named("Secret", spec.secret))
        current = await _read(spec, context)
        if current is None:
            return Absent()
        has_value = bool(current.data.get(spec.key))
        if has_value and not _is_new_value(spec, current):
            return Present(_answer(spec))
        try:
            current.check_made_for(context.owner)
        except Invalid as error:
            need = f"per asks for a new {spec.key}" if has_value else f"there is no value for {spec.key}"
            return Unavailable(f"{need}, and {error.reason}", stalled=True)
        if not has_value:
            return Absent()
        hints = {"is_generated": bool(_values_seen(spec, current))}
        return Present(_answer(spec), diff=[Difference("per", spec.per, "(an earlier value)")], hints=hints)

    def create(self, spec: PasswordResource, connection: LiveConnection | None) -> Sequence[Change]:
        return [Change("password.generate", spec)]

    def update(self, spec: PasswordResource, present: Present, step: StepView = UNTRACKED) -> Change | None:
        if not present.diff:
            return None
        return Change("password.generate", spec, overwrites_secret=not present.hints["is_generated"])

    def delete(self, spec: PasswordResource, ref: JsonObject | None) -> Change:
        return Change("password.remove", PasswordResource(secret=spec.secret, key=spec.key))


EFFECTS: dict[str, Effect[Any]] = {"password.generate": Generate(), "password.remove": Remove()}
RESOURCE = Password()
