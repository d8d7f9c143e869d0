"""What two everyday commands cost, beside the released version (benchmarks/install-release.sh). Linux only.

`submit --wait` runs one `function` card from cold: in a new folder, with no store and no fleet. `poll` then shows
that run. CPU is the user and system time of the command and of every process that descends from it, until the fleet
has exited by itself. Wall time is until the command returns.

The versions take turns, after a round that is not counted and that leaves both with compiled bytecode. A cell is
the median of the rounds, and their range.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from benchmarks import engine, fleet
from dispatch.runner.process import adopt_orphans

ROOT = Path(__file__).parents[1]
# Each version's command, and the variables that it needs.
VERSIONS = {
    "Release": (ROOT / ".tools/release/bin/dispatch", {}),
    "Now": (Path(sys.executable).with_name("dispatch"), {"PYTHONPATH": str(ROOT)}),
}
PROJECT = {
    "workflow.yaml": "stages:\n  - {id: greet, role: greeter}\n",
    "map.yaml": "roles:\n  greeter: {adapter: function, config: {function: 'greet.py:greet'}}\n",
    "greet.py": "def greet(card):\n    return {'greeting': 'hello'}\n",
}
COMMANDS = {
    "`submit --wait` from cold": ["submit", "workflow.yaml", "--map", "map.yaml", "--wait"],
    "`poll`": ["poll", "last"],
    "`poll --json`": ["poll", "last", "--json"],
}


def cpu_of_ended_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command, folder, environment):
    """Seconds of CPU and of wall time."""
    cpu_before = cpu_of_ended_children()
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    wall = time.perf_counter() - started
    assert done.returncode == 0 and "completed" in done.stdout, done.stdout + done.stderr
    # The fleet outlives the command, and has become our child.
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return {"CPU": cpu_of_ended_children() - cpu_before, "wall": wall}


def one_round(version):
    """What each command took, in a new project of a new user."""
    program, variables = VERSIONS[version]
    with tempfile.TemporaryDirectory() as home:
        project = Path(home, "project")
        project.mkdir()
        for name, text in PROJECT.items():
            (project / name).write_text(text)
        environment = {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8", **variables}
        return {name: measure([program, *words], project, environment) for name, words in COMMANDS.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    adopt_orphans()
    for version in VERSIONS:
        one_round(version)
    samples = defaultdict(lambda: defaultdict(list))
    for _ in range(options.rounds):
        for version in VERSIONS:
            for command, times in one_round(version).items():
                for clock, seconds in times.items():
                    samples[f"{command}, {clock}"][version].append(seconds)
    rows = []
    for title, times in samples.items():
        share = statistics.median(times["Now"]) / statistics.median(times["Release"])
        rows.append([title, *map(engine.cell, times.values()), f"{share:.2f}"])
    fleet.table(["", *VERSIONS, "Share of the release's"], rows)


if __name__ == "__main__":
    main()
