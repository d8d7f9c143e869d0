"""A role's snapshot: taken where the run is submitted, and laid out again on each node."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from dispatch.model.contract.role import Role, Snapshot
from dispatch.snapshots import folders

if TYPE_CHECKING:
    from dispatch.snapshots.project_files import ProjectFiles


def absolute(path: str | Path, base: str | Path) -> Path:
    # Links are left unresolved: a virtual environment's interpreter is one.
    return Path(os.path.normpath(Path(base) / os.path.expanduser(path)))  # noqa: PTH111


def take_snapshot(
    named: Iterable[str | Path],
    code_folders: Iterable[str | Path],
    excluded: Iterable[str | Path],
    project_files: "ProjectFiles",
    put: folders.Put,
    vet: folders.Vet,
) -> Snapshot:
    files = _unique_paths(named)
    code = _unique_paths(code_folders)
    unwanted = _unique_paths(excluded)
    wanted = [path for path in [*files, *code] if not any(path.is_relative_to(each) for each in unwanted)]
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in [*files, *code]]))
    entries = _entries(wanted, unwanted, project_files)
    by_name = ((path.relative_to(root).as_posix(), entry) for path, entry in entries)
    return Snapshot(
        reference=folders.pack_entries(root, by_name, put, vet),
        root=str(root),
        named=list(map(str, files)),
        folders=[str(path) for path in files if path.is_dir()],
        code_folders=list(map(str, code)),
        excluded=list(map(str, unwanted)),
    )


def _unique_paths(paths: Iterable[str | Path]) -> list[Path]:
    return [Path(path) for path in dict.fromkeys(paths)]


def _entries(
    wanted: list[Path], unwanted: list[Path], project_files: "ProjectFiles"
) -> Iterator[tuple[Path, folders.Entry]]:
    # Each link that is kept as one, with the place that it leads to.
    links: dict[Path, Path] = {}
    for named in sorted(set(wanted), key=lambda path: (len(path.parts), path)):
        path = named
        # What is named through such a link must lie where the link leads.
        while link := next((each for each in (path, *path.parents) if each in links), None):
            path = links[link] / path.relative_to(link)
        if not path.is_dir():
            yield path, path
            continue
        for inner, entry in project_files.of_snapshot(path, unwanted):
            if isinstance(entry, folders.Symlink):
                links[inner] = path / Path(os.path.realpath(inner)).relative_to(path.resolve())
            yield inner, entry


class SnapshotPaths:
    """Maps the paths that a role had at submit into the folder where a node has laid its snapshot out."""

    def __init__(self, role: Role, folder: Path) -> None:
        self._role = role
        self.folder = folder

    def __call__(self, path: str | Path, *, ship: bool = True, code: bool = False) -> Path:
        original = absolute(path, self._role.base)
        if not ship or original.is_relative_to(self.folder):
            return original
        root = self._role.snapshot.root if self._role.snapshot else self._role.base
        if original.is_relative_to(root):
            return self.folder / original.relative_to(root)
        # Even where the original is at hand, using it would work on one machine only.
        return self.folder / "not-shipped" / original.name

    def code(self, reference: str) -> str:
        source, _, name = reference.rpartition(":")
        return f"{self(source)}:{name}" if source.endswith(".py") else reference
