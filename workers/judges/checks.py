"""Tries a built-in judge on real tasks, before anything is paid for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from dispatch import BadInput
from dispatch.files import read_document
from workers.base.prompt_files import text_or_file
from workers.basic.llm.reply_schemas import schema_problems
from workers.judges.choice import mixed_references
from workers.judges.choice_tasks import options_of, right_option
from workers.judges.code.tasks import read_task
from workers.judges.matching import references
from workers.judges.rubric import rubric_for, shown_fields
from workers.judges.settings import BUILT_IN, JudgeSettings
from workers.judges.structured import expected_values

_MOST_PROBLEMS = 5


def task_problems(judge: Mapping[str, Any], tasks: Sequence[Mapping[str, Any]]) -> list[str]:
    """Why tasks could not be scored. `judge` is a `judge` role's config, whose own faults its worker reports."""
    settings = _readable_settings(judge)
    if settings is None:
        return []
    name = settings["judge"]
    problems = []
    for task in tasks:
        if cause := task_problem(settings, task):
            problems.append(f'the judge {name} cannot score the task "{task["id"]}": {cause}')
    if name == "choice" and not problems and (cause := mixed_references(settings, tasks)):
        problems.append(cause)
    more = len(problems) - _MOST_PROBLEMS
    if more > 0:
        return [*problems[:_MOST_PROBLEMS], f"the judge {name} cannot score {more:,} more tasks"]
    return problems


def task_problem(settings: JudgeSettings, task: Mapping[str, Any]) -> str | None:
    """Why a built-in judge could not score any answer to this task."""
    try:
        if settings["judge"] == "rubric":
            rubric_for(settings, task)
            shown_fields(settings, task)
        elif settings["judge"] == "choice":
            right_option(settings, task, options_of(settings, task))
        elif settings["judge"] == "json":
            expected_values(settings, task)
        elif settings["judge"] == "tests":
            read_task(task, settings)
        else:
            references(settings["judge"], settings, task)
    except (LookupError, ValueError) as error:
        return str(error)
    return None


def read_schema(written: Any, base: Path) -> dict[str, Any]:
    """The schema, which may be written as the name of its file. Raises BadInput."""
    schema: dict[str, Any] = read_document(base / written) if isinstance(written, str) else written
    if problems := schema_problems(schema, ()):
        raise BadInput(*problems)
    return schema


def _readable_settings(config: Mapping[str, Any]) -> JudgeSettings | None:
    """None for a user's own judge, and for a config that the judge's worker will refuse."""
    if config["judge"] not in BUILT_IN:
        return None
    if not all(isinstance(config.get(key), str | None) for key in ("field", "rubric", "reference_is")):
        return None
    for names in (config.get("fields"), config.get("choices")):
        if not (isinstance(names, str | list | None) and all(isinstance(name, str) for name in names or ())):
            return None
    if isinstance(config.get("fields"), str):
        return None
    settings = cast(JudgeSettings, dict(config))
    base = Path(config.get("base") or ".")
    try:
        if config["judge"] == "rubric" and config.get("rubric"):
            settings["rubric"] = text_or_file(config["rubric"], base)
        if config.get("schema") is not None:
            settings["schema"] = read_schema(config["schema"], base)
    except BadInput:
        return None
    return settings
