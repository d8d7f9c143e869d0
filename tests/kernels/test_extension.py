"""examples/extension as its user gets it: two wheels in an environment that has nothing else."""

import json
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from dispatch import BadInput
from tests.support import project as project_module
from workers.llm import ModelConfig, model_problems

ROOT = Path(__file__).parents[2]
EXTENSION = ROOT / "examples" / "extension"
GROUPS = ("tasks", "baselines", "models")
# Installed beside the example, for what must not work.
FAULTY = """
from workers.kernels import CandidateBundle

def rejected(task):
    return [CandidateBundle(name="root", contract="feature_map", source="def feature_point(x, parameters): return x ** 0.5")]
"""


def project_name(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]["name"]


def install_faulty(packages, entry_points):
    (packages / "faulty.py").write_text(FAULTY)
    (metadata := packages / "faulty-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(entry_points)


@pytest.mark.timeout(900)
def test_the_extension_searches_offline_from_a_clean_install(project, tmp_path, monkeypatch):
    environment = tmp_path / "environment"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
    options = ["--python", environment / "bin/python", "--constraint", ROOT / "constraints.txt"]
    # Without --reinstall-package, uv would take a wheel that it has built from earlier code.
    options += ["--reinstall-package", project_name(ROOT), "--reinstall-package", project_name(EXTENSION)]
    subprocess.run([*uv, "pip", "install", *options, ROOT, EXTENSION], check=True)
    monkeypatch.setattr(project_module, "DISPATCH", str(environment / "bin/dispatch"))
    project.env = {name: value for name, value in project.env.items() if not name.startswith("PYTHON")}

    (packages,) = environment.glob("lib/*/site-packages")
    install_faulty(packages, "[dispatch.baselines]\nrejected = faulty:rejected\n")

    project.run("up")
    search = [
        "kernels",
        "task-run",
        "--task",
        "sine",
        "--config",
        EXTENSION / "offline.toml",
        "--baseline",
        "linear-demo",
    ]
    options = project.write("options.json", {"points": 20})
    output = project.json(*search, "--options", options, "--archive", "archive.sqlite")

    assert [(row["name"], row["origin"], row["tier"]) for row in output["ranking"]] == [
        ("waves", "discovered", 2),
        ("linear", "baseline", 2),
    ]
    assert output["conversations"][0]["last_words"] == f"The score is {output['best']['score']}."
    with closing(sqlite3.connect(project.folder / "archive.sqlite")) as database:
        payloads = [json.loads(payload) for (payload,) in database.execute("SELECT payload FROM evaluations")]
    assert [payload["metadata"]["n"] for payload in payloads] == [20, 20]

    stopped = project.json(*search, "--baseline", "rejected", code=1)
    assert stopped["cards"][0]["error"]["code"] == "BASELINE_REJECTED"
    assert [card.stage for card in project.board().run(stopped["run_id"]).cards()] == [
        "kernels",
        "kernels/baselines",
    ]

    refusal = project.run(*search, "--options", project.write("options.json", {"points": 2}), code=2).stderr
    assert "points must be a whole number" in refusal


def test_a_plug_in_for_kernaut_is_refused_with_what_to_change(board, tmp_path, monkeypatch):
    groups = "".join(f"[kernaut.{group}]\nolder = faulty:rejected\n" for group in GROUPS)
    install_faulty(tmp_path, groups)
    monkeypatch.syspath_prepend(tmp_path)
    advice = 'of faulty, rename that group of entry points to "dispatch.{}"'

    for group, config in [
        ("tasks", {"task": "older"}),
        ("baselines", {"task": "black-box", "baselines": ["older"]}),
    ]:
        roles = {"scorer": {"adapter": "kernel", "config": config}}
        with pytest.raises(BadInput, match=advice.format(group)):
            board.check({"stages": [{"id": "score", "role": "scorer"}]}, {"roles": roles})
    [problem] = model_problems(ModelConfig(provider="older"))
    assert advice.format("models") in problem
