"""Evaluations of agents as people lay them out."""

import json
from importlib.util import find_spec

import pytest

from tests.support.model_server import ModelServer, Status
from tests.support.servers import require

WORDS_AGENT = """
    from workers.pipelines import RunOutput

    def run(task, adapter, params, base):
        return RunOutput((base / params["files"]["words"]).read_text())
"""
CARELESS_AGENT = """
    from workers.llm import make_model, resolve_model
    from workers.pipelines import RunOutput

    def run(task, adapter, params):
        try:
            return RunOutput(make_model(resolve_model(params["model"])).complete([]).content)
        except Exception:
            return RunOutput("no idea")
"""
HERMIT_AGENT = """
    from hermit import Session
    from hermit.task import RunOutput

    def run(task, adapter):
        return RunOutput(Session(adapter).context())
"""


def test_rows_with_a_list_of_choices_run_against_a_server(lab):
    rows = [
        {"question": "Which is a prime?", "subject": "maths", "choices": ["4", "6", "7", "9"], "answer": 2},
        {
            "question": "Which is a gas?",
            "subject": "chemistry",
            "choices": ["neon", "tin", "iron", "salt"],
            "answer": 0,
        },
        {
            "question": "Which is a river?",
            "subject": "geography",
            "choices": ["Etna", "Po", "Malta", "Gobi"],
            "answer": 1,
        },
    ]
    lab.project.write("tasks.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def answer(request):
        """It knows two of the three, and finds their letters in the prompt."""
        return next((line[0] for line in request.prompt.splitlines() if line[3:] in ("7", "neon")), "D")

    with ModelServer(answer) as server:
        params = {"model": server.model(), "user": "{question}\n{choices:letters}\nReply with a letter."}
        config = {"data": {"tasks": "tasks.jsonl"}, "agent": {"name": "react", "params": params}}
        lab.project.write("run.yaml", config | {"judge": "choice"})
        lab.evaluate()

    assert [row["judge"]["score"] for row in lab.rows()] == [1, 1, 0]
    prompts = [request.prompt for request in server.requests]
    assert "Which is a prime?\nA. 4\nB. 6\nC. 7\nD. 9\nReply with a letter." in prompts


def test_a_config_in_a_subfolder_ships_the_files_that_its_params_name(lab):
    lab.project.write("agent/a.py", WORDS_AGENT)
    lab.project.write("data/words.txt", "right")
    lab.project.write("evals/tasks.jsonl", {"id": "a", "answer": "right"})
    agent = {"name": "../agent/a.py:run", "params": {"files": {"words": "../data/words.txt"}}}
    lab.project.write("evals/run.yaml", {"data": {"tasks": "tasks.jsonl"}, "agent": agent, "judge": "exact"})

    assert lab.json("eval", "evals/run.yaml")["mean_score"] == 1
    refused = lab.run("eval", "evals/run.yaml", "agent.params.files.words=../data/wrods.txt", code=2)
    assert 'Did you mean "words.txt"' in refused.output


def test_a_folder_that_a_param_names_is_shipped_though_git_ignores_it(lab):
    lab.project.write("a.py", WORDS_AGENT.replace('params["files"]["words"]', 'params["corpus"] / "a.txt"'))
    lab.project.write(".gitignore", "corpus/\n")
    lab.project.write("corpus/a.txt", "right")
    lab.project.write("tasks.jsonl", {"id": "a", "answer": "right"})
    agent = {"name": "a.py:run", "params": {"corpus": "corpus"}}
    lab.project.write("run.yaml", {"data": {"tasks": "tasks.jsonl"}, "agent": agent, "judge": "exact"})

    lab.evaluate()

    assert [row["judge"]["score"] for row in lab.rows()] == [1]


@pytest.mark.parametrize(
    ("files", "adapter"),
    [
        ({"notes/ADAPTER.md": "right"}, "notes"),
        ({"notes/hints.txt": "right"}, "notes"),
        ({"hints.md": "right"}, "hints.md"),
        ({"notes/ADAPTER.md": "right", "notes/adapter.yaml": "template: {id: notes, version: 1.0}"}, "notes"),
    ],
    ids=["only ADAPTER.md", "another name", "a lone file", "a short manifest"],
)
def test_every_adapter_that_we_accept_opens_in_hermits_session(lab, files, adapter):
    require(find_spec("hermit"), "hermit")
    lab.write([{}], agent={"name": "hermit_agent.py:run"})
    for name, content in (files | {"hermit_agent.py": HERMIT_AGENT}).items():
        lab.project.write(name, content)

    assert lab.evaluate("--adapter", adapter)["mean_score"] == 1
    assert len(list(lab.project.folder.glob("notes/*"))) == sum("/" in name for name in files)


def test_an_empty_account_stops_an_evaluation_even_if_the_agent_swallows_the_error(lab):
    lab.project.write("careless.py", CARELESS_AGENT)
    with ModelServer([Status(400, message="Your credit balance is too low.")]) as server:
        lab.write([{}], agent={"name": "careless.py:run", "params": {"model": server.model()}})
        done = lab.run("eval", "run.yaml", code=1)
        assert "credit balance" in done.output and [row["judge"]["score"] for row in lab.rows()] == [None]

        server.script = ["right"]
        assert lab.retry()["mean_score"] == 1
