"""Results folders: what git keeps of them, and comparing them without a store."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from dispatch import Board
from workers.evaluation import commands


def git(*arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.run(["git", *identity, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def without_store(monkeypatch, tmp_path):
    def leave():
        monkeypatch.setattr(commands, "open_board", lambda: Board.open(home=tmp_path / "none"))

    yield leave
    assert not (tmp_path / "none").exists()


def test_git_keeps_the_scores_alone_and_a_pull_leaves_the_folder_usable(lab, tmp_path, without_store):
    tasks = [{"question": f"private {n}", "says": "wrong"} for n in range(6)]
    lab.write([*tasks, {"act": "open(os.path.abspath('gone.txt'))"}])
    adapter = lab.project.write("adapter/ADAPTER.md", "right").parent
    lab.evaluate("--output", "scores/before")
    stored = lab.evaluate("--adapter", adapter, "--baseline", "last", "--output", "scores/after")[
        "comparison"
    ]
    git("init", "scores")
    git("-C", "scores", "add", ".")
    git("-C", "scores", "commit", "-m", "scores")
    git("clone", "scores", tmp_path / "clone")
    kept = {file.name: file.read_text() for file in (tmp_path / "clone/after").iterdir()}
    assert sorted(kept) == [".dispatch-output", ".gitignore", "scores.json", "summary.json"]
    assert not [name for name, text in kept.items() if "private" in text or "/tmp/" in text]

    without_store()
    compared = lab.json("compare", tmp_path / "clone/before", tmp_path / "clone/after")
    assert compared | {"b": None} == stored | {"b": None}
    # As after a pull, the answers here are now those of other scores.
    shutil.copytree(tmp_path / "clone/after", "scores/before", dirs_exist_ok=True)
    lab.run("compare", "scores/before", "scores/after", "--report", "report.html")
    assert "scores/before holds scores, but not the answers" in Path("report.html").read_text()
    lab.evaluate("--output", "scores/before")


def test_a_folder_is_checked_like_a_run(lab):
    lab.write([{"question": "a"}, {"question": "b"}])
    first = lab.evaluate("--output", "out")

    def refusal():
        return lab.run("eval", "run.yaml", "--baseline", "out", code=2).stderr

    lab.write([{"question": "b"}, {"question": "a"}])
    assert 'as "t0" does in "question"' in refusal()
    lab.write([{"question": "a"}, {"question": "b"}], judge={"name": "exact", "field": "question"})
    assert "different judges" in refusal()
    Path("out/summary.json").write_text(json.dumps(first | {"mean_score": 0}))
    assert "has been edited" in refusal()
    Path("out/scores.json").write_text("<<<<<<< HEAD")
    assert "is not JSON" in refusal()
    assert len(lab.calls()) == 2
    # The release wrote no scores.json, and its folder stands for its run.
    Path("out/scores.json").unlink()
    assert lab.json("compare", "out", "last")["a"]["mean_score"] == 1


def test_more_than_two_are_ranked_and_a_matrix_stands_for_its_arms(lab, without_store):
    act = "task['says'] = 'right' if int(task['id'][1:]) < params.get('level', 0) else 'wrong'"
    lab.write([{"act": act}] * 8, matrix={"agent.params.level": [7, 8]})
    matrix = lab.evaluate("--output", "matrix")["run_id"]
    lab.write([{"act": act}] * 8)
    lab.evaluate("--output", "plain")
    assert lab.json("compare", matrix)["flipped"] == [{"id": "t7", "a": 0, "b": 1}]
    assert lab.json("compare", "last", f"{matrix}:eval/arm-2")["difference"] == 1
    assert "eval/arm-2" in lab.run("compare", "last", f"{matrix}:eval/arm-3", code=2).stderr
    assert "is a matrix" in lab.run("eval", "run.yaml", "--baseline", "matrix", code=2).stderr
    assert "Name another" in lab.run("compare", "last", code=2).stderr

    without_store()
    standings = lab.json("compare", "plain", "matrix")["ranking"]["standings"]
    verdicts = {name: standing["verdict"] for name, standing in standings.items()}
    assert verdicts == {"plain": "worse", "matrix/arm-1": "tied", "matrix/arm-2": "best"}
    assert "Best: matrix/arm-2" in lab.run("compare", "plain", "matrix").stdout
