"""Which of several evaluations is best, which cannot be told apart from it, and which are best for their cost."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from workers.evaluation.results.formats import Ranking, Standing, Summary
from workers.evaluation.results.scoring import Scores, are_too_many_missing, common_scale, with_copies_merged
from workers.stats import paired_difference
from workers.stats.estimates import ROUNDING

# Among equal arms, the chance that any at all is called worse.
ERROR_RATE = 0.05


@dataclass(frozen=True)
class Entry:
    name: str
    # By task. Empty if it has no mean score.
    scores: Mapping[str, list[float]]
    # The agent's mean cost of a trial, if that is known.
    cost_usd: float | None
    # A race stopped it for its low scores, so they are too low to be tested.
    was_dropped: bool = False


def cost_of_a_trial(summary: Summary) -> float | None:
    if summary["cost_usd"] is None or not summary["runs"]:
        return None
    return summary["cost_usd"] / summary["runs"]


def rank_evaluations(
    summaries: Mapping[str, Summary], scores: Mapping[str, Scores], originals: Mapping[str, str]
) -> Ranking:
    """The first two are by name. Raises NoVerdict if it is not known what a crash counts as."""
    scored = {name: scores[name] for name, summary in summaries.items() if summary["mean_score"] is not None}
    scale = common_scale(scored.values())
    entries = [
        Entry(
            name,
            scored[name].by_task(scale) if name in scored else {},
            cost_of_a_trial(summary),
            was_dropped=summary.get("dropped_after") is not None,
        )
        for name, summary in summaries.items()
    ]
    return rank(entries, originals=originals, largest=scale.width)


def rank(
    entries: Sequence[Entry], *, originals: Mapping[str, str] | None = None, largest: float | None = None
) -> Ranking:
    """Each is compared with the best on the tasks that both have scored. Of equals, the cheapest is the best.

    `originals` maps each copy of a task to the first, and `largest` is the width of the judge's scale.
    """
    was_dropped = {entry.name: entry.was_dropped for entry in entries}
    ranked = [entry for entry in entries if entry.scores and not entry.was_dropped]
    if not ranked:
        return unranked(was_dropped, "none has a mean score")
    shared = _shared_tasks(ranked)
    if not shared:
        return unranked(was_dropped, "they have no scored task in common")
    means = {entry.name: _mean_on(shared, entry, originals or {}) for entry in ranked}
    highest = max(means.values())
    leaders = [entry for entry in ranked if means[entry.name] >= highest - ROUNDING]
    best = min(leaders, key=lambda entry: math.inf if entry.cost_usd is None else entry.cost_usd)
    # Any arm could have come out best, so every pair counts, and not only those with this one (Bonferroni).
    confidence = 1 - ERROR_RATE / max(math.comb(len(entries), 2), 1)
    standings = {entry.name: _unranked_standing(entry.was_dropped) for entry in entries}
    for entry in ranked:
        standing = standings[entry.name]
        standing["is_best_for_cost"] = _is_best_for_cost(entry, ranked, means)
        if entry is best:
            standing["verdict"] = "best"
        else:
            _compare_with_best(standing, entry, best, originals or {}, confidence, largest)
    return {"best": best.name, "no_verdict": None, "confidence": confidence, "standings": standings}


def equals_of_best(ranking: Ranking) -> list[str]:
    """The best, and those with the very same score. Empty if it has none beside it."""
    others = [
        name
        for name, standing in ranking["standings"].items()
        if standing["difference"] is not None and abs(standing["difference"]) <= ROUNDING
    ]
    return [ranking["best"], *others] if ranking["best"] and others else []


def shown_standings(ranking: Ranking) -> dict[str, Standing]:
    """For a reader, to whom none of equals is the best. JSON names one, so that a script has an arm to use."""
    standings = dict(ranking["standings"])
    for name in equals_of_best(ranking):
        standings[name] = standings[name] | {"verdict": "tied"}
    return standings


def unranked(was_dropped: Mapping[str, bool], reason: str) -> Ranking:
    """`was_dropped` has every name."""
    standings = {name: _unranked_standing(dropped) for name, dropped in was_dropped.items()}
    return {"best": None, "no_verdict": reason, "confidence": None, "standings": standings}


def _unranked_standing(was_dropped: bool) -> Standing:
    return Standing(
        verdict="dropped" if was_dropped else None,
        difference=None,
        interval=None,
        is_best_for_cost=False,
    )


def _shared_tasks(ranked: Sequence[Entry]) -> list[str]:
    """Those that all have run. A few lost trials remove none, or many arms together would leave hardly any."""
    shared = list(ranked[0].scores)
    for entry in ranked:
        scored = [task for task in shared if task in entry.scores]
        if are_too_many_missing(len(shared) - len(scored), len(shared)):
            shared = scored
    has_all_entries = all(any(task in entry.scores for task in shared) for entry in ranked)
    return shared if has_all_entries else []


def _by_original(tasks: Sequence[str], entry: Entry, originals: Mapping[str, str]) -> dict[str, list[float]]:
    return with_copies_merged(
        {task: [fmean(entry.scores[task])] for task in tasks if task in entry.scores}, originals
    )


def _mean_on(tasks: Sequence[str], entry: Entry, originals: Mapping[str, str]) -> float:
    return fmean(map(fmean, _by_original(tasks, entry, originals).values()))


def _compare_with_best(
    standing: Standing,
    entry: Entry,
    best: Entry,
    originals: Mapping[str, str],
    confidence: float,
    largest: float | None,
) -> None:
    shared = [task for task in entry.scores if task in best.scores]
    difference = paired_difference(
        _by_original(shared, best, originals),
        _by_original(shared, entry, originals),
        confidence,
        largest=largest,
    )
    standing["verdict"] = "worse" if difference.verdict == "worse" else "tied"
    standing["difference"] = difference.mean
    standing["interval"] = list(difference.interval) if difference.interval else None


def _is_best_for_cost(entry: Entry, ranked: Sequence[Entry], means: Mapping[str, float]) -> bool:
    """Whether no other scores higher for as little, or as high for less."""
    if entry.cost_usd is None:
        return False
    for other in ranked:
        if other.cost_usd is None:
            continue
        gain = means[other.name] - means[entry.name]
        saving = entry.cost_usd - other.cost_usd
        if min(gain, saving) >= -ROUNDING and max(gain, saving) > ROUNDING:
            return False
    return True
