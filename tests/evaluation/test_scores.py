"""A score is about the agent: what is left out of it, what a crash counts as, and when there is none."""

import json
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from tests.support.model_server import ModelServer, Status
from workers.evaluation.results.scoring import Scores
from workers.evaluation.results.stored import Evaluation

CRASH = {"act": "1 / 0"}


def figures(scores, score_range=None, **options):
    """Each score is a task's. A status stands for a run without one."""
    rows = [
        {"id": task, "status": each if isinstance(each, str) else "ok", "judge": {"score": each}}
        for task, each in enumerate(scores)
    ]
    return Scores(score_range, rows).figures(len(rows), originals={}, **options)


@pytest.mark.parametrize("status", ["judge_error", "unscored", "synthesized"])
def test_a_tenth_may_be_missing_and_is_left_out(status):
    assert figures([1] * 9 + [status])["mean_score"] == 1
    too_many = figures([1] * 8 + [status])
    assert (too_many["mean_score"], too_many["solved_once"], too_many["missing"]) == (None, None, 1)
    assert "1 of 9 trials have no score" in too_many["no_verdict"]


@pytest.mark.parametrize(
    ("scores", "score_range", "options", "solved"),
    [
        ([1, 0.5], None, {}, 0.5),
        ([1, 3], None, {}, None),
        ([0, -2], None, {}, None),
        ([1, 5], (1, 5), {}, 0.5),
        ([0, "error", -2, -10], (-10, 0), {}, 0.25),
        ([60, 90], None, {"pass_score": 80}, 0.5),
    ],
)
def test_solved_means_the_top_of_the_judges_scale(scores, score_range, options, solved):
    assert figures(scores, score_range, **options)["solved_once"] == solved


@given(st.lists(st.integers(-5, 5), min_size=2, max_size=6), st.sampled_from([None, (-5, 5)]), st.data())
def test_a_crash_in_place_of_an_answer_never_raises_a_mean_that_is_known_to_be_negative(
    scores, score_range, data
):
    crashed = data.draw(st.integers(0, len(scores) - 1))
    rest = scores[:crashed] + scores[crashed + 1 :]
    mean = figures([*rest, "error"], score_range)["mean_score"]
    if score_range is None and min(rest) < 0:
        assert mean is None
    elif score_range or scores[crashed] >= 0:
        assert mean <= figures(scores, score_range)["mean_score"] + 1e-9


def test_five_of_six_unscored_give_no_mean_and_exit_1(lab):
    lab.write([{}] + [{"act": "raise Retryable('down')"}] * 5, eval={"retries": 0})
    done = lab.run("eval", "run.yaml", "--output", "out", code=1)
    assert "none: 5 of 6 trials have no score" in done.stdout
    assert "1.000" not in done.stdout
    assert json.loads(Path("out/summary.json").read_text())["mean_score"] is None
    assert lab.json("compare", "last", "last", code=1)["verdict"] is None
    assert "has no mean score" in lab.run("eval", "run.yaml", "--baseline", "last", code=2).stderr


def test_a_judges_error_is_in_neither_the_mean_nor_the_material(lab):
    lab.write([{}] * 9 + [{"judge": "None"}])
    summary = lab.evaluate("--material", "steps")
    assert (summary["mean_score"], summary["judge_errors"], summary["missing"]) == (1, 1, 1)
    assert len(list(Path("steps/current/tasks").iterdir())) == 9


def test_with_negative_scores_a_crash_needs_the_judges_range(lab):
    lab.write([{"judge": "-2"}, {"judge": "-4"}, CRASH])
    done = lab.run("eval", "run.yaml", code=1)
    assert "negative scores" in done.stderr and lab.rows()[2]["judge"]["score"] is None
    assert lab.json("rejudge", "last", "judge.score_range=[-9, 0]")["mean_score"] == -5
    outside = lab.json("rejudge", "last", "judge.score_range=[-3, 0]", code=1)
    assert "the score -4 is outside" in outside["failures"][0]["error"]
    assert len(lab.calls()) == 3


def test_a_judge_that_fails_differently_on_every_task_stops_the_spending(lab):
    lab.write([{"judge": f"{{}}['{letter * 3}']"} for letter in "abcdefghijklmnopqrst"])
    assert "none of the first five trials could be judged" in lab.run("eval", "run.yaml", code=1).stderr
    assert len(lab.calls()) == 8


def test_a_mock_is_a_rehearsal_without_a_score_and_cannot_pass_for_one_in_a_live_run(lab):
    lab.write([{}] * 3)
    rehearsed = lab.evaluate("--mode", "mock", "--baseline", "none")
    assert (rehearsed["rehearsal"], rehearsed["mean_score"], rehearsed["comparison"]) == (True, None, None)
    lab.project.write("map.yaml", {"roles": {"eval.judge": {"mode": "mock"}}})
    live = lab.evaluate("--map", "map.yaml", code=1)
    assert (live["rehearsal"], live["mean_score"], live["synthesized"]) == (False, None, 3)


def test_an_account_that_runs_dry_halfway_stops_the_evaluation_and_a_retry_resumes(lab):
    with ModelServer(lambda _: "ok" if len(server.requests) <= 12 else Status(402)) as server:
        tasks = [{"question": f"Q{number}", "answer": "ok"} for number in range(40)]
        lab.write(tasks, agent={"name": "react", "concurrency": 1}, model=server.model(), judge="exact")
        assert lab.evaluate(code=1)["stopped_early"]
        assert (lab.board.run("last").card("eval").error.code, len(server.requests)) == ("ACCESS_REFUSED", 13)
        server.script = ["ok"]
        assert (lab.retry()["mean_score"], len(server.requests)) == (1, 41)


def test_replies_that_were_cut_off_or_refused_are_counted(lab):
    lab.project.write(
        "agent.py",
        """
        from workers.pipelines import RunOutput

        def run(task, adapter, params):
            return RunOutput("", extra={"stopped_by": task["stop"], "tool_results_cut": 0 if task["stop"] else 3})
        """,
    )
    lab.write([{"stop": each} for each in ("max_tokens", "max_tokens", "refusal", None)])
    assert "Cut off" in lab.run("eval", "run.yaml").stdout
    summary = Evaluation.find(lab.board, "last").summary
    assert (summary["cut_off"], summary["refused"], summary["tool_results_cut"]) == (2, 1, 1)
