"""`dispatch retry`: reopening what did not complete."""

from typing import Any

from sqlalchemy import ColumnElement, and_, exists, func, or_, select

from dispatch.model.states import SUCCEEDED, UNFINISHED, UNSUCCESSFUL
from dispatch.store.moves import lifecycle
from dispatch.store.rows import CardRow
from dispatch.store.tables import cards, edges
from dispatch.store.transaction import SELECT_CARDS, Transaction

_REOPENED: dict[str, Any] = {
    "retries_used": 0,
    "kept_as": None,
    "error": None,
    "finished_at": None,
    "cache_key": None,
}
_other = cards.alias("other")


def retry(transaction: Transaction, run_id: str, card: CardRow | None, *, errors: bool) -> int:
    """Reopen the failed and cancelled cards of a run, or at and below one card. Returns how many moved."""
    reopened = _reopen_below(transaction, run_id, card.id if card else 0, errors)
    if card is not None and (reopened or card.state in ("failed", "cancelled")):
        reopened += _reopen_with_ancestors(transaction, card)
    if reopened:
        # A run that this transaction finishes again must get its status anew.
        transaction.run(run_id).finished_at = None
        _requeue(transaction, run_id)
        _recount_children(transaction, run_id)
    return reopened


def set_budget(transaction: Transaction, run_id: str, budget_usd: float) -> None:
    transaction.run(run_id).budget_usd = budget_usd
    transaction.run_event(run_id, "budget_set", {"usd": budget_usd})


def release_budget_waits(transaction: Transaction, run_id: str) -> int:
    """Put cards that wait for the budget before admission again."""
    # A role whose cost stayed unknown gets one more attempt, which may report it.
    run = transaction.run(run_id)
    run.highest_costs = {role: usd for role, usd in run.highest_costs.items() if usd is not None}
    waiting = and_(cards.c.run_id == run_id, cards.c.state == "waiting", cards.c.waiting_for == "budget")
    return transaction.move_all(waiting, "ready", claim_as="to_admit", wait=None)


def _reopen_below(transaction: Transaction, run_id: str, parent_id: int, errors: bool) -> int:
    below = and_(cards.c.run_id == run_id, cards.c.parent_id == parent_id)
    wanted: ColumnElement[bool] = cards.c.kept_as.is_(None)
    if errors:
        wanted = or_(wanted, cards.c.kept_as == "result")
    reopened = 0
    for parent in transaction.find(SELECT_CARDS.where(below, wanted, cards.c.children > 0)):
        if inner := _reopen_below(transaction, run_id, parent.id, errors):
            reopened += inner + _reopen(transaction, parent)
    ended = and_(below, wanted, cards.c.state.in_(("failed", "cancelled")))
    return reopened + transaction.move_all(ended, "todo", "retried", **_REOPENED)


def _reopen_with_ancestors(transaction: Transaction, card: CardRow) -> int:
    reopened = _reopen(transaction, card)
    while card.parent_id:
        card = transaction.card(card.parent_id)
        reopened += _reopen(transaction, card)
    return reopened


def _reopen(transaction: Transaction, card: CardRow) -> int:
    if card.state in UNFINISHED:
        return 0
    transaction.move(card, "todo", "retried", **_REOPENED)
    return 1


def _requeue(transaction: Transaction, run_id: str) -> None:
    """Work out again which cards are blocked, held by a dependency or ready."""
    in_run = cards.c.run_id == run_id
    dependencies = edges.join(_other, _other.c.id == edges.c.dependency_id)

    def depends_on_one_that_is(states: tuple[str, ...]) -> ColumnElement[bool]:
        return (
            exists()
            .select_from(dependencies)
            .where(edges.c.card_id == cards.c.id, _other.c.state.in_(states))
        )

    doomed = depends_on_one_that_is(UNSUCCESSFUL)
    unmet = depends_on_one_that_is(UNFINISHED + UNSUCCESSFUL)
    # Each pass reaches one step further down the graph.
    while transaction.move_all(and_(in_run, cards.c.state == "blocked", ~doomed), "todo", finished_at=None):
        pass
    transaction.move_all(
        and_(in_run, cards.c.state.in_(("ready", "waiting")), cards.c.step == "begin", unmet), "todo"
    )
    todo = and_(in_run, cards.c.state == "todo")
    while transaction.move_all(and_(todo, doomed), "blocked", finished_at=transaction.now):
        pass

    unmet_count = (
        select(func.count())
        .select_from(dependencies)
        .where(edges.c.card_id == cards.c.id, _other.c.state.not_in(SUCCEEDED))
    )
    transaction.change_all(todo, unmet_dependencies=unmet_count.scalar_subquery())
    free = and_(todo, cards.c.unmet_dependencies == 0)
    transaction.move_all(
        and_(free, cards.c.lease.is_(None), cards.c.stop_at.is_(None)), "ready", claim_as="to_admit"
    )
    for card in transaction.find(SELECT_CARDS.where(free)):
        lifecycle.make_ready(transaction, card)


def _recount_children(transaction: Transaction, run_id: str) -> None:
    """Bring each parent's count of open children up to date, and with it whether the parent waits."""
    open_children = select(func.count()).where(
        _other.c.run_id == run_id, _other.c.parent_id == cards.c.id, _other.c.state.in_(UNFINISHED)
    )
    parents = and_(cards.c.run_id == run_id, cards.c.children > 0)
    transaction.change_all(parents, open_children=open_children.scalar_subquery())
    # Those that were woken because all their children had settled must wait again.
    woken = and_(cards.c.claim_as == "to_poll", cards.c.wait.is_(None), ~cards.c.wake_on_any)
    reopened_below = and_(parents, woken, cards.c.open_children > 0)
    transaction.move_all(reopened_below, "waiting", detail={"for": "children"}, waiting_for="children")
    for parent in transaction.find(SELECT_CARDS.where(parents).order_by(cards.c.id)):
        if parent.state not in UNFINISHED and parent.open_children:
            error = {"code": "CANCELLED", "message": f"{parent.path} is {parent.state}"}
            lifecycle.cancel_children(transaction, run_id, parent.id, error)
        elif parent.waiting_for == "children" and lifecycle.children_are_due(parent):
            lifecycle.wake(transaction, parent)
