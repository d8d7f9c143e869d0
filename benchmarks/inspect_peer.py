"""The evaluation benchmark's job in Inspect. Run by Inspect's own interpreter, with its settings as JSON."""

import json
import sys
import time

import anyio
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver

tasks, repeats, seconds, slots, folder = json.loads(sys.argv[1])


@solver
def wait_and_answer():
    async def solve(state, generate):
        await anyio.sleep(seconds)
        state.output = ModelOutput.from_content("mockllm/model", "0")
        return state

    return solve


def evaluate(count):
    samples = [Sample("?", id=number + 1, target=str(number % 2)) for number in range(count)]
    task = Task(dataset=samples, solver=wait_and_answer(), scorer=match(), epochs=repeats)
    (log,) = eval(task, model="mockllm/model", max_samples=slots, log_dir=folder, display="none")
    return log.results.scores[0].metrics["accuracy"].value


evaluate(slots)
started = time.perf_counter()
mean = evaluate(tasks)
print(json.dumps([time.perf_counter() - started, mean]))
