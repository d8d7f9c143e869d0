"""The gate for CI. It passes only on evidence: whatever is missing or in doubt counts against the agent."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import TypedDict

from dispatch import BadInput, Refused
from workers.evaluation.results.comparison import baseline_of, compare, difference_of
from workers.evaluation.results.ranking import ERROR_RATE
from workers.evaluation.results.scoring import NoVerdict, are_too_many_missing
from workers.evaluation.results.source import Results
from workers.evaluation.results.stored import Evaluation
from workers.stats import Difference, mean_difference
from workers.stats.estimates import ROUNDING

# Past this share, crashes are more likely an outage in words that we do not know than hard tasks.
_MOST_CRASHES = 0.1


class Check(TypedDict):
    # "ran", "max-unscored", "fail-under" or "fail-on".
    name: str
    arm: str | None
    passed: bool
    message: str


class GateResult(TypedDict):
    passed: bool
    checks: list[Check]


@dataclass(frozen=True)
class Gate:
    fails_on_worse: bool = False
    fail_under: float | None = None
    max_unscored: float = 0.0

    def check(self, evaluation: Evaluation, baseline: Results | None) -> GateResult:
        """A matrix passes if every arm does."""
        if reason := _why_no_evidence(evaluation):
            return {"passed": False, "checks": [Check(name="ran", arm=None, passed=False, message=reason)]}
        checks = [
            Check(name=name, arm=arm.arm, passed=passed, message=message)
            for arm in evaluation.arms
            for name, (passed, message) in self._checks_of(arm, baseline, len(evaluation.arms))
        ]
        if evaluation.card.error and all(check["passed"] for check in checks):
            checks.append(Check(name="ran", arm=None, passed=False, message=evaluation.card.error.message))
        return {"passed": all(check["passed"] for check in checks), "checks": checks}

    def baseline_problem(self, baseline: Results, task_ids: Collection[str], arms: int) -> str | None:
        """Why a regression on these tasks could go unseen. This is known before they are run."""
        passed, message = self._few_enough_lost(baseline)
        if not passed:
            return f"the baseline {baseline.name} would set the bar too low: {message}"
        scored = baseline.sheet.scores().tasks
        covered = [task for task in task_ids if task in scored]
        if are_too_many_missing(len(task_ids) - len(covered), len(task_ids)):
            return (
                f"the baseline {baseline.name} has a score for only {len(covered):,} of the {len(task_ids):,}"
                " tasks, and a gate needs nine tenths. Evaluate the baseline on these tasks."
            )
        distinct = len({baseline.sheet.original_of(task) for task in covered})
        if mean_difference([-1.0] * distinct, _confidence(arms)).verdict != "worse":
            return f"the tasks are too few ({distinct:,}): even a loss on every one would be inconclusive"
        return None

    def _checks_of(
        self, arm: Evaluation, baseline: Results | None, arms: int
    ) -> Iterator[tuple[str, tuple[bool, str]]]:
        if reason := _why_no_score(arm):
            yield "ran", (False, reason)
            return
        yield "max-unscored", self._few_enough_lost(arm)
        if self.fail_under is not None:
            yield "fail-under", _high_enough(arm, self.fail_under)
        if self.fails_on_worse:
            yield "fail-on", self._no_worse(arm, baseline, arms)

    def _few_enough_lost(self, results: Results) -> tuple[bool, str]:
        summary = results.summary
        planned = summary["tasks"] * summary["repeats"]
        causes = {
            "without a score": summary["missing"],
            "timed out, lost a connection or lack a judge's verdict": results.sheet.interrupted,
        }
        if summary["agent_errors"] > _MOST_CRASHES * planned + ROUNDING:
            causes["crashed, which is too many to tell from an outage"] = results.sheet.other_crashes
        lost = sum(causes.values())
        if not lost:
            return True, f"none of the {planned:,} trials was lost"
        counts = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
        passed = lost / planned <= self.max_unscored + ROUNDING
        return passed, (
            f"{lost:,} of {planned:,} trials were lost ({counts}). That is a share of {lost / planned:.3g},"
            f" and --max-unscored allows {self.max_unscored:g}"
        )

    def _no_worse(self, arm: Evaluation, baseline: Results | None, arms: int) -> tuple[bool, str]:
        if baseline is None:
            return False, "there is no baseline to compare with"
        try:
            baseline = baseline_of(arm, baseline)
            compare(baseline, arm)
            if baseline.sheet.acted_in == arm.sheet.acted_in:
                return False, f"the baseline {baseline.name} holds this evaluation's own answers"
            if problem := self.baseline_problem(baseline, arm.sheet.tasks, arms):
                return False, problem
            found = difference_of(baseline.sheet, arm.sheet, _confidence(arms))
            at_worst = difference_of(
                baseline.sheet, arm.sheet.at_worst(arm.summary["repeats"]), _confidence(arms)
            )
        except (BadInput, NoVerdict, Refused) as reason:
            return False, f"there is no comparison with the baseline: {reason}"
        # More losses also widen the interval, so the worst case alone would not do.
        if found.verdict == "worse":
            return False, f"it is worse than the baseline: {_described(found)}"
        if at_worst.verdict == "worse":
            return (
                False,
                f"it is worse than the baseline if the unscored trials failed: {_described(at_worst)}",
            )
        return True, f"it is not shown to be worse than the baseline: {_described(found)}"


def _why_no_evidence(evaluation: Evaluation) -> str | None:
    card = evaluation.card
    if not evaluation.has_results:
        return evaluation.no_results
    if card.mode != "live":
        return f"it ran in the mode {card.mode}, which says nothing about today's agent"
    return None


def _why_no_score(arm: Evaluation) -> str | None:
    summary = arm.summary
    if not arm.ran_live:
        return "a mock or a replay stood in for the agent or a judge"
    if summary.get("dropped_after") is not None:
        return "the race dropped it, so it has no score on all the tasks"
    if summary["no_verdict"]:
        return f"there is no mean score: {summary['no_verdict']}"
    if summary.get("reused") and not summary["rejudged_from"]:
        return f"{summary['reused']:,} answers were reused, which could hide an outage. Evaluate with --fresh"
    return None


def _high_enough(arm: Evaluation, least: float) -> tuple[bool, str]:
    summary = arm.summary
    mean = summary["mean_score"]
    assert mean is not None
    if mean < least - ROUNDING:
        return False, f"the mean score is {mean:.6g}, under {least:g}"
    if not summary["missing"]:
        return True, f"the mean score is {mean:.6g}, not under {least:g}"
    worst_case = arm.sheet.at_worst(summary["repeats"]).scores()
    scale = worst_case.scale
    if scale.lowest is None:
        return (
            False,
            "the unscored trials could have any score, as judge.score_range does not give the lowest",
        )
    by_task = worst_case.by_task(scale)
    at_worst = fmean(score for scores in by_task.values() for score in scores)
    passed = at_worst >= least - ROUNDING
    outcome = f"{'not under' if passed else 'under'} {least:g}"
    return (
        passed,
        f"the mean score is {mean:.6g}, and {at_worst:.6g} if the unscored trials failed: {outcome}",
    )


def _confidence(arms: int) -> float:
    """The arms share the error, so that an unchanged matrix fails no more often than one evaluation."""
    return 1 - ERROR_RATE / arms


def _described(difference: Difference) -> str:
    bounds = f"{difference.confidence * 100:.4g}% interval {difference.low:+.3f} to {difference.high:+.3f}"
    return f"{difference.mean:+.3f} ({bounds}; tasks paired: {difference.tasks:,})"


def check_text(check: Check) -> str:
    return f"{check['arm']}: {check['message']}" if check["arm"] else check["message"]
