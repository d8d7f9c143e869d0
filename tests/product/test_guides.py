"""Each guide, from an empty folder to its last step. Only the model is scripted."""

import json
import os
import re
from contextlib import closing

import pytest

from tests.hermes.real_hermes import HermesInstall
from tests.kernels.support import need_sandbox
from tests.product.test_manual import GUIDES, ROOT, follow
from tests.support.model_server import Call, ModelServer
from tests.support.pages import read_blocks
from tests.support.project import Project


def follow_guide(name, project):
    """Returns the latest run."""
    # As for a reader, one node serves commands that follow each other.
    del project.env["DISPATCH_GRACE_SECONDS"]
    follow(ROOT / f"docs/guides/{name}.md", project)
    return project.board().run("last")


@pytest.fixture
def openai(project):
    """Stands in for OpenAI in a guide's last step."""
    with ModelServer() as server:
        project.env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "not-a-real-key"}
        yield server


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_has_a_test_and_shows_nothing_unchecked(guide):
    assert f"test_{guide.stem.replace('-', '_')}" in globals()
    blocks = read_blocks(guide.read_text())
    assert [each.line for each in blocks if each.language not in ("sh", "shell") and not each.file_name] == []


def test_workflow_with_review(project, openai):
    openai.script = ["Closed on Monday, sorry!"]
    run = follow_guide("workflow-with-review", project)
    assert run.output("draft") == "Closed on Monday, sorry!"


def test_live_hermes(project, tmp_path):
    with closing(HermesInstall(tmp_path, dispatch_interval_seconds=3)) as hermes:
        task = "List the risks of launching a web shop in December."
        hermes.model.scripts[task] = lambda card: [("kanban_complete", {"summary": "Snow."})]
        program = hermes.home.parent / ".local/bin/hermes"
        program.parent.mkdir(parents=True)
        program.symlink_to(hermes.program)
        ours = {
            name: value for name, value in project.env.items() if name.startswith(("DISPATCH_", "PYTHON"))
        }
        project.env = ours | hermes.env | {"PATH": f"{program.parent}:{os.defpath}"}
        run = follow_guide("live-hermes", project)
    assert run.card("research").summary == "Snow."


def test_evaluate_models(project, openai):
    openai.script = lambda request: "It is 7." if request.body["model"] == "gpt-5-mini" else "No idea."
    summary = follow_guide("evaluate-models", project).output("eval")
    assert [arm["mean_score"] for arm in summary["arms"]] == [0, 0.25]


def test_gate_in_ci(project, openai):
    openai.script = ["accounts"]
    follow_guide("gate-in-ci", project)
    baseline = json.loads((project.folder / "baseline/summary.json").read_text())
    assert "parcel: shipping" in openai.requests[0].system
    assert (baseline["model"], baseline["mean_score"]) == ("openai/gpt-5-mini", 0.25)


def test_improve_a_prompt(project, openai):
    need_sandbox()
    rewritten = '<file path="ADAPTER.md">Guess.</file>'
    openai.script = lambda request: rewritten if request.system.startswith("You improve") else "billing"
    follow_guide("improve-a-prompt", project)
    assert "courier" in (project.folder / "best/finalist/ADAPTER.md").read_text()
    assert "Guess." in [request.system.strip() for request in openai.requests]


def discover_a_kernel(request):
    if request.turn == 0:
        source = "def feature_point(x, parameters):\n    return x\n"
        return Call("submit_candidate", {"name": "line", "contract": "feature_map", "source": source})
    if request.turn == 1:
        submitted = {"candidate_id": re.search(r"\b[0-9a-f]{16}\b", request.tool_results[0])[0]}
        return [Call("verify_candidate", submitted), Call("evaluate_candidate", submitted)]
    return "A line will do."


def test_fit_a_kernel(project, openai):
    need_sandbox()
    openai.script = discover_a_kernel
    run = follow_guide("fit-a-kernel", project)
    assert run.output("kernels")["best"]["name"] == "line"


def test_several_machines(served):
    machines = [Project(served.folder), Project(served.folder)]
    machines[0].home, machines[1].home = served.folder / "machine-a", served.folder / "machine-b"
    with closing(machines[0]), closing(machines[1]):
        run = follow_guide("several-machines", served)
    assert run.output("square") == [1, 4, 9, 16, 25, 36, 49, 64]


def test_write_a_worker(project):
    project.env["TRANSLATOR_KEY"] = "not-a-real-key"
    assert follow_guide("write-a-worker", project).output("french") == "Bonjour"
