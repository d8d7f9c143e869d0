"""A `kernel` card's output: the figures that people look for first, and then the full records."""

from collections.abc import Mapping
from typing import Any

from workers.kernels.records import FITTED_LIKELIHOOD
from workers.kernels.results.archive import Entry


def verdict_of(entry: Entry) -> dict[str, Any]:
    evidence, evaluation, whole = entry.evidence, entry.evaluation, entry.as_json()
    failure = evidence.failure if evidence else None
    detail = entry.error or (failure.detail if failure else "")
    return {
        **{name: value for name, value in entry.row().items() if name != "selection_score"},
        "detail": detail,
        "jitter": evaluation and evaluation.jitter,
        "condition_number": evaluation and whole["evaluation"]["condition_number"],
        "fitted": evaluation and evaluation.fitted,
        "held_out": None,
        "novelty": None,
        "stress_failures": [
            check.name for check in (evidence.stress if evidence else ()) if not check.passed
        ],
        "isolation": evidence and evidence.isolation,
        # With these two, the role can be the checker of a revise loop.
        "passed": bool(evidence and evidence.accepted and not entry.error),
        "feedback": f"{failure.name}: {detail}" if failure else detail,
        **whole,
    }


def status_of(verdict: Mapping[str, Any]) -> str:
    if verdict["accepted"]:
        return "accepted"
    return f"fails {verdict['failed_check']}" if verdict["failed_check"] else "not verified"


def summary_of(verdict: dict[str, Any]) -> str:
    score = "" if verdict["score"] is None else f", score {verdict['score']:.6g}"
    return f"{verdict['name']}: {status_of(verdict)}{score}" + (
        f" ({verdict['detail']})" if verdict["detail"] else ""
    )


def noise_of(verdict: Mapping[str, Any]) -> float | None:
    """The noise variance that the score was found at."""
    evaluation = verdict["evaluation"] or {}
    is_fitted = evaluation.get("metadata", {}).get("objective") == FITTED_LIKELIHOOD
    noise: float | None = verdict["fitted"]["noise"] if is_fitted else verdict["jitter"]
    return noise


def edge_note(tuning: Mapping[str, Any]) -> str:
    ends = [f"{path} ({end})" for path, end in tuning.get("at_edge", {}).items()]
    if not ends:
        return ""
    return (
        f"The best value is at the edge of its range for {', '.join(ends)}. A wider range may score higher."
    )


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def figure(value: float | None, digits: int = 6) -> str:
    return "" if value is None else f"{value:.{digits}g}"
