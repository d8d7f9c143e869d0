"""A node of the local fleet, as its supervisor starts and directs it."""

import json
import os
import runpy
import signal
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from dispatch.fleet.supervision.local import NodeOrder


class NodeProcess:
    """It runs `dispatch worker`, which reads orders from its stdin."""

    def __init__(self, queue: str, slots: int, *, shares_modules: bool) -> None:
        """With `shares_modules` it is only forked, and need not import again what this process has.

        That is safe only while this process has no threads, and has not connected to anything.
        """
        arguments = ["worker", "--supervised", f"--concurrency={slots}", f"--queues={queue}"]
        stdin, orders = os.pipe()
        self._orders = os.fdopen(orders, "wb", buffering=0)
        self._exit_code: int | None = None
        self.pid = os.fork()
        if self.pid == 0:
            _become_node(stdin, arguments, shares_modules)
        os.close(stdin)

    @property
    def exit_code(self) -> int | None:
        """None while it runs."""
        self._reap(os.WNOHANG)
        return self._exit_code

    def send(self, order: NodeOrder) -> None:
        with suppress(BrokenPipeError):
            self._orders.write(json.dumps(order).encode() + b"\n")

    def release(self) -> None:
        """A node whose stdin closes finishes the cards in hand, and exits."""
        self._orders.close()

    def terminate(self) -> None:
        # Once it has been reaped, its id may be another process's.
        if self._exit_code is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def wait(self) -> None:
        self._reap(0)

    def _reap(self, options: int) -> None:
        if self._exit_code is None:
            pid, status = os.waitpid(self.pid, options)
            if pid:
                self._exit_code = os.waitstatus_to_exitcode(status)


def _become_node(stdin: int, arguments: list[str], shares_modules: bool) -> NoReturn:
    exit_code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(stdin, 0)
        if not shares_modules:
            os.execv(sys.executable, [sys.executable, "-P", "-m", "dispatch", *arguments])
        # It must hold neither the fleet's lock nor the other end of any node's stdin.
        os.closerange(3, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
        sys.stdin = os.fdopen(0, closefd=False)
        sys.argv[1:] = arguments
        runpy.run_module("dispatch", run_name="__main__")
    except SystemExit as request:
        if isinstance(request.code, int):
            exit_code = request.code
    except BaseException:
        traceback.print_exc()
    finally:
        # It must never return into the supervisor's code.
        os._exit(exit_code)
