"""Tries an eval config on its real rows, before anything is paid for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dispatch import BadInput, Preflight, Problem
from workers.evaluation.config import EvalConfig
from workers.evaluation.judge_identity import source_files, words_in_source
from workers.evaluation.suite import Briefing, Suite, acting_settings, judging_settings
from workers.evaluation.tasks.identity import Identities, changed_fields
from workers.evaluation.tasks.reading import Task, TaskSet
from workers.judges import checks as judge_checks
from workers.judges.matching import REFERENCE_FIELDS
from workers.pipelines import agents
from workers.pipelines.agents.preflight import message_setting
from workers.pipelines.agents.prompts import text_or_file
from workers.pipelines.agents.templates import fields_used
from workers.pipelines.stage_tasks import PROMPT_FIELDS, question_of


def check_tasks(
    check: Preflight, suite: Suite, config: EvalConfig, tasks: Sequence[Task], *, acts: bool = True
) -> None:
    """Raises BadInput if the agent's prompts or the judge's references do not fit these rows."""
    problems = _question_field_problems(config, tasks)
    judge = judging_settings(check, suite.judging_role, config)
    if isinstance(judge.get("judge"), str):
        problems += [config.problem(each, "judge") for each in judge_checks.task_problems(judge, tasks)]
    if suite.briefing:
        problems += _briefing_problems(config, suite.briefing, tasks)
    elif acts:
        agent = acting_settings(check, suite.acting_role, config)
        problems += agent_problems(config, agent.get("agent", ""), agent.get("params", {}), tasks)
    if problems:
        raise BadInput(*problems)


def agent_problems(config: EvalConfig, name: Any, params: Any, tasks: Sequence[Task]) -> list[Problem]:
    if not (isinstance(name, str) and isinstance(params, Mapping)):
        # The role's own check reports these.
        return []
    return [config.problem(each, "") for each in agents.task_problems(name, params, config.base, tasks)]


def refuse_overlap(config: EvalConfig, tasks: TaskSet, split: str) -> None:
    """A score on tasks that an adapter was trained or chosen on would flatter it."""
    for earlier in {"val": ["train"], "test": ["train", "val"]}.get(split, []):
        if seen := sorted(set(tasks.splits.get(earlier, ())) & set(tasks.splits[split])):
            message = (
                f"the {earlier} and {split} splits overlap in {len(seen):,} of their tasks, which are then not"
                f" held out: {', '.join(seen[:5])}. Take them out of one, or leave a split out: data.{earlier}=null"
            )
            raise BadInput(config.problem(message, f"data.{split}"))


def question_fields(config: EvalConfig, tasks: Sequence[Task]) -> list[str] | None:
    """The fields that the agent is shown. None if it gets the whole row, and the config does not say."""
    if config.data.question_fields:
        return config.data.question_fields
    agent = config.agent
    if agent.role and agent.fields != "all":
        shown = {*agent.fields, *_fields_in_message(config, "prompt", tasks)}
    elif agent.name in agents.BUILT_IN and not agent.params.get("tools"):
        shown = _fields_in_message(config, message_setting(agent.name), tasks)
    else:
        return None
    return sorted(shown - {"id"}) or None


def unread_fields(config: EvalConfig, tasks: Sequence[Task]) -> list[str]:
    """For an agent that gets the whole row: the fields, such as a timestamp, that neither it nor the judge names.

    There are none unless the fields that it names tell most rows apart, as it may also pass a row on whole.
    """
    agent = config.agent
    source = (agent.params.get("tools") if agent.name in agents.BUILT_IN else agent.name) or ""
    files = source_files(config.code_file(str(source).rpartition(":")[0] or str(source)))
    code = b"\n".join(file.read_bytes() for file in files).decode(errors="replace") + str(agent.params)
    names = {name for task in tasks for name in task}
    named = {name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", code)}
    if agent.name in agents.BUILT_IN:
        named |= _fields_in_message(config, message_setting(agent.name), tasks)
    judges_words = _reference_fields(config)
    references = {name for name in names if name.lower() in judges_words}
    by_question = Identities([tasks], None, (names - named) | references)
    # With one id for all, so that rows with nothing else are not told apart by it.
    questions = {by_question.of(task | {"id": ""}) for task in tasks}
    return sorted(names - named - references) if len(questions) > max(len(tasks) / 2, 1) else []


def _fields_in_message(config: EvalConfig, setting: str, tasks: Sequence[Task]) -> set[str]:
    """Those that the template in this param names or, without one, those that hold the question."""
    try:
        template = text_or_file(str(config.agent.params.get(setting) or ""), config.base)
    except BadInput:
        # The agent's own check reports a missing file.
        return set()
    shown: set[str] = set()
    for task in {tuple(task): task for task in tasks}.values():
        if template:
            shown |= fields_used(template, task)
        elif question := question_of(task):
            shown.add(next(name for name, value in task.items() if value == question))
    return shown


def refuse_changed_questions(config: EvalConfig, answered: Mapping[str, Task], today: TaskSet) -> None:
    """Stored answers may be judged by a corrected reference, but not as answers to other questions."""
    asked, references = question_fields(config, list(answered.values())), _reference_fields(config)
    changes = {}
    for task_id, task in answered.items():
        changed = changed_fields(task, today.tasks.get(task_id, task))
        for name in changed:
            is_asked = name in asked if asked else name.lower() not in references
            if is_asked:
                changes[task_id] = name
    if changes:
        task_id, name = next(iter(changes.items()))
        message = (
            f"{len(changes):,} of the {len(answered):,} answered tasks are different tasks today, as"
            f' "{task_id}" is in "{name}". The stored answers are not to these: evaluate again.'
        )
        if not asked:
            message += f' If "{name}" is no part of the question, list what is in data.question_fields.'
        raise BadInput(config.problem(message, "data.tasks"))


def _reference_fields(config: EvalConfig) -> set[str]:
    """For an agent that gets the whole row: the fields that are there for the judge."""
    agent_file = config.code_file((config.agent.name or "").rpartition(":")[0])
    only_the_judges = words_in_source(config.judge_file) - words_in_source(agent_file)
    names = {*REFERENCE_FIELDS, "rubric", str(config.judge.get("field") or ""), *only_the_judges}
    return {name.lower() for name in names} - set(PROMPT_FIELDS)


def _question_field_problems(config: EvalConfig, tasks: Sequence[Task]) -> list[Problem]:
    listed = {"data.question_fields": config.data.question_fields or []}
    if config.agent.fields != "all":
        listed["agent.fields"] = config.agent.fields
    return [
        config.problem(f'no task has the field "{name}"', key)
        for key, names in listed.items()
        for name in names
        if not any(name in task for task in tasks)
    ]


def _briefing_problems(config: EvalConfig, briefing: Briefing, tasks: Sequence[Task]) -> list[Problem]:
    for task in tasks:
        try:
            instruction = briefing.instruction(task)
        except BadInput as error:
            return [config.problem(f'does not fit the task "{task["id"]}": {error}', "agent.params.prompt")]
        if not (instruction or briefing.fields):
            message = (
                f'the task "{task["id"]}" has no {", ".join(PROMPT_FIELDS)} to use as the role\'s instruction.'
                ' Give agent.params.prompt, such as "Solve {problem}", or agent.fields.'
            )
            return [config.problem(message, "agent.role")]
    if briefing.template is None or briefing.fields or len(tasks) == 1:
        return []
    if any(fields_used(briefing.template, task) for task in tasks):
        return []
    message = 'names no field, so no task\'s question would reach the role. Write one as in "{question}".'
    return [config.problem(message, "agent.params.prompt")]
