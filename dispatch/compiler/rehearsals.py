"""Refuses live stages that would come after a made-up result, where that is known before the run."""

from collections.abc import Mapping
from graphlib import TopologicalSorter
from pathlib import Path

from dispatch.compiler.documents import Loaded
from dispatch.compiler.roles import CompiledRole
from dispatch.compiler.stages import Draft
from dispatch.model.fixtures import fixture_names
from dispatch.model.plan import synthesized_refusal, works_after_synthesized
from dispatch.model.role import Role
from dispatch.validation import Findings


def refuse_live_after_synthesized(
    workflow: Loaded, drafts: Mapping[str, Draft], compiled: Mapping[str, CompiledRole], findings: Findings
) -> None:
    # By stage, the mock that it is or comes after.
    origins: dict[str, str] = {}
    planned: set[str] = set()
    for name in TopologicalSorter({name: draft.depends_on for name, draft in drafts.items()}).static_order():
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


def _synthesizes(role: Role, draft: Draft) -> bool:
    stage = draft.document
    if role.mode != "mock" or role.traits.coordinates or role.config.get("mock_evidence_file"):
        return False
    if not (folder := role.config.get("mock_evidence_dir")):
        return True
    if stage.for_each is not None or stage.revise:
        # Its children are the mocks.
        return not Path(folder, stage.id).is_dir()
    return not any(Path(folder, name).is_file() for name in fixture_names(stage.id))
