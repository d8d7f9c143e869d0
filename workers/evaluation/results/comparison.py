"""Two evaluations, paired by task."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from dispatch import BadInput, digest
from workers.evaluation.results.files import without_folders
from workers.evaluation.results.formats import ComparedSide, Comparison, Summary, TaskPair
from workers.evaluation.results.scoring import (
    NoVerdict,
    are_too_many_missing,
    common_scale,
    with_copies_merged,
)
from workers.evaluation.results.sheet import ScoreSheet
from workers.evaluation.results.source import Results
from workers.evaluation.tasks.identity import difference_between
from workers.stats import Difference, paired_difference
from workers.stats.estimates import ROUNDING

# By task id, a digest of each field.
TaskFields = Mapping[str, Mapping[str, str]]


def compare(a: Results, b: Results) -> Comparison:
    """B minus A, over the tasks that both scored.

    Raises BadInput for evaluations that measure different things, and NoVerdict if scores are lacking.
    """
    require_verdict(a)
    require_verdict(b)
    require_same_measure(a, b)
    pairs = task_pairs(a.sheet, b.sheet)
    shared = len(a.sheet.tasks.keys() & b.sheet.tasks.keys())
    missing = shared - len(pairs)
    if are_too_many_missing(missing, shared):
        raise NoVerdict(f"{missing:,} of the {shared:,} shared tasks lack a score on one side, over a tenth")
    flipped = [pair for pair in pairs if abs(pair["b"] - pair["a"]) > ROUNDING]
    if flipped and a.sheet.acted_in == b.sheet.acted_in:
        raise BadInput(f"{a.name} and {b.name} hold the same answers, so only their judging differs")

    before, after = _merged(pairs, [a.sheet, b.sheet])
    difference = paired_difference(before, after, largest=_widest_difference(a.sheet, b.sheet))
    left_out = len(a.sheet.tasks.keys() | b.sheet.tasks.keys()) - len(pairs)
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
        "flipped": sorted(flipped, key=lambda pair: (pair["b"] > pair["a"], -abs(pair["b"] - pair["a"]))),
        "warnings": _warnings((a, b), left_out, copies=len(pairs) - difference.tasks),
    }


def difference_of(a: ScoreSheet, b: ScoreSheet, confidence: float) -> Difference:
    """The figures of `compare` alone, without its checks."""
    before, after = _merged(task_pairs(a, b), [a, b])
    return paired_difference(before, after, confidence, largest=_widest_difference(a, b))


def baseline_of(arm: Results, baseline: Results) -> Results:
    """What an arm is compared with: the baseline or, if that is a matrix, its arm with the same settings."""
    if not baseline.is_matrix:
        return baseline
    return arm_with(arm.summary.get("settings") or {}, baseline)


def arm_with(settings: Mapping[str, object], matrix: Results) -> Results:
    if not settings:
        matrix.require_single()
    # A folder has only the last part of an absolute path.
    for wanted in (settings, without_folders({"settings": settings})["settings"]):
        for arm in matrix.arms:
            if arm.summary["settings"] == wanted:
                return arm
    written = ", ".join(f"{key}={value}" for key, value in settings.items())
    raise BadInput(f"the baseline {matrix.name} has no arm with {written}")


def require_same_measure(a: Results, b: Results) -> None:
    shared_tasks(a.name, a.sheet.fields, b.name, b.sheet.fields)
    if _have_different_judges(a, b):
        raise different_judges(a.name, b.name)


def require_verdict(evaluation: Results) -> None:
    if reason := evaluation.summary["no_verdict"]:
        raise NoVerdict(f"{evaluation.name} has no mean score: {reason}")


def shared_tasks(name: str, tasks: TaskFields, other_name: str, others: TaskFields) -> list[str]:
    """The ids that both have. Raises BadInput if there are none, or if one stands for two different tasks."""
    shared = [task for task in tasks if task in others]
    if not shared:
        raise BadInput(f"{name} and {other_name} have no task in common")
    differences = {}
    for task in shared:
        if tasks[task] == others[task]:
            continue
        if fields := difference_between(dict(tasks[task]), dict(others[task])):
            differences[task] = fields
    if differences:
        counts = Counter(field for fields in differences.values() for field in fields)
        [(field, _)] = counts.most_common(1)
        example = next(task for task, fields in differences.items() if field in fields)
        advice = "Evaluate both on the same tasks. If only a reference was corrected, `dispatch rejudge` the older one."
        if moved_to := next((task for task in others if others[task] == tasks[example]), None):
            advice = (
                f'That task is "{moved_to}" in the second. In a file without ids, a row is known by its position:'
                " add new rows at the end, or give each row an id."
            )
        raise BadInput(
            f"{name} and {other_name} have different tasks under the same ids, so they cannot be paired:"
            f' {len(differences):,} of {len(shared):,} differ, as "{example}" does in "{field}".'
            f" {advice}"
        )
    return shared


def different_judges(name: str, other_name: str) -> BadInput:
    return BadInput(
        f"{name} and {other_name} have different judges, so their scores cannot be compared."
        f" Score the stored answers with one judge first, as in: dispatch rejudge {name} --config CONFIG"
    )


def _widest_difference(a: ScoreSheet, b: ScoreSheet) -> float | None:
    return common_scale([a.scores(), b.scores()]).width


def task_pairs(a: ScoreSheet, b: ScoreSheet) -> list[TaskPair]:
    """Raises NoVerdict if it is not known what a crash counts as."""
    sides = [a.scores(), b.scores()]
    scale = common_scale(sides)
    before, after = (side.by_task(scale) for side in sides)
    return [
        TaskPair(id=task, a=fmean(before[task]), b=fmean(after[task])) for task in before if task in after
    ]


def originals_in(sheets: Sequence[ScoreSheet], task_ids: Collection[str]) -> dict[str, str]:
    """For each of these tasks, the first that asks the same. Rows are copies only if no agent could tell them apart."""
    first_ids: dict[tuple[str, ...], str] = {}
    originals = {}
    for task in task_ids:
        question = tuple(sheet.original_of(task) for sheet in sheets)
        originals[task] = first_ids.setdefault(question, task)
    return originals


def _merged(
    pairs: Sequence[TaskPair], sheets: Sequence[ScoreSheet]
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    originals = originals_in(sheets, [pair["id"] for pair in pairs])
    before = with_copies_merged({pair["id"]: [pair["a"]] for pair in pairs}, originals)
    after = with_copies_merged({pair["id"]: [pair["b"]] for pair in pairs}, originals)
    return before, after


def _side(summary: Summary, scores_by_task: Mapping[str, list[float]]) -> ComparedSide:
    return {
        "run_id": summary["run_id"],
        "stage": summary["stage"],
        "model": summary.get("model"),
        "prompt": summary.get("prompt"),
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


def _have_different_judges(a: Results, b: Results) -> bool:
    judges = {each.summary["judge_digest"] for each in (a, b)}
    if None not in judges:
        return len(judges) > 1
    # An earlier version did not record the judge. But if one answer got two scores, the judges differ.
    before, after = _scores_by_answer(a), _scores_by_answer(b)
    return any(scores.isdisjoint(after[answer]) for answer, scores in before.items() if answer in after)


def _scores_by_answer(evaluation: Results) -> dict[str, set[float | None]]:
    scores = defaultdict(set)
    for row in evaluation.rows():
        if row["status"] == "ok":
            scores[digest([str(row["id"]), row["output"]])].add(row["judge"]["score"])
    return scores


def _warnings(evaluations: Collection[Results], left_out: int, copies: int) -> list[str]:
    warnings = []
    if left_out:
        warnings.append(f"tasks that are not scored in both are left out: {left_out:,}")
    if copies:
        warnings.append(f"copies of another task count as its repeats: {copies:,}")
    for each in evaluations:
        if each.summary.get("dropped_after") is not None:
            warnings.append(f"a race dropped {each.name} for its low scores, so they are likely too low")
    return warnings + unrecorded_judges(evaluations)


def unrecorded_judges(evaluations: Collection[Results]) -> list[str]:
    return [
        f"{each.name} did not record its judge. To be sure of it: dispatch rejudge {each.name}"
        for each in evaluations
        if each.summary["judge_digest"] is None
    ]
