import pytest

from workers.judges.checks import task_problems
from workers.judges.structured import judge_json

ADA = {"name": "Ada", "born": {"year": 1815}, "alive": False}
TEXT = '{"alive": false, "born": {"year": 1815.0}, "name": "Ada"}'
SCHEMA = {"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}}


@pytest.mark.parametrize(
    "answer",
    [
        ADA,
        TEXT,
        f"Here it is [1]:\n```json\n{TEXT}\n```\nDone.",
        f"I get {TEXT}.",
        f'In the form {{"name": ...}}, it is {TEXT}',
        f'<think>{{"a": 1}}</think>{TEXT}',
    ],
)
def test_json_is_found_among_prose(answer):
    assert judge_json({}, {"answer": ADA}, answer).score == 1
    assert judge_json({}, {"expected": TEXT}, answer).score == 1


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        (None, "has no JSON"),
        (TEXT.replace("false", "0"), "alive: expected false, got 0"),
        (TEXT.replace("1815.0", '"1815"'), "born.year: expected 1815, got '1815'"),
        (ADA | {"more": 1}, "more: expected nothing, got 1"),
        (f"[{TEXT}]", "expected {"),
        (f'{TEXT} or {{"name": "Eve"}}', "ambiguous"),
        (f'{{"people": [{TEXT}, ', "not valid JSON"),
        (f'{TEXT} No, it is {{"name": "Eve", "bo', "not valid JSON"),
        (f"{{person: {TEXT}}}", "not valid JSON"),
        (TEXT.replace('"Ada"', '"Ada",'), "not valid JSON"),
        (TEXT.replace('"name"', '"name": "Eve", "name"'), "a key twice"),
        (TEXT.replace("1815.0", "1e999"), "born.year"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_answer_is_told_why(answer, feedback):
    result = judge_json({}, {"answer": ADA}, answer)
    assert result.score == 0
    assert feedback in result.feedback


def test_a_list_of_numbers_is_found_within_a_line():
    assert judge_json({}, {"answer": [[1, 2], [3]]}, "By [1], it is [[1, 2], [3]].").score == 1


def test_only_the_listed_fields_count_and_they_may_be_a_tables_columns():
    settings = {"fields": ["name", "born.year"], "ignore_case": True, "tolerance": 1}
    assert judge_json(settings, {"answer": ADA}, {"name": "ADA", "born": {"year": 1816}}).score == 1
    result = judge_json(
        settings, {"name": "Ada", "born.year": "1815"}, {"name": "Eve", "born": {"year": 1815}}
    )
    assert (result.score, result.extra) == (0, {"fields": {"name": False, "born.year": True}})


def test_a_schema_needs_no_reference():
    assert judge_json({"schema": SCHEMA}, {}, TEXT).score == 1
    assert "at $.name" in judge_json({"schema": SCHEMA}, {}, '{"name": 1}').feedback


@pytest.mark.parametrize(
    ("judge", "task", "cause"),
    [
        ({}, {"answer": "Ada"}, "is no JSON object or list"),
        ({"fields": ["nmae"]}, {"answer": ADA}, 'has no "nmae"'),
        ({"schema": SCHEMA, "field": "answer"}, {"answer": {}}, "the reference breaks the schema"),
        (
            {"judge": "rubric", "rubric": "Kind?", "fields": ["qestion"]},
            {"question": "?"},
            'Did you mean "question"',
        ),
    ],
)
def test_what_could_never_be_scored_is_refused_beforehand(judge, task, cause):
    [problem] = task_problems({"judge": "json"} | judge, [task | {"id": 1}])
    assert cause in problem
