"""Templates over a task's row: `str.format`'s syntax, but JSON, LaTeX and prose in braces stay as they are."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from string import ascii_uppercase
from typing import Any

from dispatch import BadInput, unknown_name

_TOKEN = re.compile(
    r"""
    # A LaTeX command with its arguments.
    (?P<latex> \\[A-Za-z]{2,} (?:\{[^{}]*\})+ )
    # A field's path in braces, with any conversion and format.
    | \{ (?P<path> [ ]*\w (?> \[['"] | ['"]\] | [\w .\[\]-] )*+ )
         (?P<conversion> ![rsa] )? (?: :(?:[ ](?=letters\}))? (?P<format> [^\s{}][^{}]* ) )? \}
    # Any other brace, single or doubled.
    | \{\{? | \}\}?
    """,
    re.VERBOSE,
)
_JINJA_VARIABLE = re.compile(r"\{\{-?\s*(\w+)")
# "{{name}}" may be an escape, but with spaces it is Jinja, and so is a tag.
_PLAINLY_JINJA = re.compile(r"(?<!\{)\{(?:\{-?[ ]\w[^{}]*\}|%[^{}%]*%)\}")
# A filter or a call, as in "{choices|join}" and "{question.strip()}".
_EXPRESSION = re.compile(r"(?<![{\w])\{(\w++)[\w.\[\]]*+(?:[ ]*\||\()[^{}]*\}")
_STEP = re.compile(r"""[^.\[\]'"]+""")
# "{contxt}" can only be meant as a field. "{your answer}", "{2}" and "{ x }" may be prose, maths or code.
_PLAIN_PATH = re.compile(r"""[^\W\d][\w.\[\]'"-]*""")
_TYPO_SIMILARITY = 0.8


@dataclass(frozen=True)
class FieldReference:
    """A part of a template that may stand for a field, such as `{doc.price!s:.2f}`."""

    # All of it, with its braces.
    written: str
    path: str
    conversion: str = ""
    format: str = ""

    def field_in(self, task: Collection[str]) -> str:
        """The row's field that it starts from. A column may itself be named "doc.title"."""
        path = self.path.strip()
        return path if path in task else _STEP.findall(path)[0]

    def is_meant_for(self, fields: Collection[str]) -> bool:
        """Whether it names one of these fields, perhaps with a typo."""
        known = [name.lower() for name in fields]
        return bool(get_close_matches(self.field_in(fields).lower(), known, cutoff=_TYPO_SIMILARITY))


def filled(template: str, task: Mapping[str, Any]) -> str:
    """Raises BadInput if the template names a field that the task lacks, or a format that does not fit."""
    parts = list(parts_of(template))
    _refuse_jinja(template, task)
    _refuse_expressions(template, task)
    return "".join(part if isinstance(part, str) else _text_for(part, task) for part in parts)


def fields_used(template: str, task: Mapping[str, Any]) -> set[str]:
    named = {part.field_in(task) for part in parts_of(template) if isinstance(part, FieldReference)}
    return named & task.keys()


def parts_of(template: str) -> Iterator[str | FieldReference]:
    """The template as plain text, with its escapes undone, and references to fields."""
    # "}}" is an escape only where it closes a "{{". An example of nested JSON ends in it too.
    open_braces: list[str] = []
    position = 0
    while found := _TOKEN.search(template, position):
        yield template[position : found.start()]
        token = found[0]
        position = found.end()
        if found["latex"]:
            yield token
        elif found["path"]:
            yield FieldReference(token, found["path"], found["conversion"] or "", found["format"] or "")
        elif token.startswith("{"):
            open_braces.append(token)
            yield "{"
        else:
            opened_by = open_braces.pop() if open_braces else None
            if opened_by == "{":
                # Only one brace is closed here, so a second one is read again as a token of its own.
                position = found.start() + 1
            yield "}"
    yield template[position:]


def _refuse_jinja(template: str, task: Mapping[str, Any]) -> None:
    names = re.findall(r"\w+", " ".join(_PLAINLY_JINJA.findall(template)))
    if not fields_used(template, task):
        names += _JINJA_VARIABLE.findall(template)
    for name in names:
        if name in task:
            raise BadInput(
                f"doubled braces and tags are not filled in, as this is not Jinja. Write {{{name}}}."
                " To send the braces themselves, double each."
            )


def _refuse_expressions(template: str, task: Mapping[str, Any]) -> None:
    for found in _EXPRESSION.finditer(template):
        written, name = found[0], found[1]
        if name in task:
            raise BadInput(
                f"{written}: a template has no filters or calls. Write {{{name}}}."
                f" To send the braces themselves, write {{{written}}}."
            )


def _text_for(reference: FieldReference, task: Mapping[str, Any]) -> str:
    field = reference.field_in(task)
    written = reference.written
    if field not in task:
        if not _PLAIN_PATH.fullmatch(reference.path) and not reference.is_meant_for(task):
            return written
        raise BadInput(
            f"{written}: {unknown_name('field', field, task)} To send the braces themselves, write {{{written}}}."
        )
    value = task[field]
    for step in _STEP.findall(reference.path.strip().removeprefix(field)):
        if value is not None:
            value = _part_of(value, step, written)
    if value is None:
        return ""
    try:
        return _formatted(value, reference)
    except (ValueError, TypeError, ArithmeticError):
        raise BadInput(f'{written}: the format "{reference.format}" does not fit {value!r:.80}') from None


def _part_of(value: Any, step: str, written: str) -> Any:
    if isinstance(value, Mapping):
        if step not in value:
            raise BadInput(f"{written}: {unknown_name('field', step, value)}")
        return value[step]
    is_index = re.fullmatch(r"-?\d{1,9}", step)
    if is_index and isinstance(value, list) and -len(value) <= int(step) < len(value):
        return value[int(step)]
    raise BadInput(f'{written}: there is no "{step}" in {value!r:.80}')


def _formatted(value: Any, reference: FieldReference) -> str:
    if reference.format == "letters":
        if not isinstance(value, list) or len(value) > len(ascii_uppercase):
            raise TypeError
        lettered = zip(ascii_uppercase, value, strict=False)
        return "\n".join(f"{letter}. {_as_text(choice)}" for letter, choice in lettered)
    if not (reference.conversion or reference.format):
        return _as_text(value)
    if isinstance(value, str) and reference.format.endswith(("e", "f", "g", "%", ",")):
        # A table's cells are text, and the format says that this one is a number.
        value = Decimal(value)
    format_string = "{0" + reference.conversion + ":" + reference.format + "}"
    return format_string.format(value)


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)
