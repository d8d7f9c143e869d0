"""Writes a stage's list as CSV or JSON lines."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TextIO

from sqlalchemy import Connection

from dispatch.files.csv_writer import CsvWriter
from dispatch.model.contract.card import Result
from dispatch.model.errors import BadInput, Problem, Refused
from dispatch.model.states import SUCCEEDED
from dispatch.model.views.base import View
from dispatch.model.workflow.takes import ERRORS, PARTS
from dispatch.outputs import output_file
from dispatch.store.dataflow import inputs, results
from dispatch.store.queries import card_queries
from dispatch.store.store import Store

Format = Literal["csv", "jsonl"]
_ERROR_COLUMN = "_error"


@dataclass(kw_only=True)
class ExportedList(View):
    rows: int = 0
    # Items of a `for_each` that have no output, as they failed or have not ended.
    missing: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Entry:
    output: Any
    # These three are for an item of a `for_each`.
    card: str | None = None
    item: Any = None
    error: dict[str, str] | None = None


@dataclass
class ListExport:
    store: Store
    run_id: str
    reference: str
    with_items: bool
    partial: bool

    def __post_init__(self) -> None:
        self._done = ExportedList()
        self._is_made_up = False

    def write(self, target: str | PathLike[str] | TextIO, format: Format, *, overwrite: bool) -> ExportedList:
        if format not in ("csv", "jsonl"):
            raise BadInput(f'the format should be "csv" or "jsonl", not {format!r}')
        entries = self._counted(self._entries())
        is_file = isinstance(target, str | PathLike)
        with _opened(target, overwrite) as output:
            if format == "csv":
                self._write_csv(entries, CsvWriter(output, may_write_bom=is_file))
            else:
                # Each line is all ASCII, so that no reader can mistake U+2028 for its end.
                output.writelines(json.dumps(self._as_value(entry)) + "\n" for entry in entries)
        self._warn(format)
        return self._done

    def _write_csv(self, entries: Iterator[_Entry], writer: CsvWriter) -> None:
        writer.write(map(self._as_row, entries), last="error" if self.with_items else _ERROR_COLUMN)
        if writer.escaped:
            self._done.warnings.append(
                f"{writer.escaped:,} of the cells begin like a formula, and got an apostrophe in front."
                " JSON lines keep every text as it is."
            )

    def _as_value(self, entry: _Entry) -> Any:
        if not self.with_items:
            return entry.output
        return {"card": entry.card, "item": entry.item, "output": entry.output, "error": entry.error}

    def _as_row(self, entry: _Entry) -> dict[str, Any]:
        if entry.error and not self.with_items:
            return {_ERROR_COLUMN: {"card": entry.card, **entry.error}}
        value = self._as_value(entry)
        if value is None:
            return {}
        return value if isinstance(value, dict) else {"value": value}

    def _counted(self, entries: Iterator[_Entry]) -> Iterator[_Entry]:
        for entry in entries:
            self._done.rows += 1
            self._done.missing += entry.error is not None
            yield entry

    def _warn(self, format: Format) -> None:
        done = self._done
        if done.missing:
            if self.with_items:
                where = "Each has its cause under `error`."
            elif format == "csv":
                where = f"Their rows have only the columns {_ERROR_COLUMN}.*."
            else:
                where = "Their lines are null; --with-items adds each one's cause."
            done.warnings.append(f"{done.missing:,} of {done.rows:,} items did not complete. {where}")
        if self._is_made_up:
            done.warnings.append("this list holds results of a dry run or a mock, or what came of them")

    def _entries(self) -> Iterator[_Entry]:
        """Refuses at once, and not when the first entry is read."""
        with self.store.read() as connection:
            path, part = _split(connection, self.run_id, self.reference)
            row = card_queries.card_at(connection, self.run_id, path)
            if accepted := results.replacement_of(connection, row):
                row = card_queries.card_at(connection, self.run_id, accepted)
            is_fan_out = row.worker == "for-each" and part == "output" and row.state != "skipped"
            has_part = row.state in SUCCEEDED or (part == ERRORS and row.kept_as == "continued")
            if not has_part and not (is_fan_out and self.partial):
                advice = " For the items so far, add --partial." if is_fan_out else ""
                raise Refused(f'"{path}" is {row.state}, so it has no output.{advice}')
            if is_fan_out:
                return self._items_of(row.path)
            if self.with_items:
                raise BadInput(f'--with-items needs a stage with for_each, and "{self.reference}" is none')
            self._note_source(results.results_at(connection, self.run_id, [path])[path])
            taken = inputs.TakenValues(connection, self.run_id, {}, strict=True)
            value = taken.value(path, part)
        if not isinstance(value, list):
            raise BadInput(_not_a_list(f"{path}.{part}", value))
        return map(_Entry, value)

    def _items_of(self, parent: str) -> Iterator[_Entry]:
        after = 0
        while True:
            with self.store.read() as connection:
                page = results.results_below(connection, self.run_id, parent, "", None, after)
                if not page:
                    return
                items = {}
                if self.with_items:
                    rows = card_queries.card_page(
                        connection, self.run_id, parent=parent, after=after, limit=len(page)
                    )
                    items = {row.id: row.spec.get("item") for row in rows}
            for card_id, result in page:
                self._note_source(result)
                if result.state in SUCCEEDED:
                    yield _Entry(result.output, result.path, items.get(card_id))
                else:
                    yield _Entry(None, result.path, items.get(card_id), _error_of(result))
            after = page[-1][0]

    def _note_source(self, result: Result) -> None:
        if result.source in ("plan", "synthesized") or result.synthesized_from:
            self._is_made_up = True


def _error_of(result: Result) -> dict[str, str]:
    if result.error and result.is_finished:
        return {"code": result.error["code"], "message": result.error["message"]}
    return {"code": "UNFINISHED", "message": f"the card is {result.state}"}


def _split(connection: Connection, run_id: str, reference: str) -> tuple[str, str]:
    """A card's path, and the part of its result. An id may itself hold dots."""
    words = reference.split(".")
    for length in range(len(words), 0, -1):
        path = ".".join(words[:length])
        part = words[length:] or ["output"]
        if part[0] in (*PARTS, ERRORS) and results.card_id_at(connection, run_id, path):
            return path, ".".join(part)
    # For an unknown stage, this raises NotFound with a suggestion.
    card_queries.find_card(connection, run_id, words[0])
    raise BadInput(f'"{reference}" should be a stage, or a part of its result such as {words[0]}.output.rows')


def _not_a_list(reference: str, value: Any) -> str:
    lists = (
        [key for key, inner in value.items() if isinstance(inner, list)] if isinstance(value, dict) else []
    )
    if lists:
        return f"{reference} is an object, not a list. Name a list in it, such as {reference}.{lists[0]}"
    return f"{reference} is not a list, but {json.dumps(value):.100}"


@contextmanager
def _opened(target: str | PathLike[str] | TextIO, overwrite: bool) -> Iterator[TextIO]:
    if not isinstance(target, str | PathLike):
        yield target
        return
    file = Path(target)
    if file.exists() and not file.is_file():
        raise BadInput(Problem("is not a plain file", str(file)))
    if os.path.lexists(file) and not overwrite:
        raise BadInput(Problem("exists already. Name a new file, or add --overwrite.", str(file)))
    try:
        with (
            output_file(file) as temporary,
            temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as output,
        ):
            yield output
    except OSError as error:
        raise BadInput(Problem(f"cannot be written: {error.strerror}", str(file))) from None
