"""A role's `prompt_template`: sandboxed Jinja, rendered once, so that what it is given stays text."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, meta
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context as JinjaContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from dispatch import BadInput, Problem, scrub_credentials, unknown_name
from dispatch.files import read_text

VARIABLES = (
    "instruction",
    "goal",
    "params",
    "inputs",
    "item",
    "folders",
    "run_id",
    "task_id",
    "role",
    "profile",
    "attempt",
)
_LIMIT = 1024 * 1024
_PLACEHOLDER = re.compile(r"<[^<>\s]+\.(summary|output|artifacts)\b[^<>]*>")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        # In a placeholder, `.title` is a key and not the method of strings.
        return obj[attribute] if isinstance(obj, _Placeholder) else super().getattr(obj, attribute)

    def call_binop(self, context: JinjaContext, operator: str, left: Any, right: Any) -> Any:
        # One expression could otherwise take all of a node's memory.
        if operator == "**":
            raise SecurityError("** is not available in a template")
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str | list | tuple) and isinstance(times, int):
                _refuse_beyond_limit(len(repeated) * times)
        return super().call_binop(context, operator, left, right)


class _Placeholder(str):
    """Stands for a result that a rehearsal does not have, and for any part of it."""

    def __getitem__(self, key: Any) -> str:
        return self if isinstance(key, slice) else _Placeholder(f"{self.removesuffix('>')}.{key}>")

    def __iter__(self) -> Iterator[str]:
        yield self[0]

    def __call__(self, *_: Any, **__: Any) -> str:
        return self


def rehearsed(value: Any) -> Any:
    """Inputs for a dry run or a mock, in which a template can reach into results that are still to come."""
    if isinstance(value, str) and _PLACEHOLDER.fullmatch(value):
        return _Placeholder(value)
    if not isinstance(value, dict):
        return value
    if isinstance(fields := value.get("fields"), dict) and fields.get("synthesized") is True:
        return _Placeholder(f"<{value.get('task_id')}.output>")
    return {key: rehearsed(inner) for key, inner in value.items()}


def _as_text(value: Any) -> Any:
    """Lists and objects are written as JSON, not as Python shows them."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def _refuse_beyond_limit(characters: int) -> None:
    if characters > _LIMIT:
        raise SecurityError(f"it makes more than the limit of {_LIMIT:,} characters")


_SANDBOX = _Sandbox(undefined=StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True)


class PromptTemplate:
    def __init__(self, file: Path) -> None:
        """Raises BadInput for a syntax error, or a variable that no card has."""
        self._name = file.name
        source = scrub_credentials(read_text(file, _LIMIT))
        try:
            tree = _SANDBOX.parse(source)
            unknown = sorted(meta.find_undeclared_variables(tree) - set(VARIABLES))
            includes = list(meta.find_referenced_templates(tree))
            self._template = _SANDBOX.from_string(source)
        except TemplateSyntaxError as error:
            raise BadInput(Problem(str(error.message), self._name, f"line {error.lineno}")) from None
        except RecursionError:
            raise BadInput(Problem("is nested too deeply", self._name)) from None
        problems = [unknown_name("variable", name, VARIABLES) for name in unknown]
        if includes:
            problems.append("a template cannot include, import or extend another")
        if problems:
            raise BadInput(*(Problem(problem, self._name) for problem in problems))

    def render(self, variables: Mapping[str, Any]) -> str:
        pieces, characters = [], 0
        try:
            for piece in self._template.generate(variables):
                pieces.append(piece)
                characters += len(piece)
                _refuse_beyond_limit(characters)
        except Exception as error:
            raise BadInput(Problem(f"cannot be rendered: {error}", self._name)) from None
        return "".join(pieces).strip()
