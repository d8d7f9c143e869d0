"""A project with a `workers` module of its own, as Celery projects often have."""

import subprocess
import sys

import pytest

from dispatch import BadInput
from tests.support.model_server import ModelServer

TASKS = "def add(card):\n    return add.__module__\n"
# By layout: its files, and the module that holds `add`.
LAYOUTS = {
    "module": ({"workers.py": TASKS}, "workers"),
    "package": ({"workers/__init__.py": "", "workers/tasks.py": TASKS}, "workers.tasks"),
    "package with our names": ({"workers/__init__.py": "", "workers/basic.py": TASKS}, "workers.basic"),
    "folder": ({"workers/tasks.py": TASKS}, "workers.tasks"),
    "folder with our names": ({"workers/base.py": TASKS}, "workers.base"),
}


def function(reference, **more):
    return {"adapter": "function", "config": {"function": reference}, **more}


def write_project(project, layout):
    """Writes a stage for each way to reach the user's module. Each has that module's name as its output."""
    files, module = LAYOUTS[layout]
    for name, content in files.items():
        project.write(name, content)
    project.write("steps.py", f"import {module}\ndef step(card):\n    return {module}.add(card)")
    project.write("run.py", f"import {module}\nprint({module}.add(None))")
    project.write(
        "by_name.py",
        f"import importlib\ndef step(card):\n    return importlib.import_module('{module}').add(card)",
    )
    roles = {
        "imports": function("steps.py:step"),
        "imports_by_name": function("by_name.py:step"),
        "is_the_module": function(f"{module}:add"),
        "is_the_file": function(f"{module.replace('.', '/')}.py:add"),
        "other_python": function("steps.py:step", python=sys.executable),
    }
    # In any program, Python prefers an installed package to a folder without an __init__.py.
    if not layout.startswith("folder"):
        roles["command"] = {"adapter": "command", "config": {"argv": [sys.executable, "run.py"]}}
    if layout.startswith("folder"):
        # Such a file is loaded under its bare name, as in any folder that is no package.
        del roles["is_the_file"]
    project.write("workflow.json", {"stages": [{"id": name, "role": name} for name in roles]})
    project.write("map.json", {"roles": roles})
    return dict.fromkeys(roles, module)


def outputs(run):
    return {card.stage: card.error or card.output for card in run.cards()}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cards_see_the_users_module_under_its_own_name(project, board, layout):
    expected = write_project(project, layout)
    run = board.submit("workflow.json", "map.json")
    run.wait(60)
    assert outputs(run) == expected


def test_code_that_needs_both_is_refused_before_anything_runs(project, board):
    project.write("workers.py", TASKS)
    project.write("steps.py", "from workers.stats import *\ndef step(card): pass")
    with pytest.raises(BadInput, match=r"Dispatch's workers\.stats, but .* your own workers\.py"):
        board.submit({"stages": [{"id": "a", "role": "a"}]}, {"roles": {"a": function("steps.py:step")}})
    assert board.runs() == []


def test_a_folder_without_an_init_file_shares_the_name(project, board):
    project.write("workers/tasks.py", TASKS)
    project.write("steps.py", "import workers.stats, workers.tasks\nstep = workers.tasks.add")
    run = board.submit({"stages": [{"id": "a", "role": "a"}]}, {"roles": {"a": function("steps.py:step")}})
    run.wait(60)
    assert outputs(run) == {"a": "workers.tasks"}


SUBMIT = ["-m", "dispatch", "submit", "workflow.json", "--map", "map.json", "--wait"]
SCRIPTS = {
    "board": "import workers\nfrom dispatch import Board\nBoard.open().submit('workflow.json', 'map.json').wait(60)",
    "testing": """
        from dispatch.testing import inline_board
        with inline_board('.dispatch') as board:
            board.submit('workflow.json', 'map.json').wait(60)
        import workers
        assert workers.add(None) == 'workers'
    """,
}


def python(project, *arguments, **variables):
    done = subprocess.run(
        [sys.executable, *arguments], env=project.env | variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("is_on_python_path", [False, True])
def test_python_m_dispatch_works_in_such_a_project(project, is_on_python_path):
    expected = write_project(project, "package")
    python(project, *SUBMIT, PYTHONPATH=str(project.folder) if is_on_python_path else "")
    assert outputs(project.board().run("last")) == expected


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_can_use_dispatch_and_its_own_module(project, script):
    expected = write_project(project, "module")
    python(project, project.write("script.py", SCRIPTS[script]))
    assert outputs(project.board().run("last")) == expected


def test_a_built_in_agent_works_beside_the_users_module(project):
    project.write("workers.py", TASKS)
    project.write("workflow.json", {"stages": [{"id": "a", "role": "a"}]})
    with ModelServer(["said"]) as server:
        config = {"agent": "react", "params": {"model": server.model()}}
        project.write("map.json", {"roles": {"a": {"adapter": "pipeline", "config": config}}})
        python(project, *SUBMIT, "--goal", "Say it.", PYTHONPATH=str(project.folder))
    assert len(server.requests) == 1
