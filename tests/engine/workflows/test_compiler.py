"""Bad input is refused whole, with the file, the place and what was probably meant."""

import json

import pytest

from dispatch import BadInput, Board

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
        ("{id: a, role: writer, owner: ops}", "stages[0].owner", "Known: approvers, choose"),
        ("{id: a, role: writer, needs: []}", "stages[0].needs", 'Did you mean "depends_on"?'),
        ("{id: a, role: writer, timeout-minutes: 5}", "stages[0].timeout-minutes", '"deadline_ms"'),
        ("{id: a, role: writer, if: never}", "stages[0].if", 'Did you mean "when"'),
        ("{id: a, role: writer, mode: dry-run}", "stages[0].mode", "on a role"),
        ("{id: a, role: writer, requires_approval: true}", "stages[0].requires_approval", "human_gate"),
        ("{id: a, role: writer, instruction: Go}", "stages[0].instruction", '"params"'),
        ("{id: a, role: writer, params: {mode: dry-run}}", "stages[0].params.mode", "on a role"),
        ("{id: a, role: writer, params: {budget_usd: 1}}", "stages[0].params.budget_usd", "--budget-usd"),
        ("{id: a, role: writer, params: {depends_on: []}}", "stages[0].params.depends_on", "beside"),
        ("{id: a, type: human_gate, params: {instruction: Go}}", "stages[0].params", "does not apply"),
        ("{id: a, role: writer, prompt: Go}", "stages[0].prompt", "does not apply"),
        ("{id: a, type: human_gate, deadline_ms: 5, role: writer}", "stages[0].role", "does not apply"),
        (
            "{id: a, role: writer}, {id: b, role: writer, inputs: {all: [a.output]}}",
            "stages[1].inputs.all",
            "not looked up inside a list",
        ),
        (
            "{id: a, role: writer}, {id: b, role: writer, inputs: {x: a.summary.title}}",
            "stages[1].inputs.x",
            "a summary is text",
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
        ("{adapter: manual, config: {mode: dry-run}}", "roles.writer.config.mode", 'beside its "adapter"'),
        ("{adapter: manual, limits: {budget_usd: 1}}", "roles.writer.limits.budget_usd", "--budget-usd"),
        ("{adapter: manual, concurrency: 1}", "roles.writer.concurrency", '"limits"'),
        ("{adapter: manual, module: mine.py}", "roles.writer", "should look like"),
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


def test_a_setting_at_the_top_of_a_map_is_refused(problems):
    (problem,) = problems(runtime_map=MAP + "mode: dry-run\n")
    assert problem.startswith('map.yaml: mode: unknown key "mode". A mode is set')


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("budget_usd = 1", "--budget-usd"),
        ("[fleet]\nslots = 1", '"fleet"'),
        ("[function]\nbudget_usd = 1", '"function"'),
    ],
)
def test_an_unknown_setting_is_refused(project, written, said):
    project.write("dispatch.toml", written)
    with pytest.raises(BadInput, match=said):
        Board.open()


def test_a_gate_that_is_connected_to_nothing_is_warned_of(board):
    def warnings(task, gate):
        stages = [{"id": "work", "role": "w", **task}, {"id": "review", "type": "human_gate", **gate}]
        return board.check({"stages": stages}, {"roles": {"w": {"adapter": "manual"}}}).warnings

    (warning,) = warnings({}, {})
    assert "this gate asks at once" in str(warning)
    assert warnings({"depends_on": ["review"]}, {}) == []
    assert warnings({}, {"depends_on": ["work"]}) == []
    assert warnings({}, {"revise": {"stage": "work", "max": 1}}) == []


def test_keys_that_only_describe_may_stand_anywhere(project, board):
    notes = {"title": "T", "description": "D", "notes": ["n"], "metadata": {"owner": "ops"}, "x-team": 1}
    stage = {"id": "a", "role": "w", "retry": notes, "params": {"mode": "fast", "timeout": 5}, **notes}
    role = {"adapter": "manual", "config": notes, "limits": notes, **notes}
    assert board.check({"stages": [stage], **notes}, {"roles": {"w": role}, **notes}).warnings == []
    project.write("dispatch.toml", 'title = "T"\nx-team = 1\n[hermes]\nprofiles = ["a"]')
    Board.open().close()


def test_a_role_without_a_worker_keeps_its_settings_under_one_that_names_it(board):
    maps = [{"roles": {"w": {"mode": "dry-run", "queue": "ours"}}}, {"roles": {"w": {"adapter": "manual"}}}]
    (stage,) = board.check({"stages": [{"id": "a", "role": "w"}]}, maps).stages
    assert (stage["worker"], stage["queue"], stage["mode"]) == ("manual", "ours", "dry-run")


def test_a_folder_is_a_reference_only_if_it_names_a_stage(project, board, problems):
    project.write("old.artifacts.d/file", "")
    project.write("a.artifacts.d/file", "")
    stages = "stages: [{id: a, role: writer}, {id: b, role: writer, folders: {x: %s}}]"
    assert "is both a folder and" in problems(stages % "a.artifacts.d")[0]
    for folder in ("old.artifacts.d", "./a.artifacts.d"):
        assert (
            board.check(project.write("flow.yaml", stages % folder), "map.yaml").stages[1]["depends_on"] == []
        )


def test_an_id_is_as_it_was_typed(project, board):
    project.write(
        "flow.yaml", "stages: [{id: 3.10, role: writer}, {id: b, role: writer, depends_on: [3.10]}]"
    )
    assert board.check("flow.yaml", project.write("map.yaml", MAP)).stages[1]["depends_on"] == ["3.10"]


def test_check_does_not_say_no_problems_after_a_warning(project):
    project.write("flow.yaml", ONE_STAGE)
    project.write("map.yaml", "roles: {writer: {module: 'mine.py:Mine'}}")
    project.write(
        "mine.py",
        "from dispatch import Worker\nclass Mine(Worker):\n def submit(self, card): ...\n"
        " def preflight(self, check): check.warn('slow')",
    )
    said = project.run("check", "flow.yaml", "--map", "map.yaml").stderr
    assert ("with 1 warning" in said, "no problems" in said) == (True, False)


@pytest.mark.parametrize(("flag", "value"), [("--map", "map.yaml"), ("--param", "rows=a.json")])
def test_a_forgotten_flag_is_named(project, flag, value):
    assert f"write {flag} {value}" in project.run("submit", "flow.yaml", value, code=2).stderr


def test_an_option_that_takes_one_value_is_refused_twice(project):
    done = project.run("check", "flow.yaml", "--goal", "a", "--goal", "b", code=2)
    assert "--goal is given 2 times" in done.stderr


def test_a_role_without_a_worker_is_reported_beside_a_faulty_role_whose_name_starts_alike(board):
    roles = {"w": {}, "writer": {"adapter": "manual", "queu": "x"}}
    with pytest.raises(BadInput) as raised:
        board.check({"stages": [{"id": "a", "role": "w"}]}, {"roles": roles})
    assert {problem.place for problem in raised.value.problems} == {"roles.writer.queu", "roles.w.adapter"}
