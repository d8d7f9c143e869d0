"""The loops that `revise` makes. A workflow in which a rejected try could still be used is refused."""

from collections.abc import Callable, Mapping
from itertools import product

from dispatch.compiler.workflow.drafts import StageDraft
from dispatch.model.workflow.graph import StageGraph
from dispatch.validation import Place

# It takes the message, a stage, and the place within that stage.
ReportProblem = Callable[[str, StageDraft, Place], None]


def link_loops(drafts: Mapping[str, StageDraft], problem: ReportProblem) -> None:
    """Note on each revising stage what it tries again, and on each stage the loops that it is in.

    The stages must not form a cycle.
    """
    graph = StageGraph({name: draft.depends_on for name, draft in drafts.items()})
    for name, reviser in drafts.items():
        if "revise" not in reviser.stage:
            continue
        revised = reviser.stage["revise"]["stage"]
        loop = graph.loop(revised, name)
        if between := graph.between(revised, name):
            reviser.stage["revise"]["between"] = between
        for stage in loop:
            drafts[stage].loops.append(name)
        _check_revised(drafts[revised], reviser, problem)
        _check_nesting([drafts[stage] for stage, _ in between], loop, reviser, problem)
        later = graph.downstream([name]) - {name}
        awaited = graph.upstream(later)
        for stage in sorted(graph.downstream([revised]) - loop - later):
            _check_beside(drafts[stage], stage in awaited, loop, reviser, problem)


def _check_revised(revised: StageDraft, reviser: StageDraft, problem: ReportProblem) -> None:
    place = ("revise", "stage")
    if revised.document.type != "task":
        problem("only a task can be revised", reviser, place)
    elif inner := revised.document.revise:
        problem(
            f'"{revised.document.id}" only checks "{inner.stage}", so feedback would not reach the work.'
            f' Revise "{inner.stage}", and depend on "{revised.document.id}": it then checks each new try.',
            reviser,
            place,
        )
    for draft, name in product(revised.with_inner(), ("previous", "feedback")):
        # An input of this name that is empty is allowed, as a default for the first try.
        if draft.document.type == "task" and (name in draft.takes or draft.inputs.get(name)):
            message = f'would be lost in a revision, as "{reviser.document.id}" sets this input. Rename it.'
            problem(message, draft, ("inputs", name))
    if reviser.document.type == "task" and "result" in reviser.document.inputs:
        problem(
            "would be lost, as revise hands over each try under this name",
            reviser,
            ("inputs", "result"),
        )


def _check_nesting(
    between: list[StageDraft], loop: set[str], reviser: StageDraft, problem: ReportProblem
) -> None:
    for draft in between:
        if (inner := draft.document.revise) and draft.stage.get("revise", {}).get("stage") not in loop:
            problem(
                f'would try "{draft.document.id}" again, but not "{inner.stage}", which that revises.'
                f' Revise "{inner.stage}" here too.',
                reviser,
                ("revise", "stage"),
            )


def _check_beside(
    draft: StageDraft, is_awaited: bool, loop: set[str], reviser: StageDraft, problem: ReportProblem
) -> None:
    """A stage that is neither before nor after the reviser would keep a try that may be rejected.

    One that is handed nothing, such as a notice, is harmless, unless what follows the reviser waits for it.
    """
    name = reviser.document.id
    used = draft.sources
    if is_awaited or draft.document.type == "human_gate" or draft.document.revise:
        used = draft.depends_on
    if stale := [stage for stage in used if stage in loop]:
        problem(
            f'uses "{stale[0]}", which "{name}" may send back. To get the accepted try, add "{name}" to'
            f' its depends_on. To run on every try, add "{draft.document.id}" to that of "{name}".',
            draft,
            (),
        )
