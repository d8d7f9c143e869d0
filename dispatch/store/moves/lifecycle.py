"""The moves that every other move is made of: becoming ready, failing, settling, being cancelled."""

import random
from typing import Any, Literal

from sqlalchemy import and_

from dispatch.model.states import SUCCEEDED, UNFINISHED, State
from dispatch.store.moves import costs
from dispatch.store.rows import CardRow
from dispatch.store.tables import cards
from dispatch.store.transaction import SELECT_CARDS, Transaction

LONGEST_BACKOFF_SECONDS = 300

# Why a plain `retry` passes a card by: its failure is a finding, or its parent no longer needs it.
KeptAs = Literal["result", "dropped"] | None


def make_ready(transaction: Transaction, card: CardRow) -> None:
    """Queue a card for a new attempt, which must wait for the last one's call and stop."""
    if card.lease or card.stop_at is not None:
        transaction.move(
            card, "waiting", detail={"for": "retry"}, waiting_for="retry", due_at=transaction.now
        )
    else:
        transaction.move(card, "ready", claim_as="to_admit")


def wake(
    transaction: Transaction, card: CardRow, kind: str | None = None, detail: Any = None, **changes: Any
) -> None:
    """Queue the next call of the attempt under way."""
    claim_as = "to_poll" if card.step == "poll" else "to_resume"
    transaction.move(card, "ready", kind, detail, claim_as=claim_as, **changes)


def fail(
    transaction: Transaction,
    card: CardRow,
    error: dict[str, Any],
    *,
    retryable: bool,
    retry_after: float | None = None,
    kept_as: KeptAs = None,
) -> None:
    """End the attempt as failed; the card fails too unless it has a retry left."""
    _abandon_attempt(transaction, card, "refused" if error["code"] == "RETRYABLE" else "failed")
    spec = transaction.spec(card)
    if error["code"] in spec.get("result_codes", ()):
        retryable, kept_as = False, "result"
    if not retryable or card.retries_used >= card.retries:
        if error["code"] in spec.get("stop_codes", ()):
            _cancel_unstarted_siblings(transaction, card, error["code"])
        settle(transaction, card, "failed", error, error=error, kept_as=kept_as)
        return
    # Jitter keeps cards that failed together from returning together.
    backoff = min(card.backoff_seconds * 2 ** min(card.retries_used, 30), LONGEST_BACKOFF_SECONDS)
    due_at = transaction.now + max(backoff * random.uniform(1, 1.25), retry_after or 0)
    transaction.change(card, retries_used=card.retries_used + 1, error=error)
    transaction.move(card, "waiting", "attempt_failed", error, waiting_for="retry", due_at=due_at)
    release_permit(transaction, card)


def cancel(
    transaction: Transaction,
    card: CardRow,
    error: dict[str, Any],
    kept_as: KeptAs = None,
) -> None:
    """Final at once. A call in progress keeps its lease until it has ended, but cannot record a result."""
    if card.state in UNFINISHED:
        _abandon_attempt(transaction, card, "cancelled")
        settle(transaction, card, "cancelled", error, error=error, kept_as=kept_as)


def cancel_children(
    transaction: Transaction,
    run_id: str,
    parent_id: int,
    error: dict[str, Any],
    kept_as: KeptAs = None,
) -> None:
    """Cancel all that is unfinished below a card or, for parent 0, in a run."""
    transaction.require_run(run_id)
    unfinished = and_(cards.c.run_id == run_id, cards.c.parent_id == parent_id, cards.c.state.in_(UNFINISHED))
    changes: dict[str, Any] = {"error": error, "kept_as": kept_as, "finished_at": transaction.now}
    untouched = and_(unfinished, cards.c.step == "begin", cards.c.open_children == 0)
    transaction.move_all(untouched, "cancelled", detail=error, **changes)
    # Every sibling is cancelled, so there is nobody to block and no parent to wake.
    for child in transaction.find(SELECT_CARDS.where(unfinished)):
        _abandon_attempt(transaction, child, "cancelled")
        transaction.move(child, "cancelled", detail=error, **changes)
        release_permit(transaction, child)
        if child.open_children:
            cancel_children(transaction, run_id, child.id, error, kept_as)
    if parent_id:
        transaction.change(transaction.card(parent_id), open_children=0)


def settle(transaction: Transaction, card: CardRow, state: State, detail: Any = None, **changes: Any) -> None:
    """Finish a card, and pass the news to its children, its dependents and its parent."""
    transaction.move(card, state, detail=detail, finished_at=transaction.now, **changes)
    release_permit(transaction, card)
    if card.open_children:
        reason = {"code": "CANCELLED", "message": f"{card.path} is {state}"}
        if state == "cancelled":
            reason = changes["error"]
        dropped = state in SUCCEEDED or card.kept_as == "dropped"
        cancel_children(transaction, card.run_id, card.id, reason, "dropped" if dropped else None)
    settled = 1
    if state in SUCCEEDED:
        _release_dependents(transaction, card)
    else:
        settled += _block_dependents(transaction, card)
    if card.parent_id:
        parent = transaction.card(card.parent_id)
        transaction.count_children(parent, -settled, has_news=True)
        transaction.when_current(parent, wake_if_children_are_due)


def wake_if_children_are_due(transaction: Transaction, parent: CardRow) -> None:
    if parent.waiting_for == "children" and children_are_due(parent):
        wake(transaction, parent)


def mark_synthesized(transaction: Transaction, card: CardRow, origin: str) -> None:
    """Tell a card's dependents and its parent that its result is, or came after, the made-up one at `origin`."""
    for dependent in transaction.dependents(card):
        spec = transaction.spec(dependent)
        if "synthesized_from" not in spec:
            transaction.change(dependent, spec=spec | {"synthesized_from": origin})
    if card.parent_id:
        parent = transaction.card(card.parent_id)
        spec = transaction.spec(parent)
        if "synthesized_below" not in spec:
            transaction.change(parent, spec=spec | {"synthesized_below": origin})


def children_are_due(parent: CardRow) -> bool:
    """Whether a parent that waits for its children should be polled now."""
    return parent.open_children == 0 or (parent.wake_on_any and parent.has_news)


def end_attempt(transaction: Transaction, card: CardRow) -> None:
    transaction.change(card, step="begin", deadline_at=None, reserved_usd=None, losses=0)


def release_permit(transaction: Transaction, card: CardRow) -> None:
    """Give the permit back, unless a call or outside work of the last attempt may still be going."""
    if card.permit and card.step == "begin" and not card.lease and card.stop_at is None:
        transaction.change(card, permit=None)


def _abandon_attempt(transaction: Transaction, card: CardRow, ended: costs.Ended) -> None:
    if card.step == "begin":
        return
    if transaction.group(card.line_id).stoppable and not card.dry:
        transaction.change(card, stop_at=transaction.now, stop_tries=0, stop_report=None)
    costs.close_attempt(transaction, card, ended)
    end_attempt(transaction, card)


def _cancel_unstarted_siblings(transaction: Transaction, card: CardRow, code: str) -> None:
    """Those under way are left to finish, as they may be paid for."""
    transaction.require_run(card.run_id)
    error = {"code": "CANCELLED", "message": f"not started, because {card.path} failed with {code}"}
    siblings = and_(cards.c.run_id == card.run_id, cards.c.parent_id == card.parent_id, cards.c.id != card.id)
    unstarted = and_(cards.c.state.in_(UNFINISHED), cards.c.step == "begin", cards.c.open_children == 0)
    changes: dict[str, Any] = {"error": error, "finished_at": transaction.now}
    cancelled = transaction.move_all(and_(siblings, unstarted), "cancelled", detail=error, **changes)
    parent = transaction.card(card.parent_id)
    transaction.change(parent, open_children=parent.open_children - cancelled)


def _waiting_dependents(transaction: Transaction, card: CardRow) -> list[CardRow]:
    return [dependent for dependent in transaction.dependents(card) if dependent.state == "todo"]


def _release_dependents(transaction: Transaction, card: CardRow) -> None:
    for dependent in transaction.dependents(card):
        # One that is blocked or cancelled must know too, as a retry may reopen it.
        if card.state == "planned" and dependent.state not in SUCCEEDED:
            transaction.change(dependent, dry=True)
        if dependent.state == "todo":
            transaction.change(dependent, unmet_dependencies=dependent.unmet_dependencies - 1)
            if dependent.unmet_dependencies == 0:
                make_ready(transaction, dependent)


def _block_dependents(transaction: Transaction, card: CardRow) -> int:
    blocked = 0
    causes = [card]
    while causes:
        cause = causes.pop()
        for dependent in _waiting_dependents(transaction, cause):
            transaction.move(dependent, "blocked", detail={"by": cause.path}, finished_at=transaction.now)
            if dependent.open_children:
                error = {"code": "CANCELLED", "message": f"{dependent.path} is blocked"}
                cancel_children(transaction, card.run_id, dependent.id, error)
            causes.append(dependent)
            blocked += 1
    return blocked
