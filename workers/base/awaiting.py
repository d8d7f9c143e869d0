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
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(contextvars.copy_context().run, _run, result).result()
    return _run(result)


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
                if left := asyncio.all_tasks(loop):
                    for task in left:
                        task.cancel()
                    loop.run_until_complete(asyncio.gather(*left, return_exceptions=True))
    finally:
        _idle_loops.append(loop)
