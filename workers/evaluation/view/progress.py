"""The results so far of an evaluation that is running, or was stopped before it could sum them up."""

from collections.abc import Iterator, Sequence
from typing import Any

from dispatch import Board, CardView, NotFound, Result, Run
from dispatch.views import Block, Cell, Choice, Note, Table, ViewRequest
from workers.evaluation.display_names import setting_text
from workers.evaluation.reports import blocks, tables
from workers.evaluation.reports.blocks import Layout
from workers.evaluation.results.formats import ResultRow
from workers.evaluation.results.scoring import SCORED, Scores
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.summaries.summary import result_row
from workers.evaluation.tasks.identity import originals_of
from workers.evaluation.tasks.task_sets import task_key
from workers.evaluation.trials import read_judged

_PAGE = 1000


def progress_blocks(request: ViewRequest, evaluation: Evaluation, layout: Layout) -> Iterator[Block]:
    arms = {arm.arm or "": arm for arm in evaluation.arms}
    chosen = request.query.get("arm", "")
    shown = arms.get(chosen) or evaluation.arms[0]
    table: list[list[Cell]] = []
    shown_rows: list[ResultRow] = []
    for arm in arms.values():
        rows = [row for row in rows_so_far(request.board, arm) if _has_ended(row)]
        table.append([_label(arm), *_figures(arm, rows)])
        if arm is shown:
            shown_rows = rows
    state = evaluation.card.state
    situation = {"cancelled": "was cancelled", "failed": "has failed"}.get(state, "has not ended")
    yield Note(
        f"Partial results: this evaluation {situation}. The trials that have finished are no random sample,"
        " so their score may be far from the whole one.",
        "warning",
    )
    yield Table(
        "So far", ["Arm" if shown.arm else "Evaluation", "Finished", "Score so far (95%)", "Failed"], table
    )
    if len(arms) > 1:
        yield Choice("Arm", "arm", {name: _label(arm) for name, arm in arms.items()})
    yield from blocks.row_blocks(shown, shown_rows, len(shown_rows), layout, "Finished trials, lowest first")


def rows_so_far(board: Board, evaluation: Evaluation, key: str = "") -> Iterator[ResultRow]:
    """A row for each trial that has its cards, or only for the trial TASK/REPEAT."""
    design = evaluation.design
    below = f"{key}/" if key else ""
    own = {
        card.key: card for card in _results(evaluation.run, evaluation.card.stage, evaluation.stage, below)
    }
    source = design.acted_in
    acting = list(own.values())
    if source.run_id != evaluation.run.id:
        try:
            acting = list(_results(board.run(source.run_id), source.card, source.stage, below))
        except NotFound:
            return
    tasks = {task_key(task_id): task for task_id, task in evaluation.tasks().items()}
    for act in acting:
        task, repeat, part = act.key.split("/")
        if part == "act":
            parts = {name: own.get(f"{task}/{repeat}/{name}") for name in evaluation.judging_parts.values()}
            trial = read_judged(act, parts.get, design.score_range, design.other_judges)
            # In a rejudge, an answer whose judging card is still to be spawned.
            if trial.status == "unscored" and act.state == "completed" and not parts["judge"]:
                trial.status, trial.error = "pending", None
            yield result_row(tasks[task], int(repeat), trial, design, evaluation.stage)


def _results(run: Run, parent: str, stage: str, below: str) -> Iterator[Result]:
    """The trials' cards, with keys that start at the task."""
    after = 0
    prefix = f"{stage}/{below}"
    while page := run.cards(parent=parent, search=prefix, after=after, limit=_PAGE, whole=False):
        for card in page:
            if card.stage.startswith(prefix):
                yield _as_result(run, card, card.stage.removeprefix(f"{stage}/"))
        after = page[-1].cursor


def _as_result(run: Run, card: CardView, key: str) -> Result:
    # An agent's large output is mostly its transcript. Its answer is also the card's summary.
    is_needed = card.output_omitted and not key.endswith("/act")
    error: dict[str, Any] | None = (
        {"code": card.error.code, "message": card.error.message} if card.error else None
    )
    return Result(
        key=key,
        path=card.stage,
        role=card.role,
        state=card.state,
        attempt=card.attempt,
        summary=card.summary or "",
        output=run.card(card.stage).output if is_needed else card.output,
        artifacts=card.artifacts,
        error=error,
        cost_usd=card.cost_usd,
        source=card.source or "run",
    )


def _has_ended(row: ResultRow) -> bool:
    return row["status"] != "pending" and not (row["error"] or "").startswith("CANCELLED")


def _figures(arm: Evaluation, rows: Sequence[ResultRow]) -> list[Cell]:
    design = arm.design
    scores = Scores(design.score_range, rows)
    scored = sum(scores.statuses[status] for status in SCORED)
    figures = scores.mean_figures(scored, originals_of(list(arm.tasks().values()), design.question_fields))
    finished = f"{len(rows):,} of {design.task_count * design.repeats:,} trials"
    return [finished, tables.score_and_interval(figures), len(rows) - scores.statuses["ok"]]


def _label(arm: Evaluation) -> str:
    design = arm.design
    values = list(design.settings.values()) or [design.model, design.prompt, f"adapter {design.adapter}"]
    what = ", ".join(setting_text(value) for value in values if value is not None)
    return f"{arm.arm} ({what})" if arm.arm else what
