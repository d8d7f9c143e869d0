"""The rows and the scale of a run's timeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dispatch.board.reads.run_statistics import Attempt
from dispatch.board.run import Run
from dispatch.model.views.cards import CardView
from dispatch.web.pages.children import first_children

_INLINE_CHILDREN = 12
_OPENED_PARENTS = 20
_MOST_TICKS = 6
_TICK_SECONDS = [
    *(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30),
    *(minutes * 60 for minutes in (1, 2, 5, 10, 20, 30)),
    *(hours * 3600 for hours in (1, 2, 4, 12)),
    *(2**power * 86400 for power in range(20)),
]


@dataclass(frozen=True)
class TimelineRow:
    card: CardView
    attempts: list[Attempt]
    is_child: bool
    # On the last row of a parent whose children are not all shown: that parent.
    more_of: CardView | None = None


@dataclass(frozen=True)
class Timeline:
    rows: list[TimelineRow]
    start: float
    seconds: float

    def percent(self, moment: float) -> float:
        return round(100 * (moment - self.start) / self.seconds, 3)

    @property
    def ticks(self) -> list[float]:
        """Round numbers of seconds since the start, none so late that its label would not fit."""
        step = next(each for each in _TICK_SECONDS if self.seconds / each <= _MOST_TICKS)
        return [index * step for index in range(_MOST_TICKS + 1) if index * step < self.seconds * 0.9]


def timeline(run: Run, siblings: Sequence[CardView], now: float) -> Timeline:
    """The cards, each followed by its first children."""
    parents = [card for card in siblings if card.children][:_OPENED_PARENTS]
    below = {card.stage: first_children(run, card, _INLINE_CHILDREN) for card in parents}
    attempts = run.statistics.attempts([*siblings, *(child for some in below.values() for child in some)])
    rows = []
    for card in siblings:
        children = below.get(card.stage, [])
        family = [TimelineRow(each, attempts[each.stage], each is not card) for each in (card, *children)]
        if card.children > len(children):
            family[-1] = replace(family[-1], more_of=card)
        rows += family
    all_attempts = [attempt for row in rows for attempt in row.attempts]
    start = min((attempt.started_at for attempt in all_attempts), default=now)
    end = max((attempt.ended_at or now for attempt in all_attempts), default=now)
    return Timeline(rows, start, max(end - start, 0.01))
