"""What attempts cost, as far as it is known."""

from dispatch.store.ledger import Ledger
from dispatch.store.rows import CardRow


def charge(ledger: Ledger, card: CardRow, usd: float | None, *, estimated: bool = False) -> None:
    if usd is None:
        ledger.change(card, attempt_has_unknown_cost=True)
        return
    ledger.run(card.run_id).cost_usd += usd
    still_reserved = (card.reserved_usd or 0) - usd
    ledger.change(
        card,
        cost_usd=(card.cost_usd or 0) + usd,
        attempt_cost_usd=(card.attempt_cost_usd or 0) + usd,
        reserved_usd=still_reserved if still_reserved > 0 else None,
    )
    if usd:
        ledger.event(card, "charged", {"usd": usd, "estimated": estimated})


def close_attempt(ledger: Ledger, card: CardRow, *, completed: bool, cancelled: bool = False) -> None:
    """Account for an attempt that has ended, and learn from it what the role's cards cost."""
    line = ledger.line(card.line_id)
    # A parent's cost is its children's.
    if not line.paid or card.dry or card.children:
        return
    run = ledger.run(card.run_id)
    known = card.attempt_cost_usd is not None and not card.attempt_has_unknown_cost
    if not known and line.cost_per_card_usd is not None:
        charge(ledger, card, max(line.cost_per_card_usd - (card.attempt_cost_usd or 0), 0), estimated=True)
    elif not known:
        run.unknown_cost_attempts += 1
        if not cancelled:
            _count_unknown(ledger, card, line.role, completed)
    # An attempt that failed may have stopped early, so it can raise an estimate but not be the first.
    elif completed or line.cost_per_card_usd is not None or run.highest_costs.get(line.role) is not None:
        run.highest_costs[line.role] = max(run.highest_costs.get(line.role) or 0, card.attempt_cost_usd or 0)


def _count_unknown(ledger: Ledger, card: CardRow, role: str, completed: bool) -> None:
    """Under a budget, an attempt of unknown cost counts as the role's dearest, or else stops the role."""
    run = ledger.run(card.run_id)
    highest = run.highest_costs.get(role)
    if run.budget_usd is None:
        if completed:
            run.highest_costs.setdefault(role, None)
    elif highest:
        charge(ledger, card, max(highest - (card.attempt_cost_usd or 0), 0), estimated=True)
    elif highest is None or card.attempt_has_unknown_cost:
        run.highest_costs[role] = None
