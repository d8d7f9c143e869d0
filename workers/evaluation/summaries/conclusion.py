"""How an evaluation's card ends: with its summary, or those of its arms and their ranking."""

from collections.abc import Mapping
from typing import NamedTuple

from dispatch import Completed, Context, Failed
from workers.evaluation.reports.plain_text import headline
from workers.evaluation.reports.tables import arm_labels
from workers.evaluation.results.formats import MatrixSummary, Ranking, Summary
from workers.evaluation.results.ranking import equals_of_best, rank_evaluations, unranked
from workers.evaluation.results.scoring import NoVerdict
from workers.evaluation.schedules import Schedule
from workers.evaluation.summaries.summary import ArmResults, save_summary, summarize


class Fault(NamedTuple):
    code: str
    message: str


def conclude(
    card: Context, schedules: Mapping[str, Schedule], stopped_by: Fault | None
) -> Completed | Failed:
    """`schedules` are by arm. Without a matrix, the one name is empty."""
    arms = {
        arm: summarize(card, schedule, started_at=card.handle["started"], stopped_early=bool(stopped_by))
        for arm, schedule in schedules.items()
    }
    faults = (_fault_of(results.summary) for results in arms.values())
    fault = stopped_by or next(filter(None, faults), None)
    if only := arms.get(""):
        if fault:
            return Failed(*fault, output=only.summary, artifacts=only.artifacts)
        return Completed(headline(only.summary), only.summary, only.artifacts)
    matrix = MatrixSummary(
        run_id=card.run_id,
        stage=card.path,
        arms=[results.summary for results in arms.values()],
        ranking=_ranking(arms),
        raced=any(schedule.design.stops for schedule in schedules.values()),
    )
    artifacts = {f"{arm}/{name}": saved for arm in arms for name, saved in arms[arm].artifacts.items()}
    artifacts["summary.json"] = save_summary(card, matrix)
    if fault:
        return Failed(*fault, output=matrix, artifacts=artifacts)
    return Completed(_matrix_headline(matrix), matrix, artifacts)


def _fault_of(summary: Summary) -> Fault | None:
    where = f"in {summary['arm']}, " if summary["arm"] else ""
    if summary["errors"] == summary["runs"]:
        first = summary["failures"][0]["error"] if summary["failures"] else "there was none to judge"
        return Fault("ALL_RUNS_FAILED", f"{where}every trial failed. {first}")
    if summary["rehearsal"]:
        return None
    if summary["no_verdict"]:
        return Fault("NO_VERDICT", f"{where}there is no mean score: {summary['no_verdict']}")
    for name, judge in summary["judges"].items():
        if judge["no_verdict"]:
            return Fault(
                "NO_VERDICT", f'{where}the judge "{name}" gives no mean score: {judge["no_verdict"]}'
            )
    return None


def _ranking(arms: Mapping[str, ArmResults]) -> Ranking:
    summaries = {arm: results.summary for arm, results in arms.items()}
    was_dropped = {arm: bool(summary["dropped_after"]) for arm, summary in summaries.items()}
    whole = [results for arm, results in arms.items() if not was_dropped[arm]]
    if len({results.summary["judge_digest"] for results in whole}) > 1:
        return unranked(was_dropped, "the arms have different judges")
    if len({results.summary["tasks_digest"] for results in whole}) > 1:
        return unranked(was_dropped, "the arms have different tasks")
    scores = {arm: results.totals.scores for arm, results in arms.items()}
    try:
        return rank_evaluations(summaries, scores, whole[0].totals.originals)
    except NoVerdict as reason:
        return unranked(was_dropped, str(reason))


def _matrix_headline(matrix: MatrixSummary) -> str:
    summaries = {str(summary["arm"]): summary for summary in matrix["arms"]}
    best = matrix["ranking"]["best"]
    if best is None:
        return f"{len(summaries):,} arms, with no ranking: {matrix['ranking']['no_verdict']}"
    if equals := equals_of_best(matrix["ranking"]):
        return f"{len(equals):,} of {len(summaries):,} arms share the top score: {headline(summaries[best])}"
    return (
        f"the best of {len(summaries):,} arms is {arm_labels(summaries)[best]}: {headline(summaries[best])}"
    )
