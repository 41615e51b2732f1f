"""Some of the simulation's schedules, with the records in PostgreSQL."""

import pytest

from tests.simulation.lanes import LaneStory
from tests.simulation.schedule import InboxStory, run_schedule
from tests.simulation.world import BrokenPromise


@pytest.mark.parametrize("story", [None, InboxStory, LaneStory])
@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 100), marks=pytest.mark.slow)])
def test_the_promise_holds(postgres, story, seeds):
    for seed in seeds:
        try:
            run_schedule(seed, story=story, store_url=postgres.url_with_login())
        except BrokenPromise as broken:
            pytest.fail(f"seed {seed}: {broken}")
