"""Renders a registered agent's prompts before anything is paid for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from workers.pipelines import templates
from workers.pipelines.agents import prompts
from workers.pipelines.agents.registry import RegisteredAgent, registered_agent
from workers.pipelines.stage_tasks import question_of


@dataclass(frozen=True)
class AgentPrompts:
    agent: type[RegisteredAgent[Any]]
    # The text of the first message's template, and that of the system prompt.
    template: str
    system: str

    @classmethod
    def of(cls, agent: type[RegisteredAgent[Any]], params: Mapping[str, Any], base: Path) -> "AgentPrompts":
        def text_of(key: str) -> str:
            written = params.get(key) or ""
            if isinstance(written, dict | list):
                raise BadInput(f"{key} should be text")
            return prompts.text_or_file(str(written), base)

        system = text_of(agent.system_setting) if agent.system_setting else ""
        return cls(agent, text_of(agent.message_setting), system)

    def problems(self, task: Mapping[str, Any]) -> list[Problem]:
        """Why the model cannot be asked this task. Each problem's `place` is the param at fault."""
        setting = self.agent.message_setting
        problems = []
        try:
            if not prompts.question(task, self.template, setting).strip():
                problems.append(Problem("the message to the model would be empty", place=setting))
        except BadInput as error:
            problems.append(Problem(str(error), place=setting))
        return problems + self._system_problems(task)

    def name_problems(self, fields: Iterable[str]) -> list[Problem]:
        """As `problems`, where only the names of the task's fields are known."""
        task = dict.fromkeys(fields)
        problems = []
        try:
            templates.filled(self.template, task)
        except BadInput as error:
            problems.append(Problem(str(error), place=self.agent.message_setting))
        return problems + self._system_problems(task)

    def _system_problems(self, task: Mapping[str, Any]) -> list[Problem]:
        if self.agent.system_setting is None:
            return []
        try:
            prompts.system_prompt(self.system, "", task)
        except BadInput as error:
            return [Problem(str(error), place=self.agent.system_setting)]
        return []


def task_problems(
    name: str, params: Mapping[str, Any], base: Path, tasks: Iterable[Mapping[str, Any]]
) -> list[str]:
    """Renders a registered agent's prompts on these rows. Each faulty setting is reported for its first row."""
    try:
        agent = registered_agent(name)
        if agent is None:
            return []
        written = AgentPrompts.of(agent, params, base)
    except BadInput:
        # `preflight_agent` reports an agent, a setting or a file that cannot be read.
        return []
    problems_by_setting: dict[str, str] = {}
    # The questions of the tasks of which the template shows no field.
    dropped_questions = set()
    for task in tasks:
        for problem in written.problems(task):
            message = f'agent.params.{problem.place}, for the task "{task.get("id")}": {problem.message}'
            problems_by_setting.setdefault(problem.place, message)
        if written.template and not templates.fields_used(written.template, task):
            # The user may have meant the template as the name of the question's field, and forgotten the braces.
            dropped_questions.add((question_of(task), str(task.get(written.template))))
    if len(dropped_questions) > 1 and not agent.has_task_tools(params):
        problems_by_setting.setdefault(
            agent.message_setting,
            f"agent.params.{agent.message_setting} names no field, so no task's question would reach the model."
            ' Write one in braces, as in "{question}".',
        )
    return list(problems_by_setting.values())
