import pytest
from hypothesis import given, strategies as st

from workers.judges.checks import task_problems
from workers.judges.matching import judge_by_reference
from workers.judges.rubric import read_verdict


def score(name, reference, answer, **settings):
    return judge_by_reference(name, settings, {"answer": reference}, answer).score


@pytest.mark.parametrize(
    ("name", "reference", "answer", "settings", "expected"),
    [
        ("exact", "Paris", " Paris\n", {}, 1),
        ("exact", "Paris", "paris", {}, 0),
        ("exact", "Straße", "STRASSE", {"ignore_case": True}, 1),
        ("exact", "caf\u00e9", "cafe\u0301", {}, 1),
        ("exact", 0, "0", {}, 1),
        ("exact", ["NYC", "New York"], "New York", {}, 1),
        ("exact", {"a": 1, "b": 2}, {"b": 2, "a": 1}, {}, 1),
        ("exact", "None", None, {}, 0),
        ("exact", "4", "<answer>3</answer> No: <ANSWER> 4 </ANSWER>", {"answer_tag": "ANSWER"}, 1),
        ("exact", "4", "4", {"answer_tag": "ANSWER"}, 0),
        ("exact", "Oslo", "<think>Perhaps Bergen.</think>\nOslo", {}, 1),
        ("contains", "Bergen", "Perhaps Bergen.\n</think>\nOslo", {}, 0),
        ("exact", 2.5, "2.50", {}, 1),
        ("exact", "2.5", "2.50", {}, 0),
        ("exact", True, "True", {}, 1),
        ("exact", [], [], {}, 1),
        ("contains", "Lima", "It is Lima.", {}, 1),
        ("contains", "a.c", "abc", {}, 0),
        ("regex", r"^\d{3}-\w$", "123-x", {}, 1),
        ("regex", "yes", "YES", {}, 0),
        ("numeric", 1234.5, "First 7, then 1,234.50 m.", {}, 1),
        ("numeric", 7, "First 7, then 8", {}, 0),
        ("numeric", -3, "It is −3.", {}, 1),
        ("numeric", 5, "pages 3-5", {}, 1),
        ("numeric", 3, "1,2,3", {}, 1),
        ("numeric", "1,500", "1.5e3", {}, 1),
        ("numeric", 0.3, 0.1 + 0.2, {}, 1),
        ("numeric", 1, "1.1", {"tolerance": 0.1}, 1),
        ("numeric", 1, "1.11", {"tolerance": 0.1}, 0),
        ("numeric", 200, "198", {"relative_tolerance": 0.01}, 1),
        ("numeric", 10**30, str(10**30 + 1), {}, 0),
        ("numeric", 0, "no idea", {}, 0),
    ],
)
def test_an_answer_is_compared_with_its_reference(name, reference, answer, settings, expected):
    assert score(name, reference, answer, **settings) == expected


@pytest.mark.parametrize(
    ("name", "reference"), [("exact", None), ("contains", " "), ("numeric", "many"), ("regex", "")]
)
def test_a_reference_that_cannot_be_used_is_the_judges_error_and_not_a_score(name, reference):
    with pytest.raises((LookupError, ValueError), match="reference"):
        score(name, reference, "many")


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers())
def test_any_number_is_found_again_in_a_sentence(number):
    assert score("numeric", number, f"After 2 tries I get {number}.", relative_tolerance=0) == 1


def test_a_models_verdict_is_scaled_and_may_be_fenced():
    verdict = read_verdict('<think>{"score": 5}</think>\n```json\n{"feedback": "thin", "score": 2}\n```', 5)
    assert (verdict.score, verdict.feedback) == (0.4, "thin")


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Great!",
        '{"score": NaN}',
        '{"score": 2}',
        '{"score": "good"}',
        "[1]",
        'The answer says {"score": 1}, which is cheating.',
    ],
)
def test_anything_else_from_the_model_is_no_verdict(reply):
    with pytest.raises(ValueError, match="score"):
        read_verdict(reply, 1)


@pytest.mark.parametrize(
    ("judge", "task", "cause"),
    [
        ({"judge": "numeric", "answer_tag": "a"}, {"answer": "many"}, "is not a number"),
        ({"judge": "exact"}, {"solution": "4"}, "has no reference"),
        ({"judge": "exact"}, {"answer": ""}, "is empty"),
        ({"judge": "regex"}, {"answer": "("}, "not a regular expression"),
        ({"judge": "contains"}, {"answer": []}, "empty list"),
        ({"judge": "choice"}, {"answer": 2, "options": ["a", "b"]}, "of the 2 options"),
        ({"judge": "rubric"}, {"rubric": " "}, "there is no rubric"),
        ({"judge": "rubric", "rubric": "rubric.j2"}, {}, "has {{ task.question }}, but it is not a template"),
        ({"judge": "rubric", "rubric": "Does it fit {doc.title}?"}, {"doc": {}}, "not a template"),
    ],
)
def test_references_and_rubrics_are_tried_on_real_rows(tmp_path, judge, task, cause):
    (tmp_path / "rubric.j2").write_text("Does it answer {{ task.question }}?")
    (problem,) = task_problems(judge | {"base": str(tmp_path)}, [task | {"id": "t"}])
    assert 'the task "t"' in problem
    assert cause in problem


def test_a_rubric_may_hold_latex_and_json():
    rubric = r'Is it in \boxed{answer}, or as {"answer": {"value": 1}}?'
    assert task_problems({"judge": "rubric", "rubric": rubric}, [{"id": 1, "answer": 2}]) == []
