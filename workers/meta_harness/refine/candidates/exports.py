"""A candidate and the report as artifacts.

A card has artifacts only once it has ended. So children hold them meanwhile: for the person at the gate, and for
whoever cancels a search that has found something.
"""

from dispatch import Child, Completed, Context
from workers.meta_harness.refine.candidates import folders
from workers.meta_harness.refine.report import write_report
from workers.meta_harness.refine.state import FINALIST, Candidate, Refinement

# The param that tells the worker that a card is one of these children, and not a refinement.
_MARK = "exports_candidate"


def best_key(candidate_id: str) -> str:
    return f"best/{candidate_id}"


def export_card(key: str, candidate: Candidate, reported: Refinement | None = None) -> Child:
    inputs = {"candidate": candidate.model_dump(), "refinement": reported.model_dump() if reported else None}
    return Child(key, params={_MARK: True}, inputs=inputs)


def is_export(card: Context) -> bool:
    return _MARK in card.params


def export(card: Context) -> Completed:
    candidate = Candidate.model_validate(card.inputs["candidate"])
    reported = card.inputs["refinement"]
    artifacts = artifacts_of(card, candidate, Refinement.model_validate(reported) if reported else None)
    return Completed(f"The folder of {candidate.id}", artifacts=artifacts)


def artifacts_of(card: Context, candidate: Candidate, reported: Refinement | None) -> dict[str, str]:
    report = write_report(reported, folders.new_folder(card)) if reported else []
    artifacts = {file.name: card.save(file) for file in report}
    artifacts[FINALIST] = card.save(folders.with_params(card, candidate))
    return artifacts
