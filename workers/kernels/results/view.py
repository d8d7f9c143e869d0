"""The blocks that show a verdict or a search, on the web board and in a report."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dispatch import CardView, Run
from dispatch.views import Block, Facts, Figure, Graph, Note, Table, Text, Vertex, ViewRequest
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
from workers.kernels.results.conclusion import conclusion
from workers.kernels.results.findings import best_first, has_verdict, plot_of, search_archive, verdicts_in
from workers.kernels.results.verdicts import Verdict, edge_note, figure, held_out_cells, noise_of, status_of

_SHOWN_ROWS = 100


def view(request: ViewRequest) -> Sequence[Block]:
    run, card = request.run, request.card
    if card.worker == "kernel-search":
        entries = search_archive(run, card.stage).entries()
        best = [
            child for child in run.cards(parent=card.stage, role=f"{card.role}.best") if has_verdict(child)
        ]
        plotted = [block for child in best[-1:] for block in _plot_blocks(run, child)]
        return [*search_blocks(card), *plotted, *archive_blocks(entries), *_lineage(entries)]
    if card.worker == "for-each":
        done = [child for child in run.iter_cards(parent=card.stage, state="completed") if has_verdict(child)]
        plotted = [block for child in best_first(done)[:1] for block in _plot_blocks(run, child)]
        return [*_ranking_blocks([child.output for child in done]), *plotted]
    if has_verdict(card):
        return list(verdict_blocks(run, card))
    return list(_ranking_blocks(verdicts_in(card)))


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
    verdict = card.output
    fitted, evidence = verdict["fitted"] or {}, verdict["evidence"] or {}
    rmse, coverage = held_out_cells(verdict)
    shown = verdict["score"], noise_of(verdict)
    figures = {
        "Verdict": _status(verdict),
        "Id": verdict["candidate_id"],
        "Tier": verdict["tier"],
        "Score": figure(verdict["score"]),
        "Score on Kernaut's grid": figure(verdict.get("grid_score")),
        "Noise": figure(noise_of(verdict)),
        **{f"Fitted {name}": figure(value) for name, value in fitted.items() if value not in shown},
        "Test RMSE": rmse,
        "Test rows in the 95% interval": coverage,
        "Novelty": figure(verdict["novelty"]),
    }
    yield Facts(
        verdict["name"], {label: value for label, value in figures.items() if value not in (None, "")}
    )
    if verdict["detail"]:
        yield Note(verdict["detail"], "warning")
    yield from map(Note, verdict.get("data_notes", ()))
    yield from _plot_blocks(run, card)
    if tuning := verdict.get("tuning"):
        if note := edge_note(tuning):
            yield Note(note, "warning")
        if tuning["unused_parameters"]:
            yield Note(
                f"These parameters have no effect: {', '.join(tuning['unused_parameters'])}.", "warning"
            )
        rows = [
            [each["method"], figure(each["score"]), each["error"] or json.dumps(each["parameters"])]
            for each in tuning["trials"]
        ]
        yield Table("Trials", ["Method", "Score", "Parameters"], rows)
    for title, checks in (("Checks", evidence.get("checks")), ("Stress checks", evidence.get("stress"))):
        if checks:
            yield Table(
                title,
                ["Check", "Result", "Detail"],
                [[each["name"], _result(each), each["detail"]] for each in checks],
            )
    if verdict["isolation"]:
        yield Note(f"Isolation: {verdict['isolation']}.")
    yield Text(f"Source ({verdict['contract']})", verdict["candidate"]["source"])
    if parameters := verdict["candidate"].get("parameters"):
        yield Text("Parameters", json.dumps(parameters, indent=2, ensure_ascii=False))


def search_blocks(card: CardView) -> Iterator[Block]:
    output = card.output if card.state == "completed" and isinstance(card.output, dict) else {}
    if held_out := output.get("held_out"):
        rows = [
            [each["name"], figure(output[name]["score"]), figure(each["score"])]
            for name, each in held_out.items()
        ]
        yield Table("On held-out data", ["Kernel", "Score in the search", "Held-out score"], rows)
    if conversations := output.get("conversations"):
        yield Table(
            "Conversations",
            ["Card", "Model", "Rounds", "Tool calls", "Best", "Ending"],
            [
                [
                    *(each.get(key) for key in ("stage", "model", "rounds", "tool_calls")),
                    figure(each.get("best_score")),
                    each.get("ended_by", each["state"]),
                ]
                for each in conversations
            ],
        )


def archive_blocks(entries: Sequence[Entry]) -> Iterator[Block]:
    if not (rows := ranking(entries)):
        return
    yield Table(
        "Ranking" if len(rows) <= _SHOWN_ROWS else f"Ranking (the first {_SHOWN_ROWS} of {len(rows):,})",
        ["Kernel", "Id", "Origin", "Verdict", "Score", "Seconds", "Frontier"],
        [
            [
                row["name"],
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
    named = {
        each.candidate.candidate_id: f"{each.candidate.name} {each.candidate.candidate_id[:6]}"
        for each in entries
    }
    parents = {parent for each in entries for parent in each.candidate.parents if parent in named}
    vertices = [
        Vertex(
            named[each.candidate.candidate_id],
            [named[parent] for parent in each.candidate.parents if parent in named],
            figure(each.row()["score"]),
            "good" if each.is_ranked else "plain",
        )
        for each in entries
        if parents & {each.candidate.candidate_id, *each.candidate.parents}
    ]
    if 0 < len(vertices) <= _SHOWN_ROWS:
        yield Graph("Revisions", vertices)


def _status(figures: Figures) -> Note:
    if figures["accepted"]:
        return Note(status_of(figures), "good")
    return Note(status_of(figures), "warning" if figures["tier"] else "bad")


def _result(check: dict[str, Any]) -> Note:
    return Note("passes", "good") if check["passed"] else Note("fails", "bad")
