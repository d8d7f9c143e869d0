"""A node of the local fleet, as its supervisor starts and directs it."""

import json
import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import suppress

from dispatch.fleet.local import NodeOrder


class NodeProcess:
    """It runs `dispatch worker`, which reads orders from its stdin."""

    def __init__(self, queue: str, slots: int, *, shares_modules: bool) -> None:
        """With `shares_modules` it is only forked, and need not import again what this process has.

        That is safe only while this process has no threads, and has not connected to anything.
        """
        arguments = ["worker", "--supervised", f"--concurrency={slots}", f"--queues={queue}"]
        stdin, orders = os.pipe()
        self._orders = os.fdopen(orders, "wb", buffering=0)
        self._process = multiprocessing.get_context("fork").Process(
            target=_become_node, args=[stdin, arguments, shares_modules]
        )
        self._process.start()
        os.close(stdin)

    @property
    def pid(self) -> int:
        assert self._process.pid is not None
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        return self._process.exitcode

    def send(self, order: NodeOrder) -> None:
        with suppress(BrokenPipeError):
            self._orders.write(json.dumps(order).encode() + b"\n")

    def release(self) -> None:
        """A node whose stdin closes finishes the cards in hand, and exits."""
        self._orders.close()

    def terminate(self) -> None:
        self._process.terminate()

    def wait(self) -> None:
        self._process.join()


def _become_node(stdin: int, arguments: list[str], shares_modules: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.dup2(stdin, 0)
    if not shares_modules:
        os.execv(sys.executable, [sys.executable, "-P", "-m", "dispatch", *arguments])
    # It must hold neither the fleet's lock nor the other end of its own stdin.
    os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
    sys.stdin = os.fdopen(0)
    sys.argv[1:] = arguments
    runpy.run_module("dispatch", run_name="__main__")
