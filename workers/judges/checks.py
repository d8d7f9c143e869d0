"""Tries a built-in judge on real tasks, before anything is paid for."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dispatch import BadInput
from workers.judges.matching import MATCHERS, references
from workers.judges.rubric import rubric_for
from workers.pipelines.agents.prompts import text_or_file

_MOST_PROBLEMS = 5


def task_problems(judge: Mapping[str, Any], tasks: Iterable[Mapping[str, Any]]) -> list[str]:
    """Why tasks could not be scored. `judge` is a `judge` role's config, whose own faults its worker reports."""
    name, settings = judge["judge"], dict(judge)
    if name not in (*MATCHERS, "rubric"):
        return []
    if not all(isinstance(judge.get(key), str | None) for key in ("field", "choices", "rubric")):
        return []
    if name == "rubric" and judge.get("rubric"):
        try:
            settings["rubric"] = text_or_file(judge["rubric"], Path(judge.get("base") or "."))
        except BadInput:
            return []
    problems = []
    for task in tasks:
        if cause := task_problem(settings, task):
            problems.append(f'the judge {name} cannot score the task "{task["id"]}": {cause}')
    if (more := len(problems) - _MOST_PROBLEMS) > 0:
        return [*problems[:_MOST_PROBLEMS], f"the judge {name} cannot score {more:,} more tasks"]
    return problems


def task_problem(settings: Mapping[str, Any], task: Mapping[str, Any]) -> str | None:
    """`settings` are a built-in judge's, with any rubric as its text."""
    try:
        if settings["judge"] == "rubric":
            rubric_for(settings, task)
        else:
            references(settings["judge"], settings, task)
    except (LookupError, ValueError) as error:
        return str(error)
    return None
