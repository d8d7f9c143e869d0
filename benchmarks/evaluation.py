"""One evaluation in Dispatch, hermit and Inspect, and Dispatch's memory as an evaluation grows.

Speed: 200 tasks x 3 repeats on 8 slots. The agent sleeps 0.1 s and a function judges it, so the ideal is 7.5 s.
Dispatch and hermit (unsandboxed) run the same folder. Each time runs from the start of the evaluation until its
results are on disk, with imports and a small warm-up left out; the mean of three rounds is shown. Dispatch has one
warm node, on SQLite with full sync, and is run twice: on a node of the default size, where `agent.concurrency` gives
the agent 8 slots and the judges' queue has others, and on a node whose only 8 slots do the judging too.

Memory: the peak resident size of the node, of its largest runner and of the submitting process, sampled ten times
a second during evaluations of 3,000 and 30,000 trials that do not sleep. Each has a fresh node.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from benchmarks import fleet
from tests.support.servers import TOOLS
from workers.evaluation.request import evaluation_request
from workers.evaluation.results.folder import write_results
from workers.evaluation.results.stored import Evaluation

SLOTS, REPEATS, SECONDS = 8, 3, 0.1
CODE = """
import time
from {types} import RunOutput

def run(task, adapter, params):
    time.sleep(params["seconds"])
    return RunOutput("0", cost_usd=0.001)

def score(task, output):
    return output.output == task["answer"]
"""


def write_job(folder, tasks, seconds, sandbox=False):
    rows = [{"id": f"t{number}", "answer": str(number % 2)} for number in range(tasks)]
    config = {
        "data": {"tasks": "tasks.jsonl", "train": "none.txt", "test": "test.txt"},
        "agent": {"name": "job.py:run", "concurrency": SLOTS, "params": {"seconds": seconds}},
        "judge": {"path": "job.py"},
        "eval": {"repeats": REPEATS},
        "template": "prompt-only@1.0",
        "evolver": {"name": "gepa"},
        "sandbox": sandbox or {"enabled": False},
    }
    files = {
        "job.py": CODE.format(types="hermit.task" if find_spec("hermit") else "workers.pipelines"),
        "tasks.jsonl": "\n".join(map(json.dumps, rows)),
        "test.txt": "\n".join(row["id"] for row in rows),
        "none.txt": "",
        "run.yaml": json.dumps(config),
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / "run.yaml"


def in_dispatch(board, config, **settings):
    started = time.perf_counter()
    # As `dispatch eval --fresh` does, it reuses nothing and leaves its trials for later evaluations.
    run = evaluation_request(config, **{"reuse": "additions", "fresh": True} | settings).submit(board)
    run.wait()
    evaluation = Evaluation(run)
    write_results(board, evaluation, config.parent / "runs" / run.id)
    assert evaluation.summary["errors"] == 0
    return time.perf_counter() - started, evaluation.summary["mean_score"]


def in_hermit(config):
    from hermit.config import Config
    from hermit.evaluate import evaluate

    started = time.perf_counter()
    summary = evaluate(Config.load(config), "none", log=lambda line: None)
    return time.perf_counter() - started, summary["mean_score"]


def in_inspect(tasks):
    with tempfile.TemporaryDirectory() as logs:
        settings = json.dumps([tasks, REPEATS, SECONDS, SLOTS, logs])
        command = [TOOLS / "inspect/bin/python", Path(__file__).with_name("inspect_peer.py"), settings]
        return json.loads(subprocess.check_output(command).splitlines()[-1])


def speed(tasks, rounds):
    ideal = tasks * REPEATS * SECONDS / SLOTS
    times = defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        fleet.fleet(2 * SLOTS) as (roomy, _, _),
        fleet.fleet(SLOTS) as (tight, _, _),
    ):
        config = write_job(Path(folder), tasks, SECONDS)

        def warmed(board):
            # Idle runners are ended after a minute, which the others' turns may take.
            in_dispatch(board, config, limit=2 * SLOTS)
            return in_dispatch(board, config)

        contenders = {
            "Dispatch, judges on other slots": lambda: warmed(roomy),
            "Dispatch, judges on the same slots": lambda: warmed(tight),
            "hermit": (lambda: in_hermit(config)) if find_spec("hermit") else None,
            "Inspect": (lambda: in_inspect(tasks)) if (TOOLS / "inspect/bin/inspect").exists() else None,
        }
        for _ in range(rounds):
            for name, measure in contenders.items():
                if measure:
                    seconds, mean = measure()
                    assert mean == 0.5, (name, mean)
                    times[name].append(seconds)
    rows = []
    for name in contenders:
        if times[name]:
            seconds = statistics.fmean(times[name])
            rows.append([name, f"{seconds:.2f}", f"{seconds / ideal:.2f}x"])
        else:
            rows.append([name, "not installed", ""])
    fleet.table(
        [f"{tasks * REPEATS} trials of {SECONDS} s on {SLOTS} slots", "Seconds", "Of the ideal"], rows
    )


@contextmanager
def peaks_of(node):
    peaks = defaultdict(int)
    done = threading.Event()

    def sample():
        while not done.wait(0.1):
            runners = [each for server in node.children() for each in server.children()]
            watched = {"node": [node], "runner": runners, "submitter": [psutil.Process()]}
            for name, processes in watched.items():
                with suppress(psutil.NoSuchProcess):
                    peaks[name] = max([peaks[name], *(each.memory_info().rss for each in processes)])

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()


def memory(sizes):
    rows = []
    for runs in sizes:
        with tempfile.TemporaryDirectory() as folder, fleet.fleet(SLOTS) as (board, node, _):
            config = write_job(Path(folder), runs // REPEATS, 0)
            with peaks_of(psutil.Process(node.pid)) as peaks:
                seconds, _ = in_dispatch(board, config)
        megabytes = [f"{peaks[name] / 2**20:.0f}" for name in ("node", "runner", "submitter")]
        rows.append([f"{runs:,}", *megabytes, f"{runs / seconds:.0f}"])
    fleet.table(["Trials", "Node, MB", "Runner, MB", "Submitter, MB", "Trials a second"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, in one round")
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    if options.only != "memory":
        speed(*((20, 1) if options.quick else (200, 3)))
        print()
    if options.only != "speed":
        memory([300, 3000] if options.quick else [3000, 30_000])
