"""A backlog of 2,000 runs of three no-ops, against one run that fans out to 6,000, on one node of 16 slots.

Each side gets a new store and a warm node. Its runs are submitted while their queues are paused, and a time runs
from the resume until the store says that a run has finished. A small run is a chain, so a fleet that opens every
run before it goes on with any finishes its first one late.
"""

import argparse
import time

from benchmarks import fleet
from tests.support.waiting import until

SLOTS = 16
CARDS_PER_RUN = 3


def drain(database, workflow, count):
    """Seconds from the resume until each of `count` runs had finished, in order."""
    with fleet.fleet_on(database, SLOTS) as board:
        assert board.submit(fleet.fan_out(list(range(200))), fleet.ROLES).wait().status == "completed"
        queues = [queue.name for queue in board.queues()]
        for queue in queues:
            board.pause(queue)
        runs = [board.submit(workflow, fleet.ROLES) for _ in range(count)]
        assert "completed" not in runs[0].summary().counts, "cards ran before the resume"
        resumed_at = time.time()
        for queue in queues:
            board.resume(queue)
        until(lambda: not board.runs(status="running", limit=1), timeout=3600, every=0.25)
        summaries = [run.summary() for run in runs]
    assert {summary.status for summary in summaries} == {"completed"}
    return sorted(summary.finished_at - resumed_at for summary in summaries)


def compare(database, runs):
    (one,) = drain(database, fleet.fan_out(list(range(runs * CARDS_PER_RUN))), 1)
    many = drain(database, fleet.chain(CARDS_PER_RUN), runs)
    times = (f"{seconds:.2f} s" for seconds in (one, many[-1], many[0]))
    return [database, *times, f"{many[-1] / one:.1f}", "at most 2.5"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    fleet.add_databases_option(parser)
    options = parser.parse_args()
    sides = [f"One run of {options.runs * CARDS_PER_RUN:,}", f"{options.runs:,} runs of three"]
    fleet.table(
        ["", *sides, "The first of those", "Times as long", "Goal"],
        [compare(database, options.runs) for database in options.databases],
    )


if __name__ == "__main__":
    main()
