"""What attempts cost, as far as it is known."""

from typing import Literal

from dispatch.model.names import role_name
from dispatch.store.rows import CardRow
from dispatch.store.transaction import Transaction

# "refused" is a temporary error that the work itself named as one, such as a 429.
Ended = Literal["completed", "failed", "refused", "cancelled"]

# An attempt that fails before any charge has often bought nothing, so one or two must not stop a run.
_MOST_UNKNOWN_FAILURES = 3


def charge(
    transaction: Transaction,
    card: CardRow,
    usd: float | None,
    model: str | None = None,
    *,
    estimated: bool = False,
) -> None:
    if usd is None:
        transaction.change(card, attempt_has_unknown_cost=True, unpriced_model=_unpriced_model(card) or model)
        return
    role = role_name(transaction.group(card.line_id).role)
    transaction.run(card.run_id).cost_usd += usd
    still_reserved = (card.reserved_usd or 0) - usd
    transaction.change(
        card,
        cost_usd=(card.cost_usd or 0) + usd,
        attempt_cost_usd=(card.attempt_cost_usd or 0) + usd,
        reserved_usd=still_reserved if still_reserved > 0 else None,
    )
    if usd:
        transaction.event(card, "charged", {"usd": usd, "estimated": estimated, "role": role, "model": model})


def close_attempt(transaction: Transaction, card: CardRow, ended: Ended) -> None:
    """Account for an attempt that has ended, and learn from it what the role's cards cost."""
    group = transaction.group(card.line_id)
    # A parent's cost is its children's.
    if not group.paid or card.dry or card.children:
        return
    run = transaction.run(card.run_id)
    known = card.attempt_cost_usd is not None and not card.attempt_has_unknown_cost
    if not known and group.cost_per_card_usd is not None:
        _charge_up_to(transaction, card, group.cost_per_card_usd)
    elif not known:
        transaction.count_unknown_cost(card.run_id, role_name(group.role), _unpriced_model(card))
        if ended != "cancelled":
            _count_unknown(transaction, card, group.role, ended)
    else:
        highest = run.highest_costs.get(group.role)
        has_estimate = group.cost_per_card_usd is not None or highest is not None
        # An attempt that failed may have stopped early, so it can raise an estimate but not be the first.
        if ended == "completed" or has_estimate:
            run.highest_costs[group.role] = max(highest or 0, card.attempt_cost_usd or 0)


def _unpriced_model(card: CardRow) -> str | None:
    return card.unpriced_model if card.attempt_has_unknown_cost else None


def _charge_up_to(transaction: Transaction, card: CardRow, estimate_usd: float) -> None:
    rest = max(estimate_usd - (card.attempt_cost_usd or 0), 0)
    charge(transaction, card, rest, _unpriced_model(card), estimated=True)


def _count_unknown(transaction: Transaction, card: CardRow, role: str, ended: Ended) -> None:
    """Under a budget, an attempt of unknown cost is charged the role's highest cost, or else stops the role."""
    run = transaction.run(card.run_id)
    if run.budget_usd is None:
        if ended == "completed":
            run.highest_costs.setdefault(role, None)
        return
    highest = run.highest_costs.get(role)
    if highest:
        # The role reports its costs, so it would have reported one before a refusal.
        if ended != "refused" or card.attempt_has_unknown_cost:
            _charge_up_to(transaction, card, highest)
        return
    stays_unknown = ended == "completed" or run.unknown_cost_attempts >= _MOST_UNKNOWN_FAILURES
    if card.attempt_has_unknown_cost or (highest is None and stays_unknown):
        run.highest_costs[role] = None
