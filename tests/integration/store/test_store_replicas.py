"""Several replicas on one store, and a store that comes and goes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.integration.inbox.support import AmqpQueue, http_source, order, queue_source, send, wait_inbox
from tests.integration.store.support import charged, open_inbox, wait_charged
from tests.testbed.manifests import connection, operation
from tests.testbed.postgres import PgBouncer
from tests.testbed.steps import charge_step
from tests.testbed.store import PASSWORD, new_store, schema_of
from tests.testbed.waiting import consistently, eventually

pytestmark = pytest.mark.slow
AT_ONCE = http_source(wait="0s")


@pytest.fixture
def pair(start_replica, store):
    """The first leads."""
    return [start_replica(store, leader_election=True) for _ in range(2)]


def send_by_turns(pair, refs, **more):
    def deliver(index):
        return send(pair[index % 2].url(), refs[index], order(refs[index]) | more)

    return deliver


def test_a_lane_keeps_its_order_across_replicas(pair, namespace, billing):
    open_inbox(namespace, billing, source=AT_ONCE, orderKey="${message.body.account}")
    billing.delay("POST /charges", 0.02, times=None)
    refs = [str(number) for number in range(40)]
    assert {each.status_code for each in map(send_by_turns(pair, refs, account="a"), range(40))} == {202}
    assert wait_charged(billing, 40) == refs


def test_a_standby_runs_what_it_takes_and_the_limits_hold_for_both(pair, namespace, billing):
    open_inbox(namespace, billing, limits={"maxConcurrent": 3})
    lock, calls, most = threading.Lock(), [0], [0]

    def count(_):
        with lock:
            calls[0] += 1
            most[0] = max(most[0], calls[0])
        time.sleep(0.05)
        with lock:
            calls[0] -= 1

    billing.fault("POST /charges", count, times=None)
    refs = [str(number) for number in range(80)]
    with ThreadPoolExecutor(16) as senders:
        assert {each.status_code for each in senders.map(send_by_turns(pair, refs), range(80))} == {201}
    assert (sorted(charged(billing)), most[0]) == (sorted(refs), 3)
    assert all('fixpoint_calls_total{action="once.http"' in each.operator.metrics() for each in pair)


def test_a_rate_limit_holds_for_both(pair, namespace, billing):
    open_inbox(namespace, billing, limits={"rateLimit": {"requests": 5, "per": "2s"}})
    times = []
    billing.fault("POST /charges", lambda _: times.append(time.monotonic()), times=None)
    refs = [str(number) for number in range(16)]
    with ThreadPoolExecutor(16) as senders:
        list(senders.map(send_by_turns(pair, refs), range(16)))
    wait_charged(billing, 16)
    assert min(later - first for first, later in zip(times, times[5:], strict=False)) > 1.5


def test_what_a_dead_replica_held_is_taken_over(pair, namespace, billing, rabbitmq):
    queue = AmqpQueue(rabbitmq)
    namespace.apply(connection("broker", **queue.settings))
    pair[1].operator.freeze()
    open_inbox(namespace, billing, source=queue_source("broker", queue))
    billing.honour_keys = True
    namespace.apply(billing.connection("pay", timeout="2s", settle="1s"))
    time.sleep(2)
    pair[1].operator.thaw()
    held = billing.hold("POST /charges", after_effect=True)
    queue.put(*((ref, order(ref)) for ref in "abc"))
    wait_charged(billing, 1)
    pair[0].operator.kill()
    held.release()
    queue.put(("d", order("d")))
    assert wait_charged(billing, 4) == list("abcd")


def test_with_the_store_down_nothing_is_sent_or_acknowledged(
    start_replica, postgres, proxy, namespace, billing
):
    path = proxy(postgres.port)
    replica = start_replica(new_store(postgres, through=path.port))
    url = open_inbox(namespace, billing)
    held = billing.hold("POST /charges", after_effect=True)
    with ThreadPoolExecutor(1) as sender:
        sender.submit(send, url, "a", order("a"))
        wait_charged(billing, 1)
        path.refuse()
        held.release()
        assert send(url, "b", order("b")).status_code == 503
        namespace.apply(operation("declared", charge_step("pay")))
        wait_inbox(namespace, "pay", "Reconciling", "the store is unavailable")
        assert "fixpoint_store_up 0" in replica.operator.metrics()
        assert charged(billing) == ["a"]
        path.resume()
    eventually(lambda: send(url, "a", order("a")).status_code == 201, "the answer to be recorded")
    assert sorted(wait_charged(billing, 2)) == ["a", "declared"]
    assert PASSWORD not in replica.operator.log()


def test_it_works_through_pgbouncer(start_replica, postgres, store, namespace, billing):
    with PgBouncer(postgres, pool_size=1, logins={schema_of(store): PASSWORD}) as pooler:
        pair = [
            start_replica(store.replace(f":{postgres.port}/", f":{pooler.port}/"), leader_election=True)
            for _ in range(2)
        ]
        open_inbox(namespace, billing)
        namespace.apply(operation("declared", charge_step("pay")))
        refs = [str(number // 2) for number in range(60)]
        with ThreadPoolExecutor(8) as senders:
            assert {each.status_code for each in senders.map(send_by_turns(pair, refs), range(60))} <= {
                201,
                409,
            }
        namespace.wait_phase("Operation", "declared", "Succeeded")
        assert sorted(charged(billing)) == sorted({*refs, "declared"})


def test_a_store_that_asks_for_no_password_is_refused(start_replica, postgres):
    """Else a tenant's Connection could log in to it just as well."""
    operator = start_replica(
        f"postgresql://postgres@{postgres.host}:{postgres.port}/postgres", wait=False
    ).operator
    eventually(lambda: "must ask for a password" in operator.log())
    consistently(lambda: not operator.is_ready(), seconds=1)
    assert "must ask for a password" in httpx.get(f"{operator.health_url}/readyz", trust_env=False).text


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_messages_that_were_sent_ahead_come_back_in_order(
    start_replica, store, namespace, billing, rabbitmq, kind
):
    replica, queue = start_replica(store), AmqpQueue(rabbitmq, **{"x-queue-type": kind})
    refs = [str(number) for number in range(150)]
    queue.put(*((ref, order(ref)) for ref in refs))
    namespace.apply(connection("broker", **queue.settings))
    held = billing.hold("POST /charges")
    open_inbox(namespace, billing, source=queue_source("broker", queue), maxPending=20)
    eventually(lambda: queue.depth() <= 30, "a hundred to be held but not stored")
    namespace.patch("Inbox", "pay", {"spec": {"suspend": True}})
    eventually(lambda: queue.depth() == 130, "those to be handed back")
    namespace.patch("Inbox", "pay", {"spec": {"suspend": False}})
    held.release()
    assert wait_charged(billing, 150) == refs
    assert replica.operator.is_ready()


def test_every_replica_reads_a_queue_that_keeps_no_order(pair, namespace, billing, rabbitmq):
    queue = AmqpQueue(rabbitmq)
    namespace.apply(connection("broker", **queue.settings))
    open_inbox(namespace, billing, source=queue_source("broker", queue), ordered=False)

    def consumers():
        declared = queue.on_channel(lambda channel: channel.declare_queue(queue.name, passive=True))
        return declared.declaration_result.consumer_count

    eventually(lambda: consumers() == 2)
    queue.put(*((str(number // 2), order(str(number // 2))) for number in range(100)))
    eventually(queue.is_drained)
    assert sorted(map(int, wait_charged(billing, 50))) == list(range(50))
