"""Which code a runner has imported or started, so that a result is reused only while that code is the same."""

import os
import shutil
import sys
import sysconfig
from functools import cache
from typing import Any

_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".pl", ".jar", ".R", ".jl")

_seen_modules: set[str] = set()
_reported: set[str] = set()
_started: set[str] = set()


@cache
def start_tracking() -> None:
    sys.addaudithook(_note_program)


def since_last_asked() -> list[str]:
    """The paths of whole packages, single modules, programs and scripts."""
    paths = {os.path.realpath(sys.executable), *_started}
    for name, module in list(sys.modules.items()):
        if name not in _seen_modules and (path := _top_of(name, module)):
            paths.add(path)
    _seen_modules.update(list(sys.modules))
    new = paths - _reported
    _reported.update(new)
    return sorted(new)


def _top_of(name: str, module: Any) -> str | None:
    """The file of a module that is in no package, or the folder of a package that is in no other."""
    # Not getattr, which some modules answer by importing things.
    file = getattr(module, "__dict__", {}).get("__file__")
    parent = getattr(sys.modules.get(name.rpartition(".")[0]), "__dict__", {})
    if not isinstance(file, str) or parent.get("__file__") or _is_standard(file):
        return None
    return file.removesuffix("/__init__.py")


def _is_standard(file: str) -> bool:
    return file.startswith(sysconfig.get_path("stdlib")) and "-packages/" not in file


def _note_program(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "subprocess.Popen":
        return
    program, words, _, environment = arguments
    variables = environment or os.environ
    _started.update(filter(None, [shutil.which(os.fsdecode(program), path=variables.get("PATH"))]))
    for word in map(os.fsdecode, words if isinstance(words, list) else ()):
        if word.startswith("/") and word.endswith(_SCRIPT_SUFFIXES):
            # With its neighbours, which it may load.
            _started.add(f"{word.rpartition('/')[0]}/*.{word.rpartition('.')[2]}")
    # What another Python imports cannot be seen from here.
    _started.update(filter(None, str(variables.get("PYTHONPATH", "")).split(os.pathsep)))
