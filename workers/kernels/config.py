"""The part of a role's config that says which task its kernels are for."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from dispatch import BadInput, Config, NodePath, Preflight, Problem, extension_names
from dispatch.files import read_document, read_toml
from workers.base.extensions import unknown_extension
from workers.kernels.policies import Limits
from workers.kernels.requests import TaskRequest
from workers.kernels.tasks.options import check_built_in

# Options under this key override the others for a last evaluation. A search's task never gets them.
HELD_OUT = "held_out"


class TaskConfig(Config):
    task: str = "dataset"
    # A shorter way to write `options.data`.
    data: NodePath | list[NodePath] | None = None
    options_file: NodePath | None = None
    options: dict[str, Any] = {}
    baselines: list[str] = []
    execution: Limits = Limits()
    cache: bool = True

    def gather_options(self, locate: Callable[[str], Path]) -> None:
        """Bring all options into `options`, with absolute paths for the files that they name. Raises BadInput."""
        merged = _with_absolute_paths(self.options, locate)
        if (file := self.options_file) is not None:
            written = read_toml(file) if file.suffix.lower() == ".toml" else read_document(file)
            if not isinstance(written, dict):
                raise BadInput(Problem("should be an object of options and their values", str(file)))
            merged = _with_absolute_paths(written, file.parent.joinpath) | merged
        if self.data:
            merged["data"] = list(map(str, self.data)) if isinstance(self.data, list) else str(self.data)
        if not isinstance(merged.get(HELD_OUT, {}), dict):
            raise BadInput(f'the option "{HELD_OUT}" should be an object of the options that differ there')
        self.options = merged
        self.options_file = None
        self.data = None

    @property
    def training_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name != HELD_OUT}

    def check_task(self, check: Preflight) -> None:
        """Raises BadInput."""
        _require_extension("task", self.task)
        for name in self.baselines:
            _require_extension("baseline", name)
        check_built_in(self.task, self.training_options)


class TaskFiles(BaseModel):
    """Those values among a task's options that are files, and travel with the run."""

    option_files: list[str] = []

    @classmethod
    def shipped(cls, config: TaskConfig, check: Preflight) -> Self:
        """The held-out options are taken out of the config, so that neither they nor their files travel."""
        files = []

        def ship(text: str) -> str:
            if Path(text).is_absolute() and _is_file(Path(text)):
                files.append(str(check.ship(text)))
            return text

        config.options = _map_strings(config.training_options, ship)
        return cls(option_files=files)

    def request(self, config: TaskConfig, locate: Callable[[str], Path]) -> TaskRequest:
        """What a runner on this node needs to make the task."""

        def on_this_node(text: str) -> str:
            return str(locate(text)) if text in self.option_files else text

        return {
            "task": config.task,
            "options": _map_strings(config.options, on_this_node),
            "execution": config.execution.model_dump(),
            "cache": config.cache,
        }


def report_problems(check: Preflight, error: BadInput) -> None:
    for problem in error.problems:
        check.problem(str(problem))


def _require_extension(kind: str, name: str) -> None:
    known = extension_names(f"dispatch.{kind}s")
    if name not in known:
        raise BadInput(unknown_extension(kind, name, known, f"{kind}s"))


def _with_absolute_paths(options: dict[str, Any], locate: Callable[[str], Path]) -> dict[str, Any]:
    def absolute_if_file(text: str) -> str:
        # Without a suffix it is a word such as "train", even if a file has that name.
        if "." not in text or "\0" in text:
            return text
        path = locate(text)
        return str(path) if _is_file(path) else text

    located: dict[str, Any] = _map_strings(options, absolute_if_file)
    return located


def _is_file(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file()
    return False


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_map_strings(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value
