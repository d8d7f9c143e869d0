"""The evaluations that "Compare with" offers."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from dispatch import BadInput, Board, Run
from workers.evaluation.design import RECORDS
from workers.evaluation.display_names import setting_text
from workers.evaluation.reports import tables
from workers.evaluation.results.comparison import shared_tasks
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.identity import field_digests

_RUNS_SEARCHED = 200
# From other runs.
_MOST_OFFERED = 40


def comparable_with(board: Board, evaluation: Evaluation) -> dict[str, str]:
    """Labels by name, with "" for none. The first is the default: the likeliest of its own run, if there is one."""
    nothing = {"": "nothing"}
    if evaluation.summary["no_verdict"]:
        return nothing
    comparable = _Comparable(evaluation)
    siblings = sorted(
        filter(comparable.accepts, _evaluations_of(evaluation.run)),
        # The same arm of the baseline comes first, and then the best.
        key=lambda other: (other.arm != evaluation.arm, -(other.summary["mean_score"] or 0)),
    )
    runs = (
        board.run(each.run_id)
        for each in board.runs(limit=_RUNS_SEARCHED)
        if each.run_id != evaluation.run.id
    )
    earlier = (other for run in runs for other in _evaluations_of(run) if comparable.accepts(other))
    of_this_run = {other.name: _label(other, other.stage) for other in siblings}
    of_other_runs = {other.name: _label(other, other.name) for other in islice(earlier, _MOST_OFFERED)}
    return of_this_run | nothing | of_other_runs


class _Comparable:
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        # By the reference of a list of tasks, as most evaluations share theirs with others.
        self._can_be_paired = {evaluation.design.tasks: True}

    def accepts(self, other: Evaluation) -> bool:
        if other.name == self._evaluation.name or other.summary["no_verdict"]:
            return False
        # An earlier release did not record the judge. `compare` then looks for signs, and warns.
        judges = {each.summary["judge_digest"] for each in (other, self._evaluation)}
        if len(judges - {None}) > 1 or other.design.acted_in == self._evaluation.design.acted_in:
            return False
        if other.design.tasks not in self._can_be_paired:
            self._can_be_paired[other.design.tasks] = self._shares_tasks(other)
        return self._can_be_paired[other.design.tasks]

    def _shares_tasks(self, other: Evaluation) -> bool:
        fields = {task_id: field_digests(task) for task_id, task in other.tasks().items()}
        try:
            shared_tasks(other.name, fields, self._evaluation.name, self._evaluation.sheet.fields)
        except BadInput:
            return False
        return True


def _evaluations_of(run: Run) -> Iterator[Evaluation]:
    """Those with results, and a matrix as its arms."""
    if not any(run.records(RECORDS)):
        return
    for card in run.cards(parent="", whole=False):
        if card.worker == "eval" and (evaluation := Evaluation(run, card.stage)).has_results:
            yield from evaluation.arms


def _label(evaluation: Evaluation, name: str) -> str:
    summary = evaluation.summary
    named = [
        setting_text(value)
        if key in ("model", "prompt")
        else f"{key.rpartition('.')[2]} {setting_text(value)}"
        for key, value in tables.what_ran(summary).items()
    ]
    what = ", ".join(named) or "no adapter"
    when = datetime.fromtimestamp(evaluation.card.finished_at or 0, UTC)
    return f"{summary['mean_score']:.3f} · {what} · {when:%Y-%m-%d %H:%M} UTC · {name}"
