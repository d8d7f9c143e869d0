"""All that users' programs may rely on, one line each. Run this module to add what is new to the list."""

import dataclasses
import inspect
import pkgutil
import tempfile
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

import dispatch
import workers
from dispatch.plugins import extensions
from tests.support.commands import every_command

LIST = Path(__file__).with_name("public-names.txt")


def surface():
    return {*_python_names(), *_commands(), *_routes(), *_plugins()}


def _python_names():
    modules = ["dispatch", *(f"dispatch.{name}" for name in ("commands", "files", "testing", "views"))]
    modules += [each.name for each in pkgutil.iter_modules(workers.__path__, "workers.")]
    for module in map(import_module, modules):
        for name in getattr(module, "__all__", ()):
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def _described(name, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield name
        for position, each in enumerate(
            each for each in inspect.signature(value).parameters.values() if each.name != "self"
        ):
            yield f"{name}({each.name}{f' at {position}' if each.kind <= each.POSITIONAL_OR_KEYWORD else ''})"
        return
    yield name
    if not inspect.isclass(value):
        return
    if issubclass(value, BaseModel):
        yield from (f"{name}.{field}" for field in value.model_fields)
    elif dataclasses.is_dataclass(value):
        yield from (f"{name}.{each.name}" for each in dataclasses.fields(value) if each.name[0] != "_")
    for base in (base for base in value.__mro__ if base.__module__.startswith(("dispatch", "workers"))):
        for member in vars(base):
            if not member.startswith(("_", "model_")):
                found = getattr(value, member, None)
                yield from _described(f"{name}.{member}", found if inspect.isroutine(found) else None)


def _commands():
    for words, command in every_command().items():
        yield (prefix := f"dispatch {words}".strip())
        for option in command.params:
            yield from (f"{prefix} {flag}" for flag in option.opts if flag[0] == "-" and not option.hidden)


def _routes():
    from dispatch.web.app import create_app

    with tempfile.TemporaryDirectory() as home, dispatch.Board.open(home=home) as board:
        for path, methods in create_app(board, "a-token-for-this-list").openapi()["paths"].items():
            yield from (f"{method.upper()} {path}" for method in methods)


def _plugins():
    return (f"{each.group}: {each.name}" for each in extensions() if each.distribution == "dispatch-fleet")


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in sorted(surface() | set(LIST.read_text().splitlines()))))
