"""What the next conversation of a search is to do, and with which model."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workers.kernels.policies import NICHES
from workers.kernels.results.archive import Entry
from workers.kernels.search.settings import Bandit

# The chance that a conversation starts from an idea of its own, with no parent.
_FRESH_START_CHANCE = 0.35
# The chance that a parent is drawn from all the elites, and not only from the top ones.
_ANY_ELITE_CHANCE = 0.35
_TOP_ELITES = 3
_INSPIRATIONS = 3


class _Cell(NamedTuple):
    """A place in the grid of MAP-Elites, which keeps only the best candidate of each."""

    niche: str
    feature_growth: str
    novelty_band: str


@dataclass(frozen=True)
class Assignment:
    niche: str
    parent: Entry | None
    inspirations: list[Entry]


def elites(entries: Iterable[Entry]) -> list[Entry]:
    """The best discovery of each niche, feature growth and novelty band. Best first."""
    found = [entry for entry in entries if entry.is_ranked and entry.candidate.origin == "discovered"]
    by_cell: dict[_Cell, Entry] = {}
    for entry in sorted(found, key=lambda entry: -entry.selection_score):
        by_cell.setdefault(_cell(entry), entry)
    return list(by_cell.values())


def plan_next(entries: Iterable[Entry], targeted: Iterable[str], rng: random.Random) -> Assignment:
    """`targeted` has the niches of earlier conversations, so that those which run together spread out."""
    best = elites(entries)
    times_targeted = Counter(targeted)
    filled = {_cell(entry).niche for entry in best}
    # Empty niches come first, and then those that were tried least. Chance breaks a tie.
    niche = min(NICHES, key=lambda each: (each in filled, times_targeted[each], rng.random()))
    parent = None
    if best and rng.random() >= _FRESH_START_CHANCE:
        eligible = best if rng.random() < _ANY_ELITE_CHANCE else best[:_TOP_ELITES]
        parent = rng.choice(eligible)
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
    counts = Counter(assigned)
    models = range(len(weights))
    fewest = min(counts[model] for model in models)
    if fewest < bandit.min_samples:
        due = [model for model in models if counts[model] == fewest]
        return rng.choices(due, [weights[model] for model in due])[0]
    scores = [score for _, score in results if score is not None]
    low = min(scores, default=0)
    high = max(scores, default=0)

    def reward(score: float | None) -> float:
        if score is None:
            return 0
        return (score - low) / (high - low) if high > low else 0.5

    def draw(model: int) -> float:
        rewards = [reward(score) for used, score in results if used == model]
        recent = rewards[-bandit.window_size :]
        alpha = bandit.alpha_prior + sum(recent)
        beta = bandit.beta_prior + len(recent) - sum(recent)
        return rng.betavariate(alpha, beta)

    return max(models, key=draw)


def _cell(entry: Entry) -> _Cell:
    descriptors = entry.evaluation.metadata.get("quality_descriptors", {}) if entry.evaluation else {}
    return _Cell(
        str(descriptors.get("construction_niche")),
        str(descriptors.get("feature_growth")),
        str(descriptors.get("novelty_band")),
    )
