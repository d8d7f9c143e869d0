"""Who may accept which change. The commands and the card all decide through `govern`."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from dispatch import digest
from workers.repair.documents import Document, process_id_for, section
from workers.repair.names import SCOPES, SHARED_SCOPES
from workers.repair.rules import requests, schemas
from workers.repair.rules.operations import name_of


@dataclass(frozen=True)
class Ruling:
    """A person's word. It is `verified` if it was given on the board, and not merely claimed by a file."""

    kind: Literal["approve", "reject", "needs_changes"]
    by: str
    verified: bool
    note: str = ""
    subject: str | None = None


def claimed_ruling(decision: Document) -> Ruling | None:
    """For the commands, which have no board to ask and change no world."""
    is_claimed = str(decision.get("decided_by")).lower() == "human"
    return Ruling("approve", "human", verified=False) if is_claimed else None


def needs_person(proposal: Document, decision: Document, require_human_for: Collection[str] = ()) -> bool:
    if decision.get("status") != "accepted":
        return decision.get("status") == "needs_human_review"
    is_automatic = decision.get("scope") == "run_only" and "run_only" not in require_human_for
    return not is_automatic or proposal.get("requires_human_approval") is True


def scope_at_stake(proposal: Document, decision: Document) -> str:
    """What a person who approves would grant. A decision that defers to them need not name a scope."""
    if decision.get("scope") in SCOPES:
        return str(decision["scope"])
    targets = proposal.get("repair_targets") or []
    return next((scope for scope in reversed(SHARED_SCOPES) if scope in targets), "run_only")


def as_ruled(proposal: Document, decision: Document, ruling: Ruling) -> Document:
    """The decision as a person on the board has made it."""
    return decision | {
        "status": "accepted" if ruling.kind == "approve" else "rejected",
        "scope": scope_at_stake(proposal, decision),
        "decided_by": ruling.by,
        "rationale": ruling.note or decision["rationale"],
        "referred_by": decision["decided_by"],
    }


def review_packet(process_id: str, brief: Document, world: Document, execution: Document) -> Document:
    blocked = [
        {
            "candidate_id": f"pending.{index}",
            "kind": "blocked_operation",
            "step_id": step["step_id"],
            "fallback_policy": step["fallback_policy"],
            "orchestration_request": step["request"],
        }
        for index, step in enumerate(execution["pending_orchestration_requests"])
    ]
    recorded = [
        {
            "candidate_id": f"{name}.proposal.{index}",
            "kind": "agentic_operation_proposal",
            "world_ref": name,
            "proposal": proposal,
            "proposal_digest": digest(proposal),
        }
        for name, made in execution["worlds"].items()
        for index, proposal in enumerate(made.get("agentic_operation_proposals") or [])
    ]
    return {
        "process_id": process_id,
        "stage": "governance_review",
        "status": "awaiting_governance_decision",
        "brief": brief,
        "source_world": world,
        "candidates": blocked + recorded,
        "plan_errors": execution["errors"],
        "response_schema": schemas.DECISION,
    }


def form_problems(proposal: Document | None, decision: Document | None) -> list[str]:
    """What is wrong with those of the two that are there."""
    found = []
    if proposal is not None:
        found += schemas.problems(schemas.PROPOSAL, proposal, "proposal")
    if decision is not None:
        found += schemas.problems(schemas.DECISION, decision, "decision")
    if proposal and decision and decision.get("proposal_digest") not in (None, digest(proposal)):
        found.append(f"decision.proposal_digest: is for another proposal. This one's is {digest(proposal)}")
    return found


def obstacles(proposal: Document, review: Document) -> list[str]:
    """Why nobody can accept the proposal after the plan that was run."""
    if review.get("plan_errors"):
        return ["nothing can be accepted after an invalid plan", *review["plan_errors"]]
    candidates = review.get("candidates", [])
    if candidates and _candidate_for(proposal, candidates) is None:
        raised = ", ".join(dict.fromkeys(map(_topic, candidates)))
        return [f"the proposal is about {_topic({'proposal': proposal})}, but the plan raised only: {raised}"]
    return []


def govern(
    brief: Document,
    world: Document,
    proposal: Document,
    decision: Document,
    *,
    approval: Ruling | None,
    review: Document | None = None,
    process_id: str | None = None,
) -> Document:
    """Apply a decision. `review` is the packet that it answers, if a plan was run. No world is changed."""
    review = review or {}
    process_id = process_id or process_id_for(brief.get("brief_id"), world.get("world_id"))
    status, errors = _verdict(proposal, decision, approval, review)
    outcome: Document = {
        "process_id": process_id,
        "stage": "governance_application",
        "status": status,
        "brief_ref": brief.get("brief_id"),
        "source_world_ref": world.get("world_id"),
        "decision": decision,
        "proposal": proposal,
        "proposal_digest": digest(proposal),
        "candidate_id": _candidate_for(proposal, review.get("candidates", [])),
        "approval": asdict(approval) if approval and status.startswith("accepted_") else None,
        "errors": errors,
        "run_directive": None,
        "world_generation_request": None,
    }
    if status == "accepted_for_run":
        outcome["run_directive"] = {
            "scope": "run_only",
            "mutation_allowed": False,
            "accepted_proposal": proposal,
            "instruction": "Follow this in runs of this process only. The world stays as it is.",
        }
    elif status == "accepted_for_world_generation":
        directive = {
            "target": decision["scope"],
            "decision": decision,
            "approval": outcome["approval"],
            "accepted_proposal": proposal,
            "requested_changes": requested_changes(proposal),
            "mutation_policy": "regenerate_or_patch_after_governance_only",
        }
        outcome["world_generation_request"] = requests.for_world(brief, world, directive, process_id)
    return outcome


def requested_changes(proposal: Document) -> Document:
    return {
        "repair_targets": proposal.get("repair_targets") or [],
        "new_operation_handles": section(proposal, "new_operation_handles"),
        "world_patch": section(proposal, "world_patch"),
    }


def _verdict(
    proposal: Document, decision: Document, approval: Ruling | None, review: Document
) -> tuple[str, list[str]]:
    if malformed := form_problems(proposal, decision):
        return "invalid_governance_decision", malformed
    if decision["status"] != "accepted":
        return "rejected" if decision["status"] == "rejected" else "awaiting_human_review", []
    if in_the_way := obstacles(proposal, review):
        return "blocked", in_the_way
    is_local = decision["scope"] == "run_only"
    if needs_person(proposal, decision) and not (approval and approval.kind == "approve"):
        what = "this proposal" if is_local else f"a {decision['scope']} change"
        return "blocked", [f"{what} needs a person's approval, which {decision['decided_by']} cannot give"]
    return "accepted_for_run" if is_local else "accepted_for_world_generation", []


def _candidate_for(proposal: Document, candidates: Sequence[Document]) -> str | None:
    """The candidate that is this very proposal, or else the first about the same operation and axis."""
    same = [each for each in candidates if each.get("proposal") == proposal]
    alike = [each for each in candidates if _topic(each) == _topic({"proposal": proposal})]
    return next((each["candidate_id"] for each in same + alike), None)


def _topic(candidate: Document) -> str:
    operation = section(candidate, "proposal.operation") or section(
        candidate, "orchestration_request.operation"
    )
    return f"{name_of(operation)} on {operation.get('axis')}"
