"""Recording an evaluation, and replaying it offline."""

import shutil
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer

REPLAY = ["--map", "fixtures/runtime-map.json"]


def record(lab, *arguments):
    summary = lab.evaluate(*arguments)
    run = lab.board.run("last")
    run.export_fixtures("fixtures")
    return summary | {"run_id": None, "wall_s": None}, cards_of(run)


def cards_of(run):
    return [
        (card.stage, card.state, card.output, card.error, card.artifacts) for card in run.cards(parent="eval")
    ]


def test_an_evaluation_replays_card_for_card_in_another_checkout_with_its_server_gone(lab, monkeypatch):
    lab.project.write("adapter/ADAPTER.md", "Be brief.")
    tasks = [{"question": word} for word in ("right", "wrong", "right")] + [
        {"question": "?", "judge": "None"},
    ]
    with ModelServer(lambda request: request.prompt) as server:
        lab.write(tasks + tasks[:3] * 2, agent="react", model=server.model())
        summary, cards = record(lab, "--adapter", "adapter")
    assert (summary["mean_score"], summary["judge_errors"]) == (pytest.approx(2 / 3), 1)

    checkout = lab.outside / "checkout"
    checkout.mkdir()
    for each in Path.cwd().iterdir():
        if each.name != ".dispatch":
            shutil.move(each, checkout)
    monkeypatch.chdir(checkout)
    assert lab.evaluate("--adapter", "adapter", *REPLAY) | {"run_id": None, "wall_s": None} == summary
    assert cards_of(lab.board.run("last")) == cards
    assert lab.board.run("last").summary().cost_usd == 0


def test_a_changed_task_or_adapter_is_stale_and_never_answered_from_the_recording(lab):
    lab.project.write("adapter/ADAPTER.md", "right")
    lab.write([{}, {}])
    record(lab)
    lab.write([{}, {"hint": "new"}])
    (stale,) = lab.evaluate(*REPLAY, code=1)["failures"]
    assert (stale["card"], stale["status"]) == ("eval/t1/1/act", "unscored")
    assert "FIXTURE_STALE" in lab.run("eval", "run.yaml", "--adapter", "adapter", *REPLAY, code=1).stderr
    assert lab.calls() == ["t0", "t1"]


def test_a_role_as_the_agent_replays_from_the_recorded_map_alone(lab):
    lab.project.write("steps.py", "def act(card):\n    card.charge(0.5)\n    return card.instruction")
    lab.project.write(
        "map.yaml", {"roles": {"echo": {"adapter": "function", "config": {"function": "steps.py:act"}}}}
    )
    lab.write([{"question": "right"}, {"question": "wrong"}], agent={"role": "echo"})
    summary, cards = record(lab, "--map", "map.yaml")
    assert summary["cost_usd"] == pytest.approx(1)
    lab.project.write("steps.py", "def act(card):\n    raise RuntimeError('a replay must not call this')")
    assert lab.evaluate(*REPLAY)["mean_score"] == summary["mean_score"] == 0.5
    assert cards_of(lab.board.run("last")) == cards
