"""Turns a task's row and an agent's settings into prompts."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from dispatch import BadInput
from dispatch.files import missing_file, read_text
from workers.pipelines.stage_tasks import LEFT_OUT, PROMPT_FIELDS, question_of
from workers.pipelines.templates import FieldReference, filled, parts_of

# The wording is hermit's, so that scores can be compared.
_CONTEXT_HEADING = "# Instructions from the harness adapter"
_FILE_NAME = re.compile(r"[^\s{}]*\w\.[A-Za-z]\w{0,9}|(?:~|\.{0,2})/[^\s{}]+")
_LONGEST_PATH = 1000
_CONTEXT_OR_ESCAPE = re.compile(r"\{context\}|\{(?P<unescaped>\{(?P<path>\w[\w .\[\]-]*)\})\}")
_UNESCAPED_CONTEXT = re.compile(r"(?<!\{)\{context\}")


def file_named(setting: str, base: Path) -> Path | None:
    """The file that a prompt setting names, or None if it is the text itself. Raises BadInput."""
    if not setting.strip() or "\n" in setting or len(setting) > _LONGEST_PATH:
        return None
    # Unlike pathlib, os.path takes any text: one that is too long for a name, or that starts "~5 words".
    file = base / os.path.expanduser(setting)  # noqa: PTH111
    if os.path.isfile(file):  # noqa: PTH113
        return file
    is_in_a_folder = file.parent != base and os.path.isdir(file.parent)  # noqa: PTH112
    if _FILE_NAME.fullmatch(setting) or is_in_a_folder:
        # Nobody means to pay for a run whose whole prompt is "promt.md".
        raise BadInput(f"{setting}: {missing_file(file)}")
    return None


def text_or_file(setting: str, base: Path) -> str:
    file = file_named(setting, base)
    return read_text(file) if file else setting


def system_prompt(template: str, context: str, task: Mapping[str, Any]) -> str:
    """Only `{context}` is filled in, so that "Reply with {answer}" cannot reveal the answer.

    A reference to a field is refused with BadInput, since its writer may expect it to be filled in.
    """
    fields = ["context", *task]
    for part in _references_in(template):
        if part.written != "{context}" and part.is_meant_for(fields):
            raise BadInput(
                f"{part.written}: a system prompt takes only {{context}}. The task's fields go in `user`."
                f" To send the braces themselves, write {{{part.written}}}."
            )

    def fill(found: re.Match[str]) -> str:
        if found[0] == "{context}":
            return context.strip()
        # Doubled braces are an escape only around what would otherwise be refused. Elsewhere they may be JSON.
        escaped = FieldReference(found["unescaped"], found["path"])
        return escaped.written if escaped.is_meant_for(fields) else found[0]

    text = _CONTEXT_OR_ESCAPE.sub(fill, template)
    if _UNESCAPED_CONTEXT.search(template):
        return text
    parts = [text.rstrip()]
    if context.strip():
        parts += [_CONTEXT_HEADING, context.strip()]
    return "\n\n".join(filter(None, parts))


@lru_cache(maxsize=16)
def _references_in(template: str) -> list[FieldReference]:
    """Cached, because one long system prompt is checked against every row."""
    return list(dict.fromkeys(part for part in parts_of(template) if isinstance(part, FieldReference)))


def question(task: Mapping[str, Any], template: str | None, setting: str) -> str:
    """The first message to the model. `setting` is the name of the param that holds the template."""
    if template:
        return "\n\n".join(filter(None, [filled(template, task), task.get(LEFT_OUT)]))
    if text := question_of(task):
        return text
    fields = ", ".join(PROMPT_FIELDS)
    raise BadInput(f'the task has no text in any of {fields}. Set agent.params.{setting}, as in "{{field}}".')
