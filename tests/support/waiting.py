import time
from contextlib import suppress

import psutil


def until(condition, timeout=60, what=None, every=None):
    """The condition's first true value. The timeout only ends a test that would hang."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still waiting for {what or condition.__code__}"
        # A long wait looks less often, as its looks take the processor from what it waits for.
        time.sleep(every or min(max(waited / 10, 0.02), 0.06))
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants_running(*command, of=None):
    """The processes below this one, or below the process `of`, that run this command. A sandbox has its own ids."""
    found = []
    for process in psutil.Process(of).children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline() == list(command):
                found.append(process)
    return found
