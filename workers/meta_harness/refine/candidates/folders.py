"""Candidates as folders: laying them out, and what differs between two."""

import difflib
import json
import shutil
import tempfile
from pathlib import Path

from dispatch import BadInput, Context
from workers.meta_harness.refine.state import Candidate
from workers.pipelines.adapters.manifest import CONTEXT_FILE
from workers.pipelines.prompt_adapters import REPLACES_FILE, OwnPrompt
from workers.pipelines.settings import PARAMS_FILE

_DIFF_CHARS = 200_000


def new_folder(card: Context) -> Path:
    return Path(tempfile.mkdtemp(dir=card.workdir))


def copy_of(card: Context, adapter: Path | str | None) -> Path:
    """A folder of its own with this adapter: a path, a reference or, for None, an empty prompt."""
    folder = new_folder(card)
    source = card.fetch(adapter) if isinstance(adapter, str) else adapter
    if source is None:
        (folder / CONTEXT_FILE).touch()
    elif source.is_dir():
        shutil.copytree(source, folder, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, folder / CONTEXT_FILE)
    return folder


def of_own_prompt(card: Context, prompt: OwnPrompt) -> Path:
    """An adapter with which the agent is just as it is without one."""
    folder = new_folder(card)
    (folder / CONTEXT_FILE).write_text(prompt.text, "utf-8", "replace")
    (folder / REPLACES_FILE).write_text(prompt.model_dump_json(include={"replaces"}) + "\n")
    return folder


def save_adapter(card: Context, folder: Path, original: Path | str | None) -> str:
    """The reference that the agent is handed. If the original is a lone prompt file, so is this, as agents expect."""
    if not (original and _is_file(original)):
        return card.save(folder)
    if list(files_in(folder)) != [CONTEXT_FILE]:
        raise BadInput(f"the adapter is a lone prompt file, so only the text of {CONTEXT_FILE} may change")
    return card.save(folder / CONTEXT_FILE)


def with_params(card: Context, candidate: Candidate) -> Path:
    """The whole candidate: its adapter, and any changes to the agent's params in a file beside the others."""
    folder = copy_of(card, candidate.adapter)
    if candidate.params:
        text = json.dumps(candidate.params, indent=2, ensure_ascii=False, sort_keys=True)
        (folder / PARAMS_FILE).write_text(text + "\n", "utf-8", "replace")
    return folder


def as_tested(card: Context, candidate: Candidate) -> str:
    """The reference for later agents, to whom a lone prompt must come as the file that it was in the trials."""
    if candidate.adapter and _is_file(candidate.adapter):
        return candidate.adapter
    return card.save(with_params(card, candidate))


def _is_file(adapter: Path | str) -> bool:
    return adapter.is_file() if isinstance(adapter, Path) else adapter.startswith("file:")


def files_in(folder: Path) -> dict[str, Path]:
    return {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}


def changed_files(before: Path, after: Path) -> list[str]:
    old, new = files_in(before), files_in(after)
    return [
        name
        for name in sorted(old.keys() | new.keys())
        if name not in old or name not in new or old[name].read_bytes() != new[name].read_bytes()
    ]


def diff(before: Path, after: Path) -> str:
    names = changed_files(before, after)
    text = "".join(_file_diff(name, before / name, after / name) for name in names)
    if len(text) <= _DIFF_CHARS:
        return text
    return f"{text[:_DIFF_CHARS]}\n[The diff is cut here. Read the exported folder. Changed: {', '.join(names)}]\n"


def _file_diff(name: str, before: Path, after: Path) -> str:
    try:
        old, new = (file.read_text("utf-8-sig") if file.is_file() else "" for file in (before, after))
    except UnicodeDecodeError:
        return f"Binary file {name} differs\n"
    old_label = f"a/{name}" if before.is_file() else "/dev/null"
    new_label = f"b/{name}" if after.is_file() else "/dev/null"
    lines = list(difflib.unified_diff(_lines(old), _lines(new), old_label, new_label, lineterm=""))
    return "\n".join(lines or [f"{name} is empty, or differs only in its line ends"]) + "\n"


def _lines(text: str) -> list[str]:
    # splitlines() would also split at U+2028 and at form feeds.
    return text.removesuffix("\n").split("\n") if text else []
