"""Templates whose expressions are plain selections. None of this may start a process or suspend."""

import json
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from controller.api.base import Json, Model
from controller.api.marks import Mark, Render
from controller.api.problems import Invalid
from controller.expressions.holes import SecretRef
from controller.expressions.judge import Judge
from controller.expressions.scanner import Placeholder, scan
from controller.expressions.sealed import (
    UNKNOWN_TEXT,
    Ident,
    Literal,
    display,
    effect_fields,
    has_unknown,
    reveal,
    seal,
    secret_refs,
    sql_parts,
)
from controller.expressions.selections import UNKNOWN
from controller.expressions.templates import Templates, selections_of


class Inner(Model):
    text: Annotated[str, Render.TEXT] = Field(default="unset", min_length=1)
    done_when: Annotated[str | None, Render.ANSWER] = None
    rows: Annotated[int | str | None, Render.VALUE, Mark.NOT_IN_FINGERPRINT] = None


class Call(Model):
    body: Annotated[Json, Render.VALUE] = None
    text: Annotated[str | None, Render.TEXT] = None
    path: Annotated[str | None, Render.PATH, Mark.SEES_ID] = None
    sql: Annotated[str | None, Render.SQL] = None
    html: Annotated[str | None, Render.HTML] = None
    outputs: Annotated[Json, Render.ANSWER] = None
    unmarked: str | None = None
    inner: list[Inner] = Field(default_factory=list)


templates = Templates()
SCOPE = {
    "inputs": {
        "name": "acme",
        "n": 3,
        "whole": 2.0,
        "on": True,
        "none": None,
        "tags": ["a"],
        "a b": {"c": 1},
    },
    "steps": {"skipped": {}, "each": {"eu": {"id": 7}}, "later": UNKNOWN},
}
TOKEN = SecretRef("api", "token")
SECRET = '${secret("api", "token")}'


def now(coroutine):
    with pytest.raises(StopIteration) as stop:
        coroutine.send(None)
    return stop.value.value


def refusal(coroutine):
    with pytest.raises(Invalid) as error:
        coroutine.send(None)
    return str(error.value)


def rendered(data=None, **fields):
    return now(templates.render(Call(**fields), {**SCOPE, "item": data}))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("${inputs.n}", 3),
        ("${ inputs.none }", None),
        ("${inputs.whole}", 2),
        ("${inputs.tags}\n", ["a"]),
        ("${inputs.name}\n", "acme\n"),
        ("${inputs.tags[0]}-${inputs.on}-${inputs.whole}", "a-true-2"),
        ("${inputs['a b'].c}", 1),
        ("${inputs.`a b`.c}", 1),
        ('${steps.each["eu"].id}', 7),
        ("$${HOME} costs $5 {x}", "${HOME} costs $5 {x}"),
        ({"${inputs.n}": ["${inputs.n}"]}, {"3": [3]}),
    ],
)
def test_a_template_yields(template, expected):
    assert json.dumps(now(templates.value(template, SCOPE))) == json.dumps(expected)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"a": ["${inputs.nme}"]}, 'a[0]: ${inputs.nme}: inputs has no key "nme"; did you mean name?'),
        ("${input.name}", "unknown name input; did you mean inputs?"),
        ("echo ${HOME}", "for a literal ${ write $${"),
        ("echo ${#list[@]}", "for a literal ${ write $${"),
        ("${inputs.name", "no closing }; for a literal ${ write $${"),
        ("${inputs['name}", "a string is never closed"),
        ("${}", "the expression is empty"),
        ("${inputs.tags[0}", "[ is never closed"),
        ("${steps.skipped.id}", "the step was skipped or has no outputs"),
        ("${inputs.tags[1]}", "inputs.tags has no index 1; its size is 1"),
        ("${inputs.name.first}", 'inputs.name is text, so it has no key "first"'),
        ("x${inputs.none}", "null, which cannot be part of text"),
        ("x${inputs.tags}", "a list, which cannot be part of text"),
        ("x${inputs}", "a map, which cannot be part of text"),
        ({"acme": 1, "${inputs.name}": 2}, "the same as another"),
        (SECRET, "secret() is only for"),
        ('${"Bearer " + secret("a", "b")}', "stands alone"),
        ('${secret("b")}', "a name and a key"),
        ('${secret("other/a", "b")}', "not a valid Secret name"),
        ("${ident(inputs.name)}", "only for SQL text"),
    ],
)
def test_a_mistake_is_named_without_showing_data(template, message):
    reason = refusal(templates.value(template, SCOPE))
    assert message in reason
    assert "acme" not in reason


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (2**63, "64 bits"),
        (1e19, "64 bits"),
        (float("nan"), "not a number"),
        ("\ud800", "not valid Unicode"),
        (b"x", "JSON cannot hold"),
        (nested(65), "64 levels"),
        (["x" * 1024] * 1025, "1 MiB"),
    ],
    ids=["integer", "whole float", "nan", "surrogate", "bytes", "depth", "size"],
)
def test_what_the_api_server_would_change_or_reject_is_refused(data, message):
    assert message in refusal(templates.render(Call(body="${item}"), {"item": data}))


def test_a_result_that_could_not_be_read_back_is_refused():
    call = Call(inner=[Inner(text="${item}")])
    assert refusal(templates.render(call, {"item": ""})).startswith("inner[0].text: once evaluated")


def test_a_condition_is_a_boolean():
    assert now(templates.condition("${inputs.on}\n", SCOPE)) is True
    assert now(templates.condition(False, SCOPE)) is False
    assert now(templates.condition("${steps.later.ok}", SCOPE)) is UNKNOWN
    assert "this is a number" in refusal(templates.condition("${inputs.n}", SCOPE))
    assert "one whole ${...}" in refusal(templates.condition("inputs.on", SCOPE))
    assert "one whole ${...}" in refusal(templates.condition("${inputs.n} == 3", SCOPE))


@pytest.mark.parametrize(
    ("path", "data"),
    [
        ("/c/${item}", ""),
        ("/c/${item}", ".."),
        ("/c/${item}/x", "."),
        ("/c/.${item}", "."),
        ("${item}?a", ".."),
    ],
)
def test_data_cannot_make_a_path_name_its_parent(path, data):
    assert "name something else" in refusal(templates.path(path, {"item": data}))
    sealed = rendered(path=path.replace("${item}", SECRET))
    with pytest.raises(Invalid, match="name something else"):
        reveal(sealed, {TOKEN: data})


def test_data_adds_no_markup_unless_it_is_the_whole_page():
    sealed = rendered('<a href="x">', html="<p>${item}</p>" + SECRET)
    assert reveal(sealed, {TOKEN: "a&b"}).html == "<p>&lt;a href=&quot;x&quot;&gt;</p>a&amp;b"
    assert rendered("<p>mine</p>", html="${item}\n").html == "<p>mine</p>\n"


def test_a_secret_in_a_path_is_encoded_without_its_newline():
    assert reveal(rendered(path="/hook/" + SECRET), {TOKEN: "a/b\n"}).path == "/hook/a%2Fb"


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT ${inputs.n}", "pass values as :name"),
        ("SELECT " + SECRET, "only ${ident(...)} and ${literal(...)}"),
        ('${ident(secret("a", "b"))}', "directly inside literal()"),
        ("${ident(inputs.name) + ident(inputs.name)}", "stands alone"),
        ("${ident(inputs.n)}", "this is a number"),
        ("${literal(inputs.tags)}", "this is a list"),
    ],
)
def test_sql_text_takes_only_quoted_parts(sql, message):
    assert message in refusal(templates.render(Call(sql=sql), SCOPE))


def test_rendering_leaves_answers_unmarked_and_unset_fields_alone():
    sealed = rendered(
        outputs="${result.id}", unmarked=SECRET, inner=[Inner(done_when="${result.ok}", rows=1)]
    )
    assert reveal(sealed, {}).wire() == {
        "outputs": "${result.id}",
        "unmarked": SECRET,
        "inner": [{"doneWhen": "${result.ok}", "rows": 1}],
    }
    assert effect_fields(sealed) == {"unmarked": SECRET, "inner": [{}]}


def test_what_a_later_step_will_give_is_unknown():
    assert now(templates.value({"a": ["${steps.later.id}"]}, SCOPE)) is UNKNOWN
    assert now(templates.value("${steps}", SCOPE)) is UNKNOWN
    assert now(templates.value("${has(steps.later.id)}", SCOPE)) is UNKNOWN
    sealed = rendered(body={"${steps.later.a}": 1, "${steps.later.b}": 2}, text="id ${steps.later.id}")
    assert has_unknown(sealed)
    assert reveal(sealed, {}).text == display(sealed.text) == f"id {UNKNOWN_TEXT}"
    assert "not known yet" in refusal(Judge(templates, SCOPE).condition("${steps.later.ok}"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call(text="${result.id}"), "text: ${result.id}: unknown name result"),
        (Call(text="${id}"), "unknown name id"),
        (Call(body={"a": "${steps.chrge.id}"}), "no earlier step is named chrge; did you mean charge?"),
        (Call(outputs={"a": SECRET}), "secret() is only for"),
        (Call(inner=[Inner(done_when="result.done")]), "inner[0].doneWhen: a condition is one whole"),
    ],
)
def test_mistakes_are_found_before_there_is_data(call, message):
    fine = Call(path="/${id}/" + SECRET, outputs="${response.status}${result}", text="${steps.charge.id}")
    now(templates.check(fine, {"inputs", "steps"}, {"charge"}))
    assert message in refusal(templates.check(call, {"inputs", "steps"}, {"charge"}))


def test_only_what_is_needed_later_is_captured():
    call = Call(
        text="${inputs.name}", outputs="${result.x == inputs.n && has(steps.skipped.id)}${steps.later.id}"
    )
    assert now(templates.capture(call, SCOPE)) == {"inputs": {"n": 3}, "steps": {"skipped": {}}}
    assert now(templates.capture_all(call, SCOPE))["inputs"] == {"n": 3, "name": "acme"}


@pytest.mark.parametrize(
    ("expression", "roots"),
    [
        ("inputs.l.map(item, item.x)", {"inputs"}),
        ("inputs.l.exists(x, x == item) || x", {"inputs", "item", "x"}),
        ("cel.bind(item, [item, 1], item)", {"item"}),
        ("cel.bind(item, [2, 1], item)", set()),
        ("math.abs(a.?steps.orValue(1)) in [b] ? 'steps' : type(c) == string", {"a", "b", "c"}),
    ],
)
def test_loop_variables_and_libraries_are_not_variables(expression, roots):
    assert {selection[0] for selection in selections_of("${" + expression + "}")} == roots


def test_sealed_calls_keep_their_stored_spelling():
    sealed = rendered(
        "it's ${x} 100% é",
        body={
            "data": "${item}",
            "n": "${inputs.whole}",
            "token": "Bearer " + SECRET,
            "later": "${steps.later.id}",
        },
        path="/a/${item}/" + SECRET,
        html="<b>${item}</b>" + SECRET,
        sql='${ident(item)} ${literal(item)} ${literal(inputs.none)} ${literal(secret("api", "token"))}',
    )
    golden = Path(__file__).parents[2] / "golden" / "sealed-call.json"
    assert sealed.wire() == json.loads(golden.read_text(encoding="utf-8"))


FRAGMENTS = [
    "$",
    "{",
    "}",
    "${",
    "$${",
    "${}",
    "secret:api/token",
    "unknown",
    SECRET,
    'ident:"x"',
    "%7D",
    "/",
    ".",
]
hostile_text = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=8).map("".join)
hostile_data = st.recursive(
    hostile_text | st.booleans() | st.none(),
    lambda members: st.lists(members, max_size=3) | st.dictionaries(hostile_text, members, max_size=3),
    max_leaves=6,
)


@given(hostile_data)
def test_data_comes_back_unchanged_and_is_never_a_hole(data):
    sealed = Call.model_validate_json(json.dumps(rendered(data, body="${item}").wire()))
    assert sealed.body == seal(data)
    assert not secret_refs(sealed) and not has_unknown(sealed)
    assert reveal(sealed, {}).body == display(sealed.body) == data


@settings(max_examples=300)
@given(hostile_text, hostile_text, hostile_text)
def test_data_beside_data_or_a_secret_forges_no_hole(left, right, secret):
    sealed = rendered([left, right], text="${item[0]}${item[1]}" + SECRET + "${item[1]}{unknown}")
    assert secret_refs(sealed) == {TOKEN}
    assert not has_unknown(sealed)
    assert reveal(sealed, {TOKEN: secret}).text == left + right + secret + right + "{unknown}"


@given(hostile_text.filter(bool), hostile_text)
def test_data_in_sql_stays_one_quoted_part(data, secret):
    sealed = rendered(data, sql='A ${ident(item)} $${b} ${literal(item)}${literal(secret("api", "token"))}')
    parts = sql_parts(reveal(sealed, {TOKEN: secret}).sql)
    assert parts == ["A ", Ident(data), " ${b} ", Literal(data), Literal(secret)]


@given(hostile_text.filter(lambda text: text not in ("", ".", "..")))
def test_data_in_a_path_stays_one_segment(data):
    _, _, segment = reveal(rendered(data, path="/c/${item}"), {}).path.split("/")
    assert unquote(segment) == data
    assert not set(segment) & set("?#\\ \r\n")


@given(hostile_text)
def test_any_text_can_be_written_as_a_template(text):
    assert now(templates.text(text.replace("${", "$${"), {})) == text


SYNTAX = [
    *"${}()[]\"'`\\.,?: \nr1",
    "${",
    "${",
    "}",
    '"""',
    "//",
    "a",
    ".map(",
    "cel.bind(",
    "secret(",
    "literal(",
]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(SYNTAX), max_size=14).map("".join), st.booleans())
def test_the_scanner_refuses_cleanly_or_loses_nothing(text, wrapped):
    template = "${" + text + "}" if wrapped else text
    try:
        parts = scan(template)
    except Invalid as error:
        assert error.reason.startswith("${")
    else:
        written = [
            part.written if isinstance(part, Placeholder) else part.replace("${", "$${") for part in parts
        ]
        assert "".join(written) == template
