"""Users' functions may be async. Runners import this: standard library only."""

import contextvars
import inspect
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

# A module-level client is tied to the loop that first used it, so one call after another gets the same loop.
_idle_loops: list["AbstractEventLoop"] = []


def awaited(result: Any) -> Any:
    """The value of a function's result, whether it was async or not, even inside a running event loop."""
    if not inspect.isawaitable(result):
        return result
    if not _is_inside_event_loop():
        return _run(result)
    from concurrent.futures import ThreadPoolExecutor

    # A thread can run only one loop at a time.
    with ThreadPoolExecutor(1) as other_thread:
        return other_thread.submit(contextvars.copy_context().run, _run, result).result()


def _is_inside_event_loop() -> bool:
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _run(pending: Awaitable[Any]) -> Any:
    """Like `asyncio.run`, but the loop stays open. Tasks and threads that the call leaves are ended."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        loop = _idle_loops.pop()
    except IndexError:
        loop = asyncio.new_event_loop()
    try:
        with ThreadPoolExecutor() as threads:
            loop.set_default_executor(threads)
            try:
                return loop.run_until_complete(pending)
            finally:
                _cancel_tasks(loop)
    finally:
        _idle_loops.append(loop)


def _cancel_tasks(loop: "AbstractEventLoop") -> None:
    import asyncio

    tasks = asyncio.all_tasks(loop)
    for task in tasks:
        task.cancel()
    if tasks:
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
