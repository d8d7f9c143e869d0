"""An evaluation on the web board: its figures, its worst runs, and a comparison with another."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Any

from dispatch import DispatchError
from dispatch.views import Block, Cell, Choice, Facts, Link, Note, SideBySide, Table, Tone, ViewRequest
from workers.evaluation.results import printing
from workers.evaluation.results.comparison import compare, verdict_sentence
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.schedules import RECORDS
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
        *_comparison(request, evaluation),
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
    title = (
        "Runs, lowest first"
        if evaluation.summary["runs"] <= _ROWS_SHOWN
        else f"The {_ROWS_SHOWN} lowest runs"
    )
    return Table(title, ["Task", "Repeat", "Status", "Score", "Output", "Feedback"], cells)


def _comparison(request: ViewRequest, evaluation: Evaluation) -> Iterator[Block]:
    run = request.run
    siblings = [
        card.stage for card in run.poll().cards if card.worker == "eval" and card.stage != evaluation.stage
    ]
    options = {f"{run.id}:{stage}": f"{stage} (this run)" for stage in siblings}
    chosen = request.query.get("against", next(iter(options), ""))
    for other in request.board.runs(limit=200):
        if other.run_id != run.id and len(options) < _RUNS_OFFERED and _has_evaluation(request, other.run_id):
            options[other.run_id] = f"{other.run_id} ({other.workflow_id})"
    if options:
        yield Choice(
            "Compare with", "against", options | {"": "nothing"} if siblings else {"": "nothing"} | options
        )
    if not chosen:
        return
    try:
        baseline = Evaluation.find(request.board, chosen)
        compared = compare(baseline, evaluation)
    except DispatchError as error:
        yield Note(str(error), "warning")
        return
    yield Note(verdict_sentence(compared), _TONES.get(compared["verdict"], "plain"))
    yield from (Note(warning, "warning") for warning in compared["warnings"])
    columns = {f"A: {baseline.name}": compared["a"], "B: this evaluation": compared["b"]}
    yield SideBySide(
        "Compared", {name: [Facts("", printing.side_facts(side))] for name, side in columns.items()}
    )
    if compared["flipped"]:
        yield _flipped(baseline, evaluation, compared["flipped"])


def _has_evaluation(request: ViewRequest, run_id: str) -> bool:
    return any(request.board.run(run_id).records(RECORDS))


def _flipped(a: Evaluation, b: Evaluation, flipped: list[dict[str, Any]]) -> Table:
    shown = {task["id"]: task for task in flipped[:_ROWS_SHOWN]}
    answers: dict[tuple[str, str], Link] = {}
    for side, evaluation in (("a", a), ("b", b)):
        for row in evaluation.rows():
            if (task := str(row["id"])) in shown and (side, task) not in answers:
                answers[side, task] = _link(
                    evaluation, row, _cut(as_text(row["output"])) or f"({row['status']})"
                )
    rows: list[list[Cell]] = [
        [
            name,
            round(task["a"], 3),
            Note(f"{task['b']:.3g}", "good" if task["b"] > task["a"] else "bad"),
            answers["a", name],
            answers["b", name],
        ]
        for name, task in shown.items()
    ]
    return Table(
        f"Tasks that flipped: {len(flipped):,}",
        ["Task", "A", "B", "A's first answer", "B's first answer"],
        rows,
    )


def _link(evaluation: Evaluation, row: dict[str, Any], text: str) -> Link:
    return Link(text, evaluation.acting_card(row), evaluation.design.acted_in.run_id)


def _cut(text: str) -> str:
    return text if len(text) <= _CELL_CHARS else f"{text[:_CELL_CHARS]}..."
