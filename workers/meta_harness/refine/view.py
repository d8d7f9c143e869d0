"""A refinement as blocks. The board shows them, and the report is the same blocks as Markdown."""

from collections.abc import Iterator, Sequence

from dispatch import Run, format_usd
from dispatch.views import Block, Diff, Facts, Figure, Graph, Note, Table, Tone, Vertex, ViewRequest
from workers.meta_harness.refine import messages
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
    if not found:
        return None
    return Refinement.model_validate(found | {"card_state": run.card(stage, whole=False).state})


def blocks(refinement: Refinement) -> Iterator[Block]:
    # A gain that will not be promoted is no good news.
    is_lost = refinement.card_state in ("cancelled", "failed")
    yield Note(
        messages.headline(refinement),
        "warning" if is_lost else _VERDICT_TONES.get(refinement.verdict, "plain"),
    )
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
    facts = {
        "Verdict": refinement.verdict,
        "Finalist": refinement.finalist,
        "Hash": refinement.best.hash[:16],
        "Search stopped because": messages.STOP_REASONS.get(refinement.stop_reason or ""),
        "Smallest detectable gain": messages.format_score(refinement.forecast.detectable_gain),
    }
    return {label: value for label, value in facts.items() if value}


def _vertex(candidate: Candidate) -> Vertex:
    facts = []
    after = []
    if candidate.score is not None:
        facts.append(messages.format_score(candidate.score))
    if candidate.parent:
        facts.append(candidate.status)
        after.append(candidate.parent)
    return Vertex(candidate.id, after, ", ".join(facts), _STATUS_TONES.get(candidate.status, "plain"))


def _row(candidate: Candidate) -> list[str | int | Note | None]:
    return [
        candidate.id,
        candidate.parent,
        Note(candidate.status, _STATUS_TONES.get(candidate.status, "plain")),
        candidate.tasks,
        messages.format_score(candidate.score),
        messages.format_score(candidate.lead, "+"),
        format_usd(candidate.cost_usd) if candidate.tasks else None,
        _remarks(candidate),
    ]


def _remarks(candidate: Candidate) -> str:
    if not candidate.problem:
        return candidate.note
    return f"{candidate.note} {candidate.status.capitalize()}: {candidate.problem}".lstrip()
