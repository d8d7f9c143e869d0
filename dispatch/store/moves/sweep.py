"""What the passing of time does to cards. Any node sweeps, and a sweep calls no worker."""

from sqlalchemy import Connection, and_, bindparam, exists, or_, select, text

from dispatch.store.moves import endings, lifecycle
from dispatch.store.tables import cards, lines, pauses
from dispatch.store.transaction import SELECT_CARDS, Transaction

_BATCH = 1000
_NOW = bindparam("now", type_=cards.c.due_at.type)
_OVERDUE = cards.c.deadline_at <= _NOW
_EXPIRED = cards.c.lease_until <= _NOW
# A new attempt waits until the last one's call has ended and its outside work is stopped.
_DUE = and_(cards.c.due_at <= _NOW, cards.c.lease.is_(None), cards.c.stop_at.is_(None))
_ANYTHING_TO_SWEEP = select(or_(*(exists().where(each) for each in (_OVERDUE, _EXPIRED, _DUE))))
_FIND_OVERDUE = SELECT_CARDS.where(_OVERDUE).limit(_BATCH)
_FIND_EXPIRED = SELECT_CARDS.where(_EXPIRED).limit(_BATCH)
_FIND_DUE = SELECT_CARDS.where(_DUE).limit(_BATCH)


def is_needed(connection: Connection, now: float) -> bool:
    return bool(connection.scalar(_ANYTHING_TO_SWEEP, {"now": now}))


def sweep(transaction: Transaction) -> None:
    for card in transaction.find(_FIND_OVERDUE, now=transaction.now):
        # An overdue parent earlier in this batch may have cancelled it.
        if card.deadline_at is not None:
            message = f"it did not finish within its deadline of {card.deadline_seconds:g} s"
            lifecycle.fail(
                transaction, card, {"code": "DEADLINE_EXCEEDED", "message": message}, retryable=True
            )
    for card in transaction.find(_FIND_EXPIRED, now=transaction.now):
        endings.give_back(transaction, card, "lost")
    for card in transaction.find(_FIND_DUE, now=transaction.now):
        if card.step == "begin":
            lifecycle.make_ready(transaction, card)
        else:
            lifecycle.wake(transaction, card, "poll_due")


def queues_with_work(connection: Connection) -> set[str]:
    """Queues on which something is ready, running, timed or awaiting a stop."""
    unpaused = lines.c.queue.not_in(select(pauses.c.queue))
    moving = or_(unpaused, lines.c.to_poll + lines.c.running + lines.c.to_stop > 0)
    queues = set(connection.scalars(select(lines.c.queue).where(text("active"), moving)))
    for timer in (cards.c.due_at, cards.c.deadline_at, cards.c.lease_until):
        timed = lines.c.id.in_(select(cards.c.line_id).where(timer.is_not(None)))
        queues |= set(connection.scalars(select(lines.c.queue).where(timed)))
    return queues
