"""What a cancel stopped, and what it left."""

from sqlalchemy import Connection, func, or_, select

from dispatch.model.views.runs import CancelReport
from dispatch.store.records import starts_with
from dispatch.store.tables import cards

_NAMED_CARDS = 5


def report(connection: Connection, run_id: str, stage: str | None, cancelled_at: float) -> CancelReport:
    """Read this once the cancel has been made whole."""
    in_run = cards.c.run_id == run_id
    within = [in_run]
    if stage is not None:
        within.append(or_(cards.c.path == stage, starts_with(cards.c.path, f"{stage}/")))
    is_new = cards.c.finished_at >= cancelled_at
    is_cancelled = (cards.c.state == "cancelled") & is_new
    had_begun = is_cancelled & cards.c.started_at.is_not(None)
    counts = select(
        func.count().filter(had_begun),
        func.count().filter(is_cancelled, cards.c.started_at.is_(None)),
        func.count().filter(cards.c.state == "completed"),
        func.count().filter(cards.c.stop_at.is_not(None)),
    )
    stopped, not_started, kept, stopping = connection.execute(counts.where(*within)).one()
    # Parents only wait, so the cards that did the work are named first.
    first = select(cards.c.path).where(*within, had_begun).order_by(cards.c.children > 0, cards.c.id)
    blocked = select(func.count()).where(in_run, cards.c.state == "blocked", is_new)
    return CancelReport(
        stage=stage,
        stopped=stopped,
        first_stopped=list(connection.scalars(first.limit(_NAMED_CARDS))),
        not_started=not_started,
        blocked=connection.scalar(blocked) or 0,
        kept=kept,
        still_stopping=stopping,
    )
