"""Which of a card's children a page shows, when it has no room for all."""

from dispatch.board.run import Run
from dispatch.model.views.cards import CardView


def first_children(run: Run, parent: CardView, most: int) -> list[CardView]:
    """Those that failed come first."""
    if not parent.children:
        return []
    failed = []
    if parent.failed_children:
        failed = run.cards(parent=parent.stage, state="failed", limit=most, whole=False)
    oldest = run.cards(parent=parent.stage, limit=most, whole=False)
    return list({card.id: card for card in failed + oldest}.values())[:most]
