"""The Secret of a role.

The Secret is the truth, and the server follows it. A password goes into the Secret first, in one write with a
note of the role and the `per` value that it is for. Whether the server has it is found out by logging in. So
after a crash at any point, the next look finds what is left to do.

Whoever can edit the Secret chooses the password, and nothing else: its other keys are never read.
"""

import re
import secrets
import string
from dataclasses import dataclass, replace
from urllib.parse import quote

from controller.actions.catalog.declared import MYSQL_OWN_DATABASES
from controller.actions.catalog.dialect import Dialect
from controller.actions.protocol import Difference
from controller.api.changes import MOST_REMEMBERED, short_hash
from controller.api.common import Tls
from controller.api.databases import RoleSecret
from controller.api.dependencies import Named
from controller.api.problems import Invalid
from controller.api.secret import Secret
from controller.cluster.client import ClusterError, Rejected
from controller.cluster.secrets import read_secret, remove_keys, write_secret
from controller.connections.sql.address import Address
from controller.connections.sql.errors import DatabaseError, Fault

PASSWORD = "password"
KEYS = ("username", PASSWORD, "host", "port", "database", "url", "ca.crt")

_LENGTH = 32
# MySQL's password policy wants one of each. None needs escaping in a URL or a shell.
_CLASSES = (string.ascii_lowercase, string.ascii_uppercase, string.digits, "-")
_ROLE = "role:"
_CERTIFICATE = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def new_password() -> str:
    while True:
        password = "".join(secrets.choice("".join(_CLASSES)) for _ in range(_LENGTH))
        if password[0].isalpha() and all(set(letters) & set(password) for letters in _CLASSES):
            return password


@dataclass(frozen=True, slots=True)
class Credentials:
    """As they are, and as they should be."""

    dialect: Dialect
    role: str
    declared: RoleSecret
    secret: Secret | None

    @classmethod
    async def read(cls, dialect: Dialect, role: str, declared: RoleSecret) -> "Credentials":
        context = dialect.server.context
        context.watch(Named("Secret", declared.name))
        try:
            secret = await read_secret(context.cluster, context.owner.namespace, declared.name)
        except ClusterError as error:
            raise DatabaseError(Fault.BUSY, f"cannot read Secret {declared.name}: {error}") from None
        return cls(dialect, role, declared, secret)

    @property
    def _noted(self) -> list[str]:
        """Hashes of the values of `per` so far, as `ensure.password` notes them, and then of the role."""
        return self.secret.sources.get(PASSWORD, "").split() if self.secret else []

    @property
    def due_note(self) -> list[str]:
        seen, per = [word for word in self._noted if not word.startswith(_ROLE)], self.declared.per
        if per is not None and short_hash(per) not in seen:
            seen.append(short_hash(per))
        return [*seen[-MOST_REMEMBERED:], _ROLE + short_hash(self.role)]

    def password(self) -> str | None:
        """The Secret's, unless a new one is due. One that was there before any role is taken over."""
        if self.secret is None:
            return None
        self.secret.check_made_for(self.dialect.server.context.owner)
        if not self.secret.data.get(PASSWORD) or self._noted not in (self.due_note, self.due_note[:-1]):
            return None
        password = self.secret.text(PASSWORD)
        self.dialect.server.context.redactor.add(password)
        if not password.isprintable():
            raise Invalid(
                f"the password in Secret {self.secret.name} has a line break or another control character. "
                "Correct it, or remove it to have a new one made"
            )
        return password

    async def login(self, password: str) -> Address:
        """The Connection's way to the server, with none of its credentials."""
        server = self.dialect.server
        address, network = server.address, server.context.required_connection.environment.network
        try:
            tls_mode = address.tls_mode_at((await network.resolve(address.host, address.port))[0])
        except OSError as error:
            raise DatabaseError(Fault.BUSY, f"cannot connect: {error}") from None
        is_servers_own = address.family == "mysql" and address.database in MYSQL_OWN_DATABASES
        authorities = _CERTIFICATE.findall(address.tls.ca or "") if address.tls else []
        return replace(
            address,
            username=self.role,
            password=password,
            database=self.declared.database or ("" if is_servers_own else address.database),
            tls=Tls(ca="\n".join([*authorities, ""])) if authorities else None,
            tls_mode=tls_mode,
            options={},
        )

    def _values(self, login: Address) -> dict[str, str]:
        assert login.tls_mode is not None
        username, password, database = (
            quote(part, safe="") for part in (login.username, login.password, login.database)
        )
        host = f"[{login.host}]" if ":" in login.host else login.host
        query = self.dialect.roles.url_query(login.tls_mode)
        return {
            "username": login.username,
            PASSWORD: login.password,
            "host": login.host,
            "port": str(login.port),
            "database": login.database,
            "url": f"{login.family}://{username}:{password}@{host}:{login.port}/{database}?{query}",
        } | ({"ca.crt": login.tls.ca} if login.tls and login.tls.ca else {})

    def differences(self, login: Address) -> list[Difference]:
        """For a Secret whose password stays. They show no value."""
        assert self.secret is not None
        stale = [
            key for key, value in self._values(login).items() if self.secret.data.get(key) != value.encode()
        ]
        if not stale and self._noted != self.due_note:
            stale = ["annotation"]
        return [Difference(f"secret {key}", "current", "outdated") for key in stale]

    async def store(self, login: Address) -> None:
        context = self.dialect.server.context
        context.redactor.add(login.password)
        values, sources = self._values(login), {PASSWORD: " ".join(self.due_note)}
        try:
            await write_secret(
                context.cluster, context.owner, self.declared.name, values, self.secret, sources
            )
        except ClusterError as error:
            raise self._failure(error) from None

    async def remove(self) -> None:
        """Unless it has since become that of another role, or of a namesake on another server."""
        context, address, secret = self.dialect.server.context, self.dialect.server.address, self.secret
        ours = {"username": self.role, "host": address.host, "port": str(address.port)}
        if secret is None or any(secret.data.get(key) != value.encode() for key, value in ours.items()):
            return
        try:
            await remove_keys(context.cluster, context.owner, secret, KEYS)
        except ClusterError as error:
            raise self._failure(error) from None

    def _failure(self, error: ClusterError) -> DatabaseError:
        is_final = isinstance(error, Rejected) and error.status == 422
        fault = Fault.REJECTED if is_final else Fault.BUSY
        return DatabaseError(fault, f"cannot write Secret {self.declared.name}: {error}")
