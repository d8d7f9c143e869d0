"""What `dispatch compare` does."""

import sys
from collections.abc import Sequence

from dispatch import BadInput, Board
from dispatch.commands import RUN_FAILED, emit, say, warn
from workers.evaluation.commands.report_files import ReportFiles
from workers.evaluation.reports import plain_text
from workers.evaluation.results import comparison
from workers.evaluation.results.folder import find_results
from workers.evaluation.results.lineup import Lineup
from workers.evaluation.results.scoring import NoVerdict
from workers.evaluation.results.source import Results


def compare(board: Board, names: Sequence[str], reports: ReportFiles) -> None:
    reports.check()
    named = [find_results(board, name) for name in names]
    evaluations = [arm for each in named for arm in each.arms]
    if len(evaluations) < 2:
        raise BadInput(f"{named[0].name} is a single evaluation. Name another to compare it with.")
    reports.remove_earlier()
    try:
        if len(evaluations) == 2:
            _compare_two(*evaluations, reports=reports)
        else:
            _rank(Lineup.of_matrix(named[0]) if len(named) == 1 else Lineup.of(evaluations), reports)
    except NoVerdict as reason:
        say(f"error: there is no verdict: {reason}")
        emit({"verdict": None, "no_verdict": str(reason)})
        sys.exit(RUN_FAILED)


def _compare_two(*sides: Results, reports: ReportFiles) -> None:
    a, b = sides
    compared = comparison.compare(a, b)
    warn(compared["warnings"])
    emit(compared, plain_text.comparison_text(compared))
    reports.write(reports.made_of((a, b, compared)))


def _rank(lineup: Lineup, reports: ReportFiles) -> None:
    summaries, ranking = lineup.summaries, lineup.ranking
    warn(list(lineup.warnings))
    arms = [{"name": name, **summary} for name, summary in summaries.items()]
    ranked = {"arms": arms, "ranking": ranking, "warnings": lineup.warnings}
    emit(ranked, plain_text.lineup_text(summaries, ranking))
    reports.write(reports.made_of(lineup))
    unranked = [name for name, standing in ranking["standings"].items() if standing["verdict"] is None]
    for name in unranked:
        say(f"error: {name} is not ranked: {summaries[name]['no_verdict'] or ranking['no_verdict']}")
    if unranked:
        sys.exit(RUN_FAILED)
