"""What a refinement and a study make of other scales, repeated tasks, a failing judge and a refused key."""

import json

import pytest

from dispatch import BadInput, Refused
from tests.support.model_server import ModelServer
from workers.evaluation.config.loader import config_from
from workers.evaluation.tasks.fields import unread_fields
from workers.meta_harness import FleetEvaluator, HarnessCandidate, ProposalRequest
from workers.meta_harness.refine.promotion import confirm
from workers.meta_harness.refine.view import latest

ALL = {"variants": [{"prompt": "apples pears plums"}]}
RIGHT = "output.output == task['answer']"


def judge_by(study, expression):
    study.project.write("judge.py", f"def score(task, output):\n    return {expression}")


def change_rows(study, change):
    file = study.project.folder / "tasks.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    file.write_text("".join(json.dumps(row | change(rows, n)) + "\n" for n, row in enumerate(rows)))


def change_config(study, **sections):
    file = study.project.folder / "run.yaml"
    file.write_text(json.dumps(json.loads(file.read_text()) | sections))


def content(row):
    return {name: value for name, value in row.items() if name != "id"}


def test_one_star_of_five_is_not_perfect_and_the_declared_top_is(study):
    judge_by(study, f"4 if {RIGHT} else 1")
    assert latest(study.refine(ALL), "refine").verdict == "improved"
    judge_by(study, "5")
    change_config(study, judge={"path": "judge.py", "score_range": [1, 5]})
    assert study.submit().output("refine")["stop_reason"] == "perfect_score"


@pytest.mark.parametrize(("score_range", "verdict"), [(None, "inconclusive"), ([-20, 0], "no_gain")])
def test_with_negative_scores_crashing_is_no_way_to_win(study, score_range, verdict):
    agent = study.project.folder / "agent.py"
    agent.write_text(
        agent.read_text().replace('"crash" in prompt', '"plums" == task["topic"] and "pears" in prompt')
    )
    judge_by(study, f"-1 if {RIGHT} else -2")
    study.configure(ALL)
    change_config(study, judge={"path": "judge.py", "score_range": score_range})
    result = study.submit().output("refine")
    assert result["verdict"] == verdict
    assert score_range or result["evidence"]["rests_on_crashes"]


@pytest.mark.parametrize("column", ["split", "origin", "row_id"])
def test_held_out_rows_that_repeat_search_rows_but_for_a_label_are_refused(study, column):
    change_rows(study, lambda rows, n: content(rows[n % 8]) | {column: n if column == "row_id" else n // 8})
    with pytest.raises(BadInput, match=r"8 of its tasks .* not held out"):
        study.refine(ALL)


def test_a_column_that_no_code_names_hides_no_copy(study):
    change_rows(study, lambda rows, n: content(rows[n % 8]) | {"created_at": f"day {n}"})
    with pytest.raises(BadInput, match=r"8 of its tasks .* but for created_at"):
        study.refine(ALL)
    change_rows(
        study,
        lambda rows, n: {"question": "Any apples?", "topic": "apples", "answer": "yes"} if n >= 8 else {},
    )
    assert study.refine(ALL).output("refine")["evidence"]["tasks"] == 1


@pytest.mark.parametrize(
    ("agent", "unread"),
    [
        ({"name": "reads.py:run"}, ["id", "seen_at", "topic"]),
        ({"name": "passes_on.py:run"}, []),
        ({"name": "passes_on.py:run", "params": {"field": "text"}}, ["id", "seen_at"]),
        ({"name": "installed.package:run"}, []),
        ({"name": "react", "params": {"user": "{text}", "tools": "passes_on.py"}}, ["id", "seen_at"]),
    ],
)
def test_fields_are_unread_only_if_those_that_the_agent_names_tell_the_rows_apart(project, agent, unread):
    project.write("reads.py", "def run(task, adapter):\n    return ask(task['text'])")
    project.write("passes_on.py", "def run(task, adapter):\n    return ask(task, about=task['topic'])")
    config = config_from(
        {"data": {"tasks": "t.csv"}, "agent": agent, "judge": "exact"}, project.folder / "c.yaml"
    )
    rows = [{"id": n, "text": f"t{n}", "topic": n % 2, "seen_at": n, "answer": n} for n in range(8)]
    assert unread_fields(config, rows) == unread


def test_a_built_in_agent_is_asked_the_same_whatever_the_other_columns_say(study):
    change_rows(study, lambda rows, n: {"question": rows[n % 8]["question"]})
    study.configure(ALL)
    change_config(study, agent="react", model={"provider": "scripted", "replies": ["?"]})
    with pytest.raises(BadInput, match="not held out"):
        study.submit()


def test_copies_of_a_held_out_task_are_one_win(study):
    change_rows(study, lambda rows, n: content(rows[8 + n % 2]) if n >= 8 else {})
    result = study.refine(ALL).output("refine")
    assert (result["verdict"], result["evidence"]["tasks"], result["evidence"]["better"]) == (
        "inconclusive",
        2,
        2,
    )


def test_a_judge_that_fails_on_the_baseline_gives_no_finalist_a_win(study):
    judge_by(study, f"1 if {RIGHT} else None if 'heldout' in task['id'] else 0")
    run = study.refine(ALL)
    assert (run.card("refine").error.code, run.card("refine").output["verdict"]) == ("NO_VERDICT", None)
    judge_by(study, RIGHT)
    calls = study.calls
    run.retry(errors=True, refresh=True)
    assert run.wait(250).needs_person == ["refine"] and study.calls == calls


def test_a_candidate_whose_answers_the_judge_fails_on_has_neither_won_nor_lost(study):
    judge_by(study, f"None if {RIGHT} and task['topic'] == 'plums' else {RIGHT}")
    result = study.refine(ALL).output("refine")
    assert (result["verdict"], result["candidates"][1]["status"]) == ("inconclusive", "unscored")


def test_a_refused_key_stops_a_refinement_and_a_study(study):
    study.project.write(
        "agent.py",
        """
        import httpx

        def run(task, adapter, params):
            httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1")).raise_for_status()
        """,
    )
    assert study.refine(ALL).card("refine").error.code == "ACCESS_REFUSED"
    with pytest.raises(Refused, match="access was refused"):
        FleetEvaluator("run.yaml", board=study.board)(HarnessCandidate("none", None))


def test_a_study_leaves_out_what_the_judge_failed_on_and_keeps_to_one_judge(study):
    study.configure({})
    judge_by(study, "None if task['id'] == 'search-id-0' else 1")
    evaluate = FleetEvaluator("run.yaml", split="all", board=study.board)
    assert [record.reward for record in evaluate(HarnessCandidate("a", None))] == [1] * 15
    (unscored,) = evaluate.unscored["a"]
    with pytest.raises(ValueError, match="has no reward"):
        _ = unscored.reward
    with pytest.raises(BadInput, match="cannot change the tasks or the judge"):
        evaluate(HarnessCandidate("b", {"judge": "exact"}))
    with pytest.raises(Refused, match="1 of 2 trials have no score"):
        FleetEvaluator("run.yaml", limit=2, board=study.board)(HarnessCandidate("a", None))


def test_an_interval_stays_within_what_the_scale_allows():
    assert confirm([0] * 6, [1] * 6, largest=1).interval[1] == 1
    assert confirm([0, 0], [100, 0], largest=100).interval == (-100, 100)


@pytest.mark.parametrize(
    ("scores", "score_range", "failures"),
    [([1, 0.5], None, [0.5]), ([5, 2], (1, 5), [2]), ([4, 2], None, [2, 4]), ([1, 1], None, [1, 1])],
)
def test_a_proposers_failures_follow_the_judges_scale(tmp_path, scores, score_range, failures):
    trials = tmp_path / "candidates/baseline/trials.jsonl"
    trials.parent.mkdir(parents=True)
    trials.write_text("".join(json.dumps({"score": score}) + "\n" for score in scores))
    request = ProposalRequest("baseline", tmp_path, {}, "ADAPTER.md", tmp_path, 1, 1, "", score_range)
    assert [trial["score"] for trial in request.failures] == failures


@pytest.mark.parametrize("finish_reason", ["stop", "length"])
def test_a_model_proposes_by_its_whole_answer_and_not_by_its_thoughts(study, finish_reason):
    prompt = "Reason in <think>tags</think> about apples."
    reply = (
        f'<think>Start <file path="ADAPTER.md"> with pears?</think><file path="ADAPTER.md">{prompt}</file>'
    )
    choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": finish_reason}
    with ModelServer([{"choices": [choice]}]) as server:
        run = study.refine({"model": server.model()}, candidates=1)
    if finish_reason == "stop":
        assert run.artifact("refine", "finalist/ADAPTER.md").decode() == prompt
    else:
        assert "cut off" in run.card("refine").error.message and len(server.requests) == 1


@pytest.mark.parametrize("source", ["variable", "mount"])
def test_trials_are_reused_only_while_what_the_judge_reads_is_the_same(study, tmp_path, source):
    mounted = tmp_path / "mounted"
    mounted.mkdir()
    reads = {
        "variable": "__import__('os').environ['STRICTNESS']",
        "mount": "__import__('pathlib').Path(__file__).with_name('rules').joinpath('strictness').read_text()",
    }
    judge_by(study, f"{RIGHT} and {reads[source]} != 'strict'")
    study.configure(ALL)
    needs = {"variable": {"env": ["STRICTNESS"]}, "mount": {"mounts": {"rules": str(mounted)}}}
    refiner = {"adapter": "refine", "config": {"config": "run.yaml"}} | needs[source]

    def refine_with(strictness):
        study.project.write(".env", f"STRICTNESS={strictness}")
        (mounted / "strictness").write_text(strictness)
        run = study.start({"refiner": refiner})
        run.wait(60)
        return latest(run, "refine")

    assert refine_with("lenient").verdict == "improved"
    assert refine_with("strict").verdict == "no_gain"
    if source == "variable":
        # The same finalist, but on new trials: that is a second chance on the held-out tasks.
        assert refine_with("easy").evidence.confidence == pytest.approx(0.9925)
