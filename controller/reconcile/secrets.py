"""Reads the Secrets and Connections that a pass needs, and hides their values in all that it stores or shows.

It hides every secret that its owner uses or wrote, whichever pass read it. The Receipt lists them, each with
marks of the values that it has had. A target may quote a value that has since been replaced, and by then the
mark, or this process's memory, is all that knows it.
"""

import asyncio
import hmac
import re
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from copy import copy
from typing import NamedTuple, TypeVar

from controller.api.base import Json, JsonObject, Model
from controller.api.canonical import digest
from controller.api.connection import ConnectionSpec
from controller.api.dependencies import Dependency, Named
from controller.api.names import Owner
from controller.api.problems import Invalid, Waiting
from controller.api.secret import Secret, check_name, is_name
from controller.connections.live import LiveConnection
from controller.engine.journal import Journal
from controller.expressions.holes import SecretRef
from controller.expressions.redaction import Redactor, mark_of
from controller.expressions.sealed import encodings_in, reveal, secret_refs
from controller.expressions.secret_text import SHORTEST_ANYWHERE, credentials_in
from controller.ports import Connection
from controller.program.connections import SealedConnection, seal_connection
from controller.program.memo import Memo
from controller.reconcile.reports import outputs_of
from controller.reconcile.services import Services
from controller.state.recent_secrets import MOST_VALUES, RecentValues

_MOST_MARKS_OF_A_VALUE = 4
_MARKS_BYTES = 200
_LONGEST_MESSAGE = 1000
_LENT = "lent:"
_CREDENTIAL_FIELD = re.compile(r"authorization|cookie|passw|secret|token$|key$", re.IGNORECASE)


class _RevealedConnection(NamedTuple):
    spec: ConnectionSpec
    encodings: list[str]
    keyed_hash: str


_marks: Memo[list[str]] = Memo()
_revealed: Memo[_RevealedConnection] = Memo()


def _marks_of(value: str, uid: str) -> list[str]:
    if (marks := _marks.get(text := f"{uid}/{value}")) is None:
        parts = sorted(part for part in credentials_in(value) if len(part) >= SHORTEST_ANYWHERE)
        marks = [mark_of(part, uid) for part in sorted(parts, key=len)[:_MOST_MARKS_OF_A_VALUE]]
        _marks.put(text, marks, _MARKS_BYTES)
    return marks


def _keyed_anew(marks: list[str], values: set[tuple[str, str]], uid: str) -> list[str]:
    """A Secret that is deleted and made again takes the key of its marks with it."""
    renewed = {
        old: new
        for value, old_uid in values
        for old, new in zip(_marks_of(value, old_uid), _marks_of(value, uid), strict=True)
    }
    return [renewed.get(mark, mark) for mark in marks]


class _Public:
    """What those who can read the owner and its Receipt can see already."""

    def __init__(self, journal: Journal, spec: JsonObject) -> None:
        self._journal = journal
        self._spec = spec
        self._text = ""

    def text(self) -> str:
        if not self._text:
            stored = [(outputs_of(record), record.thing and record.thing.id) for record in self._journal]
            self._text = str([self._journal.owner, self._spec, stored])
        return self._text


class Secrecy:
    def __init__(self, journal: Journal, recent: RecentValues, spec: JsonObject) -> None:
        self._journal = journal
        self._recent = recent
        public = _Public(journal, spec)
        self.redactor = Redactor(public.text, is_probed=journal.owner.lender is not None)
        self.lent = Redactor(public.text, is_probed=True)  # knows only the lender's secrets
        self._hidden: set[tuple[SecretRef, str | None]] = set()
        self._namespace, self._is_lent = journal.owner.namespace, False

    def of_lender(self) -> "Secrecy":
        """For the Secrets of lent Connections. It hides them in the same texts."""
        lent = copy(self)
        lent._namespace, lent._is_lent, lent._hidden = self._journal.owner.home, True, set()
        lent.redactor = self.redactor.also_telling(self.lent)
        return lent

    def _name_of(self, ref: SecretRef) -> str:
        return f"{_LENT * self._is_lent}{ref.name}/{ref.key}"

    def clean(self, message: str) -> str:
        """Text from a target, made fit to store and show."""
        text = " ".join(self.redactor.redact(message).split()).encode(errors="replace").decode()
        return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "..."

    @property
    def recorded(self) -> set[SecretRef]:
        names = (name for name in self._journal.header.secrets if name.startswith(_LENT) == self._is_lent)
        return {SecretRef(*name.removeprefix(_LENT).split("/", 1)) for name in names}

    def uids_of(self, ref: SecretRef) -> set[str]:
        """Of the Secrets of this name that this process has read."""
        return {uid for _, uid in self._recent.of(self._namespace, ref)}

    def hide_used(self, ref: SecretRef, secret: Secret | None) -> None:
        """Of what the owner wrote itself, the step that wrote it knows best: a client id is no secret."""
        is_ours = secret is not None and not self._is_lent and secret.is_made_for(self._journal.owner)
        if not is_ours or self._name_of(ref) in self._journal.header.secrets:
            self.hide(ref, secret)

    def hide(self, ref: SecretRef, secret: Secret | None) -> None:
        """In this pass and in every later one."""
        if (seen := (ref, secret.version if secret else None)) in self._hidden:
            return
        self._hidden.add(seen)
        namespace, current = self._namespace, []
        values = set(self._recent.of(namespace, ref))
        if secret and ref.key in secret.data:
            value = secret.data[ref.key].decode(errors="replace")
            values.add((value, secret.uid))
            current = _marks_of(value, secret.uid)
            self._recent.add(namespace, ref, value, secret.uid)
        for value, _ in values:
            self.redactor.add(value)
        marks = recorded = self._journal.header.secrets.get(self._name_of(ref), [])
        if replaced := set(recorded).difference(current):
            for mark in replaced.difference(*(_marks_of(*each) for each in values)):
                self.redactor.add_forgotten(mark, secret.uid if secret else "")
            marks = _keyed_anew(recorded, values, secret.uid) if secret else recorded
        marks = list(dict.fromkeys([*marks, *current]))[-MOST_VALUES * _MOST_MARKS_OF_A_VALUE :]
        if marks != recorded:
            self._journal.amend(secrets=self._journal.header.secrets | {self._name_of(ref): marks})


def _credentials_spelled_out(value: Json, field: str = "") -> Iterator[str]:
    """In a Connection. Its own namespace can read them there, but one that borrows it must not."""
    if isinstance(value, dict):
        for name, member in value.items():
            if name != "idempotency":
                yield from _credentials_spelled_out(member, name)
    elif isinstance(value, list):
        for member in value:
            yield from _credentials_spelled_out(member, field)
    elif isinstance(value, str):
        yield from [value] if _CREDENTIAL_FIELD.search(field) else credentials_in(value) - {value.strip()}


M = TypeVar("M", bound=Model)
T = TypeVar("T")
_Held = Mapping[SecretRef, Secret]  # sorted


def _keyed_hash(sealed: Json, held: _Held) -> str:
    """Each secret is hashed with its Secret's uid as the key, so a reader of the hash cannot test guesses."""
    marks = [hmac.digest(secret.uid.encode(), secret.data[ref.key], "sha256") for ref, secret in held.items()]
    return digest([sealed, [mark.hex() for mark in marks]])


class SecretResolver:
    """The Connections and Secrets of one namespace, each read at most once."""

    def __init__(
        self,
        services: Services,
        namespace: str,
        note: Callable[[Dependency], None] = lambda dependency: None,
        not_before: float | None = None,
        secrecy: Secrecy | None = None,
    ) -> None:
        """With `not_before`, it may use reads made for other passes that began after that time."""
        self.redactor = secrecy.redactor if secrecy else Redactor()
        self._secrecy = secrecy
        self._services = services
        self._namespace = namespace
        self._note = note
        self._not_before = not_before
        self._secrets: dict[str, Secret | None] = {}
        self._connections: dict[str, Connection | None] = {}
        self._live_connections: dict[str, tuple[LiveConnection, str]] = {}
        self._reading = asyncio.Lock()

    @property
    def redactor_of_connections(self) -> Redactor:
        """For the credentials that an action obtains with one, such as an access token."""
        return self.redactor

    @staticmethod
    def for_owner(
        services: Services,
        owner: Owner,
        note: Callable[[Dependency], None],
        not_before: float | None,
        secrecy: Secrecy,
    ) -> "SecretResolver":
        if (lender := owner.lender) is None:
            return SecretResolver(services, owner.namespace, note, not_before, secrecy)

        def note_lent(named: Dependency) -> None:
            assert isinstance(named, Named)
            note(named._replace(namespace=lender))

        borrower = _Borrower(services, owner.namespace, note, not_before, secrecy)
        borrower.lender = SecretResolver(services, lender, note_lent, not_before, secrecy.of_lender())
        return borrower

    def forget_reads(self) -> None:
        """For when this pass may itself have changed a Secret or a Connection."""
        self._not_before = None
        self._secrets.clear()
        self._connections.clear()
        self._live_connections.clear()

    async def secret(self, name: str) -> Secret | None:
        if name in self._secrets:
            return self._secrets[name]
        return await self._read_once(Named("Secret", name), self._secrets, self._services.secrets.read)

    async def connection(self, name: str) -> Connection | None:
        if name in self._connections:
            return self._connections[name]
        read = self._services.connections.read
        return await self._read_once(Named("Connection", name), self._connections, read)

    async def _read_once(
        self, named: Named, known: dict[str, T], read: Callable[[str, str, float | None], Awaitable[T]]
    ) -> T:
        async with self._reading:
            if named.name not in known:
                check_name(named.kind, named.name)
                self._note(named)
                known[named.name] = await read(self._namespace, named.name, self._not_before)
            return known[named.name]

    async def may_lack_hold(self, named: Named) -> bool:
        if named.kind == "ServiceAccount":
            return True
        found = await (self.secret(named.name) if named.kind == "Secret" else self.connection(named.name))
        return found is not None and not found.is_held

    async def secrets_of(self, connections: Iterable[str]) -> set[SecretRef]:
        """What is missing or wrong is left for the step that needs it to report."""
        refs: set[SecretRef] = set()
        for name in sorted(connections):
            if connection := await self.connection(name):
                with suppress(Invalid):
                    refs |= (await seal_connection(connection.spec, self._services.templates)).secrets
        return refs

    async def reveal(self, sealed: M, refs: Set[SecretRef] | None = None) -> M:
        """`refs` are its secrets, if the caller has them at hand."""
        values = self._hidden_values(await self._holding_all(secret_refs(sealed) if refs is None else refs))
        for encoded in encodings_in(sealed, values) if values else ():
            self.redactor.add(encoded)
        return reveal(sealed, values)

    async def _holding_all(self, refs: Set[SecretRef]) -> _Held:
        return {ref: await self.holding(ref) for ref in sorted(refs)}

    def _hidden_values(self, held: _Held) -> dict[SecretRef, str]:
        values = {ref: secret.text(ref.key) for ref, secret in held.items()}
        for ref, value in values.items():
            self.redactor.add(value)
            if self._secrecy:
                self._secrecy.hide_used(ref, held[ref])
        return values

    async def hide_all(self, refs: Set[SecretRef], connections: Iterable[str]) -> None:
        recorded = self._secrecy.recorded if self._secrecy else ()
        for ref in sorted({*refs, *recorded, *await self.secrets_of(connections)}):
            if self._secrecy and is_name(ref.name):
                self._secrecy.hide_used(ref, await self.secret(ref.name))

    async def holding(self, ref: SecretRef) -> Secret:
        secret = await self.secret(ref.name)
        if secret is None:
            raise Waiting(f"waiting for Secret {ref.name} in namespace {self._namespace}")
        if ref.key not in secret.data:
            raise Waiting(f"waiting for key {ref.key} in Secret {ref.name}")
        return secret

    async def keyed_hash(self, sealed: Json, refs: Set[SecretRef] | None = None) -> str:
        """A hash that changes when the value or a secret in it does."""
        return _keyed_hash(sealed, await self._holding_all(secret_refs(sealed) if refs is None else refs))

    async def live_connection(self, name: str, types: Sequence[str]) -> LiveConnection:
        connection, _ = await self._live_connection(name)
        check_connection_type(name, connection.spec.model_fields_set, types)
        return connection

    async def connection_hash(self, name: str) -> str:
        """Changes with the Connection and with its credentials."""
        _, keyed_hash = await self._live_connection(name)
        return keyed_hash

    async def _live_connection(self, name: str) -> tuple[LiveConnection, str]:
        if known := self._live_connections.get(name):
            return known
        connection = await self.connection(name)
        if connection is None:
            raise Waiting(f"waiting for Connection {name} in namespace {self._namespace}")
        services = self._services
        try:
            revealed = await self._reveal_connection(
                await seal_connection(connection.spec, services.templates)
            )
            live = services.live_connections.for_spec(self._namespace, name, revealed.spec)
        except Invalid as error:
            raise Invalid(f"Connection {name}: {error}") from error
        self._live_connections[name] = live, revealed.keyed_hash
        return live, revealed.keyed_hash

    async def _reveal_connection(self, sealed: SealedConnection) -> _RevealedConnection:
        """Once for each version of it and of its secrets."""
        held = await self._holding_all(sealed.secrets)
        text = sealed.text + repr([(secret.uid, secret.data[ref.key]) for ref, secret in held.items()])
        values = self._hidden_values(held)
        if (revealed := _revealed.get(text)) is None:
            encodings = list(encodings_in(sealed.spec, values))
            keyed_hash = _keyed_hash(sealed.wire, held)
            _revealed.put(
                text, revealed := _RevealedConnection(reveal(sealed.spec, values), encodings, keyed_hash)
            )
        for encoded in revealed.encodings:
            self.redactor.add(encoded)
        return revealed


class _Borrower(SecretResolver):
    """Its Secrets are its own. Its Connections, and the Secrets in those, are its lender's."""

    lender: SecretResolver

    @property
    def redactor_of_connections(self) -> Redactor:
        return self.lender.redactor

    def forget_reads(self) -> None:
        super().forget_reads()
        self.lender.forget_reads()

    async def connection(self, name: str) -> Connection | None:
        return await self.lender.connection(name)

    async def may_lack_hold(self, named: Named) -> bool:
        return await (self.lender.may_lack_hold(named) if named.namespace else super().may_lack_hold(named))

    async def hide_all(self, refs: Set[SecretRef], connections: Iterable[str]) -> None:
        await super().hide_all(refs, ())
        await self.lender.hide_all(set(), connections)

    async def connection_hash(self, name: str) -> str:
        return await self.lender.connection_hash(name)

    async def live_connection(self, name: str, types: Sequence[str]) -> LiveConnection:
        connection = await self.lender.live_connection(name, types)
        for credential in _credentials_spelled_out(connection.spec.wire()):
            self.lender.redactor.add(credential)
        return connection


def check_connection_type(name: str, fields: Container[str], wanted: Sequence[str]) -> None:
    if not any(type in fields for type in wanted):
        raise Invalid(f"Connection {name} has no {' or '.join(wanted)} section, which this needs")
