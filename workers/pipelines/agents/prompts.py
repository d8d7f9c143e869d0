"""Turns a task's row and an agent's settings into prompts."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dispatch import BadInput
from dispatch.files import read_text
from workers.pipelines.stage_tasks import PROMPT_FIELDS

# As hermit words it, so that scores can be compared.
_CONTEXT_HEADING = "# Instructions from the harness adapter"
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w[\w -]*)((?:![rsa])?(?::[^{}]*)?)\}")


def names_a_file(setting: str) -> bool:
    """Whether a prompt is shaped like a path. It is one only if the file exists."""
    return setting.endswith((".md", ".txt")) and "\n" not in setting and len(setting.encode()) < 256


def text_or_file(setting: str, base: Path) -> str:
    return read_text(base / setting) if names_a_file(setting) and (base / setting).is_file() else setting


def system_prompt(template: str, context: str) -> str:
    context = context.strip()
    if "{context}" in template:
        return template.replace("{context}", context)
    return "\n\n".join(filter(None, [template.rstrip(), context and f"{_CONTEXT_HEADING}\n\n{context}"]))


def question(task: Mapping[str, Any], template: str | None, setting: str) -> str:
    if template:
        return filled(template, task)
    for field in PROMPT_FIELDS:
        if isinstance(task.get(field), str):
            return str(task[field])
    fields = ", ".join(PROMPT_FIELDS)
    raise BadInput(f'the task has no text in any of {fields}. Set agent.params.{setting}, as in "{{field}}".')


def filled(template: str, task: Mapping[str, Any]) -> str:
    """Like `str.format` over the row's scalar fields, but all else in braces, such as JSON, stays as it is."""
    # An example of nested JSON ends in "}}", which is an escape only where "{{" is used as one.
    has_escapes = "{{" in template

    def fill(found: re.Match[str]) -> str:
        name, how = found.groups()
        if name is None:
            return found[0][0] if has_escapes else found[0]
        if name not in task or isinstance(task[name], list | dict):
            return found[0]
        try:
            return f"{{0{how}}}".format(task[name])
        except (ValueError, TypeError):
            # Prose such as "{answer: a number}".
            return found[0]

    return _PLACEHOLDER.sub(fill, template)
