"""Whoever reads another role's result finds the answer in any worker's wrapping."""

import json

import pytest

from dispatch import Card, Result, make_evidence
from workers.evaluation.trials import read_trial
from workers.meta_harness.refine.proposers.proposals import answers_in
from workers.pipelines.outputs import run_record

CARD = Card(run_id="run", path="stage")
WRAPPINGS = {
    "plain": lambda answer: answer,
    "text": json.dumps,
    "run": lambda answer: run_record(output=answer),
    "fenced run": lambda answer: run_record(output=f"```json\n{json.dumps(answer)}\n```\n"),
    "fields": lambda answer: make_evidence(CARD, {"summary": "Done.", "fields": answer}),
    "summary": lambda answer: make_evidence(CARD, {"summary": json.dumps(answer)}),
}


def result(output, source="run"):
    return Result("t/1/act", "eval/t/1/act", "role", "completed", 1, "Done.", output, {}, None, None, source)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_verdict_and_a_proposal_are_found(wrapping):
    wrap = WRAPPINGS[wrapping]
    trial = read_trial(result("4"), result(wrap({"score": 0.5, "feedback": "Half."})), None)
    assert (trial.status, trial.score, trial.feedback) == ("ok", 0.5, "Half.")
    assert answers_in(result(wrap({"prompt": "Be brief."}))) == [(None, {"prompt": "Be brief.", "note": ""})]


@pytest.mark.parametrize(
    ("answer", "source", "expected"),
    [
        (0.25, "run", ("ok", 0.25)),
        ("Fine.", "run", ("judge_error", None)),
        ("Made up.", "synthesized", ("synthesized", None)),
    ],
)
def test_a_pipelines_bare_answer_is_a_score_only_if_it_is_a_number(answer, source, expected):
    trial = read_trial(result("4"), result(run_record(output=answer), source), None)
    assert (trial.status, trial.score) == expected


def test_a_pipeline_can_check_a_revise_loop(project, board):
    agent = project.folder / "agent.py"
    project.write(
        "agent.py",
        """
        from workers.pipelines import RunOutput

        async def run(task, adapter):
            return RunOutput('{"passed": true}')
        """,
    )
    stages = [
        {"id": "draft", "role": "agent"},
        {"id": "check", "role": "agent", "depends_on": ["draft"], "revise": {"stage": "draft"}},
    ]
    role = {"adapter": "pipeline", "config": {"agent": f"{agent}:run"}}
    run = board.submit({"stages": stages}, {"roles": {"agent": role}}).wait(120)
    assert [(card.state, card.error) for card in run.cards] == [("completed", None)] * 2
