"""The node's end of one runner."""

import codecs
import json
import math
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dispatch.model.context import Port
from dispatch.model.errors import CodeFailed, Interrupted
from dispatch.runner import wire
from dispatch.runner.memory import MemoryWatch

# Between TERM and KILL.
STOP_GRACE_SECONDS = 2.0
_READ_BYTES = 1 << 16
_LOOK_SECONDS = 1.0


class Runner:
    def __init__(
        self, channel: socket.socket, log_fd: int, tell_server: Callable[[dict[str, Any]], None]
    ) -> None:
        self._channel = channel
        self._log_fd = log_fd
        self._tell_server = tell_server
        self._poller = select.poll()
        for descriptor in (channel, log_fd):
            self._poller.register(descriptor, select.POLLIN)
        os.set_blocking(log_fd, False)
        self._received = bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pid: int | None = None
        self._stopping = False
        self.gone = False
        self.calls = 0
        self.idle_since = 0.0
        # Of calls that ask to `track_code`: the paths of what the process has imported or started so far.
        self.used_code: list[str] = []

    def call(
        self, request: dict[str, Any], port: Port, log: Callable[[str], None], timeout: float | None
    ) -> Any:
        """Run one call. Unless it ends with the runner fit for another, all its processes are gone on return."""
        self.calls += 1
        give_up_at = math.inf if timeout is None else time.monotonic() + timeout
        line = wire.encode(request)
        if self._pid is not None:
            self._send(line)
        answer: dict[str, Any] | None = None
        cut_short, memory = False, MemoryWatch()
        # Why we had to stop it.
        failure: CodeFailed | None = None
        while True:
            message = self._receive(log, min(give_up_at, time.monotonic() + _LOOK_SECONDS))
            if message is None:
                if time.monotonic() >= give_up_at:
                    failure = CodeFailed("TIMED_OUT", f"it was stopped after {timeout:g} s")
                elif self._pid and not self._stopping and memory.is_stuck(self._pid):
                    failure = CodeFailed("RUNNER_CRASHED", "MemoryError: its process filled its memory limit")
                if failure:
                    give_up_at = math.inf
                    self.stop()
            elif "ready" in message:
                self._pid = message["ready"]
                self.stop() if self._stopping else self._send(line)
            elif "ask" in message:
                self._send(_serve(port, message))
            elif "exit" in message:
                self.gone = True
                break
            else:
                answer, cut_short, give_up_at = message, self._stopping, math.inf
                self.used_code += message.get("code", ())
                if not (message["spent"] or self._stopping):
                    break
                self._dismiss()
        # What was printed before an answer was read with it.
        if self.gone:
            self._read_log(log)
        if failure:
            raise failure
        # What code returns once it has been told to stop may be half a result.
        if cut_short or message.get("lapsed") or (answer is None and self._stopping):
            raise Interrupted("the runner was stopped")
        if answer is None:
            raise _crash(message["exit"])
        if "error" not in answer:
            return answer["value"]
        error = wire.error_from_json(answer["error"])
        if isinstance(error, Interrupted):
            raise _crash(-signal.SIGTERM)
        raise error

    def stop(self) -> None:
        """TERM, then KILL, to the runner and all it started. Any thread may call this."""
        self._stopping = True
        if self._pid is not None and not self.gone:
            self._tell_server({"stop": self._pid, "grace": STOP_GRACE_SECONDS})

    def is_fit(self) -> bool:
        """Whether an idle runner is still there; the fork server writes to the channel when it is not."""
        return not (self.gone or self._stopping or any(fd != self._log_fd for fd, _ in self._poller.poll(0)))

    def close(self) -> None:
        if not self.gone:
            self._dismiss()
        self._channel.close()
        os.close(self._log_fd)

    def _dismiss(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        self.stop()

    def _send(self, line: bytes) -> None:
        # If the runner has died, the next read says how.
        with suppress(OSError):
            self._channel.sendall(line)

    def _receive(self, log: Callable[[str], None], until: float) -> dict[str, Any] | None:
        searched = 0
        while True:
            if (end := self._received.find(b"\n", searched)) >= 0:
                line, self._received, searched = self._received[:end], self._received[end + 1 :], 0
                with suppress(ValueError):
                    return dict(json.loads(line))
                continue
            searched = len(self._received)
            if (patience := until - time.monotonic()) <= 0:
                return None
            for descriptor, event in self._poller.poll(patience * 1000):
                if descriptor != self._log_fd:
                    self._received += self._read_channel()
                elif event & select.POLLIN:
                    self._read_log(log)
                else:
                    self._poller.unregister(self._log_fd)

    def _read_channel(self) -> bytes:
        with suppress(ConnectionError):
            if received := self._channel.recv(_READ_BYTES):
                return received
        # Only the fork server's death closes the channel without a word.
        if self._pid is not None:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
        return b"\n" + wire.encode({"exit": None, "lapsed": True})

    def _read_log(self, log: Callable[[str], None]) -> None:
        with suppress(BlockingIOError):
            log(self._decoder.decode(os.read(self._log_fd, _READ_BYTES)))


def _serve(port: Port, request: dict[str, Any]) -> bytes:
    try:
        return wire.encode(
            {"number": request["number"], "value": port(request["ask"], *request["arguments"])}
        )
    except BaseException as error:
        return wire.encode({"number": request["number"], "error": wire.error_to_json(error)})


def _crash(status: int) -> CodeFailed:
    if status >= 0:
        return CodeFailed("RUNNER_CRASHED", f"its process exited with code {status}")
    number = -status
    hint = ", perhaps for lack of memory" if number == signal.SIGKILL else ""
    message = f"its process was ended by signal {number} ({signal.strsignal(number)}){hint}"
    return CodeFailed("RUNNER_CRASHED", message, signal=number)
