"""A run's kernels as one HTML file that needs no server."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dispatch import BadInput, CardView, Run
from dispatch.rendering import html_report
from dispatch.views import Block
from workers.kernels import plots
from workers.kernels.output_files import CHECKSUM, write_output_file
from workers.kernels.results.conclusion import winner_of
from workers.kernels.results.stage import StageResults, best_first, has_verdict, plot_of, verdicts_in
from workers.kernels.results.view import (
    archive_blocks,
    held_out_blocks,
    search_blocks,
    source_blocks,
    verdict_blocks,
    winner_blocks,
)

_SHOWN_CANDIDATES = 20


def write_report(run: Run, results: StageResults, file: Path) -> None:
    """To a file named .svg, only the plot of the best candidate."""
    cards = results.verdicts
    if results.search:
        # A retry may have found a new best, so the last of these cards counts.
        cards = [card for card in results.cards_of_part("best") if has_verdict(card)][-1:]
    cards = best_first(cards)
    if file.suffix.lower() == ".svg":
        content = _first_plot(run, cards, file)
    else:
        content = html_report(f"Kernels of {run.id}", _blocks(run, results, cards))
    write_output_file(file, f"{content}\n<!-- {CHECKSUM} -->\n")


def _first_plot(run: Run, cards: Sequence[CardView], file: Path) -> str:
    for card in cards:
        if plot := plot_of(run, card):
            return plots.draw(plot)
    raise BadInput(f"{file}: there is nothing to plot, as no candidate was scored with a plot")


def _blocks(run: Run, results: StageResults, cards: Sequence[CardView]) -> Iterator[Block]:
    entries = results.archive.entries()
    if results.search:
        yield from winner_blocks(results.search, entries)
        winner = winner_of(entries)
        # The source of a kernel that has a card follows below.
        if winner and all(card.output["candidate_id"] != winner.candidate.candidate_id for card in cards):
            yield from source_blocks(winner.candidate.as_file())
        yield from search_blocks(results.search)
    yield from archive_blocks(entries)
    yield from held_out_blocks([verdict for card in results.cards for verdict in verdicts_in(card)])
    for card in cards[:_SHOWN_CANDIDATES]:
        yield from verdict_blocks(run, card)
