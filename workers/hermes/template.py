"""A role's `prompt_template`: sandboxed Jinja, rendered once, so that what it is given stays text.

It is users' code, and may loop for ever or fill the memory, so it is rendered in a runner.
"""

import json
import resource
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

import psutil
from jinja2 import StrictUndefined, TemplateSyntaxError, meta, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context as JinjaContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from dispatch import BadInput, CodeFailed, Context, Problem, RunnerFunction, unknown_name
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
_RENDER_SECONDS = 10
_RENDER_MEGABYTES = 256


class RenderRequest(TypedDict):
    source: str
    variables: Mapping[str, Any]


_RENDER = RunnerFunction[RenderRequest, str]("workers.hermes.template:render_in_runner")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        # In a placeholder, `.title` is a key and not the method of strings.
        return obj[attribute] if isinstance(obj, _Placeholder) else super().getattr(obj, attribute)

    def call_binop(self, context: JinjaContext, operator: str, left: Any, right: Any) -> Any:
        # One expression could otherwise take all of a machine's memory.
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


def _with_placeholders(value: Any) -> Any:
    """In a mock, a template can reach into synthesized evidence for parts that only real evidence has."""
    if not isinstance(value, dict):
        return value
    fields = value.get("fields")
    if isinstance(fields, dict) and fields.get("synthesized") is True:
        return _Placeholder(f"<{value.get('task_id')}.output>")
    return {key: _with_placeholders(inner) for key, inner in value.items()}


@pass_context
def _as_text(_: JinjaContext, value: Any) -> Any:
    """Lists and objects are written as JSON, not as Python shows them."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def _refuse_beyond_limit(characters: int) -> None:
    if characters > _LIMIT:
        raise SecurityError(f"it makes more than the limit of {_LIMIT:,} characters")


# Jinja would work out constant expressions while it compiles, which `check_template` does with no limits.
# `optimized=False` and a `finalize` that takes the context both keep it from that.
_SANDBOX = _Sandbox(
    undefined=StrictUndefined, optimized=False, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
)


def check_template(file: Path) -> list[Problem]:
    """A syntax error, or variables that no card has."""
    source = read_text(file, _LIMIT)
    try:
        tree = _SANDBOX.parse(source)
        unknown = sorted(meta.find_undeclared_variables(tree) - set(VARIABLES))
        includes = list(meta.find_referenced_templates(tree))
        _SANDBOX.from_string(source)
    except TemplateSyntaxError as error:
        return [Problem(str(error.message), file.name, f"line {error.lineno}")]
    except RecursionError:
        return [Problem("is nested too deeply", file.name)]
    messages = [unknown_name("variable", name, VARIABLES) for name in unknown]
    if includes:
        messages.append("a template cannot include, import or extend another")
    return [Problem(message, file.name) for message in messages]


def render_template(file: Path, card: Context, variables: Mapping[str, Any]) -> str:
    """`inputs` and `item` come from the card. Raises BadInput if it cannot be rendered, or not in time."""
    request = RenderRequest(source=read_text(file, _LIMIT), variables=variables)
    try:
        return _RENDER(card, request, timeout=_RENDER_SECONDS)
    except CodeFailed as error:
        raise BadInput(Problem(f"cannot be rendered: {error}", file.name)) from None


def render_in_runner(card: Context, request: RenderRequest) -> str:
    inputs = card.inputs
    item = card.item
    if card.mode != "live":
        unknown = {name: _Placeholder(inputs[name]) for name in card.stage.get("inputs_unknown", [])}
        inputs = _with_placeholders(inputs) | unknown
        item = _Placeholder(item) if card.stage.get("item_unknown") else _with_placeholders(item)
    template = _SANDBOX.from_string(request["source"])
    pieces = []
    characters = 0
    with _limited_memory():
        for piece in template.generate(request["variables"], inputs=inputs, item=item):
            pieces.append(piece)
            characters += len(piece)
            _refuse_beyond_limit(characters)
    return "".join(pieces).strip()


@contextmanager
def _limited_memory() -> Iterator[None]:
    """The runner goes on to other cards, so it gets its old limit back."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    in_use = psutil.Process().memory_info().vms
    # It is refused where the limit is lower already, and macOS refuses to limit memory.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (_RENDER_MEGABYTES << 20), hard))
    try:
        yield
    except MemoryError:
        raise SecurityError(f"it takes more than the limit of {_RENDER_MEGABYTES} MB of memory") from None
    finally:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
