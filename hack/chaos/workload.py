"""The effects that a chaos run asks for, under each guard and by each way in, and what the targets saw."""

import random
import time
from dataclasses import dataclass

import httpx

from hack.chaos.senders import TOKEN, Senders
from tests.testbed.billing import Billing
from tests.testbed.cluster import ApiError, Namespace, phase_of
from tests.testbed.fake_api import Reply, Request
from tests.testbed.manifests import Manifest, connection, operation, resource, secret
from tests.testbed.postgres import Postgres
from tests.testbed.rabbitmq import RabbitMQ
from tests.testbed.steps import charge_step
from tests.testbed.waiting import eventually

KINDS = {
    "key": "HTTP, target honours keys",
    "lookup": "HTTP, found again by lookup",
    "bare": "HTTP, no guard",
    "ledger": "PostgreSQL",
    "relay": "outbox to RabbitMQ to PostgreSQL",
}
LIMITS: Manifest = {"timeout": "5s", "settle": "5s"}
LONGEST_REPLY_DELAY = 0.5
DECLARED_ONE_IN = 40
LANES = 25  # of each kind
RUN = 4  # so many in a row share a lane, and so have the chance to overtake each other

_REF = "${inputs.ref}"
_INPUTS = {"ref": "${message.body.ref}", "lane": "${message.body.lane}"}
_ORDERED = {"orderKey": "${message.body.lane}"}


@dataclass(frozen=True)
class Effect:
    kind: str
    ref: str
    lane: str | None
    is_declared: bool  # as an Operation, and not sent to an Inbox


def _step(kind: str) -> Manifest:
    if kind == "ledger":
        statement = {"sql": "INSERT INTO effects (ref) VALUES (:ref)", "params": {"ref": _REF}}
        return {"name": "insert", "once": {"sql": {"connection": "db", "statements": [statement]}}}
    step = charge_step("keyed" if kind == "key" else "unkeyed", _REF)
    if kind == "lookup":
        lookup = {"path": "/charges", "query": {"ref": _REF}, "items": "${response.body.data}"}
        step["once"]["http"]["lookup"] = lookup
    return step


class Workload:
    """Without `senders`, all but the relayed effects are declared Operations."""

    def __init__(
        self,
        namespace: Namespace,
        billing: Billing,
        postgres: Postgres,
        rabbitmq: RabbitMQ,
        senders: Senders | None,
        seed: int,
    ) -> None:
        self.namespace = namespace
        self.billing = billing
        self.postgres = postgres
        self.rabbitmq = rabbitmq
        self.senders = senders
        self.asked: list[Effect] = []
        self._random = random.Random(seed)
        self._vhost = rabbitmq.create_vhost()

    def prepare(self, lost_replies: float) -> None:
        # No unique index: a duplicate must be able to land, or it could not be counted.
        self.postgres.query("CREATE TABLE effects (arrival serial, ref text)")
        self.postgres.query(
            "CREATE TABLE outbox (id serial PRIMARY KEY, ref text, lane text, relayed_at timestamptz)"
        )
        self.rabbitmq.api.put(f"/queues/{self._vhost}/effects", json={"durable": True}).raise_for_status()
        self.billing.fault(
            "POST /charges",
            lambda _: time.sleep(self._random.uniform(0, LONGEST_REPLY_DELAY)),
            after_effect=True,
            times=None,
        )
        self.billing.lose_reply(
            "POST /charges", times=None, when=lambda _: self._random.random() < lost_replies
        )
        self.billing.route("GET /charges", self._look_up)

        database = {"url": self.postgres.url(), "username": self.postgres.username}
        broker = {"url": self.rabbitmq.url(self._vhost, credentials=True)}
        self.namespace.apply(
            secret("senders", token=TOKEN),
            self.billing.connection("keyed", **LIMITS),
            connection("unkeyed", http={"url": self.billing.url}, **LIMITS),
            connection("db", sql=database, **LIMITS),
            connection("broker", amqp=broker, **LIMITS),
            self._inboxes(),
        )

    def ask_for(self, numbers: range) -> None:
        effects = [self._effect(number) for number in numbers]
        self.asked += effects
        relayed = [effect for effect in effects if effect.kind == "relay"]
        self.postgres.query(
            "INSERT INTO outbox (ref, lane) SELECT * FROM unnest(%s::text[], %s::text[])",
            [[effect.ref for effect in relayed], [effect.lane for effect in relayed]],
        )
        for effect in sorted(effects, key=lambda effect: not effect.is_declared):  # the slow ones first
            if effect.is_declared:
                self._create(operation(effect.ref, _step(effect.kind), inputs={"ref": effect.ref}))
            elif effect.kind != "relay":
                inbox = f"{effect.kind}-ordered" if effect.lane else effect.kind
                self.senders.send(inbox, effect.ref, effect.lane, {"ref": effect.ref, "lane": effect.lane})

    def _create(self, manifest: Manifest) -> None:
        def is_created() -> bool:
            try:
                self.namespace.create(manifest)
            except httpx.TransportError:
                return False
            except ApiError as error:  # an overloaded API server may give up, and store it all the same
                if error.status != 409 and error.status < 500:
                    raise
                return error.status == 409
            return True

        eventually(is_created, "the API server to take an Operation", timeout=300)

    def arrivals(self) -> list[str]:
        """The ref of each effect, in the order in which its target took it."""
        rows = self.postgres.query("SELECT ref FROM effects ORDER BY arrival")
        return [charge["ref"] for charge in list(self.billing.charges.values())] + [ref for (ref,) in rows]

    def charges_of(self, ref: str) -> list[Manifest]:
        return [charge for charge in list(self.billing.charges.values()) if charge["ref"] == ref]

    def unfinished(self, operations: list[Manifest]) -> list[str]:
        """All that could still cause an effect, and the effects that are missing."""
        waiting = [
            f"{each['metadata']['name']} is {phase_of(each)}: {each.get('status', {}).get('message')}"
            for each in operations
            if phase_of(each) != "Succeeded"
        ]
        queue = self.rabbitmq.api.get(f"/queues/{self._vhost}/effects").raise_for_status().json()
        counts = {
            "effects have not come": len({effect.ref for effect in self.asked} - set(self.arrivals())),
            "requests are not acknowledged": self.senders.unacknowledged() if self.senders else 0,
            "outbox rows are not marked": len(
                self.postgres.query("SELECT id FROM outbox WHERE relayed_at IS NULL")
            ),
            "messages are in the queue": queue.get("messages"),
        }
        for inbox in self.namespace.list("Inbox"):
            counts[f"are pending in {inbox['metadata']['name']}"] = inbox.get("status", {}).get("pending")
        return [f"{count} {what}" for what, count in counts.items() if count] + waiting

    def _effect(self, number: int) -> Effect:
        nth, index = divmod(number, len(KINDS))
        kind = list(KINDS)[index]
        is_declared = kind != "relay" and (not self.senders or nth % DECLARED_ONE_IN == 0)
        run = nth // RUN
        is_ordered = kind == "relay" or (not is_declared and run % 2 == 0)
        return Effect(kind, f"{kind}-{number}", f"{kind}/{run % LANES}" if is_ordered else None, is_declared)

    def _inboxes(self) -> list[Manifest]:
        def inbox(name: str, source: Manifest, step: Manifest, **spec: object) -> Manifest:
            return resource("Inbox", name, source=source, inputs=_INPUTS, steps=[step], **spec)

        publish = {"connection": "broker", "to": "effects", "json": "${inputs}"}
        outbox = {"connection": "db", "table": "outbox", "doneColumn": "relayed_at"}
        inboxes = [
            inbox("relay", {"outbox": outbox}, {"name": "publish", "once": {"publish": publish}}, **_ORDERED),
            inbox(
                "consume", {"queue": {"connection": "broker", "name": "effects"}}, _step("ledger"), **_ORDERED
            ),
        ]
        if self.senders:
            http = {"http": {"scheme": "Bearer", "secret": '${secret("senders", "token")}', "wait": "0s"}}
            for kind in KINDS.keys() - {"relay"}:
                inboxes += [
                    inbox(kind, http, _step(kind)),
                    inbox(f"{kind}-ordered", http, _step(kind), **_ORDERED),
                ]
        return inboxes

    def _look_up(self, request: Request) -> Reply:
        """The fake's own filter is general, and too slow for so many charges."""
        return Reply(200, {"data": self.charges_of(request.query["ref"])})
