"""Configs, tasks and splits as people write them."""

from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from dispatch import BadInput
from dispatch.model.contract.card import is_safe_relative_path
from workers.evaluation.config.loader import config_from
from workers.evaluation.tasks.task_sets import load_tasks, task_key

LEAST = {"data": {"tasks": "tasks.jsonl"}, "judge": "exact"}


def tasks_from(tmp_path, content, name="tasks.jsonl", **splits):
    (tmp_path / name).write_bytes(content.encode())
    for split, ids in splits.items():
        (tmp_path / split).write_bytes(ids.encode())
    return load_tasks(tmp_path / name, {split: tmp_path / split for split in splits})


@pytest.mark.parametrize("section", [{"pipeline": {"run": "a.py:run"}}, {"pipeline": {"name": "a.py:run"}}])
def test_older_spellings_of_the_agent_are_read(section):
    written = LEAST | {"agent": {"params": {"x": 1}, "timeout_min": 2}} | section
    agent = config_from(written, "run.yaml", ["pipeline.concurrency=9", "pipeline.params.y.z=[1, two]"]).agent
    assert (agent.name, agent.concurrency, agent.timeout_min) == ("a.py:run", 9, 2)
    assert agent.params == {"x": 1, "y": {"z": [1, "two"]}}


def test_paths_expand_variables_and_start_at_the_config(monkeypatch):
    monkeypatch.setenv("SET", "maths")
    config = config_from(LEAST | {"agent": "react", "eval": None}, "/project/configs/run.yaml")
    assert config.path("../$SET/t.jsonl") == Path("/project/maths/t.jsonl")


def test_files_are_read_as_people_save_them(tmp_path):
    loaded = tasks_from(
        tmp_path,
        '\ufeff{"id": 7, "q": "a\u2028b"}\r\n\r\n{"task_id": 8},\r\n{"id": "任务"}',
        test="\ufeff 7 \r\n  # note\r\n\r\n任务\r\n7\r\n8",
    )
    assert loaded.split() == [{"id": 7, "q": "a\u2028b"}, {"id": "任务"}, {"task_id": 8, "id": "8"}]
    assert loaded.warnings == ["test repeats ids, which count once: 7"]
    for name, content in {
        "tasks.csv": "\ufeffid;q\r\n1;x\r\n;\r\n",
        "tasks.json": '[{"id": "1", "q": "x"},]',
    }.items():
        assert tasks_from(tmp_path, content, name).split() == [{"id": "1", "q": "x"}]


def test_every_bad_id_is_reported_with_its_line(tmp_path):
    with pytest.raises(BadInput) as refused:
        tasks_from(tmp_path, '{"id": 1}\n{"id": "1"}\n{}\n[]', test="1\n2")
    assert [(each.place, each.message) for each in refused.value.problems] == [
        ("line 2", 'duplicate id "1"'),
        ("line 3", 'the task has no "id" or "task_id", though others have. Give every task one, or none.'),
        ("line 4", "a task should be an object of fields"),
        ("line 2", 'no task has the id "2"'),
    ]


@given(st.lists(st.text("a_./\\ é\n\0~", min_size=1) | st.text(min_size=1), unique=True))
def test_any_ids_get_distinct_keys_that_are_safe_in_a_path(ids):
    keys = set(map(task_key, ids))
    assert len(keys) == len(ids)
    assert all(is_safe_relative_path(key) and key.isprintable() and "/" not in key for key in keys)
    assert all(len(key.encode()) < 255 for key in keys)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["agent.concurency=2"],
            'run.yaml: agent.concurency: unknown key "concurency". Did you mean "concurrency"?',
        ),
        (["agent.concurrency=0"], "agent.concurrency: should be greater than or equal to 1"),
        (["agent.name=reakt"], 'run.yaml: agent.name: unknown agent "reakt". Did you mean "react"?'),
        (["agent.name=agent.py:go"], 'unknown name "go"'),
        (["agent.name=judge.py:JudgeResult"], "the class has no run(task, adapter) method"),
        (["agent.name=judge.py:score"], "it would never see its params (outside)"),
        (["agent={role: nobody, fields: all}"], 'unknown role "nobody"'),
        (["judge.path=jugde.py"], 'Did you mean "judge.py"?'),
        (["judge.tolerance=1"], "run.yaml: judge: tolerance: not a setting of the judge judge.py:score"),
        (["judge={path: agent.py, name: run}"], "it must be a function of (task, output)"),
        (["--adapter", "~nobody-here/x"], "there is no adapter"),
        (["repeats"], '"repeats" should look like key.sub=value'),
        (["--split", "val"], 'unknown split "val"'),
        (["--repeats", 10**6], "more than the limit"),
        (["--baseline", "nothing"], '"nothing" is not "none", an adapter, a results folder or a run'),
        (["--output", "tasks.jsonl/out"], "cannot be written"),
        (["--output", "."], "which Dispatch did not write"),
        (["--material", "."], "which Dispatch did not write"),
        (["--output", "out", "--material", "out/steps"], "neither inside the other"),
        (["--adapter", "none", "--adapter", "judge.py"], "--adapter"),
        (["--adapter", "tasks.jsonl"], "must not get the answers"),
        (["--adapter", "run.yaml"], "is the config"),
        (["eval.repeats=2", "eval.repeats=3"], "eval.repeats is given twice"),
        (["judge.name=score", "judge=exact"], "judge.name is given twice"),
        (["refine.max_rounds=2"], "no effect on this command"),
        (["trainer.budget.usd=1"], "no effect on this command"),
        (["agent.params.model=small", "model=large"], "model would have no effect"),
        (["sandbox.enforce=true"], "sandbox.enforce: unknown value"),
        (["sandbox.profiles.eval.netwrok=isolated"], 'Did you mean "network"'),
        (["agent.fields=[question]"], "agent.fields: is only for agent.role"),
        (["pipeline.params.x=1"], "would be ignored"),
        (["judge.on_fail=fail"], "judge.on_fail"),
        (["judge.score_range=[5, 1]"], "the lowest and the highest score"),
        (["judge={name: exact, score_range: [0, 5]}"], "A built-in judge scores from 0 to 1"),
        (["data.question_fields=[qeustion]"], 'no task has the field "qeustion"'),
    ],
)
def test_bad_input_is_refused_before_anything_runs(lab, arguments, message):
    lab.write([{}])
    assert message in lab.run("eval", "run.yaml", *arguments, code=2).stderr
    assert lab.board.runs() == []


def test_check_reports_all_problems_at_once_and_runs_nothing(lab):
    lab.project.write("ids.txt", "t0\n")
    lab.write([{}, {}], data={"tasks": "tasks.jsonl", "test": "ids.txt"})
    assert lab.evaluate("--check") == {"ok": True, "tasks": 2, "splits": {"test": 1}, "warnings": []}
    lab.project.write("judge.py", "import not_installed")
    problems = lab.evaluate("--check", "data.train=ids.txt", "task_info=info", code=2)["error"]["problems"]
    for problem, words in zip(problems, ["README.md", "train and test splits overlap"], strict=True):
        assert words in problem
    assert "not_installed" in lab.run("eval", "run.yaml", "--check", code=2).stderr
    assert (lab.calls(), lab.board.runs()) == ([], [])


def test_a_map_adds_to_the_commands_role_and_the_commands_options_win(lab, project):
    lab.write([{}, {}, {}])
    project.write("map.yaml", {"roles": {"eval": {"config": {"repeats": 2, "limit": 3}}}})
    summary = lab.evaluate("--map", "map.yaml", "--limit", 1)
    assert (summary["tasks"], summary["repeats"]) == (1, 2)


def test_a_problem_is_reported_in_the_file_where_the_user_wrote_it(lab, project):
    lab.write([{}])
    project.write("map.yaml", {"roles": {"eval.act": {"config": {"timeout_min": -1}}}})
    refusal = lab.run("eval", "run.yaml", "--map", "map.yaml", "judge.tolerance=1", code=2).stderr
    assert "map.yaml: roles.eval.act.config.timeout_min: " in refusal
    assert "run.yaml: judge: tolerance: " in refusal
