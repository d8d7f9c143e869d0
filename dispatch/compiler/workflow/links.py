"""Resolves one stage's references to other stages, to parameters and to files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dispatch.compiler.documents import GitFolder, Revise, RowsFile
from dispatch.compiler.workflow import parameters
from dispatch.compiler.workflow.drafts import Binding, File, Pending, Scope, StageDraft, Taken, Value
from dispatch.compiler.workflow.git_folders import git_source
from dispatch.compiler.workflow.references import AlreadyReported, References
from dispatch.compiler.workflow.stage_files import Rows, keys_of
from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.workflow.spec import Expression
from dispatch.snapshots.snapshot import absolute
from dispatch.validation import Findings, Place


class StageLinker:
    def __init__(self, draft: StageDraft, findings: Findings) -> None:
        self._draft = draft
        self._findings = findings
        self._file = draft.scope.file
        self._files = draft.scope.files
        self._references = References(draft)
        # The parameters that its expressions name, with the place of each.
        self._named_parameters: dict[str, str] = {}

    def link(self) -> None:
        """All but `result`, which may name the group's own stages."""
        draft, stage = self._draft, self._draft.document
        for index, stage_id in enumerate(stage.depends_on):
            with self._problems_at("depends_on", index):
                draft.wait_for(self._stage_called(stage_id), uses_result=False)
        if draft.fans_out:
            with self._problems_at("for_each"):
                self._link_for_each(stage.for_each)
        for name, value in stage.inputs.items():
            with self._problems_at("inputs", name):
                self._link_input(name, value)
        for name, value in stage.folders.items():
            with self._problems_at("folders", name):
                link = self._link_folder if isinstance(value, str) else self._link_git_folder
                link(name, value)
        if stage.choose is not None:
            with self._problems_at("choose"):
                self._link_choose(stage.choose)
        if stage.when is not None:
            with self._problems_at("when"):
                draft.when = self._expression(self._references, "when", stage.when)
        if draft.inner and stage.workflow is not None:
            self._pass_parameters(draft.inner)
        if stage.revise:
            with self._problems_at("revise", "stage"):
                self._link_revise(stage.revise)
        if stage.type == "report":
            with self._problems_at("output", "path"):
                self._set_report_path()

    def link_result(self) -> None:
        draft = self._draft
        if draft.inner and draft.document.result is not None:
            references = References(draft, stages=draft.scope.visible | draft.inner.stages)
            with self._problems_at("result"):
                draft.result = self._expression(references, "result", draft.document.result)

    def check_named_parameters(self) -> None:
        """Only once all stages are linked is it known which files are rows or folders."""
        for name, key in self._named_parameters.items():
            binding = self._draft.scope.parameters[name]
            if isinstance(binding, File) and binding.is_rows_or_folder:
                message = f"parameters.{name} is used as rows or as a folder, so it has no value here"
                self._findings.problem(message, self._file.label, (*self._draft.place, key))

    @contextmanager
    def _problems_at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self._findings.problem(str(error), self._file.label, self._place(*place))
        except AlreadyReported:
            pass

    def _place(self, *below: str | int) -> Place:
        return (*self._draft.place, *below)

    def _stage_called(self, stage_id: str) -> StageDraft:
        if stage_id not in self._draft.scope.visible:
            raise BadInput(self._references.unknown_stage(stage_id))
        return self._draft.scope.visible[stage_id]

    def _expression(self, references: References, key: str, text: str) -> Expression:
        expression, named = references.expression(text)
        self._named_parameters |= dict.fromkeys(named, key)
        return expression

    def _binding(self, written: Any) -> Binding:
        """Text is a reference. Anything else is literal."""
        if isinstance(written, str):
            return self._references.resolve(written)
        if isinstance(written, dict) and written.keys() == {"value"}:
            return Value(written["value"])
        if nested := next(filter(self._references.is_reference, _texts_in(written)), None):
            raise BadInput(
                f'"{nested}" is not looked up inside a list or an object. Give it an input of its own, or'
                " write {value: ...} around the whole if it is literal."
            )
        return Value(written)

    def _link_input(self, name: str, written: Any) -> None:
        binding = self._binding(written)
        if isinstance(binding, Value | File) and binding.files and binding.files.is_remote:
            self._draft.remote_inputs.add(name)
        match binding:
            case Value(value=value):
                self._draft.inputs[name] = value
            case File() as file:
                self._draft.inputs[name] = file.text
            case Taken() as taken:
                self._draft.takes[name] = self._references.take(taken)
            case Pending() as pending:
                self._draft.takes[name] = ["parameters", pending.name]

    def _link_folder(self, name: str, written: str) -> None:
        folder = absolute(written, self._file.base)
        is_reference = self._references.is_reference(written)
        kind = self._files.kind(folder)
        if is_reference and kind == "folder":
            raise BadInput(
                f'"{written}" is both a folder and a stage\'s result. For the folder, write ./{written}'
            )
        looks_like_one = ".artifacts." in written or written.partition(".")[0] in ("parameters", "item")
        if is_reference or (looks_like_one and kind is None):
            self._link_folder_reference(name, written)
        elif kind == "folder":
            self._draft.folders[name] = (folder, self._files)
        elif kind == "file":
            raise BadInput(f"{written}: is not a folder")
        else:
            raise BadInput(f"{written}: {self._files.why_missing(folder)}")

    def _link_folder_reference(self, name: str, reference: str) -> None:
        match self._references.resolve(reference):
            case Taken() as taken:
                self._draft.takes_folders[name] = self._references.take(taken)
            case File(path=path, files=files) as file:
                file.is_rows_or_folder = True
                if files.kind(path) is None:
                    raise BadInput(f"{path}: {files.why_missing(path)}")
                self._draft.folders[name] = (path, files)
            case Pending(is_file=True) as pending:
                self._draft.takes_folders[name] = ["parameters", pending.name]
            case Value() | Pending():
                raise BadInput(f"{reference} should be a parameter of the type file, and be given one")

    def _link_git_folder(self, name: str, written: dict[str, Any]) -> None:
        place = self._place("folders", name)
        folder = self._findings.validate(GitFolder, written, file=self._file.label, place=place)
        if folder is None:
            return
        if found := git_source(folder, self._references, self._draft.scope):
            self._draft.folders[name] = found
        else:
            self._draft.takes_folders[name] = ["parameters", name]

    def _link_choose(self, reference: str) -> None:
        settings = self._draft.stage
        settings["choose"] = reference
        match self._references.resolve(reference):
            case Taken(source=source, part=part) as taken:
                self._draft.takes_stage["choices"] = self._references.take(taken)
                if not part.startswith("item"):
                    settings["choose_from"] = source.name
                    settings["chooses_item"] = source.fans_out and part == "output"
            case Value(value=[_, *_] as entries):
                settings["choices"] = entries
            case Pending():
                pass
            case _:
                raise BadInput(f"{reference} should be a list that is not empty")

    def _link_for_each(self, source: Any) -> None:
        if self._draft.document.revise:
            raise BadInput("a stage cannot have both for_each and revise")
        if isinstance(source, list):
            self._set_items(source)
        elif isinstance(source, str):
            self._link_items_reference(source)
        elif isinstance(source, dict) and isinstance(source.get("file"), str):
            self._findings.validate(RowsFile, source, file=self._file.label, place=self._place("for_each"))
            with self._problems_at("for_each", "file"):
                self._link_rows_file(source["file"])
        else:
            raise BadInput("should be a list, a reference such as STAGE.output.items, or {file: rows.jsonl}")

    def _link_rows_file(self, written: str) -> None:
        file = absolute(written, self._file.base)
        if written.startswith("parameters.") and self._files.kind(file) is None:
            self._link_items_reference(written)
        else:
            self._set_rows(self._files.rows(file))

    def _link_items_reference(self, reference: str) -> None:
        references = References(self._draft, own_item=False)
        match references.resolve(reference):
            case Taken() as taken:
                self._draft.takes_stage["items"] = references.take(taken)
            case File() as file:
                file.is_rows_or_folder = True
                self._set_rows(file.files.rows(file.path))
            case Value(value=list() as items):
                self._set_items(items)
            case Value(value=value):
                raise BadInput(f"needs a list or a file, but {reference} is {json.dumps(value):.100}")

    def _set_items(self, items: list[Any]) -> None:
        self._draft.stage["items"] = items
        if items:
            self._draft.item_keys = {key for item in items for key in keys_of(item)}

    def _set_rows(self, rows: Rows) -> None:
        self._draft.rows = rows.lines
        self._draft.item_keys = rows.keys

    def _pass_parameters(self, inner: Scope) -> None:
        given = self._draft.document.with_
        declared = parameters.declared_in(inner.file, self._findings, self._files)
        inner.parameters.update(dict.fromkeys(declared))
        for name in dict.fromkeys([*given, *declared]):
            with self._problems_at("with", name):
                if name not in declared:
                    raise BadInput(f"{inner.file.label} has an {unknown_name('parameter', name, declared)}")
                if parameter := declared[name]:
                    binding = self._binding(given[name]) if name in given else None
                    inner.parameters[name] = parameters.bind_passed(parameter, binding, self._draft.scope)
        for binding in inner.parameters.values():
            if isinstance(binding, Taken):
                self._references.take(binding)

    def _link_revise(self, revise: Revise) -> None:
        draft = self._draft
        revised = self._stage_called(revise.stage)
        if revised.scope is not draft.scope:
            raise BadInput(
                f'"{revise.stage}" is outside this group. Put both stages in one group, or revise the group.'
            )
        # These inputs are taken anew from each try.
        retaken = {name: part for name, (source, part) in draft.takes.items() if source == revised.name}
        draft.stage["revise"] = {"stage": revised.name, "max": revise.max, "inputs": retaken}
        draft.wait_for(revised, uses_result=False)

    def _set_report_path(self) -> None:
        written = self._draft.document.output.path
        path = self._draft.stage["path"] = written.replace("\\", "/").removeprefix("./")
        has_drive_letter = written[1:2] == ":"
        if has_drive_letter or not is_safe_relative_path(path):
            raise BadInput(f'"{written}" leaves the run\'s folder. Use a path such as reports/final.md')


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in(list(value.values()))
    elif isinstance(value, list):
        for inner in value:
            yield from _texts_in(inner)
