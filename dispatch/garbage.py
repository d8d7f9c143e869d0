"""When Python looks for garbage. By default it does so hundreds of times while a process imports, and finds none."""

import atexit
import gc

_USUAL_THRESHOLDS = gc.get_threshold()
# More objects than a command makes before it starts its work.
_RARE_THRESHOLD = 250_000


def collect_rarely() -> None:
    """Call this first in a process of ours."""
    gc.set_threshold(_RARE_THRESHOLD)
    # Otherwise Python takes every module apart as it exits, which takes a tenth as long as loading them.
    atexit.register(gc.freeze)


def collect_as_usual() -> None:
    """For a process that has finished loading, and will serve for long."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)
