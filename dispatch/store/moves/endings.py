"""Recording how a call ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import exists, select

from dispatch.model.contract.outcomes import Completed, Failed, Spawned, Stopped, Waiting
from dispatch.model.wording.money import format_budget
from dispatch.model.workflow.spec import synthesized_origin
from dispatch.store.moves import costs, leases, lifecycle, revisions
from dispatch.store.rows import CardRow, Lease
from dispatch.store.tables import cards
from dispatch.store.transaction import Transaction

MOST_LOSSES = 10
MOST_STOP_TRIES = 300


@dataclass(frozen=True)
class GivenBack:
    """The call did not finish. The same attempt goes on later, and uses up no retry."""

    why: Literal["lost", "drained", "budget"]


@dataclass(frozen=True)
class Condition:
    """What a card's `when` came to."""

    is_met: bool
    text: str


@dataclass
class Ending:
    lease: Lease
    outcome: Completed | Failed | Waiting | Spawned | Stopped | GivenBack | Condition
    # The outcome's output as JSON text, so that encoding it holds no lock.
    output: str | None = None
    source: str = "run"
    cache_key: str | None = None
    log: str = ""
    # How many failures below the card the run has gone on without.
    errors: int = 0
    # For a card that may be redone: a hash of what it was asked.
    input_hash: str | None = None


def record(transaction: Transaction, endings: Sequence[Ending]) -> None:
    """Record each ending whose lease still holds, and release that lease. The others change nothing."""
    found = transaction.leased_cards([ending.lease for ending in endings], to_end=True)
    leases.append_logs(transaction, [(ending.lease, ending.log) for ending in endings if ending.log])
    for ending in endings:
        card = found.get(ending.lease.card_id)
        if card is not None and leases.is_held(transaction, card, ending.lease):
            _record(transaction, card, ending)


def give_back(transaction: Transaction, card: CardRow, why: str) -> None:
    """Release the lease of a call that did not finish."""
    transaction.change(card, lease=None, lease_until=None)
    if card.state != "running":
        lifecycle.release_permit(transaction, card)
    elif why == "budget":
        wait = {
            "message": f"the budget of {format_budget(transaction.run(card.run_id).budget_usd or 0)} is spent"
        }
        released = dict.fromkeys(["permit", "reserved_usd", "deadline_at"])
        transaction.move(
            card, "waiting", detail={"for": "budget"}, waiting_for="budget", wait=wait, **released
        )
    elif why == "drained":
        lifecycle.wake(transaction, card, "handed_back")
    elif card.losses + 1 < MOST_LOSSES:
        lifecycle.wake(transaction, card, "lease_lost", losses=card.losses + 1)
    else:
        error = {"code": "NODE_LOST", "message": f"its node was lost {MOST_LOSSES} times in a row"}
        lifecycle.fail(transaction, card, error, retryable=False)


def _record(transaction: Transaction, card: CardRow, ending: Ending) -> None:
    outcome = ending.outcome
    if isinstance(outcome, GivenBack):
        # A write that the call gave up on may still be under way, and must not land after the card has moved on.
        transaction.require_run(card.run_id)
        give_back(transaction, card, outcome.why)
        return
    transaction.change(card, lease=None, lease_until=None)
    if isinstance(outcome, Stopped):
        _record_stop(transaction, card, outcome)
        return
    if isinstance(outcome, Condition):
        _record_condition(transaction, card, outcome, ending.lease)
        return
    # Even after a cancel, money was spent, and the stop needs to know what to stop.
    if isinstance(outcome, Completed | Failed) and outcome.cost_usd is not None:
        costs.charge(transaction, card, outcome.cost_usd)
    if isinstance(outcome, Waiting | Spawned):
        transaction.change(card, handle=outcome.handle)
    if not isinstance(outcome, Spawned) and outcome.external_id is not None:
        transaction.change(card, external_id=outcome.external_id)
    if card.state != "running":
        lifecycle.release_permit(transaction, card)
        return
    if ending.lease.signal:
        transaction.change(card, signal=None)
    match outcome:
        case Completed() if _was_retried_meanwhile(card, ending.lease):
            _wait_for_children(transaction, card, Spawned())
        case Completed():
            _complete(transaction, card, outcome, ending)
        case Failed():
            _fail(transaction, card, outcome, ending)
        case Waiting():
            _wait(transaction, card, outcome)
        case Spawned():
            _wait_for_children(transaction, card, outcome)


def _was_retried_meanwhile(card: CardRow, lease: Lease) -> bool:
    """Whether a retry has reopened a child since a parent that goes on without failed ones counted them."""
    return bool(lease.spec.get("may_have_errors") and (card.open_children or card.has_news))


def _complete(transaction: Transaction, card: CardRow, outcome: Completed, ending: Ending) -> None:
    planned = ending.lease.mode == "dry-run" or (card.children > 0 and _has_planned_child(transaction, card))
    if ending.source == "run":
        costs.close_attempt(transaction, card, "completed")
    lifecycle.end_attempt(transaction, card)
    result: dict[str, Any] = {
        "summary": outcome.summary,
        "artifacts": outcome.artifacts,
        "source": "synthesized" if outcome.synthesized else ending.source,
        "gather": "by_id" if outcome.gather and "group" in ending.lease.spec else outcome.gather,
    }
    if ending.errors:
        result["errors"] = ending.errors
    if ending.input_hash:
        result["input_hash"] = ending.input_hash
    # Children may have added to a parent's spec since its lease began.
    spec = transaction.spec(card) if card.children else ending.lease.spec
    result |= revisions.earlier_verdicts(transaction, card, spec)
    revisions.accept_tries(transaction, card, spec)
    if result["gather"] == "by_id" and "synthesized_below" in spec:
        # Part of the output is made up, so a later stage may ask for a key that it lacks.
        result["source"] = "synthesized"
    own_origin = card.path if result["source"] == "synthesized" else None
    if origin := synthesized_origin(spec) or own_origin:
        result["synthesized_from"] = origin
        lifecycle.mark_synthesized(transaction, card, origin)
    changes: dict[str, Any] = {"result": result, "output": ending.output}
    if ending.cache_key and not planned:
        changes["cache_key"] = ending.cache_key
    lifecycle.settle(transaction, card, "planned" if planned else "completed", **changes)


def _record_condition(transaction: Transaction, card: CardRow, condition: Condition, lease: Lease) -> None:
    if card.state != "running":
        return
    transaction.change(card, has_open_condition=False, losses=0)
    if condition.is_met:
        transaction.move(card, "ready", claim_as="to_admit")
        return
    result = {"summary": f"not taken: {condition.text}", "artifacts": {}, "source": "run", "gather": False}
    if origin := lease.spec.get("synthesized_from"):
        result["synthesized_from"] = origin
        lifecycle.mark_synthesized(transaction, card, origin)
    lifecycle.settle(transaction, card, "skipped", result=result, output=None, dry=lease.mode == "dry-run")


def _fail(transaction: Transaction, card: CardRow, outcome: Failed, ending: Ending) -> None:
    if ending.output is not None or outcome.artifacts:
        result = {"summary": "", "artifacts": outcome.artifacts, "source": ending.source, "gather": False}
        result |= revisions.earlier_verdicts(transaction, card, ending.lease.spec)
        transaction.change(card, result=result, output=ending.output)
    if ending.cache_key:
        transaction.change(card, cache_key=ending.cache_key)
    lifecycle.fail(
        transaction,
        card,
        {"code": outcome.code, "message": outcome.message},
        retryable=outcome.retryable and not card.has_open_condition,
        retry_after=outcome.retry_after,
        kept_as="result" if outcome.is_result else None,
    )


def _wait(transaction: Transaction, card: CardRow, outcome: Waiting) -> None:
    wait = {"message": outcome.message, "details": outcome.details, "subject": outcome.subject}
    changes: dict[str, Any] = {"waiting_for": outcome.reason, "step": "poll", "losses": 0, "wait": wait}
    kind = "still_waiting" if outcome.reason == "external" and card.step == "poll" else None
    if outcome.reason == "external":
        changes["due_at"] = transaction.now + outcome.poll_after
    else:
        changes |= {"permit": None, "reserved_usd": None}
    transaction.move(card, "waiting", kind, {"for": outcome.reason}, **changes)


def _wait_for_children(transaction: Transaction, card: CardRow, outcome: Spawned) -> None:
    transaction.change(
        card,
        step="poll",
        losses=0,
        wake_on_any=outcome.wake == "any",
        permit=None,
        reserved_usd=None,
        wait=None,
    )
    # Children may have settled while the parent was still running.
    if lifecycle.children_are_due(card):
        lifecycle.wake(transaction, card)
    else:
        transaction.move(card, "waiting", detail={"for": "children"}, waiting_for="children")
        transaction.when_current(card, lifecycle.wake_if_children_are_due)


def _record_stop(transaction: Transaction, card: CardRow, outcome: Stopped) -> None:
    tries = card.stop_tries + 1
    again = outcome.try_again and tries < MOST_STOP_TRIES
    gave_up = outcome.try_again and not again
    report = f"gave up after {tries} tries: {outcome.message}" if gave_up else outcome.message
    stop_at = transaction.now + min(2 ** (tries - 1), lifecycle.LONGEST_BACKOFF_SECONDS) if again else None
    transaction.change(card, stop_at=stop_at, stop_tries=tries, stop_report=report)
    transaction.event(card, "stop_failed" if outcome.try_again else "stopped", {"report": report})
    lifecycle.release_permit(transaction, card)


def _has_planned_child(transaction: Transaction, card: CardRow) -> bool:
    if not transaction.run(card.run_id).counts.get("planned"):
        return False
    transaction.flush()
    planned = exists().where(
        cards.c.run_id == card.run_id, cards.c.parent_id == card.id, cards.c.state == "planned"
    )
    return bool(transaction.connection.scalar(select(planned)))
