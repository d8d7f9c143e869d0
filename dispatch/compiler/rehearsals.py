"""Refuses live stages that would come after a made-up result, where that is known before the run."""

from collections.abc import Mapping
from graphlib import TopologicalSorter
from pathlib import Path

from dispatch.compiler.documents import LoadedDocument
from dispatch.compiler.drafts import StageDraft
from dispatch.compiler.roles import CompiledRole
from dispatch.model.fixtures import fixture_names
from dispatch.model.plan import synthesized_refusal, works_after_synthesized
from dispatch.model.role import Role
from dispatch.validation import Findings


def refuse_live_after_synthesized(
    workflow: LoadedDocument,
    drafts: Mapping[str, StageDraft],
    compiled: Mapping[str, CompiledRole],
    findings: Findings,
) -> None:
    # For each stage whose result rests on a made-up one, the stage that made it up.
    origins: dict[str, str] = {}
    planned: set[str] = set()
    dependencies = {name: draft.depends_on for name, draft in drafts.items()}
    for name in TopologicalSorter(dependencies).static_order():
        draft = drafts[name]
        role = compiled[draft.document.role].role if draft.document.role else None
        if (role and role.mode == "dry-run") or planned.intersection(draft.depends_on):
            planned.add(name)
        elif origin := next((origins[each] for each in draft.depends_on if each in origins), None):
            origins[name] = origin
            if role and role.mode == "live" and not works_after_synthesized(role):
                findings.problem(synthesized_refusal(role, origin), workflow.label, draft.place)
        elif role and _synthesizes(role, draft):
            origins[name] = name


def _synthesizes(role: Role, draft: StageDraft) -> bool:
    stage = draft.document
    if role.mode != "mock" or role.traits.coordinates or role.config.get("mock_evidence_file"):
        return False
    if not (folder := role.config.get("mock_evidence_dir")):
        return True
    if stage.for_each is not None or stage.revise:
        # The stage's children are what is mocked, and their fixtures are in a folder of its name.
        return not Path(folder, stage.id).is_dir()
    return not any(Path(folder, name).is_file() for name in fixture_names(stage.id))
