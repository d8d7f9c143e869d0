"""Users' functions may be async. Runners import this: standard library only."""

import inspect
from collections.abc import Awaitable
from typing import Any


def awaited(result: Any) -> Any:
    """The value of a function's result, whether it was async or not, even inside a running event loop."""
    if not inspect.isawaitable(result):
        return result
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def value_of(pending: Awaitable[Any]) -> Any:
        return await pending

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as elsewhere:
            return elsewhere.submit(asyncio.run, value_of(result)).result()
    return asyncio.run(value_of(result))
