"""Refuses what is known to be wrong with a rehearsal before it runs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

from dispatch.compiler.roles import CompiledRole
from dispatch.compiler.workflow.drafts import Scope, StageDraft
from dispatch.files import read_document
from dispatch.files.fixtures import fixture_in, fixtures_below
from dispatch.model.contract.role import Role
from dispatch.model.fixtures import is_recorded
from dispatch.model.workflow.evidence import shape_problems
from dispatch.model.workflow.plan import synthesized_refusal, works_after_synthesized
from dispatch.validation import Findings


@dataclass(frozen=True)
class _Basis:
    """What a stage's result rests on."""

    is_planned: bool = False
    # The stage that made up a result.
    origin: str | None = None


def refuse_malformed_fixtures(workflow: Scope, used: Mapping[str, CompiledRole], findings: Findings) -> None:
    """A live stage before the mock would otherwise be paid for first."""
    mocks = {name: each.role for name, each in used.items() if each.role.mode == "mock"}
    files = {Path(file) for role in mocks.values() if (file := role.config.get("mock_evidence_file"))}
    for stage in workflow.stages.values():
        for draft in stage.with_inner():
            if role := mocks.get(draft.document.role or ""):
                files.update(_fixtures_in_folder(role, draft))
    for file in sorted(files):
        document = read_document(file)
        if not is_recorded(document):
            for problem in shape_problems(document):
                findings.problem(problem, os.path.relpath(file))


def refuse_live_after_synthesized(
    workflow: Scope, compiled: Mapping[str, CompiledRole], findings: Findings
) -> None:
    def check_stages(scope: Scope, outer: _Basis) -> _Basis:
        drafts = {draft.name: draft for draft in scope.stages.values()}
        dependencies = {name: draft.depends_on for name, draft in drafts.items()}
        bases: dict[str, _Basis] = {}
        for name in TopologicalSorter(dependencies).static_order():
            before = _combined([outer, *(bases[each] for each in dependencies[name])])
            bases[name] = check_stage(drafts[name], before)
        return _combined(list(bases.values()))

    def check_stage(draft: StageDraft, before: _Basis) -> _Basis:
        if draft.inner:
            return check_stages(draft.inner, before)
        if draft.document.role is None or before.is_planned:
            return before
        role = compiled[draft.document.role].role
        if role.mode == "dry-run":
            return _Basis(is_planned=True)
        if before.origin is None:
            return _Basis(origin=draft.name if _synthesizes(role, draft) else None)
        if role.mode == "live" and not works_after_synthesized(role):
            findings.problem(synthesized_refusal(role, before.origin), draft.scope.file.label, draft.place)
        return before

    check_stages(workflow, _Basis())


def _combined(bases: list[_Basis]) -> _Basis:
    origin = next((each.origin for each in bases if each.origin), None)
    return _Basis(any(each.is_planned for each in bases), origin)


def _synthesizes(role: Role, draft: StageDraft) -> bool:
    if role.mode != "mock" or role.traits.coordinates or role.config.get("mock_evidence_file"):
        return False
    if not (folder := role.config.get("mock_evidence_dir")):
        return True
    if parent := _outermost_parent(draft):
        return not Path(folder, parent).is_dir()
    return fixture_in(Path(folder), draft.name) is None


def _fixtures_in_folder(role: Role, draft: StageDraft) -> list[Path]:
    """The files that the mock would read for the stage, or for its children."""
    if role.traits.coordinates or not (folder := role.config.get("mock_evidence_dir")):
        return []
    if parent := _outermost_parent(draft):
        return fixtures_below(Path(folder), parent)
    file = fixture_in(Path(folder), draft.name)
    return [file] if file else []


def _outermost_parent(draft: StageDraft) -> str | None:
    """Where children are what is mocked, their fixtures are in a folder of this name."""
    parents = [each for each in draft.with_outer() if each.fans_out or each.document.revise]
    return parents[-1].name if parents else None
