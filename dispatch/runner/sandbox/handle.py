"""The node's end of one sandbox.

Its channel leads to the sandbox's first process, which is ours. Each call gets a socket of its own, to a process that
may run any code. What arrives there can only ask for a service or give an answer.
"""

import json
import math
import select
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from dispatch.model import bounds
from dispatch.model.contract.services import Port
from dispatch.model.errors import CodeFailed, Interrupted
from dispatch.runner import wire
from dispatch.runner.handle import READ_BYTES, Runner, crash, serve_request
from dispatch.runner.sandbox.gateway import Gateway
from dispatch.runner.sandbox.spec import SandboxSpec

_LONGEST_MESSAGE_BYTES = 4 * bounds.OUTPUT_BYTES
_MOST_LISTENERS = 250
_LONGEST_WAIT_SECONDS = 60


class SandboxedRunner(Runner):
    def __init__(
        self,
        channel: socket.socket,
        log_fd: int,
        tell_server: Callable[[wire.ServerRequest], None],
        spec: SandboxSpec,
        environment: Mapping[str, str],
    ) -> None:
        super().__init__(channel, log_fd, tell_server)
        self._spec = spec
        self._environment = environment
        self._gateway: Gateway | None = None
        self._log: Callable[[str], None] = lambda _: None
        self._has_started = False
        self._call: _CallSocket | None = None

    def call(
        self, request: wire.CallRequest, port: Port, log: Callable[[str], None], timeout: float | None
    ) -> Any:
        """On return, all of the call's processes are gone."""
        self.calls += 1
        self._log = log
        call = self._call = _CallSocket(wire.encode(request), port, self._poller)
        try:
            if self._has_started:
                call.hand_over(self._channel)
            return self._follow(call, timeout)
        finally:
            call.close()
            if self._gateway:
                self._gateway.end_connections()

    def close(self) -> None:
        super().close()
        if self._gateway:
            self._gateway.close()

    def _follow(self, call: "_CallSocket", timeout: float | None) -> Any:
        give_up_at = math.inf if timeout is None else time.monotonic() + timeout
        failure = None
        while True:
            message = self._receive(self._log, min(give_up_at, time.monotonic() + _LONGEST_WAIT_SECONDS))
            if message is None:
                if time.monotonic() >= give_up_at:
                    give_up_at = math.inf
                    failure = CodeFailed("TIMED_OUT", f"it was stopped after {timeout:g} s")
                    self.stop()
            elif "pid" in message:
                self._pid = message["pid"]
                if self._stopping:
                    self.stop()
            elif "started_with" in message:
                self._has_started = True
                self.used_code += message["started_with"]
                if self._stopping:
                    self._dismiss()
                else:
                    call.hand_over(self._channel)
            elif "ended" in message:
                self._read_log(self._log)
                return self._finish(self._answer_of(call, message), self._log, failure)
            elif "exit_code" in message:
                self._note_exit(self._log)
                raise failure or self._why_no_answer(message)

    def _answer_of(self, call: "_CallSocket", ended: wire.CallEnded) -> wire.Answer:
        call.read_rest()
        answer = call.answer
        # A call ends by a signal when the fork server stops its sandbox, which then says why.
        is_reusable = ended["clean"] and answer is not None and not call.was_interrupted
        if answer is not None and not ended["out_of_memory"]:
            used = [path for path in answer.get("used_code", ()) if self._shows(Path(path))]
            self.used_code = list(dict.fromkeys([*self.used_code, *used]))
            return {**answer, "used_code": [], "reusable": is_reusable}
        error = call.failure or crash(ended["ended"])
        if ended["out_of_memory"]:
            message = f"MemoryError: it used more than its sandbox's {self._spec.memory_mb:,} MB (memory_mb)"
            error = CodeFailed("RUNNER_CRASHED", message, out_of_memory=True)
        return {"error": wire.error_to_json(error), "reusable": False}

    def _shows(self, path: Path) -> bool:
        return ".." not in path.parts and any(map(path.is_relative_to, self._spec.jail.read))

    def _read_channel(self) -> bytes:
        if self._has_started:
            return super()._read_channel()
        with suppress(ConnectionError):
            received, listeners, _, _ = socket.recv_fds(self._channel, READ_BYTES, _MOST_LISTENERS)
            if listeners:
                self._gateway = Gateway(
                    listeners, self._spec.allowed, self._environment, lambda text: self._log(text)
                )
            if received:
                return received
        return super()._read_channel()

    def _on_other_descriptor(self, event: int) -> None:
        assert self._call is not None
        self._call.advance(event)


class _CallSocket:
    """It never blocks, so that a call which does not read cannot hold up its timeout."""

    def __init__(self, request: bytes, port: Port, poller: select.poll) -> None:
        self._socket, self._theirs = socket.socketpair()
        self._socket.setblocking(False)
        self._theirs.setblocking(True)
        self._port = port
        self._poller = poller
        self._unsent = memoryview(request)
        self._received = bytearray()
        self.answer: wire.Answer | None = None
        self.was_interrupted = False
        # Set if the call broke the protocol.
        self.failure: CodeFailed | None = None
        poller.register(self._socket, select.POLLOUT)

    def hand_over(self, channel: socket.socket) -> None:
        # If the sandbox has ended, the next read of its channel says how.
        with self._theirs, suppress(OSError):
            socket.send_fds(channel, [b"\n"], [self._theirs.fileno()])

    def advance(self, event: int) -> None:
        if event & select.POLLOUT and self._unsent:
            self._write()
        elif not self._read():
            self.close()

    def read_rest(self) -> None:
        """The call's processes are gone, so no request of theirs is served any more."""
        self._port = _refuse
        while self._socket.fileno() >= 0 and self._read():
            pass

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._poller.unregister(self._socket)
        self._socket.close()
        self._theirs.close()

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except OSError:
            self._unsent = memoryview(b"")
        if not self._unsent:
            self._poller.modify(self._socket, select.POLLIN)

    def _read(self) -> bool:
        """False once there is nothing more to take from it."""
        try:
            received = self._socket.recv(READ_BYTES)
        except OSError:
            return False
        self._received += received
        if len(self._received) > _LONGEST_MESSAGE_BYTES:
            limit = bounds.megabytes(_LONGEST_MESSAGE_BYTES)
            self.failure = CodeFailed("OUTPUT_INVALID", f"it sent its node a message of more than {limit}")
            return False
        if b"\n" in received:
            *lines, self._received = self._received.split(b"\n")
            for line in lines:
                self._take(line)
        return bool(received) and self.answer is None and self.failure is None

    def _take(self, line: bytearray) -> None:
        try:
            match json.loads(line):
                case {"id": str(), "service": str(), "arguments": list()} as request:
                    reply = serve_request(self._port, request)
                    self._unsent = memoryview(bytes(self._unsent) + reply)
                    self._poller.modify(self._socket, select.POLLOUT)
                case answer:
                    self._take_answer(answer)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            self.failure = CodeFailed("RUNNER_CRASHED", "it sent its node a message that makes no sense")

    def _take_answer(self, answer: dict[str, Any]) -> None:
        checked = {"used_code": list(map(str, answer.get("used_code", ())))}
        if "error" in answer:
            self.was_interrupted = isinstance(wire.error_from_json(answer["error"]), Interrupted)
            checked["error"] = answer["error"]
        else:
            checked["value"] = answer["value"]
        self.answer = cast(wire.Answer, checked)


def _refuse(*_: Any) -> None:
    raise Interrupted("the call has ended")
