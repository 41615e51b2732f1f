"""PostgreSQL, and PgBouncer in transaction mode in front of it."""

import signal
from pathlib import Path
from typing import Any, ClassVar

import psycopg

from tests.testbed.process import run_setup, unprivileged
from tests.testbed.provision import IS_X86, database_program, program
from tests.testbed.sql_server import SqlServer

# Only the administrator is trusted, so any other login proves a password.
ACCESS_RULES = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"


class _PostgresEndpoint(SqlServer):
    username = "postgres"
    password = "postgres-admin-pw"
    not_ready = psycopg.OperationalError

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{self.host}:{self.port}/{database}"

    def url_with_login(self) -> str:
        return self.url().replace("//", f"//{self.username}:{self.password}@")

    def connect(
        self, database: str = "postgres", username: str | None = None, password: str | None = None
    ) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(
            self.url(database),
            user=username or self.username,
            password=password or self.password,
            autocommit=True,
            connect_timeout=10,
            prepare_threshold=None,
        )

    def query(self, sql: str, params: Any = None, *, database: str = "postgres") -> list[tuple[Any, ...]]:
        with self.connect(database) as session:
            cursor = session.execute(sql.encode(), params)
            return cursor.fetchall() if cursor.description else []


class Postgres(_PostgresEndpoint):
    more_settings: ClassVar[dict[str, str]] = {}
    initdb_options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, folder: Path | None = None, *, max_connections: int = 200) -> None:
        super().__init__(folder)
        self.max_connections = max_connections

    def program(self, name: str) -> Path:
        """The server, or a client of the same version."""
        return program(name)

    def start(self) -> None:
        postgres, account, data = self.program("postgres"), unprivileged(self.folder), self.folder / "data"
        if not data.exists():
            initdb = [
                self.program("initdb"),
                "-D",
                data,
                "-U",
                self.username,
                "-E",
                "UTF8",
                "--locale=C",
                "--no-sync",
            ]
            run_setup([*initdb, *self.initdb_options], self.folder, **account)
            (data / "pg_hba.conf").write_text(ACCESS_RULES)
        settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "max_connections": self.max_connections,
            "unix_socket_directories": "",
            "fsync": "off",
            "shared_buffers": "32MB",
            # In the folder, and not in /dev/shm, where a SIGKILL would leave it.
            "dynamic_shared_memory_type": "mmap",
            **self.more_settings,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        self.process.start([postgres, "-D", data, *flags], **account)
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.stop(signal.SIGINT)  # SIGTERM would wait for clients to leave


class NewestPostgres(Postgres):
    """Debian's is some years behind. Under Debian 12's qemu, it crashes when one of its timers goes off."""

    more_settings: ClassVar[dict[str, str]] = {} if IS_X86 else {"deadlock_timeout": "10min"}
    initdb_options = ("--set", "log_startup_progress_interval=0")  # on busy cores it takes over 10 s

    def program(self, name: str) -> Path:
        return database_program("postgresql=18", name)


class PgBouncer(_PostgresEndpoint):
    """Every database of `postgres`, for the administrator and for any other `logins`."""

    def __init__(
        self,
        postgres: Postgres,
        folder: Path | None = None,
        *,
        pool_size: int = 5,
        logins: dict[str, str] | None = None,
    ) -> None:
        super().__init__(folder)
        self.logins = {self.username: self.password} | (logins or {})
        self.postgres = postgres
        self.pool_size = pool_size

    def start(self) -> None:
        (self.folder / "users.txt").write_text(
            "".join(f'"{user}" "{word}"\n' for user, word in self.logins.items())
        )
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={self.postgres.host} port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = {self.host}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users.txt\n"
            f"pool_mode = transaction\ndefault_pool_size = {self.pool_size}\nmax_client_conn = 500\n"
            "server_login_retry = 1\n"
        )
        self.process.start([program("pgbouncer"), "pgbouncer.ini"], **unprivileged(self.folder))
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.kill()
