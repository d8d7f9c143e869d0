"""Runs candidates on a list of tasks, a stretch at a time, and keeps their scores and costs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from pydantic import BaseModel, model_validator

from dispatch import Child, Context, Failed, digest
from workers.base.children import Pause, await_children, result_of
from workers.evaluation.results.scoring import are_too_many_missing
from workers.evaluation.results.summary import likeness
from workers.evaluation.suite import TrialCards
from workers.evaluation.tasks.reading import Task
from workers.evaluation.trials import Trial, first_refusal, read_trial
from workers.llm.errors import ACCESS_REFUSED
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.state import Candidate, Spending
from workers.pipelines.settings import PARAMS_REFUSED
from workers.stats import Scale

ONLY_PLANNED = "it was only planned, because its role is in dry-run mode"


class Tally(BaseModel):
    """One candidate's trials on a stretch of tasks."""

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
    dearest_usd: float = 0.0
    # Of the trials in which the agent or the judge failed: how many, and a message of each first few kinds.
    failed: int = 0
    errors: dict[str, str] = {}
    is_synthesized: bool = False

    @model_validator(mode="after")
    def _none_crashed_unless_noted(self) -> Self:
        self.crashes = self.crashes or [0.0] * len(self.scores)
        return self

    def __add__(self, later: "Tally") -> "Tally":
        extremes = self.extremes + later.extremes
        return Tally(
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


@dataclass
class Bench:
    card: Context
    journal: Journal
    cards: TrialCards
    # "search" or "confirm", with which the trials' keys start.
    name: str
    tasks: Sequence[Task]
    repeats: int
    score_range: tuple[float, float] | None
    tallies: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))

    def prefix(self, candidate: Candidate) -> str:
        return f"{self.name}/{candidate.id}/"

    @property
    def scale(self) -> Scale:
        return Scale.of(self.score_range, self._extremes)

    @property
    def crash_score(self) -> float:
        """The scale's lowest or, where that is not known, the lowest that any candidate's answer has got."""
        lowest = self.scale.lowest
        return min(self._extremes) if lowest is None else lowest

    @property
    def is_rehearsal(self) -> bool:
        return self._is_rehearsal_with({})

    def numbers(self, name: str) -> list[float]:
        """A candidate's score on each task that it has run, or NaN."""
        tally, crash_score = self.tallies[name], self.crash_score
        return [
            math.nan if score is None else score + crashed * crash_score
            for score, crashed in zip(tally.scores, tally.crashes, strict=True)
        ]

    def lacks_scores(self, tally: Tally) -> str | None:
        """Why this candidate cannot be compared, however its remaining trials go."""
        total = len(self.tasks) * self.repeats
        if not are_too_many_missing(tally.missing, total):
            return None
        return f"{tally.missing:,} of its {total:,} trials have no score, over a tenth. The first: {tally.why_missing}"

    def no_verdict(self, reason: str) -> Pause:
        advice = f"If the judge is at fault, mend it. Then run: dispatch retry {self.card.run_id} --errors --refresh"
        return Pause(Failed("NO_VERDICT", f"{reason}\n{advice}"))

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

    @property
    def _extremes(self) -> list[float]:
        return [score for tally in self.tallies.values() for score in tally.extremes]

    def _is_rehearsal_with(self, stretches: Mapping[str, Tally]) -> bool:
        """Whether mocks have made up every trial. With some real scores, the made-up ones are missing."""
        tallies = [*self.tallies.values(), *stretches.values()]
        has_scores = any(score is not None for tally in tallies for score in tally.scores)
        return self.card.mode == "mock" and not has_scores and any(tally.is_synthesized for tally in tallies)

    def _measure(self, candidates: Sequence[Candidate], tasks: int) -> dict[str, Tally]:
        # Task by task, so that the trials that are compared run at about the same time.
        due = [
            (candidate.id, [self._pair(candidate, index, repeat + 1) for repeat in range(self.repeats)])
            for index in range(tasks)
            for candidate in candidates
            if index >= len(self.tallies[candidate.id].scores)
        ]
        await_children(self.card, [child for _, pairs in due for pair in pairs for child in pair])
        if refusal := first_refusal(self.card.children(prefix=f"{self.name}/", state="failed")):
            raise access_refused(self.card, refusal)
        tallies: dict[str, Tally] = defaultdict(Tally)
        lost: list[str] = []
        for name, pairs in due:
            tallies[name] += self._read(pairs, lost)
        if self._is_rehearsal_with(tallies):
            return {name: tally.model_copy(update={"missing": 0}) for name, tally in tallies.items()}
        if are_too_many_missing(len(lost), len(due) * self.repeats):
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
        tally, answers, crashes = Tally(), [], 0
        for pair in pairs:
            act, judge = (result_of(self.card, child) for child in pair)
            trial = read_trial(act, judge, self.score_range)
            # Params that the agent refuses are the candidate's fault, and no retry would mend them.
            if act.error and act.error["code"] == PARAMS_REFUSED:
                trial.status = "error"
            why_missing = ""
            if trial.status == "error":
                crashes += 1
            elif trial.score is not None:
                answers.append(trial.score)
            else:
                why_missing = f"{act.path}: {_why_unscored(trial):.500}"
                if trial.status != "judge_error":
                    lost.append(why_missing)
            is_priced = trial.cost_usd is not None or act.cost_usd is not None or trial.judge_cost_usd
            worth = max(trial.known_cost_usd, act.cost_usd or 0) + trial.judge_cost_usd if is_priced else None
            has_failed = trial.status in ("error", "judge_error")
            tally += Tally(
                missing=bool(why_missing),
                why_missing=why_missing,
                fresh=act.source != "cache" or judge.source != "cache",
                spending=Spending(cards=1, usd=0 if act.source == "cache" else act.cost_usd)
                + Spending(usd=judge.cost_usd or None),
                worth=Spending(cards=1, usd=worth) if is_priced else Spending(),
                dearest_usd=worth or 0,
                failed=has_failed,
                errors={digest(likeness(trial))[:8]: f"{trial.error:.500}"} if has_failed else {},
                is_synthesized=trial.status == "synthesized",
            )
        scored = len(answers) + crashes
        tally.scores = [math.fsum(answers) / scored if scored else None]
        tally.crashes = [crashes / scored if scored else 0.0]
        tally.extremes = [min(answers), max(answers)] if answers else []
        return tally


def access_refused(card: Context, refusal: str) -> Pause:
    message = (
        f"stopped, because access was refused. {refusal}\nMend that, then run: dispatch retry {card.run_id}"
    )
    return Pause(Failed(ACCESS_REFUSED, message))


def _why_unscored(trial: Trial) -> str:
    if trial.status == "synthesized":
        return "a mock made it up"
    return (
        f"the judge failed: {trial.error}" if trial.status == "judge_error" else trial.error or ONLY_PLANNED
    )
