"""Starts the processes of host.py and talks to them. They start on first use, and serve this process until it ends."""

import atexit
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict

import numpy as np

from dispatch import Retryable, keep_warm
from workers.kernels.arrays import Array
from workers.kernels.policies import Limits
from workers.kernels.records import BUBBLEWRAP, KernelFailure
from workers.kernels.sandbox.jail import STARTING_ENVIRONMENT, host_command

_START_SECONDS = 120
_NOT_A_REPLY = "it sent something that is not a result"


@dataclass(frozen=True)
class Isolation:
    # The path of `bwrap`, or None if it does not work here.
    bubblewrap: str | None
    why_not: str = ""

    @property
    def name(self) -> str:
        return BUBBLEWRAP if self.bubblewrap else "process"

    def __str__(self) -> str:
        if self.bubblewrap:
            description = "no network, no user files, limits on CPU, memory and output"
        else:
            description = (
                f"limits on CPU, memory and output, but no sandbox for files or the network ({self.why_not})"
            )
        return f"{self.name}: {description}"


@dataclass(frozen=True)
class Reply:
    """What a candidate's function returned: a closure tree, or arrays."""

    tree: Any
    arrays: list[Array]


class ProgramCall(TypedDict):
    """A candidate, as a host needs it."""

    source: str
    # The name of the function to call.
    entry: str
    # As JSON text.
    parameters: str
    # The builtins that it may not call, and the libraries that it may import.
    banned: Sequence[str]
    libraries: Sequence[str]


class Host:
    """One warm process. Each call is served by a new fork of it."""

    def __init__(self, bubblewrap: str | None) -> None:
        self._bubblewrap = bubblewrap
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._child: socket.socket | None = None

    def call(self, program: ProgramCall, x: Array, limits: Limits, array_bytes: int) -> Reply:
        header = json.dumps({**program, **limits.model_dump(), "rows": x.shape[0], "columns": x.shape[1]})
        with self._lock:
            child = _ChildConnection(self._take_child(), time.monotonic() + limits.timeout_seconds)
            try:
                with child.socket:
                    try:
                        child.send(len(header).to_bytes(8) + header.encode() + x.tobytes())
                        return child.read_reply(limits.max_output_bytes, array_bytes)
                    finally:
                        # The host ends this child and forks the next while we work on the reply.
                        with suppress(OSError):
                            self._control.send(b".")
            except TimeoutError:
                message = f"it was stopped at the time limit of {limits.timeout_seconds:g} s"
                raise KernelFailure(message, out_of_time=True) from None
            except ConnectionError:
                raise _failure_from_exit(self._receive_child(), limits) from None

    def start(self) -> None:
        """Raises Retryable, with the last line of the process's errors, if it does not come up."""
        self.close()
        self._control, theirs = socket.socketpair()
        self._control.settimeout(_START_SECONDS)
        with theirs:
            self._process = process = subprocess.Popen(
                host_command(self._bubblewrap),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=STARTING_ENVIRONMENT,
                cwd="/",
            )
        keep_warm(process.pid)
        assert process.stderr is not None
        with process.stderr:
            if self._receive_child() is None:
                last_line = process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise Retryable(f"the process for candidates did not start: {last_line}")

    def close(self) -> None:
        if self._child:
            self._child.close()
        if self._process:
            self._control.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self._process.kill()
            self._process.wait()
        self._process = self._child = None

    def _take_child(self) -> socket.socket:
        is_alive = self._process is not None and self._process.poll() is None
        if not is_alive or (self._child is None and self._receive_child() is None):
            self.start()
        child, self._child = self._child, None
        assert child is not None
        return child

    def _receive_child(self) -> int | None:
        """Take the socket of the next child, and return how the last one ended. None if the host is gone."""
        with suppress(OSError):
            exit_code, descriptors, _, _ = socket.recv_fds(self._control, 4, 1)
            if descriptors:
                os.set_inheritable(descriptors[0], False)
                self._child = socket.socket(fileno=descriptors[0])
                return int.from_bytes(exit_code, signed=True)
        self.close()
        return None


@dataclass(frozen=True)
class _ChildConnection:
    """A connection to one child. Nothing that the child sends is trusted: not its form, its size or its pace."""

    socket: socket.socket
    deadline: float

    def send(self, content: bytes) -> None:
        self._set_timeout()
        self.socket.sendall(content)

    def read_reply(self, output_bytes: int, array_bytes: int) -> Reply:
        size = int.from_bytes(self._read(8))
        if size > output_bytes:
            raise _too_large(output_bytes)
        try:
            header = json.loads(self._read(size))
            if "error" in header:
                raise KernelFailure(f"{header['error']!s:.1000}".encode(errors="replace").decode())
            tree, shapes = header["tree"], header["shapes"]
            if not all(type(side) is int and side >= 0 for shape in shapes for side in shape):
                raise KernelFailure(_NOT_A_REPLY)
            if 8 * sum(map(math.prod, shapes)) > output_bytes + array_bytes:
                raise _too_large(output_bytes + array_bytes)
            return Reply(tree, [self._read_array(shape) for shape in shapes])
        except (ValueError, TypeError, KeyError, RecursionError):
            raise KernelFailure(_NOT_A_REPLY) from None

    def _read_array(self, shape: list[int]) -> Array:
        return np.frombuffer(self._read(8 * math.prod(shape))).reshape(shape)

    def _read(self, size: int) -> bytearray:
        content = bytearray(size)
        rest = memoryview(content)
        while rest:
            self._set_timeout()
            count = self.socket.recv_into(rest)
            if not count:
                raise ConnectionError
            rest = rest[count:]
        return content

    def _set_timeout(self) -> None:
        seconds_left = self.deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError
        self.socket.settimeout(seconds_left)


def _too_large(limit: int) -> KernelFailure:
    return KernelFailure(f"its result is larger than the output limit of {limit:,} bytes")


def _failure_from_exit(exit_code: int | None, limits: Limits) -> KernelFailure:
    if exit_code == -signal.SIGXCPU:
        return KernelFailure(f"it was stopped at the CPU limit of {limits.cpu_seconds} s", out_of_time=True)
    if exit_code is None or exit_code == -signal.SIGKILL:
        # The system may have killed it, for want of memory say, so the result is not cached, as after a time limit.
        return KernelFailure("its process was killed before it gave a result", out_of_time=True)
    how = f"crashed: {signal.strsignal(-exit_code)}" if exit_code < 0 else f"exited with code {exit_code}"
    return KernelFailure(f"its process {how}")


@cache
def host(bubblewrap: str | None, separate: bool) -> Host:
    """Forks share a memory layout, so a repeat that is to show nondeterminism needs the `separate` host."""
    made = Host(bubblewrap)
    atexit.register(made.close)
    return made


@cache
def best_isolation() -> Isolation:
    """Containers may forbid what bubblewrap needs, so it counts only once a host has started under it."""
    if (program := shutil.which("bwrap")) is None:
        return Isolation(None, "bubblewrap is not installed")
    try:
        host(program, False).start()
    except (Retryable, OSError) as error:
        return Isolation(None, f"under bubblewrap, {error}")
    return Isolation(program)


# Two processes cannot share one host.
os.register_at_fork(after_in_child=host.cache_clear)
