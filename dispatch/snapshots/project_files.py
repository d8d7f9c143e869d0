"""Which files of a user's folder travel with a run."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from dispatch.model.errors import BadInput, Problem
from dispatch.model.security.scrub import Scrubber
from dispatch.outputs import OUTPUT_MARKER, is_backup, is_report, written_files
from dispatch.snapshots import folders
from dispatch.snapshots.folders import Entry
from dispatch.snapshots.gitignore import IgnoreRules, repository_of

_GENERATED = GitIgnoreSpec.from_lines(
    [".git", ".dispatch/", "__pycache__/", "node_modules/", ".*_cache/", ".hypothesis/", ".direnv/"]
)
_PRIVATE = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".envrc.*", ".dev.vars", "dispatch.toml"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk"),
        *(".netrc", ".pgpass", ".npmrc", ".pypirc", ".git-credentials", "*.tfstate", "*.tfstate.*"),
        *("credentials.json", "client_secret*.json", "secrets.toml", "secrets.yaml", "secrets.yml"),
        *("secrets.json", ".secrets", ".ssh/", ".aws/", ".kube/", ".gnupg/"),
        *("!*.example", "!*.sample", "!*.template"),
    ]
)
_COMPOSE_FILES = GitIgnoreSpec.from_lines(["docker-compose*.y*ml", "compose.y*ml", "compose.*.y*ml"])
_PRIVATE_KEY = re.compile(rb'(?:^|"private_key":\s*")-----BEGIN [A-Z ]*PRIVATE KEY', re.MULTILINE)
# Files that hold only keys or variables are small.
_SMALL_BYTES = 64 * 1024
# A secret in one of these is refused. Leaving the file out would only make the run fail later, and less clearly.
_SOURCE_SUFFIXES = (".py", ".md", ".jsonl", ".csv", ".tsv")
# These files only make git keep an otherwise empty folder.
_PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore")


@dataclass
class ProjectFiles:
    """Walks users' folders for one submit."""

    project: Path
    # Dispatch's own state, wherever it lies.
    state: Collection[Path]
    scrubber: Scrubber
    left_out: list[Path] = field(default_factory=list)
    # Those of `left_out` that the user may have meant to send.
    withheld: list[Path] = field(default_factory=list)

    def of_snapshot(self, folder: Path, excluded: Collection[Path]) -> Iterator[tuple[Path, Entry]]:
        real_paths = {Path(os.path.realpath(each)) for each in excluded}
        return _Walk(self, folder, real_paths, is_handed=False).entries()

    def of_handed_folder(self, folder: Path) -> Iterator[tuple[Path, Entry]]:
        """A stage works on this folder, so all that git tracks is kept, and what cannot be kept is an error."""
        return _Walk(self, folder, (), is_handed=True).entries()


@dataclass
class _Walk:
    files: ProjectFiles
    folder: Path
    excluded: Collection[Path]
    is_handed: bool
    # What Dispatch wrote in folders that the user has added to.
    _results: set[Path] = field(default_factory=set)

    def entries(self) -> Iterator[tuple[Path, Entry]]:
        rules = IgnoreRules.of(self.folder)
        if all(rules.ignores(each) for each in self.folder.iterdir() if _is_content(each)):
            rules = IgnoreRules.for_ignored_folder(self.folder)
        return self._walk(self.folder, rules, {self.folder.resolve()})

    def _walk(self, folder: Path, rules: IgnoreRules, above: set[Path]) -> Iterator[tuple[Path, Entry]]:
        """`above` has the real paths of the folders on the way here, so that a link cannot lead in a circle."""
        for path in sorted(folder.iterdir()):
            if Path(os.path.realpath(path)) in self.excluded:
                continue
            is_kept_anyway = self.is_handed and path in rules.tracked
            if not is_kept_anyway and (path in self._results or self._is_generated(path)):
                self.files.left_out.append(path)
            elif not is_kept_anyway and (rules.ignores(path) or self._is_private(path)):
                self._withhold(path)
            elif path.is_symlink():
                yield from self._link(path, above)
            elif not (os.access(path, os.R_OK) and (path.is_file() or path.is_dir())):
                self._cannot_keep(path, "is not a readable file or folder")
            elif path.is_file():
                yield path, path
            else:
                if not self.is_handed:
                    # An evaluation's results hold the answers, so they must not reach an agent's snapshot.
                    self._results.update(path / name for name in written_files(path) or ())
                yield from self._walk(path, rules.below(path), above | {path.resolve()})
                if folders.needs_an_entry(path):
                    yield path, path

    def _link(self, path: Path, above: set[Path]) -> Iterator[tuple[Path, Entry]]:
        """A link within the folder stays a link. One to another part of the project gives its target's content."""
        is_in_folder = path.parent.resolve() == self.folder.resolve() / path.parent.relative_to(self.folder)
        if is_in_folder and (link := folders.link_within(path, self.folder)):
            yield path, link
            return
        target = Path(os.path.realpath(path))
        projects = (each.resolve() for each in (repository_of(self.folder), self.files.project) if each)
        project = next((each for each in projects if target.is_relative_to(each)), None)
        if project is None or not target.exists() or any(each.is_relative_to(target) for each in above):
            self._cannot_keep(path, f"is a link to {path.readlink()}, which cannot be sent with the run")
        elif self._is_left_out_of(project, target):
            self._cannot_keep(path, f"is a link to {path.readlink()}, which is private or ignored by git")
        elif target.is_file():
            yield path, target
        else:
            yield from self._walk(path, IgnoreRules.of(path), above | {target})

    def _is_left_out_of(self, project: Path, target: Path) -> bool:
        path = project
        rules = IgnoreRules.of(project)
        for part in target.relative_to(project).parts:
            path /= part
            if path in self.excluded or rules.ignores(path):
                return True
            if self._is_generated(path) or self._is_private(path):
                return True
            if path.is_dir():
                rules = rules.below(path)
        return False

    def _is_generated(self, path: Path) -> bool:
        if _matches(_GENERATED, path) or path.name == OUTPUT_MARKER or path in self.files.state:
            return True
        is_environment = os.path.exists(path / "pyvenv.cfg") or os.path.exists(path / "conda-meta")  # noqa: PTH110
        return is_environment or _is_only_our_output(path) or is_report(path)

    def _is_private(self, path: Path) -> bool:
        if _matches(_PRIVATE, path):
            return True
        if path.suffix in _SOURCE_SUFFIXES or not (path.is_file() and os.access(path, os.R_OK)):
            return False
        if path.stat().st_size > _SMALL_BYTES:
            # A backup holds every run's inputs and answers.
            return is_backup(path)
        content = path.read_bytes()
        if found := self.files.scrubber.find(content):
            variable, position = found
            # A script that exports the variable is a .env by another name, and so is a copy or a Compose file.
            line = content[:position].rpartition(b"\n")[2]
            if f"{variable}=".encode() in line or _matches(_COMPOSE_FILES, path):
                return True
        return bool(_PRIVATE_KEY.search(content))

    def _withhold(self, path: Path) -> None:
        self.files.left_out.append(path)
        self.files.withheld.append(path)

    def _cannot_keep(self, path: Path, cause: str) -> None:
        if self.is_handed:
            raise BadInput(Problem(f"{cause}. Replace it with a copy, or have git ignore it.", str(path)))
        self._withhold(path)


def _is_content(path: Path) -> bool:
    return path.name not in _PLACEHOLDERS and not _matches(_GENERATED, path)


def _matches(patterns: GitIgnoreSpec, path: Path) -> bool:
    return patterns.match_file(path.name + ("/" if path.is_dir() else ""))


def _is_only_our_output(folder: Path) -> bool:
    """Results stay out, so that they do not change a later run's code hash. What the user has added travels."""
    if not os.path.exists(folder / OUTPUT_MARKER):  # noqa: PTH110
        return False
    if (written := written_files(folder)) is None:
        return True
    present = (each for each in folder.rglob("*") if each.is_file() and _is_content(each))
    names = {each.relative_to(folder).as_posix() for each in present if each.suffix != ".pyc"}
    return names <= {*written, OUTPUT_MARKER}
