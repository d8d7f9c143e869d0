"""Deals faults while runs are submitted and followed, lets the runs finish, and checks them."""

import random
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from dispatch import Refused, StoreUnavailable
from tests.chaos import checker
from tests.chaos.big_moves import BigMoves
from tests.chaos.cluster import Cluster
from tests.chaos.faults import Faults
from tests.chaos.follower import Follower
from tests.chaos.trail import read_trail
from tests.chaos.workload import Workload

_SECONDS_PER_FAULT = 0.45
# On a slow machine the faults wait for the work, so that there is always some to hit.
_CARDS_PER_FAULT = 4
_STALL_SECONDS = 120


@dataclass
class Report:
    faults: Counter
    # The events by kind.
    events: Counter
    runs: int
    cards: int
    executions: int
    moves_cut_short: int
    deadlocks: int
    seconds: float
    violations: list


def simulate(*, seed, faults, big_cards, without=None, only="", finish=True, keep=None):
    """`without` names a safeguard to take out, and `only` is a pattern for the names of the faults to deal.

    Unless `finish`, it stops once the faults are repaired, and the cards that are left count as lost.
    """
    with ExitStack() as stack:
        started = time.monotonic()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatch-chaos-")))
        cluster = Cluster(stack, folder, without)
        if keep:
            stack.callback(_keep_evidence, cluster, Path(keep))
        board = cluster.project.board()
        workload = Workload(board, folder, seed, big_cards)
        follower = Follower(board, workload)
        rng = random.Random(seed)
        big_moves = BigMoves(cluster, workload.big, rng)
        dealer = _Dealer(cluster, Faults(cluster, big_moves, follower, rng), workload)
        try:
            with _repeating({workload.attend: 0.1, follower.follow: 0.05, follower.count_cards: 1}):
                dealer.deal(faults, only, rng)
                dealer.await_repairs()
                if finish:
                    dealer.let_runs_finish()
        finally:
            dealer.faults.repair(at_once=True)
            cluster.stop_nodes()
            left_over = _kill_left_overs(cluster.project)
        follower.follow(ended_runs=True)
        follower.count_cards()
        trail = read_trail(folder / "trail.jsonl")
        histories = [checker.History(each, trail[each.run.id]) for each in workload.runs]
        found = [
            *cluster.crashes,
            *big_moves.violations,
            *left_over,
            *checker.violations(histories, follower, board.statistics),
        ]
        return Report(
            faults=dealer.dealt,
            events=Counter(event.kind for each in histories for event in each.events),
            runs=len(histories),
            cards=sum(len(each.cards) for each in histories),
            executions=sum(len(of_card) for of_run in trail.values() for of_card in of_run.values()),
            moves_cut_short=big_moves.cut_short,
            deadlocks=cluster.deadlocks(),
            seconds=time.monotonic() - started,
            violations=found,
        )


class _Dealer:
    """Each of its phases ends early once no card has completed for a long time."""

    def __init__(self, cluster, faults, workload):
        self._cluster = cluster
        self.faults = faults
        self._workload = workload
        self.dealt = Counter()
        self._completed = 0
        self._progressed_at = time.monotonic()

    def deal(self, wanted, only, rng):
        faults = {name: fault for name, fault in self.faults.by_name().items() if re.search(only, name)}
        # Every kind comes once first. Then come shuffled rounds, in which one that finds nothing to hit is dropped.
        upcoming = rng.sample(list(faults), len(faults))
        a_round = [name for name, (times, _) in faults.items() for _ in range(times)]
        due_at = time.monotonic()
        while self.dealt.total() < wanted and self._tick():
            if time.monotonic() < due_at or self._completed < _CARDS_PER_FAULT * (self.dealt.total() + 1):
                continue
            upcoming = upcoming or rng.sample(a_round, len(a_round))
            name = upcoming.pop()
            _, hit = faults[name]
            if hit():
                self.dealt[name] += 1
                # After a delay, no more than a few come at once.
                due_at = max(due_at + _SECONDS_PER_FAULT, time.monotonic() - 3 * _SECONDS_PER_FAULT)
            elif not self.dealt[name]:
                upcoming.insert(0, name)

    def await_repairs(self):
        while not self.faults.are_repaired and self._tick():
            pass
        # A node that has just been woken needs a moment to do any harm.
        time.sleep(1)

    def let_runs_finish(self):
        while not self._reopen_big_run() and self._tick():
            pass
        self._workload.finish()
        while not self._workload.has_ended and self._tick():
            pass

    def _reopen_big_run(self):
        try:
            with suppress(Refused):
                self._workload.big.retry()
        except StoreUnavailable:
            return False
        return True

    def _tick(self):
        """Returns whether the work still goes on."""
        self._cluster.start_missing_nodes()
        time.sleep(0.03)
        self.faults.repair()
        if self._workload.completed > self._completed:
            self._completed = self._workload.completed
            self._progressed_at = time.monotonic()
        return time.monotonic() < self._progressed_at + _STALL_SECONDS


@contextmanager
def _repeating(pauses):
    """Calls each function again and again, in a thread of its own, with its pause in seconds between."""
    ended = threading.Event()

    def repeat(function, pause):
        while not ended.is_set():
            function()
            ended.wait(pause)

    with ThreadPoolExecutor(len(pauses)) as threads:
        repeated = [threads.submit(repeat, function, pause) for function, pause in pauses.items()]
        try:
            yield
        finally:
            ended.set()
        for each in repeated:
            each.result()


def _keep_evidence(cluster, target):
    target.mkdir(parents=True, exist_ok=True)
    for file in (cluster.log, cluster.project.folder / "trail.jsonl"):
        shutil.copy(file, target)
    shutil.copy(cluster.postgres.folder / "log", target / "postgres.log")
    dump = [
        cluster.postgres.programs / "pg_dump",
        "--no-owner",
        f"--file={target / 'store.sql'}",
        cluster.store_url,
    ]
    subprocess.run(dump, check=True)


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
