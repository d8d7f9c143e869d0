"""Reads a workflow's stages, with its groups and the workflows that it includes, and checks how they fit together."""

from collections.abc import Iterator, Mapping
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from dispatch.compiler.documents import LoadedDocument, StageDocument, WorkflowDocument, salvage
from dispatch.compiler.workflow import parameters
from dispatch.compiler.workflow.drafts import Scope, StageDraft
from dispatch.compiler.workflow.links import StageLinker
from dispatch.compiler.workflow.loops import link_loops
from dispatch.compiler.workflow.stage_files import DISK, StageFiles
from dispatch.compiler.workflow.stage_keys import problems_with_keys
from dispatch.model import bounds
from dispatch.model.errors import BadInput
from dispatch.model.workflow.graph import StageGraph
from dispatch.model.workflow.takes import PARTS
from dispatch.snapshots.snapshot import absolute
from dispatch.validation import Findings, Place, spell_place


def all_stages(scope: Scope) -> Iterator[StageDraft]:
    """At any depth, each group before its stages."""
    for draft in scope.stages.values():
        yield from draft.with_inner()


class StageReader:
    def __init__(self, workflow: LoadedDocument, findings: Findings, files: StageFiles = DISK) -> None:
        self._workflow = workflow
        self._files = files
        self._findings = findings
        self._stage_count = 0
        # Many stages may include the same workflow.
        self._load = cache(lambda file: files.workflow(file, findings))

    def read(self, given: Mapping[str, Any] | None = None, given_files: StageFiles | None = None) -> Scope:
        """`given` has values for the workflow's parameters. Paths among them may have a source of their own."""
        scope = Scope(self._workflow, files=self._files)
        self._read_file(scope)
        if self._stage_count > bounds.STAGES:
            message = f"is past the limit of {bounds.STAGES:,} stages. Use for_each for many cards."
            self._findings.problem(message, self._workflow.label, ("stages",))
            return Scope(self._workflow)
        bindings = parameters.bind_submitted(scope, given or {}, given_files or self._files, self._findings)
        scope.parameters.update(bindings)
        linkers = [StageLinker(draft, self._findings) for draft in all_stages(scope)]
        for linker in linkers:
            linker.link()
            linker.link_result()
        for linker in linkers:
            linker.check_named_parameters()
        self._check_card_count(scope)
        for each in (scope, *(draft.inner for draft in all_stages(scope) if draft.inner)):
            self._check_parameters(each)
            self._order(each)
        return scope

    def _read_file(self, scope: Scope) -> None:
        content = scope.file.content
        self._read_stages(scope, content.get("stages"), ("stages",))
        if self._stage_count <= bounds.STAGES:
            self._findings.validate(WorkflowDocument, content, file=scope.file.label)

    def _read_stages(self, scope: Scope, written: Any, place: Place) -> None:
        stages = written if isinstance(written, list) else []
        self._stage_count += len(stages)
        for index, content in enumerate(stages):
            if self._stage_count <= bounds.STAGES:
                self._add_stage(scope, content, (*place, index))

    def _add_stage(self, scope: Scope, content: Any, place: Place) -> None:
        if not isinstance(content, dict):
            return
        # The inner stages are read one by one, so that a fault in one does not hide the others.
        document = salvage(StageDocument, {key: value for key, value in content.items() if key != "stages"})
        if document is None:
            return
        draft = StageDraft(document, place, scope)
        for message, below in problems_with_keys(draft, content, self._findings):
            self._problem(draft, message, *below)
        if first := scope.stages.get(document.id):
            self._problem(
                draft, f'duplicate id "{document.id}", already used by {spell_place(first.place)}', "id"
            )
            return
        scope.stages[document.id] = draft
        if "stages" in content or document.workflow is not None:
            self._read_group(draft, content)

    def _read_group(self, draft: StageDraft, content: dict[str, Any]) -> None:
        if len(list(draft.with_outer())) > bounds.GROUP_NESTING:
            self._problem(draft, f"is past the limit of {bounds.GROUP_NESTING} groups within each other")
        elif draft.document.workflow is None:
            draft.inner = Scope(draft.scope.file, draft, parameters=draft.scope.parameters, files=self._files)
            self._read_stages(draft.inner, content["stages"], (*draft.place, "stages"))
        elif included := self._load_included(draft, draft.document.workflow):
            draft.inner = Scope(included, draft, files=self._files)
            self._read_file(draft.inner)

    def _load_included(self, draft: StageDraft, written: str) -> LoadedDocument | None:
        file = absolute(written, draft.scope.file.base)
        including = [each.scope.file for each in reversed(list(draft.with_outer()))]
        if any(each.file and each.file.resolve() == file.resolve() for each in including):
            labels = [*dict.fromkeys(each.label for each in including), written]
            self._problem(draft, f"these workflows include each other: {' -> '.join(labels)}", "workflow")
            return None
        return self._load(file)

    def _problem(self, draft: StageDraft, message: str, *below: str | int) -> None:
        self._findings.problem(message, draft.scope.file.label, (*draft.place, *below))

    def _check_parameters(self, scope: Scope) -> None:
        if not scope.stages:
            return
        try:
            scope.known_parameters()
        except BadInput as error:
            self._findings.problem(str(error), scope.file.label, ("parameters",))
            # So that it is reported once, and its cards can still be checked.
            scope.parameters.update(dict.fromkeys(scope.parameters))
        if (stage := scope.stages.get("parameters")) and (both := scope.parameters.keys() & set(PARTS)):
            self._problem(stage, f'"parameters.{min(both)}" would mean both this stage and a parameter', "id")

    def _check_card_count(self, scope: Scope) -> None:
        cards = 0
        for draft in scope.stages.values():
            cards += _card_count(draft)
            if cards > bounds.CARDS_PER_RUN:
                message = f"takes the run to {cards:,} cards, past the limit of {bounds.CARDS_PER_RUN:,}"
                self._problem(draft, f"{message}. Split the work over several runs.", "for_each")
                return

    def _order(self, scope: Scope) -> None:
        """What follows from the dependencies among the stages of one workflow or group."""
        drafts = {draft.name: draft for draft in scope.stages.values()}
        for draft in drafts.values():
            draft.depends_on = list(dict.fromkeys([*draft.depends_on, *draft.sources]))
            if draft.document.type == "human_gate":
                draft.stage["after"] = draft.depends_on
            if draft.document.approvers:
                draft.stage["approvers"] = draft.document.approvers
        if self._report_cycles(drafts):
            return
        link_loops(drafts, lambda message, draft, place: self._problem(draft, message, *place))
        if scope.owner is None and len(drafts) > 1:
            self._warn_of_unconnected_gates(drafts)
        graph = StageGraph({name: draft.depends_on for name, draft in drafts.items()})
        for name in graph.order:
            before = [drafts[each] for each in drafts[name].depends_on]
            drafts[name].may_be_redone = any(each.may_be_redone or each.may_have_errors for each in before)

    def _warn_of_unconnected_gates(self, drafts: Mapping[str, StageDraft]) -> None:
        """Such a gate looks like a review of the stage above it, but would be approved before there is a result."""
        awaited = {name for draft in drafts.values() for name in draft.depends_on}
        for name, draft in drafts.items():
            if draft.document.type == "human_gate" and not draft.depends_on and name not in awaited:
                self._findings.warn(
                    "this gate asks at once and holds nothing up, as stages do not run in the order written."
                    " Connect it with depends_on.",
                    draft.scope.file.label,
                    draft.place,
                )

    def _report_cycles(self, drafts: Mapping[str, StageDraft]) -> bool:
        """Returns whether there are any."""
        found = False
        graph = {name: set(draft.depends_on) for name, draft in drafts.items()}
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return found
            except CycleError as error:
                found = True
                cycle = error.args[1]
                self._problem(
                    drafts[cycle[0]], f"these stages form a cycle: {' -> '.join(cycle)}", "depends_on"
                )
                # With this cycle broken, the next pass finds another.
                graph[cycle[0]] = set()


def _card_count(draft: StageDraft) -> int:
    inner = sum(map(_card_count, draft.inner.stages.values())) if draft.inner else 0
    return 1 + (draft.item_count * (1 + inner) if draft.fans_out else inner)
