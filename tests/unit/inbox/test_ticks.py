"""A scheduled Inbox on virtual time. Nothing keeps Receipts here, so only the bookmark stops a repeat."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from controller.api.base import moment_of, timestamp
from controller.backends.kubernetes.services import ClusterServices
from controller.cluster.client import Unreachable
from controller.cluster.tasks import cancel_and_wait
from controller.expressions.templates import Templates
from controller.inbox.definition import read_inbox
from controller.inbox.delivery import DEAD_LETTER_LABEL, operation_name
from controller.inbox.intake import Intake
from controller.inbox.pending import PendingByInbox
from controller.inbox.pump import Feed, Pump, message_of
from controller.inbox.runner import Runner
from controller.inbox.schedule import Doubt, Line, Position, Tick, open_schedule, received
from tests.simulation.api_server import ApiServer, InMemory
from tests.simulation.virtual_time import VirtualLoop
from tests.testbed.manifests import as_restored, resource
from tests.testbed.steps import charge_step

BOOKMARK = operation_name("job", ("bookmark",))
START = moment_of("2027-01-01T00:00:30Z")
MINUTE = 60


class Scene(InMemory):
    """It starts at 00:00:30. An Operation ends, and is forgotten, at once unless `keeps_operations`."""

    def __init__(self):
        self.server = ApiServer(self.clock)
        self.server.watchers.append(self._notice)
        self.times, self.dead, self.runners = [], [], []
        self.keeps_operations, self.writes_left = False, None
        self.pending = PendingByInbox(cluster_wide=True)
        self.pending.listed(None, set())

    def clock(self):
        return START + asyncio.get_running_loop().time()

    async def request(self, identity, method, path, **options):
        if method != "GET" and "status" not in path and self.writes_left is not None:
            if self.writes_left == 0:
                raise Unreachable("cut off")
            self.writes_left -= 1
        return await super().request(identity, method, path, **options)

    def _notice(self, before, after):
        if after and after.get("kind") == "Inbox":
            for runner in self.runners:
                runner.update(after)
        elif after and after.get("kind") == "Operation" and not before:
            is_dead = DEAD_LETTER_LABEL in after["metadata"]["labels"]
            (self.dead if is_dead else self.times).append(after["spec"]["inputs"]["time"])
            if self.keeps_operations:
                self.pending.seen(after, deleted=False)
            else:
                asyncio.get_running_loop().call_soon(self.forget, after)

    def forget(self, operation):
        self.server.wipe("Operation", operation["metadata"]["name"])
        self.pending.seen(operation, deleted=True)

    @property
    def minutes(self):
        return [round(moment_of(time) - START + 30) // MINUTE for time in self.times]

    @property
    def status(self):
        return self.server.get("Inbox", "job")["status"]

    def apply(self, cron="* * * * *", schedule=None, **spec):
        source = {"schedule": {"cron": cron, **(schedule or {})}}
        steps = [charge_step(ref="${inputs.time}")]
        self.server.apply(
            resource("Inbox", "job", source=source, inputs={"time": "${message.time}"}, steps=steps, **spec)
        )
        owned = {"f:spec": {"f:source": {"f:schedule": {f"f:{field}": {} for field in source["schedule"]}}}}
        managed = [{"time": timestamp(self.clock()), "fieldsV1": owned}]
        self.server.patch("Inbox", "job", {"metadata": {"managedFields": managed}})

    def intake(self):
        return Intake(ClusterServices.on(self, Templates(), None, None, self.clock), self.pending)

    @asynccontextmanager
    async def operator(self):
        runner = Runner(self.intake(), self.server.get("Inbox", "job"), None, leading=True)
        self.runners.append(runner)
        task = asyncio.create_task(runner.run())
        await asyncio.sleep(0.1)
        yield
        self.runners.remove(runner)
        await cancel_and_wait([task])

    async def run(self, minutes):
        async with self.operator():
            await wait(minutes)


async def wait(minutes):
    await asyncio.sleep(minutes * MINUTE)


def play(story):
    async def begin():
        await story(Scene())

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(begin())


def on_virtual_time(story):
    return lambda: play(story)


def test_a_daily_0230_in_berlin_runs_365_times_in_a_year(monkeypatch):
    monkeypatch.setattr("controller.inbox.schedule._LONGEST_SLEEP", 86400)

    async def story(scene):
        scene.apply("30 2 * * *", {"timeZone": "Europe/Berlin"})
        body = scene.server.get("Inbox", "job")
        inbox = await read_inbox(body, Templates())

        def opener(bookmark, _):
            return open_schedule(inbox.source.schedule, lambda: body, scene.clock, lambda _: None, bookmark)

        pump = Pump(scene.intake(), lambda: inbox, lambda _: None)
        await asyncio.wait([asyncio.create_task(pump.run(Feed("", None, opener)))], timeout=365 * 86400)
        assert len(scene.times) == len({time[:10] for time in scene.times}) == 365
        assert [time for time in scene.times if time[11:16] != "02:30"] == ["2027-03-28T03:00:00+02:00"]

    play(story)


@on_virtual_time
async def test_ticks_count_from_the_creation_and_missed_ones_run_in_order(scene):
    scene.apply()
    await wait(2)
    await scene.run(1)
    await wait(3)
    await scene.run(1)
    assert scene.minutes == [1, 2, 3, 4, 5, 6, 7]
    assert (scene.status["lastTick"], scene.status["nextTick"]) == tuple(
        f"2027-01-01T00:0{minute}:00Z" for minute in (7, 8)
    )


@on_virtual_time
async def test_latest_runs_only_the_last_of_a_year_of_missed_ticks(scene):
    scene.apply(schedule={"catchUp": "Latest"})
    await wait(525_600)
    await scene.run(1)
    assert scene.minutes == [525_600, 525_601]


@on_virtual_time
async def test_between_ticks_nothing_is_written(scene):
    scene.apply("@daily")
    async with scene.operator():
        await wait(1)
        scene.server.writes.clear()
        await wait(10)
    assert scene.server.writes == []


@on_virtual_time
async def test_each_tick_is_of_the_line_that_held_at_its_time_also_while_suspended(scene):
    scene.apply("*/2 * * * *", suspend=True)
    async with scene.operator():
        await wait(4)
        scene.apply("*/3 * * * *", suspend=True)
        await wait(6)
        scene.apply("*/7 * * * *", suspend=True)
        await wait(5)
        assert (scene.minutes, scene.status["nextTick"]) == ([], "2027-01-01T00:02:00Z")
        scene.apply("*/7 * * * *")
        await wait(1)
    assert scene.minutes == [2, 4, 6, 9, 14]


@on_virtual_time
async def test_an_edit_that_no_operator_saw_holds_from_when_it_was_made(scene):
    scene.apply("*/5 * * * *")
    await scene.run(1)
    await wait(6)
    scene.apply("* * * * *", {"timeZone": "Asia/Tokyo"})
    await wait(2)
    await scene.run(0.1)
    assert scene.times == ["2027-01-01T00:05:00Z", "2027-01-01T09:08:00+09:00", "2027-01-01T09:09:00+09:00"]


@on_virtual_time
async def test_a_wrong_line_is_named_and_mending_it_fills_nothing_in(scene):
    scene.apply("61 * * * *")
    async with scene.operator():
        await wait(3)
        assert "source.schedule.cron: bad minute" in scene.status["message"]
        scene.apply()
        await wait(1)
    assert scene.minutes == [4]


@pytest.mark.parametrize("writes", range(8))
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_crash_after_any_write_neither_repeats_nor_loses_a_tick(writes, is_forgotten):
    async def story(scene):
        scene.apply(retention="2m" if is_forgotten else "1h")
        scene.keeps_operations, scene.writes_left = not is_forgotten, writes
        await scene.run(3)
        await wait(5)
        scene.writes_left = None
        await scene.run(0.1)
        # A tick that was on its way so long ago may or may not have run, and a person has to say.
        assert len(scene.dead) == (is_forgotten and writes in (2, 3, 5, 6))
        assert scene.times == sorted(set(scene.times))
        assert len({*scene.times, *scene.dead}) == 8

    play(story)


@on_virtual_time
async def test_two_that_both_think_they_lead_run_each_tick_once(scene):
    scene.apply()
    async with scene.operator(), scene.operator():
        await wait(5)
    assert (scene.minutes, scene.dead) == ([1, 2, 3, 4, 5], [])


@pytest.mark.parametrize(("catch_up", "expected"), [("All", [1, 2]), ("Latest", [1, 4])])
def test_at_max_pending_ticks_wait(catch_up, expected):
    async def story(scene):
        scene.apply(schedule={"catchUp": catch_up}, maxPending=1)
        scene.keeps_operations = True
        async with scene.operator():
            await wait(4)
            assert scene.minutes == [1] and "paused" in scene.status["message"]
            scene.forget(*scene.server.all("Operation"))
            await wait(0.1)
        assert scene.minutes == expected

    play(story)


@on_virtual_time
async def test_at_max_stored_ticks_wait(scene):
    scene.apply(maxStored=100)
    scene.keeps_operations = True
    async with scene.operator():
        await wait(3)
        assert scene.minutes == [1] and "maxStored" in scene.status["message"]
        scene.apply()
        await wait(0.2)
    assert scene.minutes == [1, 2, 3]


@pytest.mark.parametrize(
    ("bookmark", "expected"), [("restored", [1, 2, 3, 4, 5]), ("left", [1, 2, 5]), ("gone", [1, 2, 5])]
)
def test_a_restored_inbox_catches_up_and_a_new_one_counts_from_its_creation(bookmark, expected):
    async def story(scene):
        scene.apply()
        await scene.run(2)
        saved = as_restored(scene.server.get("Secret", BOOKMARK))
        scene.server.wipe("Inbox", "job")
        if bookmark != "left":
            scene.server.wipe("Secret", BOOKMARK)
        await wait(2)
        if bookmark == "restored":
            scene.server.apply(saved | {"kind": "Secret"})
        scene.apply()
        await scene.run(1)
        assert scene.minutes == expected
        (owner,) = scene.server.get("Secret", BOOKMARK)["metadata"]["ownerReferences"]
        assert owner["uid"] == scene.server.get("Inbox", "job")["metadata"]["uid"]

    play(story)


@on_virtual_time
async def test_without_its_bookmark_it_goes_on_from_its_status(scene):
    scene.apply(retention="2m")
    async with scene.operator():
        await wait(5)
        scene.server.wipe("Secret", BOOKMARK)
        await wait(2)
    assert (scene.minutes, scene.dead) == ([1, 2, 3, 4, 5, 6, 7], [])


def test_keys_and_bookmarks_are_as_they_were_released():
    golden = json.loads((Path(__file__).parents[2] / "golden" / "inbox-schedule.json").read_text())
    tick = Tick(int(moment_of("2027-02-01T00:30:00+01:00")), "Europe/Berlin")
    for zone in (tick.zone, "UTC"):
        message = message_of(received(tick._replace(zone=zone), None))
        assert (operation_name("job", message.identity), message.id) == (golden["name"], golden["id"])
    position = Position(
        format=1,
        lines=[Line(cron="30 0 1 * *", time_zone=tick.zone, since=START)],
        after=tick.at,
        last=tick.time,
        doubt=Doubt(through=tick.at + 28 * 86400, since=tick.at + 28 * 86400 + 0.5),
    )
    assert position.wire() == golden["notes"]
    assert Position.model_validate(golden["notes"]).upcoming().time == "2027-03-01T00:30:00+01:00"
