"""Outputs that no step declares, names with a hyphen, and other tools' ways to write a variable."""

import pytest

from controller.api.problems import Invalid
from controller.expressions.mistakes import check_outputs_exist, undeclared_outputs, warnings_for
from tests.unit.expressions.test_templates import now, refusal, templates

EARLIER = [
    {"name": "a", "once": {}, "outputs": {"id": "${result.id}"}},
    {"name": "create-db", "ensure": {}, "outputs": {"host": "${result.host}"}},
    {"name": "each", "forEach": {"items": []}, "ensure": {}, "outputs": {"id": "${result.id}"}},
]


def using(text, **step):
    return [*EARLIER, {"name": "last", "once": {"http": {"json": text}}, **step}]


def warnings(text, **step):
    return [str(each) for each in warnings_for({"inputs": {"team": "a"}, "steps": using(text, **step)})]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("steps.a.outputs.id", "leave out .outputs"),
        ("has(steps.a.outputs.id)", "leave out .outputs"),
        ("steps.a.ID", "did you mean id?"),
        ("steps.a.incarnation", "declares no output incarnation"),
        ('size(steps["create-db"].port) > 1', "outputs: {port: ${result.port}}"),
        ('steps.each["x"].outputs.id', "leave out .outputs"),
        ("steps.each[item.name].host", "step each declares no output host"),
        ('secret(steps.a.name, "key")', "declares no output name"),
        ("steps.a.name.?first.orValue(1)", "declares no output name"),
    ],
)
def test_an_output_that_is_not_declared_is_an_error(expression, message):
    with pytest.raises(Invalid) as refused:
        check_outputs_exist(undeclared_outputs(using("${" + expression + "}"), {}))
    assert message in refused.value.reason
    assert refused.value.path == ("steps", 3, "once", "http", "json")
    with pytest.raises(Invalid, match=r"^outputs\.x: "):
        check_outputs_exist(undeclared_outputs(EARLIER, {"x": "${" + expression + "}"}))


@pytest.mark.parametrize(
    "expression",
    [
        "steps.a.id.anything",
        "steps.a",
        "steps.a.size()",
        "steps.a[inputs.which]",
        'steps["create-db"].incarnation',
        "steps.each.outputs",
        "steps.each[item].id",
        "steps.each.map(key, steps.each[key].id)",
        "inputs.all.map(steps, steps.a.other)",
        '"eu" in steps.each',
    ],
)
def test_what_may_be_there_passes(expression):
    check_outputs_exist(undeclared_outputs(using("${" + expression + "}"), {}))
    assert warnings("${" + expression + "}") == []


@pytest.mark.parametrize(
    ("expression", "step"),
    [
        ("has(steps.a.x) ? steps.a.x : 1", {}),
        ('"x" in steps.a ? steps.a.x : 1', {}),
        ("steps.a.?x.orValue(1)", {}),
        ("steps.?a.x.orValue(1)", {}),
        ("steps.a.x", {"when": "${has(steps.a.x)}"}),
    ],
)
def test_a_guarded_use_is_only_a_warning(expression, step):
    check_outputs_exist(undeclared_outputs(using("${" + expression + "}", **step), {}))
    assert "step a declares no output x" in warnings("${" + expression + "}", **step)[0]


def test_an_output_that_is_recorded_all_the_same_passes():
    check_outputs_exist(
        undeclared_outputs(using("${steps.a.x}"), {}), lambda step, output: (step, output) == ("a", "x")
    )


def test_a_name_with_a_hyphen_goes_in_brackets():
    scope = {"steps": {"create-db": {"id": 7}}}
    assert now(templates.value('${steps["create-db"].id}', scope)) == 7
    for written in ("steps.create-db.id", "has(steps.create-db.id)", "steps.?create-db.id"):
        checking = templates.check("${" + written + "}", {"steps"}, {"create-db"})
        assert 'write steps["create-db"]' in refusal(checking)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("team-{{ inputs.team }}", "${inputs.team}"),
        ("{{inputs.team}} of ${inputs.team}", "${inputs.team}"),
        ("$(steps.a.id)", "${steps.a.id}"),
        ("{metadata.name}", "${metadata.name}"),
        ('{{ secret("a", "b") }}', '${secret("a", "b")}'),
    ],
)
def test_another_tools_spelling_of_our_variable_is_a_warning(text, meant):
    (warning,) = warnings(text)
    assert warning.startswith("steps[3].once.http.json: ") and warning.endswith(meant)


@pytest.mark.parametrize(
    "text",
    [
        "{{ .Values.inputs.team }} {{ $labels.instance }} {{ .CommonLabels.alertname }}",
        '{{ template "slack.title" . }} {{ range .Alerts }}{{ end }}',
        "{{inputs.parameters.message}} {{steps.generate.outputs.result}} {{item}}",
        "$${{ inputs.team }} $${inputs.team} $(date) {name}",
        '${"{{ inputs.team }}"}',
    ],
)
def test_text_for_another_template_engine_is_left_alone(text):
    assert warnings(text) == []


def test_item_and_message_count_where_they_exist():
    assert warnings("{{ item }}", forEach={"items": []})
    assert warnings_for({"source": {}, "inputs": {"id": "{{ message.body.id }}"}})
    assert warnings_for({"inputSchema": {"properties": {"team": {}}}, "steps": using("{{ inputs.team }}")})


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("postgresql://app:%s@db/app", 1),
        ("amqp://%s:%s@${inputs.team}", 2),
        ("redis://:${base64(secret('a', 'b'))}@cache", 1),
        ("postgresql://app:${urlencode(secret('a', 'b'))}@db/app", 0),
        ("https://%s/users/a@b.test", 0),
        ("https://hooks.test/%s?to=a@b.test", 0),
        ("%s", 0),
    ],
)
def test_a_secret_that_could_break_a_url_gets_a_warning(text, count):
    found = warnings(text.replace("%s", "${secret('a', 'b')}"))
    assert len(found) == count and all("urlencode(...)" in each for each in found)


def test_so_does_one_in_a_connection():
    (warning,) = warnings_for({"postgres": {"url": "postgresql://app:${secret('a', 'b')}@db"}})
    assert warning.path == ("postgres", "url")
