"""An evaluation on the web board: its figures, its worst runs, and a comparison with another."""

import heapq
from collections.abc import Iterator, Sequence

from dispatch import DispatchError
from dispatch.views import Block, Cell, Choice, Facts, Link, Note, SideBySide, Table, Tone, ViewRequest
from workers.evaluation.design import RECORDS
from workers.evaluation.results import printing
from workers.evaluation.results.comparison import compare
from workers.evaluation.results.formats import ResultRow, TaskPair
from workers.evaluation.results.stored import Evaluation
from workers.pipelines.outputs import as_text

_ROWS_SHOWN = 100
_RUNS_OFFERED = 30
_CELL_CHARS = 160
_TONES: dict[str, Tone] = {
    "ok": "good",
    "error": "bad",
    "judge_error": "bad",
    "unscored": "warning",
    "synthesized": "warning",
    "better": "good",
    "worse": "bad",
}


def view(request: ViewRequest) -> Sequence[Block]:
    evaluation = Evaluation(request.run, request.card.stage)
    if not evaluation.has_results:
        return []
    summary = evaluation.summary
    return [
        Facts("Evaluation", printing.summary_facts(summary)),
        *(Note(remark, "warning") for remark in printing.remarks(summary)),
        *_choice_and_comparison(request, evaluation),
        _lowest_runs(evaluation),
    ]


def _lowest_runs(evaluation: Evaluation) -> Table:
    rows = heapq.nsmallest(
        _ROWS_SHOWN, evaluation.rows(), key=lambda row: (row["status"] == "ok", row["judge"]["score"] or 0)
    )
    cells: list[list[Cell]] = [
        [
            _link(evaluation, row, str(row["id"])),
            row["repeat"],
            Note(row["status"], _TONES.get(row["status"], "plain")),
            row["judge"]["score"],
            _cut(as_text(row["output"])),
            _cut(row["error"] or row["judge"]["feedback"]),
        ]
        for row in rows
    ]
    shows_all = evaluation.summary["runs"] <= _ROWS_SHOWN
    title = "Runs, lowest first" if shows_all else f"The {_ROWS_SHOWN} lowest runs"
    return Table(title, ["Task", "Repeat", "Status", "Score", "Output", "Feedback"], cells)


def _choice_and_comparison(request: ViewRequest, evaluation: Evaluation) -> Iterator[Block]:
    run = request.run
    siblings = {
        f"{run.id}:{card.stage}": f"{card.stage} (this run)"
        for card in run.poll().cards
        if card.worker == "eval" and card.stage != evaluation.stage
    }
    others = _other_runs(request, most=_RUNS_OFFERED - len(siblings))
    # The first option is the default: another evaluation of this run, if there is one.
    nothing = {"": "nothing"}
    options = siblings | others | nothing if siblings else nothing | others
    if siblings or others:
        yield Choice("Compare with", "against", options)
    if chosen := request.query.get("against", next(iter(options))):
        yield from _comparison(request, chosen, evaluation)


def _other_runs(request: ViewRequest, most: int) -> dict[str, str]:
    """The labels of recent runs that have an evaluation, by their ids."""
    labels: dict[str, str] = {}
    for other in request.board.runs(limit=200):
        if len(labels) >= most:
            break
        if other.run_id != request.run.id and any(request.board.run(other.run_id).records(RECORDS)):
            labels[other.run_id] = f"{other.run_id} ({other.workflow_id})"
    return labels


def _comparison(request: ViewRequest, chosen: str, evaluation: Evaluation) -> Iterator[Block]:
    try:
        baseline = Evaluation.find(request.board, chosen)
        compared = compare(baseline, evaluation)
    except DispatchError as error:
        yield Note(str(error), "warning")
        return
    yield Note(printing.verdict_sentence(compared), _TONES.get(compared["verdict"], "plain"))
    yield from (Note(warning, "warning") for warning in compared["warnings"])
    columns = {f"A: {baseline.name}": compared["a"], "B: this evaluation": compared["b"]}
    yield SideBySide(
        "Compared", {name: [Facts("", printing.side_facts(side))] for name, side in columns.items()}
    )
    if compared["flipped"]:
        yield _flipped(baseline, evaluation, compared["flipped"])


def _flipped(a: Evaluation, b: Evaluation, flipped: list[TaskPair]) -> Table:
    shown = flipped[:_ROWS_SHOWN]
    task_ids = {task["id"] for task in shown}
    answers_of_a, answers_of_b = _first_answers(a, task_ids), _first_answers(b, task_ids)
    rows: list[list[Cell]] = [
        [
            task["id"],
            round(task["a"], 3),
            Note(f"{task['b']:.3g}", "good" if task["b"] > task["a"] else "bad"),
            answers_of_a[task["id"]],
            answers_of_b[task["id"]],
        ]
        for task in shown
    ]
    return Table(
        f"Tasks that flipped: {len(flipped):,}",
        ["Task", "A", "B", "A's first answer", "B's first answer"],
        rows,
    )


def _first_answers(evaluation: Evaluation, task_ids: set[str]) -> dict[str, Link]:
    answers = {}
    for row in evaluation.rows():
        task_id = str(row["id"])
        if task_id in task_ids and task_id not in answers:
            text = _cut(as_text(row["output"])) or f"({row['status']})"
            answers[task_id] = _link(evaluation, row, text)
    return answers


def _link(evaluation: Evaluation, row: ResultRow, text: str) -> Link:
    return Link(text, evaluation.acting_card(row), evaluation.design.acted_in.run_id)


def _cut(text: str) -> str:
    return text if len(text) <= _CELL_CHARS else f"{text[:_CELL_CHARS]}..."
