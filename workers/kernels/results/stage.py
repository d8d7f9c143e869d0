"""The results of a run's kernel stage, read back from its cards for the commands, the board and the report."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from dispatch import BadInput, CardView, NotFound, Run, unknown_name
from workers.kernels import plots
from workers.kernels.cache import MemoryRecords
from workers.kernels.results.archive import Archive, entry_from_json, namespace_of, rank_key
from workers.kernels.results.search_output import child_role
from workers.kernels.results.verdicts import Verdict


@dataclass(frozen=True)
class StageResults:
    """What one stage has found. Scores of different stages may be on different data, so they are kept apart."""

    stage: str
    archive: Archive
    # The completed cards that each hold one candidate's verdict.
    verdicts: list[CardView]
    search: CardView | None
    # All of its completed cards.
    cards: list[CardView]

    def cards_of_part(self, part: str) -> list[CardView]:
        """A search's completed cards of the role "best" or "held-out"."""
        if self.search is None:
            return []
        return [card for card in self.cards if card.role == child_role(self.search.role, part)]


def search_archive(run: Run, path: str) -> Archive:
    return Archive(MemoryRecords(run.records(namespace_of(path))))


def stage_results(run: Run, stage: str | None = None) -> StageResults:
    cards = [card for card in run.iter_cards() if card.worker in ("kernel", "kernel-search")]
    searches = {card.stage: card for card in cards if card.worker == "kernel-search"}

    def stage_of(card: CardView) -> str:
        for search in searches:
            if f"{card.stage}/".startswith(f"{search}/"):
                return search
        return card.stage.partition("/")[0]

    stages = list(dict.fromkeys(map(stage_of, cards)))
    if not stages:
        raise BadInput(f"the run {run.id} has no kernel cards")
    if stage is None and len(stages) > 1:
        raise BadInput(
            f"the run has several stages with kernels. Choose one with --stage: {', '.join(stages[:20])}"
        )
    stage = stage or stages[0]
    if stage not in stages:
        raise NotFound(unknown_name("stage", stage, stages))
    done = [card for card in cards if stage_of(card) == stage and card.state == "completed"]
    verdicts = [card for card in done if has_verdict(card)]
    if stage in searches:
        return StageResults(stage, search_archive(run, stage), verdicts, searches[stage], done)
    archive = Archive(MemoryRecords())
    for card in done:
        for verdict in verdicts_in(card):
            archive.add(entry_from_json(verdict))
    return StageResults(stage, archive, verdicts, None, done)


def verdicts_in(card: CardView) -> list[Verdict]:
    if has_verdict(card):
        return [card.output]
    return list(card.output.get("baselines", ())) if isinstance(card.output, dict) else []


def has_verdict(card: CardView) -> bool:
    return isinstance(card.output, dict) and "evidence" in card.output and "candidate" in card.output


def best_first(cards: Iterable[CardView]) -> list[CardView]:
    return sorted(cards, key=lambda card: rank_key(card.output))


def plot_of(run: Run, card: CardView) -> plots.Plot | None:
    if plots.ARTIFACT not in card.artifacts:
        return None
    plot: plots.Plot = json.loads(run.artifact(card.stage, plots.ARTIFACT))
    return plot
