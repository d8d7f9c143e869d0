"""A task, a baseline and a model. pyproject.toml registers each under its name."""

import json
import math

from workers.kernels import CandidateBundle, Dataset, GaussianProcessEvaluator, KernelExecutor, Task
from workers.llm import AssistantReply, ModelConfig, RequestedTool

LINEAR = "def feature_point(x, parameters):\n    return [1.0, *x]\n"
WAVES = """\
import numpy as np

def feature_point(x, parameters):
    angle = parameters["rate"] * x
    return np.concatenate([[1.0], np.sin(angle), np.cos(angle)])
"""


def make_task(executor: KernelExecutor, options: dict) -> Task:
    points = options.get("points", 16)
    if not isinstance(points, int) or points < 3:
        raise ValueError("points must be a whole number, 3 or more")
    inputs = [2 * index / (points - 1) - 1 for index in range(points)]
    return Task(
        dataset=Dataset(x=[[x] for x in inputs], y=[math.sin(3 * x) for x in inputs]),
        context="The data is a noiseless wave, with one input between -1 and 1.",
        evaluator=GaussianProcessEvaluator(executor),
    )


def make_baselines(task: Task) -> list[CandidateBundle]:
    return [CandidateBundle(name="linear", contract="feature_map", source=LINEAR)]


class OfflineModel:
    """Submits one kernel, verifies it and scores it. It keeps no state, so any node can go on with its conversation."""

    # Its code is fixed, so a search may run it where there is no sandbox.
    offline = True

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    def complete(self, messages, tools=(), system_prompt="") -> AssistantReply:
        answers = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
        if not answers:
            waves = {"name": "waves", "contract": "feature_map", "source": WAVES, "parameters": {"rate": 3.0}}
            return _calling("submit_candidate", waves)
        if len(answers) == 3 or not answers[-1]["ok"]:
            return AssistantReply(f"The score is {answers[-1].get('score')}.", cost_usd=0)
        tool = "verify_candidate" if len(answers) == 1 else "evaluate_candidate"
        return _calling(tool, {"candidate_id": answers[0]["candidate_id"]})


def _calling(tool: str, arguments: dict) -> AssistantReply:
    return AssistantReply(tool_calls=[RequestedTool(tool, tool, arguments)], cost_usd=0)
