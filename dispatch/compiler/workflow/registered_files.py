"""The files that a workflow's stages name: recorded when it is registered, and served from the store at each start."""

import json
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path

from pydantic import BaseModel

from dispatch import files
from dispatch.compiler.bundle import Bundle
from dispatch.compiler.documents import LoadedDocument, as_loaded
from dispatch.compiler.workflow.stage_files import Kind, Rows, StageFiles
from dispatch.files.documents import parse_document
from dispatch.model.contract.checkout import has_credentials
from dispatch.model.errors import BadInput, Problem
from dispatch.snapshots.git.pinning import GitSource
from dispatch.validation import Findings, Place, spell_place

_NOT_REGISTERED = "was not stored when the workflow was registered"


class RecordedFiles(BaseModel):
    """By the path that each had. All but `kinds` and `row_keys` are references to blobs."""

    kinds: dict[str, Kind] = {}
    workflows: dict[str, str] = {}
    texts: dict[str, str] = {}
    rows: dict[str, str] = {}
    row_keys: dict[str, list[str]] = {}
    folders: dict[str, str] = {}
    # By `_key_of`.
    repositories: dict[str, str] = {}


class RecordingFiles(StageFiles):
    """Reads the disk, and puts what it read into the bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self.recorded = RecordedFiles()
        self._bundle = bundle

    def kind(self, path: Path) -> Kind | None:
        if kind := super().kind(path):
            self.recorded.kinds[str(path)] = kind
        return kind

    def workflow(self, path: Path, findings: Findings) -> LoadedDocument | None:
        if loaded := super().workflow(path, findings):
            self.recorded.workflows[str(path)] = self._bundle.pack_workflow(files.read_text(path), str(path))
        return loaded

    def text(self, path: Path) -> str:
        text = super().text(path)
        self.recorded.texts[str(path)] = self._bundle.pack_file(str(path), text.encode())
        return text

    def rows(self, path: Path) -> Rows:
        rows = super().rows(path)
        self.recorded.rows[str(path)] = self._bundle.pack_rows(rows.lines, str(path), ())
        self.recorded.row_keys[str(path)] = sorted(rows.keys)
        return rows

    def pack_folder(self, path: Path, bundle: Bundle) -> str:
        reference = self.recorded.folders[str(path)] = super().pack_folder(path, bundle)
        return reference

    def check_repository(self, source: GitSource) -> None:
        if isinstance(source.location, str) and has_credentials(source.location):
            raise BadInput(
                "the workflow is stored, so a URL cannot hold credentials. Use a credential helper."
            )

    def pin(self, source: GitSource, bundle: Bundle, file: str, place: Place) -> str:
        if isinstance(source.location, str):
            # A URL is fetched at each start. The stages that are compiled now are thrown away.
            return ""
        message = (
            "every run gets the commit of today. For the newest at each start, name the repository by a URL."
        )
        bundle.warnings.append(Problem(message, file, spell_place(place)))
        reference = self.recorded.repositories[_key_of(source)] = super().pin(source, bundle, file, place)
        return reference


class RegisteredFiles(StageFiles):
    """It never looks at the disk."""

    def __init__(self, recorded: RecordedFiles, read_blob: Callable[[str], bytes]) -> None:
        self._recorded = recorded
        self._read_blob = read_blob

    def kind(self, path: Path) -> Kind | None:
        return self._recorded.kinds.get(str(path))

    def why_missing(self, path: Path) -> str:
        return _NOT_REGISTERED

    def workflow(self, path: Path, findings: Findings) -> LoadedDocument | None:
        text = self._read_blob(_found(self._recorded.workflows, path)).decode()
        return as_loaded(parse_document(text, path), "workflow", str(path), path.parent, path, findings)

    def text(self, path: Path) -> str:
        return self._read_blob(_found(self._recorded.texts, path)).decode()

    def rows(self, path: Path) -> Rows:
        lines = self._read_blob(_found(self._recorded.rows, path))
        return Rows(lines, set(self._recorded.row_keys[str(path)]))

    def pack_folder(self, path: Path, bundle: Bundle) -> str:
        return _found(self._recorded.folders, path)

    def check_repository(self, source: GitSource) -> None:
        if isinstance(source.location, Path) and _key_of(source) not in self._recorded.repositories:
            raise BadInput(
                f'"{source.ref}" of {source.location} {_NOT_REGISTERED}. Name the repository by a URL.'
            )

    def pin(self, source: GitSource, bundle: Bundle, file: str, place: Place) -> str:
        if isinstance(source.location, str):
            return super().pin(source, bundle, file, place)
        return self._recorded.repositories[_key_of(source)]


def _found(references: dict[str, str], path: Path) -> str:
    if str(path) not in references:
        raise BadInput(f"{path}: {_NOT_REGISTERED}")
    return references[str(path)]


def _key_of(source: GitSource) -> str:
    return json.dumps(astuple(source), default=str)
