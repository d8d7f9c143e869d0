"""A judge as a stage of a workflow."""

import json

import pytest

from dispatch import BadInput
from tests.support.model_server import CALL_USD, ModelServer, Status

STEPS = """
    import types
    from workers.pipelines import JudgeResult

    def write(card):
        return card.inputs["previous"]["output"] + "!" if "feedback" in card.inputs else "draft"

    def excitement(task, output):
        return {"score": output.output.count("!") / 2, "feedback": "more"}

    def as_told(task, output):
        return eval(task["item"])
"""


@pytest.fixture
def judged(project, board):
    project.write("steps.py", STEPS)

    def judged(config, mode=None, **stage):
        writer = {"adapter": "function", "config": {"function": "steps.py:write"}}
        stages = [
            {"id": "draft", "role": "writer"},
            {"id": "check", "role": "judge"}
            | (stage if "revise" in stage else {"inputs": {"result": "draft"}} | stage),
            {"id": "publish", "role": "writer", "depends_on": ["check"]},
        ]
        roles = {"writer": writer, "judge": {"adapter": "judge", "config": config}}
        run = board.submit({"stages": stages}, {"roles": roles}, mode=mode)
        run.wait(120)
        return run

    return judged


def states(run):
    return [card.state for card in run.poll().cards]


def test_a_score_below_pass_score_blocks_what_follows(judged):
    failed = judged({"judge": "exact", "expected": "final"})
    assert states(failed) == ["completed", "failed", "blocked"]
    assert failed.card("check").error.message == "1 is needed; score 0: expected 'final', got 'draft'"
    assert judged({"judge": "exact"}, params={"expected": "draft"}).output("check")["passed"] is True
    assert states(judged({"judge": "steps.py:excitement"}, params={"pass_score": 0})) == ["completed"] * 3
    assert (
        judged({"judge": "regex", "pattern": "^x", "on_fail": "continue"}).output("check")["passed"] is False
    )


def test_a_result_with_the_keys_of_a_try_is_judged_as_any_other(judged):
    result = {"summary": "s", "output": "final", "artifacts": {}}
    run = judged({"judge": "exact", "expected": "final"}, inputs={"result": {"value": result}})
    assert (run.card("check").error.code, run.card("publish").state) == ("BELOW_PASS_SCORE", "blocked")


def test_revise_sends_the_feedback_back_a_bounded_number_of_times(judged):
    run = judged({"judge": "steps.py:excitement"}, revise={"stage": "draft", "max": 2})
    assert (run.output("check"), run.card("check/try-2").inputs["feedback"]) == ("draft!!", "more")
    run = judged({"judge": "steps.py:excitement"}, revise={"stage": "draft", "max": 1})
    assert run.card("check").error.code == "REVISIONS_EXHAUSTED"


def test_every_shape_of_verdict_is_read_and_the_rest_are_the_judges_errors(judged):
    verdicts = {
        "True": (1, "", {}),
        "'0.5'": (0.5, "", {}),
        "JudgeResult('2', 'over', {'a': 1})": (2, "over", {"a": 1}),
        "types.SimpleNamespace(score=-1)": (-1, "", {}),
        "{'score': 0, 'feedback': 3, 'extra': {1}, 'b': 2}": (0, "3", {"extra": [1], "b": 2}),
    }
    errors = ["None", "float('nan')", "JudgeResult(float('inf'))", "{'grade': 1}", "'good'", "exit(1)"]
    run = judged({"judge": "steps.py:as_told", "on_fail": "continue"}, for_each=[*verdicts, *errors])
    cards = run.cards(parent="check")
    read = [
        (card.output["score"], card.output["feedback"], card.output["extra"])
        for card in cards[: len(verdicts)]
    ]
    assert read == list(verdicts.values())
    assert [card.error.code for card in cards[len(verdicts) :]] == ["JUDGE_ERROR"] * len(errors)


def test_a_model_applies_the_rubric_and_is_paid_for_even_when_it_gives_no_verdict(project, judged):
    project.write("rubric.j2", "Full marks for {brevity}.")
    with ModelServer(['{"feedback": "short", "score": 4}']) as server:
        config = {
            "judge": "rubric",
            "rubric": "rubric.j2",
            "model": server.model(max_retries=0, top_p=0.5),
            "max_score": 5,
            "pass_score": 0.8,
        }
        verdict = judged(config).output("check")
        assert (verdict["score"], verdict["passed"], verdict["feedback"]) == (0.8, True, "short")
        (request,) = server.requests
        assert "Full marks for {brevity}." in request.system
        assert json.loads(request.prompt)["answer"] == "draft"
        assert request.body["response_format"]["type"] == "json_schema"
        assert request.body["top_p"] == 0.5
        task = {"question": "Why?", "answer": "Because.", "rubric": "It says because."}
        judged(config | {"fields": ["question"]}, params=task)
        assert json.loads(server.requests[-1].prompt)["task"] == {"question": "Why?"}
        assert "because" not in server.requests[-1].system

        server.script = ["Looks good to me."]
        card = judged(config).card("check")
        assert (card.error.code, card.cost_usd) == ("JUDGE_ERROR", pytest.approx(CALL_USD))
        server.script = ["It is short.\n\n**Score:** 4/5"]
        assert judged(config).output("check")["score"] == 0.8
        cut_off = {"message": {"role": "assistant", "content": '{"score": 4}'}, "finish_reason": "length"}
        server.script = [{"choices": [cut_off]}]
        assert "stopped by max_tokens" in judged(config).card("check").error.message
        server.script = [Status(503)]
        assert judged(config).card("check").error.code == "RETRYABLE"


def test_a_schema_is_read_from_its_file(project, judged):
    project.write("person.yaml", {"type": "object", "required": ["name"]})
    run = judged({"judge": "json", "schema": "person.yaml"}, inputs={"result": {"value": '{"age": 3}'}})
    assert "'name' is a required property" in run.card("check").error.message


def test_a_pattern_that_never_finishes_is_stopped(judged):
    config = {"judge": "regex", "pattern": "^(a+)+$", "timeout_min": 0.005}
    run = judged(config, inputs={"result": {"value": "a" * 60 + "!"}})
    assert "TimeoutError" in run.card("check").error.message


def test_a_mock_judge_passes_without_judging(judged):
    assert states(judged({"judge": "exact", "expected": "never"}, mode="mock")) == ["completed"] * 3


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"judge": "exactt"}, 'Did you mean "exact"'),
        ({"judge": "regex", "pattern": "("}, "not a regular expression"),
        ({"judge": "exact", "tolerance": 1}, "not a setting of the judge exact"),
        ({"judge": "rubric", "rubric": "Be fair."}, "model: is required"),
        ({"judge": "json", "schema": {"name": "string"}}, "fields go under properties"),
        ({"judge": "exact", "schema": {"type": "object"}}, "schema: not a setting of the judge exact"),
        ({"judge": "choice", "expected": 7}, "cannot score the stage check"),
        ({"judge": "numeric", "expected": "many"}, "cannot score the stage check"),
        ({"judge": "steps.py:write"}, r"a function of \(task, output\)"),
    ],
)
def test_a_judge_that_cannot_work_refuses_the_run(judged, config, message):
    with pytest.raises(BadInput, match=message):
        judged(config)
