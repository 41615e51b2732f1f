"""One schedule: the story of a random Operation, Stack or Inbox key."""

import asyncio

from controller.api.base import moment_of
from controller.api.names import RECONCILE
from controller.api.problems import BackendError, Waiting
from controller.inbox.admissions import New, Repeat
from controller.inbox.definition import read_inbox
from controller.inbox.delivery import operation_name
from controller.inbox.message import Message
from tests.simulation import steps
from tests.simulation.lanes import LaneStory
from tests.simulation.rivals import RivalStory
from tests.simulation.story import Story
from tests.simulation.tenants import TenantStory
from tests.simulation.things import ThingStory
from tests.simulation.world import World
from tests.testbed.manifests import operation, resource, stack


def run_schedule(seed, verbose=False, story=None, store_url=None):
    """Raises BrokenPromise."""
    with World(
        seed, operators=0, verbose=verbose, splits_receipts=seed % 4 == 0, store_url=store_url
    ) as world:
        stories = {
            OperationStory: 25,
            InboxStory: 10,
            LaneStory: 10,
            StackStory: 15,
            ThingStory: 25,
            RivalStory: 10,
            TenantStory: 5,
        }
        [drawn] = world.random.choices(list(stories), list(stories.values()))
        (story or drawn)(world).run()


class OperationStory(Story):
    def declare(self):
        maybe = self.maybe
        spec = maybe(0.2, deadline="40s") | maybe(0.25, ttlAfterSuccess="5s", retention="60s")
        made = [
            self.once(name, **maybe(0.5, undo=self.random.choice(self.world.safe_guards)))
            for name in self.guards
        ]
        if self.random.random() < 0.3:
            self.world.effects.refused |= {made[-1]["name"], made[-1]["name"] + "y"}
        return operation("owner", *made, **spec)

    def acts(self):
        return [*super().acts(), self.retry, self.lose_everything]

    def lose_everything(self):
        """A deleted namespace. Only a ledger protects from that, and only the first round."""
        first_round_only = all(record.round == 0 and not record.undo for record in self.records)
        undoes = any("undo" in step for step in self.manifest["spec"]["steps"])
        if set(self.guards.values()) == {"Ledger"} and first_round_only and not (undoes or self.world.store):
            self.promises.has_lost_receipt = True
            self.replace_cluster()
            self.apply()

    def retry(self):
        self.world.run(2 + self.world.worst_skew)  # lookups tell rounds apart by `startedAt`
        receipt = self.world.receipt(self.manifest)
        if (
            self.owner
            and receipt
            and self.owner.get("status", {}).get("phase") == "Failed"
            and not self.promises.has_lost_receipt
        ):
            self.world.effects.refused.clear()
            if failure := receipt["spec"].get("failure"):
                self.world.resolve(self.manifest, failure["step"], "retry")


class InboxStory(OperationStory):
    """Applying is delivering: a sender repeats one message to any replica until it is acknowledged."""

    def declare(self):
        spec = super().declare()["spec"] | self.maybe(0.5, ttlAfterSuccess="5s", retention="60s")
        inbox = resource("Inbox", "orders", source={"queue": {"connection": "any", "name": "any"}}, **spec)
        self.world.apply(inbox)
        reading = read_inbox(
            self.world.api.get("Inbox", "orders"), self.world.processes[0].services.templates
        )
        self._inbox = self.world.loop.run_until_complete(reading)
        if self.world.store:
            self.world.spawn(self.world.keep_marked(self._inbox))
        return resource("Operation", operation_name("orders", ("key", "k")), **spec)

    def acts(self):
        return [*super().acts(), self.apply_at_expiry]

    def apply(self):
        self.world.spawn(self._send())

    def apply_at_expiry(self):
        receipt = self.world.receipt(self.manifest)
        if receipt and "end" in receipt["spec"] and receipt["spec"]["retention"] == "60s":
            lifetime = self.random.choice((6, 66))  # of the Operation, or of its Receipt
            due = moment_of(receipt["spec"]["end"]["at"]) + lifetime + self.random.uniform(-1, 1)
            self.world.run(max(0, due - self.world.now))
        self.apply()

    async def _send(self):
        world = self.world
        while not self.promises.has_expired:
            if world.processes:
                process = self.random.choice(world.processes)
                delivery = process.spawn(self._deliver(process.intake))
                await asyncio.wait([delivery])
                if not delivery.cancelled() and delivery.result():
                    return
            await asyncio.sleep(self.random.choice((0.1, 2, 30)))

    async def _deliver(self, intake):
        nonce = self.random.randbytes(8).hex()
        try:
            admission = await intake.admit(
                self._inbox, Message(b"{}", id="k", identity=("key", "k"), nonce=nonce)
            )
        except (BackendError, Waiting):
            return False
        self.world.trace("acknowledged", admission)
        self.world.expect(
            isinstance(admission, New | Repeat), f"a genuine repeat is not refused: {admission}"
        )
        self.world.expect(self.promises.was_ever_applied, "a message is acknowledged only once it is stored")
        return True


class StackStory(Story):
    def declare(self):
        made = [
            self.once(
                name, "@${inputs.release}", amount="${inputs.amount}", options={"per": "${inputs.release}"}
            )
            for name in list(self.guards)[:2]
        ]
        keyed = "keyed" if "Key" in self.world.safe_guards else "plain"
        connection, lookup = self.random.choice((("plain", True), (keyed, False), ("plain", False)))
        made.append(
            steps.customer(
                connection=connection, lookup=lookup, plan="${inputs.plan}", deletionPolicy="Delete"
            )
        )
        return stack("owner", *made, interval="10m", inputs={"release": 1, "amount": 1, "plan": "pro"})

    def acts(self):
        return [*super().acts(), self.edit, self.edit, self.drift]

    def edit(self):
        inputs, field = self.manifest["spec"]["inputs"], self.random.choice(("release", "amount", "plan"))
        inputs[field] = self.random.choice((1, 2, 3))
        self.apply()

    def drift(self):
        customers = self.world.billing.things("customers")
        for id in list(customers):
            if self.random.random() < 0.5:
                customers[id]["plan"] = "tampered"
            elif any(record.thing and record.thing.seen and record.thing.id == id for record in self.records):
                del customers[id]
        if self.owner:
            self.world.annotate(self.manifest, RECONCILE, str(self.world.now))

    def reckon(self):
        world = self.world
        if (owner := self.owner) and "deletionTimestamp" in owner["metadata"]:
            self.settle_down()
        super().reckon()
        self.delete()
        self.settle_down()
        world.expect(self.owner is None, "a Stack can be deleted")
        world.expect(not world.billing.things("customers"), "a deleted Stack leaves nothing that it made")
        world.run(0)
