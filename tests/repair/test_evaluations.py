"""An evaluation's summary as a task run, runs that cannot be ranked, and the folders that commands write."""

import json
import subprocess

import pytest

from tests.support.project import DISPATCH

SUMMARY = {
    "run_id": "run_1",
    "mean_score": 2.0,
    "score_range": [1, 5],
    "no_verdict": None,
    "judge_digest": "j",
    "tasks_digest": "t",
}


def refusal_of(samples, candidate):
    samples.write("a.json", SUMMARY)
    samples.write("b.json", candidate)
    worlds = dict.fromkeys(["baseline_world", "candidate_world"], "world-v1")
    return samples.refusal(
        "compare", "--output", "out", brief="brief", baseline_run="a", candidate_run="b", **worlds
    )


def test_a_summarys_mean_is_its_reward(samples):
    samples.write("a.json", SUMMARY)
    samples.write("b.json", SUMMARY | {"mean_score": 4.0})
    compared = samples.compare("world-v1", "a", "world-v1", "b")
    assert (compared["baseline"]["reward"], compared["candidate"]["reward"]) == (0.25, 0.75)
    assert compared["recommendation"]["status"] == "candidate_improved"


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        ({"run_id": "r", "evidence": {"artifacts": []}}, "has no reward"),
        ({"run_id": "r", "score": {"reward": 85}}, "from 0 to 1, not 85"),
        ({"run_id": "r", "score": {"reward": "0.9"}}, "from 0 to 1, not '0.9'"),
        (SUMMARY | {"mean_score": None, "no_verdict": "too few"}, "no mean score: too few"),
        (SUMMARY | {"score_range": [0, None]}, "judge.score_range"),
        (SUMMARY | {"judge_digest": "other"}, "different judges"),
        (SUMMARY | {"score_range": [0, 5]}, "different scales"),
        (SUMMARY | {"tasks_digest": "other"}, "different tasks"),
        ({"run_id": "r", "mean_score": 0.5, "judge_errors": 3}, "--collect"),
    ],
)
def test_a_run_that_cannot_be_ranked_is_refused(samples, candidate, words):
    assert words in refusal_of(samples, candidate)
    assert not (samples.folder / "out").exists()


def test_autonomous_ranks_no_run_without_a_reward(samples):
    samples.write("bare.json", {"run_id": "r"})
    assert "has no reward" in samples.refusal("autonomous", "--task-text", "Why?", task_run="bare")


def test_a_recipes_own_steps_lead_from_two_evaluations_to_a_comparison(samples, project):
    project.write("evals/tasks.csv", "question,answer\nSay yes.,yes\n")
    for side, reply in {"baseline": "no", "candidate": "yes"}.items():
        model = {"provider": "scripted", "replies": [reply]}
        config = {"data": {"tasks": "tasks.csv"}, "agent": "react", "model": model, "judge": "exact"}
        project.write(f"evals/{side}.json", config)
    samples.run(
        *("recipe", "--task-text", "Why?", "--output", "recipe"),
        baseline_world="world-v1",
        candidate_world="world-v1",
        baseline_experiment="evals/baseline",
        candidate_experiment="evals/candidate",
    )
    samples.write("recipe/brief.json", samples["brief"])
    for step in samples["recipe/recipe"]["steps"]:
        if step["id"] in ("baseline_run", "candidate_run", "compare"):
            subprocess.run([DISPATCH, *step["command"][1:]], cwd="recipe", env=project.env, check=True)
    assert samples["recipe/comparison/comparison"]["deltas"]["reward"] == 1


def test_a_process_keeps_its_ledger_and_what_it_paid_for_and_replaces_the_rest(samples):
    model = json.dumps({"provider": "scripted", "replies": [json.dumps(samples["brief"])]})
    samples.data("process", "Why?", "--output", "out", "--intake-model", model, world="world-v1")
    entries = samples.ledger()
    samples.data("process", "Why?", "--output", "out", brief="out/model-written/1-1-brief")
    assert samples.files_in("out") == ["model-written/1-1-brief.json", "process_ledger.jsonl"]
    assert samples.ledger()[: len(entries)] == entries
    samples.data("process", "Another question", "--output", "out")
    assert samples.files_in("out") == ["process_ledger.jsonl"]
    samples.write("out/notes.md", "Mine")
    assert "notes.md" in samples.refusal("process", "Why?", "--output", "out", "--intake-model", model)
