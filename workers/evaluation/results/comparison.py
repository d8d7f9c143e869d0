"""Two evaluations, paired by task."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean

from dispatch import BadInput, digest
from workers.evaluation.results.formats import ComparedSide, Comparison, Summary, TaskPair
from workers.evaluation.results.scoring import NoVerdict, Scores, are_too_many_missing, with_copies_merged
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.tasks.identity import difference_between, originals_of
from workers.evaluation.tasks.reading import Task
from workers.stats import Scale, paired_difference
from workers.stats.estimates import ROUNDING


def compare(a: Evaluation, b: Evaluation) -> Comparison:
    """B minus A, over the tasks that both scored.

    Raises BadInput for evaluations that measure different things, and NoVerdict if scores are lacking.
    """
    require_verdict(a)
    require_verdict(b)
    tasks_of_a, tasks_of_b = a.tasks(), b.tasks()
    shared = shared_tasks(a.name, tasks_of_a, b.name, tasks_of_b)
    if _have_different_judges(a, b):
        raise different_judges(a.name, b.name)

    declared_range = a.design.score_range or b.design.score_range
    scores_of_a, scores_of_b = Scores(declared_range, a.rows()), Scores(declared_range, b.rows())
    scale = Scale.of(declared_range, [*scores_of_a.judged, *scores_of_b.judged])
    pairs = _paired_means(shared, scores_of_a.by_task(scale), scores_of_b.by_task(scale))
    flipped = [pair for pair in pairs if abs(pair["b"] - pair["a"]) > ROUNDING]
    if flipped and a.design.acted_in == b.design.acted_in:
        raise BadInput(f"{a.name} and {b.name} hold the same answers, so only their judging differs")

    originals = originals_of([tasks_of_a[pair["id"]] for pair in pairs], _question_fields(a, b))
    before = with_copies_merged({pair["id"]: [pair["a"]] for pair in pairs}, originals)
    after = with_copies_merged({pair["id"]: [pair["b"]] for pair in pairs}, originals)
    difference = paired_difference(before, after, largest=scale.width)
    left_out = len(tasks_of_a.keys() | tasks_of_b.keys()) - len(pairs)
    return {
        "verdict": difference.verdict,
        "difference": difference.mean,
        "interval": list(difference.interval) if difference.interval else None,
        "confidence": difference.confidence,
        "standard_error": difference.standard_error,
        "tasks": difference.tasks,
        "a": _side(a.summary, before),
        "b": _side(b.summary, after),
        "cost_difference_usd": _cost_difference(a.summary, b.summary),
        "flipped": sorted(flipped, key=lambda pair: -abs(pair["b"] - pair["a"])),
        "warnings": _warnings((a, b), left_out, copies=len(pairs) - difference.tasks),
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
    differences = {}
    for task in shared:
        if fields := difference_between(tasks[task], others[task]):
            differences[task] = fields
    if differences:
        counts = Counter(field for fields in differences.values() for field in fields)
        [(field, _)] = counts.most_common(1)
        example = next(task for task, fields in differences.items() if field in fields)
        raise BadInput(
            f"{name} and {other_name} have different tasks under the same ids, so they cannot be paired:"
            f' {len(differences):,} of {len(shared):,} differ, as "{example}" does in "{field}".'
            " Evaluate both on the same tasks. If only a reference was corrected, `dispatch rejudge` the older one."
        )
    return shared


def different_judges(name: str, other_name: str) -> BadInput:
    return BadInput(
        f"{name} and {other_name} have different judges, so their scores cannot be compared."
        f" Score the stored answers with one judge first, as in: dispatch rejudge {name} --config CONFIG"
    )


def _paired_means(
    shared: list[str], scores_of_a: Mapping[str, list[float]], scores_of_b: Mapping[str, list[float]]
) -> list[TaskPair]:
    pairs = [
        TaskPair(id=task, a=fmean(scores_of_a[task]), b=fmean(scores_of_b[task]))
        for task in shared
        if task in scores_of_a and task in scores_of_b
    ]
    missing = len(shared) - len(pairs)
    if are_too_many_missing(missing, len(shared)):
        raise NoVerdict(
            f"{missing:,} of the {len(shared):,} shared tasks lack a score on one side, over a tenth"
        )
    return pairs


def _side(summary: Summary, scores_by_task: Mapping[str, list[float]]) -> ComparedSide:
    return {
        "run_id": summary["run_id"],
        "stage": summary["stage"],
        "adapter": summary["adapter"],
        "runs": summary["runs"],
        "errors": summary["errors"],
        "unscored": summary["unscored"],
        "cost_usd": summary["cost_usd"],
        "known_cost_usd": summary["known_cost_usd"],
        "mean_score": fmean(fmean(scores) for scores in scores_by_task.values()),
    }


def _cost_difference(a: Summary, b: Summary) -> float | None:
    if a["cost_usd"] is None or b["cost_usd"] is None:
        return None
    return round(b["cost_usd"] - a["cost_usd"], 10)


def _question_fields(a: Evaluation, b: Evaluation) -> set[str] | None:
    """Rows are copies only if neither agent could tell them apart."""
    of_a, of_b = a.design.question_fields, b.design.question_fields
    return {*of_a, *of_b} if of_a and of_b else None


def _have_different_judges(a: Evaluation, b: Evaluation) -> bool:
    judges = {each.summary["judge_digest"] for each in (a, b)}
    if None not in judges:
        return len(judges) > 1
    # An earlier version did not record the judge. But if one answer got two scores, the judges differ.
    before, after = _scores_by_answer(a), _scores_by_answer(b)
    return any(scores.isdisjoint(after[answer]) for answer, scores in before.items() if answer in after)


def _scores_by_answer(evaluation: Evaluation) -> dict[str, set[float | None]]:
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
