"""Checks a workflow's stages, and resolves their references to each other and to files."""

import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from io import BytesIO
from pathlib import Path
from typing import Any

from dispatch import files
from dispatch.compiler.documents import (
    EvidenceContract,
    LoadedDocument,
    Revise,
    RowsFile,
    StageDocument,
    WorkflowDocument,
    salvage,
)
from dispatch.compiler.drafts import StageDraft
from dispatch.compiler.loops import link_loops
from dispatch.model import bounds
from dispatch.model.card import is_safe_relative_path
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.keys import advice_on, misspelling_of
from dispatch.model.takes import PARTS
from dispatch.snapshots.snapshot import absolute
from dispatch.validation import Findings, Place, spell_place

_KEYS_BY_TYPE = {
    "task": {"role", "params", "for_each", "revise"},
    "human_gate": {"prompt", "revise"},
    "report": {"output"},
}
_TYPED_KEYS = set().union(*_KEYS_BY_TYPE.values())
# An id has at most 100 characters, so its dots split it into no more words than this.
_MOST_WORDS_IN_ID = 101


class StageReader:
    def __init__(self, workflow: LoadedDocument, findings: Findings) -> None:
        self._workflow = workflow
        self._findings = findings
        self._drafts: dict[str, StageDraft] = {}

    def read(self) -> dict[str, StageDraft]:
        written = self._workflow.content.get("stages")
        stages = written if isinstance(written, list) else []
        if len(stages) > bounds.STAGES:
            self._problem(
                f"is past the limit of {bounds.STAGES:,} stages. Use for_each for many cards.", ("stages",)
            )
            return {}
        self._findings.validate(WorkflowDocument, self._workflow.content, file=self._workflow.label)
        for index, content in enumerate(stages):
            self._add_stage(content, ("stages", index))
        for draft in self._drafts.values():
            self._link(draft)
        self._check_card_count()
        if not self._report_cycles():
            link_loops(self._drafts, self._problem)
        return self._drafts

    def _add_stage(self, content: Any, place: Place) -> None:
        document = salvage(StageDocument, content)
        if document is None:
            return
        # If the type is faulty, it has been replaced by the default, and the keys cannot be checked against it.
        if content.get("type", "task") == document.type:
            self._check_keys(document, content, place)
        self._check_params(document.params, (*place, "params"))
        if first := self._drafts.get(document.id):
            message = f'duplicate id "{document.id}", already used by {spell_place(first.place)}'
            self._problem(message, (*place, "id"))
        else:
            self._drafts[document.id] = StageDraft(document, place, [])

    def _problem(self, message: str, place: Place) -> None:
        self._findings.problem(message, self._workflow.label, place)

    def _check_keys(self, stage: StageDocument, content: dict[str, Any], place: Place) -> None:
        # A misspelt key has been reported already.
        names_a_role = "role" in content or any(misspelling_of(str(key), ["role"]) for key in content)
        if stage.type == "task" and not names_a_role:
            self._problem("is required: a task needs a role from the runtime map", (*place, "role"))
        of_other_types = _TYPED_KEYS - _KEYS_BY_TYPE[stage.type]
        for key in sorted(content.keys() & of_other_types):
            self._problem(f"does not apply to a stage of type {stage.type}", (*place, key))

    def _check_params(self, params: dict[str, Any], place: Place) -> None:
        for key, value in params.items():
            if advice := _misplaced_in_params(key, value):
                message = (
                    f"has no effect in params. {advice} To hand the card this value, put it under inputs."
                )
                self._problem(message, (*place, key))
        for known in ("instruction", "evidence_contract"):
            if known in params:
                continue
            for key in params:
                if abs(len(key) - len(known)) < 3 and misspelling_of(key, [known]):
                    self._problem(f'unknown key "{key}". Did you mean "{known}"?', (*place, key))
        if not isinstance(params.get("instruction"), str | None):
            self._problem("should be text", (*place, "instruction"))
        contract = params.get("evidence_contract")
        if contract is not None:
            where = (*place, "evidence_contract")
            self._findings.validate(EvidenceContract, contract, file=self._workflow.label, place=where)

    def _link(self, draft: StageDraft) -> None:
        stage = draft.document
        for index, name in enumerate(stage.depends_on):
            if self._check_is_stage(name, (*draft.place, "depends_on", index)):
                draft.depends_on.append(name)
        for name, value in stage.inputs.items():
            self._link_input(draft, name, value)
        for name, value in stage.folders.items():
            self._link_folder(draft, name, value)
        if stage.for_each is not None:
            self._link_for_each(draft, (*draft.place, "for_each"))
        if stage.revise:
            self._link_revise(draft, stage.revise)
        if stage.type == "report":
            self._set_report_path(draft)
        draft.depends_on = list(dict.fromkeys([*draft.depends_on, *draft.sources]))
        if stage.type == "human_gate":
            draft.stage["after"] = draft.depends_on

    def _check_card_count(self) -> None:
        """A list that an earlier stage makes is counted only as its cards are spawned."""
        cards = len(self._drafts)
        for draft in self._drafts.values():
            cards += draft.rows.count(b"\n") if draft.rows else len(draft.stage.get("items", ()))
            if cards > bounds.CARDS_PER_RUN:
                message = f"takes the run to {cards:,} cards, past the limit of {bounds.CARDS_PER_RUN:,}"
                self._problem(f"{message}. Split the work over several runs.", (*draft.place, "for_each"))
                return

    def _link_revise(self, draft: StageDraft, revise: Revise) -> None:
        if not self._check_is_stage(revise.stage, (*draft.place, "revise", "stage")):
            return
        # These inputs are taken anew from each try.
        retaken = {name: part for name, (source, part) in draft.takes.items() if source == revise.stage}
        draft.stage["revise"] = revise.model_dump() | {"inputs": retaken}
        draft.depends_on.append(revise.stage)

    def _set_report_path(self, draft: StageDraft) -> None:
        written = draft.document.output.path
        draft.stage["path"] = written.replace("\\", "/").removeprefix("./")
        has_drive_letter = written[1:2] == ":"
        if has_drive_letter or not is_safe_relative_path(draft.stage["path"]):
            message = f'"{written}" leaves the run\'s folder. Use a path such as reports/final.md'
            self._problem(message, (*draft.place, "output", "path"))

    def _link_input(self, draft: StageDraft, name: str, value: Any) -> None:
        place = (*draft.place, "inputs", name)
        if isinstance(value, str):
            if take := self._parse_reference(value, place):
                draft.takes[name] = take
        elif isinstance(value, dict) and value.keys() == {"value"}:
            draft.inputs[name] = value["value"]
        elif nested := next(filter(self._is_reference, _texts_in(value)), None):
            self._problem(
                f'"{nested}" is not looked up inside a list or an object. Give it an input of its own, or'
                " write {value: ...} around the whole if it is literal.",
                place,
            )
        else:
            draft.inputs[name] = value

    def _link_folder(self, draft: StageDraft, name: str, value: str) -> None:
        place = (*draft.place, "folders", name)
        folder = absolute(value, self._workflow.base)
        if self._is_reference(value) and folder.is_dir():
            self._problem(
                f'"{value}" is both a folder and a stage\'s result. For the folder, write ./{value}', place
            )
        elif self._is_reference(value) or (".artifacts." in value and not folder.exists()):
            if take := self._parse_reference(value, place):
                draft.takes_folders[name] = take
        elif folder.is_dir():
            draft.folders[name] = folder
        elif folder.exists():
            self._problem(f"{value}: is not a folder", place)
        else:
            self._problem(f"{value}: {files.missing_file(folder)}", place)

    def _link_for_each(self, draft: StageDraft, place: Place) -> None:
        source = draft.document.for_each
        if draft.document.revise:
            self._problem("a stage cannot have both for_each and revise", place)
        elif isinstance(source, list):
            draft.stage["items"] = source
        elif isinstance(source, str):
            if take := self._parse_reference(source, place):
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

    def _check_is_stage(self, name: str, place: Place) -> bool:
        if name not in self._drafts:
            self._problem(unknown_name("stage", name, self._drafts), place)
        return name in self._drafts

    def _split(self, text: str) -> tuple[str, list[str]]:
        """The stage that a text starts with, or "", and the words after it. An id may itself hold dots."""
        words = text.split(".")
        for length in range(min(len(words), _MOST_WORDS_IN_ID), 0, -1):
            stage = ".".join(words[:length])
            if stage in self._drafts:
                return stage, words[length:]
        return "", words

    def _is_reference(self, text: str) -> bool:
        stage, part = self._split(text)
        return bool(stage and part and part[0] in PARTS)

    def _parse_reference(self, text: str, place: Place) -> list[str] | None:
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

    def _report_cycles(self) -> bool:
        """Returns whether there are any."""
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
                # With this cycle broken, the next pass finds another.
                graph[cycle[0]] = set()


def _misplaced_in_params(key: str, value: Any) -> str | None:
    """Params are free-form, so this knows only settings whose loss would cost money or skip a person."""
    asks_for_rehearsal = key == "mode" and value in ("dry-run", "dry_run", "mock")
    if asks_for_rehearsal or key in ("budget_usd", "requires_approval"):
        return advice_on(key)
    if key in ("depends_on", "for_each", "revise", "deadline_ms"):
        return 'It belongs beside "params".'
    return None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list):
        for inner in value:
            yield from _texts_in(inner)


def _rows_as_json_lines(file: Path) -> bytes:
    lines = BytesIO()
    for _, row in files.read_rows(file):
        lines.write(json.dumps(row).encode() + b"\n")
    if not lines.tell():
        raise BadInput(f"{file}: has no rows")
    return lines.getvalue()
