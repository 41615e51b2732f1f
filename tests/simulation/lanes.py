"""Messages in a few lanes, from a source that hands each over until it is acknowledged."""

import asyncio
import json

from controller.api.problems import BackendError, Waiting
from controller.inbox.admissions import Unfit
from controller.inbox.definition import read_inbox
from controller.inbox.message import Message
from tests.simulation import steps
from tests.simulation.story import CALM
from tests.testbed.manifests import resource


class LaneStory:
    def __init__(self, world):
        self.world = world
        self.random = random = world.random
        self._reader = None
        self.has_versions = random.random() < 0.3
        self.messages = [
            {"ref": f"m{number}", "lane": random.choice("aab"), "version": random.randrange(4)}
            for number in range(random.randrange(2, 5))
        ]
        world.skew_clocks()
        for _ in range(2):
            world.start_operator()
        world.apply(self._declare())
        reading = read_inbox(world.api.get("Inbox", "orders"), world.processes[0].services.templates)
        self._inbox = world.loop.run_until_complete(reading)
        if world.store:
            world.spawn(world.keep_marked(self._inbox))
        world.trace(type(self).__name__, self._inbox.declared, self.messages)

    def _declare(self):
        # A write with no key can land late, on top of the next message's.
        put = {"connection": "plain", "method": "PUT", "path": "/latest/${inputs.lane}", "guard": "Method"}
        setting = {"name": "set", "once": {"http": put | {"json": {"ref": "${inputs.ref}"}}}}
        guards = [guard for guard in self.world.safe_guards if guard not in ("None", "Key")]
        effect = steps.once("add", self.random.choice(guards), ref="${inputs.ref}")
        return resource(
            "Inbox",
            "orders",
            source={"queue": {"connection": "any", "name": "any"}},
            inputs="${message.body}",
            steps=self.random.choice(([effect], [effect], [effect, setting])),
            **({"version": "${message.body.version}"} if self.has_versions else {}),
        )

    def run(self):
        world = self.world
        world.fault_rate = self.random.choice((0.02, 0.05, 0.1))
        world.spawn(self._pump())
        world.run(self.random.choice((1, 10, 100)))
        world.trace("calm")
        world.fault_rate = 0
        world.run(CALM)
        while self._retry_what_is_in_doubt():
            world.run(CALM)
        self._reckon()

    async def _pump(self):
        for body in self.messages:
            while not await self._hand_over(body):
                await asyncio.sleep(self.random.choice((0.1, 2)))
            if self.random.random() < 0.3:
                await asyncio.sleep(self.random.uniform(0, 2))

    async def _hand_over(self, body):
        if not self.world.processes:
            return False
        process = self.world.processes[0]  # the oldest leads
        delivery = process.spawn(self._admit(process.intake, body))
        await asyncio.wait([delivery])
        return not delivery.cancelled() and delivery.result()

    async def _admit(self, intake, body):
        message = Message(
            json.dumps(body).encode(),
            id=body["ref"],
            identity=("key", body["ref"]),
            order_key=body["lane"],
            nonce=self.random.randbytes(8).hex(),
        )
        try:
            if intake.stored and not await intake.stored.has_rows(self._inbox):
                return False  # a source is not read before its keys have moved in
            if intake is not self._reader:
                await (await intake.keys(self._inbox)).take_over()
                self._reader = intake
            admission = await intake.admit(self._inbox, message)
        except (BackendError, Waiting):
            return False
        self.world.expect(not isinstance(admission, Unfit), f"a message is not refused: {admission}")
        return True

    def _retry_what_is_in_doubt(self):
        """Only the PUT can be, when its resends are refused, and that is harmless to send again."""
        in_doubt = [each for each in self.world.api.all("Operation") if each["status"]["phase"] == "InDoubt"]
        for operation in in_doubt:
            self.world.resolve(operation, "set", "retry")
        return in_doubt

    def _reckon(self):
        world = self.world
        phases = {inputs["ref"]: phase for inputs, phase in world.operations()}
        has_ended = len(phases) == len(self.messages) and set(phases.values()) <= {"Succeeded", "Failed"}
        world.expect(has_ended, f"every lane drains: {phases}")
        for lane in "ab":
            ours = [each for each in self.messages if each["lane"] == lane]
            due, highest = [], -1
            for message in ours:
                if not (self.has_versions and message["version"] < highest):
                    due.append(message["ref"])
                    # One that failed half-way has left its mark too.
                    if phases.get(message["ref"]) == "Succeeded" or message["ref"] in world.effects.refs:
                        highest = message["version"]
            happened = [ref for ref in world.effects.refs if ref in {each["ref"] for each in ours}]
            expected = [ref for ref in due if ref in happened or phases.get(ref) == "Succeeded"]
            world.expect(happened == expected, f"a lane runs in order: {happened} for {expected}")
            succeeded = [ref for ref in due if phases.get(ref) == "Succeeded"]
            if succeeded and (latest := world.billing.things("latest").get(lane)):
                world.expect(
                    latest["ref"] in due[due.index(succeeded[-1]) :],
                    "a lane runs in order: the last write stands",
                )
        world.run(0)
