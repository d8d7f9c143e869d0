"""The blocks that show a verdict or a search, on the web board and in a report."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from dispatch import CardView, Run
from dispatch.views import Block, Cell, Facts, Figure, Graph, Link, Note, Table, Text, Vertex, ViewRequest
from workers.kernels import plots
from workers.kernels.results.archive import (
    Entry,
    Figures,
    RankingRow,
    entry_from_json,
    on_one_scale,
    rank_key,
    ranking,
)
from workers.kernels.results.conclusion import conclusion, outcome, winner_of
from workers.kernels.results.search_output import ConversationRow, SearchOutput, child_role, winners_of
from workers.kernels.results.stage import best_first, has_verdict, plot_of, search_archive, verdicts_in
from workers.kernels.results.verdicts import (
    TuningReport,
    Verdict,
    edge_note,
    figure,
    held_out_cells,
    noise_of,
    status_of,
)

_SHOWN_ROWS = 100
# In a search's query: the id of the kernel whose source is shown.
_KERNEL = "kernel"


def view(request: ViewRequest) -> Sequence[Block]:
    run, card = request.run, request.card
    if card.worker == "kernel-search":
        return list(_search_view(run, card, request.query.get(_KERNEL)))
    if card.worker == "for-each":
        return list(_for_each_view(run, card))
    if has_verdict(card):
        return list(verdict_blocks(run, card))
    return list(_ranking_blocks(verdicts_in(card)))


def _search_view(run: Run, card: CardView, kernel_id: str | None) -> Iterator[Block]:
    entries = search_archive(run, card.stage).entries()
    if kernel_id:
        yield from _kernel_page(entries, kernel_id, card.stage)
        return
    yield from winner_blocks(card, entries)
    yield from search_blocks(card)
    evaluations = run.cards(parent=card.stage, role=child_role(card.role, "best"))
    best = [child for child in evaluations if has_verdict(child)]
    if best:
        yield from _plot_blocks(run, best[-1])
    yield from archive_blocks(entries, card.stage)
    yield from _lineage(entries)


def winner_blocks(search: CardView, entries: Sequence[Entry]) -> Iterator[Block]:
    winner = winner_of(entries)
    is_final = search.state == "completed"
    if words := outcome(entries, is_final=is_final):
        yield Note(
            words, "good" if is_final and winner and winner.candidate.origin == "discovered" else "plain"
        )
    if winner:
        facts: dict[str, Cell] = {
            "Kernel": winner.candidate.name,
            "Origin": winner.candidate.origin,
            "Score": figure(winner.row()["score"]),
            "Source": _source_link(
                winner.candidate.candidate_id, winner.candidate.candidate_id, search.stage
            ),
        }
        yield Facts("Winner" if is_final else "Best so far", facts)


def _source_link(text: str, candidate_id: str, search: str) -> Link:
    return Link(text, search, query={_KERNEL: candidate_id}, view_only=True)


def _kernel_page(entries: Sequence[Entry], candidate_id: str, search: str) -> Iterator[Block]:
    entry = next((each for each in entries if each.candidate.candidate_id == candidate_id), None)
    if entry is None:
        yield Note(f"This search has no kernel with the id {candidate_id}.", "warning")
        return
    facts: dict[str, Cell] = {
        "Origin": entry.candidate.origin,
        "Verdict": _status(entry.figures()),
        "Score": figure(entry.row()["score"]),
        "Id": candidate_id,
        "Search": Link("All its kernels", search, view_only=True),
    }
    yield Facts(entry.candidate.name, facts)
    yield from source_blocks(entry.candidate.as_file())


def source_blocks(candidate: Mapping[str, Any]) -> Iterator[Block]:
    yield Text(f"Source of {candidate['name']} ({candidate['contract']})", candidate["source"])
    if parameters := candidate.get("parameters"):
        yield Text("Parameters", json.dumps(parameters, indent=2, ensure_ascii=False))


def _for_each_view(run: Run, card: CardView) -> Iterator[Block]:
    done = [child for child in run.iter_cards(parent=card.stage, state="completed") if has_verdict(child)]
    yield from _ranking_blocks([child.output for child in done])
    if done:
        yield from _plot_blocks(run, best_first(done)[0])


def _ranking_blocks(verdicts: Sequence[Verdict]) -> Iterator[Block]:
    yield from archive_blocks(on_one_scale([entry_from_json(each) for each in verdicts]))
    yield from held_out_blocks(verdicts)


def held_out_blocks(verdicts: Sequence[Verdict]) -> Iterator[Block]:
    rows = []
    for verdict in sorted(verdicts, key=rank_key):
        if held_out := verdict.get("held_out"):
            rows.append([verdict["name"], f"{held_out['rows']:,}", *held_out_cells(verdict)])
    if rows:
        yield Table("Predictions for held-out rows", ["Kernel", "Rows", "RMSE", "In the 95% interval"], rows)


def verdict_blocks(run: Run, card: CardView) -> Iterator[Block]:
    verdict: Verdict = card.output
    yield _verdict_facts(verdict)
    if verdict["detail"]:
        yield Note(verdict["detail"], "warning")
    yield from map(Note, verdict.get("data_notes", ()))
    yield from _plot_blocks(run, card)
    if tuning := verdict.get("tuning"):
        yield from _tuning_blocks(tuning)
    evidence = verdict["evidence"] or {}
    for title, key in (("Checks", "checks"), ("Stress checks", "stress")):
        rows = [[check["name"], _result(check), check["detail"]] for check in evidence.get(key) or ()]
        if rows:
            yield Table(title, ["Check", "Result", "Detail"], rows)
    if verdict["isolation"]:
        yield Note(f"Isolation: {verdict['isolation']}.")
    yield from source_blocks(verdict["candidate"])


def _verdict_facts(verdict: Verdict) -> Facts:
    noise = noise_of(verdict)
    facts: dict[str, str | int | Note | None] = {
        "Verdict": _status(verdict),
        "Id": verdict["candidate_id"],
        "Tier": verdict["tier"],
        "Score": figure(verdict["score"]),
        "Score on Kernaut's grid": figure(verdict.get("grid_score")),
        "Noise": figure(noise),
    }
    for name, value in (verdict["fitted"] or {}).items():
        is_shown_above = value in (verdict["score"], noise)
        if not is_shown_above:
            facts[f"Fitted {name}"] = figure(value)
    rmse, coverage = held_out_cells(verdict)
    facts["Test RMSE"] = rmse
    facts["Test rows in the 95% interval"] = coverage
    facts["Novelty"] = figure(verdict["novelty"])
    return Facts(verdict["name"], {label: value for label, value in facts.items() if value not in (None, "")})


def _tuning_blocks(tuning: TuningReport) -> Iterator[Block]:
    if note := edge_note(tuning):
        yield Note(note, "warning")
    if unused := tuning["unused_parameters"]:
        yield Note(f"These parameters have no effect: {', '.join(unused)}.", "warning")
    rows = [
        [trial["method"], figure(trial["score"]), trial["error"] or json.dumps(trial["parameters"])]
        for trial in tuning["trials"]
    ]
    yield Table("Trials", ["Method", "Score", "Parameters"], rows)


def search_blocks(card: CardView) -> Iterator[Block]:
    if card.state != "completed" or not isinstance(card.output, dict):
        return
    # The keys are read with `get`, because a mock's fixture may have left them out.
    output = cast(SearchOutput, card.output)
    if held_out := output.get("held_out"):
        winners = winners_of(output)
        rows = [
            [tested["name"], figure(winners[key]["score"]), figure(tested["score"])]
            for key, tested in held_out.items()
        ]
        yield Table("On held-out data", ["Kernel", "Score in the search", "Held-out score"], rows)
    if conversations := output.get("conversations"):
        headings = ["Card", "Model", "Rounds", "Tool calls", "Best", "Ending"]
        yield Table("Conversations", headings, [_conversation_cells(row) for row in conversations])


def _conversation_cells(row: ConversationRow) -> list[Cell]:
    stage = row.get("stage")
    return [
        Link(stage, stage) if stage else None,
        row.get("model"),
        row.get("rounds"),
        row.get("tool_calls"),
        figure(row.get("best_score")),
        row.get("ended_by", row["state"]),
    ]


def archive_blocks(entries: Sequence[Entry], search: str | None = None) -> Iterator[Block]:
    """With the stage of their `search`, each kernel links to its source."""
    rows = ranking(entries)
    if not rows:
        return
    yield Table(
        "Ranking" if len(rows) <= _SHOWN_ROWS else f"Ranking (the first {_SHOWN_ROWS} of {len(rows):,})",
        ["Kernel", "Id", "Origin", "Verdict", "Score", "Seconds", "Frontier"],
        [
            [
                _source_link(row["name"], row["candidate_id"], search) if search else row["name"],
                row["candidate_id"],
                row["origin"],
                _status(row),
                figure(row["score"]),
                figure(row["runtime_seconds"], 2),
                "yes" if row["on_frontier"] else "",
            ]
            for row in rows[:_SHOWN_ROWS]
        ],
    )
    if words := conclusion(entries):
        yield Note(words)
    if sum(row["score"] is not None for row in rows) > 1:
        yield Figure("Score against runtime", _draw_frontier(rows))


def _draw_frontier(rows: Sequence[RankingRow]) -> str:
    def points(wanted: Callable[[RankingRow], bool]) -> list[plots.Point]:
        return [
            (row["runtime_seconds"] or 0, row["score"])
            for row in rows
            if wanted(row) and row["score"] is not None
        ]

    return plots.draw_frontier(
        baselines=points(lambda row: row["origin"] == "baseline"),
        discovered=points(lambda row: row["origin"] == "discovered"),
        frontier=points(lambda row: row["on_frontier"]),
    )


def _plot_blocks(run: Run, card: CardView) -> Iterator[Block]:
    if plot := plot_of(run, card):
        yield Figure(f"{plot['title']}: {card.output['name']}", plots.draw(plot))


def _lineage(entries: Sequence[Entry]) -> Iterator[Block]:
    """A graph of the candidates that revise another, or that another revises."""
    labels = {}
    for entry in entries:
        candidate_id = entry.candidate.candidate_id
        labels[candidate_id] = f"{entry.candidate.name} {candidate_id[:6]}"
    revised = {parent for entry in entries for parent in entry.candidate.parents}
    vertices = []
    for entry in entries:
        candidate_id = entry.candidate.candidate_id
        parents = [labels[parent] for parent in entry.candidate.parents if parent in labels]
        if parents or candidate_id in revised:
            score = figure(entry.row()["score"])
            vertices.append(
                Vertex(labels[candidate_id], parents, score, "good" if entry.is_ranked else "plain")
            )
    if 0 < len(vertices) <= _SHOWN_ROWS:
        yield Graph("Revisions", vertices)


def _status(figures: Figures) -> Note:
    if figures["accepted"]:
        return Note(status_of(figures), "good")
    return Note(status_of(figures), "warning" if figures["tier"] else "bad")


def _result(check: dict[str, Any]) -> Note:
    return Note("passes", "good") if check["passed"] else Note("fails", "bad")
