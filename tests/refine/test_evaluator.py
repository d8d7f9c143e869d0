"""FleetEvaluator, as the `evaluate` of a study."""

import asyncio
import subprocess
import sys

import pytest

from dispatch import BadInput
from workers.meta_harness import FleetEvaluator, HarnessCandidate, run_harness_study

SCRIPT = """
    from workers.meta_harness import FleetEvaluator, HarnessCandidate

    evaluate = FleetEvaluator("run.yaml", limit=2)
    for prompt in {prompts}:
        print(sum(record.reward for record in evaluate(HarnessCandidate(prompt, {{"prompt": prompt}}))))
"""


def test_adapters_config_changes_and_maps_are_candidates_and_finished_trials_are_reused(study):
    study.configure({})
    study.project.write("apples.md", "apples")
    hinted = {"params": {"calls": str(study.calls_file), "hint": "apples pears plums"}}
    values = {
        "adapter": "apples.md",
        "twin": "apples.md",
        "change": {"agent.params.hint": "pears"},
        "map": {"roles": {"eval.act": {"config": hinted}}},
        "both": {"prompt": "apples", "config": ["agent.params.hint=plums"]},
    }

    def totals():
        result = run_harness_study(
            baseline=HarnessCandidate("none", None),
            candidates=[HarnessCandidate(*each) for each in values.items()],
            evaluate=FleetEvaluator("run.yaml", limit=4, board=study.board),
            assess=lambda first, others: [
                sum(record.reward for record in each.records) for each in (first, *others)
            ],
        )
        return asyncio.run(result).assessment

    assert totals() == [0, 2, 2, 1, 4, 3] and len(study.calls) == 5 * 4
    assert totals() == [0, 2, 2, 1, 4, 3] and len(study.calls) == 5 * 4
    assert not any("heldout" in call for call in study.calls)


def test_new_repeats_and_changed_code_are_run_and_failures_stay_as_records(study):
    study.configure({}, {"price": 0.25})

    def evaluate(prompt, **options):
        return FleetEvaluator("run.yaml", limit=1, board=study.board, **options)(
            HarnessCandidate("c", {"prompt": prompt})
        )

    evaluate("apples")
    first, second = evaluate("apples", repeats=2)
    assert (first.task_id, first.cost.estimated_cost_usd, second.attempt, len(study.calls)) == (
        "search-id-0",
        0.25,
        2,
        2,
    )
    assert first.evaluation.breakdown["feedback"] == "about apples: search-answer-0"

    [crashed] = evaluate("crash")
    assert (crashed.execution_status, crashed.reward) == (
        "failed",
        0,
    ) and "cannot handle" in crashed.output.final_reason

    # The changed judge is run, on the stored answer.
    study.project.write("judge.py", "def score(task, output):\n    return 4")
    with pytest.raises(BadInput, match="score_range"):
        evaluate("apples")
    assert evaluate("apples", score_range=(0, 5))[0].reward == 0.8 and len(study.calls) == 3


def test_a_script_that_gains_a_candidate_runs_only_that_one(study):
    study.configure({})

    def run_script(*prompts):
        script = study.project.write("script.py", SCRIPT.format(prompts=prompts))
        return subprocess.check_output([sys.executable, script], env=study.project.env, text=True).split()

    assert run_script("apples") == ["2.0"]
    assert run_script("apples", "pears") == ["2.0", "0.0"] and len(study.calls) == 4


def test_candidates_share_the_concurrency_of_an_agent_that_is_a_role(study):
    study.configure({})
    study.project.write(
        "actor.py",
        f"""
        from dispatch import Board

        def act(card):
            with Board.open(home={str(study.project.home)!r}) as board:
                return [each.name for each in board.limits() if each.concurrency == 3]
        """,
    )
    evaluate = FleetEvaluator(
        "run.yaml",
        limit=1,
        overrides=["agent={role: actor, concurrency: 3, fields: [topic]}"],
        maps=[{"roles": {"actor": {"adapter": "function", "config": {"function": "actor.py:act"}}}}],
        board=study.board,
    )
    first, second = (
        evaluate(HarnessCandidate(name, {"prompt": name}))[0].output.agent_result for name in "ab"
    )
    assert first == second and "study-" in str(first)
