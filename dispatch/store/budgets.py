"""The cards that budgets hold back. This only reads; moves/admission.py decides."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from dispatch.model.budgets import BudgetNeed, estimate_of
from dispatch.store.queries.run_queries import waits_for
from dispatch.store.rows import AnyRow
from dispatch.store.tables import cards, lines, runs


def need_of(connection: Connection, run_id: str) -> BudgetNeed | None:
    """None if no paid card is about to start."""
    run = connection.execute(select(runs.c.cost_usd, runs.c.highest_costs).where(runs.c.id == run_id)).one()
    held = _held_by_group(connection, run_id)
    paid = select(*lines.c["id", "role", "to_admit", "cost_per_card_usd"]).where(
        lines.c.run_id == run_id, lines.c.paid
    )
    estimates = [
        (number, estimate_of(group.cost_per_card_usd, run.highest_costs.get(group.role)))
        for group in connection.execute(paid)
        if (number := group.to_admit + held[group.id])
    ]
    if not estimates:
        return None
    total = sum(number for number, _ in estimates)
    known = [(number, usd) for number, usd in estimates if usd is not None]
    if len(known) < len(estimates):
        return BudgetNeed(total, run.cost_usd, None, None)
    cheapest = min(usd for _, usd in known)
    return BudgetNeed(total, run.cost_usd, cheapest, sum(number * usd for number, usd in known))


def held_by_queue(connection: Connection) -> Sequence[AnyRow]:
    """The cards that wait for a new budget: their queue, their run, and how many they are."""
    waiting = (
        select(lines.c.queue, cards.c.run_id, func.count())
        .join_from(cards, lines, lines.c.id == cards.c.line_id)
        .where(cards.c.run_id.in_(select(runs.c.id).where(waits_for("budget"))))
        .where(cards.c.state == "waiting", cards.c.waiting_for == "budget")
    )
    return connection.execute(waiting.group_by(lines.c.queue, cards.c.run_id)).all()


def is_reserved(connection: Connection, group_id: int) -> bool:
    """Whether cards in flight have reserved so much of the run's budget that none of this group's can start."""
    of_group = lines.c["run_id", "role", "paid", "cost_per_card_usd"]
    of_run = runs.c["budget_usd", "cost_usd", "highest_costs"]
    both = select(*of_group, *of_run).where(lines.c.id == group_id, runs.c.id == lines.c.run_id)
    row = connection.execute(both).one()
    if row.budget_usd is None or not row.paid:
        return False
    reserving = select(func.sum(cards.c.reserved_usd)).where(
        cards.c.run_id == row.run_id, cards.c.reserved_usd.is_not(None)
    )
    reserved = connection.scalar(reserving) or 0
    estimate = estimate_of(row.cost_per_card_usd, row.highest_costs.get(row.role))
    need = BudgetNeed(1, row.cost_usd, estimate, estimate)
    return reserved > 0 and not need.starts_a_card(row.budget_usd - reserved)


def _held_by_group(connection: Connection, run_id: str) -> Counter[int]:
    waiting = select(cards.c.line_id, func.count()).where(
        cards.c.run_id == run_id, cards.c.state == "waiting", cards.c.waiting_for == "budget"
    )
    return Counter(dict(connection.execute(waiting.group_by(cards.c.line_id)).all()))
