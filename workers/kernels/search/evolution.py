"""What the next conversation of a search is to do, and which model holds it."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workers.kernels.policies import NICHES
from workers.kernels.results.archive import Entry
from workers.kernels.search.settings import Bandit

_FRESH_START = 0.35
_ANY_ELITE = 0.35
_TOP_ELITES = 3
_INSPIRATIONS = 3


@dataclass(frozen=True)
class Assignment:
    niche: str
    parent: Entry | None
    inspirations: list[Entry]


def elites(entries: Iterable[Entry]) -> list[Entry]:
    """The best discovery of each niche, feature growth and novelty band. Best first."""
    found = [entry for entry in entries if entry.is_ranked and entry.candidate.origin == "discovered"]
    by_cell: dict[tuple[str, ...], Entry] = {}
    for entry in sorted(found, key=lambda entry: -entry.selection_score):
        by_cell.setdefault(_cell(entry), entry)
    return list(by_cell.values())


def plan_next(entries: Iterable[Entry], targeted: Iterable[str], rng: random.Random) -> Assignment:
    """`targeted` has the niches of earlier conversations, so that those which run together spread out."""
    best, tries = elites(entries), Counter(targeted)
    filled = {_cell(entry)[0] for entry in best}
    niche = min(NICHES, key=lambda each: (each in filled, tries[each], rng.random()))
    parent = None
    if best and rng.random() >= _FRESH_START:
        parent = rng.choice(best if rng.random() < _ANY_ELITE else best[:_TOP_ELITES])
    others = [entry for entry in best if entry is not parent]
    return Assignment(niche, parent, rng.sample(others, min(len(others), _INSPIRATIONS)))


def choose_model(
    weights: Sequence[float],
    assigned: Iterable[int],
    results: Sequence[tuple[int, float | None]],
    bandit: Bandit,
    rng: random.Random,
) -> int:
    """Thompson sampling, once each model has had its first conversations.

    `assigned` has the model of every conversation so far; `results` that of each that has ended, and its best score.
    """
    counts, models = Counter(assigned), range(len(weights))
    if (fewest := min(counts[model] for model in models)) < bandit.min_samples:
        due = [model for model in models if counts[model] == fewest]
        return rng.choices(due, [weights[model] for model in due])[0]
    scores = [score for _, score in results if score is not None]
    low, high = min(scores, default=0), max(scores, default=0)

    def reward(score: float | None) -> float:
        if score is None:
            return 0
        return (score - low) / (high - low) if high > low else 0.5

    def draw(model: int) -> float:
        rewards = [reward(score) for held_by, score in results if held_by == model][-bandit.window_size :]
        return rng.betavariate(
            bandit.alpha_prior + sum(rewards), bandit.beta_prior + len(rewards) - sum(rewards)
        )

    return max(models, key=draw)


def _cell(entry: Entry) -> tuple[str, ...]:
    described = entry.evaluation.metadata.get("quality_descriptors", {}) if entry.evaluation else {}
    return tuple(str(described.get(key)) for key in ("construction_niche", "feature_growth", "novelty_band"))
