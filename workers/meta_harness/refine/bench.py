"""Runs candidates on a list of tasks, a stretch at a time, and keeps their scores and costs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import Any

from pydantic import BaseModel

from dispatch import Child, Context, Failed, digest
from workers.meta_harness.refine.journal import Journal, Pause, await_children, result_of
from workers.meta_harness.refine.state import Candidate, Spending
from workers.pipelines.config import PARAMS_REFUSED
from workers.pipelines.suite import TrialCards
from workers.pipelines.summary import likeness
from workers.pipelines.tasks import Task
from workers.pipelines.trials import read_trial

# Lost trials are left out of comparisons. Past this share, what is left would mislead.
_MOST_LOST = 0.1
ONLY_PLANNED = "it was only planned, because its role is in dry-run mode"


class Tally(BaseModel):
    """One candidate's trials on a stretch of tasks."""

    # Each task's mean. None if the infrastructure lost all its repeats.
    scores: list[float | None] = []
    # What this run paid.
    spending: Spending = Spending()
    # What the trials cost when they were run, which for reused ones was in another run.
    worth: Spending = Spending()
    dearest_usd: float = 0.0
    # Of the trials in which the agent or the judge failed: how many, and a message of each first few kinds.
    failed: int = 0
    errors: dict[str, str] = {}
    is_synthesized: bool = False

    def __add__(self, later: "Tally") -> "Tally":
        return Tally(
            scores=self.scores + later.scores,
            spending=self.spending + later.spending,
            worth=self.worth + later.worth,
            dearest_usd=max(self.dearest_usd, later.dearest_usd),
            failed=self.failed + later.failed,
            errors=dict(islice((self.errors | later.errors).items(), 3)),
            is_synthesized=self.is_synthesized or later.is_synthesized,
        )

    @property
    def price(self) -> float | None:
        return None if self.worth.usd is None else self.worth.usd / self.worth.cards

    @property
    def always_failed(self) -> bool:
        return self.failed == self.spending.cards

    @property
    def first_error(self) -> str:
        return next(iter(self.errors.values()))

    @property
    def numbers(self) -> list[float]:
        return [math.nan if score is None else score for score in self.scores]


@dataclass
class Bench:
    card: Context
    journal: Journal
    cards: TrialCards
    # "search" or "confirm", with which the trials' keys start.
    name: str
    tasks: Sequence[Task]
    repeats: int
    tallies: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))

    def prefix(self, candidate: Candidate) -> str:
        return f"{self.name}/{candidate.id}/"

    def trials_to_run(self, candidate: Candidate, tasks: int) -> int:
        return len(self.tasks[len(self.tallies[candidate.id].scores) : tasks]) * self.repeats

    def step(self, candidates: Sequence[Candidate], tasks: int) -> str:
        due = [each.id for each in candidates if self.trials_to_run(each, tasks)]
        return f"{self.name}/{due[0]}/{tasks}" if due else ""

    def run(
        self,
        candidates: Sequence[Candidate],
        tasks: int,
        vet: Callable[[Mapping[str, Tally]], None] = lambda _: None,
    ) -> None:
        """Bring each candidate up to the first so many tasks. If `vet` pauses, a retry reads the trials anew."""

        def take() -> dict[str, Any]:
            tallies = self._measure(candidates, min(tasks, len(self.tasks)))
            vet(tallies)
            return {name: tally.model_dump(exclude_defaults=True) for name, tally in tallies.items()}

        if step := self.step(candidates, tasks):
            for name, stretch in self.journal.once(step, take).items():
                self.tallies[name] += Tally.model_validate(stretch)

    @property
    def spending(self) -> Spending:
        return sum((tally.spending for tally in self.tallies.values()), Spending())

    def _measure(self, candidates: Sequence[Candidate], tasks: int) -> dict[str, Tally]:
        # Task by task, so that the trials that are compared run at about the same time.
        due = [
            (candidate.id, [self._pair(candidate, index, repeat + 1) for repeat in range(self.repeats)])
            for index in range(tasks)
            for candidate in candidates
            if index >= len(self.tallies[candidate.id].scores)
        ]
        await_children(self.card, [child for _, pairs in due for pair in pairs for child in pair])
        tallies: dict[str, Tally] = defaultdict(Tally)
        lost: list[str] = []
        for name, pairs in due:
            tallies[name] += self._read(pairs, lost)
        if len(lost) > _MOST_LOST * len(due) * self.repeats:
            message = (
                f"{len(lost):,} of {len(due) * self.repeats:,} trials could not be run, too many to compare the rest."
                f" `dispatch retry {self.card.run_id}` runs them again and goes on. The first: {lost[0]}"
            )
            raise Pause(Failed("TRIALS_LOST", message))
        return tallies

    def _pair(self, candidate: Candidate, index: int, repeat: int) -> list[Child]:
        options: dict[str, Any] = {"prefix": self.prefix(candidate), "params": candidate.params}
        return list(self.cards.pair(self.tasks[index], repeat, candidate.adapter, **options))

    def _read(self, pairs: Sequence[Sequence[Child]], lost: list[str]) -> Tally:
        """One task's repeats."""
        tally, scores = Tally(), []
        for pair in pairs:
            act, judge = (result_of(self.card, child) for child in pair)
            trial = read_trial(act, judge)
            # Params that the agent refuses are the candidate's fault, and no retry would mend them.
            if act.error and act.error["code"] == PARAMS_REFUSED:
                trial.status, trial.score = "error", 0.0
            is_priced = trial.cost_usd is not None or act.cost_usd is not None or trial.judge_cost_usd
            worth = max(trial.known_cost_usd, act.cost_usd or 0) + trial.judge_cost_usd if is_priced else None
            has_failed = trial.status in ("error", "judge_error")
            tally += Tally(
                spending=Spending(cards=1, usd=0 if act.source == "cache" else act.cost_usd)
                + Spending(usd=judge.cost_usd or None),
                worth=Spending(cards=1, usd=worth) if is_priced else Spending(),
                dearest_usd=worth or 0,
                failed=has_failed,
                errors={digest(likeness(trial))[:8]: f"{trial.error:.500}"} if has_failed else {},
                is_synthesized=trial.is_synthesized,
            )
            if trial.score is None:
                lost.append(f"{act.path}: {trial.error or ONLY_PLANNED}")
            else:
                scores.append(trial.score)
        tally.scores = [fmean(scores) if scores else None]
        return tally
