"""A small task set on which an agent passes exactly the tasks whose topic its prompt names."""

import json

import pytest

AGENT = """
    import os
    from pathlib import Path

    from dispatch import Retryable
    from workers.pipelines import RunOutput, Session

    def run(task, adapter, params):
        prompt = Session(adapter).context() if adapter else ""
        with open(params["calls"], "a") as calls:
            calls.write(f"{task['id']} {prompt!r}\\n")
        if "crash" in prompt:
            raise ValueError(f"cannot handle {task['id']}")
        if "outage" in prompt and Path(params["calls"]).with_name("outage").exists():
            raise Retryable("the provider is down")
        knows = task["topic"] in prompt + params.get("hint", "")
        log = Path("trace.txt").absolute()
        log.write_text(f"raw trace of {task['question']}")
        return RunOutput(task["answer"] if knows else "?", log=log, cost_usd=params.get("price", 0))
"""
JUDGE = """
    def score(task, output):
        return {"score": output.output == task["answer"], "feedback": f"about {task['topic']}: {task['answer']}"}
"""


class RefineProject:
    """Eight search tasks and eight held-out ones: half on apples, a quarter each on pears and plums."""

    def __init__(self, project, board):
        self.project, self.board = project, board
        self.calls_file = project.folder.parent / "calls.txt"
        self.calls_file.touch()
        topics = ["apples", "apples", "pears", "plums"] * 2
        rows = [
            {
                "id": f"{kind}-id-{n}",
                "topic": topic,
                "question": f"{kind}-question-{n}",
                "answer": f"{kind}-answer-{n}",
            }
            for kind in ("search", "heldout")
            for n, topic in enumerate(topics)
        ]
        project.write("tasks.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        project.write("train.txt", "\n".join(row["id"] for row in rows[:8]))
        project.write("test.txt", "\n".join(row["id"] for row in rows[8:]))
        project.write("agent.py", AGENT)
        project.write("judge.py", JUDGE)
        project.write("prompt.md", "Answer.\n")

    def configure(self, proposer, params=(), **refine):
        return self.project.write(
            "run.yaml",
            {
                "data": {"tasks": "tasks.jsonl", "train": "train.txt", "test": "test.txt"},
                "agent": {"name": "agent.py:run", "params": {"calls": str(self.calls_file), **dict(params)}},
                "judge": {"path": "judge.py"},
                "eval": {"retries": 0},
                # The agent notes its calls in a file outside.
                "sandbox": False,
                "refine": {
                    "adapter": "prompt.md",
                    "proposer": proposer,
                    "max_rounds": 1,
                    "confirm_repeats": 1,
                }
                | refine,
            },
        )

    def start(self, roles=(), stages=(), **options):
        return self.board.submit(
            {"stages": [{"id": "refine", "role": "refiner"}, *stages]},
            {"roles": {"refiner": {"adapter": "refine", "config": {"config": "run.yaml"}}, **dict(roles)}},
            **options,
        )

    def submit(self, *more, **options):
        run = self.start(*more, **options)
        run.wait(250)
        return run

    def refine(self, proposer, **refine):
        self.configure(proposer, **refine)
        return self.submit()

    @property
    def calls(self):
        return self.calls_file.read_text().splitlines()


@pytest.fixture
def study_with_charts(project, board):
    return RefineProject(project, board)


@pytest.fixture
def study(study_with_charts, monkeypatch):
    """Every report has a chart, and drawing them takes a tenth of these tests' time."""
    monkeypatch.setattr("workers.meta_harness.refine.chart.score_by_round", lambda _: "<svg/>")
    return study_with_charts
