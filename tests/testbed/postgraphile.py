"""PostGraphile, which serves the tables of a PostgreSQL database as a GraphQL API."""

from pathlib import Path
from typing import Any

from tests.testbed.ports import accepts_connections
from tests.testbed.postgres import Postgres
from tests.testbed.provision import pinned_node_script, program
from tests.testbed.server import HttpServer


class PostGraphile(HttpServer):
    """Serves a new database, which `schema` fills."""

    process_name = "postgraphile"

    def __init__(self, postgres: Postgres, schema: str, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.postgres = postgres
        self.database = postgres.create_database()
        self.query(schema)

    def query(self, sql: str, params: Any = None) -> list[tuple[Any, ...]]:
        """SQL, which goes past the API."""
        return self.postgres.query(sql, params, database=self.database)

    def start(self) -> None:
        self.process.start(
            [
                program("node"),
                pinned_node_script("postgraphile"),
                *("--connection", self.postgres.url(self.database)),
                *("--host", self.host),
                *("--port", self.port),
                "--disable-graphiql",
            ],
            {"PGUSER": self.postgres.username},
        )
        self.process.wait_until(self.is_ready)

    def stop(self) -> None:
        self.process.kill()

    def is_ready(self) -> bool:
        return accepts_connections(self.port)
