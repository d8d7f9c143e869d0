"""Tries a built-in judge on real tasks, before anything is paid for."""

from collections.abc import Iterable, Mapping
from typing import Any

from workers.judges.matching import MATCHERS, judge_by_reference

_MOST_PROBLEMS = 5


def task_problems(judge: Mapping[str, Any], tasks: Iterable[Mapping[str, Any]]) -> list[str]:
    """Why tasks could not be scored. `judge` is the config of a `judge` role."""
    name = judge["judge"]
    settings = dict(judge)
    if judge.get("pattern") is not None:
        settings["expected"] = judge["pattern"]
    settings.pop("answer_tag", None)
    problems = []
    for task in tasks:
        try:
            if name in MATCHERS:
                judge_by_reference(name, settings, task, "")
        except (LookupError, ValueError) as error:
            problems.append(f'the judge {name} cannot score the task "{task["id"]}": {error}')
    if (more := len(problems) - _MOST_PROBLEMS) > 0:
        return [*problems[:_MOST_PROBLEMS], f"and {more:,} more tasks"]
    return problems
