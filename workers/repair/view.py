"""A repair card on the web board."""

from collections.abc import Iterator

from dispatch.views import Block, Diff, Facts, Note, Table, ViewRequest
from workers.repair.documents import Document, as_json, section


def view(request: ViewRequest) -> list[Block]:
    card = request.card
    if isinstance(card.details, dict):
        return list(_question(card.details, card.message or ""))
    is_result = isinstance(card.output, dict) and "status" in card.output
    return list(_outcome(card.output)) if is_result else []


def _question(asked: Document, message: str) -> Iterator[Block]:
    yield Note(message, "warning")
    if "diff" in asked:
        yield Diff("The world as a model rewrote it", "\n".join(asked["diff"]))
    if proposal := section(asked, "pending_proposal"):
        facts = {
            "Scope": asked["scope"],
            "Why": proposal["rationale"],
            "Evidence": ", ".join(proposal["evidence_refs"]),
            "Confidence": proposal["confidence"],
            "Referred by": asked["pending_decision"]["decided_by"],
            "Logic": asked["logic_status"],
            "Score": asked["score"],
        }
        yield Facts("The proposal", facts)
        changes = [[name, as_json(change)] for name, change in asked["requested_changes"].items() if change]
        yield Table("What it would change", ["Part", "Change"], changes)


def _outcome(result: Document) -> Iterator[Block]:
    last = result.get("last_result", result)
    facts = {
        "Status": result["status"],
        "World": section(result, "world").get("world_id"),
        "Logic": section(last, "logic_evaluation").get("overall_status"),
        "Approved by": section(last, "governance.approval").get("by"),
    }
    yield Facts("Repair", {label: value for label, value in facts.items() if value})
    if records := result.get("iteration_records"):
        rows = [
            [each["iteration"], each["world_id"], section(each, "score").get("value"), each["runtime_status"]]
            for each in records
        ]
        yield Table("Iterations", ["Iteration", "World", "Score", "Outcome"], rows)
