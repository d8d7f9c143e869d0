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
from typing import Any, cast

from dispatch.model.contract.services import Port
from dispatch.model.errors import CodeFailed, Interrupted
from dispatch.runner import wire
from dispatch.runner.memory import MemoryWatch

# Between TERM and KILL.
STOP_GRACE_SECONDS = 2.0
READ_BYTES = 1 << 16
_MEMORY_CHECK_SECONDS = 1.0


class Runner:
    def __init__(
        self, channel: socket.socket, log_fd: int, tell_server: Callable[[wire.ServerRequest], None]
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
        # The paths of what the process has imported or started so far, in calls that ask to `track_code`.
        self.used_code: list[str] = []

    def call(
        self, request: wire.CallRequest, port: Port, log: Callable[[str], None], timeout: float | None
    ) -> Any:
        """Run one call. Unless it ends with the runner fit for another, all its processes are gone on return."""
        self.calls += 1
        line = wire.encode(request)
        if self._pid is not None:
            self._send(line)
        limits = _Limits(timeout)
        while True:
            message = self._receive(log, limits.next_check_at())
            if message is None:
                if limits.is_exceeded(None if self._stopping else self._pid):
                    self.stop()
            elif "pid" in message:
                self._pid = message["pid"]
                if self._stopping:
                    self.stop()
                else:
                    self._send(line)
            elif "service" in message:
                self._send(serve_request(port, message))
            elif "exit_code" in message:
                self._note_exit(log)
                raise limits.failure or self._why_no_answer(message)
            elif "reusable" in message:
                return self._finish(message, log, limits.failure)

    def stop(self) -> None:
        """TERM, then KILL, to the runner and all it started. Any thread may call this."""
        self._stopping = True
        if self._pid is not None and not self.gone:
            self._tell_server({"pid": self._pid, "grace": STOP_GRACE_SECONDS})

    def is_fit(self) -> bool:
        """Whether an idle runner is still there; the fork server writes to the channel when it is not."""
        return not (self.gone or self._stopping or any(fd != self._log_fd for fd, _ in self._poller.poll(0)))

    def close(self) -> None:
        if not self.gone:
            self._dismiss()
        self._channel.close()
        os.close(self._log_fd)

    def _finish(self, answer: wire.Answer, log: Callable[[str], None], failure: CodeFailed | None) -> Any:
        self.used_code += answer.get("used_code", ())
        # What code returns once it has been told to stop may be half a result.
        is_cut_short = self._stopping
        if self._stopping or not answer["reusable"]:
            self._dismiss()
            is_cut_short |= self._wait_for_exit(log)["lapsed"]
        if failure:
            raise failure
        if is_cut_short:
            raise Interrupted("the runner was stopped")
        if "error" not in answer:
            return answer["value"]
        error = wire.error_from_json(answer["error"])
        if isinstance(error, Interrupted):
            # We did not stop it, so the TERM came from someone else.
            raise crash(-signal.SIGTERM)
        raise error

    def _wait_for_exit(self, log: Callable[[str], None]) -> wire.Exit:
        while True:
            message = self._receive(log, time.monotonic() + 60)
            if message is not None and "exit_code" in message:
                self._note_exit(log)
                return message

    def _note_exit(self, log: Callable[[str], None]) -> None:
        self.gone = True
        self._read_log(log)

    def _why_no_answer(self, report: wire.Exit) -> BaseException:
        if self._stopping or report["lapsed"] or report["exit_code"] is None:
            return Interrupted("the runner was stopped")
        return crash(report["exit_code"])

    def _dismiss(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        self.stop()

    def _send(self, line: bytes) -> None:
        # If the runner has died, the next read says how.
        with suppress(OSError):
            self._channel.sendall(line)

    def _receive(self, log: Callable[[str], None], until: float) -> wire.RunnerMessage | None:
        """The next message, or None if there is none by then. What the runner prints meanwhile goes to `log`."""
        searched = 0
        while True:
            end = self._received.find(b"\n", searched)
            if end >= 0:
                line, self._received = self._received[:end], self._received[end + 1 :]
                searched = 0
                # A runner that was killed may have left half a line.
                with suppress(ValueError):
                    return cast(wire.RunnerMessage, dict(json.loads(line)))
                continue
            searched = len(self._received)
            seconds_left = until - time.monotonic()
            if seconds_left <= 0:
                return None
            for descriptor, event in self._poller.poll(seconds_left * 1000):
                if descriptor == self._channel.fileno():
                    self._received += self._read_channel()
                elif descriptor != self._log_fd:
                    self._on_other_descriptor(event)
                elif event & select.POLLIN:
                    self._read_log(log)
                else:
                    self._poller.unregister(self._log_fd)

    def _on_other_descriptor(self, event: int) -> None:
        """For a subclass that registers one with `_poller`."""
        raise NotImplementedError

    def _read_channel(self) -> bytes:
        with suppress(ConnectionError):
            if received := self._channel.recv(READ_BYTES):
                return received
        # Only the fork server's death closes the channel without a word.
        if self._pid is not None:
            with suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)
        return wire.encode_exit(None, lapsed=True)

    def _read_log(self, log: Callable[[str], None]) -> None:
        with suppress(BlockingIOError):
            log(self._decoder.decode(os.read(self._log_fd, READ_BYTES)))


class _Limits:
    """Watches one call's time and memory."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._give_up_at = math.inf if timeout is None else time.monotonic() + timeout
        self._memory = MemoryWatch()
        # Why the call had to be stopped, if it had to.
        self.failure: CodeFailed | None = None

    def next_check_at(self) -> float:
        return min(self._give_up_at, time.monotonic() + _MEMORY_CHECK_SECONDS)

    def is_exceeded(self, pid: int | None) -> bool:
        if time.monotonic() >= self._give_up_at:
            self.failure = CodeFailed("TIMED_OUT", f"it was stopped after {self._timeout:g} s")
        elif pid and self._memory.is_stuck(pid):
            self.failure = CodeFailed("RUNNER_CRASHED", "MemoryError: its process filled its memory limit")
        if self.failure:
            self._give_up_at = math.inf
        return self.failure is not None


def serve_request(port: Port, request: wire.ServiceRequest) -> bytes:
    try:
        value = port(request["service"], *request["arguments"])
        return wire.encode(wire.ServiceReply(id=request["id"], value=value))
    except BaseException as error:
        return wire.encode(wire.ServiceReply(id=request["id"], error=wire.error_to_json(error)))


def crash(status: int) -> CodeFailed:
    if status >= 0:
        return CodeFailed("RUNNER_CRASHED", f"its process exited with code {status}")
    number = -status
    hint = ", perhaps for lack of memory" if number == signal.SIGKILL else ""
    message = f"its process was ended by signal {number} ({signal.strsignal(number)}){hint}"
    return CodeFailed("RUNNER_CRASHED", message, signal=number)
