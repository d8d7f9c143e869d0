"""One run, with faults spread evenly over its progress."""

import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dispatch import StoreUnavailable
from tests.chaos import checker
from tests.chaos.faults import LEASE_SECONDS, Cluster
from tests.support.project import Project
from tests.support.servers import Postgres, Redis

LIMIT = 4
_FAN_OUT = 40
_WORK = {"adapter": "function", "config": {"function": f"{Path(__file__).parent}/cards/work.py:work"}}
_ROLES = {"free": _WORK, "limited": _WORK | {"limits": {"name": "scarce", "concurrency": LIMIT}}}


@dataclass
class Report:
    faults: Counter
    cards: int
    executions: int
    seconds: float
    violations: list


def simulate(*, seed, cards, faults, fenced=True, only="", stall_seconds=120):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-chaos-")))
        postgres = Postgres(durable=True).start()
        stack.callback(postgres.remove)
        redis = Redis().start()
        stack.callback(redis.kill)
        project = stack.enter_context(closing(Project(folder)))
        project.env |= {
            "DISPATCH_STORE_URL": postgres.new_database(),
            "DISPATCH_BROKER_URL": redis.url,
            "DISPATCH_LEASE_SECONDS": str(LEASE_SECONDS),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        rng = random.Random(seed)
        started = time.monotonic()
        workflow, total = _workflow(rng, cards, folder / "trail.jsonl")
        run = project.board().submit(workflow, {"roles": _ROLES})
        cluster = Cluster(project, postgres, redis, rng, fenced)
        try:
            injected = _inject_faults(run, total, cluster, rng, faults, only, stall_seconds)
        finally:
            cluster.stop()
            left_over = _kill_left_overs(project)
        executions = checker.read_trail(folder / "trail.jsonl")
        found = [*checker.violations(run, total, executions, LIMIT), *left_over]
        return Report(injected, total, len(executions), time.monotonic() - started, found)


def _workflow(rng, cards, trail):
    """Of every ten stages, one fans out. Each depends on up to two earlier ones."""
    stages = []
    for index in range(cards // (10 + _FAN_OUT) * 10):
        stage = {
            "id": f"s{index}",
            "role": "limited" if index % 7 == 3 else "free",
            "depends_on": [f"s{each}" for each in rng.sample(range(index), min(index, rng.randint(0, 2)))],
            "params": {"trail": str(trail)},
            # A runner that is killed costs its card an attempt.
            "retry": {"max": 20, "backoff_ms": 50},
        }
        if index % 10 == 0:
            stage["for_each"] = list(range(_FAN_OUT))
        stages.append(stage)
    return {"stages": stages}, len(stages) + sum(len(stage.get("for_each", ())) for stage in stages)


def _inject_faults(run, total, cluster, rng, wanted, only, stall_seconds):
    """Until the run ends, or no card has completed for `stall_seconds` seconds."""
    faults = {name: fault for name, fault in cluster.faults(run).items() if only in name}
    injected = Counter()
    # The faults come in shuffled rounds, so that every kind is tried.
    upcoming = []
    completed = 0
    progressed_at = time.monotonic()
    while time.monotonic() < progressed_at + stall_seconds:
        time.sleep(0.05)
        cluster.repair()
        with suppress(StoreUnavailable):
            summary = run.summary()
            if summary.status != "running" and cluster.is_repaired:
                break
            if summary.counts.get("completed", 0) > completed:
                completed = summary.counts["completed"]
                progressed_at = time.monotonic()
            # All fall within the first four fifths of the run, so that none comes too late to matter.
            due = min(completed / total * 1.25, 1) * wanted
            if summary.status == "running" and injected.total() + 1 <= due:
                upcoming = upcoming or rng.sample(list(faults), len(faults))
                if faults[upcoming[-1]]():
                    injected[upcoming.pop()] += 1
    return injected


def _kill_left_overs(project):
    """Processes that we started, or that those started: they alone carry this project's home."""
    for _ in range(100):
        ours = [
            each
            for each in psutil.process_iter(["environ"])
            if (each.info["environ"] or {}).get("DISPATCH_HOME") == str(project.home)
        ]
        if not ours:
            break
        time.sleep(0.1)
    found = [f"left running: {' '.join(each.cmdline())}" for each in ours]
    for each in ours:
        each.kill()
    return found
