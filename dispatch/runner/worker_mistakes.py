"""Mistakes in a user's worker class that would otherwise show only after its outside work has begun."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from dispatch.model.contract.worker import Config, Worker
from dispatch.model.wording.keys import misspelling_of

# The methods that Dispatch calls, and what it passes to each after `self`.
_ARGUMENTS = {
    "__init__": ("role", "config", "locate"),
    "preflight": ("check",),
    "preflight_node": ("check",),
    "plan": ("card",),
    "estimate": ("card", "plan"),
    "synthesize": ("card",),
    "submit": ("card",),
    "poll": ("card",),
    "cancel": ("card",),
}


def problems_of(worker_class: type[Worker[Any]], *, is_live: bool) -> Iterator[str]:
    name = worker_class.__name__
    config_type: object = worker_class.config_type
    if not (isinstance(config_type, type) and issubclass(config_type, Config)):
        yield f"{name}.config_type should be a subclass of dispatch.Config"
    if is_live and worker_class.submit is Worker.submit:
        yield f"{name} needs the method submit(self, card)"
    for method, arguments in _ARGUMENTS.items():
        function = inspect.getattr_static(worker_class, method)
        # A static method or another descriptor takes its arguments in its own way.
        if not inspect.isfunction(function):
            continue
        if inspect.iscoroutinefunction(function):
            yield f"{name}.{method} cannot be async. Call asyncio.run inside it."
        elif not _takes(function, "self", *arguments):
            yield f"{name}.{method} should take (self, {', '.join(arguments)})"


def misspelt_methods(worker_class: type[Worker[Any]]) -> Iterator[str]:
    """Only for warnings, as a helper may have such a name on purpose."""
    missing = [name for name in ("poll", "cancel") if getattr(worker_class, name) is getattr(Worker, name)]
    for name, _ in inspect.getmembers(worker_class, inspect.isfunction):
        is_own = not name.startswith("_") and not hasattr(Worker, name)
        if is_own and (meant := misspelling_of(name, missing)):
            yield f'{worker_class.__name__} has no method "{meant}". Is "{name}" meant to be it?'


def _takes(function: Callable[..., Any], *arguments: str) -> bool:
    try:
        # A decorator may supply some of the arguments of the function that it wraps.
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except TypeError:
        return False
    return True
