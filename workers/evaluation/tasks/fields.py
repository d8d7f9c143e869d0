"""Which fields of a task are its question, which are for the judge, and which nobody reads."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dispatch import BadInput
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.harbor.task_folders import HIDDEN_FIELDS, QUESTION_FIELDS
from workers.evaluation.source_files import parse_with_imports, string_literals
from workers.evaluation.tasks.identity import Identities
from workers.evaluation.tasks.task_sets import Task
from workers.judges.choice_tasks import CHOICE_REFERENCE_FIELDS
from workers.judges.code.tasks import hidden_fields
from workers.judges.matching import REFERENCE_FIELDS
from workers.pipelines.agents.preflight import message_setting
from workers.pipelines.agents.prompts import text_or_file
from workers.pipelines.agents.registry import REGISTERED, registered_agent
from workers.pipelines.stage_tasks import PROMPT_FIELDS, field_of, question_of
from workers.pipelines.templates import fields_used


def question_fields(config: EvalConfig, tasks: Sequence[Task]) -> list[str] | None:
    """The fields that the agent is shown. None if it gets the whole row, and the config does not say."""
    if config.data.harbor:
        return QUESTION_FIELDS
    if config.data.question_fields:
        return config.data.question_fields
    agent = config.agent
    registered = registered_agent(agent.name or "")
    if agent.role and agent.fields != "all":
        shown = {*agent.fields, *_fields_in_message(config, "prompt", tasks)}
    elif registered and not registered.has_task_tools(agent.params):
        shown = _fields_in_message(config, registered.message_setting, tasks)
    else:
        return None
    return sorted(shown - {"id"}) or None


def reference_fields(config: EvalConfig) -> set[str]:
    """For an agent that gets the whole row: the fields that are there for the judge, in lower case."""
    in_agent = _literals_in(config.agent_file)
    names = {*REFERENCE_FIELDS, "rubric"}
    for each in config.by_judge().values():
        judge = each.judge
        names |= {str(judge.get("field") or ""), *(_literals_in(each.judge_file) - in_agent)}
        if judge.get("name") == "tests":
            names |= hidden_fields(None)
        elif judge.get("name") == "choice":
            names |= set(CHOICE_REFERENCE_FIELDS)
        elif judge.get("name") == "json" and isinstance(judge.get("fields"), list):
            names |= set(map(str, judge["fields"])) - in_agent
    return {name.lower() for name in names} - set(PROMPT_FIELDS)


def withheld_fields(config: EvalConfig, judge: Mapping[str, Any], tasks: Sequence[Task]) -> list[str] | None:
    """What the agent does not get. For the judge `tests`, that is the tests and a solution, unless it names them."""
    if config.data.harbor:
        return HIDDEN_FIELDS
    if judge.get("judge") != "tests":
        return None
    agent = config.agent
    names = {name: name for task in tasks for name in task}
    hidden = {field_of(names, name) for name in hidden_fields(judge.get("field"))} - {None}
    if agent.role:
        asked_for = _fields_in_message(config, "prompt", tasks)
        if agent.fields != "all":
            asked_for.update(agent.fields)
    elif registered := registered_agent(agent.name or ""):
        asked_for = _fields_in_message(config, registered.message_setting, tasks)
    else:
        asked_for = _literals_in(config.agent_file)
    return sorted(hidden - asked_for)


def unread_fields(config: EvalConfig, tasks: Sequence[Task]) -> list[str]:
    """For an agent that gets the whole row: the fields, such as a timestamp, that neither it nor the judge names.

    An agent may also pass a row on whole. So there are none unless the fields that it names tell most rows apart.
    """
    names = {name for task in tasks for name in task}
    named_by_agent = _named_by_agent(config, names, tasks)
    known_references = reference_fields(config)
    references = {name for name in names if name.lower() in known_references}
    identities = Identities([tasks], None, (names - named_by_agent) | references)
    # All get the same id, so that it does not tell apart rows that have nothing else.
    questions = {identities.of(task | {"id": ""}) for task in tasks}
    if len(questions) <= max(len(tasks) / 2, 1):
        return []
    return sorted(names - named_by_agent - references)


def _named_by_agent(config: EvalConfig, names: set[str], tasks: Sequence[Task]) -> set[str]:
    """The names that occur in the agent's code, its params or its prompt."""
    agent = config.agent
    named = set()
    reference = agent.name or ""
    if agent.name in REGISTERED:
        named = _fields_in_message(config, message_setting(agent.name), tasks)
        reference = str(agent.params.get("tools") or "")
    source = config.code_file(reference.rpartition(":")[0] or reference)
    code = b"\n".join(file.read_bytes() for file in sorted(parse_with_imports(source)))
    text = code.decode(errors="replace") + str(agent.params)
    return named | {name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)}


def _fields_in_message(config: EvalConfig, param: str, tasks: Sequence[Task]) -> set[str]:
    """The fields that the template in this param names or, without one, those that hold the question."""
    try:
        template = text_or_file(str(config.agent.params.get(param) or ""), config.base)
    except BadInput:
        # The agent's own check reports a missing file.
        return set()
    one_task_per_layout = {tuple(task): task for task in tasks}
    shown: set[str] = set()
    for task in one_task_per_layout.values():
        if template:
            shown |= fields_used(template, task)
        elif question := question_of(task):
            shown.add(next(name for name, value in task.items() if value == question))
    return shown


def _literals_in(file: Path | None) -> set[str]:
    return {text for tree in parse_with_imports(file).values() for text in string_literals(tree)}
