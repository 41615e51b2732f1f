"""The demo applies the shipped examples with kubectl, and waits with `kubectl wait --for=condition=Ready`."""

import pytest
from rich.console import Console

from hack.demo import Demo


@pytest.mark.slow
def test_the_demo_charges_each_order_once(namespace, operator, billing):
    Demo(namespace, operator, billing, Console(markup=False)).run()

    assert billing.charges_by_ref() == {"1042": 1, "1043": 1}
    first, resend, _ = billing.seen("POST /charges")
    assert first.headers["Authorization"] == "Bearer sk_test_example"
    assert first.data == {"ref": "1042", "amount": 9999}
    assert first.key and (resend.key, resend.body) == (first.key, first.body)
    assert [customer["plan"] for customer in billing.customers.values()] == ["pro"]
