"""A node's warm runners, and the fork server that makes and watches them."""

import json
import math
import os
import resource
import socket
import subprocess
import sys
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from dispatch.model.contract.services import Port
from dispatch.model.errors import CodeFailed
from dispatch.runner import wire
from dispatch.runner.handle import Runner
from dispatch.runner.launcher import RunnerSpec as RunnerSpec, plan_launch
from dispatch.runner.sandbox.handle import SandboxedRunner
from dispatch.runner.scratch import ScratchFolder

# Users' code leaks memory and modules, so no runner lives for ever.
_MOST_CALLS = 1000
_IDLE_SECONDS = 60
# Even a runner too many stays this long, as it may only be between two cards of its run.
_EXCESS_IDLE_SECONDS = 1.5
# A node can finish hundreds of small runs between two trims, and each would leave a runner behind.
_MOST_IDLE_SPECS = 100
_CHECK_TIMEOUT_SECONDS = 120
_WANTED_DESCRIPTORS = 10_240
# With these, users' code could write to the store without a lease.
_WITHHELD = ("DISPATCH_STORE_URL", "DISPATCH_BROKER_URL", "DISPATCH_WEBHOOK_SECRET", "DISPATCH_BOARD_TOKEN")


class RunnerPool:
    def __init__(
        self, environment: Mapping[str, str], *, grace: float = 0.5, deadline: float = math.inf
    ) -> None:
        self.environment = environment
        self._grace = grace
        self._deadline = deadline
        self._lock = threading.RLock()
        # No list is empty, and the one that was added to longest ago comes first.
        self._idle: OrderedDict[RunnerSpec, list[Runner]] = OrderedDict()
        # The fork server removes this when the node is gone. If both are killed, the next node does.
        self._scratch = ScratchFolder()
        self.scratch = self._scratch.path
        _allow_many_descriptors()
        self._start_server()

    def __enter__(self) -> "RunnerPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def runners_environment(self) -> dict[str, str]:
        return {name: value for name, value in self.environment.items() if name not in _WITHHELD}

    @contextmanager
    def runner(self, runner_spec: RunnerSpec) -> Iterator[Runner]:
        runner = self._take_idle(runner_spec) or self._fork(runner_spec)
        try:
            yield runner
        except KeyboardInterrupt:
            runner.stop()
            raise
        finally:
            if runner.gone or runner.calls >= _MOST_CALLS:
                runner.close()
            else:
                self._put_idle(runner_spec, runner)

    def port_without_card(self, runner_spec: RunnerSpec, services: Port | None = None) -> Callable[..., Any]:
        """A port that can only `run`, for checks. What the code prints is kept for when it crashes."""

        def port(_: str, target: str, payload: Any, timeout: float | None) -> Any:
            printed: deque[str] = deque(maxlen=100)
            request = wire.CallRequest(target=target, payload=payload, card=None)
            try:
                with self.runner(runner_spec) as runner:
                    return runner.call(
                        request, services or port, printed.append, timeout or _CHECK_TIMEOUT_SECONDS
                    )
            except CodeFailed as error:
                last_line = "".join(printed).strip().rpartition("\n")[2]
                if error.code != "RUNNER_CRASHED" or not last_line:
                    raise
                raise CodeFailed(error.code, f"{error}: {last_line}", error.traceback, error.signal) from None

        return port

    def extend(self, deadline: float) -> None:
        """Let runners live until this reading of the monotonic clock."""
        self._deadline = deadline
        self._tell_server({"deadline": deadline})

    def forget(self, runner_spec: RunnerSpec) -> None:
        """End its idle runners."""
        with self._lock:
            for runner in self._idle.pop(runner_spec, ()):
                runner.close()

    def trim(self, keep: int) -> None:
        """End runners that have long been idle, and the oldest beyond `keep`. With 0, end all that are idle."""
        with self._lock:
            idle = [(runner, place) for place, runners in self._idle.items() for runner in runners]
            idle.sort(key=lambda each: -each[0].idle_since)
            for rank, (runner, place) in enumerate(idle):
                allowed_seconds = _IDLE_SECONDS if rank < keep else _EXCESS_IDLE_SECONDS
                if not keep or runner.idle_since < time.monotonic() - allowed_seconds:
                    self._remove_idle(place, runner)
                    runner.close()

    def close(self) -> None:
        """End every runner, and wait until they are gone."""
        self.trim(0)
        self._socket.close()
        self._server.wait()
        self._scratch.close()

    def _put_idle(self, runner_spec: RunnerSpec, runner: Runner) -> None:
        runner.idle_since = time.monotonic()
        with self._lock:
            self._idle.setdefault(runner_spec, []).append(runner)
            self._idle.move_to_end(runner_spec)
            if len(self._idle) > _MOST_IDLE_SPECS:
                self.forget(next(iter(self._idle)))

    def _remove_idle(self, runner_spec: RunnerSpec, runner: Runner) -> None:
        runners = self._idle[runner_spec]
        runners.remove(runner)
        if not runners:
            del self._idle[runner_spec]

    def _take_idle(self, runner_spec: RunnerSpec) -> Runner | None:
        while True:
            with self._lock:
                if runner_spec not in self._idle:
                    return None
                runner = self._idle[runner_spec][-1]
                self._remove_idle(runner_spec, runner)
            if runner.is_fit():
                return runner
            runner.close()

    def _fork(self, runner_spec: RunnerSpec) -> Runner:
        launch = plan_launch(runner_spec, self.scratch)
        ours, theirs = _blocking_socket_pair()
        log_fd, their_log_fd = os.pipe()
        ours.sendall(wire.encode(launch))
        # A runner that replaces itself with a command gains nothing from what the fork server has imported.
        preload = () if launch["command"] else runner_spec.preload
        self._tell_server({"preload": preload}, [theirs.fileno(), their_log_fd])
        theirs.close()
        os.close(their_log_fd)
        if runner_spec.sandbox:
            return SandboxedRunner(ours, log_fd, self._tell_server, runner_spec.sandbox, self.environment)
        return Runner(ours, log_fd, self._tell_server)

    def _tell_server(self, request: wire.ServerRequest, descriptors: Sequence[int] = ()) -> None:
        frame = json.dumps(request).encode().ljust(wire.FRAME_BYTES)
        with self._lock:
            if self._socket.fileno() < 0:
                return
            try:
                socket.send_fds(self._socket, [frame], descriptors)
            except ConnectionError:
                self._socket.close()
                self._server.wait()
                self._start_server()
                socket.send_fds(self._socket, [frame], descriptors)

    def _start_server(self) -> None:
        self._socket, theirs = _blocking_socket_pair()
        with theirs:
            arguments = [str(theirs.fileno()), str(self._grace), str(self.scratch)]
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-m", "dispatch.runner.forkserver", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=self.runners_environment,
                cwd="/",
                start_new_session=True,
            )
        self._tell_server({"deadline": self._deadline})


def _allow_many_descriptors() -> None:
    """Each runner takes two here and two in the fork server, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_DESCRIPTORS if hard < 0 else min(hard, _WANTED_DESCRIPTORS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _blocking_socket_pair() -> tuple[socket.socket, socket.socket]:
    """Under a default timeout, which Celery sets at times, a child would take an empty socket for a closed one."""
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)
    return pair
