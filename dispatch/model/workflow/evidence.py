"""SDTK's evidence document, and the contract that a stage can hold a result to."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from dispatch.model.contract.card import Card

EVIDENCE_SCHEMA = "sdtk.agent-evidence.v1"

_DEFAULTS: Mapping[str, Any] = {
    "summary": "",
    "verification_evidence": "",
    "commands_run": [],
    "blockers": [],
    "files_touched": [],
    "artifacts": [],
    "external_ids": {},
    "errors": [],
    "warnings": [],
    "fields": {},
}
# An agent is asked for one of the first two. Any word that is not here, such as "partial", is no success.
_SUCCESSES = {
    *("success", "no_op", "no-op", "noop", "succeeded", "successful"),
    *("ok", "pass", "passed", "true", "valid", "validated", "verified", "complete", "completed", "done"),
}
_KINDS: Mapping[type, str] = {str: "text", list: "a list", dict: "an object"}


def _identity(card: Card) -> dict[str, Any]:
    return {"run_id": card.run_id, "task_id": card.path, "role": card.role}


def make_evidence(card: Card, document: Mapping[str, Any]) -> dict[str, Any]:
    """A whole evidence document. Its ids are the card's, whatever `document` says."""
    blank = {key: type(value)() for key, value in _DEFAULTS.items()}
    return {
        "schema_version": EVIDENCE_SCHEMA,
        **blank,
        "stop_condition_hit": None,
        **document,
        **_identity(card),
    }


def shape_problems(document: Any) -> Iterator[str]:
    if not isinstance(document, dict):
        yield "evidence must be an object with at least a summary"
        return
    if document.get("schema_version", EVIDENCE_SCHEMA) != EVIDENCE_SCHEMA:
        yield f'schema_version: expected "{EVIDENCE_SCHEMA}", not "{document["schema_version"]}"'
    if not document.get("summary"):
        yield "summary: say in a sentence what was done"
    for key, default in _DEFAULTS.items():
        if key in document and not isinstance(document[key], type(default)):
            yield f"{key}: must be {_KINDS[type(default)]}"


def evidence_problems(card: Card, document: Any) -> list[str]:
    """Why this document cannot be this card's result."""
    if problems := list(shape_problems(document)):
        return problems
    problems = [
        f'{key}: the evidence is for "{document[key]}", but this card\'s is "{ours}"'
        for key, ours in _identity(card).items()
        if document.get(key) not in (None, ours)
    ]
    return problems + contract_problems(card, document["summary"], document)


def failed_validation(output: Any) -> str | None:
    """Why an evidence document, by its own `validation_status`, does not report a success."""
    if not isinstance(output, dict) or output.get("schema_version") != EVIDENCE_SCHEMA:
        return None
    fields = output.get("fields")
    status = fields.get("validation_status") if isinstance(fields, dict) else None
    if status is None or str(status).strip().lower() in _SUCCESSES:
        return None
    return f"its validation_status is {json.dumps(status, ensure_ascii=False)}: {output.get('summary')}"


def contract_problems(card: Card, summary: str, output: Any) -> list[str]:
    """How a result falls short of the card's `params.evidence_contract`."""
    contract = card.params.get("evidence_contract")
    if not contract:
        return []
    text = "\n".join([summary, *_texts(output)])
    problems = [
        f'evidence_contract: the result does not contain "{required}"'
        for required in contract.get("required_text", [])
        if required not in text
    ]
    if contract.get("require_structured_findings") and not _has_findings(output):
        problems.append("evidence_contract: fields.findings must list a claim, evidence and source for each")
    return problems


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        for inner in members:
            yield from _texts(inner)
    elif value is not None:
        yield value if isinstance(value, str) else json.dumps(value)


def _has_findings(output: Any) -> bool:
    fields = output.get("fields", output) if isinstance(output, dict) else None
    findings = fields.get("findings") if isinstance(fields, dict) else None
    if not isinstance(findings, list) or not findings:
        return False
    return all(
        isinstance(finding, dict) and all(finding.get(key) for key in ("claim", "evidence", "source"))
        for finding in findings
    )
