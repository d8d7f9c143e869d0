"""A missing extra is named with the command that installs it."""

import sys
import tomllib
from pathlib import Path

import pytest

from dispatch import BadInput, Board, describe_exception
from dispatch.model.wording.extras import EXTRAS, HERMIT, POSTGRES


def test_the_requirements_are_those_of_the_package():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert {extra.name: [extra.requirement] for extra in EXTRAS} == project["optional-dependencies"]


def test_only_the_extras_own_module_gets_the_advice():
    def described(module):
        return describe_exception(ModuleNotFoundError(f"No module named {module!r}", name=module))

    assert described("hermit").endswith(f"{sys.executable} -m pip install 'hermit-harness>=0.1,<0.2'")
    assert "install" not in described("hermit.typo") + described("pandas")


def test_an_interpreter_without_pip_is_told_to_use_uv(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert f"uv pip install --python {sys.executable} " in HERMIT.advice


def test_a_store_on_postgres_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "dispatch.store.sql.postgres", None)
    url = f"postgresql://someone@/none?host={tmp_path}"
    with Board.open(home=tmp_path, store_url=url) as board, pytest.raises(BadInput) as refusal:
        board.runs()
    assert str(refusal.value) == POSTGRES.advice


def test_users_code_in_a_runner_names_the_extra_that_it_lacks(project, board):
    project.write("step.py", "import sys\nsys.modules['hermit'] = None\nimport hermit\n")
    role = {"adapter": "function", "config": {"function": "step.py:run"}}
    with pytest.raises(BadInput, match=r"needs the hermit extra\. Install it with: .* pip install"):
        board.submit({"stages": [{"id": "a", "role": "r"}]}, {"roles": {"r": role}})
