"""Two evaluations, paired by task."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import Any

from dispatch import BadInput, digest
from workers.evaluation.results.scoring import NoVerdict, Scores, are_too_many_missing, with_copies_merged
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.identity import difference_between, originals_of
from workers.evaluation.tasks.reading import Task
from workers.stats import Scale, paired_difference
from workers.stats.estimates import ROUNDING

_OF_EACH = ("run_id", "stage", "adapter", "runs", "errors", "unscored", "cost_usd", "known_cost_usd")


def compare(a: Evaluation, b: Evaluation) -> dict[str, Any]:
    """B minus A, over the tasks that both scored.

    Raises BadInput for evaluations that measure different things, and NoVerdict if scores are lacking.
    """
    for each in (a, b):
        require_verdict(each)
    tasks_of_a, tasks_of_b = a.tasks(), b.tasks()
    shared = shared_tasks(a.name, tasks_of_a, b.name, tasks_of_b)
    if _have_other_judges(a, b):
        raise another_judge(a.name, b.name)
    declared = a.design.score_range or b.design.score_range
    scores = [Scores(declared, each.rows()) for each in (a, b)]
    scale = Scale.of(declared, [*scores[0].answers, *scores[1].answers])
    before, after = (each.by_task(scale) for each in scores)

    means = {
        task: (fmean(before[task]), fmean(after[task])) for task in shared if task in before and task in after
    }
    if are_too_many_missing(missing := len(shared) - len(means), len(shared)):
        raise NoVerdict(
            f"{missing:,} of the {len(shared):,} shared tasks lack a score on one side, over a tenth"
        )
    flipped = [
        {"id": task, "a": old, "b": new} for task, (old, new) in means.items() if abs(new - old) > ROUNDING
    ]
    if flipped and a.design.acted_in == b.design.acted_in:
        raise BadInput(f"{a.name} and {b.name} hold the same answers, so only their judging differs")

    originals = originals_of([tasks_of_a[task] for task in means], _question_fields(a, b))
    paired = [with_copies_merged({task: [means[task][side]] for task in means}, originals) for side in (0, 1)]
    difference = paired_difference(paired[0], paired[1], largest=scale.width)
    summaries = a.summary, b.summary
    sides = [
        {name: summary[name] for name in _OF_EACH} | {"mean_score": fmean(map(fmean, by_task.values()))}
        for summary, by_task in zip(summaries, paired, strict=True)
    ]
    costs = [summary["cost_usd"] for summary in summaries]
    left_out = len(tasks_of_a.keys() | tasks_of_b.keys()) - len(means)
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
        "warnings": _warnings((a, b), left_out, copies=len(means) - difference.tasks),
    }


def require_verdict(evaluation: Evaluation) -> None:
    if reason := evaluation.summary["no_verdict"]:
        raise NoVerdict(f"{evaluation.name} has no mean score: {reason}")


def shared_tasks(
    name: str, tasks: Mapping[str, Task], other_name: str, others: Mapping[str, Task]
) -> list[str]:
    """The ids that both have. Raises BadInput if there are none, or if one stands for two different tasks."""
    shared = [task for task in tasks if task in others]
    if not shared:
        raise BadInput(f"{name} and {other_name} have no task in common")
    differences = {
        task: fields for task in shared if (fields := difference_between(tasks[task], others[task]))
    }
    if differences:
        ((field, _),) = Counter(each for fields in differences.values() for each in fields).most_common(1)
        example = next(task for task, fields in differences.items() if field in fields)
        raise BadInput(
            f"{name} and {other_name} have different tasks under the same ids, so they cannot be paired:"
            f' {len(differences):,} of {len(shared):,} differ, as "{example}" does in "{field}".'
            " Evaluate both on the same tasks. If only a reference was corrected, `dispatch rejudge` the older one."
        )
    return shared


def another_judge(name: str, other_name: str) -> BadInput:
    return BadInput(
        f"{name} and {other_name} have different judges, so their scores cannot be compared."
        f" Score the stored answers with one judge first, as in: dispatch rejudge {name} --config CONFIG"
    )


def verdict_sentence(comparison: dict[str, Any]) -> str:
    opening = {"better": "B is better than A", "worse": "B is worse than A", "inconclusive": "Inconclusive"}
    interval = comparison["interval"]
    bounds = "95% interval {:+.3f} to {:+.3f}".format(*interval) if interval else "one task gives no interval"
    verdict, difference = opening[comparison["verdict"]], comparison["difference"]
    return f"{verdict}: {difference:+.3f} ({bounds}; tasks paired: {comparison['tasks']:,})."


def _question_fields(a: Evaluation, b: Evaluation) -> set[str] | None:
    """Rows are copies only if neither agent could tell them apart."""
    of_a, of_b = a.design.question_fields, b.design.question_fields
    return {*of_a, *of_b} if of_a and of_b else None


def _have_other_judges(a: Evaluation, b: Evaluation) -> bool:
    judges = {each.summary["judge_digest"] for each in (a, b)}
    if None not in judges:
        return len(judges) > 1
    # An earlier version did not record the judge. One answer with two scores still gives it away.
    before, after = _scores_by_answer(a), _scores_by_answer(b)
    return any(scores.isdisjoint(after[answer]) for answer, scores in before.items() if answer in after)


def _scores_by_answer(evaluation: Evaluation) -> dict[str, set[float]]:
    scores = defaultdict(set)
    for row in evaluation.rows():
        if row["status"] == "ok":
            scores[digest([str(row["id"]), row["output"]])].add(row["judge"]["score"])
    return scores


def _warnings(evaluations: Collection[Evaluation], left_out: int, copies: int) -> list[str]:
    warnings = []
    if left_out:
        warnings.append(f"tasks that are not scored in both are left out: {left_out:,}")
    if copies:
        warnings.append(f"copies of another task count as its repeats: {copies:,}")
    for each in evaluations:
        if each.summary["judge_digest"] is None:
            warnings.append(
                f"{each.name} did not record its judge. To be sure of it: dispatch rejudge {each.name}"
            )
    return warnings
