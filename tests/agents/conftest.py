import shutil
from pathlib import Path

import pytest

from tests.agents.clis import cli  # noqa: F401
from workers.pipelines.agents.preflight import preflight_agent
from workers.pipelines.agents.registry import registered_agent


@pytest.fixture
def adapter(tmp_path):
    """A copy of the sample adapter: context, the tool old_unit, a skill and a subagent."""
    return Path(shutil.copytree(Path(__file__).parent / "samples" / "lengths", tmp_path / "lengths"))


@pytest.fixture
def make_agent(project):
    """A built-in agent, made as a runner makes it, whose config is in `project`."""

    def make(name, **params):
        return registered_agent(name)(preflight_agent(name, params, project.folder).params, project.folder)

    return make


@pytest.fixture
def acting(project):
    """A workflow and a map whose one stage, "act", runs a built-in agent on a card."""

    def files(name, **params):
        stage = {"id": "act", "role": "actor", "params": {"instruction": "How long is a fathom?"}}
        role = {"adapter": "pipeline", "config": {"agent": name, "params": params}}
        return project.write("flow.json", {"stages": [stage]}), project.write(
            "map.json", {"roles": {"actor": role}}
        )

    return files
