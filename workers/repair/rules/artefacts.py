"""Takes in the documents that people supply: from files, from earlier stages and from `dispatch complete`."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from dispatch.files import read_document
from workers.repair.documents import Document, at
from workers.repair.names import ARTEFACTS
from workers.repair.rules import evaluations, governance, schemas
from workers.repair.rules.plans import plan_problems
from workers.repair.rules.scoring import NO_REWARD, reward_of, reward_problems

# The other keys under which an artefact may be wrapped.
_ALIASES = {
    "problem_space_brief": "brief",
    "run": "task_run",
    "plan": "operation_plan",
    "proposal": "governance_proposal",
    "decision": "governance_decision",
} | {kind: kind for kind in ARTEFACTS}
# Keys that tell what a document is, the surest first. A run may well name its world, so the later artefacts come first.
_MARKS = {
    "governance_decision": ("decision_id", "decided_by"),
    "governance_proposal": ("proposed_action", "evidence_refs"),
    "operation_plan": ("plan_id", "steps"),
    "task_run": ("run_id", "evidence", "score", "mean_score"),
    "world": ("world_id", "logic_profile", "operation_profile"),
    "brief": ("brief_id", "objective", "task_request"),
}
_SHAPES = {"world": schemas.SUPPLIED_WORLD, "task_run": schemas.SUPPLIED_RUN}


def read(kind: str, path: Path) -> Document:
    return usable(kind, read_document(path), str(path))


def usable(kind: str, document: Any, source: str = "") -> Document:
    """The artefact, if the rules can read it. A faulty plan or decision passes: it has a named state."""
    if not isinstance(document, dict):
        raise BadInput(Problem(f"should be one object: the {spoken(kind)}", source))
    # YAML allows keys that are not text, which no path could name.
    bare = _bare(kind, json.loads(json.dumps(document, default=str)))
    if kind == "task_run" and evaluations.is_summary(bare):
        try:
            bare = evaluations.as_task_run(bare)
        except BadInput as error:
            raise BadInput(Problem(str(error), source)) from None
    by_id = [other for other, marks in _MARKS.items() if marks[0] in bare]
    if kind in _MARKS and by_id and kind not in _kinds_marked(bare):
        raise BadInput(Problem(f"looks like a {spoken(by_id[0])}, not a {spoken(kind)}", source))
    found = schemas.problems(_SHAPES.get(kind, {}), bare)
    if kind == "task_run":
        found += reward_problems(bare)
    if found:
        raise BadInput(*(Problem(each, source) for each in found))
    return bare


def handed_in(evidence: Any, awaited: Collection[str], context: Mapping[str, Any]) -> dict[str, Document]:
    """The awaited artefacts in a piece of evidence. Raises BadInput for one that would end the process."""
    wanted = " or ".join(f"a {spoken(kind)}" for kind in awaited)
    if not isinstance(evidence, dict):
        raise BadInput(f"should be one object: {wanted}")
    if evidence and evidence.keys() <= _ALIASES.keys():
        given = {_ALIASES[key]: value for key, value in evidence.items()}
    elif looks_like := _kinds_marked(evidence):
        given = {next((kind for kind in looks_like if kind in awaited), looks_like[0]): evidence}
    else:
        raise BadInput(f"is not {wanted}: it has no {' or '.join(_MARKS[kind][0] for kind in awaited)}")
    if unwanted := [kind for kind in given if kind not in awaited]:
        raise BadInput(f"holds a {spoken(unwanted[0])}, but the card waits for {wanted}")
    documents = {kind: usable(kind, document) for kind, document in given.items()}
    if found := faults({**context, **documents}):
        raise BadInput(*found)
    return documents


def faults(known: Mapping[str, Any]) -> list[str]:
    """What a card refuses at once, where a command would end in a named state and could be run again."""
    found = []
    if known.get("world") is not None and not known["world"].get("world_id"):
        found.append("world: needs a world_id, by which plans refer to it")
    if known.get("is_ranked") and (run := known.get("task_run")) is not None:
        if reward_of(run) is None:
            found.append(f"task run: {NO_REWARD}")
        found += evaluations.differences(known.get("measured_by", {}), run)
    if (plan := known.get("operation_plan")) is not None:
        world_id = known.get("world_id") or (known.get("world") or {}).get("world_id")
        found += plan_problems(plan, [world_id]) if world_id else schemas.problems(schemas.PLAN, plan, "plan")
    proposal, decision = known.get("governance_proposal"), known.get("governance_decision")
    found += governance.form_problems(proposal, decision)
    if not found and proposal and decision and decision["status"] != "rejected":
        found += governance.obstacles(proposal, dict(known))
    return found


def is_made_up(value: Any) -> bool:
    """A rehearsed stage hands on a placeholder, or synthesized evidence."""
    return not isinstance(value, dict) or True in (at(value, "fields.synthesized"), value.get("rehearsal"))


def spoken(kind: str) -> str:
    return kind.removeprefix("governance_").removeprefix("operation_").replace("_", " ")


def _bare(kind: str, document: Document) -> Document:
    """The artefact itself, if it came under its name, as in {"world": {...}}."""
    inner = [
        value for key, value in document.items() if _ALIASES.get(key) == kind and isinstance(value, dict)
    ]
    return inner[0] if inner and kind not in _kinds_marked(document) else document


def _kinds_marked(document: Document) -> list[str]:
    return [kind for kind, marks in _MARKS.items() if document.keys() & marks]
