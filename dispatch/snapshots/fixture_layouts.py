"""Fixtures get committed, and git keeps neither empty folders nor most modes. So a fixture lists those itself.

A layout maps a path within an artifact to its mode in octal, or to null for the usual one. A folder's path ends
in a slash, and a lone file's is empty.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

from dispatch.model.contract.card import is_safe_relative_path
from dispatch.model.errors import BadInput
from dispatch.snapshots import folders

Layout = Mapping[str, str | None]


def layout_of(reference: str, get: folders.Get) -> Layout:
    is_file = reference.startswith("file:")
    entries = {"": [reference]} if is_file else folders.manifest_of(reference, get)
    layout: dict[str, str | None] = {}
    for name, entry in entries.items():
        if isinstance(entry, list):
            file = entry[0]
            has_mode = folders.blob_of(file) != file
            if has_mode:
                layout[name] = file.rpartition(":")[2]
        elif "folder" in entry:
            mode = entry["folder"]
            layout[f"{name}/"] = f"{mode:o}" if mode else None
    return layout


def laid_out(source: Path, layout: Layout, target: Path) -> Path:
    """A copy of a fixture's artifact as it was recorded."""
    if source.is_file():
        shutil.copyfile(source, target)
    elif source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        # The artifact was a folder with no file in it, so git did not keep it.
        target.mkdir()
    for name, mode in layout.items():
        path = target / name
        if name and not (is_safe_relative_path(name.rstrip("/")) and path.resolve().is_relative_to(target)):
            raise BadInput(f'a fixture\'s layout names "{name}", which is outside its artifact')
        if name.endswith("/"):
            path.mkdir(parents=True, exist_ok=True)
        if mode:
            path.chmod(int(mode, 8) & 0o777)
    return target
