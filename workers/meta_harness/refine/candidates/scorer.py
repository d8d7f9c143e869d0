"""Runs candidates on a list of tasks, a batch at a time, and keeps their scores and costs."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from dispatch import Child, Context, Failed
from workers.base.children import Pause, await_children, result_of
from workers.evaluation.results.scoring import are_too_many_missing
from workers.evaluation.tasks.task_sets import Task
from workers.evaluation.trial_cards import TrialCards
from workers.evaluation.trials import first_refusal
from workers.llm.errors import ACCESS_REFUSED
from workers.meta_harness.refine.candidates.totals import TrialTotals, task_totals
from workers.meta_harness.refine.journal import Journal
from workers.meta_harness.refine.state import Candidate, Spending
from workers.stats import Scale

# The totals of the trials that were run together, by candidate.
Batch = Mapping[str, TrialTotals]


@dataclass
class CandidateScorer:
    card: Context
    journal: Journal
    cards: TrialCards
    # "search" or "confirm", with which the keys of the trials and of the journal's steps start.
    phase: str
    tasks: Sequence[Task]
    repeats: int
    score_range: tuple[float, float] | None
    # By candidate, over all its batches.
    totals: dict[str, TrialTotals] = field(default_factory=lambda: defaultdict(TrialTotals))

    def run(
        self, candidates: Sequence[Candidate], task_count: int, check: Callable[[Batch], None] | None = None
    ) -> None:
        """Runs what each candidate still lacks of the first `task_count` tasks.

        `check` sees the batch before it is recorded. If it pauses, a retry reads the trials anew.
        """

        def measure() -> dict[str, object]:
            batch = self._measure(candidates, min(task_count, len(self.tasks)))
            if check:
                check(batch)
            return {name: totals.model_dump(exclude_defaults=True) for name, totals in batch.items()}

        if step := self.step_name(candidates, task_count):
            for name, recorded in self.journal.once(step, measure).items():
                self.totals[name] += TrialTotals.model_validate(recorded)

    def step_name(self, candidates: Sequence[Candidate], task_count: int) -> str | None:
        """What the journal calls this batch. None if there is nothing to run."""
        due = [each.id for each in candidates if self.trials_to_run(each, task_count)]
        return f"{self.phase}/{due[0]}/{task_count}" if due else None

    def trials_to_run(self, candidate: Candidate, task_count: int) -> int:
        done = len(self.totals[candidate.id].scores)
        return len(self.tasks[done:task_count]) * self.repeats

    def key_prefix(self, candidate: Candidate) -> str:
        return f"{self.phase}/{candidate.id}/"

    def scores_of(self, candidate_id: str) -> list[float]:
        """The candidate's score on each task that it has run, or NaN where it has none."""
        totals = self.totals[candidate_id]
        crash_score = self.crash_score
        return [
            math.nan if score is None else score + crashed * crash_score
            for score, crashed in zip(totals.scores, totals.crashes, strict=True)
        ]

    def why_unscored(self, totals: TrialTotals) -> str | None:
        """Why a candidate with these totals cannot be compared, however its remaining trials go."""
        planned = len(self.tasks) * self.repeats
        if not are_too_many_missing(totals.missing, planned):
            return None
        return (
            f"{totals.missing:,} of its {planned:,} trials have no score, over a tenth."
            f" The first: {totals.why_missing}"
        )

    @property
    def scale(self) -> Scale:
        return Scale.of(self.score_range, self._extremes)

    @property
    def crash_score(self) -> float:
        """The scale's lowest or, where that is not known, the lowest that any candidate's answer has got."""
        lowest = self.scale.lowest
        return min(self._extremes) if lowest is None else lowest

    @property
    def spending(self) -> Spending:
        return sum((totals.spending for totals in self.totals.values()), Spending())

    @property
    def is_rehearsal(self) -> bool:
        return self._is_rehearsal_with({})

    @property
    def _extremes(self) -> list[float]:
        return [score for totals in self.totals.values() for score in totals.extremes]

    def _is_rehearsal_with(self, batch: Batch) -> bool:
        """Whether mocks have made up every trial. With some real scores, the made-up ones are missing."""
        every = [*self.totals.values(), *batch.values()]
        has_scores = any(score is not None for totals in every for score in totals.scores)
        return self.card.mode == "mock" and not has_scores and any(totals.is_synthesized for totals in every)

    def _measure(self, candidates: Sequence[Candidate], task_count: int) -> Batch:
        # They go task by task, so that the trials that are compared run at about the same time.
        due = [
            (candidate.id, self._repeats(candidate, self.tasks[index]))
            for index in range(task_count)
            for candidate in candidates
            if index >= len(self.totals[candidate.id].scores)
        ]
        await_children(self.card, [child for _, repeats in due for pair in repeats for child in pair])
        if refusal := first_refusal(self.card.children(prefix=f"{self.phase}/", state="failed")):
            raise access_refused(self.card, refusal)
        batch: dict[str, TrialTotals] = defaultdict(TrialTotals)
        lost: list[str] = []
        for name, repeats in due:
            results = [(result_of(self.card, act), result_of(self.card, judge)) for act, judge in repeats]
            totals, reasons = task_totals(results, self.score_range)
            batch[name] += totals
            lost += reasons
        if self._is_rehearsal_with(batch):
            return {name: totals.model_copy(update={"missing": 0}) for name, totals in batch.items()}
        trials = len(due) * self.repeats
        if are_too_many_missing(len(lost), trials):
            message = (
                f"{len(lost):,} of {trials:,} trials could not be run, too many to compare the rest."
                f" `dispatch retry {self.card.run_id}` runs them again and goes on. The first: {lost[0]}"
            )
            raise Pause(Failed("TRIALS_LOST", message))
        return batch

    def _repeats(self, candidate: Candidate, task: Task) -> list[tuple[Child, Child]]:
        """The acting card of each, and that of the first judge."""
        prefix = self.key_prefix(candidate)
        trials = (
            self.cards.trial(task, repeat, candidate.adapter, prefix=prefix, params=candidate.params)
            for repeat in range(1, self.repeats + 1)
        )
        return [(acting, judging) for acting, judging, *_ in trials]


def no_verdict(card: Context, reason: str) -> Pause:
    advice = f"If the judge is at fault, fix it. Then run: dispatch retry {card.run_id} --errors --refresh"
    return Pause(Failed("NO_VERDICT", f"{reason}\n{advice}"))


def access_refused(card: Context, refusal: str) -> Pause:
    message = (
        f"stopped, because access was refused. {refusal}\nFix that, then run: dispatch retry {card.run_id}"
    )
    return Pause(Failed(ACCESS_REFUSED, message))
