"""The runs of the chaos run, and a user who keeps submitting them."""

import itertools
import random
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dispatch import Run, StoreUnavailable
from dispatch.board.outages import retry_in_outage
from tests.chaos.cards import tree, work

CONCURRENCY = 4
PER_MINUTE = 300
_BUDGET_STEP_USD = 3 * work.PRICE_USD
_TREE_CARDS = tree.BRANCHES * (1 + len(tree.LEAVES))
_WORK = {"adapter": "function", "config": {"function": f"{work.__file__}:work"}}
_ROLES = {
    "free": _WORK,
    "limited": _WORK | {"limits": {"name": "scarce", "concurrency": CONCURRENCY}},
    "paced": _WORK | {"limits": {"name": "slow", "per_minute": PER_MINUTE}},
    "priced": _WORK | {"cost_per_card_usd": work.PRICE_USD},
    "dawdling": {"adapter": "function", "config": {"function": f"{work.__file__}:dawdle"}},
    "tree": {"module": f"{tree.__file__}:Tree"},
}


@dataclass
class Submitted:
    # "mixed", "budgeted" or "big".
    kind: str
    run: Run
    cards: int
    first_budget_usd: float | None
    completed: int = 0
    has_ended: bool = False


def _count_cards(stages):
    count = len(stages)
    for stage in stages:
        inner = _TREE_CARDS if stage.get("role") == "tree" else _count_cards(stage.get("stages", []))
        count += len(stage["for_each"]) * (1 + inner) if "for_each" in stage else inner
    return count


class Workload:
    """Two mixed runs, which share their limits, and one with a budget are always under way, beside one big run."""

    def __init__(self, board, folder, seed, big_cards):
        self._board = board
        self._folder = folder
        self._rng = random.Random(seed)
        self._keys = itertools.count()
        self._is_ending = False
        self.runs = []
        self.big = self._submit("big", self._big_stages(big_cards))

    @property
    def completed(self):
        return sum(each.completed for each in self.runs)

    @property
    def has_ended(self):
        return self._is_ending and all(each.has_ended for each in self.runs)

    def finish(self):
        """Submit no more, and let the big run go at full speed."""
        Path(self._folder, "hurry").touch()
        self._is_ending = True

    def attend(self):
        """Look at each run, raise the budgets that are spent, and replace the runs that have ended."""
        with suppress(StoreUnavailable):
            for each in self.runs:
                if not each.has_ended:
                    self._attend_to(each)
        under_way = [each.kind for each in self.runs if not each.has_ended]
        if self._is_ending:
            return
        if under_way.count("mixed") < 2:
            self._submit("mixed", self._mixed_stages())
        if "budgeted" not in under_way:
            self._submit("budgeted", [self._stage("all", "priced", fan_out=18)], _BUDGET_STEP_USD)

    def _attend_to(self, submitted):
        was_ending = self._is_ending
        summary = submitted.run.summary()
        submitted.completed = summary.counts.get("completed", 0)
        if submitted.kind == "budgeted" and summary.status == "waiting":
            # A run may have overspent, which the checker reports. A budget that starts no card would be refused.
            used_usd = max(summary.budget_usd, summary.cost_usd or 0)
            submitted.run.retry(budget_usd=used_usd + _BUDGET_STEP_USD)
        elif summary.status != "running":
            # Until the faults are over, the big run may be retried.
            submitted.has_ended = was_ending or submitted.kind != "big"

    def _submit(self, kind, stages, budget_usd=None):
        # With a key, a submit whose answer was lost can be repeated.
        options = {"key": str(next(self._keys)), "budget_usd": budget_usd}
        run = retry_in_outage(partial(self._board.submit, {"stages": stages}, {"roles": _ROLES}, **options))
        self.runs.append(Submitted(kind, run, _count_cards(stages), budget_usd))
        return run

    def _mixed_stages(self):
        stages = [
            self._stage("free", "free", fan_out=16),
            self._stage("limited", "limited", fan_out=16),
            self._stage("paced", "paced", fan_out=12),
            self._stage("tree", "tree"),
            self._group("rows", ["free", "limited", "free"], items=4),
        ]
        steps = [f"step{index}" for index in range(8)]
        for index, name in enumerate(steps):
            earlier = self._rng.sample(steps[:index], min(index, self._rng.randint(0, 2)))
            stages.append(self._stage(name, self._rng.choice(["free", "limited"]), depends_on=earlier))
        return [*stages, self._stage("end", "free", depends_on=[each["id"] for each in stages])]

    def _big_stages(self, cards):
        return [
            self._stage("wide", "dawdling", fan_out=cards * 3 // 4),
            self._stage("narrow", "dawdling", fan_out=cards // 4),
            self._stage("tree", "tree"),
            self._group("rows", ["dawdling"] * 3, items=8),
            self._stage("end", "free", depends_on=["wide", "narrow", "tree", "rows"]),
        ]

    def _group(self, name, roles, *, items):
        first, second, third = roles
        stages = [
            self._stage("first", first),
            self._stage("second", second) | {"when": "first.output is string"},
            {"id": "inner", "stages": [self._stage("third", third)], "depends_on": ["first"]},
        ]
        return {"id": name, "for_each": list(range(items)), "stages": stages, "result": "second.output"}

    def _stage(self, name, role, *, fan_out=0, depends_on=()):
        stage = {
            "id": name,
            "role": role,
            "depends_on": list(depends_on),
            "params": {"folder": str(self._folder)},
            # A runner that is killed costs its card an attempt.
            "retry": {"max": 20, "backoff_ms": 50},
        }
        if fan_out:
            stage["for_each"] = list(range(fan_out))
        return stage
