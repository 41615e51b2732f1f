"""A chaos run that passes is evidence only if its check can fail."""

import pytest

from hack.chaos.verdict import Findings, judge
from hack.chaos.workload import Effect

LANES = {"a1": "a", "b1": "b", "a2": "a", "free": None, "a3": "a"}
ASKED = [Effect("key", ref, lane, is_declared=False) for ref, lane in LANES.items()]


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        ("free a1 a2 a3 b1", Findings(5, [], [], [])),
        ("a1 b1 a2 free a3 a1", Findings(6, ["a1"], [], [])),
        ("a1 b1 a3", Findings(3, [], ["a2", "free"], [])),
        ("a2 a3 a1 b1 free", Findings(5, [], [], ["a2", "a3"])),
        ("a3 a1 b1 free", Findings(4, [], ["a2"], ["a3"])),
    ],
)
def test_it_finds_duplicates_losses_and_disorder(arrivals, expected):
    assert judge(ASKED, arrivals.split()) == expected
