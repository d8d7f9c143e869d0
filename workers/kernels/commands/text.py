"""Verdicts and rankings as the commands print them."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from dispatch import counted
from dispatch.commands import plain_table

if TYPE_CHECKING:
    from workers.kernels.results.archive import RankingRow
    from workers.kernels.results.verdicts import Accuracy, TuningReport, Verdict

Row = TypeVar("Row")

# A smaller ratio between two errors on a few test rows is often chance.
_CLEARLY_WORSE = 1.5


def verdicts_text(rows: Sequence["Verdict"]) -> str:
    from workers.kernels.results.verdicts import figure, held_out_cells, noise_of, status_of

    table = _table(
        rows,
        {
            "CANDIDATE": lambda row: row.get("file", row["name"]),
            "ID": lambda row: row["candidate_id"],
            "TIER": lambda row: "-" if row["tier"] is None else row["tier"],
            "VERDICT": status_of,
            "SCORE": lambda row: figure(row["score"]),
            "NOISE": lambda row: figure(noise_of(row), 4),
            "TEST RMSE": lambda row: held_out_cells(row)[0],
            "IN 95% INTERVAL": lambda row: held_out_cells(row)[1],
            "NOVELTY": lambda row: figure(row["novelty"], 3),
        },
    )
    notes = [f"{row['name']}: {note}" for row in rows for note in _notes(row)]
    isolations = [f"Isolation: {each}" for each in dict.fromkeys(row["isolation"] for row in rows) if each]
    return paragraphs(
        table, "\n".join(notes), _data_notes(rows), _conclusion(rows), _better_on_test(rows), *isolations
    )


def tuning_text(row: "Verdict", tuning: "TuningReport") -> str:
    from workers.kernels.results.verdicts import edge_note, figure

    facts = {
        "Initial score": figure(tuning["initial_score"]),
        "Best Halton trial": figure(tuning["halton_score"]),
        "Best of all": f"{figure(row['score'])}, of {counted(len(tuning['trials']), 'trial')}",
        "Parameters": json.dumps(row["candidate"].get("parameters", {})),
        "Unused": ", ".join(tuning["unused_parameters"]),
        "Only a scale": ", ".join(tuning.get("scale_parameters", ())),
        "Not tuned": ", ".join(tuning["not_tuned"]),
    }
    lines = [f"{label:<19}{value}" for label, value in facts.items() if value]
    accuracy = row.get("held_out")
    held_out = accuracy_sentence(accuracy) if accuracy else row["detail"]
    return paragraphs("\n".join(lines), edge_note(tuning), _data_notes([row]), _conclusion([row]), held_out)


def ranking_table(rows: Sequence["RankingRow"]) -> str:
    from workers.kernels.results.verdicts import figure, status_of

    return _table(
        rows,
        {
            "NAME": lambda row: row["name"],
            "ID": lambda row: row["candidate_id"],
            "ORIGIN": lambda row: row["origin"],
            "VERDICT": status_of,
            "SCORE": lambda row: figure(row["score"]),
            "FAILED EPISODES": lambda row: row.get("failed_episodes") or "",
            "SELECTION": lambda row: (
                "" if row["selection_score"] == row["score"] else figure(row["selection_score"])
            ),
            "SECONDS": lambda row: figure(row["runtime_seconds"], 2),
            "FRONTIER": lambda row: "yes" if row["on_frontier"] else "",
        },
    )


def accuracy_sentence(held_out: "Accuracy") -> str:
    return (
        f"On {counted(held_out['rows'], 'row')} whose target is known, the RMSE is {held_out['rmse']:.4g}, "
        f"and {held_out['coverage']:.0%} lie within their 95% interval."
    )


def _conclusion(rows: Sequence["Verdict"]) -> str:
    from workers.kernels.results.archive import entry_from_json
    from workers.kernels.results.conclusion import conclusion

    return conclusion(entry_from_json(row) for row in rows)


def _better_on_test(rows: Sequence["Verdict"]) -> str:
    """`predict` takes the highest score, so the user should know if the test speaks against it."""
    tested = [
        (row["score"], accuracy["rmse"], row)
        for row in rows
        if row["accepted"] and row["score"] is not None and (accuracy := row.get("held_out"))
    ]
    if not tested:
        return ""
    _, winners_error, _ = max(tested, key=lambda each: each[0])
    _, least_error, best = min(tested, key=lambda each: each[1])
    if winners_error <= _CLEARLY_WORSE * least_error:
        return ""
    return (
        f"But {best['name']} predicts the test rows better, with an RMSE of {least_error:.4g} against "
        f"{winners_error:.4g}. To predict with it, add --candidate {best['candidate_id']}"
    )


def _data_notes(rows: Sequence["Verdict"]) -> str:
    return "\n".join(dict.fromkeys(note for row in rows for note in row.get("data_notes", ())))


def _notes(row: "Verdict") -> list[str]:
    notes = [row["detail"]] if row["detail"] else []
    evidence = row["evidence"] or {}
    passes_stress = {check["name"]: check["passed"] for check in evidence.get("stress", ())}
    if row["tier"] and row["stress_failures"]:
        notes.append(f"under stress it fails at {', '.join(row['stress_failures'])}")
    elif row["failed_check"] == "execution" and passes_stress.get("data range"):
        notes.append(
            "it does run within the data's own range, but the checks draw inputs from all real numbers"
        )
    if failures := row.get("failed_episodes"):
        notes.append(f"{counted(failures, 'episode')} failed, so it cannot win")
    return notes


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _table(rows: Sequence[Row], columns: Mapping[str, Callable[[Row], object]]) -> str:
    """Columns with nothing in them are left out."""
    cells = {heading: [read(row) for row in rows] for heading, read in columns.items()}
    filled = {
        heading: [None if cell == "" else cell for cell in column]
        for heading, column in cells.items()
        if any(cell not in (None, "") for cell in column)
    }
    return plain_table(list(filled), zip(*filled.values(), strict=True)) if filled else ""
