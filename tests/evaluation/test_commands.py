"""eval's options, rejudge, compare, an evaluation as a stage, and its view."""

import json
import shutil
from pathlib import Path

import pytest

from dispatch.files import data_folder
from dispatch.views import Choice, Facts, Note, Table, ViewRequest
from tests.support.waiting import until
from workers.evaluation.summaries import summary as summaries
from workers.evaluation.view import view


@pytest.fixture
def arms(lab):
    """Without the adapter, two of ten tasks are solved. With it, all but the last."""
    lab.project.write("adapter/ADAPTER.md", "right")
    lab.write([{}] + [{"says": "wrong"}] * 8 + [{"says": "a", "judge": "output.output == 'a'"}])
    return lab


def test_split_limit_and_repeats_choose_the_cards(lab):
    lab.project.write("train.txt", "t0\n# a comment\nt1\nt2\n")
    lab.project.write("test.txt", "t3\n")
    lab.write([{}] * 4, data={"tasks": "tasks.jsonl", "train": "train.txt", "test": "test.txt"})
    assert (lab.evaluate()["split"], lab.calls()) == ("test", ["t3"])
    lab.evaluate("--split", "train", "--limit", 2, "--repeats", 2)
    cards = lab.board.run("last").cards(parent="eval")
    assert [(card.stage, card.queue) for card in cards] == [
        (f"eval/{task}/{repeat}/{part}", queue)
        for repeat in (1, 2)
        for task in ("t0", "t1")
        for part, queue in [("act", "pipelines"), ("judge", "judges")]
    ]
    assert len(list(Path("runs").rglob("results.jsonl"))) == 2


def test_the_adapter_may_be_relative_to_the_shell_or_to_the_config(arms, monkeypatch):
    arms.project.write("elsewhere/mine/ADAPTER.md", "a")
    monkeypatch.chdir("elsewhere")
    means = [
        arms.json("eval", "../run.yaml", "--adapter", each)["mean_score"] for each in ("adapter", "mine")
    ]
    assert means == [0.9, 0.1]
    assert 'there is no adapter "nope"' in arms.run("eval", "../run.yaml", "--adapter", "nope", code=2).stderr


def test_compare_pairs_by_task_and_a_baseline_run_is_reused(arms):
    before = arms.evaluate()["run_id"]
    after = arms.evaluate("--adapter", "adapter", "--baseline", "last")
    assert len(arms.calls()) == 20
    compared = arms.json("compare", before, after["run_id"])
    assert compared == after["comparison"]
    assert (compared["verdict"], compared["tasks"], compared["cost_difference_usd"]) == ("better", 10, 0)
    assert [compared["difference"], *compared["interval"]] == pytest.approx([0.7, 0.2172, 1], abs=1e-4)
    assert len(compared["flipped"]) == 9
    assert {"id": "t9", "a": 1, "b": 0} in compared["flipped"]
    assert "B is worse than A: -0.700" in arms.run("compare", after["run_id"], before).stdout
    assert arms.json("compare", before, before)["verdict"] == "inconclusive"

    arms.evaluate("--limit", 1)
    partly = arms.run("compare", before, "last")
    assert "left out: 9" in partly.stderr
    assert "one task gives no interval" in partly.stdout


def test_rejudge_makes_a_new_run_from_stored_outputs_and_todays_judge(lab):
    tasks = [
        {"answer": "right"},
        {"says": "RIGHT", "answer": "right"},
        {"answer": "typo"},
        {"act": "1 / 0", "answer": "right"},
    ]
    lab.write(tasks * 3, judge="exact")
    first = lab.evaluate()
    tasks[2]["answer"] = "right"
    lab.write(tasks * 3, judge="exact")
    Path("agent.py").unlink()
    second = lab.json("rejudge", "last")
    third = lab.json("rejudge", "last", "judge.ignore_case=true")
    assert [each["mean_score"] for each in (first, second, third)] == [0.25, 0.5, 0.75]
    assert (third["rejudged_from"], third["agent_errors"], third["known_cost_usd"]) == (
        first["run_id"],
        3,
        4.5,
    )
    assert len(lab.calls()) == 12
    assert {card.queue for card in lab.board.run("last").cards(parent="eval")} == {"judges"}
    assert lab.board.run(first["run_id"]).output("eval") == first


def test_an_unfinished_evaluation_is_refused_and_a_cancelled_one_can_be_rejudged(lab):
    lab.write([{}, {"act": "time.sleep(600)"}])
    run = lab.board.run(lab.run("eval", "run.yaml", "--detach").stdout.strip())
    until(lambda: run.summary().counts.get("completed") == 2)
    assert "has no results yet" in lab.run("compare", "last", "last", code=2).stderr
    assert "has not ended" in lab.run("rejudge", "last", code=2).stderr
    run.cancel()
    again = lab.json("rejudge", "last", code=1)
    assert (again["mean_score"], again["mean_score_without_failures"], again["unscored"]) == (None, 1, 1)


def test_rehearsals_run_no_agent(lab):
    lab.write([{}] * 10)
    assert "Planned 10 trials" in lab.run("eval", "run.yaml", "--mode", "dry-run").stdout
    assert "10 x a synthesized mock result" in lab.run("eval", "run.yaml", "--mode", "mock").stderr
    assert lab.calls() == []


def test_a_big_evaluations_rows_are_stored_in_parts_and_written_as_one_file(lab, monkeypatch):
    monkeypatch.setattr(summaries, "_PART_BYTES", 500)
    lab.write([{"id": number} for number in range(7)])
    lab.evaluate("--output", "out")
    assert "results-0003.jsonl" in lab.board.run("last").card("eval").artifacts
    assert [json.loads(line)["id"] for line in Path("out/results.jsonl").read_text().splitlines()] == [
        *range(7)
    ]


def test_an_evaluation_is_a_stage_that_takes_an_upstream_adapter_and_can_reuse_trials(arms):
    arms.project.write(
        "steps.py",
        """
        def build(card):
            (card.workdir / "ADAPTER.md").write_text("right")
            card.attach("adapter", card.workdir)
        """,
    )
    stages = [
        {"id": "build", "role": "builder"},
        {"id": "measure", "role": "evaluator", "folders": {"adapter": "build.artifacts.adapter"}},
    ]
    roles = {
        "builder": {"adapter": "function", "config": {"function": "steps.py:build"}},
        "evaluator": {"adapter": "eval", "config": {"config": "run.yaml", "reuse": True}},
    }
    for _ in range(2):
        measured = arms.board.submit({"stages": stages}, {"roles": roles}).wait(120).cards[1].output
        assert (measured["mean_score"], measured["cost_usd"], len(arms.calls())) == (0.9, 5, 10)
    assert arms.json("eval", "--collect", "last", "--output", "out") == measured


def test_the_view_compares_with_the_runs_baseline_or_with_another_run_but_with_no_path(arms):
    earlier = arms.evaluate("--limit", 2, "--output", "out")["run_id"]
    run = arms.board.run(arms.evaluate("--adapter", "adapter", "--baseline", "none")["run_id"])

    def shown(kind, **query):
        blocks = view(ViewRequest(arms.board, run, run.card("eval"), query))
        return [block for block in blocks if isinstance(block, kind)]

    assert shown(Facts)[0].values["Mean score"].startswith("0.900 ± 0.100")
    assert list(shown(Choice)[0].options) == [f"{run.id}:baseline", "", earlier]
    _, flipped, lowest = shown(Table)
    assert [cell.text for cell in flipped.rows[0][3::2]] == ["a", "right"]
    assert lowest.rows[0][0].text == "t9"
    assert shown(Note)[0].tone == "good"
    assert "tasks paired: 2" in shown(Note, against=earlier)[0].text
    for query in ({"against": "run_none"}, {"against": "out"}, {"card": "eval/t99/1/act"}):
        assert shown(Note, **query)[0].tone == "warning"


def test_the_example_finds_its_gain_and_its_workflow_revises_the_draft(lab):
    shutil.copytree(data_folder("examples") / "evaluation", "example")
    summary = lab.json(
        "eval", "example/tickets.yaml", "--adapter", "adapter", "--baseline", "none", "--repeats", 1
    )
    assert summary["comparison"]["verdict"] == "better"
    board = lab.board.submit("example/workflow.yaml", "example/runtime-map.yaml").wait(120)
    assert (board.status, "working days" in board.cards[1].summary) == ("completed", True)


def test_an_evaluation_outlasts_its_timeout_and_is_collected_later(lab):
    lab.write([{"act": "while not (outside / 'fixed').exists(): time.sleep(0.01)"}])
    waited = lab.run("eval", "run.yaml", "--timeout", 0, "--fail-under", 0.5, "--json", code=3)
    run = json.loads(waited.stdout)
    assert (
        run["status"] == "running" and f"Follow it: dispatch eval --collect {run['run_id']}" in waited.stderr
    )
    lab.fix()
    assert "1.000" in lab.run("eval", "--collect", run["run_id"]).stdout
