"""Checks the Harbor tasks that are chosen, and ships them."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from dispatch import BadInput, Preflight, Problem, digest, mark_as_output
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.harbor.task_file import variables_not_given
from workers.evaluation.harbor.task_folders import (
    SOLUTION_SCRIPT,
    TASK_FILE,
    TEST_SCRIPT,
    TaskFolder,
    read_task,
    task_folders,
)
from workers.evaluation.results.formats import json_line
from workers.evaluation.suite import Suite
from workers.evaluation.tasks.task_sets import Task, TaskSet, first_problems, task_key
from workers.pipelines.agents.clis.in_container import cli_in_container

_NAMES_SHOWN = 3
_SHEBANG_BYTES = 256


def rows_file(config: EvalConfig, tasks: TaskSet) -> Path:
    """On a node, Harbor tasks are rows like any others."""
    rows = list(tasks.tasks.values())
    return _packed(
        config, f"rows-{digest(rows)[:32]}.jsonl", lambda file: file.writelines(map(json_line, rows))
    )


def ship_tasks(check: Preflight, suite: Suite, config: EvalConfig, chosen: Sequence[Task]) -> None:
    """Raises BadInput if any of them cannot be run."""
    paths = {path.name: path for path in task_folders(config.tasks_path)[0]}
    tasks = [read_task(paths[row["id"]]) for row in chosen]
    for task, row in zip(tasks, chosen, strict=True):
        if task.row.get("files") != row.get("files"):
            task.problems.append(task.problem("changed while it was read. Try again."))
        task.problems = task.problems or list(_problems_with_config(task, config))
    if refused := [task for task in tasks if task.problems]:
        advice = []
        if len(paths) > 1:
            advice = [
                f"{len(refused):,} of {len(tasks):,} tasks cannot run: {', '.join(task.path.name for task in refused)}",
                "To leave tasks out, use data.filter, or list the others' names in a file and give it as data.test.",
            ]
        problems = [problem for task in refused for problem in task.problems]
        raise BadInput(*first_problems(problems), *advice)
    for warning in (*_ignored_keys(tasks), *_defaulted_variables(tasks, config)):
        check.warn(warning)
    for task in tasks:
        name = f"{task_key(task.row['id'])}-{task.row['files']}.tar"
        suite.task_archives[task.row["id"]] = check.ship(_packed(config, name, task.write_archive))


def _problems_with_config(task: TaskFolder, config: EvalConfig) -> Iterator[Problem]:
    settings = task.settings
    agent = config.agent.name or ""
    scripts = [TEST_SCRIPT, SOLUTION_SCRIPT] if agent == "oracle" else [TEST_SCRIPT]
    for script in scripts:
        if not task.has(script):
            yield task.problem(f"is missing, and the agent {agent} runs it", script)
        elif _begins_with_crlf_shebang(task.path / script):
            yield task.problem(
                "has Windows line endings (CRLF), so it cannot start. Save it with LF.", script
            )
    for section, name, default in _unlisted_variables(task, config):
        if default is None:
            message = (
                f"{section}.env asks for the node's variable {name}. To give it, list it in container.env."
            )
            yield task.problem(message, TASK_FILE)
    if settings.environment.network_mode == "no-network" and cli_in_container(agent, config.agent.params):
        message = f"allows no network, so {agent} could not reach its model from the container. react can."
        yield task.problem(message, TASK_FILE)


def _begins_with_crlf_shebang(script: Path) -> bool:
    with script.open("rb") as file:
        first_line = file.readline(_SHEBANG_BYTES)
    return first_line.startswith(b"#!") and first_line.endswith(b"\r\n")


def _unlisted_variables(task: TaskFolder, config: EvalConfig) -> Iterator[tuple[str, str, str | None]]:
    """Each one's table, name and default."""
    settings = task.settings
    sections = {"environment": settings.environment.env, "verifier": settings.verifier.env}
    if config.agent.name == "oracle":
        sections["solution"] = settings.solution.env
    for section, variables in sections.items():
        for name, default in variables_not_given(variables, config.container.env):
            yield section, name, default


def _defaulted_variables(tasks: Sequence[TaskFolder], config: EvalConfig) -> Iterator[str]:
    """Harbor would hand them over. A verifier without its model's key may well give 0."""
    if names := {name for task in tasks for _, name, _ in _unlisted_variables(task, config)}:
        yield f"tasks get their defaults for what container.env does not list: {', '.join(sorted(names))}"


def _ignored_keys(tasks: Sequence[TaskFolder]) -> Iterator[str]:
    """One for each key, however many tasks have it."""
    ignored: dict[str, list[str]] = {}
    for task in tasks:
        keys = task.settings.unknown_keys()
        if task.settings.environment.storage_mb:
            keys.append("environment.storage_mb")
        for key in keys:
            ignored.setdefault(key, []).append(task.row["id"])
    for key, names in ignored.items():
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
        yield f"{key} has no effect, as in Harbor on Docker: {', '.join(names[:_NAMES_SHOWN])}{more}"


def _packed(config: EvalConfig, name: str, write: Callable[[IO[bytes]], object]) -> Path:
    """The name holds a hash of the content, so a file that is there is right."""
    folder = config.path(config.trainer.output_dir) / ".harbor"
    if not (folder / name).exists():
        try:
            with tempfile.TemporaryDirectory(dir=mark_as_output(folder)) as partial:
                with Path(partial, name).open("wb") as file:
                    write(file)
                Path(partial, name).replace(folder / name)
        except OSError as error:
            message = f"the tasks cannot be packed in {folder}: {error.strerror}. Name another folder here."
            raise BadInput(config.problem(message, "trainer.output_dir")) from None
    return folder / name
