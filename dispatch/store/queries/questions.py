"""What a run asks of people, for `dispatch inbox` and for webhooks."""

import shlex
from typing import Any

from sqlalchemy import Connection

from dispatch.model.views.cards import Question
from dispatch.model.views.runs import RunQuestions
from dispatch.model.workflow.spec import approvers_of, synthesized_origin
from dispatch.store.queries import card_queries, forecasts, run_queries, statistics
from dispatch.store.rows import AnyRow

_PLAIN_QUESTIONS = {
    "approval": "Approve?",
    "evidence": "Hand in the evidence.",
    "budget": "Raise the budget?",
}


def of_run(connection: Connection, run_id: str, limit: int) -> RunQuestions:
    ids = statistics.cards_awaiting_people(connection, run_id, limit)
    summary = run_queries.run_summary(connection, run_id)
    summary.forecast = forecasts.of_run(connection, summary)
    return RunQuestions(
        **dict(summary),
        questions=[_question(row) for row in card_queries.cards_with_ids(connection, ids)],
        question_count=statistics.people_awaited(connection, run_id),
    )


def answer_command(row: AnyRow) -> str:
    """For a card that waits for a person."""
    if row.waiting_for == "approval":
        words = ["approve", row.run_id, row.path]
        if is_choice(row):
            words += ["--choice", "N", "--subject", row.wait["subject"]]
        if approvers_of(row.spec):
            words += ["--token-file", "FILE"]
    elif row.waiting_for == "evidence":
        words = ["complete", row.run_id, row.path, "--evidence", "FILE"]
    elif (row.wait or {}).get("cost_unknown"):
        words = ["retry", row.run_id, "--refresh"]
    else:
        words = ["retry", row.run_id, "--budget-usd", "N"]
    return shlex.join(["dispatch", *words])


def is_choice(row: AnyRow) -> bool:
    """Whether it is a gate that waits for a person to choose."""
    return row.waiting_for == "approval" and "choose" in row.spec.get("stage", {})


def details_of(row: AnyRow) -> Any:
    """What a waiting card asks about, without the choices that a gate stores beside that."""
    if row.state != "waiting" or not row.wait:
        return None
    details = row.wait.get("details")
    return (details["details"] or None) if is_choice(row) else details


def later_try(row: AnyRow) -> str | None:
    """The card that a gate asks about after sending a stage back. That stage's own row still shows the first try."""
    if "revise" not in row.spec.get("stage", {}):
        return None
    details = details_of(row) or {}
    return str(details["of"]) if details.get("try", 1) > 1 else None


def after_synthesized(origin: str, text: str) -> str:
    return f"[after the synthesized result of {origin}] {text}"


def _question(row: AnyRow) -> Question:
    message = (row.wait or {}).get("message")
    plain = "Which one?" if is_choice(row) else _PLAIN_QUESTIONS[row.waiting_for]
    text = message or row.spec.get("instruction") or plain
    origin = synthesized_origin(row.spec)
    if origin and row.waiting_for != "budget":
        text = after_synthesized(origin, text)
    return Question(stage=row.path, waiting_for=row.waiting_for, question=text, command=answer_command(row))
