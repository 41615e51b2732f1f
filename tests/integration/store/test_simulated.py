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


def test_a_repeat_resumes_an_operation_whose_deletion_the_store_has_yet_to_hear_of(postgres):
    run_schedule(1749, store_url=postgres.url_with_login())
