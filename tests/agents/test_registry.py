"""Another package's agent takes one file and one entry point."""

import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "agents.md").read_text()
(MANUALS_AGENT,) = [
    code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "Parrot" in code
]
MORE_AGENTS = """

class ReaderSettings(ParrotSettings):
    phrases: str


class Reader(Parrot):
    settings_type = ReaderSettings

    @classmethod
    def preflight(cls, settings, check):
        check.prepared.params["phrases"] = check.ship(settings.phrases, "phrases")

    def run(self, task, adapter):
        return super().run({"question": self.path(self.settings.phrases).read_text()}, adapter)


class Hoarse(Reader):
    def problems(self):
        return ["it has lost its voice"]


def plain(task, adapter): ...
"""


@pytest.fixture
def files_for(project, acting, tmp_path):
    """Installs the package, and gives the arguments with which to submit one of its agents."""
    site = tmp_path / "site"
    metadata = site / "acme_agents-1.0.dist-info"
    metadata.mkdir(parents=True)
    (site / "acme_agents.py").write_text(MANUALS_AGENT + MORE_AGENTS)
    (metadata / "METADATA").write_text("Name: acme-agents\nVersion: 1.0\n")
    entries = "".join(
        f"{name.lower()} = acme_agents:{name}\n" for name in ("Parrot", "Reader", "Hoarse", "plain")
    )
    (metadata / "entry_points.txt").write_text(f"[dispatch.agents]\n{entries}")
    project.env["PYTHONPATH"] = str(site)
    project.write("words/phrases.txt", "Ahoy! ")

    def arguments(name, **params):
        workflow, runtime_map = acting(name, **params)
        return workflow, "--map", runtime_map

    return arguments


def test_it_runs_with_its_settings_and_the_file_that_it_ships(project, files_for):
    view = project.json("submit", *files_for("reader", phrases="words/phrases.txt", times=2), "--wait")

    assert view["cards"][0]["output"]["output"] == "Ahoy! Ahoy! "


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("parot", {}, 'Did you mean "parrot"?'),
        ("reader", {"phrases": "words/phrases.txt", "time": 2}, 'Did you mean "times"?'),
        ("reader", {"phrases": "words/none.txt"}, "words/none.txt: no such"),
        ("reader", {"phrases": "words/phrases.txt", "prompt": "{colour}"}, 'unknown field "colour"'),
        ("hoarse", {"phrases": "words/phrases.txt"}, "it has lost its voice"),
        ("plain", {}, "should be a subclass of workers.pipelines.RegisteredAgent"),
    ],
)
def test_it_is_checked_as_a_built_in_agent_is(project, files_for, name, params, message):
    refused = project.run("submit", *files_for(name, **params), code=None)

    assert refused.returncode != 0
    assert message in " ".join((refused.stdout + refused.stderr).split())
