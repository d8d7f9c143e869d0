"""The Results tab: the figures or the table of arms, a comparison with another evaluation, and the trials."""

from collections.abc import Iterator, Mapping, Sequence

from dispatch import DispatchError
from dispatch.views import Block, Choice, Note, ViewRequest
from workers.evaluation.reports import blocks, tables
from workers.evaluation.reports.blocks import Layout
from workers.evaluation.results.comparison import compare
from workers.evaluation.results.lineup import Lineup
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.view.others import comparable_with
from workers.evaluation.view.progress import progress_blocks
from workers.evaluation.view.trial_page import trial_page

_ROWS_SHOWN = 100
_CELL_CHARS = 160


def view(request: ViewRequest) -> Sequence[Block]:
    evaluation = Evaluation(request.run, request.card.stage)
    evaluation.card = request.card
    if not evaluation.has_begun:
        return []
    if path := request.query.get("card"):
        return list(trial_page(request.board, evaluation, path))
    layout = Layout(_ROWS_SHOWN, _CELL_CHARS, request.query)
    if not evaluation.has_results:
        return list(progress_blocks(request, evaluation, layout))
    if evaluation.is_matrix:
        return list(_matrix(request, evaluation, layout))
    return list(_details(request, evaluation, layout, "Evaluation"))


def _matrix(request: ViewRequest, matrix: Evaluation, layout: Layout) -> Iterator[Block]:
    lineup = Lineup.of_matrix(matrix)
    yield from blocks.lineup_blocks(lineup)
    labels = tables.arm_labels(lineup.summaries)
    options = {name: labels[name] for name in tables.in_order(lineup.summaries, lineup.ranking)}
    yield Choice("Arm", "arm", options)
    chosen = _chosen(request.query, "arm", options)
    arm = next(arm for arm in matrix.arms if arm.arm == chosen)
    yield from _details(request, arm, layout, labels[chosen])


def _details(request: ViewRequest, evaluation: Evaluation, layout: Layout, title: str) -> Iterator[Block]:
    yield from blocks.summary_blocks(evaluation.summary, title)
    options = comparable_with(request.board, evaluation)
    if len(options) > 1:
        yield Choice("Compare with", "against", options)
    # A link may name one that is too old to be offered. After a change of arm, it may name this one.
    against = request.query.get("against", evaluation.name)
    if against == evaluation.name:
        against = next(iter(options))
    if against:
        yield from _comparison(request, against, evaluation, layout)
    yield from blocks.trial_blocks(evaluation, layout)


def _comparison(request: ViewRequest, name: str, evaluation: Evaluation, layout: Layout) -> Iterator[Block]:
    try:
        # The name comes from a URL, so it must not be tried as a path on this machine.
        other = Evaluation.in_store(request.board, name)
        compared = compare(other, evaluation)
    except DispatchError as error:
        yield Note(str(error), "warning")
        return
    if other.arm and other.card.id == evaluation.card.id:
        # The verdict on two arms is the table's, which allows for all the comparisons.
        title = f"Tasks that flipped from {other.arm} (A) to {evaluation.arm} (B)"
    else:
        title = "Tasks that flipped"
        yield from blocks.verdict_blocks(compared, other.name, "this evaluation")
    yield from blocks.flipped_blocks(other, evaluation, compared["flipped"], layout, title)


def _chosen(query: Mapping[str, str], name: str, options: Mapping[str, str]) -> str:
    return query[name] if query.get(name) in options else next(iter(options))
