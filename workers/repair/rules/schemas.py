"""The shapes of the process's documents, as JSON Schemas. Keys beyond these are always tolerated."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from workers.repair.documents import Document
from workers.repair.names import OPERATIONS, PROPOSED_ACTIONS, SCOPES

_TEXT = {"type": "string", "pattern": r"\S"}
_OBJECT = {"type": "object"}
_FLAG = {"type": "boolean"}
_FRACTION = {"type": "number", "minimum": 0, "maximum": 1}
_USD = {"minimum": 0, "maximum": 1e12}
_CONDITION = {"$ref": "#/$defs/condition"}


def _list(items: Document, least: int = 0) -> Document:
    return {"type": "array", "items": items} | ({"minItems": least} if least else {})


def _object(required: Mapping[str, Document], /, **optional: Document) -> Document:
    """An optional key may also be null."""
    nullable = {
        key: shape | {"type": [shape["type"], "null"]} if "type" in shape else shape
        for key, shape in optional.items()
    }
    return {"type": "object", "required": list(required), "properties": {**required, **nullable}}


def _when(key: str, value: str, required: Mapping[str, Document]) -> Document:
    return {"if": _object({key: {"const": value}}), "then": _object(required)}


_TEXTS = _list(_TEXT)
_DEFINITIONS = {
    "$defs": {
        "condition": {
            "type": ["object", "null"],
            "properties": {
                "all": _list(_CONDITION),
                "any": _list(_CONDITION),
                "not": _CONDITION,
                "key": _TEXT,
                "equals": {},
                "exists": _FLAG,
                "truthy": _FLAG,
            },
            "if": {"anyOf": [{"maxProperties": 0}, *({"required": [key]} for key in ("all", "any", "not"))]},
            "else": {"required": ["key"]},
        }
    }
}
_LOGIC_PROFILE = _object(
    {},
    closure_gates=_list(_object({"id": {}, "evidence_key": _TEXT}, expected={})),
    construction_gates=_list(_object({"id": {}}, construction_required=_TEXTS)),
    containment_gates=_list(_object({"id": {}}, when=_CONDITION, record_key=_TEXT, required_record=_TEXTS)),
    event_triggers=_list(_object({"id": {}}, when=_CONDITION, classification={}, repair_targets={})),
    agentic_review=_object({}, required=_FLAG, review_modes=_TEXTS),
)
_OPERATION_PROFILE = _object(
    {}, **{f"{name}_axes": _TEXTS for name in OPERATIONS}, agentic_orchestration=_OBJECT
)
_HISTORY = {"operation_history": _list({}), "agentic_operation_proposals": _list(_OBJECT)}

# Of what people supply, only the parts that the rules read are checked.
SUPPLIED_WORLD = _DEFINITIONS | _object(
    {},
    world_id=_TEXT,
    logic_profile=_LOGIC_PROFILE,
    operation_profile=_OPERATION_PROFILE,
    operation_handles=_OBJECT,
    **_HISTORY,
)
_SCORE = {"properties": {"reward": {"minimum": -1e12, "maximum": 1e12}}}
SUPPLIED_RUN = _object(
    {},
    evidence=_object({}, score=_SCORE),
    score=_SCORE,
    cost_usd=_USD,
    cost=_USD | {"properties": {"estimated_cost_usd": _USD}},
)

PROPOSAL = _object(
    {
        "status": {"const": "complete"},
        "operation": _OBJECT,
        "proposed_action": _TEXT | {"examples": list(PROPOSED_ACTIONS)},
        "rationale": _TEXT,
        "evidence_refs": _list(_TEXT, least=1),
        "confidence": _FRACTION,
    },
    repair_targets=_TEXTS,
    new_operation_handles=_OBJECT,
    world_patch=_OBJECT,
    requires_human_approval=_FLAG,
)
DECISION = _object(
    {
        "decision_id": _TEXT,
        "status": {"enum": ["accepted", "rejected", "needs_human_review"]},
        "decided_by": _TEXT,
        "rationale": _TEXT,
    },
    conditions={},
    proposal_digest=_TEXT,
) | _when("status", "accepted", {"scope": {"enum": list(SCOPES)}})
_STEP = _object(
    {
        "id": _TEXT,
        "world_ref": _TEXT,
        "kind": {"enum": ["deterministic_operation", "agentic_operation_proposal"]},
    },
    output_ref={"type": "string"},
    fallback_policy={},
) | {
    "allOf": [
        _when("kind", "deterministic_operation", {"operation": _OBJECT}),
        _when("kind", "agentic_operation_proposal", {"proposal": PROPOSAL}),
    ]
}
PLAN = _object(
    {"plan_id": _TEXT, "objective": _TEXT, "steps": _list(_STEP, least=1)}, brief_ref={}, acceptance_checks={}
)
FINDING = _object(
    {
        "id": _TEXT,
        "category": _TEXT,
        "evidence_refs": _list(_TEXT, least=1),
        "affected_claims": _list(_TEXT, least=1),
        "proposed_next_action": _TEXT,
        "confidence": _FRACTION,
    },
    is_event_candidate=_FLAG,
    repair_targets=_TEXTS,
)
PACKAGE_INPUT = _object(
    {
        "task_id": _TEXT,
        "brief": _OBJECT,
        "worlds": _list(_OBJECT),
        "allowed_operations": _TEXTS,
        "models": _list({}),
    },
    operation_plan=_OBJECT,
)

# What models must answer.
_BRIEF = _object(
    {
        "brief_id": _TEXT,
        "objective": _TEXT,
        "task_request": _TEXT,
        "evidence_requirements": _list(_TEXT, least=1),
    },
    constraints=_TEXTS,
    expected_outputs=_TEXTS,
    risk_notes=_TEXTS,
    attachments=_list(_OBJECT),
)
_WORLD = _object(
    {
        "world_id": _TEXT,
        "task_unit": _TEXT,
        "logic_profile": _LOGIC_PROFILE,
        "operation_profile": _OPERATION_PROFILE,
        "operation_handles": _OBJECT | {"additionalProperties": _object({"paths": _list(_TEXT, least=1)})},
    },
    name=_TEXT,
    evidence_profile=_OBJECT,
    governance_profile=_OBJECT,
    provenance=_OBJECT,
    **_HISTORY,
)
BRIEF_RESPONSE = _object({"problem_space_brief": _BRIEF})
WORLD_RESPONSE = _DEFINITIONS | _object({"world": _WORLD})
PLAN_RESPONSE = _object({"operation_plan": PLAN})
REVIEW_RESPONSE = _object({"status": _TEXT, "reviewed_modes": _TEXTS, "findings": _list(FINDING)})


def problems(schema: Document, document: Any, within: str = "") -> list[str]:
    """All that is wrong with the document, each as "place: what"."""
    found = []
    for error in Draft202012Validator(schema).iter_errors(document):
        place = _place([within, *error.absolute_path])
        found.append(f"{place}: {_wording(error)}" if place else _wording(error))
    return list(dict.fromkeys(found))


def _place(path: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).strip(".")


def _wording(error: ValidationError) -> str:
    if error.validator == "pattern":
        return "should not be blank"
    # The message begins with the value, which may be a whole world.
    value = repr(error.instance)
    return error.message.replace(value, textwrap.shorten(value[:200], 60, placeholder=" ..."), 1)
