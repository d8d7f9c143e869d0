"""Sets one candidate run beside one baseline run."""

from dispatch.rendering import markdown_report
from dispatch.views import Block, Note, Table
from workers.repair.documents import Document, as_json, evidence_of
from workers.repair.names import LEAST_GAIN
from workers.repair.rules.evaluations import refuse_unlike
from workers.repair.rules.logic import evaluate_logic
from workers.repair.rules.scoring import RunInWorld, gain, require_reward, reward_of, score

_CAVEAT = (
    "This is one run on each side, so it says nothing about noise. "
    "`dispatch compare` tests a difference over many tasks."
)


def compare(
    brief: Document, baseline: RunInWorld, candidate: RunInWorld, least_gain: float = LEAST_GAIN
) -> Document:
    require_reward(baseline.run, "the baseline's run")
    require_reward(candidate.run, "the candidate's run")
    refuse_unlike(baseline.run, candidate.run)
    old, new = _side("baseline", baseline), _side("candidate", candidate)
    deltas = {
        "score_value": _delta(old["score"]["value"], new["score"]["value"]),
        "reward": _delta(old["reward"], new["reward"]),
        "event_candidates": new["event_candidate_count"] - old["event_candidate_count"],
        "artifact_count": new["artifact_count"] - old["artifact_count"],
    }
    status, rationale = _recommendation(baseline, candidate, deltas, least_gain)
    return {
        "status": "complete",
        "brief_ref": brief.get("brief_id"),
        "objective": brief.get("objective"),
        "baseline": old,
        "candidate": new,
        "deltas": deltas,
        "recommendation": {"status": status, "rationale": rationale},
        "caveat": _CAVEAT,
    }


def report_files(comparison: Document) -> dict[str, str]:
    return {"comparison.json": as_json(comparison), "comparison.md": as_markdown(comparison)}


def as_markdown(comparison: Document) -> str:
    old, new, deltas = comparison["baseline"], comparison["candidate"], comparison["deltas"]
    rows = [
        ("World", old["world_id"], new["world_id"], None),
        ("Run", old["run_id"], new["run_id"], None),
        ("Logic", old["logic_status"], new["logic_status"], None),
        ("Score", old["score"]["value"], new["score"]["value"], deltas["score_value"]),
        ("Reward", old["reward"], new["reward"], deltas["reward"]),
        ("Events", old["event_candidate_count"], new["event_candidate_count"], deltas["event_candidates"]),
        ("Artifacts", old["artifact_count"], new["artifact_count"], deltas["artifact_count"]),
    ]
    cells = [[*row, None if change is None else f"{change:+g}"] for *row, change in rows]
    blocks: list[Block] = [
        Note("{status}: {rationale}".format_map(comparison["recommendation"])),
        Table("The two runs", ["", "Baseline", "Candidate", "Change"], cells),
        Note(comparison["caveat"]),
    ]
    subject = comparison["objective"] or comparison["brief_ref"] or "two runs"
    return markdown_report(f"Comparison: {subject}", blocks)


def _recommendation(
    baseline: RunInWorld, candidate: RunInWorld, deltas: Document, least_gain: float
) -> tuple[str, str]:
    # A candidate must not be rid of an event just because its world no longer looks for it.
    hides_events = _events(baseline.world, candidate.run) > _events(baseline.world, baseline.run)
    has_more_events = deltas["event_candidates"] > 0 or hides_events
    if gain(baseline, candidate) > least_gain and not has_more_events:
        return "candidate_improved", f"The score rose by more than {least_gain:g}, with no more events."
    if deltas["score_value"] < -least_gain:
        return "baseline_preferred", f"The score fell by more than {least_gain:g}."
    if has_more_events:
        where = "" if deltas["event_candidates"] > 0 else " under the baseline's world"
        return "needs_governance_review", f"The candidate's run raises more events{where}."
    if deltas["score_value"] > least_gain:
        return "no_clear_change", "The baseline's run scores about as well under the candidate's world."
    return "no_clear_change", f"The scores are within {least_gain:g} of each other."


def _side(label: str, entry: RunInWorld) -> Document:
    logic = evaluate_logic(entry.world, entry.run)
    artifacts = evidence_of(entry.run).get("artifacts")
    return {
        "label": label,
        "world_id": entry.world.get("world_id"),
        "run_id": entry.run.get("run_id"),
        "logic_status": logic["overall_status"],
        "score": score(entry.world, entry.run),
        "reward": reward_of(entry.run),
        "event_candidate_count": len(logic["event_candidates"]),
        "artifact_count": len(artifacts) if isinstance(artifacts, list | dict) else 0,
        "logic_evaluation": logic,
    }


def _events(world: Document, run: Document) -> int:
    return len(evaluate_logic(world, run)["event_candidates"])


def _delta(old: float | None, new: float | None) -> float | None:
    return None if old is None or new is None else round(new - old, 6)
