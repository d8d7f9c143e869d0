"""A task's own tools: functions marked with @tool. Standard library only."""

import inspect
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from dispatch import BadInput, Problem, load_code

# The attribute that holds a tool's spec. hermit uses the same name, so its @tool and ours can stand for each other.
MARK = "__harness_tool__"

Function = TypeVar("Function", bound=Callable[..., Any])


def tool(
    description: str,
    schema: Mapping[str, Any] | None = None,
    name: str | None = None,
    *,
    parameters: Mapping[str, Any] | None = None,
) -> Callable[[Function], Function]:
    """Offer a function to the react agent. `schema`, or `parameters`, is the JSON Schema of its arguments."""
    if not isinstance(description, str):
        raise TypeError('@tool needs a description, as in @tool("Looks up a word.", schema)')
    arguments = dict(schema or parameters or {"type": "object", "properties": {}})
    if arguments.get("type") != "object":
        raise ValueError('a tool\'s schema needs "type": "object"')

    def mark(function: Function) -> Function:
        spec = {"name": name or function.__name__, "description": description, "parameters": arguments}
        setattr(function, MARK, spec)
        return function

    return mark


def load_tools(source: str, base: Path) -> dict[str, Callable[..., Any]]:
    """The marked functions of a file or a module by name, in the order of their lines."""
    # A function may be there under two names.
    marked = dict.fromkeys(filter(_is_marked, _globals_of(source, base).values()))
    tools: dict[str, Callable[..., Any]] = {}
    for function in sorted(marked, key=_first_line):
        name = getattr(function, MARK)["name"]
        if name in tools:
            raise BadInput(Problem(f'two tools are named "{name}"', source))
        tools[name] = function
    if not tools:
        raise BadInput(Problem("has no function marked with @tool", source))
    return tools


def _globals_of(source: str, base: Path) -> Mapping[str, Any]:
    if source.endswith(".py"):
        names: Mapping[str, Any] = load_code(f"{(base / source).resolve()}:__dict__")
        return names
    if str(base) not in sys.path:
        sys.path.append(str(base))
    return vars(import_module(source))


def _is_marked(value: Any) -> bool:
    return callable(value) and isinstance(getattr(value, MARK, None), dict)


def _first_line(function: Callable[..., Any]) -> int:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code.co_firstlineno if code else 0
