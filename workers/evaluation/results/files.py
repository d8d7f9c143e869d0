"""Recognises results on disk, which a user may give in place of a run, or by mistake as an adapter."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from dispatch import BadInput
from dispatch.files import read_document
from workers.pipelines.adapters.manifest import CONTEXT_FILE

_RESULT_FILES = (
    "summary.json",
    "scores.json",
    "results.jsonl",
    "comparison.json",
    "refinement.json",
    "index.jsonl",
)
_SIGNS_OF_RESULTS = ("results.jsonl", "scores.json", "arm-1/scores.json", "index.jsonl")
# The folders of an absolute path. One that follows a word or a colon is part of a name or a URL.
_FOLDERS = re.compile(r"(?<![\w:/.~)\]-])/(?:[\w.@+~-]+/)+")
_MAY_HOLD_PATHS = ("adapter", "prompt", "settings", "failures")


def saved_summary(path: Path) -> dict[str, Any] | None:
    """The summary in this file, in this folder, or beside these results. It may be hermit's, with other keys."""
    if not os.path.exists(path):  # noqa: PTH110 - pathlib raises for a name that is too long
        return None
    if path.is_dir():
        path = path / "summary.json"
    elif path.name in ("results.jsonl", "scores.json"):
        path = path.with_name("summary.json")
    if path.suffix == ".json" and path.is_file():
        with suppress(BadInput):
            document = read_document(path)
            if isinstance(document, dict) and ("mean_score" in document or "ranking" in document):
                return document
    return None


def is_results(path: Path) -> bool:
    """Whether an evaluation or a refinement, ours or hermit's, wrote this file or folder."""
    if not path.is_dir():
        return path.name in _RESULT_FILES or saved_summary(path) is not None
    has_results = any((path / name).is_file() for name in _SIGNS_OF_RESULTS)
    is_adapter = any((path / name).exists() for name in (CONTEXT_FILE, "adapter.yaml", ".hermit"))
    return has_results and not is_adapter


def without_folders(value: Any, may_hold_paths: bool = False) -> Any:
    """A summary in which each absolute path is cut to its last part."""
    if isinstance(value, dict):
        return {
            key: without_folders(inner, may_hold_paths or key in _MAY_HOLD_PATHS)
            for key, inner in value.items()
        }
    if isinstance(value, list):
        return [without_folders(inner, may_hold_paths) for inner in value]
    if isinstance(value, str) and may_hold_paths:
        return _FOLDERS.sub(".../", value)
    return value
