"""Which trials count towards a score, what a crash counts as, and when too few are left for a verdict."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean

from dispatch import DispatchError
from workers.evaluation.results.formats import MeanFigures, ResultRow, ScoreFigures
from workers.stats import Scale, clustered_mean, mean_interval, pass_at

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
        self.score_range = score_range
        # By task: the scores that the judge gave, and how often the agent crashed.
        self._judged: dict[str, list[float]] = {}
        self._crashes: Counter[str] = Counter()
        for row in rows:
            self.add(row)

    def add(self, row: ResultRow) -> None:
        self.add_score(str(row["id"]), row["status"], row["judge"]["score"])

    def add_score(self, task: str, status: str, score: float | None) -> None:
        self.statuses[status] += 1
        if status not in SCORED:
            return
        # A task on which the agent only crashed is scored too, so it gets its list in either case.
        scores = self._judged.setdefault(task, [])
        if status == "error":
            self._crashes[task] += 1
        elif score is not None:
            scores.append(score)

    @property
    def scale(self) -> Scale:
        return Scale.of(self.score_range, self.judged)

    @property
    def judged(self) -> list[float]:
        """The scores that the judge gave, which leaves out the crashes."""
        return [score for scores in self._judged.values() for score in scores]

    @property
    def tasks(self) -> Collection[str]:
        """The ids of those that have a score."""
        return self._judged.keys()

    def by_task(self, scale: Scale) -> dict[str, list[float]]:
        """With each crash as the scale's lowest score. Raises NoVerdict if that is not known."""
        if scale.lowest is None:
            if self._crashes:
                raise NoVerdict(_NEEDS_RANGE)
            return dict(self._judged)
        return {task: scores + [scale.lowest] * self._crashes[task] for task, scores in self._judged.items()}

    def figures(
        self,
        planned: int,
        *,
        originals: Mapping[str, str],
        pass_score: float | None = None,
    ) -> ScoreFigures:
        """For the summary of `planned` trials. `originals` maps each copy of a task to the first."""
        judged = self.judged
        scale = self.scale
        mean = self.mean_figures(planned, originals)
        passes = self._passes(pass_score, scale) if mean["mean_score"] is not None else []
        return {
            **mean,
            "mean_score_without_failures": fmean(judged) if judged else None,
            "solved_once": fmean(map(any, passes)) if passes else None,
            "score_range": [scale.lowest, scale.highest],
        }

    def mean_figures(
        self, planned: int, originals: Mapping[str, str], scale: Scale | None = None
    ) -> MeanFigures:
        scale = scale or self.scale
        missing = planned - sum(self.statuses[status] for status in SCORED)
        scores: dict[str, list[float]] = {}
        no_verdict = None
        try:
            self._refuse_too_few(missing, planned)
            scores = self.by_task(scale)
        except NoVerdict as reason:
            no_verdict = str(reason)
        mean = clustered_mean(with_copies_merged(scores, originals).values())
        interval = mean_interval(mean, scale)
        return {
            "mean_score": mean.value,
            "standard_error": mean.standard_error,
            "interval": list(interval) if interval else None,
            "missing": missing,
            "no_verdict": no_verdict,
        }

    def pass_at(
        self, ks: Sequence[int], tasks: int, pass_score: float | None, scale: Scale
    ) -> dict[str, float | None]:
        """A task with fewer than k scores is left out. None if that is over a tenth of the `tasks`."""
        passes = self._passes(pass_score, scale) if ks else []
        figures = {}
        for k in ks:
            chances = [pass_at(k, passed) for passed in passes if len(passed) >= k]
            is_known = chances and not are_too_many_missing(tasks - len(chances), tasks)
            figures[str(k)] = fmean(chances) if is_known else None
        return figures

    def _passes(self, pass_score: float | None, scale: Scale) -> list[list[bool]]:
        """For each scored task, which of its trials passed. Empty if it is not known what passes."""
        solved_at = scale.highest if pass_score is None else pass_score
        if solved_at is None:
            return []
        return [
            [score >= solved_at for score in scores] + [False] * self._crashes[task]
            for task, scores in self._judged.items()
        ]

    def _refuse_too_few(self, missing: int, planned: int) -> None:
        if not are_too_many_missing(missing, planned):
            return
        causes = [text.format(self.statuses[name]) for name, text in _CAUSES.items() if self.statuses[name]]
        unstarted = missing - sum(self.statuses[name] for name in _CAUSES)
        if unstarted:
            causes.append(f"{unstarted:,} were not started")
        raise NoVerdict(
            f"{missing:,} of {planned:,} trials have no score, over a tenth ({', '.join(causes)})"
        )


def common_scale(evaluations: Collection[Scores]) -> Scale:
    """Unless it is declared, only one evaluation's scores may show that it goes past 0 or 1."""
    declared = next((each.score_range for each in evaluations if each.score_range), None)
    return Scale.of(declared, [score for each in evaluations for score in each.judged])


def with_copies_merged(
    scores: Mapping[str, list[float]], originals: Mapping[str, str]
) -> dict[str, list[float]]:
    """Copies of one task are no more independent than its repeats."""
    merged: dict[str, list[float]] = defaultdict(list)
    for task, its_scores in scores.items():
        merged[originals.get(task, task)] += its_scores
    return dict(merged)
