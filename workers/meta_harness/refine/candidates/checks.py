"""What can be found wrong with a proposed adapter without running any of it."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec
from pydantic import BaseModel, ValidationInfo, field_validator

from dispatch import BadInput, parse
from dispatch.files import parse_yaml, read_document, read_text
from workers.meta_harness.refine.candidates.folders import changed_files, files_in
from workers.pipelines.adapters import check_adapter
from workers.pipelines.adapters.manifest import FRONT_MATTER
from workers.pipelines.prompt_adapters import REPLACES_FILE
from workers.pipelines.settings import PARAMS_FILE

_MANIFESTS = ("adapter.yaml", ".hermit/adapter.yaml")


class _Format(BaseModel):
    text: bool = False
    max_bytes: int | None = None
    max_files: int | None = None
    frontmatter: list[str] = []


class _Learnable(BaseModel):
    path: str
    format: _Format = _Format()


class _Structure(BaseModel):
    """The part of a manifest that says what may be changed."""

    learnable: list[_Learnable] = []
    fixed: list[str] = []

    @field_validator("learnable", "fixed", mode="before")
    @classmethod
    def _expand_short_forms(cls, entries: Any, info: ValidationInfo) -> Any:
        if info.field_name == "learnable" and isinstance(entries, list):
            return [{"path": each} if isinstance(each, str) else each for each in entries]
        return entries or []


def problems_of(proposed: Path, parent: Path | None) -> list[str]:
    """With a `parent`, the changes are also held to the structure that its manifest declares."""
    try:
        check_adapter(proposed)
        changed = changed_files(parent, proposed) if parent else list(files_in(proposed))
        problems = [problem for name in changed for problem in _syntax_problems(proposed, name)]
        if parent:
            if PARAMS_FILE in changed:
                problems.append(f"{PARAMS_FILE} records the params that were tested, and cannot be proposed")
            if REPLACES_FILE in changed:
                problems.append(
                    f"{REPLACES_FILE} says which of the agent's prompts this is, and cannot change"
                )
            problems += _structure_problems(proposed, parent, changed)
    except BadInput as error:
        problems = list(map(str, error.problems))
    # The folder's place on this node means nothing to a reader.
    root = re.compile("|".join(f"{re.escape(str(each))}/?" for each in (proposed.resolve(), proposed)))
    return [root.sub("", problem).removeprefix(": ") for problem in problems]


def _syntax_problems(folder: Path, name: str) -> Iterator[str]:
    if name.endswith(".py") and (folder / name).is_file():
        try:
            ast.parse((folder / name).read_bytes(), name)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            yield f"{name} is not valid Python: {error}"


def _structure_problems(proposed: Path, parent: Path, changed: list[str]) -> Iterator[str]:
    manifest = next((name for name in _MANIFESTS if (parent / name).is_file()), None)
    if manifest is None:
        return
    declared = read_document(parent / manifest)
    if not declared.get("structure"):
        return
    structure = parse(_Structure, declared["structure"], manifest)
    for name in changed:
        rule = next((each for each in structure.learnable if _matches(each.path, name)), None)
        if name == manifest:
            rewritten = read_document(proposed / name) if (proposed / name).is_file() else {}
            if rewritten | {"exports": None} != declared | {"exports": None}:
                yield f"only the exports of {name} may change"
        elif name == "exports.yaml" and manifest != "adapter.yaml":
            # Where the manifest lies under .hermit/, the exports have this file to themselves.
            continue
        elif rule is None or any(_matches(pattern, name) for pattern in structure.fixed):
            yield f"{name} is not among the adapter's learnable files"
        elif (proposed / name).is_file():
            yield from _format_problems(proposed, name, rule)


def _format_problems(folder: Path, name: str, rule: _Learnable) -> Iterator[str]:
    wanted = rule.format
    size = (folder / name).stat().st_size
    if wanted.max_bytes is not None and size > wanted.max_bytes:
        yield f"{name} has {size:,} bytes, and may have {wanted.max_bytes:,}"
    if wanted.max_files is not None:
        count = sum(_matches(rule.path, each) for each in files_in(folder))
        if count > wanted.max_files:
            yield f"{rule.path} may hold at most {wanted.max_files:,} files"
    if wanted.text or wanted.frontmatter:
        # This raises BadInput for a file that is not text.
        text = read_text(folder / name)
        if wanted.frontmatter:
            yield from _front_matter_problems(name, text, wanted.frontmatter)


def _front_matter_problems(name: str, text: str, required_keys: list[str]) -> Iterator[str]:
    found = FRONT_MATTER.match(text)
    head = parse_yaml(found[1], name) if found else None
    keys = head if isinstance(head, dict) else {}
    if missing := [key for key in required_keys if key not in keys]:
        yield f"{name} needs {', '.join(missing)} in its front matter"


def _matches(pattern: str, name: str) -> bool:
    # With the slash, git's patterns start at the adapter's root, as a manifest's do.
    return GitIgnoreSpec.from_lines([f"/{pattern.rstrip('/')}"]).match_file(name)
