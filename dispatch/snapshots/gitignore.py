"""What git ignores, and what it tracks, below a folder."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

# Stands for any file when patterns are tried.
_ANY_NAME = "any-name"
# These are set while a hook runs, and would turn git to that hook's repository.
_OF_ANOTHER_REPOSITORY = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)


@dataclass(frozen=True)
class IgnoreRules:
    """In a repository, git's own answers. Elsewhere, or without git, the patterns of the ignore files."""

    tracked: frozenset[Path] = frozenset()
    # None if git could not be asked.
    _ignored: frozenset[Path] | None = None
    # The patterns of each ignore file, with the folder where their paths start. A later file wins.
    _patterns: list[tuple[Path, GitIgnoreSpec]] = field(default_factory=list)
    # A pattern that would ignore everything in this folder is dropped.
    _kept_folder: Path | None = None

    @classmethod
    def of(cls, folder: Path) -> "IgnoreRules":
        if repository_of(folder):
            ignored = _list_files(folder, "--others", "--ignored", "--exclude-standard", "--directory")
            tracked = _list_files(folder, "--cached")
            if ignored is not None and tracked is not None and folder not in ignored:
                above_tracked = {above for file in tracked for above in file.parents}
                return cls(frozenset(tracked | above_tracked), frozenset(ignored))
        return cls._by_patterns(folder, None)

    @classmethod
    def for_ignored_folder(cls, folder: Path) -> "IgnoreRules":
        """For a folder that is wanted although it is ignored: patterns that cover all of it do not count."""
        return cls._by_patterns(folder, folder)

    @classmethod
    def _by_patterns(cls, folder: Path, kept_folder: Path | None) -> "IgnoreRules":
        repository = repository_of(folder)
        rules = cls(_kept_folder=kept_folder)
        if repository:
            settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
            named = _git(folder, "config", "--path", "core.excludesFile")
            global_file = Path(os.fsdecode(named.strip())) if named else settings / "git" / "ignore"
            for file in (global_file, repository / ".git" / "info" / "exclude"):
                rules = rules._with_file(repository, file)
        for each in (*reversed(folder.parents), folder):
            if each.is_relative_to(repository or folder):
                rules = rules._with_file(each, each / ".gitignore")
        return rules

    def below(self, folder: Path) -> "IgnoreRules":
        """The same for a subfolder, which may have patterns or a repository of its own."""
        if (folder / ".git").exists():
            return IgnoreRules.of(folder)
        return self._with_file(folder, folder / ".gitignore") if self._ignored is None else self

    def ignores(self, path: Path) -> bool:
        if self._ignored is not None:
            return path in self._ignored
        slash = "/" if path.is_dir() else ""
        for base, patterns in reversed(self._patterns):
            verdict = patterns.check_file(path.relative_to(base).as_posix() + slash).include
            if verdict is not None:
                return verdict
        return False

    def _with_file(self, base: Path, file: Path) -> "IgnoreRules":
        if not file.is_file():
            return self
        lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
        if self._kept_folder and self._kept_folder.is_relative_to(base):
            anything = (self._kept_folder / _ANY_NAME).relative_to(base).as_posix()
            lines = [line for line in lines if not GitIgnoreSpec.from_lines([line]).match_file(anything)]
        return replace(self, _patterns=[*self._patterns, (base, GitIgnoreSpec.from_lines(lines))])


def repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def without_hook_variables(shell: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in shell.items() if name not in _OF_ANOTHER_REPOSITORY}


def _list_files(folder: Path, *options: str) -> set[Path] | None:
    listed = _git(folder, "ls-files", "-z", *options)
    return None if listed is None else {folder / os.fsdecode(name) for name in listed.split(b"\0") if name}


def _git(folder: Path, *arguments: str) -> bytes | None:
    environment = without_hook_variables(os.environ)
    # A checkout's own settings must not make git run a program.
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout
