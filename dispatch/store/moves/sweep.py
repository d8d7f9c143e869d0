"""What the passing of time does to cards. Any node sweeps, and a sweep calls no worker."""

from typing import NamedTuple

from sqlalchemy import Connection, and_, bindparam, exists, literal_column, or_, select, text, union_all

from dispatch.store.moves import endings, lifecycle
from dispatch.store.row_queries import SELECT_CARDS
from dispatch.store.sql.statements import CompiledStatement
from dispatch.store.tables import bulk_moves, cards, lines, pauses, runs
from dispatch.store.transaction import Transaction

_BATCH = 1000
_NOW = bindparam("now", type_=cards.c.due_at.type)
# The cards of a run that is being imported or pruned, or that has moved away, are left alone.
_HAS_RUN = exists().where(runs.c.id == cards.c.run_id, runs.c.status != literal_column("'moved'"))
# A new attempt waits until the last one's call has ended and its outside work is stopped.
_DUE = and_(cards.c.due_at <= _NOW, cards.c.lease.is_(None), cards.c.stop_at.is_(None), _HAS_RUN)
_ANY_DUE = CompiledStatement(select(exists().where(_DUE)))
# A cancel takes running cards at once. Any other may be one that it has yet to reach, so its deadline waits.
_IS_CANCELLING = exists().where(bulk_moves.c.run_id == cards.c.run_id, bulk_moves.c.is_urgent)
_OVERDUE = and_(cards.c.deadline_at <= _NOW, or_(cards.c.state == "running", ~_IS_CANCELLING))
_EXPIRED = cards.c.lease_until <= _NOW
_RUNS_TO_SWEEP = CompiledStatement(
    union_all(
        *(
            select(select(cards.c.run_id).where(is_past, _HAS_RUN).order_by(timer).limit(_BATCH).subquery())
            for timer, is_past in ((cards.c.deadline_at, _OVERDUE), (cards.c.lease_until, _EXPIRED))
        )
    )
)
# Adding nothing to the run's id makes the database use the timer's index, and not read the whole run.
_OF_RUN = SELECT_CARDS.where(cards.c.run_id.concat("") == bindparam("run_id"), _HAS_RUN).limit(_BATCH)
_FIND_OVERDUE = _OF_RUN.where(_OVERDUE)
# A renewal takes no lock on the run, so these rows are locked.
_FIND_EXPIRED = _OF_RUN.where(_EXPIRED).with_for_update()
_LOCK_DUE = SELECT_CARDS.where(_DUE).order_by(cards.c.due_at).limit(_BATCH).with_for_update(skip_locked=True)
_UNPAUSED = lines.c.queue.not_in(select(pauses.c.queue))
_QUEUES = select(lines.c.queue)
# A supervisor asks five times a second, and building these takes longer than running them.
_QUEUES_WITH_WORK = (
    _QUEUES.where(text("active"), or_(_UNPAUSED, lines.c.to_poll + lines.c.running + lines.c.to_stop > 0)),
    *(
        _QUEUES.where(lines.c.id.in_(select(cards.c.line_id).where(timer.is_not(None), _HAS_RUN)))
        for timer in (cards.c.due_at, cards.c.deadline_at, cards.c.lease_until)
    ),
    _QUEUES.where(lines.c.run_id.in_(select(bulk_moves.c.run_id))),
)


class ToSweep(NamedTuple):
    # Those with a card that is past its deadline or its lease.
    run_ids: set[str]
    has_due_cards: bool


def find(transaction: Transaction) -> ToSweep:
    run_ids = _RUNS_TO_SWEEP.ask(transaction.connection, now=transaction.now)
    ((any_due,),) = _ANY_DUE.rows(transaction.connection, now=transaction.now)
    return ToSweep({run_id for (run_id,) in run_ids()}, bool(any_due))


def end_overdue_and_lost(transaction: Transaction, run_id: str) -> None:
    """These cards may be another node's, so the transaction must have the run to itself."""
    for card in transaction.find(_FIND_OVERDUE, now=transaction.now, run_id=run_id):
        # An overdue parent earlier in this batch may have cancelled it.
        if card.deadline_at is not None:
            message = f"it did not finish within its deadline of {card.deadline_seconds:g} s"
            lifecycle.fail(
                transaction, card, {"code": "DEADLINE_EXCEEDED", "message": message}, retryable=True
            )
    for card in transaction.find(_FIND_EXPIRED, now=transaction.now, run_id=run_id):
        endings.give_back(transaction, card, "lost")


def wake_due(transaction: Transaction) -> None:
    """Make ready the cards, of any run, whose next poll or attempt is due."""
    due = _LOCK_DUE.where(transaction.can_share(cards.c.run_id))
    for row in transaction.connection.execute(due, {"now": transaction.now}).all():
        card = transaction.adopt_locked(row)
        if card.step == "begin":
            lifecycle.make_ready(transaction, card)
        else:
            lifecycle.wake(transaction, card, "poll_due")


def queues_with_work(connection: Connection) -> set[str]:
    """Queues on which something is ready, running, timed, awaiting a stop, or part of a move that is not done."""
    return {queue for query in _QUEUES_WITH_WORK for queue in connection.scalars(query)}
