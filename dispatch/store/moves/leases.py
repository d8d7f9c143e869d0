"""What a node may write while it holds a lease. Every write here names the lease."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, and_, bindparam, select, update

from dispatch.model.errors import Interrupted
from dispatch.store.moves import costs
from dispatch.store.row_queries import CARD_LOCK_ORDER
from dispatch.store.rows import CardRow, Lease
from dispatch.store.sql.round_trips import Answer
from dispatch.store.sql.statements import CompiledStatement, among_parameter, any_of
from dispatch.store.tables import cards
from dispatch.store.transaction import Transaction

_IS_CHOSEN = among_parameter(cards.c.id, "ids")
_IS_HELD = and_(among_parameter(cards.c.lease, "tokens"), cards.c.lease_until > bindparam("now"))


def _renewal(*, skip_locked: bool) -> CompiledStatement:
    rows = (
        select(cards.c.id)
        .where(_IS_CHOSEN)
        .order_by(*CARD_LOCK_ORDER)
        .with_for_update(skip_locked=skip_locked)
    )
    extend = update(cards).where(any_of(cards.c.id, rows.correlate(None)), _IS_HELD)
    return CompiledStatement(extend.values(lease_until=bindparam("until")))


_RENEW = {may_wait: _renewal(skip_locked=not may_wait) for may_wait in (False, True)}
_EXTENDED = CompiledStatement(
    select(cards.c.lease, cards.c.lease_until >= bindparam("until")).where(_IS_CHOSEN, _IS_HELD)
)
_RUNNING = CompiledStatement(select(cards.c.lease).where(_IS_CHOSEN, cards.c.state == "running"))


def is_held(transaction: Transaction, card: CardRow | None, lease: Lease) -> bool:
    # A stalled node can wake after its card went to another. The card is then running
    # again, and only the token tells the two apart.
    return card is not None and card.lease == lease.token and (card.lease_until or 0) > transaction.now


def held_card(transaction: Transaction, lease: Lease) -> CardRow:
    """The card, even if it has been cancelled: what it has spent or started outside must still be recorded."""
    card = transaction.leased_cards([lease]).get(lease.card_id)
    if card is None or not is_held(transaction, card, lease):
        raise Interrupted("the lease was lost")
    return card


def running_card(transaction: Transaction, lease: Lease) -> CardRow:
    card = held_card(transaction, lease)
    if card.state != "running":
        raise Interrupted(f"the card is {card.state}")
    return card


def renew(
    transaction: Transaction, leases: Collection[Lease], seconds: float, *, may_wait: bool = False
) -> Answer:
    """Extend the leases that have not run out. The answer has each one's token, and whether it was extended.

    Cards that another transaction has locked are passed over unless `may_wait`, which needs their runs' locks.
    """
    ids, tokens = [lease.card_id for lease in leases], [lease.token for lease in leases]
    chosen = {"ids": ids, "tokens": tokens, "now": transaction.now, "until": transaction.now + seconds}
    _RENEW[may_wait].run(transaction.connection, [chosen])
    return _EXTENDED.ask(transaction.connection, **chosen)


def ask_running(connection: Connection, leases: Collection[Lease]) -> Answer:
    """The tokens under which these leases' cards are running now."""
    return _RUNNING.ask(connection, ids=[lease.card_id for lease in leases])


def checkpoint(transaction: Transaction, lease: Lease, state: Any) -> None:
    transaction.change(held_card(transaction, lease), checkpoint=state, losses=0)


def charge(
    transaction: Transaction, lease: Lease, usd: float | None, receipt: str, model: str | None = None
) -> None:
    """`receipt` makes it safe to send again when the reply to a commit was lost."""
    card = held_card(transaction, lease)
    if card.last_charge != receipt:
        transaction.change(card, last_charge=receipt)
        costs.charge(transaction, card, usd, model)


def append_logs(transaction: Transaction, texts: Sequence[tuple[Lease, str]]) -> None:
    found = transaction.leased_cards([lease for lease, _ in texts])
    for lease, text in texts:
        if is_held(transaction, found.get(lease.card_id), lease):
            transaction.log(lease, text)
