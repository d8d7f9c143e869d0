"""`dispatch refine` and the shipped example, on real nodes."""

import shutil
from pathlib import Path

import pytest

from dispatch.files import data_folder
from tests.support.waiting import until

# Notes each call outside the project, and holds round two's later trials until the test lets go.
WATCH = """

def watched(task, adapter):
    from workers.llm import bound_card
    card = bound_card()
    with open({calls!r}, "a") as calls:
        calls.write(card.path + "\\n")
    while "/r2-2/" in card.path and not __import__("os").path.exists({release!r}):
        card.sleep(0.05)
    return route(task, adapter)
"""


@pytest.fixture
def example(project):
    shutil.copytree(data_folder("examples") / "refinement", project.folder, dirs_exist_ok=True)
    project.env["DISPATCH_LEASE_SECONDS"] = "5"
    return project


def test_the_example_improves_and_killing_the_fleet_in_round_two_repeats_no_finished_trial(example, tmp_path):
    calls, release = tmp_path / "calls.txt", tmp_path / "release"
    with (example.folder / "agent.py").open("a") as agent:
        agent.write(WATCH.format(calls=str(calls), release=str(release)))
    started = example.run(
        "refine", "refine.yaml", "agent.name=agent.py:watched", "--max-rounds", 3, "--detach"
    )
    assert "Estimated cost" in started.stderr and "Smallest detectable gain" in started.stderr
    run = example.board().run(started.stdout.strip())
    until(lambda: run.cards(search="/r2-1/", state="completed"), timeout=250)
    example.kill_fleet()
    finished = [card.stage for card in run.cards(state="completed") if card.stage.endswith("/act")]
    before = calls.read_text().splitlines()
    assert any("/r2-1/" in path for path in finished) and not run.cards(search="propose/3")
    release.touch()
    assert b"courier" in run.artifact("refine/best/r1-1", "finalist/ADAPTER.md")

    result = example.json("refine", "--collect", run.id, "--output", "out", code=3)
    assert not set(finished) & set(calls.read_text().splitlines()[len(before) :])
    assert len(run.cards(search="propose/")) == 3
    assert [each["score"] for each in result["rounds"]] == pytest.approx([4 / 24, 12 / 24, 20 / 24, 1])
    assert (result["verdict"], result["promoted"], result["evidence"]["finalist"]) == ("improved", False, 1)
    assert result["evidence"]["interval"][0] > 0.5
    # What it learned is in no file of the example but the tasks.
    assert '"courier", send it to shipping' in Path(result["finalist_dir"], "ADAPTER.md").read_text()
    assert "courier" not in (example.folder / "propose.py").read_text()

    example.run("approve", run.id, "refine")
    assert "Promoted by" in example.run("refine", "--run", "last", "--output", "out").stdout
    assert "Promoted by" in (example.folder / "out" / "report.md").read_text()
    assert "have been used before" in example.run("refine", "refine.yaml", "--mode", "dry-run").stderr


def test_the_example_with_nothing_to_find_ends_without_a_promotion(example):
    result = example.json("refine", "no-gain.yaml", "--max-rounds", 1)
    assert result["rounds"][-1]["score"] > result["rounds"][0]["score"]
    assert (result["status"], result["promoted"]) == ("completed", False)
    assert result["verdict"] != "improved" and result["evidence"]["interval"][0] < 0
    assert Path(result["finalist_dir"], "ADAPTER.md").is_file()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["refine.cost_per_trial_usd=0.5", "--budget-usd", 1.999],
            "$1.999 is too small: the confirmation needs $26.4",
        ),
        (["refine.proposer.function=propose.py:nope"], 'unknown name "nope"'),
        (["--output", "."], "which Dispatch did not write"),
        (["refine=null"], "refine: is required"),
    ],
)
def test_bad_input_is_refused_before_a_run_exists(example, arguments, message):
    assert message in example.run("refine", "refine.yaml", *arguments, code=2).stderr
    assert example.board().runs() == []


def test_following_does_not_start_a_fleet_that_was_taken_down(example):
    with (example.folder / "agent.py").open("a") as agent:
        agent.write("\n\ndef route(task, adapter):\n    __import__('time').sleep(600)\n")
    said = example.folder.parent / "said.txt"
    with said.open("w") as stderr:
        following = example.start("refine", "refine.yaml", stderr=stderr)
    board = example.board()
    until(lambda: board.runs() and board.run("last").cards(state="running", search="/act"), timeout=200)
    example.run("down")
    until(lambda: "no node on queue" in said.read_text())
    assert (following.poll(), example.fleet_pids()) == (None, [])
    assert "no effect" in example.run("refine", "--run", "last", "--max-rounds", 9, code=2).stderr


def test_a_refinement_that_stops_before_it_finds_anything_replaces_no_earlier_finalist(study):
    study.refine({"variants": [{"prompt": "apples pears plums\n"}]})
    study.project.run("refine", "--collect", "last", "--output", "out", code=3)
    finalist = Path("out/finalist/ADAPTER.md").read_text()
    study.project.write("judge.py", "def score(task, output): return 1 / 0")
    failed = study.submit()
    done = study.project.run("refine", "--collect", failed.id, "--output", "out", code=1)
    assert "out is left as it was" in done.stderr
    assert Path("out/finalist/ADAPTER.md").read_text() == finalist
    assert Path("refinements", failed.id, "report.md").is_file()


def test_a_refinement_that_has_moved_is_not_offered_for_approval(study):
    study.configure({"variants": [{"prompt": "apples pears plums\n"}]})
    study.submit().export(study.project.folder / "moved", move=True)
    done = study.project.run("refine", "--collect", "last", code=1)
    assert "approve" not in done.stdout + done.stderr and "has moved to another store" in done.stderr
