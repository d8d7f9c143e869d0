"""Seeded splits, samples and the filter."""

import json
import random
from types import SimpleNamespace

import pytest

from dispatch import BadInput
from workers.evaluation.config.loader import config_from, load_config
from workers.evaluation.request import evaluation_request
from workers.evaluation.tasks.selection import choose_tasks
from workers.evaluation.tasks.task_sets import tasks_of

SPLIT = {"train": 0.3, "test": 0.7, "seed": 0}
SUMS = [{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(1000)]


@pytest.fixture
def load(tmp_path):
    def load(rows, **data):
        (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        written = {"data": {"tasks": "tasks.jsonl", **data}, "agent": "react", "judge": "numeric"}
        return tasks_of(config_from(written, tmp_path / "run.yaml"))

    return load


def split_by(field, tasks):
    return {task[field]: name for name in tasks.splits for task in tasks.split(name)}


def sample(tasks, size, seed=None):
    choice = SimpleNamespace(split=None, limit=None, sample=size, seed=seed)
    return [task["question"] for task in choose_tasks(tasks, choice)]


def test_splits_have_their_shares_and_never_change_between_versions(load):
    tasks = load(SUMS, split=SPLIT)
    assert len(tasks.splits["train"]) == pytest.approx(300, abs=45)
    assert sorted(tasks.splits["train"] + tasks.splits["test"]) == sorted(tasks.tasks)
    assert tasks.splits["train"][:6] == ["2", "8", "11", "12", "17", "19"]
    assert load(SUMS, split=SPLIT | {"seed": 1}).splits != tasks.splits
    assert load(SUMS, split={"train": 0.2, "val": 0.1, "test": 0.7}).splits["test"] == tasks.splits["test"]


@pytest.mark.parametrize("field", ["question", "Problem", "french"])
def test_a_row_keeps_its_split_when_rows_are_added_moved_or_corrected(load, field):
    rows = [{field: row["question"], "answer": row["answer"]} for row in SUMS[:300]]
    before = split_by(field, load(rows[:200], split=SPLIT))
    random.Random(0).shuffle(rows)
    edited = [row | {"answer": "corrected", "idx": number} for number, row in enumerate(rows)]
    assert before.items() <= split_by(field, load(edited, split=SPLIT)).items()


def test_copies_of_a_task_land_in_one_split(load):
    rows = [row | {"id": f"a{n}"} for n, row in enumerate(SUMS[:50])]
    copies = [
        {"id": f"b{n}", "question": f" {row['question'].upper()}\n", "source": "web"}
        for n, row in enumerate(rows)
    ]
    splits = split_by("id", load(rows + copies, split=SPLIT))
    assert all(splits[f"a{n}"] == splits[f"b{n}"] for n in range(50))


def test_rows_are_kept_together_by_the_fields_that_the_config_names(load):
    rows = [{"instruction": "Translate.", "book": n // 5, "line": n} for n in range(100)]
    assert "data.split.by" in load(rows, split=SPLIT).warnings[0]
    by_line = split_by("line", load(rows, split=SPLIT | {"by": ["book"]}))
    assert set(by_line.values()) == {"train", "test"}
    assert all(by_line[n] == by_line[n - n % 5] for n in range(100))
    assert len(load(rows, split=SPLIT, question_fields=["line"]).warnings) == 0


def test_a_larger_sample_holds_the_smaller_and_ignores_order_and_references(load):
    tasks = load(SUMS)
    small, large = sample(tasks, 20), sample(tasks, 100)
    assert (len(small), len(large)) == (20, 100)
    assert set(small) < set(large)
    assert small != sample(tasks, 20, seed=1)
    assert sample(load([row | {"answer": "0", "note": "new"} for row in reversed(SUMS)]), 20) == small[::-1]


def test_rows_that_look_alike_are_sampled_from_the_whole_file(load):
    tasks = load([{"id": n} for n in range(1000)])
    chosen = choose_tasks(tasks, SimpleNamespace(split=None, limit=None, sample=100, seed=0))
    assert 30 < sum(task["id"] < 500 for task in chosen) < 70


ROWS = [
    {"question": "a", "topic": "algebra", "level": 1, "Long Name": "x", "meta": {"year": 2020}},
    {"question": "b", "topic": "geometry", "level": 4, "Long Name": "y", "meta": {"year": 2024}},
    {"question": "c", "level": 5, "Long Name": "x", "meta": {"year": 2024}},
]


@pytest.mark.parametrize(
    ("expression", "ids"),
    [
        ("topic == 'algebra'", [1]),
        ("topic != 'algebra' and level > 3", [2, 3]),
        ("topic is defined", [1, 2]),
        ("task['Long Name'] == 'x'", [1, 3]),
        ("meta.year >= 2024 and id in [1, 2]", [2]),
    ],
)
def test_a_filter_keeps_the_matching_rows_under_their_ids(load, expression, ids):
    assert [task["id"] for task in load(ROWS, filter=expression).split()] == ids


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"filter": "topik == 'algebra'"}, 'data.filter: unknown field "topik". Did you mean "topic"'),
        ({"filter": "topic == algebra"}, "Text goes in quotes"),
        ({"filter": "meta.yaer > 1"}, 'Did you mean "year"'),
        ({"filter": "topic = 'algebra'"}, "To compare, write =="),
        ({"filter": "level == '4'"}, 'fails on the task "2"'),
        ({"filter": "topic == 'algebra' or 'geometry'"}, "always true"),
        ({"filter": "level > 9"}, "matches none of the 3 tasks"),
        ({"split": {"train": 0.3, "test": 0.3}}, "should add up to 1, not 0.6"),
        ({"split": SPLIT | {"by": ["topik"]}}, 'no task has the field "topik"'),
        ({"split": SPLIT, "test": "ids.txt"}, "cannot go with data.test"),
    ],
)
def test_a_faulty_filter_or_split_is_refused(load, data, message):
    with pytest.raises(BadInput, match=message):
        load(ROWS, **data)


@pytest.mark.parametrize("empty", [{}, {"level": None}, {"level": ""}])
def test_a_filter_reads_a_table_as_it_does_json(load, empty):
    rows = [{"level": "10"}, {"level": "3.0"}, empty]
    assert load(rows, filter="level is defined").kept == ["1", "2"]
    assert load(rows, filter="level == 'x' or level is not defined").kept == ["3"]
    assert load(rows, filter="level | int(0) > 2").kept == ["1", "2"]
    with pytest.raises(BadInput, match="ordered as text"):
        load(rows, filter="level > '2'")


def test_a_split_is_refused_if_the_question_cannot_be_told_from_its_answer(load):
    with pytest.raises(BadInput, match="cannot tell which of french, english is the question"):
        load([{"french": "chat", "english": "cat"}], split=SPLIT)


def test_an_evaluation_and_its_rejudge_cover_a_sample_of_the_filtered_split(lab):
    rows = [row | {"level": n % 2} for n, row in enumerate(SUMS[:40])]
    lab.write(rows, data={"tasks": "tasks.jsonl", "split": SPLIT, "filter": "level == 1"})
    lab.evaluate("data.filter=levle == 1", code=2)
    lab.evaluate("--sample", 3, "--limit", 3, code=2)
    assert lab.calls() == []
    assert lab.evaluate("--split", "train", "--sample", 3)["tasks"] == 3
    train = split_by("id", tasks_of(load_config(lab.project.folder / "run.yaml")))
    assert [train[task_id] for task_id in lab.calls()] == ["train"] * 3
    lab.json("rejudge", "last")
    assert sorted(row["id"] for row in lab.rows()) == lab.calls()


def test_an_inserted_row_is_all_that_runs_again_when_ids_are_positions(lab):
    def evaluate(*answers):
        lab.write([{"id": None, "says": answer} for answer in answers])
        evaluation_request(lab.project.folder / "run.yaml", reuse=True).submit(lab.board).wait(120)
        return [(row["id"], row["output"]) for row in lab.rows()]

    evaluate("right", "wrong", "wrong")
    assert evaluate("new", "right", "wrong", "wrong") == [
        (1, "new"),
        (2, "right"),
        (3, "wrong"),
        (4, "wrong"),
    ]
    assert lab.calls() == ["1", "1", "2", "3"]
