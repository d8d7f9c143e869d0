"""Only answers to the same questions, scored by the same judge, are compared."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dispatch import BadInput
from tests.product.make_store import STORES
from workers.evaluation.preflight.judge_identity import JudgeIdentity
from workers.evaluation.reports.plain_text import summary_text
from workers.evaluation.results.comparison import compare
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.identity import Identities, difference_between


def write_rows(lab, questions, answers="right"):
    """Without ids, so that they are numbered by position."""
    lab.write([], judge="exact", data={"tasks": "tasks.csv"})
    lab.project.write("tasks.csv", "question,answer\n" + "".join(f"{each},{answers}\n" for each in questions))


def test_other_questions_under_the_same_ids_are_refused_before_anything_is_paid_for(lab):
    write_rows(lab, ["one?", "two?"])
    first = lab.evaluate()["run_id"]
    write_rows(lab, ["two?", "one?"])
    assert "different tasks" in lab.run("eval", "run.yaml", "--baseline", first, code=2).stderr
    assert "different tasks today" in lab.run("rejudge", first, code=2).stderr
    assert len(lab.board.runs()) == 1
    lab.evaluate()
    assert 'as "1" does in "question"' in lab.run("compare", first, "last", code=2).stderr


def test_a_corrected_reference_is_judged_again_but_is_no_gain(lab):
    write_rows(lab, ["one?", "two?"], answers="rihgt")
    first = lab.evaluate()["run_id"]
    write_rows(lab, ["one?", "two?"])
    assert lab.json("rejudge", first)["mean_score"] == 1
    assert "different tasks" in lab.run("compare", first, "last", code=2).stderr
    assert "no effect" in lab.run("rejudge", first, "agent.params.x=1", code=2).stderr


def test_a_field_that_only_the_users_judge_reads_is_a_reference(lab):
    lab.project.write("judge.py", "def score(task, output):\n    return output.output == task['gold']")
    lab.write([{"gold": "typo", "ticket": "a"}])
    lab.evaluate()
    lab.write([{"gold": "right", "ticket": "a"}])
    assert lab.json("rejudge", "last")["mean_score"] == 1
    lab.write([{"gold": "right", "ticket": "b"}])
    assert "data.question_fields" in lab.run("rejudge", "last", code=2).stderr


def test_another_judge_is_refused_but_another_agent_is_the_point(lab):
    lab.write([{}, {"says": "wrong"}])
    first = lab.evaluate()["run_id"]
    with Path("agent.py").open("a") as agent:
        agent.write("\nVERSION = 2\n")
    assert lab.evaluate("--baseline", first)["comparison"]["verdict"] == "inconclusive"
    lab.project.write("judge.py", "def score(task, output):\n    return 1")
    assert "different judges" in lab.run("eval", "run.yaml", "--baseline", first, code=2).stderr
    assert len(lab.calls()) == 4
    rejudged = lab.json("rejudge", first)["run_id"]
    assert "different judges" in lab.run("compare", first, rejudged, code=2).stderr
    unrecorded = Evaluation.find(lab.board, first)
    unrecorded.summary["judge_digest"] = None
    with pytest.raises(BadInput, match="different judges"):
        compare(unrecorded, Evaluation.find(lab.board, rejudged))
    assert lab.evaluate("--baseline", rejudged)["comparison"]["difference"] == 0


def test_a_run_whose_judge_was_mended_halfway_compares_with_neither_version(lab):
    lab.write([{}] * 9 + [{"judge": "None"}])
    first = lab.evaluate()["run_id"]
    lab.evaluate()
    lab.project.write("judge.py", "def score(task, output):\n    return 0.5")
    lab.retry(errors=True, refresh=True)
    assert "different judges" in lab.run("compare", first, "last", code=2).stderr


def test_a_judge_is_its_settings_its_code_and_what_that_imports_and_names(project):
    project.write("judge.py", "from helpers.text import tidy\nWORDS = 'words.txt'\n")
    files = {"helpers/text.py": "from . import limits", "helpers/limits.py": "N = 1", "words.txt": "a"}
    for name, text in files.items():
        project.write(name, text)

    def current(**settings):
        return JudgeIdentity({"judge": "judge.py:score"} | settings, project.folder, {}).digest

    seen = [current(), current(tolerance=1)]
    for name, text in files.items():
        project.write(name, f"{text}\nmore = 2")
        seen.append(current())
    assert len(set(seen)) == 5
    project.write("agent.py", "anything")
    project.write("judge.py", "# A comment\n" + Path("judge.py").read_text())
    assert current(timeout_min=5) == seen[-1]


def test_a_judge_is_also_the_variables_that_it_names_but_not_its_key_or_address(project):
    usual = {"GRADER": "a/small", "GRADER_API_KEY": "one", "GRADER_URL": "http://a", "HOME": "/home/a"}
    project.write("judge.py", f"import os\nSETTINGS = [os.environ[name] for name in {list(usual)}]")

    def current(**changes):
        return JudgeIdentity({"judge": "judge.py:score"}, project.folder, usual | changes).digest

    assert current(GRADER="a/large") != current()
    assert current(GRADER_API_KEY="two", GRADER_URL="http://b", HOME="/home/b", OTHER="x") == current()


def test_a_role_is_another_judge_on_another_scale_or_once_it_is_mended_halfway(lab):
    lab.write([{}] * 9 + [{"is_odd": True}], judge={"role": "grader"})
    lab.project.write(
        "grade.py", "def grade(card):\n    return 1 / 0 if 'is_odd' in card.item else {'passed': True}"
    )
    grader = {"adapter": "function", "config": {"function": "grade.py:grade"}}
    lab.project.write("map.yaml", {"roles": {"grader": grader}})
    first = lab.evaluate("--map", "map.yaml")["run_id"]
    rescaled = ("eval", "run.yaml", "judge.score_range=[1,5]", "--map", "map.yaml", "--baseline", first)
    assert "different judges" in lab.run(*rescaled, code=2).stderr
    lab.evaluate("--map", "map.yaml")
    lab.project.write("grade.py", "def grade(card):\n    return {'score': 0.5}")
    assert lab.retry(errors=True, refresh=True)["missing"] == 0
    assert "different judges" in lab.run("compare", first, "last", code=2).stderr


def test_results_as_a_baseline_stand_for_their_run_and_are_no_adapter(lab):
    lab.write([{}, {}])
    first = lab.evaluate("--output", "out")["run_id"]
    for results in ("out/summary.json", "out", "out/results.jsonl"):
        assert "not an adapter" in lab.run("eval", "run.yaml", "--adapter", results, code=2).stderr
        assert lab.evaluate("--baseline", results)["comparison"]["a"]["run_id"] == first
    assert len(lab.calls()) == 2 * 4
    lab.project.write("theirs.json", {"mean_score": 0.5})
    assert "does not hold" in lab.run("eval", "run.yaml", "--baseline", "theirs.json", code=2).stderr


def test_copies_of_two_tasks_are_two_wins_and_a_folder_used_again_holds_one_run(lab):
    lab.project.write("adapter/ADAPTER.md", "right")
    lab.write([{"question": each, "says": "wrong"} for each in "ab" * 4])
    compared = lab.evaluate("--adapter", "adapter", "--baseline", "none", "--output", "out")["comparison"]
    assert (compared["verdict"], compared["tasks"], compared["interval"][1]) == ("inconclusive", 2, 1)
    lab.evaluate("--limit", 1, "--output", "out")
    assert sorted(each.name for each in Path("out").glob("[!.]*")) == [
        "results.jsonl",
        "scores.json",
        "summary.json",
    ]


def test_question_fields_say_which_rows_are_copies_in_a_comparison(lab):
    lab.project.write("adapter/ADAPTER.md", "right")
    lab.write([{"ticket": "the same", "seen_at": f"day {n}", "says": "wrong"} for n in range(6)])
    summary = lab.evaluate("data.question_fields=[ticket]", "--adapter", "adapter", "--baseline", "none")
    assert (summary["comparison"]["verdict"], summary["comparison"]["tasks"]) == ("inconclusive", 1)
    assert summary["standard_error"] is None


def test_an_evaluation_of_the_release_opens_and_compares(project):
    project.home.mkdir()
    with closing(sqlite3.connect(project.home / "store.sqlite")) as store:
        store.executescript(gzip.decompress((STORES / "0001.sql.gz").read_bytes()).decode())
    project.run("migrate")
    with project.board() as board:
        (showcase,) = (each for each in board.runs() if each.goal == "showcase")
        stored = Evaluation.find(board, showcase.run_id)
        assert stored.summary["mean_score"] == stored.card.output["mean_score"] > 0
        assert "Mean score" in summary_text(stored.summary)
        assert compare(stored, stored)["difference"] == 0


@pytest.mark.parametrize(
    ("one", "other", "fields"),
    [
        (
            {"q": "a", "answer": 5, "split": "val"},
            {"q": "a", "answer": "5", "split": "test", "hint": "x"},
            [],
        ),
        ({"q": "a", "answer": 5}, {"problem": "b", "answer": 5}, ["q"]),
        ({"q": "a", "choices": [1, 2]}, {"q": "a", "choices": [2, 1]}, ["choices"]),
    ],
)
def test_rows_differ_by_their_content(one, other, fields):
    assert difference_between(one, other) == fields


@pytest.mark.parametrize(
    "labels",
    [
        lambda split, n: {"split": split},
        lambda split, n: {"source": f"{split}.csv"},
        lambda split, n: {"idx": n if split == "train" else 9 - n},
        lambda split, n: {"questionId": f"{split}{n}", "Fold": n % 2 if split == "train" else 2},
        lambda split, n: {"meta": {"uuid": f"{split}{n}", "subset": split}},
        lambda split, n: {"question": f" what is {n}?\n"} if split == "test" else {},
    ],
)
def test_columns_that_only_label_a_row_do_not_make_it_another_task(labels):
    train, test = (
        [{"id": f"{split}{n}", "question": f"What is {n}?"} | labels(split, n) for n in range(4)]
        for split in ("train", "test")
    )
    identities = Identities([train, test], None)
    assert list(map(identities.of, train)) == list(map(identities.of, test))
    assert len(set(map(identities.of, train))) == 4


@pytest.mark.parametrize(
    "row",
    [
        lambda n: {},
        lambda n: {"n": n, "answer": n % 2},
        lambda n: {"question": "Summarise the order.", "order_id": n},
        lambda n: {"question": "Which is true?", "choices": [n, "none"]},
    ],
)
def test_different_tasks_stay_apart(row):
    rows = [{"id": n} | row(n) for n in range(8)]
    assert len(set(map(Identities([rows[:4], rows[4:]], None).of, rows))) == 8
