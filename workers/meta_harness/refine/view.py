"""A refinement as blocks. The board shows them, and the report is the same blocks as Markdown."""

from collections.abc import Iterator, Sequence

from dispatch import Run, format_usd
from dispatch.views import Block, Diff, Facts, Figure, Graph, Note, Table, Tone, Vertex, ViewRequest
from workers.meta_harness.refine import wording
from workers.meta_harness.refine.state import JOURNAL, Candidate, Refinement, Spending

_VERDICT_TONES: dict[str | None, Tone] = {"improved": "good", "inconclusive": "warning"}
_STATUS_TONES: dict[str, Tone] = {"won": "good", "rejected": "bad", "unscored": "warning"}


def view(request: ViewRequest) -> Sequence[Block]:
    refinement = latest(request.run, request.card.stage)
    return list(blocks(refinement)) if refinement else []


def latest(run: Run, stage: str) -> Refinement | None:
    """Where the refinement at this stage stood after its last round, its verdict or its promotion."""
    found = None
    for _, standing in run.records(JOURNAL, f"{stage}/standing/"):
        found = standing
    return Refinement.model_validate(found) if found else None


def blocks(refinement: Refinement) -> Iterator[Block]:
    yield Note(wording.headline(refinement), _VERDICT_TONES.get(refinement.verdict, "plain"))
    yield from (Note(f"Warning: {warning}", "warning") for warning in refinement.warnings)
    yield Facts("Summary", _facts(refinement))
    if refinement.diff:
        yield Diff(f"From the baseline to {refinement.finalist}", refinement.diff)
    if refinement.rounds:
        # Matplotlib takes a while to import, and the command needs `latest` without it.
        from workers.meta_harness.refine.chart import score_by_round

        yield Figure("Score by round", score_by_round(refinement))
        yield Graph("Lineage", [_vertex(each) for each in refinement.candidates])
        columns = ["Candidate", "Parent", "Outcome", "Tasks", "Score", "Lead over parent", "Cost", "Note"]
        yield Table("Candidates", columns, [_row(each) for each in refinement.candidates])
    spending = refinement.spending | {"total": sum(refinement.spending.values(), Spending())}
    rows = [(purpose, each.cards, format_usd(each.usd)) for purpose, each in spending.items()]
    yield Table("Cost", ["For", "Trials or calls", "Known cost"], rows)


def _facts(refinement: Refinement) -> dict[str, str]:
    finalist = next((each for each in refinement.candidates if each.id == refinement.finalist), None)
    facts = {
        "Verdict": refinement.verdict,
        "Finalist": refinement.finalist,
        "Hash": finalist and finalist.hash[:16],
        "Search stopped because": refinement.stop_reason and wording.STOP_REASONS[refinement.stop_reason],
        "Smallest detectable gain": wording.score(refinement.forecast.detectable_gain),
    }
    return {label: value for label, value in facts.items() if value}


def _vertex(candidate: Candidate) -> Vertex:
    facts = [candidate.score is not None and f"{candidate.score:.3f}", candidate.parent and candidate.status]
    detail = ", ".join(fact for fact in facts if fact)
    after = [candidate.parent] if candidate.parent else []
    return Vertex(candidate.id, after, detail, _STATUS_TONES.get(candidate.status, "plain"))


def _row(candidate: Candidate) -> list[str | int | Note | None]:
    return [
        candidate.id,
        candidate.parent,
        Note(candidate.status, _STATUS_TONES.get(candidate.status, "plain")),
        candidate.tasks,
        wording.score(candidate.score),
        wording.score(candidate.lead, "+"),
        format_usd(candidate.cost_usd) if candidate.tasks else None,
        " ".join(
            filter(
                None,
                [
                    candidate.note,
                    candidate.problem and f"{candidate.status.capitalize()}: {candidate.problem}",
                ],
            )
        ),
    ]
