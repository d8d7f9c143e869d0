"""The life of one runner: take a call, run it, answer, and wait for the next."""

import ctypes
import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TextIO

from dispatch.model import bounds
from dispatch.model.context import context_from_json
from dispatch.model.errors import CodeFailed, Interrupted
from dispatch.runner import used_code, wire
from dispatch.runner.loading import load_code
from dispatch.runner.own_modules import put_first_on_path

CHANNEL_FD = 3
_PR_SET_CHILD_SUBREAPER = 36


class Channel:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=CHANNEL_FD)
        self._lines = self._socket.makefile("rb")
        self._asking = threading.Lock()

    def send(self, line: bytes) -> None:
        self._socket.sendall(line)

    def receive(self) -> dict[str, Any]:
        message: dict[str, Any] = json.loads(self._lines.readline() or _leave())
        return message

    def ask(self, service: str, *arguments: Any) -> Any:
        """The port of a Context: one request to the node."""
        _flush()
        with self._asking:
            number = os.urandom(4).hex()
            self.send(wire.encode({"ask": service, "arguments": arguments, "number": number}))
            # TERM can cut a request short; its answer then arrives during the next.
            while (answer := self.receive()).get("number") != number:
                pass
        if "error" in answer:
            raise wire.error_from_json(answer["error"])
        return answer["value"]


# The node of the call in progress, for targets that are run without a card.
channel: Channel
_streams: tuple[TextIO, ...] = ()
_kept_warm: set[int] = set()


def keep_warm(pid: int) -> None:
    """Let this child process stay from one card to the next. It still ends with the runner."""
    _kept_warm.add(pid)


def adopt_orphans() -> None:
    """On Linux, make daemons that detach from our children become our own, so that they can be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def serve(setup: dict[str, Any]) -> NoReturn:
    global channel
    os.set_inheritable(CHANNEL_FD, False)
    channel = Channel()
    _open_streams()
    put_first_on_path(setup["import_path"])
    # The folder may be the user's own, or a snapshot that others share.
    sys.dont_write_bytecode = True
    channel.send(wire.encode({"ready": os.getpid()}))
    while True:
        call = channel.receive()
        os.chdir(setup["folder"])
        answer = _answer(call)
        _tidy_up()
        if call.get("track_code"):
            answer["code"] = used_code.since_last_asked()
        answer["spent"] = answer.get("spent") or _left_something_running()
        channel.send(_encode_answer(answer))


def _answer(call: dict[str, Any]) -> dict[str, Any]:
    signal.signal(signal.SIGTERM, _interrupt)
    if call.get("track_code"):
        used_code.begin_call()
    try:
        context = call["card"] and context_from_json(call["card"], channel.ask)
        return {"value": load_code(call["target"])(context, call["payload"])}
    except BaseException as error:
        return {
            "error": wire.error_to_json(error),
            "spent": isinstance(error, SystemExit | MemoryError | Interrupted),
        }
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


def _encode_answer(answer: dict[str, Any]) -> bytes:
    try:
        line = wire.encode(answer)
        # Twice the limit leaves room for what a worker wraps around an output; the node checks the output itself.
        if len(line) <= 2 * bounds.OUTPUT_BYTES:
            return line
        problem = f"it is larger than the limit of {bounds.megabytes(bounds.OUTPUT_BYTES)}. Attach it as an artifact."
    except (TypeError, ValueError, RecursionError) as error:
        problem = str(error)
    failure = CodeFailed("OUTPUT_INVALID", f"the return value cannot be stored: {problem}")
    return wire.encode({"error": wire.error_to_json(failure), "spent": answer["spent"]})


def _interrupt(*_: Any) -> None:
    # An exception, so that `finally` blocks run.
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


def _leave() -> NoReturn:
    _flush()
    os._exit(0)
