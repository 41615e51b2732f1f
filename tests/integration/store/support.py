"""What the tests of an operator with a store share."""

from typing import NamedTuple

from tests.integration.inbox.support import charging_inbox, operations_of, wait_inbox
from tests.testbed.cluster import phase_of
from tests.testbed.operator import Operator
from tests.testbed.store import schema_of
from tests.testbed.waiting import eventually

TABLES = ("records", "pages", "inboxes", "notes", "namespaces")


class Replica(NamedTuple):
    operator: Operator
    address: str

    def url(self, inbox="pay"):
        return f"http://{self.address}/inbox/{self.operator.namespace.name}/{inbox}"


def open_inbox(namespace, billing, name="pay", source=None, limits=None, **spec):
    """Only the operator keeps its charges from repeating."""
    billing.honour_keys = False
    namespace.apply(billing.connection(name, **limits or {}), charging_inbox(name, source, **spec))
    return wait_inbox(namespace, name).get("url")


def wait_marked(namespace, name="pay", beyond=-1):
    def is_marked(inbox):
        return "store" in inbox["status"] and inbox["status"]["store"].get("revision", 0) > beyond

    return namespace.wait("Inbox", name, is_marked, what="marked")


def failed(namespace, inbox="pay"):
    return [each for each in operations_of(namespace, inbox) if phase_of(each) == "Failed"]


def charged(billing):
    return [charge["ref"] for charge in list(billing.charges.values())]


def wait_charged(billing, count):
    eventually(
        lambda: len(billing.charges) >= count, f"{count} charges", explain=lambda: str(charged(billing))
    )
    return charged(billing)


def back_up(postgres, store):
    """Returns a function that restores the store as it is now. No operator may be running."""
    schema = schema_of(store)
    for table in TABLES:
        postgres.query(f"CREATE TABLE {schema}.old_{table} AS TABLE {schema}.{table}")
    [(revision,)] = postgres.query(f"SELECT last_value FROM {schema}.revisions")

    def restore():
        postgres.query(f"TRUNCATE {', '.join(f'{schema}.{table}' for table in TABLES)}")
        for table in TABLES:
            postgres.query(f"INSERT INTO {schema}.{table} TABLE {schema}.old_{table}")
        postgres.query(f"SELECT setval('{schema}.revisions', {revision})")

    return restore
