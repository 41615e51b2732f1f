"""Expressions that need CEL, and so a child process. No API server is used."""

import asyncio
import json
import subprocess
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.api.limits import MIB
from controller.api.problems import Invalid, Waiting
from controller.expressions.evaluator import Evaluator
from controller.expressions.sandbox import Budget, Sandbox
from controller.expressions.templates import Templates
from tests.testbed.waiting import eventually

LETTERS = "qwertyuiopasdfghjklzxcvbnm"
SCOPE = {
    "inputs": {"name": "Acme", "n": 3, "tags": ["b", "a"], "map": dict.fromkeys(LETTERS, 1), "nul": "a\0b"},
    "steps": {"skipped": {}, "each": {"eu": {"id": 7}}},
}
DOUBLING = '${["0123456789"]' + ".map(x, x + x + x + x + x + x + x + x)" * 10 + '[0].matches("b")}'
ENDLESS = "${cel.bind(l, lists.range(300000), lists.range(9000).exists(i, -1 - i in l))}"


@pytest.fixture(scope="module")
def templates():
    shared = Templates()
    yield shared
    asyncio.run(shared.close())


@pytest.fixture
async def own():
    """Templates with children of their own, and a shorter time limit."""
    templates = Templates(Evaluator(Sandbox(full=Budget(1.0, 512 * MIB))))
    yield templates
    await templates.close()


def workers():
    children = psutil.Process().children()
    return {
        child
        for child in children
        if child.status() != "zombie" and "cel_worker" in " ".join(child.cmdline())
    }


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (' {"a": "}"}.a ', "}"),
        ("'''it's }''' + r'\\d' + \"\\\"}\" // a } in a comment\n", "it's }\\d\"}"),
        ("inputs.n * 2", 6),
        ("[true, false].map(more, more ? inputs.n + 2 : null)", [5, None]),
        (
            "[true ? 'null' : null, false ? null : {'page': 2}, false ? [1] : null]",
            ["null", {"page": 2}, None],
        ),
        ("double(inputs.n) * 2.0", 6),
        ("has(steps.skipped.id)", False),
        ("has(steps.each.eu.id) && has(steps.each)", True),
        ("steps.each.map(region, steps.each[region].id)", [7]),
        ('inputs.?plan.orValue("free")', "free"),
        ('inputs.name.lowerAscii() + "-" + inputs.tags.sort().join("")', "acme-ab"),
        ("base64.encode(bytes(inputs.name))", "QWNtZQ=="),
        ("math.greatest(inputs.n, 5)", 5),
        ("inputs.tags.map(inputs, inputs + inputs)", ["bb", "aa"]),
        ('string(timestamp("2030-01-01T00:00:00Z") + duration("24h"))', "2030-01-02T00:00:00Z"),
        ('"$" + "{inputs.n}"', "${inputs.n}"),
    ],
)
async def test_an_expression_yields(templates, expression, expected):
    template = "${" + expression + "}"
    await templates.check(template, SCOPE.keys(), SCOPE["steps"].keys())
    assert json.dumps(await templates.value(template, SCOPE)) == json.dumps(expected)


@pytest.mark.parametrize(
    "expression",
    [
        "inputs.map.map(k, k)",
        "inputs.map.filter(k, true)",
        "inputs['map'].map(k, k != '', k)",
        "(true ? inputs.map : {}).map(k, k).filter(k, true)",
        "inputs.?map.orValue({}).map(k, k)",
        "[inputs.map].map(m, m.map(k, k))[0]",
        "[inputs.map].filter(m, true)[0].map(k, k)",
        "cel.bind(m, inputs.map, m).map(k, k)",
        "{'m': inputs.map}.m.map(k, k)",
        "[] + inputs\n  .map // every key\n  .map(k, k)",
        json.dumps(dict.fromkeys(LETTERS, 1)) + ".map(k, k)",
    ],
)
async def test_a_map_is_iterated_in_the_order_of_its_keys(templates, expression):
    assert await templates.value("${" + expression + "}", SCOPE) == sorted(LETTERS)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("inputs.nme + 'x'", 'inputs has no key "nme"; did you mean name?'),
        ("inputs.name + 1", "convert with int(), double() or string()"),
        ("inputs.tags.map(t, t +)", "Syntax error"),
        ("nothing(1)", "undeclared reference to 'nothing'"),
        ("inputs.?plan", ".orValue("),
        ("[inputs.?plan, 1]", "optional value"),
        ("bytes(inputs.name)", "base64.encode()"),
        ("[duration('1s')]", "use string()"),
        ("{1: 2}", "keys of a map must be text"),
        ("1.0 / 0.0", "infinite"),
        ("18446744073709551615u", "64 bits"),
        ("inputs.nul + ''", "NUL"),
        ("lists.range(20000).all(i, true)", "10,000"),
        ("inputs.map[lists.range(100).map(i, inputs.name).join()]", "Key not found"),
        ("['0123456789']" + ".map(x, x + x + x + x + x + x + x + x)" * 7, "16 MiB"),
    ],
)
async def test_an_error_quotes_the_expression_and_no_data(templates, expression, message):
    with pytest.raises(Invalid) as error:
        await templates.value("${" + expression + "}", SCOPE)
    assert str(error.value).startswith("${" + expression[:40])
    assert message in str(error.value)
    assert "Acme" not in str(error.value)


async def test_syntax_is_checked_without_data(templates):
    with pytest.raises(Invalid, match=r"a: \$\{inputs.n \+\}: Syntax error"):
        await templates.check({"a": "${inputs.n +}"}, {"inputs"}, set())


async def test_only_what_an_expression_mentions_is_sent(templates):
    assert (
        await templates.value("${inputs.n + 1}", {"inputs": {"n": 1, "x": object()}, "item": object()}) == 2
    )


keys = st.sampled_from(["a", "b", "if", "é", "a b", "0"])
data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters(min_codepoint=1, codec="utf-8")),
    lambda members: st.lists(members, max_size=2) | st.dictionaries(keys, members, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(value=data, draws=st.data())
def test_a_plain_selection_means_the_same_as_in_cel(templates, value, draws):
    selection, reached = "item", value
    for _ in range(draws.draw(st.integers(0, 3))):
        present = list(reached) if isinstance(reached, dict) else []
        present += range(len(reached)) if isinstance(reached, list) else []
        key = draws.draw(st.sampled_from([*present * 4, "a", 0]))
        dotted = key in ("a", "b", "if") and draws.draw(st.booleans())
        selection += f".{key}" if dotted else f"[{json.dumps(key, ensure_ascii=False)}]"
        reached = reached[key] if key in present else None

    def outcome(expression):
        try:
            return json.dumps(
                asyncio.run(templates.value("${" + expression + "}", {"item": value})), sort_keys=True
            )
        except Invalid:
            return "refused"

    assert outcome(selection) == outcome(f"({selection})")


async def test_a_large_response_can_be_searched(templates):
    rows = [{"id": index, "note": "x" * 2000} for index in range(8000)]
    assert await templates.value("${result.filter(r, r.id == 7999)[0].id}", {"result": rows}) == 7999


async def test_a_list_of_thousands_can_be_mapped(templates):
    assert await templates.value("${item.map(i, i + 1)}", {"item": list(range(4000))}) == list(range(1, 4001))


async def test_a_string_that_keeps_doubling_fails_alone(templates):
    with pytest.raises(Invalid, match="more memory than the limit"):
        await templates.value(DOUBLING, {})
    assert await templates.value("${1 + 1}", {}) == 2


async def test_slow_expressions_time_out_and_others_pass_them(own):
    slow = [asyncio.create_task(own.value(ENDLESS, {})) for _ in range(2)]
    await asyncio.sleep(0)
    assert await own.value("${1 + 1}", {}) == 2
    assert not any(task.done() for task in slow)
    for task in slow:
        with pytest.raises(Invalid, match="longer than the limit"):
            await task


async def test_expressions_that_wait_together_each_get_their_own_outcome(own):
    templates = ["${item + 1}"] * 300
    templates[3], templates[5], templates[200] = DOUBLING, "${item / 0}", "${size(lists.range(300000))}"
    outcomes = await asyncio.gather(
        *(own.value(template, {"item": item}) for item, template in enumerate(templates)),
        return_exceptions=True,
    )
    assert "more memory than the limit" in str(outcomes[3])
    assert "divide by zero" in str(outcomes[5])
    assert outcomes[200] == 300000
    others = [item for item in range(300) if item not in (3, 5, 200)]
    assert [outcomes[item] for item in others] == [item + 1 for item in others]


async def test_a_cancelled_caller_does_not_pass_its_answer_to_the_next(own):
    tasks = [asyncio.create_task(own.value("${item + 1}", {"item": number})) for number in range(20)]
    await asyncio.sleep(0.01)
    for task in tasks[::2]:
        task.cancel()
    assert await asyncio.gather(*tasks[1::2]) == list(range(2, 21, 2))


async def test_the_child_starts_on_demand_without_an_environment_and_is_replaced(own, monkeypatch):
    monkeypatch.setenv("OPERATOR_TOKEN", "private")
    others = workers()
    assert await own.value("${inputs.n}", SCOPE) == 3
    assert workers() == others
    assert await own.value("${1 + 1}", {}) == 2
    (child,) = workers() - others
    assert "OPERATOR_TOKEN" not in child.environ()
    child.kill()
    assert await own.value("${2 + 2}", {}) == 4
    await own.close()
    assert workers() == others


async def test_a_child_that_cannot_start_is_not_blamed_on_the_expression(own, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(tmp_path / "missing"))
        with pytest.raises(Waiting, match="cannot evaluate expressions"):
            await own.value("${1 + 1}", {})
    assert await own.value("${1 + 1}", {}) == 2


def test_the_child_ends_with_a_killed_parent_that_never_imported_cel():
    script = (
        "import asyncio, sys; from controller.expressions.templates import Templates; t = Templates();"
        "print(asyncio.run(t.value('${1 + 1}', {})), 'cel_expr_python' in sys.modules, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert parent.stdout.readline() == b"2 False\n"
        (child,) = psutil.Process(parent.pid).children()
        parent.kill()

    def has_ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(has_ended, "the child to end")
