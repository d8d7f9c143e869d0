import json

import pytest
from hypothesis import given, settings, strategies as st

from dispatch import BadInput
from workers.pipelines.agents.prompt_checks import task_problems
from workers.pipelines.agents.prompts import filled, system_prompt, text_or_file

ROW = {
    "id": "a",
    "question": "Pick one",
    "choices": ["teal", "café"],
    "doc": {"title": "Tides", "pages": [{"n": 4}]},
    "meta.lang": "en",
    "first name": "Ada",
    "price": "2.5",
    "hint": None,
    "answer": 1,
}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{choices}", '["teal", "café"]'),
        ("{choices:letters}", "A. teal\nB. café"),
        ("{choices[0]} {choices.1} {choices[-1]}", "teal café café"),
        ("{doc.title} {doc[title]} {doc.pages[0].n:02d}", "Tides Tides 04"),
        ("{doc['title']} {doc[\"pages\"][0]['n']} {choices: letters}", "Tides 4 A. teal\nB. café"),
        ("{{{{ question }}}} {{question|upper}} {id}", "{{ question }} {question|upper} a"),
        ("{meta.lang} {first name} { question }", "en Ada Pick one"),
        ("{price:.2f} [{hint}]", "2.50 []"),
        (
            '{id}. Keep {{name}} slots. Reply as {"a": {"b": 1}}',
            'a. Keep {name} slots. Reply as {"a": {"b": 1}}',
        ),
        ('{"a": {"b": {answer}}} {{"c": {{"d": 1}}}}', '{"a": {"b": 1}} {"c": {"d": 1}}'),
        (r"{id} \boxed{{}} \boxed{{{answer}}}", r"a \boxed{} \boxed{1}"),
    ],
)
def test_fields_are_filled_in(template, text):
    assert filled(template, ROW) == text


@pytest.mark.parametrize(
    "template",
    [
        "{yes|no} {answer (a number)} {% raw %}",
        r"\boxed{answer} \frac{a}{b} x^{2}",
        "{answer: a number} {your reasons here} {} {1, 2} { x } {",
    ],
)
def test_maths_and_prose_stay_as_they_are(template):
    assert filled(template, ROW) == template


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{qestion}", 'Did you mean "question"?'),
        ("{frist name}", 'Did you mean "first name"?'),
        ("{passage}", "write {{passage}}"),
        ("{doc.titel}", 'Did you mean "title"?'),
        ("{choices[2]}", 'there is no "2"'),
        ("{question.__class__}", 'there is no "__class__"'),
        ("{question:.2f}", "does not fit"),
        ("{question:letters}", "does not fit"),
        ("{{ question }}", "not Jinja"),
        ("{question} {{ choices }}", "not Jinja"),
        ("{question} {% for each in choices %}", "not Jinja"),
        ("{choices | join}", "no filters or calls"),
        ("{question.strip()}", "no filters or calls"),
        ("{row['question']}", 'unknown field "row"'),
    ],
)
def test_what_cannot_be_filled_in_is_refused(template, cause):
    with pytest.raises(BadInput) as refused:
        filled(template, ROW)

    assert cause in str(refused.value)


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["{a}", "{n:03d}", "{a!r}", "{{", "}}", " text "])), st.text())
def test_a_template_that_python_can_format_gives_the_same_text(pieces, value):
    template, row = "".join(["{n}", *pieces]), {"a": value, "n": 7}

    assert filled(template, row) == template.format_map(row)


@settings(derandomize=True)
@given(st.recursive(st.integers(), lambda inner: st.dictionaries(st.sampled_from("abc"), inner)))
def test_a_json_example_stays_whole_beside_an_escape(example):
    assert filled("{id} {{x}} " + json.dumps(example), ROW) == "a {x} " + json.dumps(example)


def test_a_system_prompt_takes_the_context_and_keeps_its_other_braces():
    template = "{context} GET /v1/{region} {{ x }} {{answer}} \\boxed{answer}"

    assert (
        system_prompt(template, "{notes}", ROW) == "{notes} GET /v1/{region} {{ x }} {answer} \\boxed{answer}"
    )


@pytest.mark.parametrize("name", ["system.j2", "PROMPT", "my prompt.prompt"])
def test_a_prompt_file_may_have_any_name(project, name):
    project.write(name, "Be brief.")

    assert text_or_file(name, project.folder) == "Be brief."


@pytest.mark.parametrize("name", ["promt.md", "system.j2", "./system", "prompts/my prompt.md"])
def test_a_missing_prompt_file_is_not_sent_as_text(project, name):
    project.write("prompts/other.md", "")

    with pytest.raises(BadInput, match="no such"):
        text_or_file(name, project.folder)


@pytest.mark.parametrize(
    "text", ["Convert.", "Write it to out.txt", "{doc.title}", "~5 words", "yes/no", "x" * 300]
)
def test_text_is_not_taken_for_a_file(project, text):
    assert text_or_file(text, project.folder) == text


@pytest.mark.parametrize(
    ("agent", "params", "cause"),
    [
        ("react", {"user": "{question} {hint}"}, 'agent.params.user, for the task "b": {hint}'),
        ("react", {"prompt": "Use {contxt}"}, "{contxt}: a system prompt takes only {context}"),
        ("react", {"prompt": "Answer {question}"}, "fields go in `user`"),
        ("codex", {"prompt": "Solve {problem}"}, 'agent.params.prompt, for the task "a"'),
        ("codex", {"prompt": "Solve it."}, "names no field"),
        ("react", {"user": "question"}, "names no field"),
    ],
)
def test_prompts_are_tried_on_every_row(project, agent, params, cause):
    rows = [ROW, {"id": "b", "question": "And now?"}]

    [problem] = task_problems(agent, params, project.folder, rows)

    assert cause in problem
    assert task_problems(agent, {}, project.folder, rows) == []
    assert task_problems("agent.py:run", params, project.folder, rows) == []
