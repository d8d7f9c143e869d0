"""Tries an eval config on its real rows, before anything is paid for."""

from collections.abc import Mapping, Sequence
from typing import Any

from dispatch import BadInput, Preflight, Problem
from workers.evaluation.config.sections import EvalConfig
from workers.evaluation.preflight.harbor_tasks import ship_tasks
from workers.evaluation.preflight.roles import acting_settings, judges_with_settings, mapped_worker
from workers.evaluation.suite import RolePrompt, Suite
from workers.evaluation.tasks.fields import question_fields, reference_fields
from workers.evaluation.tasks.identity import changed_fields
from workers.evaluation.tasks.task_sets import Task, TaskSet
from workers.judges import checks as judge_checks
from workers.pipelines.agents.prompt_checks import task_problems
from workers.pipelines.stage_tasks import PROMPT_FIELDS
from workers.pipelines.templates import fields_used

# For each split, those that an adapter has been trained or chosen on before it is scored there.
_EARLIER_SPLITS = {"val": ["train"], "test": ["train", "val"]}


def check_tasks(
    check: Preflight, suite: Suite, config: EvalConfig, tasks: Sequence[Task], *, acts: bool = True
) -> None:
    """Raises BadInput if the agent's prompts or the judge's references do not fit these rows."""
    if config.data.harbor:
        ship_tasks(check, suite, config, tasks)
    problems = _question_field_problems(config, tasks)
    for judged, judge in judges_with_settings(check, suite, config):
        if isinstance(judge.get("judge"), str):
            problems += [judged.problem(each, "judge") for each in judge_checks.task_problems(judge, tasks)]
        if acts and judge.get("workdir") is True:
            problems += _workdir_problems(check, suite, judged)
    shown = list(map(suite.shown, tasks))
    if suite.briefing:
        problems += _role_prompt_problems(config, suite.briefing, shown)
    elif acts:
        agent = acting_settings(check, suite.acting_role, config)
        problems += agent_problems(config, agent.get("agent", ""), agent.get("params", {}), shown)
    if problems:
        raise BadInput(*problems)


def _workdir_problems(check: Preflight, suite: Suite, config: EvalConfig) -> list[Problem]:
    """A role of any other kind may attach the folder itself."""
    worker = mapped_worker(check, suite.acting_role, like=config.agent.role)
    can_keep = config.agent.name or worker in ("pipeline", "command")
    if not can_keep or acting_settings(check, suite.acting_role, config).get("keep_workdir"):
        return []
    role = config.agent.role or suite.acting_role
    return [
        config.problem(f'has workdir, so the role "{role}" needs keep_workdir: true in its config', "judge")
    ]


def agent_problems(config: EvalConfig, name: Any, params: Any, tasks: Sequence[Task]) -> list[Problem]:
    if not (isinstance(name, str) and isinstance(params, Mapping)):
        # The role's own check reports these.
        return []
    return [config.problem(each, "") for each in task_problems(name, params, config.base, tasks)]


def refuse_overlap(config: EvalConfig, tasks: TaskSet, split: str) -> None:
    """A score on tasks that an adapter was trained or chosen on would be too high."""
    for earlier in _EARLIER_SPLITS.get(split, []):
        if seen := sorted(set(tasks.splits.get(earlier, ())) & set(tasks.splits[split])):
            message = (
                f"the {earlier} and {split} splits overlap in {len(seen):,} of their tasks, which are then not"
                f" held out: {', '.join(seen[:5])}. Take them out of one, or leave a split out: data.{earlier}=null"
            )
            raise BadInput(config.problem(message, f"data.{split}"))


def refuse_changed_questions(config: EvalConfig, answered: Mapping[str, Task], today: TaskSet) -> None:
    """Stored answers may be judged by a corrected reference, but not as answers to other questions."""
    asked = question_fields(config, list(answered.values()))
    references = {name for each in config.by_judge().values() for name in reference_fields(each)}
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


def _role_prompt_problems(config: EvalConfig, prompt: RolePrompt, tasks: Sequence[Task]) -> list[Problem]:
    for task in tasks:
        try:
            instruction = prompt.instruction(task)
        except BadInput as error:
            return [config.problem(f'does not fit the task "{task["id"]}": {error}', "agent.params.prompt")]
        if not (instruction or prompt.fields):
            message = (
                f'the task "{task["id"]}" has no {", ".join(PROMPT_FIELDS)} to use as the role\'s instruction.'
                ' Give agent.params.prompt, such as "Solve {problem}", or agent.fields.'
            )
            return [config.problem(message, "agent.role")]
    if prompt.template is None or prompt.fields or len(tasks) == 1:
        return []
    if any(fields_used(prompt.template, task) for task in tasks):
        return []
    message = 'names no field, so no task\'s question would reach the role. Write one as in "{question}".'
    return [config.problem(message, "agent.params.prompt")]
