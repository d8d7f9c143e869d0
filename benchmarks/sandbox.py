"""What a sandbox adds to an evaluation of short tasks.

The job is that of benchmarks/evaluation.py: 200 tasks x 3 repeats on 8 slots, and an agent that sleeps 0.1 s. It runs
on one warm node, in turns without a sandbox, with `sandbox: true`, and with hermit's default. Each run starts its own
sandboxes, and that is part of its time. The goal is at most 1.25 times the time without.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks import fleet
from benchmarks.evaluation import REPEATS, SECONDS, SLOTS, in_dispatch, write_job

SANDBOXES = {"None": False, "sandbox: true": True, "hermit's default": {"enabled": True}}


def measure(tasks, rounds):
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, fleet.fleet(2 * SLOTS) as (board, _, _):
        in_dispatch(board, write_job(Path(folder), tasks, SECONDS), limit=2 * SLOTS)
        for _ in range(rounds):
            for name, sandbox in SANDBOXES.items():
                seconds, mean = in_dispatch(board, write_job(Path(folder), tasks, SECONDS, sandbox))
                assert mean == 0.5, (name, mean)
                times[name].append(seconds)
    means = {name: statistics.fmean(each) for name, each in times.items()}
    rows = [[name, f"{seconds:.2f}", f"{seconds / means['None']:.2f}x"] for name, seconds in means.items()]
    fleet.table(
        [f"Sandbox, for {tasks * REPEATS} trials of {SECONDS} s", "Seconds", "Of the time without"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, in one round")
    measure(*((20, 1) if parser.parse_args().quick else (200, 2)))
