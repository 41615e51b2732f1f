"""Checks that have passed are remembered, but only for just the same values."""

import pytest

from controller.actions.registry import Actions
from controller.api.problems import Invalid
from controller.expressions.templates import Templates
from controller.program.checks import check_owner
from controller.program.memo import Memo

CALL = {"connection": "api", "method": "POST", "path": "/${inputs.path}/${metadata.labels.team}"}
STEPS = [{"name": "a", "once": {"http": CALL}, "outputs": {"id": "${result.id}"}}]


async def check(labels=None, **spec):
    body = {
        "metadata": {"name": "order", "labels": labels or {"team": "blue"}},
        "spec": {"steps": STEPS, "inputs": {"path": "x"}, "outputs": {"id": "${steps.a.id}"}} | spec,
    }
    await check_owner("Operation", body, Templates(), Actions())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": {"other": "x"}}, 'inputs has no key "path"'),
        ({"labels": {"other": "blue"}}, 'labels has no key "team"'),
        ({"outputs": {"id": "${steps.a.typo}"}}, "declares no output typo"),
        ({"outputs": {"id": "${inputs.typo}"}}, 'inputs has no key "typo"'),
    ],
)
async def test_a_spec_that_has_passed_vouches_for_no_other(change, message):
    await check()
    for _ in range(2):
        with pytest.raises(Invalid, match=message):
            await check(**change)


def test_a_full_memo_forgets_what_was_used_longest_ago():
    memo, texts = Memo(), [f"{number:02}" * 10_000 for number in range(40)]
    for text in texts:
        memo.put(text, text[:2])
        assert memo.get(texts[0]) == "00"
    assert [memo.get(text) for text in (texts[1], texts[-1])] == [None, "39"]
