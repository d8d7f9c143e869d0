"""Renders a built-in agent's prompts before anything is paid for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from workers.pipelines.agents import BUILT_IN, prompts, templates
from workers.pipelines.agents.preflight import message_setting
from workers.pipelines.stage_tasks import question_of


@dataclass(frozen=True)
class AgentPrompts:
    # The param that holds the template of the first message.
    setting: str
    template: str
    system: str

    @classmethod
    def of(cls, agent: str, params: Mapping[str, Any], base: Path) -> "AgentPrompts":
        def text_of(key: str) -> str:
            written = params.get(key) or ""
            if isinstance(written, dict | list):
                raise BadInput(f"{key} should be text")
            return prompts.text_or_file(str(written), base)

        setting = message_setting(agent)
        return cls(setting, text_of(setting), text_of("prompt") if agent == "react" else "")

    def problems(self, task: Mapping[str, Any]) -> list[Problem]:
        """Why the model cannot be asked this task. Each problem's `place` is the param at fault."""
        problems = []
        try:
            if not prompts.question(task, self.template, self.setting).strip():
                raise BadInput("the message to the model would be empty")
        except BadInput as error:
            problems.append(Problem(str(error), place=self.setting))
        return problems + self._system_problems(task)

    def name_problems(self, fields: Iterable[str]) -> list[Problem]:
        """As `problems`, where only the names of the task's fields are known."""
        task, problems = dict.fromkeys(fields), []
        try:
            templates.filled(self.template, task)
        except BadInput as error:
            problems.append(Problem(str(error), place=self.setting))
        return problems + self._system_problems(task)

    def _system_problems(self, task: Mapping[str, Any]) -> list[Problem]:
        try:
            prompts.system_prompt(self.system, "", task)
        except BadInput as error:
            return [Problem(str(error), place="prompt")]
        return []


def task_problems(
    agent: str, params: Mapping[str, Any], base: Path, tasks: Iterable[Mapping[str, Any]]
) -> list[str]:
    """Renders a built-in agent's prompts on these rows. Each faulty setting is reported for its first row."""
    if agent not in BUILT_IN:
        return []
    try:
        written = AgentPrompts.of(agent, params, base)
    except BadInput:
        # `preflight_agent` reports a setting or a file that cannot be read.
        return []
    problems: dict[str, str] = {}
    unasked = set()
    for task in tasks:
        for problem in written.problems(task):
            message = f'agent.params.{problem.place}, for the task "{task.get("id")}": {problem.message}'
            problems.setdefault(problem.place, message)
        if written.template and not templates.fields_used(written.template, task):
            # The template may be a field's name without its braces.
            unasked.add((question_of(task), str(task.get(written.template))))
    # Tools may show the model its task.
    if len(unasked) > 1 and not params.get("tools"):
        problems.setdefault(
            written.setting,
            f"agent.params.{written.setting} names no field, so no task's question would reach the model."
            ' Write one in braces, as in "{question}".',
        )
    return list(problems.values())
