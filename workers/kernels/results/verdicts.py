"""A `kernel` card's output: the figures that people look for first, and then the full records."""

from typing import Any, NotRequired, TypedDict

from workers.kernels.records import FITTED_LIKELIHOOD
from workers.kernels.results.archive import Entry, EntryDocument, Figures


class Accuracy(TypedDict):
    rows: int
    rmse: float
    # The share of the rows that lie within their 95% interval.
    coverage: float


class TrialReport(TypedDict):
    method: str
    score: float | None
    trial_score: float | None
    parameters: dict[str, Any]
    error: str | None


class TuningReport(TypedDict):
    initial_score: float | None
    halton_score: float | None
    unused_parameters: list[str]
    scale_parameters: NotRequired[list[str]]
    not_tuned: list[str]
    at_edge: NotRequired[dict[str, str]]
    space: dict[str, dict[str, Any]]
    trials: list[TrialReport]


class Verdict(Figures, EntryDocument):
    """docs/reference/kernels.md explains the keys."""

    detail: str
    jitter: float | None
    condition_number: float | None
    fitted: dict[str, float] | None
    held_out: NotRequired[Accuracy | None]
    novelty: float | None
    novelty_band: NotRequired[str]
    nearest_kernel: NotRequired[str]
    stress_failures: list[str]
    isolation: str | None
    # With these two, the role can be the checker of a revise loop.
    passed: bool
    feedback: str
    data_notes: NotRequired[list[str]]
    cached: NotRequired[bool]
    tuning: NotRequired[TuningReport | None]
    synthesized: NotRequired[bool]
    # The commands add the file that the candidate came from.
    file: NotRequired[str]


def verdict_of(entry: Entry) -> Verdict:
    evidence = entry.evidence
    document = entry.as_json()
    evaluation = document["evaluation"] or {}
    failure = evidence.failure if evidence else None
    stress = evidence.stress if evidence else []
    detail = entry.error or (failure.detail if failure else "")
    # mypy cannot see that the unpacked figures hold none of the optional keys.
    return {
        **entry.figures(),  # type: ignore[typeddict-item]
        "detail": detail,
        "jitter": evaluation.get("jitter"),
        "condition_number": evaluation.get("condition_number"),
        "fitted": evaluation.get("fitted"),
        "held_out": None,
        "novelty": None,
        "stress_failures": [check.name for check in stress if not check.passed],
        "isolation": evidence.isolation if evidence else None,
        "passed": bool(evidence and evidence.accepted and not entry.error),
        "feedback": f"{failure.name}: {detail}" if failure else detail,
        "candidate": document["candidate"],
        "evidence": document["evidence"],
        "evaluation": document["evaluation"],
    }


def status_of(figures: Figures) -> str:
    if figures["accepted"]:
        return "accepted"
    return f"fails {figures['failed_check']}" if figures["failed_check"] else "not verified"


def summary_of(verdict: Verdict) -> str:
    summary = f"{verdict['name']}: {status_of(verdict)}"
    if verdict["score"] is not None:
        summary += f", score {verdict['score']:.6g}"
    if verdict["detail"]:
        summary += f" ({verdict['detail']})"
    return summary


def noise_of(verdict: Verdict) -> float | None:
    """The noise variance that the score was found at."""
    evaluation = verdict["evaluation"] or {}
    if verdict["fitted"] and evaluation["metadata"].get("objective") == FITTED_LIKELIHOOD:
        return verdict["fitted"]["noise"]
    return verdict["jitter"]


def held_out_cells(verdict: Verdict) -> tuple[str, str]:
    """Its RMSE and its coverage, or nothing."""
    held_out = verdict.get("held_out")
    if not held_out:
        return "", ""
    return figure(held_out["rmse"], 4), f"{held_out['coverage']:.0%}"


def edge_note(tuning: TuningReport) -> str:
    ends = [f"{path} ({end})" for path, end in tuning.get("at_edge", {}).items()]
    if not ends:
        return ""
    return (
        f"The best value is at the edge of its range for {', '.join(ends)}. A wider range may score higher."
    )


def figure(value: float | None, digits: int = 6) -> str:
    return "" if value is None else f"{value:.{digits}g}"
