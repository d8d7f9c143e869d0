"""Which trials count towards a score, what a crash counts as, and when too few are left for a verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from dispatch import DispatchError
from workers.evaluation.results.formats import ResultRow, ScoreFigures
from workers.stats import Scale, clustered_mean

# The statuses of trials that say something about the agent.
SCORED = ("ok", "error")
_NEEDS_RANGE = (
    "the judge gives negative scores, so a crash of the agent cannot count as 0."
    " Give the judge's scale as judge.score_range=[LOWEST,HIGHEST], and a crash counts as its lowest"
)
_CAUSES = {
    "judge_error": "the judge failed on {:,}",
    "unscored": "{:,} could not be run or judged",
    "synthesized": "a mock made up {:,}",
}


class NoVerdict(DispatchError):
    """The scores that there are would mislead."""


def are_too_many_missing(missing: int, total: int) -> bool:
    """Trials without a score are seldom a random sample. Past a tenth, the rest cannot stand for all."""
    return missing * 10 > total


class Scores:
    """One evaluation's scores, from its rows."""

    def __init__(self, score_range: Sequence[float] | None, rows: Iterable[ResultRow] = ()) -> None:
        self.statuses: Counter[str] = Counter()
        self._score_range = score_range
        # By task: the scores that the judge gave, and how often the agent crashed.
        self._judged: dict[str, list[float]] = {}
        self._crashes: Counter[str] = Counter()
        for row in rows:
            self.add(row)

    def add(self, row: ResultRow) -> None:
        self.statuses[row["status"]] += 1
        if row["status"] not in SCORED:
            return
        task = str(row["id"])
        # A task on which the agent only crashed is scored too, so it gets its list in either case.
        scores = self._judged.setdefault(task, [])
        if row["status"] == "error":
            self._crashes[task] += 1
        elif row["judge"]["score"] is not None:
            scores.append(row["judge"]["score"])

    @property
    def judged(self) -> list[float]:
        """The scores that the judge gave, which leaves out the crashes."""
        return [score for scores in self._judged.values() for score in scores]

    def by_task(self, scale: Scale) -> dict[str, list[float]]:
        """With each crash as the scale's lowest score. Raises NoVerdict if that is not known."""
        if scale.lowest is None:
            if self._crashes:
                raise NoVerdict(_NEEDS_RANGE)
            return dict(self._judged)
        return {task: scores + [scale.lowest] * self._crashes[task] for task, scores in self._judged.items()}

    def figures(
        self, planned: int, *, originals: Mapping[str, str], pass_score: float | None = None
    ) -> ScoreFigures:
        """For the summary of `planned` trials. `originals` maps each copy of a task to the first."""
        judged = self.judged
        scale = Scale.of(self._score_range, judged)
        missing = planned - sum(self.statuses[status] for status in SCORED)
        scores: dict[str, list[float]] = {}
        no_verdict = None
        try:
            self._refuse_too_few(missing, planned)
            scores = self.by_task(scale)
        except NoVerdict as reason:
            no_verdict = str(reason)
        mean = clustered_mean(with_copies_merged(scores, originals).values())
        solved_at = scale.highest if pass_score is None else pass_score
        solved_once = None
        if scores and solved_at is not None:
            solved_once = fmean(any(score >= solved_at for score in task) for task in self._judged.values())
        return {
            "mean_score": mean.value,
            "standard_error": mean.standard_error,
            "mean_score_without_failures": fmean(judged) if judged else None,
            "solved_once": solved_once,
            "score_range": [scale.lowest, scale.highest],
            "missing": missing,
            "no_verdict": no_verdict,
        }

    def _refuse_too_few(self, missing: int, planned: int) -> None:
        if not are_too_many_missing(missing, planned):
            return
        causes = [text.format(self.statuses[name]) for name, text in _CAUSES.items() if self.statuses[name]]
        unstarted = missing - sum(self.statuses[name] for name in _CAUSES)
        if unstarted:
            causes.append(f"{unstarted:,} were not started")
        raise NoVerdict(f"{missing:,} of {planned:,} runs have no score, over a tenth ({', '.join(causes)})")


def with_copies_merged(
    scores: Mapping[str, list[float]], originals: Mapping[str, str]
) -> dict[str, list[float]]:
    """Copies of one task are no more independent than its repeats."""
    merged: dict[str, list[float]] = defaultdict(list)
    for task, its_scores in scores.items():
        merged[originals.get(task, task)] += its_scores
    return dict(merged)
