"""Operators die, overlap and shut down while calls are in flight, and nobody is charged twice."""

import json
import signal
from collections import Counter

import pytest

from tests.testbed.cluster import phase_of, step_of
from tests.testbed.manifests import operation
from tests.testbed.steps import charge_step
from tests.testbed.waiting import consistently, eventually

ORDERS = [f"order-{number}" for number in range(60)]
ORDERS_FOR_EACH_KILL = 12


@pytest.fixture(params=[2, pytest.param(5, marks=pytest.mark.slow)], ids="{} kills".format)
def orders(request):
    return ORDERS[: request.param * ORDERS_FOR_EACH_KILL]


def lose_first_replies(billing, orders):
    waiting = set(orders)

    def first_reply(request):
        first = request.data["ref"] in waiting
        waiting.discard(request.data["ref"])
        return first

    return billing.lose_reply("POST /charges", times=None, when=first_reply)


def charge_through_kills(namespace, operator, billing, orders):
    """Each kill lands with two calls in flight: one has taken effect, and the other lands late or never."""
    lost = lose_first_replies(billing, orders[::4])
    namespace.apply(billing.connection(timeout="4s", settle="1s"))
    size = ORDERS_FOR_EACH_KILL
    for kill in range(len(orders) // size):
        batch = orders[kill * size : (kill + 1) * size]
        early = billing.hold("POST /charges", when=is_for(batch[-2]))
        late = billing.hold("POST /charges", when=is_for(batch[-1]), after_effect=True)
        if kill % 2:
            billing.lose_request("POST /charges", when=is_for(batch[-2]))
        for order in batch:
            namespace.create(operation(order, charge_step()))
        early.wait()
        late.wait()
        operator.kill()
        early.release()
        late.release()
        operator.start()
    return lost


def resolve(namespace, stalled, charge):
    """Writes the annotation that `fixpoint resolve` does, without the cost of starting it for each."""
    verdict = {"verdict": "done", "outputs": {"id": charge}} if charge else {"verdict": "retry"}
    resolution = {"step": "charge", "attempt": step_of(stalled, "charge")["attempt"], **verdict}
    annotations = {"fixpoint.dev/resolve": json.dumps(resolution)}
    namespace.patch("Operation", stalled["metadata"]["name"], {"metadata": {"annotations": annotations}})


def is_for(order):
    return lambda request: request.data["ref"] == order


def test_a_target_that_honours_keys_is_charged_exactly_once_with_no_human(
    namespace, operator, billing, orders
):
    lost = charge_through_kills(namespace, operator, billing, orders)

    finished = namespace.wait_all("Operation", "Succeeded", count=len(orders))
    assert billing.charges_by_ref() == Counter(orders)
    assert len(lost.requests) == len(orders) // 4
    for each in finished:
        assert billing.charges[step_of(each, "charge")["outputs"]["id"]]["ref"] == each["metadata"]["name"]


def test_a_target_that_ignores_keys_is_never_charged_twice_and_resolve_settles_the_rest(
    namespace, operator, billing, orders
):
    billing.honour_keys = False
    charge_through_kills(namespace, operator, billing, orders)

    ended = namespace.wait_all("Operation", "Succeeded", "InDoubt", count=len(orders))
    assert max(Counter(request.data["ref"] for request in billing.requests).values()) == 1
    charged = {charge["ref"]: charge["id"] for charge in billing.charges.values()}
    in_doubt = {each["metadata"]["name"] for each in ended if phase_of(each) == "InDoubt"}
    assert set(orders) - in_doubt <= charged.keys()
    assert in_doubt >= set(orders[::4])
    assert in_doubt - charged.keys()

    billing.clear_faults()
    for each in ended:
        if (order := each["metadata"]["name"]) in in_doubt:
            resolve(namespace, each, charged.get(order))
    namespace.wait_all("Operation", "Succeeded", count=len(orders))
    assert billing.charges_by_ref() == Counter(orders)


def test_two_operators_at_once_make_no_duplicate(namespace, start_operator, billing):
    billing.honour_keys = False  # only the Receipt stands between the two and a duplicate
    operators = [start_operator(), start_operator()]
    namespace.apply(billing.connection())
    for operator in operators:
        operator.freeze()
    for order in ORDERS[:20]:
        namespace.create(operation(order, charge_step()))
    for operator in operators:
        operator.thaw()

    namespace.wait_all("Operation", "Succeeded", count=20)
    assert billing.charges_by_ref() == Counter(ORDERS[:20])


def test_sigterm_lets_the_call_in_flight_finish_and_starts_no_other(namespace, operator, billing):
    billing.honour_keys = False
    reply = billing.hold("POST /charges", after_effect=True)
    steps = charge_step(ref="first"), charge_step(ref="second", name="second")
    namespace.apply(billing.connection(), operation("order", *steps))
    reply.wait()

    operator.process.send_signal(signal.SIGTERM)
    eventually(lambda: not operator.is_ready(), "the operator to start draining")
    consistently(lambda: operator.process.running, "the operator waiting for its call", seconds=1)
    reply.release()
    assert operator.process.wait() == 0
    assert billing.charges_by_ref() == {"first": 1}

    operator.start()
    namespace.wait_phase("Operation", "order", "Succeeded")
    assert billing.charges_by_ref() == {"first": 1, "second": 1}
