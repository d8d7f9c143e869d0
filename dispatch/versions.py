"""Which code is installed here, so that a node which runs other code is noticed."""

import hashlib
import os
import platform
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dispatch import plugins

_CODE_SUFFIXES = (".py", ".so")


class _Plugins(NamedTuple):
    versions: dict[str, str]
    packages: set[Path]


def versions() -> dict[str, str]:
    """Of "dispatch", "python", and each distribution that has a plug-in."""
    found = dict(_plugins(_installed_distributions()).versions)
    own = found.pop(plugins.OUR_DISTRIBUTION, "unknown")
    return {"dispatch": own, "python": platform.python_version(), **dict(sorted(found.items()))}


def code_stamp() -> str:
    """Changes when a package is installed or removed, or the code of Dispatch or of a plug-in is changed in place."""
    # A program may submit hundreds of runs a second.
    return _code_stamp(int(time.monotonic()))


@lru_cache(maxsize=1)
def _code_stamp(second: int) -> str:
    installed = _installed_distributions()
    files = [file for package in sorted(_plugins(installed).packages) for file in _code_files(package)]
    return hashlib.sha256(repr([sys.version, installed, files]).encode()).hexdigest()


def _installed_distributions() -> tuple[str, ...]:
    """The names of their records, which include their versions."""
    site_folders = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}
    site_folders |= set(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    site_folders |= {folder for folder in sys.path if folder.endswith("-packages")}
    return tuple(
        sorted({record.name for folder in site_folders for record in Path(folder).glob("*.dist-info")})
    )


@lru_cache(maxsize=1)
def _plugins(installed: tuple[str, ...]) -> _Plugins:
    """A program that stays up, such as the board, must see what a new process would. So `installed` is the key."""
    plugins.find_again()
    return _Plugins(plugins.distribution_versions(), plugins.packages())


def _code_files(package: Path) -> Iterator[tuple[str, int, int]]:
    """Sizes and times stand for content, since reading it would slow each submit."""
    paths = [str(package)] if package.is_file() else []
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = [name for name in subfolders if name.isidentifier() and name != "__pycache__"]
        paths += [f"{folder}/{name}" for name in names if name.endswith(_CODE_SUFFIXES)]
    for path in sorted(paths):
        # An upgrade may be under way.
        with suppress(FileNotFoundError):
            status = os.stat(path)  # noqa: PTH116  (a Path for each file would double the time)
            yield path, status.st_size, status.st_mtime_ns
