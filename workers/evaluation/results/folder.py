"""A results folder. It stands alone, so that it can be committed and used where there is no store."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from dispatch import BadInput, Board, Problem, digest, parse
from workers.evaluation.config.sections import shown_path
from workers.evaluation.results.files import without_folders
from workers.evaluation.results.formats import ResultRow, json_line
from workers.evaluation.results.sheet import ScoreSheet
from workers.evaluation.results.source import Results
from workers.evaluation.results.stored import Evaluation
from workers.evaluation.source_files import file_digest
from workers.evaluation.trials import trial_key

SUMMARY, SCORES, ROWS = "summary.json", "scores.json", "results.jsonl"
COMPARISON, LOGS = "comparison.json", "logs"
# These hold models' text and this machine's paths, and have no bound on their size.
KEPT_OUT_OF_GIT = (ROWS, COMPARISON, LOGS)


class _SavedSheet(ScoreSheet):
    """scores.json. A pull or a merge may replace only some of a folder's files, so it says which belong to it."""

    summary_digest: str
    rows_digest: str


class ResultsFolder(Results):
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def name(self) -> str:
        return shown_path(self.folder)

    @cached_property
    def document(self) -> Any:
        return _read_json(self.folder / SUMMARY)

    @cached_property
    def arms(self) -> Sequence["ResultsFolder"]:
        if "arms" not in self.document:
            return [self]
        return [ResultsFolder(self.folder / arm["arm"]) for arm in self.document["arms"]]

    @cached_property
    def sheet(self) -> _SavedSheet:
        self.require_single()
        file = self.folder / SCORES
        sheet = parse(_SavedSheet, _read_json(file), shown_path(file))
        if sheet.summary_digest != digest(self.document)[:16]:
            cause = f"its {SUMMARY} has been edited, or is from another evaluation than its {SCORES}"
            raise BadInput(Problem(f"{cause}. Restore both, or evaluate again.", self.name))
        return sheet

    def rows(self) -> Iterator[ResultRow]:
        file = self.folder / ROWS
        if file.is_file() and file_digest(file)[:16] == self.sheet.rows_digest:
            with file.open("rb") as lines:
                yield from map(json.loads, lines)


def find_results(board: Board, name: str) -> Results:
    """What `Evaluation.find` takes, or a results folder or a file in one. For those, the store is not opened."""
    folder = standalone_folder(Path(name))
    if folder is None:
        return Evaluation.find(board, name)
    results = ResultsFolder(folder)
    for arm in results.arms:
        # A damaged folder is refused now, and not once a new evaluation has been paid for.
        _ = arm.sheet
    return results


def standalone_folder(path: Path) -> Path | None:
    """The folder, unless it is no results folder or one of an earlier release, which only names its run."""
    folder = path.parent if path.name in (SUMMARY, SCORES, ROWS) else path
    try:
        has_scores = (folder / SCORES).is_file() or (folder / "arm-1" / SCORES).is_file()
    except OSError:
        return None
    return folder if has_scores else None


def write_results(board: Board, evaluation: Evaluation, folder: Path) -> None:
    """A matrix gets a folder for each arm."""
    folder.mkdir(parents=True, exist_ok=True)
    document = without_folders(evaluation.document)
    (folder / SUMMARY).write_text(json.dumps(document, indent=2) + "\n")
    if evaluation.is_matrix:
        for arm in evaluation.arms:
            write_results(board, arm, folder / str(arm.arm))
        return
    with (folder / ROWS).open("wb") as lines:
        for row in evaluation.rows():
            if row["log"]:
                target = folder.absolute() / LOGS / trial_key(row["id"], row["repeat"]) / row["log"]
                row["log"] = str(evaluation.save_log(board, row, target))
            lines.write(json_line(row))
    sheet = _SavedSheet(
        **dict(evaluation.sheet),
        summary_digest=digest(document)[:16],
        rows_digest=file_digest(folder / ROWS)[:16],
    )
    (folder / SCORES).write_text(sheet.as_text(), "utf-8")


def _read_json(file: Path) -> dict[str, Any]:
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise BadInput(Problem(f"cannot be read: {error.strerror}", shown_path(file))) from None
    except ValueError as error:
        raise BadInput(Problem(f"is not JSON, perhaps after a merge: {error}", shown_path(file))) from None
    if not isinstance(document, dict):
        raise BadInput(Problem("was not written by an evaluation", shown_path(file)))
    return document
