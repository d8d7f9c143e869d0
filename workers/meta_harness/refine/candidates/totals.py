"""What a candidate's trials add up to: its scores, its failures and its costs. The journal stores these."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Self

from pydantic import BaseModel, model_validator

from dispatch import Result, digest
from workers.evaluation.trials import Trial, read_trial
from workers.meta_harness.refine.state import Spending
from workers.pipelines.settings import PARAMS_REFUSED

ONLY_PLANNED = "it was only planned, because its role is in dry-run mode"

_MOST_ERRORS = 3


class TrialTotals(BaseModel):
    """One candidate's trials on some tasks, in the order of the tasks."""

    # Each task's mean, with a crash as 0. None if none of its repeats has a score.
    scores: list[float | None] = []
    # The share of each task's scored repeats in which the agent crashed.
    crashes: list[float] = []
    # The lowest and the highest score that the judge gave.
    extremes: list[float] = []
    # Trials without a score, and why the first has none.
    missing: int = 0
    why_missing: str = ""
    # Trials that were run, and not taken from an earlier run.
    fresh: int = 0
    # What this run paid.
    spending: Spending = Spending()
    # What the trials cost when they were run, which for reused ones was in another run.
    worth: Spending = Spending()
    # The most that one trial cost.
    dearest_usd: float = 0.0
    # Of the trials in which the agent or the judge failed: how many, and a message for each of the first few kinds.
    failed: int = 0
    errors: dict[str, str] = {}
    is_synthesized: bool = False

    @model_validator(mode="after")
    def _none_crashed_unless_noted(self) -> Self:
        """An earlier version did not store `crashes`."""
        self.crashes = self.crashes or [0.0] * len(self.scores)
        return self

    def __add__(self, later: "TrialTotals") -> "TrialTotals":
        extremes = self.extremes + later.extremes
        return TrialTotals(
            scores=self.scores + later.scores,
            crashes=self.crashes + later.crashes,
            extremes=[min(extremes), max(extremes)] if extremes else [],
            missing=self.missing + later.missing,
            why_missing=self.why_missing or later.why_missing,
            fresh=self.fresh + later.fresh,
            spending=self.spending + later.spending,
            worth=self.worth + later.worth,
            dearest_usd=max(self.dearest_usd, later.dearest_usd),
            failed=self.failed + later.failed,
            errors=dict(islice((self.errors | later.errors).items(), _MOST_ERRORS)),
            is_synthesized=self.is_synthesized or later.is_synthesized,
        )

    @property
    def price(self) -> float | None:
        """The mean cost of a trial."""
        return None if self.worth.usd is None else self.worth.usd / self.worth.cards

    @property
    def always_failed(self) -> bool:
        return self.failed == self.spending.cards

    @property
    def first_error(self) -> str:
        return next(iter(self.errors.values()))


def task_totals(
    repeats: Sequence[tuple[Result, Result]], score_range: Sequence[float] | None
) -> tuple[TrialTotals, list[str]]:
    """From the acting and the judging card of each repeat of one task.

    With the totals comes the reason for each lost trial: one that has no score although the judge did not fail.
    """
    totals = TrialTotals()
    scores, lost = [], []
    crashes = 0
    for act, judge in repeats:
        trial = read_trial(act, judge, score_range)
        # Params that the agent refuses are the candidate's fault, and no retry would help.
        if act.error and act.error["code"] == PARAMS_REFUSED:
            trial.status = "error"
        totals += _costs_and_failures(trial, act, judge)
        if trial.status == "error":
            crashes += 1
        elif trial.score is not None:
            scores.append(trial.score)
        else:
            reason = f"{act.path}: {_why_unscored(trial):.500}"
            totals += TrialTotals(missing=1, why_missing=reason)
            if trial.status != "judge_error":
                lost.append(reason)
    scored = len(scores) + crashes
    totals.scores = [math.fsum(scores) / scored if scored else None]
    totals.crashes = [crashes / scored if scored else 0.0]
    totals.extremes = [min(scores), max(scores)] if scores else []
    return totals, lost


def _costs_and_failures(trial: Trial, act: Result, judge: Result) -> TrialTotals:
    acting = Spending(cards=1, usd=0 if act.source == "cache" else act.cost_usd)
    judging = Spending(usd=judge.cost_usd or None)
    is_reused = act.source == "cache" and judge.source == "cache"
    totals = TrialTotals(
        fresh=0 if is_reused else 1, spending=acting + judging, is_synthesized=trial.status == "synthesized"
    )
    if trial.cost_usd is not None or act.cost_usd is not None or trial.judge_cost_usd:
        cost = max(trial.known_cost_usd, act.cost_usd or 0) + trial.judge_cost_usd
        totals.worth = Spending(cards=1, usd=cost)
        totals.dearest_usd = cost
    if trial.status in ("error", "judge_error"):
        totals.failed = 1
        totals.errors = {digest(trial.failure_kind)[:8]: f"{trial.error:.500}"}
    return totals


def _why_unscored(trial: Trial) -> str:
    if trial.status == "synthesized":
        return "a mock made it up"
    if trial.status == "judge_error":
        return f"the judge failed: {trial.error}"
    return trial.error or ONLY_PLANNED
