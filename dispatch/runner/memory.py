"""Notices a runner that is stuck at its memory limit.

Python needs a little memory to handle a MemoryError. If small objects have taken all of it, the interpreter asks
the kernel for more again and again, and never runs another line. So this can only be seen from outside.
"""

import sys
from contextlib import suppress

import psutil

# Python asks for a megabyte at a time.
_MARGIN_BYTES = 1 << 20
_CHECKS_UNTIL_STUCK = 3


class MemoryWatch:
    def __init__(self) -> None:
        self._system_seconds = 0.0
        self._checks_at_limit = 0

    def is_stuck(self, pid: int) -> bool:
        """Call this now and then. True once the process has long been at its limit, busy with system calls."""
        if sys.platform != "linux":
            return False
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if not _is_at_limit(process):
                self._checks_at_limit = 0
                return False
            before, self._system_seconds = self._system_seconds, process.cpu_times().system
            self._checks_at_limit = self._checks_at_limit + 1 if self._system_seconds > before else 0
        return self._checks_at_limit >= _CHECKS_UNTIL_STUCK


def _is_at_limit(process: psutil.Process) -> bool:
    for kind, measure in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
        limit, _ = process.rlimit(kind)
        if limit != psutil.RLIM_INFINITY and getattr(process.memory_info(), measure) > limit - _MARGIN_BYTES:
            return True
    return False
