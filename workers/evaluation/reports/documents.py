"""The HTML report, which holds every answer, and the Markdown summary, which is short enough for a pull request."""

from collections.abc import Iterator
from contextlib import suppress

from dispatch import BadInput
from dispatch.rendering import html_report, markdown_report
from dispatch.views import Block, Note, Table
from workers.evaluation.reports import blocks, plain_text, tables
from workers.evaluation.reports.agreement import agreement_blocks
from workers.evaluation.reports.blocks import Layout
from workers.evaluation.results.comparison import compare
from workers.evaluation.results.findings import Findings
from workers.evaluation.results.formats import Comparison
from workers.evaluation.results.gate import GateResult, check_text
from workers.evaluation.results.lineup import Lineup
from workers.evaluation.results.scoring import NoVerdict
from workers.evaluation.results.source import Results

_WHOLE = Layout()
_BRIEF = Layout(rows=20, characters=0)

# An evaluation, a ranking of several, or A, B and how they compare.
Subject = Findings | Lineup | tuple[Results, Results, Comparison]


def as_html(subject: Subject) -> str:
    return html_report(_title(subject), _blocks(subject, _WHOLE), wide=True)


def as_markdown(subject: Subject) -> str:
    return markdown_report(_title(subject), _blocks(subject, _BRIEF))


def _title(subject: Subject) -> str:
    if isinstance(subject, Findings):
        return f"{subject.evaluation.run.summary().workflow_id} ({subject.evaluation.name})"
    return "Comparison"


def _blocks(subject: Subject, layout: Layout) -> Iterator[Block]:
    if isinstance(subject, Findings):
        yield from _evaluation(subject, layout)
    elif isinstance(subject, Lineup):
        yield from blocks.lineup_blocks(subject, with_figure=layout is _WHOLE)
        if layout is _WHOLE:
            for name in tables.in_order(subject.summaries, subject.ranking):
                yield from _member(subject, name, against_best=True)
    else:
        a, b, comparison = subject
        yield from _comparison(a, b, comparison, layout)
        if layout is _WHOLE:
            yield from blocks.trial_blocks(a, layout, "A's trials, lowest first")
            yield from blocks.trial_blocks(b, layout, "B's trials, lowest first")


def _evaluation(findings: Findings, layout: Layout) -> Iterator[Block]:
    evaluation = findings.evaluation
    if findings.gate:
        yield from _gate(findings.gate)
    if not findings.arms:
        yield Note(evaluation.no_results, "bad")
        return
    if evaluation.card.error:
        yield Note(evaluation.card.error.message, "bad")
    lineup = Lineup.of_matrix(evaluation) if evaluation.is_matrix else None
    if lineup:
        yield from blocks.lineup_blocks(lineup, with_figure=layout is _WHOLE)
        remarks = (remark for summary in lineup.summaries.values() for remark in plain_text.remarks(summary))
        yield from (Note(remark, "warning") for remark in dict.fromkeys(remarks))
    else:
        yield from blocks.summary_blocks(evaluation.summary)
    for arm in findings.arms:
        if arm.baseline and arm.comparison:
            yield from _comparison(arm.baseline, arm.evaluation, arm.comparison, layout)
        elif arm.no_comparison:
            yield Note(f"There is no comparison with the baseline: {arm.no_comparison}", "warning")
    for judge, found in findings.agreement.items():
        yield from agreement_blocks(judge, found, layout)
    if layout is not _WHOLE:
        return
    if lineup:
        for name in tables.in_order(lineup.summaries, lineup.ranking):
            yield from _member(lineup, name, against_best=findings.arms[0].baseline is None)
    else:
        yield from blocks.trial_blocks(evaluation, layout)


def _gate(gate: GateResult) -> Iterator[Block]:
    shown = [check for check in gate["checks"] if check["passed"] == gate["passed"]]
    if gate["passed"]:
        yield Note("The gate passed.", "good")
    else:
        yield Note(f"The gate failed {len(shown):,} of its {len(gate['checks']):,} checks.", "bad")
    rows = [[check["name"], check_text(check)] for check in shown]
    yield Table("Passed" if gate["passed"] else "Failed", ["Check", "Why"], rows)


def _comparison(a: Results, b: Results, comparison: Comparison, layout: Layout) -> Iterator[Block]:
    arm = b.summary.get("arm")
    yield from blocks.verdict_blocks(comparison, a.name, b.name, f"Compared: {arm}" if arm else "Compared")
    yield from blocks.flipped_blocks(a, b, comparison["flipped"], layout)


def _member(lineup: Lineup, name: str, *, against_best: bool) -> Iterator[Block]:
    member, best = lineup.members[name], lineup.ranking["best"]
    yield from blocks.summary_blocks(member.summary, tables.arm_labels(lineup.summaries)[name])
    if against_best and best not in (None, name):
        # The table has already said which have no score.
        with suppress(BadInput, NoVerdict):
            flipped = compare(lineup.members[best], member)["flipped"]
            title = f"Tasks that flipped from {best} (A) to {name} (B)"
            yield from blocks.flipped_blocks(lineup.members[best], member, flipped, _WHOLE, title)
    yield from blocks.trial_blocks(member, _WHOLE, f"Trials of {name}, lowest first")
