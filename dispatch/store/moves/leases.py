"""What a node may write while it holds a lease. Every write here names the lease."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, select, update

from dispatch.model.errors import Interrupted
from dispatch.store.moves import costs
from dispatch.store.round_trips import Answer
from dispatch.store.rows import CardRow, Lease
from dispatch.store.statements import PreparedStatement, among_parameter, any_of
from dispatch.store.tables import cards
from dispatch.store.transaction import CARD_LOCK_ORDER, Transaction

_IS_CHOSEN = among_parameter(cards.c.id, "ids")
_LOCKED_IN_ORDER = select(cards.c.id).where(_IS_CHOSEN).order_by(*CARD_LOCK_ORDER).with_for_update()
_RENEW = PreparedStatement(
    update(cards)
    .where(any_of(cards.c.id, _LOCKED_IN_ORDER.correlate(None)), among_parameter(cards.c.lease, "tokens"))
    .where(cards.c.lease_until > bindparam("now"))
    .values(lease_until=bindparam("until"))
    .returning(cards.c.lease)
)
_RUNNING = PreparedStatement(select(cards.c.lease).where(_IS_CHOSEN, cards.c.state == "running"))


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


def renew(transaction: Transaction, leases: Collection[Lease], seconds: float) -> Answer:
    """Extend those of the leases that have not run out. The answer has their tokens."""
    return _RENEW.ask(
        transaction.connection,
        ids=[lease.card_id for lease in leases],
        tokens=[lease.token for lease in leases],
        now=transaction.now,
        until=transaction.now + seconds,
    )


def ask_running(connection: Connection, leases: Collection[Lease]) -> Answer:
    """The tokens under which these leases' cards are running now."""
    return _RUNNING.ask(connection, ids=[lease.card_id for lease in leases])


def checkpoint(transaction: Transaction, lease: Lease, state: Any) -> None:
    transaction.change(held_card(transaction, lease), checkpoint=state, losses=0)


def charge(transaction: Transaction, lease: Lease, usd: float | None, receipt: str) -> None:
    """`receipt` makes it safe to send again when the reply to a commit was lost."""
    card = held_card(transaction, lease)
    if card.last_charge != receipt:
        transaction.change(card, last_charge=receipt)
        costs.charge(transaction, card, usd)


def append_logs(transaction: Transaction, texts: Sequence[tuple[Lease, str]]) -> None:
    found = transaction.leased_cards([lease for lease, _ in texts])
    for lease, text in texts:
        if is_held(transaction, found.get(lease.card_id), lease):
            transaction.log(lease, text)
