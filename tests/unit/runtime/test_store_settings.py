"""The store's URL, and how replicas share a Connection's limits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.api.problems import Invalid
from controller.backends.postgresql.address import StoreAddress
from controller.backends.postgresql.shares import Part, allowance
from controller.connections.limiter import Need


def test_a_url_as_a_file_holds_it_has_safe_defaults():
    address = StoreAddress.read("\ufeffpostgresql://app:p%40ss@db.example.com/records?schema=one\r\n")
    assert address.schema == "one"
    wanted = {"password": "p@ss", "dbname": "records", "sslmode": "verify-full", "require_auth": "!none"}
    assert {name: address.settings[name] for name in wanted} == wanted
    assert "p@ss" not in repr(address)


@pytest.mark.parametrize(
    ("url", "mode"),
    [
        ("app:x@127.0.0.1/db", "disable"),
        ("app:x@db/db?sslmode=require", "require"),
        ("app:x@localhost,db/db", "verify-full"),
    ],
)
def test_tls_is_verified_wherever_the_bytes_cross_a_network(url, mode):
    assert StoreAddress.read(f"postgres://{url}").settings["sslmode"] == mode


@pytest.mark.parametrize(
    "url",
    [
        "",
        "mysql://app:hunter2@db/db",
        "postgresql://app:hun@ter2@db/db",
        "postgresql://app:hun/ter2@db/db",
        "postgresql://app:h?un@ter2@db/db",
        "postgresql://app:hun%ter2@db/db",
        "postgresql://app:hunter2@db/db?colour=red",
        'postgresql://app:hunter2@db/db?schema=a";drop',
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(Invalid) as refusal:
        StoreAddress.read(url)
    assert "ter2" not in str(refusal.value)


@given(st.integers(1, 20), st.lists(st.integers(0, 30), min_size=1, max_size=4), st.randoms())
def test_shares_never_exceed_the_limit_and_starve_nobody(limit, wants, random):
    parts, served = {}, set()
    for tick in range(30 * len(wants)):
        for name in random.sample(range(len(wants)), len(wants)):
            others = {other: part for other, part in parts.items() if other != str(name)}
            granted = allowance(Need(limit, 0, wants[name], spare=2), str(name), others, tick / 10)
            parts[str(name)] = Part(granted, wants[name], 0)
            served |= {name} if granted else set()
            assert sum(part.granted for part in parts.values()) <= limit
    assert served >= {name for name, wanted in enumerate(wants) if wanted}
