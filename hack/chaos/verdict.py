"""Compares what was asked for with what the targets saw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hack.chaos.workload import Effect


@dataclass(frozen=True)
class Findings:
    seen: int
    duplicated: list[str]
    lost: list[str]
    out_of_order: list[str]  # each came before one that is ahead of it in its lane


def judge(asked: Sequence[Effect], arrivals: Sequence[str]) -> Findings:
    counts = Counter(arrivals)
    first_arrival = {ref: position for position, ref in enumerate(counts)}
    latest_ahead: dict[str, int] = {}
    out_of_order = []
    for effect in asked:
        if effect.lane and effect.ref in first_arrival:
            if first_arrival[effect.ref] < latest_ahead.get(effect.lane, 0):
                out_of_order.append(effect.ref)
            else:
                latest_ahead[effect.lane] = first_arrival[effect.ref]
    return Findings(
        seen=sum(counts[effect.ref] for effect in asked),
        duplicated=[effect.ref for effect in asked if counts[effect.ref] > 1],
        lost=[effect.ref for effect in asked if not counts[effect.ref]],
        out_of_order=out_of_order,
    )
