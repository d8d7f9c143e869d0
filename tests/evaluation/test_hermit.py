"""A hermit task folder gives the figures that hermit gave for it, in its expected.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import free_port, is_listening
from tests.support.waiting import until

FIGURES = ["tasks", "repeats", "mean_score", "solved_once", "cost_usd", "unknown_cost_tasks", "errors"]
BRIDGE = ["agent.name=workers.pipelines.bridge:run", "agent.params.fleet.agent=pipeline.py:run"]


def table_row(sample, start):
    (line,) = (
        each for each in (sample / "expected.md").read_text().splitlines() if each.startswith(f"| {start} |")
    )
    return [cell.strip(" `") for cell in line.strip("|").split("|")[1:]]


def assert_as_expected(sample, config, summary):
    expected = table_row(sample, f"`--config {config} --adapter {summary['adapter']}`")
    assert [summary[name] for name in FIGURES] == list(map(float, expected))


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def hermit(project, *arguments):
    command = [Path(sys.executable).with_name("hermit"), *arguments]
    return subprocess.run(
        command, cwd=project.folder / "task", env=project.env, capture_output=True, text=True
    )


@pytest.fixture
def scripted_model(project, sample):
    port = free_port()
    with subprocess.Popen([sys.executable, sample / "scripted_model.py", str(port)]) as server:
        until(lambda: is_listening(port))
        project.env["SCRIPTED_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
        yield
        server.kill()


@pytest.mark.parametrize("config", ["run.yaml", "react.yaml"])
def test_both_configs_give_the_expected_figures_with_and_without_the_adapter(
    project, sample, scripted_model, config
):
    printed = project.json(
        "eval", f"task/{config}", "--adapter", "adapter", "--baseline", "none", "--output", "out"
    )
    assert printed.pop("comparison")["verdict"] == "better"
    assert printed == json.loads(Path("out/summary.json").read_text())
    for arm, folder in enumerate([Path("out/baseline"), Path("out")]):
        assert_as_expected(sample, config, json.loads((folder / "summary.json").read_text()))
        for row in lines_of(folder / "results.jsonl"):
            *scores, output, calls_without, calls_with = table_row(sample, row["id"])
            assert row["judge"]["score"] == float(scores[arm])
            assert not arm or re.sub("</?ANSWER>", "", row["output"]) == output
            if config == "react.yaml":
                assert row["api_speed"]["model_calls"] == int([calls_without, calls_with][arm])
                assert json.loads(Path(row["log"]).read_text())["task"] == row["id"]


def test_hermit_trains_through_the_bridge_and_its_tags_can_be_evaluated(project, sample):
    project.run("up")
    trained = hermit(project, "train", "--config", "run.yaml", *BRIDGE)
    assert trained.returncode == 0, trained.stderr
    theirs = sample / "runs/lengths/learning_material"
    assert [step["mean_score"] for step in lines_of(theirs / "index.jsonl")] == [0.5, 0.0]
    assert [run.status for run in project.board().runs()] == ["completed"] * 4

    arms = ["--adapter", "final", "--baseline", "root"]
    project.run("eval", "task/run.yaml", *arms, "--output", "out", "--material", "ours")
    for folder in ("out", "out/baseline"):
        assert_as_expected(sample, "run.yaml", json.loads(Path(folder, "summary.json").read_text()))

    def layout(material):
        step = material / "current"
        documents = [step / "summary.json", next((step / "tasks").iterdir())]
        keys = [sorted(json.loads(file.read_text())) for file in documents]
        return keys, sorted(lines_of(material / "index.jsonl")[0]), (material / "README.md").exists()

    assert layout(Path("ours")) == layout(theirs)


def test_the_bridge_returns_logs_and_errors_and_stops_training_when_the_fleet_cannot_work(
    project, board, sample, monkeypatch
):
    from hermit.task import RunOutput

    from workers.pipelines import bridge

    monkeypatch.setattr(bridge, "_board", lambda: board)
    project.write(
        "task/logging_agent.py",
        """
        from hermit.agents import Agent
        from hermit.task import RunOutput
        from dispatch import Retryable

        class Logging(Agent):
            def run(self, task, adapter):
                exec(task["do"])
                log = self.log_dir() / "trace.txt"
                log.write_text(self.params["says"])
                return RunOutput(task, log=log)
        """,
    )
    params = {"fleet": {"agent": "logging_agent.py:Logging", "retries": 0}, "says": "hello"}
    done = bridge.run({"id": 1, "do": ""}, None, params, sample)
    assert isinstance(done, RunOutput)
    assert (done.output, done.log.name, done.log.read_text()) == ({"id": 1, "do": ""}, "trace.txt", "hello")
    looks = "assert (self.base / 'judge.py').exists() and not (self.base / 'tasks.jsonl').exists()"
    assert bridge.run({"id": 4, "do": looks}, None, params, sample).output["id"] == 4
    with pytest.raises(bridge.AgentFailed, match="ZeroDivisionError"):
        bridge.run({"id": 2, "do": "1 / 0"}, None, params, sample)
    with pytest.raises(SystemExit, match=r"training stops.*overloaded"):
        bridge.run({"id": 3, "do": "raise Retryable('overloaded')"}, None, params, sample)
