"""One number for a run."""

from collections.abc import Iterator
from dataclasses import dataclass

from dispatch import BadInput, Problem
from workers.repair.documents import Document, at, evidence_of, is_number, is_set, section
from workers.repair.names import SHARED_SCOPES
from workers.repair.rules.logic import evaluate_logic

_WEIGHTS = {
    "verifier_reward": 0.55,
    "logic_certified": 0.20,
    "review_complete": 0.15,
    "evidence_completeness": 0.10,
    "governance_churn_penalty": -1,
    "unresolved_wait_penalty": -1,
}
NO_REWARD = "has no reward. Give it score.reward or score.passed, or use an evaluation's summary.json."
_EVIDENCE_PARTS = ("score", "artifacts", "agentic_review")


@dataclass(frozen=True)
class RunInWorld:
    """A run, and the world that it was made in."""

    world: Document
    run: Document


def reward_of(run: Document) -> float | None:
    reward, passed = at(evidence_of(run), "score.reward"), at(evidence_of(run), "score.passed")
    if is_number(reward):
        return float(reward)
    return float(passed) if isinstance(passed, bool) else None


def reward_problems(run: Document) -> list[str]:
    reward = section(evidence_of(run), "score").get("reward")
    if reward is None or (is_number(reward) and 0 <= reward <= 1):
        return []
    return [f"score.reward should be a number from 0 to 1, not {reward!r:.40}"]


def require_reward(run: Document, source: str) -> None:
    """For runs that are ranked. One without a reward would rank as if it had failed."""
    if reward_of(run) is None:
        raise BadInput(Problem(NO_REWARD, source))


def doubts_about(run: Document) -> Iterator[str]:
    """Where the score may not be what the run's author meant."""
    review = section(evidence_of(run), "agentic_review")
    if review and review.get("status") != "complete":
        yield f'agentic_review.status is {review.get("status")!r:.40}, not "complete", so the review certifies nothing'


def score(world: Document, run: Document, *, status: str = "", decision: Document | None = None) -> Document:
    """The process's `status` and the `decision` that it applied bring the two penalties."""
    evidence = evidence_of(run)
    components = {
        "verifier_reward": _clamped(reward_of(run) or 0.0),
        "logic_certified": float(evaluate_logic(world, run)["overall_status"] == "certified"),
        "review_complete": float(at(evidence, "agentic_review.status") in ("complete", "certified")),
        "evidence_completeness": sum(is_set(evidence, part) for part in _EVIDENCE_PARTS)
        / len(_EVIDENCE_PARTS),
        "governance_churn_penalty": 0.05 if at(decision, "scope") in SHARED_SCOPES else 0.0,
        "unresolved_wait_penalty": 0.1 if status.startswith("awaiting_") else 0.0,
    }
    total = sum(_WEIGHTS[name] * value for name, value in components.items())
    return {"value": round(_clamped(total), 6), "components": components}


def merit(world: Document, run: Document) -> float:
    """The score without penalties, which tell of the process and not of the run."""
    return float(score(world, run)["value"])


def gain(old: RunInWorld, new: RunInWorld) -> float:
    """How much better the new run is, leaving out what a more lenient world would give the old one too."""
    to_beat = max(merit(old.world, old.run), merit(new.world, old.run))
    return round(merit(new.world, new.run) - to_beat, 6)


def _clamped(value: float) -> float:
    return min(max(value, 0.0), 1.0)
