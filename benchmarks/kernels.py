"""Kernel evaluation against one fresh process for each Gram matrix and one factorisation for each grid cell.

Both ways run here, one after the other, on one core's worth of linear algebra and the same 200 seeded points in two
dimensions, and must give the same verdicts and grid scores. Only Dispatch also fits the amplitude and the noise.
Nothing is cached.

The baseline starts a Python that imports only numpy, without a sandbox, and exchanges JSON with it. For each noise
it makes a Cholesky factorisation and two triangular solves. Kernaut does more than that: each of its processes also
imports pydantic, and each cell also pays for a condition number. Kernaut itself is not run.

"In process" is the library, under bubblewrap where that works. "As cards" is from submit to the end of the run, on a
node with one warm slot. With "all reports", each card adds the stress checks and a plot to its novelty.

Memory is how far the peak resident size of a new process grows while it scores and plots 5,000 points, plus the peak
of the candidate's own process, in n-by-n matrices.

The tuning table is seeded, and not a timing: five parameters of a sum of two kernels are tuned on each of 20 datasets.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
import psutil
from scipy.linalg import solve_triangular
from threadpoolctl import threadpool_limits

from benchmarks.fleet import fleet, table
from dispatch import BadInput
from workers.kernels import (
    CandidateBundle,
    Dataset,
    EvaluationRecord,
    GaussianProcessEvaluator,
    KernelExecutor,
    Task,
    VerificationPolicy,
)
from workers.kernels.candidates.files import read_candidate
from workers.kernels.candidates.source_rules import ENTRIES, LIBRARIES
from workers.kernels.data.datasets import MAX_POINTS, parse_dataset
from workers.kernels.evaluators.likelihood import NOISE_GRID
from workers.kernels.sandbox import host, warm
from workers.kernels.sandbox.jail import STARTING_ENVIRONMENT
from workers.kernels.tuning.space import ranges_around
from workers.kernels.tuning.trials import tune
from workers.kernels.verification.checks import verify

SAMPLES = Path(__file__).parents[1] / "tests/kernels/samples/candidates"
_ONE_MATRIX = """
import json, runpy, sys, numpy
request = json.load(sys.stdin)
tree, arrays = runpy.run_path(sys.argv[1])["_call"](request, numpy.array(request["x"]))
json.dump([tree, [array.tolist() for array in arrays]], sys.stdout)
"""


class FreshProcesses(KernelExecutor):
    def _run_program(self, candidate, x, separately, array_bytes):
        request = {
            "source": candidate.source,
            "entry": ENTRIES[candidate.contract].name,
            "parameters": json.dumps(candidate.parameters),
            "banned": [],
            "libraries": LIBRARIES,
            "x": x.tolist(),
        }
        command = [sys.executable, "-P", "-c", _ONE_MATRIX, host.__file__]
        printed = subprocess.check_output(
            command, input=json.dumps(request).encode(), env=STARTING_ENVIRONMENT
        )
        tree, arrays = json.loads(printed)
        return warm.Reply(tree, [np.array(array) for array in arrays])


class CholeskyForEachNoise:
    def __init__(self, executor):
        self.executor = executor

    def evaluate(self, candidate, dataset):
        x, y = dataset.arrays()
        gram = self.executor.gram(candidate, x)
        y = y - y.mean()
        scores = []
        for noise in NOISE_GRID:
            factor = np.linalg.cholesky(gram + noise * np.eye(len(y)))
            weights = solve_triangular(factor.T, solve_triangular(factor, y, lower=True))
            scores.append(-(y @ weights + len(y) * math.log(2 * math.pi)) / 2 - np.log(np.diag(factor)).sum())
        return EvaluationRecord(
            candidate_id=candidate.candidate_id, score=max(scores), grid_score=max(scores)
        )


def synthetic_data(points, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(points, 2))
    y = np.sin(rng.uniform(3, 9) * x[:, 0]) + x[:, 1] ** 2 + 0.1 * rng.normal(size=points)
    return {"x": x.tolist(), "y": y.tolist()}


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def verdicts(executor, task, candidates):
    return [
        (
            verify(each, executor, VerificationPolicy()).tier,
            task.evaluator.evaluate(each, task.dataset).grid_score,
        )
        for each in candidates
    ]


@mock.patch("workers.kernels.verification.checks._MOST_POINTS_IN_A_FORK", 0)
def verdicts_matrix_by_matrix(executor, task, candidates):
    return verdicts(executor, task, candidates)


def as_cards(board, config, candidates):
    stage = {"id": "s", "role": "r", "for_each": [each.as_file() for each in candidates]}
    role = {"adapter": "kernel", "config": config | {"cache": False}}
    run = board.submit({"stages": [stage]}, {"roles": {"r": role}})
    run.wait()
    return [(each["tier"], each["grid_score"]) for each in run.output("s")]


def speed(quick):
    data = synthetic_data(200)
    candidates = [read_candidate(file) for file in sorted(SAMPLES.glob("valid_*.json"))]
    if quick:
        candidates = candidates[:2]
    slow = FreshProcesses(sandbox=False)
    fast = KernelExecutor()
    slow_task = Task(Dataset(**data), "A benchmark.", CholeskyForEachNoise(slow))
    fast_task = replace(slow_task, evaluator=GaussianProcessEvaluator(fast))
    rows = []

    def compare(name, count, baseline, ways):
        slow_seconds, expected = timed(baseline)
        for way, work in ways.items():
            work()
            repeats = [timed(work) for _ in range(1 if quick else 3)]
            np.testing.assert_allclose(repeats[0][1], expected, rtol=1e-6)
            seconds = median(each[0] for each in repeats)
            times = [f"{1000 * each / count:,.0f} ms" for each in (slow_seconds, seconds)]
            rows.append([f"{name}, {way}", *times, f"{slow_seconds / seconds:.0f}x"])

    with tempfile.TemporaryDirectory() as folder, fleet(1) as (board, _, _):
        Path(folder, "data.json").write_text(json.dumps(data))
        config = {"data": f"{folder}/data.json"}
        compare(
            "Verify and score a candidate",
            len(candidates),
            partial(verdicts_matrix_by_matrix, slow, slow_task, candidates),
            {
                "in process": partial(verdicts, fast, fast_task, candidates),
                "as cards": partial(as_cards, board, config | {"stress": False, "plot": False}, candidates),
                "as cards with all reports": partial(as_cards, board, config, candidates),
            },
        )
    print(f"Isolation: {fast.isolation}\n")
    table(["Work", "Baseline", "Dispatch", "Faster"], rows)


def peak_matrices(name, points):
    threadpool_limits(1)
    # Outside a sandbox, so that the peak of the candidate's process is reported to us.
    evaluator = GaussianProcessEvaluator(KernelExecutor(sandbox=False))
    candidate = read_candidate(SAMPLES / f"{name}.json")
    dataset = Dataset(**synthetic_data(points))
    before = psutil.Process().memory_info().rss
    seconds, record = timed(partial(evaluator.evaluate, candidate, dataset))
    evaluator.plot(candidate, dataset, record)
    warm.host(None, False).close()
    runner_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    candidate_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    matrix_bytes = 8 * points**2
    return [
        name,
        f"{points:,}",
        f"{runner_bytes / matrix_bytes:.1f}",
        f"{candidate_bytes / matrix_bytes:.1f}",
        f"{seconds:.1f} s",
    ]


def memory(quick):
    rows = []
    names = ["valid_closure"]
    if not quick:
        names += ["valid_residual_input_transform", "valid_unverified"]
    for name in names:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rows.append(process.submit(peak_matrices, name, 2000 if quick else MAX_POINTS).result())
    table(
        ["Candidate", "Points", "Matrices in the runner", "In the candidate's process", "Time to score"], rows
    )
    too_many = synthetic_data(MAX_POINTS + 1)
    started = time.perf_counter()
    try:
        parse_dataset(too_many, "data")
    except BadInput as error:
        print(f"\nRefused in {1000 * (time.perf_counter() - started):.0f} ms: {error.problems[0]}")


def tuning(quick):
    leaves = [
        {"op": "base", "kind": "ard_rbf", "variance": 1.0, "lengthscales": [1.0, 1.0]},
        {"op": "base", "kind": "matern32", "variance": 0.1, "lengthscale": 1.0},
    ]
    candidate = CandidateBundle.from_tree("sum", {"op": "sum", "children": leaves})
    executor = KernelExecutor()
    space = ranges_around(candidate.parameters)

    def best_score(dataset, budget, adaptive):
        score = partial(GaussianProcessEvaluator(executor).evaluate, dataset=dataset)
        x, _ = dataset.arrays()
        tuned = tune(
            candidate, space, score, executor, x, budget=budget, adaptive=adaptive, fits_amplitude=True
        )
        return tuned.best_first[0].score

    gains = []
    for seed in range(3 if quick else 20):
        dataset = Dataset(**synthetic_data(40, seed))
        gains.append(best_score(dataset, budget=16, adaptive=16) - best_score(dataset, budget=32, adaptive=0))
    table(
        ["16 Halton and 16 adaptive trials, against 32 Halton", "Median gain in log likelihood"],
        [[f"better on {sum(gain > 0 for gain in gains)} of {len(gains)} datasets", f"{median(gains):.2f}"]],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="two candidates, 2,000 points")
    quick = parser.parse_args().quick
    threadpool_limits(1)
    for part in (speed, memory, tuning):
        part(quick)
        print()


if __name__ == "__main__":
    main()
