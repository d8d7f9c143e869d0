"""A workflow's parameters, from the command line and from Python, and through `with`."""

import pytest

from dispatch import BadInput

ECHO = "output = [card.inputs, card.parameters, card.item]"


def submit(board, work, declared, *stages, given=None, **options):
    workflow, roles = work.files(*stages, evaluate={})
    return board.submit({"parameters": declared, **workflow}, roles, parameters=given, **options)


def test_the_command_reads_each_value_by_its_type_and_the_run_keeps_them(project, work):
    project.write("notes/brief.md", "\ufeffBe brief.\n")
    project.write("rows.csv", "name\nAda\nBo\n")
    project.write("map.json", work.files(evaluate={})[1])
    project.write(
        "flow.yaml",
        f"""
        parameters:
          version: {{type: string, default: 3.10}}
          zip: {{type: string}}
          threshold: {{type: number, default: 0.5, maximum: 1}}
          strict: {{type: boolean, default: true}}
          tags: {{type: array, items: {{type: string}}}}
          brief: {{type: file}}
          rows: {{type: file, default: rows.csv}}
        stages:
          - id: each
            role: evaluate
            for_each: parameters.rows
            inputs: {{tag: parameters.tags.1, brief: parameters.brief, name: item.name}}
            params: {{code: "{ECHO}"}}
        """,
    )
    given = ["zip=04109", "threshold=0.8", "strict=false", "tags=[a, b=c]", "brief=notes/brief.md"]
    options = [word for each in given for word in ("--param", each)]

    view = project.json("submit", "flow.yaml", "--map", "map.json", *options, "--wait")

    values = {"version": "3.10", "zip": "04109", "threshold": 0.8, "strict": False, "tags": ["a", "b=c"]}
    inputs = {"tag": "b=c", "brief": "Be brief.\n", "name": "Bo"}
    assert view["cards"][0]["output"][1] == [inputs, values | {"brief": "Be brief.\n"}, {"name": "Bo"}]
    paths = {"brief": str(project.folder / "notes/brief.md"), "rows": str(project.folder / "rows.csv")}
    assert view["parameters"] == values | paths


@pytest.mark.parametrize(
    ("declaration", "given", "said"),
    [
        (
            {"type": "number", "description": "How sure."},
            {},
            "is required (How sure). Give it with --param n=",
        ),
        ({"type": "number"}, {"n": "0.5"}, "'0.5' is not of type 'number'"),
        ({"type": "number"}, {"n": True}, "not of type 'number'"),
        ({"type": "number"}, {"n": float("nan")}, "not a JSON value"),
        ({"type": "integer", "minimum": 1}, {"n": 0}, "less than the minimum"),
        ({"type": "string", "enum": ["a"], "default": "b"}, {}, "its default: 'b' is not one of"),
        ({"type": "number", "default": 1}, {"m": 1}, 'unknown parameter "m"'),
        ({"type": "float"}, {"n": 1}, 'Did you mean "number"'),
        ({"type": "number", "defualt": 1}, {}, 'Did you mean "default"'),
        ({"type": "number", "required": True}, {"n": 1}, "unless it has a default"),
        ({"default": 1}, {}, 'needs a "type"'),
        (0.5, {}, "should be a declaration"),
        ({"type": "file"}, {"n": "nowhere.csv"}, "nowhere.csv"),
        ({"type": "file", "default": "nowhere.csv"}, {}, "nowhere.csv"),
        ({"type": "string"}, {"n": "x" * 1_100_000}, "limit of 1 MB"),
    ],
)
def test_a_faulty_parameter_is_refused_once_and_nothing_is_stored(board, work, declaration, given, said):
    with pytest.raises(BadInput) as refused:
        submit(board, work, {"n": declaration}, {"code": ECHO, "inputs": {"n": "parameters.n"}}, given=given)

    (problem,) = refused.value.problems[:1]
    assert said in str(problem)
    assert board.runs() == []


def test_a_secret_in_a_parameter_is_refused(board, work, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "sk-0123456789abcdefghij")
    with pytest.raises(BadInput, match="SERVICE_API_KEY"):
        submit(board, work, {"n": {"type": "string"}}, {"code": ECHO}, given={"n": "sk-0123456789abcdefghij"})


def test_a_long_parameter_and_a_folder_reach_every_item(any_board, work, project):
    project.write("docs/a.txt", "A")
    stage = {
        "id": "each",
        "for_each": [1, 2],
        "folders": {"docs": "parameters.docs"},
        "when": "parameters.text | length == 5000",
        "code": "output = [len(card.parameters['text']), (card.folder('docs') / 'a.txt').read_text()]",
    }
    declared = {"text": {"type": "string"}, "docs": {"type": "file"}}
    run = submit(
        any_board, work, declared, stage, given={"text": "é" * 5000, "docs": project.folder / "docs"}
    )
    run.wait(60)

    assert run.output("each") == [[5000, "A"]] * 2


def test_a_key_belongs_to_one_set_of_values(board, work):
    arguments = (board, work, {"n": {"type": "integer"}}, {"code": ECHO})
    first = submit(*arguments, given={"n": 1}, key="k")
    assert submit(*arguments, given={"n": 1}, key="k").id == first.id
    with pytest.raises(BadInput, match="belongs to"):
        submit(*arguments, given={"n": 2}, key="k")


def test_stages_called_parameters_and_item_mean_what_they_meant(board, work):
    literal = ["item.name", "parameters.n", "item.errors"]
    run = submit(
        board,
        work,
        {},
        {"id": "parameters", "code": "output = {'n': 1, 'list': [5]}"},
        {"id": "item", "code": "output = 2"},
        {
            "id": "use",
            "for_each": "parameters.output.list",
            "inputs": {"a": "parameters.output.n", "b": "item", "c": "item.summary", "literal": literal},
            "code": ECHO,
        },
        {"id": "taken", "when": "item.output > parameters.output.n", "code": "output = 'yes'"},
    )
    run.wait(60)

    assert run.output("use") == [[{"a": 1, "b": 2, "c": "2", "literal": literal}, {}, 5]]
    assert run.output("taken") == "yes"


def included(project, work, *stages, **declared):
    return str(project.write("parts/inner.json", {"parameters": declared, **work.files(*stages)[0]}))


def test_a_workflow_is_a_group_with_parameters_of_its_own(any_board, work, project):
    file = included(
        project,
        work,
        {
            "id": "first",
            "when": "parameters.base > 0",
            "for_each": ["x"],
            "inputs": {"n": "parameters.row.n"},
            "code": ECHO,
        },
        row={"type": "object"},
        base={"type": "integer"},
        outer={"type": "string"},
        own={"type": "boolean", "default": True},
    )
    run = submit(
        any_board,
        work,
        {"word": {"type": "string", "default": "hi"}},
        {"id": "first", "code": "output = 10"},
        {
            "id": "sub",
            "for_each": [{"n": 1}, {"n": 2}],
            "workflow": file,
            "with": {"row": "item", "base": "first.output", "outer": "parameters.word"},
            "result": "first.output.0",
        },
    )
    run.wait(60)

    assert run.output("sub") == [
        [{"n": n}, {"row": {"n": n}, "base": 10, "outer": "hi", "own": True}, "x"] for n in (1, 2)
    ]


def test_a_value_that_with_takes_is_checked_before_any_inner_stage_runs(board, work, project):
    file = included(project, work, {"id": "paid", "code": "mark(card, 'start')"}, n={"type": "integer"})
    stages = [
        {"id": "a", "code": "output = 'seven'"},
        {"id": "sub", "workflow": file, "with": {"n": "a.output"}},
    ]
    run = submit(board, work, {}, *stages)

    assert run.wait(60).status == "failed"
    assert "'seven' is not of type 'integer'" in run.card("sub").error.message
    assert work.marks() == []


@pytest.mark.parametrize(
    ("given", "said"),
    [({}, "with.n: is required"), ({"n": 1, "m": 2}, 'unknown parameter "m"'), ({"n": [1]}, "not of type")],
)
def test_with_is_checked_at_submit(board, work, project, given, said):
    file = included(project, work, {"code": ECHO}, n={"type": "integer"})
    with pytest.raises(BadInput, match=said):
        submit(board, work, {}, {"workflow": file, "with": given})


def test_workflows_that_include_each_other_or_multiply_are_refused(board, project, monkeypatch):
    monkeypatch.setattr("dispatch.model.bounds.STAGES", 1000)
    project.write("a.json", {"stages": [{"id": "s", "workflow": "sub/b.json"}]})
    project.write("sub/b.json", {"stages": [{"id": "s", "workflow": "../a.json"}]})
    with pytest.raises(BadInput, match="include each other"):
        board.check(project.folder / "a.json")

    for level in range(8):
        stages = [{"id": f"s{number}", "workflow": f"{level + 1}.json"} for number in range(200)]
        project.write(f"{level}.json", {"stages": stages})
    project.write("8.json", {"stages": [{"id": "ask", "type": "human_gate"}]})
    with pytest.raises(BadInput, match="limit of 1,000 stages"):
        board.check(project.folder / "0.json")


def test_an_optional_parameter_may_be_given_null(project, board, work):
    optional = {"tone": {"type": "string", "enum": ["kind"], "default": None}}
    project.write("part.json", {"parameters": optional, **work.files({"id": "use", "code": ECHO})[0]})
    group = {"id": "part", "workflow": "part.json", "with": {"tone": "pick.output"}}
    run = submit(
        board, work, optional, {"id": "pick", "when": "parameters.tone"}, group, given={"tone": None}
    )

    assert run.wait(60).status == "completed"
    assert run.output("part/use")[1] == {"tone": None}
