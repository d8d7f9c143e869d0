"""One trial: its task, its transcript, its score and each judge's whole reason."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dispatch import Board, NotFound, Run, format_usd
from dispatch.views import Block, Cell, Facts, Link, Note, Text, Transcript
from workers.evaluation.reports import blocks
from workers.evaluation.results.formats import ResultRow, RowVerdict
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.trials import trial_key
from workers.evaluation.view.progress import rows_so_far
from workers.pipelines.outputs import as_run_record, as_text


def trial_page(board: Board, evaluation: Evaluation, path: str) -> Iterator[Block]:
    """`path` is that of any of the trial's cards."""
    arm = next((arm for arm in evaluation.arms if path.startswith(f"{arm.stage}/")), None)
    key = path.removeprefix(f"{arm.stage}/").rpartition("/")[0] if arm else ""
    row = _row_of(board, arm, key) if arm and key else None
    if not (arm and row):
        yield Note(f"This evaluation has no trial with the card {path}.", "warning")
        return
    run = as_run_record(arm.acting_output(board, row))
    yield Facts(f"Task {row['id']}, repeat {row['repeat']}", _facts(arm, row) | _links(board, arm, row))
    yield from _reasons(row)
    yield Text("Task", _fields_text(arm.tasks()[str(row["id"])]))
    # While the evaluation runs, a row may have only the start of a long answer.
    answer = row["output"] if run["output"] is None else run["output"]
    if answer is not None:
        yield Text("Answer", as_text(answer))
    if _is_transcript(run["messages"]):
        yield Transcript("Transcript", run["messages"] or [])
    elif row["log"]:
        yield Note("The agent gave no messages. Its acting card has its log.")


def _row_of(board: Board, arm: Evaluation, key: str) -> ResultRow | None:
    rows = arm.rows() if arm.has_results else rows_so_far(board, arm, key)
    return next((row for row in rows if trial_key(row["id"], row["repeat"]) == key), None)


def _facts(arm: Evaluation, row: ResultRow) -> dict[str, Cell]:
    facts: dict[str, Cell] = {
        "Score": row["judge"]["score"],
        "Status": Note(row["status"], blocks.TONES.get(row["status"], "plain")),
    }
    details = {
        "Arm": arm.arm,
        "Model": arm.design.model,
        "Prompt": arm.design.prompt,
        "Stopped by": row.get("stopped_by"),
        "Cost": None if row["cost_usd"] is None else format_usd(row["cost_usd"]),
        "Seconds": row["wall_s"],
        "Tokens": row["tokens"],
    }
    return facts | {label: value for label, value in details.items() if value is not None}


def _links(board: Board, arm: Evaluation, row: ResultRow) -> dict[str, Cell]:
    links: dict[str, Cell] = {}
    acting_run = arm.design.acted_in.run_id
    # A rejudge outlasts the run whose answers it judged, and has no judging card for a crash.
    with suppress(NotFound):
        links["Agent"] = _card_link(board.run(acting_run), arm.acting_card(row))
    for name, part in arm.judging_parts.items():
        with suppress(NotFound):
            path = f"{arm.stage}/{trial_key(row['id'], row['repeat'])}/{part}"
            links["Judge" if part == "judge" else f"Judge {name}"] = _card_link(arm.run, path)
    links["Evaluation"] = Link("all results", arm.card.stage, query={"arm": arm.arm or ""}, view_only=True)
    return links


def _card_link(run: Run, path: str) -> Link:
    return Link("its card", run.card(path, whole=False).stage, run.id)


def _reasons(row: ResultRow) -> Iterator[Block]:
    if row["error"]:
        yield Text("What went wrong", "\n\n".join(filter(None, [row["error"], row["traceback"]])))
    if verdicts := row.get("judges"):
        for name, verdict in verdicts.items():
            if verdict["status"] not in ("error", "pending"):
                score = verdict["status"] if verdict["score"] is None else f"{verdict['score']:g}"
                yield Text(f"Judge {name}: {score}", _verdict_text(verdict))
    elif row["status"] == "ok":
        yield Text("The judge's reason", _verdict_text(row["judge"]))


def _verdict_text(verdict: RowVerdict) -> str:
    parts = [verdict["feedback"], _fields_text(verdict["extra"])]
    return "\n\n".join(filter(None, parts)) or "It gave no reason."


def _fields_text(fields: dict[str, Any]) -> str:
    return "\n".join(f"{name}: {as_text(value)}" for name, value in fields.items())


def _is_transcript(messages: object) -> bool:
    return isinstance(messages, list) and bool(messages) and all(isinstance(each, dict) for each in messages)
