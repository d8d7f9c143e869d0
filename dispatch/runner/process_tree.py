"""Finds the children of a process. Paths are plain strings here, as the fork server asks for each runner that ends."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

# Only Linux lists a process's children, and not every build of it.
KERNEL_LISTS_CHILDREN = os.access("/proc/thread-self/children", os.R_OK)


def children_finder() -> Callable[[int], list[int]]:
    """Use it at once: where the kernel has no lists, it answers from one scan of every process."""
    if KERNEL_LISTS_CHILDREN:
        return listed_children
    # It would add a sixth to the time that a fork server takes to start.
    import psutil

    children = defaultdict(list)
    for each in psutil.process_iter(["ppid"]):
        children[each.info["ppid"]].append(each.pid)
    return lambda pid: children[pid]


def listed_children(pid: int) -> list[int]:
    """The list is complete unless the process reaps a child, or ends a thread, while it is read."""
    children: list[int] = []
    with suppress(OSError):
        # Each thread has its own children.
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", 0) as listing:  # noqa: PTH123
                children += map(int, listing.read().split())
    return children
