"""Dispatch beside plain Celery and a DBOS queue, interleaved in one run.

A time runs from the first submission until every result has been read back, after a warm-up.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from benchmarks import fleet
from tests.support.servers import TOOLS

# The shape, the number of cards, each card's seconds, and the slots.
WORKLOADS = {
    "2,000 no-ops": ("fan-out", 2000, 0, 16),
    "Chain of 200": ("chain", 200, 0, 16),
    "2,000 of 0.5 s": ("fan-out", 2000, 0.5, 200),
}


def timed(work):
    def measure(*workload):
        started = time.perf_counter()
        work(*workload)
        return time.perf_counter() - started

    return measure


@contextmanager
def dispatch(slots, store_url=None, broker_url=None):
    with fleet.fleet(slots, store_url, broker_url) as (board, _, _):

        def work(shape, count, seconds):
            workflow = fleet.chain(count) if shape == "chain" else fleet.fan_out(list(range(count)), seconds)
            run = board.submit(workflow, fleet.ROLES)
            assert run.wait().status == "completed"
            assert shape == "chain" or run.output("all") == list(range(count))

        yield timed(work)


@contextmanager
def celery(slots, redis_url):
    os.environ["BENCHMARK_REDIS"] = redis_url
    from celery import chain, group

    from benchmarks.celery_peer import sleep

    def work(shape, count, seconds):
        if shape == "chain":
            assert chain(sleep.s(1), *(sleep.s() for _ in range(count - 1)))().get() == 1
        else:
            assert group(sleep.s(n, seconds) for n in range(count))().get() == list(range(count))

    command = [
        sys.executable,
        "-m",
        "celery",
        "-A",
        "benchmarks.celery_peer",
        "worker",
        "-P",
        "threads",
        "-c",
        str(slots),
    ]
    worker = subprocess.Popen(
        [*command, "--without-gossip", "--without-mingle", "--without-heartbeat"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        yield timed(work)
    finally:
        worker.kill()
        worker.wait()


@contextmanager
def dbos(slots, url=None):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            TOOLS / "dbos/bin/python",
            "-P",
            Path(__file__).with_name("dbos_peer.py"),
            url or f"sqlite:///{folder}/dbos.sqlite",
            str(slots),
        ]
        peer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=folder)

        def measure(*workload):
            print(json.dumps(workload), file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        try:
            yield measure
        finally:
            peer.kill()
            peer.wait()


def cell(samples):
    return f"{statistics.median(samples):.2f} s ({min(samples):.2f} to {max(samples):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", default="", help="contestants whose names hold one of these comma-separated words"
    )
    options = parser.parse_args()
    # Celery's chain recurses once per link.
    sys.setrecursionlimit(10_000)
    with fleet.servers() as (postgres, redis):
        contestants = {
            "Celery": lambda slots: celery(slots, redis.url.replace("/0", "/1")),
            "DBOS, SQLite": dbos,
            "DBOS, PostgreSQL": lambda slots: dbos(slots, postgres.new_database()),
            "Dispatch, SQLite": dispatch,
            "Dispatch, PostgreSQL + Redis": lambda slots: dispatch(slots, postgres.new_database(), redis.url),
        }
        names = [name for name in contestants if any(word in name for word in options.only.split(","))]
        times = defaultdict(list)
        for round_number in range(options.rounds):
            # One contestant is up at a time, so that none pays for another's idle polling.
            for name in random.Random(round_number).sample(names, len(names)):
                for slots in (16, 200):
                    with contestants[name](slots) as measure:
                        for title, (shape, count, seconds, wanted_slots) in WORKLOADS.items():
                            if wanted_slots == slots:
                                measure(shape, count // 10, seconds)
                                times[name, title].append(measure(shape, count, seconds))

    fleet.table(
        ["", *WORKLOADS], [[name, *(cell(times[name, title]) for title in WORKLOADS)] for name in names]
    )


if __name__ == "__main__":
    main()
