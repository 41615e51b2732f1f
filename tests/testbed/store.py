"""A store for an operator."""

from tests.testbed.server import unique_name

PASSWORD = "store-test-pw"


def new_store(postgres, through=None):
    """The URL of a new role that owns a schema of its name, and may do nothing else."""
    name = unique_name("store", "_")
    postgres.query(
        f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA {name} AUTHORIZATION {name}"
    )
    port = through or postgres.port
    return f"postgresql://{name}:{PASSWORD}@{postgres.host}:{port}/postgres?schema={name}"


def schema_of(url):
    return url.rpartition("schema=")[2]
