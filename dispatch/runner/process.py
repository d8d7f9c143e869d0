"""The life of one runner: take a call, run it, answer, and wait for the next."""

import ctypes
import encodings.utf_8_sig  # noqa: F401  (each fork would import it, to read its first file)
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TextIO

from dispatch.model import bounds
from dispatch.model.contract.context import context_from_json
from dispatch.model.errors import BadInput, CodeFailed, Interrupted
from dispatch.model.json_text import has_more_values
from dispatch.model.values import TOO_LARGE
from dispatch.runner import used_code, wire
from dispatch.runner.loading import load_code
from dispatch.runner.own_modules import put_first_on_path

CHANNEL_FD = 3
LIFELINE_FD = 4
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_WRAPPING_BYTES = 64 * 1024
# The requests that hand the node a value to store, with what a message calls it.
_STORED_VALUES = {"checkpoint": "the checkpoint", "put_record": "the record"}


class NodeConnection:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=CHANNEL_FD)
        self._lines = self._socket.makefile("rb")
        self._asking = threading.Lock()

    def send(self, line: bytes) -> None:
        self._socket.sendall(line)

    def receive(self) -> Any:
        """The next message. The runner exits when the node hangs up."""
        line = self._lines.readline()
        if not line:
            _flush()
            os._exit(0)
        return json.loads(line)

    def ask(self, service: str, *arguments: Any) -> Any:
        """The port of a Context: one request to the node."""
        _flush()
        request = wire.ServiceRequest(id=os.urandom(4).hex(), service=service, arguments=arguments)
        line = wire.encode(request)
        if service in _STORED_VALUES and _is_surely_too_large(line):
            raise BadInput(f"{_STORED_VALUES[service]} {TOO_LARGE}")
        with self._asking:
            self.send(line)
            reply: wire.ServiceReply = self.receive()
            # TERM can cut a request short; its reply then arrives during the next.
            while reply.get("id") != request["id"]:
                reply = self.receive()
        if "error" in reply:
            raise wire.error_from_json(reply["error"])
        return reply["value"]


# Targets that are called without a card reach their node through this.
node: NodeConnection
_streams: tuple[TextIO, ...] = ()
_kept_warm: set[int] = set()
_sandboxed_pid: int | None = None


def keep_warm(pid: int) -> None:
    """Let this child process stay from one card to the next. It still ends with the runner."""
    _kept_warm.add(pid)


def serves_sandboxed_call() -> bool:
    """False in the processes that it starts or forks, which must not use its channel."""
    return _sandboxed_pid == os.getpid()


def adopt_orphans() -> None:
    """On Linux, make daemons that detach from our children become our own, so that they can be found."""
    if sys.platform == "linux":
        _prctl()(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def forbid_inspection() -> None:
    """Keep the programs that this process starts from reading its memory, its variables and its descriptors."""
    _prctl()(_PR_SET_DUMPABLE, 0, 0, 0, 0)


@cache
def _prctl() -> Callable[..., int]:
    """The fork server looks it up once for all its runners."""
    return ctypes.CDLL(None).prctl


def serve(setup: wire.Setup) -> NoReturn:
    _connect(NodeConnection())
    set_up_imports(setup)
    node.send(wire.encode(wire.Ready(pid=os.getpid())))
    while True:
        answer = _take_call(setup)
        answer["reusable"] = answer["reusable"] and not _left_something_running()
        node.send(_encode_answer(answer))


def serve_once(setup: wire.Setup, connection: NodeConnection) -> NoReturn:
    """In a sandbox, where each call has a process of its own. Its parent has called `set_up_imports`."""
    global _sandboxed_pid
    _sandboxed_pid = os.getpid()
    _connect(connection)
    node.send(_encode_answer(_take_call(setup)))
    os._exit(0)


def _connect(connection: NodeConnection) -> None:
    global node
    os.set_inheritable(CHANNEL_FD, False)
    node = connection
    _open_streams()


def set_up_imports(setup: wire.Setup) -> None:
    """This runs none of the user's code."""
    put_first_on_path(setup["import_path"])
    # The folder may be the user's own, or a snapshot that others share.
    sys.dont_write_bytecode = True


def _take_call(setup: wire.Setup) -> wire.Answer:
    call: wire.CallRequest = node.receive()
    os.chdir(setup["folder"])
    answer = _answer(call)
    _tidy_up()
    if call.get("track_code"):
        answer["used_code"] = used_code.since_last_asked()
    return answer


def _answer(call: wire.CallRequest) -> wire.Answer:
    signal.signal(signal.SIGTERM, _interrupt)
    if call.get("track_code"):
        used_code.begin_call()
    try:
        context = context_from_json(call["card"], node.ask) if call["card"] else None
        value = load_code(call["target"])(context, call["payload"])
        return {"value": value, "reusable": True}
    except BaseException as error:
        is_fatal = isinstance(error, SystemExit | MemoryError | Interrupted)
        return {"error": wire.error_to_json(error), "reusable": not is_fatal}
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _tidy_up() -> None:
    """The next card must not meet this one's timers, or lose its log."""
    for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
        signal.setitimer(timer, 0)
    _flush()
    if (sys.stdout, sys.stderr) != _streams or any(stream.closed for stream in _streams):
        _open_streams()


def _open_streams() -> None:
    global _streams
    _streams = sys.stdout, sys.stderr = tuple(
        open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for fd in (1, 2)
    )


def _encode_answer(answer: wire.Answer) -> bytes:
    try:
        line = wire.encode(answer)
        if not _is_surely_too_large(line):
            return line
        problem = f"it {TOO_LARGE}"
    except (TypeError, ValueError, RecursionError) as error:
        problem = str(error)
    failure = CodeFailed("OUTPUT_INVALID", f"the return value cannot be stored: {problem}")
    return wire.encode(wire.Answer(error=wire.error_to_json(failure), reusable=answer["reusable"]))


def _is_surely_too_large(line: bytes) -> bool:
    """The node checks the value itself, but parsing it may take the node twenty times its size in memory."""
    # A worker wraps more around an output. That adds few values, but may repeat its text as a summary.
    if len(line) <= bounds.OUTPUT_BYTES + _WRAPPING_BYTES:
        return False
    return len(line) > 2 * bounds.OUTPUT_BYTES or has_more_values(line.decode(), bounds.DOCUMENT_VALUES)


def _interrupt(*_: Any) -> None:
    # TERM becomes an exception, so that the user's `finally` blocks run.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise Interrupted("the card was told to stop")


def _left_something_running() -> bool:
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        # Only Linux lists a process's children. Elsewhere, any child ends the runner.
        listing = Path(f"/proc/self/task/{os.getpid()}/children")
        if not listing.exists() or set(map(int, listing.read_text().split())) - _kept_warm:
            return True
    return threading.active_count() > 1


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
