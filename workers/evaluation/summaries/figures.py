"""The figures of a summary that follow from its rows: scores by judge and by group, tokens and latency."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import quantiles

from workers.evaluation.design import Design
from workers.evaluation.results.formats import GroupFigures, Latency, MeanFigures, ResultRow, RowFigures
from workers.evaluation.results.scoring import SCORED, Scores
from workers.evaluation.tasks.groups import group_of
from workers.evaluation.tasks.identity import originals_of
from workers.evaluation.tasks.task_sets import Task


class RowTotals:
    """Adds up rows one at a time, so that they need not all be in memory. Each of `tasks` should have its rows."""

    def __init__(self, design: Design, tasks: Sequence[Task]) -> None:
        self.scores = Scores(design.score_range)
        self.originals = originals_of(tasks, design.question_fields)
        self._design = design
        self._tasks = len(tasks)
        self._planned = len(tasks) * design.repeats
        self._of_other_judges = {name: Scores(scale) for name, scale in design.other_judges.items()}
        field = design.group_by
        self._groups = {str(task["id"]): group_of(task, field) for task in tasks} if field else {}
        self._of_groups: dict[str, Scores] = defaultdict(lambda: Scores(design.score_range))
        self._tokens: int | None = None
        self._seconds = array("d")

    def add(self, row: ResultRow) -> None:
        task = str(row["id"])
        self.scores.add(row)
        for name, scores in self._of_other_judges.items():
            verdict = row["judges"][name]
            scores.add_score(task, verdict["status"], verdict["score"])
        if self._groups:
            self._of_groups[self._groups[task]].add(row)
        if isinstance(row["tokens"], int):
            self._tokens = (self._tokens or 0) + row["tokens"]
        # How long an outage took says nothing about the agent.
        if isinstance(row["wall_s"], int | float) and row["status"] in (*SCORED, "judge_error"):
            self._seconds.append(row["wall_s"])

    def figures(self) -> RowFigures:
        design = self._design
        figures = self.scores.figures(self._planned, originals=self.originals, pass_score=design.pass_score)
        judges: dict[str, MeanFigures] = {
            name: scores.mean_figures(self._planned, self.originals)
            for name, scores in {design.judge_name: self.scores, **self._of_other_judges}.items()
        }
        return {
            **figures,
            "pass_at": self.scores.pass_at(design.pass_at, self._tasks, design.pass_score, self.scores.scale),
            "group_by": design.group_by,
            "groups": self._group_figures(),
            "judges": judges,
            "tokens": self._tokens,
            "latency_s": _latency(self._seconds),
        }

    def _group_figures(self) -> dict[str, GroupFigures]:
        design = self._design
        # A group alone may not show that the scores go past 1.
        scale = self.scores.scale
        groups: dict[str, GroupFigures] = {}
        for value, tasks in sorted(Counter(self._groups.values()).items()):
            scores = self._of_groups[value]
            groups[value] = {
                "tasks": tasks,
                **scores.mean_figures(tasks * design.repeats, self.originals, scale),
                "pass_at": scores.pass_at(design.pass_at, tasks, design.pass_score, scale),
            }
        return groups


def _latency(seconds: Sequence[float]) -> Latency | None:
    if not seconds:
        return None
    if len(seconds) == 1:
        return Latency(median=seconds[0], p95=seconds[0])
    twentieths = quantiles(seconds, n=20, method="inclusive")
    return Latency(median=round(twentieths[9], 6), p95=round(twentieths[18], 6))
