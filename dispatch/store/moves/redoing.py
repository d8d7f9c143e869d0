"""When a failure is retried, what went on after it is done again. Its result would be out of date otherwise.

Such a card begins anew, and its children are *outdated*: it no longer sees them, and spawns what it needs now. A child
that it spawns again is the same card, with its last result. If that card is asked the same as then, the result stands.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, select

from dispatch.model.states import UNFINISHED
from dispatch.model.workflow.spec import Spec
from dispatch.store import records
from dispatch.store.dataflow.results import card_id_at
from dispatch.store.moves import bulk, lifecycle
from dispatch.store.rows import CardRow
from dispatch.store.sql.statements import among
from dispatch.store.tables import cards, edges
from dispatch.store.transaction import Transaction

REOPENED: dict[str, Any] = {
    "retries_used": 0,
    "kept_as": None,
    "error": None,
    "finished_at": None,
    "cache_key": None,
}
_OUTDATED = {"code": "CANCELLED", "message": "what it was given is being redone"}
# What a card that is spawned again takes from a new card's row.
_RESPAWNED = (
    "spec",
    "has_open_condition",
    "retries",
    "backoff_seconds",
    "deadline_seconds",
    "dry",
    "unmet_dependencies",
    "has_dependents",
)


def reopen_dependents(transaction: Transaction, reopened: Iterable[CardRow]) -> None:
    """Put what went on after these cards back to todo. The retry's next pass finds what each waits for."""
    causes = [card for card in reopened if card.has_dependents and not _is_replaced(transaction, card)]
    seen: set[CardRow] = set()
    while causes:
        cause = causes.pop()
        spec = transaction.spec(cause)
        # An edit since the submit can have left a dependent without its own mark.
        went_on = cause in seen or spec.get("continues") or spec.get("may_have_errors")
        for dependent in transaction.dependents(cause):
            if dependent not in seen and (went_on or transaction.spec(dependent).get("may_be_redone")):
                seen.add(dependent)
                begin_anew(transaction, dependent)
                causes.append(dependent)


def begin_anew(transaction: Transaction, card: CardRow) -> None:
    """Whatever the card has done or is doing, it is back at its start."""
    spec = transaction.spec(card)
    if card.state not in ("todo", "blocked"):
        if card.state in UNFINISHED:
            lifecycle.abandon_attempt(transaction, card, "cancelled")
            transaction.move(card, "cancelled", detail=_OUTDATED)
            lifecycle.release_permit(transaction, card)
        else:
            lifecycle.count_open_children(transaction, Counter([card.parent_id]))
        transaction.move(card, "todo", "retried", **REOPENED)
    if card.open_children:
        lifecycle.cancel_children(transaction, card.run_id, card.id, _OUTDATED)
    if card.children:
        bulk.start(transaction, Outdate(run_id=card.run_id, parents=[card.id]))
    _withdraw_verdicts(transaction, card, spec)
    spec.pop("own_tries", None)
    spec.pop("synthesized_below", None)
    if card.attempt:
        spec["has_old_records"] = True
    transaction.change(card, spec=spec, children=0, has_open_condition="when" in spec)


def revive(transaction: Transaction, card: CardRow, row: Mapping[str, Any]) -> None:
    """Make an outdated card stand in for the new card that `row` describes."""
    transaction.require_run(card.run_id)
    transaction.connection.execute(delete(edges).where(edges.c.card_id == card.id))
    respawned = {name: row[name] for name in _RESPAWNED} | {"spec": row["spec"] | {"has_old_records": True}}
    transaction.move(card, "todo", "retried", **REOPENED, **respawned)
    if card.line_id != row["line_id"]:
        transaction.count(card.line_id, "todo", None, None, -1)
        transaction.change(card, line_id=row["line_id"])
        transaction.count(card.line_id, "todo", None, None, +1)
    _keep_verdicts(transaction, card, lambda reviser: False)
    if row["state"] == "ready":
        lifecycle.make_ready(transaction, card)
    elif row["state"] == "blocked":
        transaction.move(card, "blocked", finished_at=transaction.now)


def settle_old_records(transaction: Transaction, card: CardRow, *, keep: bool) -> None:
    """Workers resume from their records, so those of other inputs would bring the old result back."""
    spec = transaction.spec(card)
    if spec.pop("has_old_records", False):
        transaction.change(card, spec=spec)
        if not keep:
            records.delete_written_by(transaction.connection, card.run_id, card.path)


@dataclass(frozen=True, kw_only=True)
class Outdate(bulk.ChildrenPass):
    """Hides all that is below a card from it. None of it is unfinished by then."""

    is_urgent = True

    def do_page(self, transaction: Transaction) -> Sequence[bulk.Pass]:
        children, rest = self.take_page(transaction)
        transaction.change_all(
            among(cards.c.id, [child.id for child in children]), kept_as="outdated", children=0
        )
        return self.below(child.id for child in children if child.children) + rest


def _is_replaced(transaction: Transaction, card: CardRow) -> bool:
    """Whether a later try stands for it, so that nothing uses its own result."""
    spec = transaction.spec(card)
    if "replaces" in spec:
        latest = transaction.spec(transaction.card(card.parent_id)).get("own_tries", {})
        return latest.get(spec["replaces"]) != card.path
    revisers = (_card_at(transaction, card.run_id, path) for path in spec.get("loops", []))
    return any(card.path in transaction.spec(reviser).get("own_tries", {}) for reviser in revisers)


def _withdraw_verdicts(transaction: Transaction, reviser: CardRow, spec: Spec) -> None:
    """The first try stands for each of the loop's stages again."""
    name = spec.get("replaces", reviser.path)
    for stage in spec.get("own_tries", {}):
        replaced = _card_at(transaction, reviser.run_id, spec.get("tries", {}).get(stage, stage))
        _keep_verdicts(transaction, replaced, lambda other: other != name)


def _keep_verdicts(transaction: Transaction, card: CardRow, is_kept: Callable[[str], bool]) -> None:
    transaction.flush()
    result = transaction.connection.scalar(select(cards.c.result).where(cards.c.id == card.id)) or {}
    if verdicts := result.get("accepted"):
        kept = [[reviser, path] for reviser, path in verdicts if is_kept(reviser)]
        transaction.change(card, result=result | {"accepted": kept})


def _card_at(transaction: Transaction, run_id: str, path: str) -> CardRow:
    card_id = card_id_at(transaction.connection, run_id, path)
    assert card_id is not None
    return transaction.card(card_id)
