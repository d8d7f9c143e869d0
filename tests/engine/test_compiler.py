"""Bad input is refused whole, with the file, the place and what was probably meant."""

import json

import pytest

from dispatch import BadInput

MAP = "roles:\n  writer: {adapter: manual}\n"
ONE_STAGE = "stages: [{id: a, role: writer}]"


@pytest.fixture
def problems(project, board):
    def check(workflow=ONE_STAGE, runtime_map=MAP):
        project.write("flow.yaml", workflow), project.write("map.yaml", runtime_map)
        with pytest.raises(BadInput) as refusal:
            board.submit("flow.yaml", "map.yaml")
        assert board.runs() == []
        return [str(problem) for problem in refusal.value.problems]

    return check


@pytest.mark.parametrize(
    ("stages", "place", "said"),
    [
        (
            "{id: a, role: writer, depends_on: [b]}, {id: b, role: writer, depends_on: [a]}",
            "stages[0].depends_on",
            "a -> b -> a",
        ),
        ("{id: a, role: writer, inputs: {x: a.summary}}", "stages[0].depends_on", "a -> a"),
        ("{id: a, role: wirter}", "stages[0].role", 'Did you mean "writer"?'),
        (
            "{id: draft, role: writer}, {id: b, role: writer, depends_on: [daft]}",
            "stages[1].depends_on[0]",
            'Did you mean "draft"?',
        ),
        (
            "{id: a, role: writer}, {id: b, role: writer, inputs: {x: a.sumary}}",
            "stages[1].inputs.x",
            'Did you mean "summary"?',
        ),
        ("{id: a, role: writer, depend_on: []}", "stages[0].depend_on", 'Did you mean "depends_on"?'),
        ("{id: a, role: writer, retry: {maxx: 1}}", "stages[0].retry.maxx", 'Did you mean "max"?'),
        (
            "{id: a, role: writer, params: {instrution: Go}}",
            "stages[0].params.instrution",
            'Did you mean "instruction"?',
        ),
        ("{id: a, type: human_gaet}", "stages[0].type", "human_gate"),
        ("{id: a, role: writer}, {id: a, role: writer}", "stages[1].id", "duplicate id"),
        ("{id: a}", "stages[0].role", "needs a role"),
        ("{id: a/b, role: writer}", "stages[0].id", "cannot be a name"),
        ("{id: a, role: writer, for_each: {file: rows.jsonl}}", "stages[0].for_each.file", "no such file"),
        ("{id: a, role: writer, folders: {docs: nowhere}}", "stages[0].folders.docs", "no such file"),
        (
            "{id: r, type: report, output: {path: ../out.md}}",
            "stages[0].output.path",
            "leaves the run's folder",
        ),
        (
            "{id: r, type: report, output: {path: /out.md}}",
            "stages[0].output.path",
            "leaves the run's folder",
        ),
        ("{id: g, type: human_gate, revise: {stage: none}}", "stages[0].revise.stage", "unknown stage"),
    ],
)
def test_a_fault_in_the_workflow(problems, stages, place, said):
    (problem,) = problems(f"stages: [{stages}]")
    assert problem.startswith(f"flow.yaml: {place}: ")
    assert said in problem


@pytest.mark.parametrize(
    ("role", "place", "said"),
    [
        ("{adapter: fucntion}", "roles.writer.adapter", 'Did you mean "function"?'),
        ("{adaptor: manual}", "roles.writer.adaptor", 'Did you mean "adapter"?'),
        ("{adapter: manual, mode: dryrun}", "roles.writer.mode", "dry-run"),
        (
            "{adapter: manual, config: {deadline_m: 5}}",
            "roles.writer.config.deadline_m",
            'Did you mean "deadline_ms"?',
        ),
        ("{adapter: manual, limits: {concurrency: 0}}", "roles.writer.limits.concurrency", "1"),
        ("{use: reseacher}", "roles.writer.use", 'Did you mean "researcher"?'),
        (
            "{adapter: function, config: {function: 'step.py:item'}}",
            "roles.writer.config.function",
            'Did you mean "steps.py"?',
        ),
        ("{adapter: function, config: {function: 'steps.py:itme'}}", "roles.writer", 'Did you mean "item"?'),
        ("{adapter: command, config: {argv: 'echo hi'}}", "roles.writer.config.argv", "no shell"),
        ("{adapter: command, config: {argv: [no-such-program]}}", "roles.writer", "is missing"),
        ("{adapter: manual, env: [NOT_SET_ANYWHERE]}", "roles.writer", "NOT_SET_ANYWHERE is not set"),
    ],
)
def test_a_fault_in_the_map(problems, work, role, place, said):
    (problem,) = problems(runtime_map=f"roles: {{writer: {role}}}")
    assert f"map.yaml: {place}: " in problem
    assert said in problem


def test_the_command_lists_every_problem_and_exits_2(project):
    project.write("flow.yaml", "stages: [{id: a, role: wirter, priority: high}, {id: a, role: writer}]")
    project.write("map.yaml", "roles: {writer: {adapter: manul}}")
    done = project.run("submit", "flow.yaml", "--map", "map.yaml", "--json", code=2)
    assert len(json.loads(done.stdout)["error"]["problems"]) == len(done.stderr.splitlines()) == 4
    assert project.json("runs") == []


def test_later_maps_override_earlier_ones_and_use_starts_from_a_role_file(project, board, work):
    project.write(
        "roles/mine.yaml", "{adapter: function, queue: first, config: {function: '../steps.py:item'}}"
    )
    maps = [{"roles": {"w": {"use": "mine"}}}, {"roles": {"w": {"queue": "second", "mode": "mock"}}}]
    (stage,) = board.check({"stages": [{"id": "a", "role": "w"}]}, maps).stages
    assert (stage["worker"], stage["queue"], stage["mode"]) == ("function", "second", "mock")
