"""What is tried on the real rows at submit, and what is kept from the agent."""

from pathlib import Path

import pytest

from dispatch import BadInput

MODEL = {"provider": "scripted", "replies": ["4"]}
ROWS = [{"question": "2 + 2?", "context": "Sums.", "answer": "4"}, {"question": "3 + 1?", "answer": "four"}]
LOOKS = "assert sorted(each.name for each in pathlib.Path(__file__).parent.glob('t*.*')) == {}"


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"agent": {"name": "react", "params": {"user": "{contxt} {question}"}}}, "contxt"),
        ({"agent": {"name": "react", "params": {"user": "{context} {question}"}}}, 'the task "t1"'),
        ({"judge": "numeric"}, '"t1"'),
        ({"judge": {"name": "exact", "field": "gold"}}, "gold"),
    ],
)
def test_templates_and_references_are_tried_by_check_by_submit_and_in_a_workflow(lab, sections, words):
    lab.write(ROWS, model=MODEL, **sections)
    for flags in ([], ["--check"]):
        assert words in lab.run("eval", "run.yaml", *flags, code=2).stderr
    with pytest.raises(BadInput, match=words):
        roles = {"evaluator": {"adapter": "eval", "config": {"config": "run.yaml"}}}
        lab.board.submit({"stages": [{"id": "measure", "role": "evaluator"}]}, {"roles": roles})
    assert lab.board.runs() == []


def test_only_the_rows_that_run_are_tried_and_rejudge_tries_its_judge_on_them(lab):
    lab.write(ROWS, judge="numeric")
    lab.evaluate("--limit", 1)
    lab.json("rejudge", "last")
    assert "gold" in lab.run("rejudge", "last", "judge.field=gold", code=2).stderr


def test_a_roles_prompt_and_fields_are_tried_too(lab):
    lab.project.write("steps.py", "def act(card):\n    return card.instruction")
    roles = {"echo": {"adapter": "function", "config": {"function": "steps.py:act"}}}
    lab.project.write("map.yaml", {"roles": roles})
    lab.write(ROWS, agent={"role": "echo"})
    for override, words in {
        "agent.params.prompt='{qestion}'": "qestion",
        "agent.params.prompt=Answer briefly": "names no field",
        "agent.fields=[contxt]": 'no task has the field "contxt"',
    }.items():
        assert words in lab.run("eval", "run.yaml", "--map", "map.yaml", override, code=2).stderr


def test_the_tasks_and_splits_reach_the_agent_only_where_a_param_names_them(lab):
    lab.project.write("train.txt", "t0")
    lab.project.write("test.txt", "t1")
    data = {"tasks": "tasks.jsonl", "train": "train.txt", "test": "test.txt"}
    lab.write([{"act": LOOKS.format(["train.txt"])}, {"act": LOOKS.format([])}], data=data)
    Path("tasks.jsonl").rename("tasks-v2.jsonl")
    Path("tasks.jsonl").symlink_to("tasks-v2.jsonl")
    assert lab.evaluate()["errors"] == 0
    assert lab.evaluate("--split", "train", "agent.params.examples=./train.txt")["errors"] == 0


def test_a_persons_answer_is_never_reused(lab):
    lab.write([{"question": "Well?"}], agent={"role": "person"})
    roles = {
        "person": {"adapter": "manual"},
        "evaluator": {"adapter": "eval", "config": {"config": "run.yaml", "reuse": True}},
    }
    for _ in range(2):
        run = lab.board.submit({"stages": [{"id": "measure", "role": "evaluator"}]}, {"roles": roles})
        assert run.wait(60).needs_person == ["measure/t0/1/act"]
        run.complete("measure/t0/1/act", {"summary": "right", "verification_evidence": "I know."})
        assert run.wait(60).cards[0].output["mean_score"] == 1


def test_test_tasks_that_were_trained_on_are_refused(lab):
    lab.project.write("ids.txt", "t0")
    lab.write([{}], data={"tasks": "tasks.jsonl", "train": "ids.txt", "test": "ids.txt"})
    assert "not held out" in lab.run("eval", "run.yaml", code=2).stderr
    assert lab.evaluate("data.train=null")["mean_score"] == 1


def test_a_finalist_is_refused_without_the_params_that_it_was_tested_with(lab):
    lab.project.write("best/ADAPTER.md", "right")
    lab.project.write("best/agent-params.json", {"temperature": 0})
    lab.write([{}])
    assert "agent.params.temperature=0" in lab.run("eval", "run.yaml", "--adapter", "best", code=2).stderr
    assert lab.evaluate("--adapter", "best", "agent.params.temperature=0")["mean_score"] == 1


def test_a_file_or_a_setting_in_the_wrong_place_is_told_where_it_goes(lab):
    lab.write(ROWS)
    lab.project.write("flow.yaml", {"stages": [{"id": "ask", "type": "human_gate"}]})
    lab.project.write("map.yaml", {"roles": {}})
    for command, words in {
        "eval flow.yaml": "looks like a workflow",
        "refine map.yaml": "goes after --map",
        "eval tasks.jsonl": "data: {tasks: tasks.jsonl}",
        "check run.yaml": "looks like an eval config",
        "check map.yaml --map flow.yaml": "is no runtime map",
        "eval run.yaml matrix.model=[a/b, a/c]": "put quotes around",
        "eval run.yaml --model a/b": "model=VALUE",
    }.items():
        said = lab.run(*command.split(), code=2).stderr
        assert words in said and "unknown key" not in said
