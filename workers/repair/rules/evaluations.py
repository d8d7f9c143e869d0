"""An evaluation's summary as a task run."""

from dispatch import BadInput
from workers.repair.documents import Document, evidence_of, is_number, section
from workers.stats import Scale

# What a person may add to a copy of the summary.
_EVIDENCE = ("agentic_review", "artifacts")
_MUST_MATCH = {
    "tasks_digest": "different tasks",
    "judge_digest": "different judges",
    "score_range": "different scales",
}


def is_summary(document: Document) -> bool:
    return "mean_score" in document and not document.keys() & {"evidence", "score"}


def as_task_run(summary: Document) -> Document:
    """Its mean score, scaled to 0..1, is the reward. Raises BadInput if it has none."""
    mean = summary["mean_score"]
    if not is_number(mean):
        raise BadInput(
            f"the evaluation has no mean score: {summary.get('no_verdict') or 'nothing was scored'}"
        )
    if "no_verdict" not in summary and any(map(summary.get, ("judge_errors", "unscored", "synthesized"))):
        raise BadInput(
            "its mean may count runs that have no score. Write the summary again:"
            f" dispatch eval --collect {summary.get('run_id')} --output DIR"
        )
    scale = Scale(*summary["score_range"]) if "score_range" in summary else Scale.of(None, [mean])
    if scale.lowest is None or scale.width is None:
        raise BadInput(
            "its scores are not from 0 to 1, and their range is not known."
            f" Run: dispatch rejudge {summary.get('run_id')} 'judge.score_range=[LOWEST,HIGHEST]'"
        )
    evidence = {"score": {"reward": (mean - scale.lowest) / scale.width}, "evaluation": summary}
    run = {
        "run_id": summary.get("run_id"),
        "evidence": evidence | {key: summary[key] for key in _EVIDENCE if key in summary},
    }
    costs = [summary[key] for key in ("known_cost_usd", "judge_cost_usd") if is_number(summary.get(key))]
    return run | {"cost_usd": sum(costs)} if costs else run


def measured_by(run: Document) -> Document:
    """What identifies its tasks, its judge and its scale, if it is an evaluation."""
    summary = section(evidence_of(run), "evaluation")
    return {key: summary[key] for key in _MUST_MATCH if summary.get(key)}


def differences(earlier: Document, run: Document) -> list[str]:
    """Why a task run cannot be compared with evaluations that were measured by `earlier`."""
    return [
        f"the two evaluations had {_MUST_MATCH[key]}, so their scores cannot be compared"
        for key, value in measured_by(run).items()
        if earlier.get(key, value) != value
    ]


def refuse_unlike(*runs: Document) -> None:
    """Task runs that are evaluations must have measured the same thing."""
    earlier: Document = {}
    for run in runs:
        if found := differences(earlier, run):
            raise BadInput(*found)
        earlier |= measured_by(run)
