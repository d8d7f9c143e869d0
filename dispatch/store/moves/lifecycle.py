"""The moves that every other move is made of: becoming ready, failing, settling, being cancelled."""

import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dispatch.model.contract.outcomes import REHEARSAL_FAULTS
from dispatch.model.states import SUCCEEDED, UNFINISHED, State
from dispatch.model.workflow.spec import synthesized_origin
from dispatch.store.moves import bulk, costs
from dispatch.store.row_queries import SELECT_CARDS
from dispatch.store.rows import CardRow, ClaimAs
from dispatch.store.tables import cards
from dispatch.store.transaction import Transaction

LONGEST_BACKOFF_SECONDS = 300

# Why a plain `retry` passes a card by. Its failure is a finding, or the run has gone on without it. Or its parent no
# longer needs it, or has been given other inputs since it spawned it.
KeptAs = Literal["result", "continued", "dropped", "outdated"] | None


def make_ready(transaction: Transaction, card: CardRow) -> None:
    """Queue a card for a new attempt, which must wait for the last one's call and stop."""
    if card.lease or card.stop_at is not None:
        transaction.move(
            card, "waiting", detail={"for": "retry"}, waiting_for="retry", due_at=transaction.now
        )
    else:
        # A group's stage has its place in the queue from the start, so that items finish in order.
        ready_at = card.ready_at or transaction.now
        transaction.move(card, "ready", claim_as=first_claim(card.has_open_condition), ready_at=ready_at)


def first_claim(has_open_condition: bool) -> ClaimAs:
    """A condition is evaluated like a poll, so a stage that is skipped waits for no slot, limit or budget."""
    return "to_poll" if has_open_condition else "to_admit"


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
    abandon_attempt(transaction, card, "refused" if error["code"] == "RETRYABLE" else "failed")
    spec = transaction.spec(card)
    if error["code"] in spec.get("result_codes", ()):
        retryable, kept_as = False, "result"
    if not retryable or card.retries_used >= card.retries:
        if error["code"] in spec.get("stop_codes", ()):
            _cancel_unstarted_siblings(transaction, card, error["code"])
        if spec.get("continues") and error["code"] not in REHEARSAL_FAULTS and not is_dry(transaction, card):
            kept_as = "continued"
            if origin := synthesized_origin(spec):
                mark_synthesized(transaction, card, origin)
        settle(transaction, card, "failed", error, error=error, kept_as=kept_as)
        return
    # Jitter keeps cards that failed together from returning together.
    backoff = min(card.backoff_seconds * 2 ** min(card.retries_used, 30), LONGEST_BACKOFF_SECONDS)
    due_at = transaction.now + max(backoff * random.uniform(1, 1.25), retry_after or 0)
    transaction.change(card, retries_used=card.retries_used + 1, error=error)
    transaction.move(card, "waiting", "attempt_failed", error, waiting_for="retry", due_at=due_at)
    release_permit(transaction, card)


def is_dry(transaction: Transaction, card: CardRow) -> bool:
    return card.dry or transaction.group(card.line_id).mode == "dry-run"


def cancel(
    transaction: Transaction,
    card: CardRow,
    error: dict[str, Any],
    kept_as: KeptAs = None,
) -> None:
    """Final at once. A call in progress keeps its lease until it has ended, but cannot record a result."""
    if card.state in UNFINISHED:
        abandon_attempt(transaction, card, "cancelled")
        settle(transaction, card, "cancelled", error, error=error, kept_as=kept_as)


def cancel_children(
    transaction: Transaction,
    run_id: str,
    parent_id: int,
    error: dict[str, Any],
    kept_as: KeptAs = None,
) -> None:
    """Cancel all that is unfinished below a finished card or, for parent 0, in a run."""
    move = CancelChildren(run_id=run_id, parents=[parent_id], error=error, kept_as=kept_as)
    if bulk.start(transaction, move):
        return
    # Nothing starts until the rest is done, but what is running must stop now and record no result.
    running = _running_below(transaction, run_id, parent_id)
    move.cancel_each(transaction, running)
    count_open_children(transaction, _as_settled(running))
    if below := move.below(card.id for card in running if card.open_children):
        bulk.store(transaction, below)


def cancel_on_request(
    transaction: Transaction, run_id: str, card: CardRow | None, error: dict[str, Any]
) -> None:
    """Cancel a card or a whole run, including what a retry that is under way has yet to reopen."""
    move = CancelAgain(run_id=run_id, card_id=card.id if card else None, error=error)
    if transaction.run(run_id).is_moving:
        bulk.store(transaction, [move])
    move.do_page(transaction)


def cancel_below_blocked(transaction: Transaction, card: CardRow) -> None:
    error = {"code": "CANCELLED", "message": f"{card.path} is blocked"}
    cancel_children(transaction, card.run_id, card.id, error)


def count_open_children(transaction: Transaction, opened: Mapping[int, int]) -> list[CardRow]:
    """Add to each parent's count of open children, and return the parents. Stages have none, which is called 0."""
    parents = list(transaction.cards(filter(None, opened)).values())
    for parent in parents:
        transaction.change(parent, open_children=parent.open_children + opened[parent.id])
    return parents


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
    if card.lets_dependents_start:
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


def abandon_attempt(transaction: Transaction, card: CardRow, ended: costs.Ended) -> None:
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
    move = CancelUnstarted(run_id=card.run_id, parents=[card.parent_id], error=error, failed_id=card.id)
    # Its dependents go first, so that they are cancelled rather than blocked.
    move.cancel(transaction, _waiting_dependents(transaction, card))
    # Siblings that were under way often fail in the same way, and then there is nothing left to look for.
    counts = transaction.run(card.run_id).counts
    if any(counts.get(column) for column in ("todo", "ready", "retry", "budget")):
        bulk.start(transaction, move)


def _running_below(transaction: Transaction, run_id: str, parent_id: int) -> list[CardRow]:
    """There are no more of these than the fleet has slots."""
    is_running = bulk.comes_after(transaction.connection, cards.c.state, "running", 0)
    in_run = SELECT_CARDS.where(cards.c.run_id == run_id, is_running)
    running = transaction.find(in_run.order_by(cards.c.state, cards.c.id))
    # A parent's id is lower than its children's, so each card's line of ancestors is followed down to that id.
    ancestor_of = {card: card.parent_id for card in running}
    while parent_id and (later := {each for each in ancestor_of.values() if each > parent_id}):
        ancestors = transaction.cards(later)
        for card, ancestor_id in ancestor_of.items():
            if ancestor_id in ancestors:
                ancestor_of[card] = ancestors[ancestor_id].parent_id
    return [card for card in running if not parent_id or ancestor_of[card] == parent_id]


def _as_settled(children: Sequence[CardRow | bulk.Outline]) -> dict[int, int]:
    """By parent, how its count of open children changes when these settle."""
    return {parent: -number for parent, number in Counter(child.parent_id for child in children).items()}


def _waiting_dependents(transaction: Transaction, card: CardRow) -> list[CardRow]:
    return [dependent for dependent in transaction.dependents(card) if dependent.state == "todo"]


def _release_dependents(transaction: Transaction, card: CardRow) -> None:
    for dependent in transaction.dependents(card):
        # One that is blocked or cancelled must know too, as a retry may reopen it.
        if (card.state == "planned" or card.dry) and dependent.state not in SUCCEEDED:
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
                cancel_below_blocked(transaction, dependent)
            causes.append(dependent)
            blocked += 1
    return blocked


@dataclass(frozen=True, kw_only=True)
class CancelChildren(bulk.ChildrenPass):
    """Every sibling is cancelled, so there is nobody to block and no parent to wake."""

    is_urgent = True

    error: dict[str, Any]
    kept_as: KeptAs

    def do_page(self, transaction: Transaction) -> Sequence[bulk.Pass]:
        children, rest = self.take_page(transaction)
        unfinished = [child for child in children if child.state in UNFINISHED]
        idle = [child for child in unfinished if child.step == "begin"]
        bulk.move_cards(transaction, idle, "cancelled", **self._changes(transaction))
        begun = transaction.cards(child.id for child in unfinished if child.step != "begin")
        self.cancel_each(transaction, begun.values())
        count_open_children(transaction, _as_settled(unfinished))
        if len(self.parents) == 1 and rest and not transaction.card(self.parents[0]).open_children:
            rest = []
        return self.below(child.id for child in unfinished if child.open_children) + rest

    def cancel_each(self, transaction: Transaction, begun: Collection[CardRow]) -> None:
        for card in begun:
            abandon_attempt(transaction, card, "cancelled")
            transaction.move(card, "cancelled", **self._changes(transaction))
            release_permit(transaction, card)

    def _changes(self, transaction: Transaction) -> dict[str, Any]:
        error = self.error
        return {"detail": error, "error": error, "kept_as": self.kept_as, "finished_at": transaction.now}


@dataclass(frozen=True, kw_only=True)
class CancelUnstarted(bulk.ChildrenPass):
    """Cancels the siblings of a card that failed with one of its `stop_codes`."""

    is_urgent = True

    error: dict[str, Any]
    failed_id: int

    def do_page(self, transaction: Transaction) -> Sequence[bulk.Pass]:
        children, rest = self.take_page(transaction)
        self.cancel(transaction, [child for child in children if child.id != self.failed_id])
        return rest

    def cancel(self, transaction: Transaction, siblings: Sequence[CardRow | bulk.Outline]) -> None:
        idle = [card for card in siblings if card.state in UNFINISHED and card.step == "begin"]
        # A parent with open children is under way, unless it waits for a sibling, which may be cancelled here.
        unstarted = [card for card in idle if card.state == "todo" or not card.open_children]
        if not unstarted:
            return
        changes: dict[str, Any] = {"error": self.error, "finished_at": transaction.now}
        bulk.move_cards(transaction, unstarted, "cancelled", detail=self.error, **changes)
        for card in unstarted:
            if card.open_children:
                cancel_children(transaction, self.run_id, card.id, self.error)
        for parent in count_open_children(transaction, _as_settled(unstarted)):
            wake_if_children_are_due(transaction, parent)


@dataclass(frozen=True, kw_only=True)
class CancelAgain(bulk.Pass):
    """Repeats a cancel once the moves that were stored before it are done."""

    # None for the whole run.
    card_id: int | None
    error: dict[str, Any]

    def do_page(self, transaction: Transaction) -> Sequence[bulk.Pass]:
        if self.card_id is None:
            cancel_children(transaction, self.run_id, 0, self.error)
        else:
            cancel(transaction, transaction.card(self.card_id), self.error)
        return []
