"""Checks a workflow's stages and their references, and turns each into the spec of a card."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from dispatch import files
from dispatch.compiler.documents import (
    EvidenceContract,
    Loaded,
    RowsFile,
    StageDocument,
    WorkflowDocument,
    salvage,
)
from dispatch.compiler.loops import link_loops
from dispatch.model import bounds
from dispatch.model.card import Card, is_safe_relative_path
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.keys import advice_on, misspelling_of
from dispatch.model.takes import PARTS, placeholder
from dispatch.snapshots import absolute
from dispatch.validation import Findings, Place

_KEYS_BY_TYPE = {
    "task": {"role", "params", "for_each", "revise"},
    "human_gate": {"prompt", "revise"},
    "report": {"output"},
}
# An id has at most 100 characters.
_MOST_WORDS_IN_ID = 101


@dataclass
class Draft:
    """A stage on its way to becoming a card."""

    document: StageDocument
    place: Place
    depends_on: list[str]
    inputs: dict[str, Any] = field(default_factory=dict)
    # By name: [stage, part].
    takes: dict[str, list[str]] = field(default_factory=dict)
    takes_folders: dict[str, list[str]] = field(default_factory=dict)
    takes_stage: dict[str, list[str]] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    stage: dict[str, Any] = field(default_factory=dict)
    # The stages whose `revise` would try this one again, itself included.
    loops: list[str] = field(default_factory=list)
    # The rows of a `for_each` file, as JSON lines.
    rows: bytes | None = None

    @property
    def sources(self) -> list[str]:
        """The stages whose results this one is handed."""
        return [
            stage
            for takes in (self.takes, self.takes_folders, self.takes_stage)
            for stage, _ in takes.values()
        ]

    def as_card(self, goal: str) -> Card:
        inputs = self.inputs | {name: placeholder(*take) for name, take in self.takes.items()}
        return Card(
            run_id="RUN_ID",
            path=self.document.id,
            role=self.document.role,
            instruction=self.instruction(goal),
            params=self.document.params,
            inputs=inputs,
            folders=dict.fromkeys([*self.folders, *self.takes_folders], ""),
            item=None if self.document.for_each is None else placeholder(self.document.id, "item"),
        )

    def instruction(self, goal: str) -> str:
        written = self.document.params.get("instruction")
        if self.document.type != "task":
            return self.document.prompt or ""
        return str(written) if isinstance(written, str) and written.strip() else goal


class StageReader:
    def __init__(self, workflow: Loaded, findings: Findings) -> None:
        self._workflow = workflow
        self._findings = findings
        self._drafts: dict[str, Draft] = {}

    def read(self) -> dict[str, Draft]:
        written = self._workflow.content.get("stages")
        if isinstance(written, list) and len(written) > bounds.STAGES:
            self._problem(
                f"is past the limit of {bounds.STAGES:,} stages. Use for_each for many cards.", ("stages",)
            )
            return {}
        self._findings.validate(WorkflowDocument, self._workflow.content, file=self._workflow.label)
        for index, content in enumerate(written if isinstance(written, list) else []):
            if (document := salvage(StageDocument, content)) is None:
                continue
            place = ("stages", index)
            self._check_keys(document, content, place)
            if first := self._drafts.get(document.id):
                self._problem(
                    f'duplicate id "{document.id}", already used by stages[{first.place[1]}]', (*place, "id")
                )
            else:
                self._drafts[document.id] = Draft(document, place, [])
        for draft in self._drafts.values():
            self._link(draft)
        if not self._has_cycles():
            link_loops(self._drafts, self._problem)
        return self._drafts

    def _problem(self, message: str, place: Place) -> None:
        self._findings.problem(message, self._workflow.label, place)

    def _check_keys(self, stage: StageDocument, content: dict[str, Any], place: Place) -> None:
        type_is_known = content.get("type", "task") == stage.type
        if (
            stage.type == "task"
            and type_is_known
            and "role" not in content
            and not any(misspelling_of(str(key), ["role"]) for key in content)
        ):
            self._problem("is required: a task needs a role from the runtime map", (*place, "role"))
        for key in (
            sorted(content.keys() & set().union(*_KEYS_BY_TYPE.values()) - _KEYS_BY_TYPE[stage.type])
            if type_is_known
            else ()
        ):
            self._problem(f"does not apply to a stage of type {stage.type}", (*place, key))
        for key, value in stage.params.items():
            if advice := _misplaced_in_params(key, value):
                message = (
                    f"has no effect in params. {advice} To hand the card this value, put it under inputs."
                )
                self._problem(message, (*place, "params", key))
        for key in ("instruction", "evidence_contract"):
            if key not in stage.params:
                for near in (
                    each
                    for each in stage.params
                    if abs(len(each) - len(key)) < 3 and misspelling_of(each, [key])
                ):
                    self._problem(f'unknown key "{near}". Did you mean "{key}"?', (*place, "params", near))
        if not isinstance(stage.params.get("instruction"), str | None):
            self._problem("should be text", (*place, "params", "instruction"))
        if (contract := stage.params.get("evidence_contract")) is not None:
            where = (*place, "params", "evidence_contract")
            self._findings.validate(EvidenceContract, contract, file=self._workflow.label, place=where)

    def _link(self, draft: Draft) -> None:
        stage = draft.document
        for index, name in enumerate(stage.depends_on):
            if self._is_stage(name, (*draft.place, "depends_on", index)):
                draft.depends_on.append(name)
        for name, value in stage.inputs.items():
            self._link_input(draft, name, value)
        for name, value in stage.folders.items():
            self._link_folder(draft, name, value)
        if stage.for_each is not None:
            self._link_for_each(draft, (*draft.place, "for_each"))
        if stage.revise and self._is_stage(stage.revise.stage, (*draft.place, "revise", "stage")):
            retaken = {
                name: part for name, (source, part) in draft.takes.items() if source == stage.revise.stage
            }
            draft.stage["revise"] = stage.revise.model_dump() | {"inputs": retaken}
            draft.depends_on.append(stage.revise.stage)
        if stage.type == "report":
            draft.stage["path"] = stage.output.path.replace("\\", "/").removeprefix("./")
            if not is_safe_relative_path(draft.stage["path"]) or stage.output.path[1:2] == ":":
                message = (
                    f'"{stage.output.path}" leaves the run\'s folder. Use a path such as reports/final.md'
                )
                self._problem(message, (*draft.place, "output", "path"))
        draft.depends_on = list(dict.fromkeys([*draft.depends_on, *draft.sources]))
        if stage.type == "human_gate":
            draft.stage["after"] = draft.depends_on

    def _link_input(self, draft: Draft, name: str, value: Any) -> None:
        place = (*draft.place, "inputs", name)
        if isinstance(value, str):
            if take := self._reference(value, place):
                draft.takes[name] = take
        elif isinstance(value, dict) and value.keys() == {"value"}:
            draft.inputs[name] = value["value"]
        elif nested := next(filter(self._names_a_part, _texts_in(value)), None):
            self._problem(
                f'"{nested}" is not looked up inside a list or an object. Give it an input of its own, or'
                " write {value: ...} around the whole if it is literal.",
                place,
            )
        else:
            draft.inputs[name] = value

    def _link_folder(self, draft: Draft, name: str, value: str) -> None:
        place = (*draft.place, "folders", name)
        folder = absolute(value, self._workflow.base)
        if self._names_a_part(value) and folder.is_dir():
            self._problem(
                f'"{value}" is both a folder and a stage\'s result. For the folder, write ./{value}', place
            )
        elif self._names_a_part(value) or (".artifacts." in value and not folder.exists()):
            if take := self._reference(value, place):
                draft.takes_folders[name] = take
        elif folder.is_dir():
            draft.folders[name] = folder
        else:
            self._problem(
                f"{value}: {'is not a folder' if folder.exists() else files.missing_file(folder)}", place
            )

    def _link_for_each(self, draft: Draft, place: Place) -> None:
        source = draft.document.for_each
        if draft.document.revise:
            self._problem("a stage cannot have both for_each and revise", place)
        elif isinstance(source, list):
            draft.stage["items"] = source
        elif isinstance(source, str):
            if take := self._reference(source, place):
                draft.takes_stage["items"] = take
        elif isinstance(source, dict) and isinstance(source.get("file"), str):
            self._findings.validate(RowsFile, source, file=self._workflow.label, place=place)
            try:
                draft.rows = _rows_as_json_lines(absolute(source["file"], self._workflow.base))
            except BadInput as error:
                self._problem(str(error), (*place, "file"))
        else:
            self._problem(
                "should be a list, a reference such as STAGE.output.items, or {file: rows.jsonl}", place
            )

    def _is_stage(self, name: str, place: Place) -> bool:
        if name not in self._drafts:
            self._problem(unknown_name("stage", name, self._drafts), place)
        return name in self._drafts

    def _split(self, text: str) -> tuple[str, list[str]]:
        """The stage that a text starts with, or "", and the words after it. An id may itself hold dots."""
        words = text.split(".")
        most = min(len(words), _MOST_WORDS_IN_ID)
        length = next((n for n in range(most, 0, -1) if ".".join(words[:n]) in self._drafts), 0)
        return ".".join(words[:length]), words[length:]

    def _names_a_part(self, text: str) -> bool:
        stage, part = self._split(text)
        return bool(stage and part and part[0] in PARTS)

    def _reference(self, text: str, place: Place) -> list[str] | None:
        stage, part = self._split(text)
        if not stage:
            self._problem(
                f"{unknown_name('stage', part[0], self._drafts)} For literal text, write {{value: ...}}.",
                place,
            )
            return None
        part = part or ["output"]
        if part[0] not in PARTS:
            self._problem(unknown_name("part of a result", part[0], PARTS), place)
            return None
        if part[0] == "summary" and part[1:]:
            self._problem(f"a summary is text, and has no keys. Those are under {stage}.output", place)
            return None
        return [stage, ".".join(part)]

    def _has_cycles(self) -> bool:
        """Reports each."""
        found = False
        graph = {name: set(draft.depends_on) for name, draft in self._drafts.items()}
        while True:
            try:
                TopologicalSorter(graph).prepare()
                return found
            except CycleError as error:
                found = True
                cycle = error.args[1]
                self._problem(
                    f"these stages form a cycle: {' -> '.join(cycle)}",
                    (*self._drafts[cycle[0]].place, "depends_on"),
                )
                graph[cycle[0]] = set()


def _misplaced_in_params(key: str, value: Any) -> str | None:
    """Params are free-form, so this knows only settings whose loss would cost money or skip a person."""
    if key in ("budget_usd", "requires_approval") or (
        key == "mode" and value in ("dry-run", "dry_run", "mock")
    ):
        return advice_on(key)
    if key in ("depends_on", "for_each", "revise", "deadline_ms"):
        return 'It belongs beside "params".'
    return None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(inner)


def _rows_as_json_lines(file: Path) -> bytes:
    lines = bytearray()
    for _, row in files.read_rows(file):
        lines += json.dumps(row).encode() + b"\n"
    if not lines:
        raise BadInput(f"{file}: has no rows")
    return bytes(lines)
