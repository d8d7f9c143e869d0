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
from tests.chaos.faults import LEASE_SECONDS, Victims
from tests.support.project import Project
from tests.support.servers import Postgres, Redis

LIMIT = 4
_FAN_OUT = 40
_WORK = {"adapter": "function", "config": {"function": f"{Path(__file__).parent}/cards/work.py:work"}}
_ROLES = {"free": _WORK, "limited": _WORK | {"limits": {"name": "scarce", "concurrency": LIMIT}}}


@dataclass
class Aftermath:
    faults: Counter
    cards: int
    executions: int
    seconds: float
    violations: list


def storm(*, seed, cards, faults, fenced=True, only="", patience=120):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-chaos-")))
        postgres, redis = Postgres(durable=True).start(), Redis().start()
        stack.callback(postgres.remove)
        stack.callback(redis.kill)
        project = stack.enter_context(closing(Project(folder)))
        project.env |= {
            "DISPATCH_STORE_URL": postgres.new_database(),
            "DISPATCH_BROKER_URL": redis.url,
            "DISPATCH_LEASE_SECONDS": str(LEASE_SECONDS),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        chance, started = random.Random(seed), time.monotonic()
        workflow, total = _workflow(chance, cards, folder / "trail.jsonl")
        run = project.board().submit(workflow, {"roles": _ROLES})
        victims = Victims(project, postgres, redis, chance, fenced)
        try:
            dealt = _deal_faults(run, total, victims, chance, faults, only, patience)
        finally:
            victims.stop()
            left_over = _kill_left_overs(project)
        executions = checker.read_trail(folder / "trail.jsonl")
        found = [*checker.violations(run, total, executions, LIMIT), *left_over]
        return Aftermath(dealt, total, len(executions), time.monotonic() - started, found)


def _workflow(chance, cards, trail):
    """Of every ten stages, one fans out. Each depends on up to two earlier ones."""
    stages = []
    for index in range(cards // (10 + _FAN_OUT) * 10):
        stage = {
            "id": f"s{index}",
            "role": "limited" if index % 7 == 3 else "free",
            "depends_on": [
                f"s{each}" for each in chance.sample(range(index), min(index, chance.randint(0, 2)))
            ],
            "params": {"trail": str(trail)},
            # A runner that is killed costs its card an attempt.
            "retry": {"max": 20, "backoff_ms": 50},
        }
        stages.append(stage | ({"for_each": list(range(_FAN_OUT))} if index % 10 == 0 else {}))
    return {"stages": stages}, len(stages) + sum(len(stage.get("for_each", ())) for stage in stages)


def _deal_faults(run, total, victims, chance, wanted, only, patience):
    """Until the run ends, or no card has completed for `patience` seconds."""
    faults = {name: fault for name, fault in victims.faults(run).items() if only in name}
    dealt, deck = Counter(), []
    completed, progressed_at = 0, time.monotonic()
    while time.monotonic() < progressed_at + patience:
        time.sleep(0.05)
        victims.mend()
        with suppress(StoreUnavailable):
            summary = run.summary()
            if summary.status != "running" and victims.is_mended:
                break
            if summary.counts.get("completed", 0) > completed:
                completed, progressed_at = summary.counts["completed"], time.monotonic()
            # All fall within the first four fifths of the run, so that none comes too late to matter.
            due = min(completed / total * 1.25, 1) * wanted
            if summary.status == "running" and dealt.total() + 1 <= due:
                deck = deck or chance.sample(list(faults), len(faults))
                if faults[deck[-1]]():
                    dealt[deck.pop()] += 1
    return dealt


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
