"""Reads events and logs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sqlalchemy import (
    Connection,
    select,
)

from dispatch.model.views.cards import Event, LogChunk
from dispatch.store.rows import AnyRow
from dispatch.store.tables import cards, events, logs

if TYPE_CHECKING:
    pass

# A card that waits long on an outside system has thousands of these events.
POLL_EVENTS = ("poll_due", "polled", "still_waiting", "condition_due")
_EVENTS = select(events, cards.c.path).outerjoin(cards, cards.c.id == events.c.card_id)


def event_page(connection: Connection, run_id: str, card: int | None, after: int, limit: int) -> list[Event]:
    """The events of one card or, if it is None, of the whole run."""
    is_wanted = events.c.run_id == run_id if card is None else events.c.card_id == card
    page = _EVENTS.where(is_wanted, events.c.id > after).order_by(events.c.id).limit(limit)
    return [_event(row) for row in connection.execute(page)]


def latest_events(connection: Connection, card: int, limit: int) -> list[Event]:
    """A card's last events, oldest first, without its routine polls."""
    history = _EVENTS.where(events.c.card_id == card, events.c.kind.not_in(POLL_EVENTS))
    newest_first = connection.execute(history.order_by(events.c.id.desc()).limit(limit)).all()
    return [_event(row) for row in reversed(newest_first)]


def events_of_kinds(connection: Connection, card_ids: Sequence[int], kinds: Sequence[str]) -> list[Event]:
    chosen = _EVENTS.where(events.c.card_id.in_(card_ids), events.c.kind.in_(kinds))
    return [_event(row) for row in connection.execute(chosen.order_by(events.c.id))]


def log_page(connection: Connection, run_id: str, card: int | None, after: int, limit: int) -> list[LogChunk]:
    page = select(logs, cards.c.path).join(cards, cards.c.id == logs.c.card_id).where(logs.c.id > after)
    page = page.where(logs.c.run_id == run_id if card is None else logs.c.card_id == card)
    return [
        LogChunk(id=row.id, stage=row.path, attempt=row.attempt, text=row.text)
        for row in connection.execute(page.order_by(logs.c.id).limit(limit))
    ]


def _event(row: AnyRow) -> Event:
    return Event(
        id=row.id,
        run_id=row.run_id,
        stage=row.path,
        at=row.at,
        kind=row.kind,
        attempt=row.attempt,
        node=row.node,
        detail=row.detail or {},
    )
