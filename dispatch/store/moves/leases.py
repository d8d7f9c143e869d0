"""What a node may write while it holds a lease. Every write here names the lease."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, select, update

from dispatch.model.errors import Interrupted
from dispatch.store.batches import insert_rows
from dispatch.store.moves import costs
from dispatch.store.rows import CardRow, Lease
from dispatch.store.tables import cards, logs
from dispatch.store.transaction import Transaction


def is_held(transaction: Transaction, card: CardRow | None, lease: Lease) -> bool:
    # A stalled node can wake after its card went to another. The card is then running
    # again, and only the token tells the two apart.
    return card is not None and card.lease == lease.token and (card.lease_until or 0) > transaction.now


def held_card(transaction: Transaction, lease: Lease) -> CardRow:
    """The card, even if it has been cancelled: what it has spent or started outside must still be recorded."""
    card = transaction.cards([lease.card_id]).get(lease.card_id)
    if card is None or not is_held(transaction, card, lease):
        raise Interrupted("the lease was lost")
    return card


def running_card(transaction: Transaction, lease: Lease) -> CardRow:
    card = held_card(transaction, lease)
    if card.state != "running":
        raise Interrupted(f"the card is {card.state}")
    return card


def renew(transaction: Transaction, leases: Collection[Lease], seconds: float) -> set[str]:
    """Extend those of the leases that have not run out, and return their tokens."""
    if not leases:
        return set()
    ours = cards.c.lease.in_([lease.token for lease in leases])
    extend = (
        update(cards)
        .where(cards.c.lease_until > transaction.now, ours)
        .values(lease_until=transaction.now + seconds)
    )
    return set(transaction.connection.scalars(extend.returning(cards.c.lease)))


def still_wanted(connection: Connection) -> set[str]:
    """The tokens of all calls that should go on."""
    return set(
        connection.scalars(
            select(cards.c.lease).where(cards.c.lease_until.is_not(None), cards.c.state == "running")
        )
    )


def checkpoint(transaction: Transaction, lease: Lease, state: Any) -> None:
    transaction.change(held_card(transaction, lease), checkpoint=state, losses=0)


def charge(transaction: Transaction, lease: Lease, usd: float | None, receipt: str) -> None:
    """`receipt` makes it safe to send again when the reply to a commit was lost."""
    card = held_card(transaction, lease)
    if card.last_charge != receipt:
        transaction.change(card, last_charge=receipt)
        costs.charge(transaction, card, usd)


def append_logs(transaction: Transaction, texts: Sequence[tuple[Lease, str]]) -> None:
    found = transaction.cards(lease.card_id for lease, _ in texts)
    rows = [
        {"run_id": lease.run_id, "card_id": lease.card_id, "attempt": lease.attempt, "text": text}
        for lease, text in texts
        if is_held(transaction, found.get(lease.card_id), lease)
    ]
    insert_rows(transaction.connection, logs, rows)
