"""What became of a question to a person.

A question's id is that of the event with which its card began to wait. So a card that asks again asks another question.
"""

from typing import Any

from sqlalchemy import Connection, select

from dispatch.model.views.cards import Answer
from dispatch.model.wording.money import format_budget
from dispatch.store.rows import AnyRow
from dispatch.store.tables import events

_ENDS_A_WAIT = ("signalled", "cancelled", "failed", "ready", "retried", "todo", "waiting")


def answer_to(connection: Connection, card: AnyRow, question_id: int) -> Answer | None:
    """None while the question is open."""
    later = select(events).where(events.c.card_id == card.id, events.c.id > question_id)
    event = connection.execute(
        later.where(events.c.kind.in_(_ENDS_A_WAIT)).order_by(events.c.id).limit(1)
    ).first()
    if event is None:
        return None
    if event.kind == "signalled":
        return Answer.of_signal(event.detail)
    if event.kind == "cancelled":
        return Answer(move="cancel", by=None, text=f"Withdrawn: {event.detail['message']}")
    if event.kind == "ready" and (budget := _budget_set(connection, card.run_id, question_id)):
        by_whom = f" by {budget['by']}" if "by" in budget else ""
        text = f"Budget set to {format_budget(budget['usd'])}{by_whom}"
        return Answer(move="budget", by=budget.get("by"), text=text)
    return Answer(move=None, by=None, text="Withdrawn: the card has moved on without an answer")


def latest_answer(connection: Connection, card: AnyRow) -> Answer | None:
    """The last one that a person gave in the card's present attempt."""
    signals = select(events.c.detail).where(
        events.c.card_id == card.id, events.c.kind == "signalled", events.c.attempt == card.attempt
    )
    detail = connection.scalar(signals.order_by(events.c.id.desc()).limit(1))
    return Answer.of_signal(detail) if detail else None


def _budget_set(connection: Connection, run_id: str, after: int) -> dict[str, Any] | None:
    later = select(events.c.detail).where(
        events.c.run_id == run_id, events.c.id > after, events.c.kind == "budget_set"
    )
    detail: dict[str, Any] | None = connection.scalar(later.order_by(events.c.id).limit(1))
    return detail
