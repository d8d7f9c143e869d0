"""Two evaluations, paired by task."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from dispatch import BadInput
from workers.pipelines.results import Evaluation
from workers.stats import paired_difference
from workers.stats.estimates import ROUNDING

_OF_EACH = ("run_id", "stage", "adapter", "runs", "errors", "unscored", "cost_usd", "known_cost_usd")


def compare(a: Evaluation, b: Evaluation) -> dict[str, Any]:
    """B minus A, over the tasks that both scored."""
    summaries = a.summary, b.summary
    before, after = _scores(a), _scores(b)
    means = {task: (fmean(before[task]), fmean(after[task])) for task in before if task in after}
    if not means:
        raise BadInput(f"{a.name} and {b.name} have no scored task in common")
    difference = paired_difference(before, after)
    flipped = [
        {"id": task, "a": old, "b": new} for task, (old, new) in means.items() if abs(new - old) > ROUNDING
    ]
    sides = [
        {name: summary[name] for name in _OF_EACH}
        | {"mean_score": fmean(pair[side] for pair in means.values())}
        for side, summary in enumerate(summaries)
    ]
    costs = [summary["cost_usd"] for summary in summaries]
    return {
        "verdict": difference.verdict,
        "difference": difference.mean,
        "interval": None if difference.low is None else [difference.low, difference.high],
        "confidence": difference.confidence,
        "standard_error": difference.standard_error,
        "tasks": difference.tasks,
        "a": sides[0],
        "b": sides[1],
        "cost_difference_usd": None if None in costs else round(costs[1] - costs[0], 10),
        "flipped": sorted(flipped, key=lambda task: -abs(task["b"] - task["a"])),
        "warnings": _warnings(a, b, means, len(before.keys() ^ after.keys())),
    }


def verdict_sentence(comparison: dict[str, Any]) -> str:
    opening = {"better": "B is better than A", "worse": "B is worse than A", "inconclusive": "Inconclusive"}
    interval = comparison["interval"]
    bounds = "95% interval {:+.3f} to {:+.3f}".format(*interval) if interval else "one task gives no interval"
    verdict, difference = opening[comparison["verdict"]], comparison["difference"]
    return f"{verdict}: {difference:+.3f} ({bounds}; tasks paired: {comparison['tasks']:,})."


def _scores(evaluation: Evaluation) -> dict[str, list[float]]:
    scores = defaultdict(list)
    for row in evaluation.rows():
        if row["judge"]["score"] is not None:
            scores[str(row["id"])].append(row["judge"]["score"])
    return dict(scores)


def _warnings(a: Evaluation, b: Evaluation, shared: dict[str, Any], unpaired: int) -> list[str]:
    warnings = [f"tasks scored in only one of the two are left out: {unpaired:,}"] if unpaired else []
    if a.design.tasks != b.design.tasks:
        old, new = a.tasks(), b.tasks()
        if changed := [task for task in shared if old[task] != new[task]]:
            warnings.append(
                f"tasks with the same id differ between the two: {len(changed):,}, such as {changed[0]}"
            )
    for each in (a, b):
        if each.summary["synthesized"]:
            warnings.append(f"{each.name} holds synthesized mock results, which mean nothing")
        if each.summary["judge_errors"]:
            warnings.append(f"{each.name} counts its judge's errors as 0: {each.summary['judge_errors']:,}")
    return warnings
