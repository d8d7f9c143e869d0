"""Holds a run's evidence against a world's logic profile."""

from typing import Any

from workers.repair.documents import (
    MISSING,
    Document,
    at,
    evidence_of,
    is_number,
    is_set,
    section,
)

_DEFAULT_REVIEW_MODES = (
    "verifier_result",
    "output_artifacts",
    "trace",
    "source_authority",
    "rubric_scores",
    "contradiction_ledger",
)
_FINDING_FIELDS = ("id", "category", "evidence_refs", "affected_claims", "proposed_next_action")
# The categories of finding that are events, and what each asks to repair unless it says so itself.
EVENT_CATEGORIES = {
    "containment_gap": ["contradiction_ledger"],
    "verifier_language_gap": ["verifier", "world_schema"],
    "schema_gap": ["world_schema"],
    "evidence_gap": ["evidence_profile"],
    "governance_gap": ["governance"],
    "event_candidate": ["world_schema"],
}


def evaluate_logic(world: Document, run: Document) -> Document:
    profile, evidence = section(world, "logic_profile"), evidence_of(run)
    closures = [_closure(gate, evidence) for gate in _listed(profile, "closure_gates")]
    constructions = [_construction(gate, evidence) for gate in _listed(profile, "construction_gates")]
    containments = [_containment(gate, evidence) for gate in _listed(profile, "containment_gates")]
    review = _review(world, evidence.get("agentic_review"))
    events = [
        _copied(trigger, "id", "classification") | {"repair_targets": _listed(trigger, "repair_targets")}
        for trigger in _listed(profile, "event_triggers")
        if holds(trigger.get("when"), evidence)
    ]
    events += [_event_of(finding) for finding in review["findings"] if _is_event(finding)]

    seen = {result["status"] for result in [*closures, *constructions, *containments, review]}
    worst_first = {
        "invalid": "failed" in seen,
        "event_candidate": bool(events) or "uncontained" in seen,
        "review_required": bool(seen & {"required_missing", "incomplete"}),
        "unproven": "unproven" in seen,
    }
    return {
        "overall_status": next((status for status, applies in worst_first.items() if applies), "certified"),
        "closure_results": closures,
        "construction_results": constructions,
        "containment_results": containments,
        "agentic_review_result": review,
        "event_candidates": events,
    }


def holds(condition: Document | None, evidence: Document) -> bool:
    match condition:
        case {"all": parts}:
            return all(holds(part, evidence) for part in parts)
        case {"any": parts}:
            return any(holds(part, evidence) for part in parts)
        case {"not": opposite}:
            return not holds(opposite, evidence)
        case {"key": path, "equals": value}:
            return bool(at(evidence, path) == value)
        case {"key": path, "exists": wanted}:
            return bool((at(evidence, path) is not MISSING) == wanted)
        case {"key": path, **more}:
            return bool(is_set(evidence, path) == more.get("truthy", True))
    return True


def review_modes(world: Document) -> list[str]:
    modes = section(world, "logic_profile.agentic_review").get("review_modes")
    return list(_DEFAULT_REVIEW_MODES if modes is None else modes)


def _closure(gate: Document, evidence: Document) -> Document:
    expected, actual = gate.get("expected", True), at(evidence, gate["evidence_key"])
    return _copied(gate, "id", "evidence_key", "proposition", "authority", "failure_effect") | {
        "status": "certified" if actual == expected else "failed",
        "expected": expected,
        "actual": None if actual is MISSING else actual,
    }


def _construction(gate: Document, evidence: Document) -> Document:
    required = _listed(gate, "construction_required")
    absent = [path for path in required if not is_set(evidence, path)]
    return _copied(gate, "id", "proposition", "failure_effect") | {
        "status": "unproven" if absent else "proven",
        "construction_required": required,
        "missing_evidence": absent,
    }


def _containment(gate: Document, evidence: Document) -> Document:
    status, absent = "inactive", []
    if holds(gate.get("when"), evidence):
        record = section(evidence, gate.get("record_key") or "")
        absent = [path for path in _listed(gate, "required_record") if not is_set(record, path)]
        status = "uncontained" if absent else "contained"
    return _copied(gate, "id", "contradiction", "record_key", "failure_effect") | {
        "status": status,
        "missing_record_fields": absent,
    }


def _review(world: Document, review: Any) -> Document:
    required = at(world, "logic_profile.agentic_review.required") is not False
    wanted, covered = review_modes(world), _listed(review, "reviewed_modes")
    findings = _listed(review, "findings")
    uncovered = [mode for mode in wanted if mode not in covered]
    invalid = [
        {
            "index": index,
            "id": finding.get("id") if isinstance(finding, dict) else None,
            "missing_fields": gaps,
        }
        for index, finding in enumerate(findings)
        if (gaps := _gaps_in(finding))
    ]
    if not required and not review:
        status, uncovered = "not_required", []
    elif required and not isinstance(review, dict):
        status = "required_missing"
    else:
        status = "incomplete" if at(review, "status") != "complete" or uncovered or invalid else "complete"
    return {
        "status": status,
        "required": required,
        "required_modes": wanted,
        "reviewed_modes": covered,
        "findings": findings,
        "missing_modes": uncovered,
        "invalid_findings": invalid,
    }


def _gaps_in(finding: Any) -> list[str]:
    if not isinstance(finding, dict):
        return ["finding_object"]
    gaps = [name for name in _FINDING_FIELDS if finding.get(name) in (None, "", [])]
    is_confident = is_number(finding.get("confidence")) and 0 <= finding["confidence"] <= 1
    return gaps if is_confident else [*gaps, "confidence_0_to_1"]


def _is_event(finding: Any) -> bool:
    return at(finding, "is_event_candidate") is True or str(at(finding, "category")) in EVENT_CATEGORIES


def _event_of(finding: Document) -> Document:
    usual_targets = EVENT_CATEGORIES.get(str(finding.get("category")), [])
    return _copied(
        finding, "id", "evidence_refs", "affected_claims", "confidence", "proposed_next_action"
    ) | {
        "classification": finding.get("category"),
        "repair_targets": _listed(finding, "repair_targets") or list(usual_targets),
        "source": "agentic_review",
    }


def _listed(document: Any, key: str) -> list[Any]:
    value = at(document, key)
    if value is MISSING or value is None:
        return []
    return value if isinstance(value, list) else [value]


def _copied(document: Document, *keys: str) -> Document:
    return {key: document.get(key) for key in keys}
