"""Which try of a revised stage stands for it.

A card's own result is never rewritten. When the card that revises it completes, the result gains an entry in
`accepted`: the reviser's stage id, and the path of the try that it accepted.
"""

from typing import Any

from sqlalchemy import select

from dispatch.model.workflow.spec import Spec
from dispatch.store.rows import CardRow
from dispatch.store.tables import cards, full_path
from dispatch.store.transaction import Transaction


def accept_tries(transaction: Transaction, reviser: CardRow, spec: Spec) -> None:
    """Let the latest tries of a parent that completes stand for the cards that they replace."""
    name = spec.get("replaces", reviser.path)
    for stage, path in spec.get("own_tries", {}).items():
        # The reviser may itself be part of an outer loop's try.
        replaced = spec.get("tries", {}).get(stage, stage)
        transaction.flush()
        card_id, result = transaction.connection.execute(
            select(cards.c.id, cards.c.result).where(full_path == f"{reviser.run_id}/{replaced}")
        ).one()
        # A stage that failed and let the run go on may have no result.
        result = result or {"gather": False}
        # A reviser that completes again keeps its place, so that the verdicts of later ones still stand.
        verdicts = dict(result.get("accepted", [])) | {name: path}
        accepted = list(map(list, verdicts.items()))
        transaction.change(transaction.card(card_id), result=result | {"accepted": accepted})


def earlier_verdicts(transaction: Transaction, card: CardRow, spec: Spec) -> dict[str, Any]:
    """What a card's new result takes over from its last. `retry --errors` can reopen a try that was replaced."""
    if card.attempt < 2 or "loops" not in spec:
        return {}
    transaction.flush()
    last = transaction.connection.scalar(select(cards.c.result).where(cards.c.id == card.id)) or {}
    return {"accepted": last["accepted"]} if "accepted" in last else {}
