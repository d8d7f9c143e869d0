"""The node's and the runner's side of a container's life. keeper.py has the third.

They meet in a folder with two named pipes. The runner writes a byte to `lifeline` and holds it open, and the keeper
answers on `reply`. The keeper's stdin comes from the node. When either closes, the container is removed.
"""

import errno
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NotRequired, TypedDict

from dispatch.containers.container import Container
from dispatch.containers.engine import ContainerSpec, Engine
from dispatch.containers.errors import ContainerUnavailable, EngineFailed
from dispatch.model.contract.context import Context

LIFELINE = "lifeline"
REPLY = "reply"
# What a build or a pull printed.
IMAGE_LOG = "image.log"
MACHINE_LABEL = "dispatch.machine"
LIFELINE_LABEL = "dispatch.lifeline"
# A keeper that takes longer goes on alone, so that an engine that hangs does not hold the card.
_REMOVAL_SECONDS = 30


class KeeperReply(TypedDict):
    """It has one of these."""

    name: NotRequired[str]
    # Trying again would not help.
    unavailable: NotRequired[str]
    engine_failed: NotRequired[str]


@contextmanager
def container_for(card: Context, spec: ContainerSpec) -> Iterator[str]:
    """In a worker: the address for one call of `attach`. The container is gone when the block ends."""
    folder = Path(tempfile.mkdtemp(prefix="container-", dir=card.workdir))
    os.mkfifo(folder / LIFELINE)
    os.mkfifo(folder / REPLY)
    # The keeper gets its ends open, so that the runner finds it there however slowly it starts.
    lifeline = os.open(folder / LIFELINE, os.O_RDONLY | os.O_NONBLOCK)
    reply = os.open(folder / REPLY, os.O_RDWR)
    try:
        keeper = subprocess.Popen(
            [sys.executable, "-Pm", "dispatch.containers.keeper", str(folder), str(lifeline), str(reply)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[lifeline, reply],
            env=card.environment,
            cwd="/",
            start_new_session=True,
        )
    finally:
        os.close(lifeline)
        os.close(reply)
    assert keeper.stdin is not None
    try:
        keeper.stdin.write(json.dumps(asdict(spec)).encode() + b"\n")
        keeper.stdin.flush()
        yield str(folder)
    finally:
        with suppress(BrokenPipeError):
            keeper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            keeper.wait(_REMOVAL_SECONDS)
        if keeper.returncode != 0:
            card.log("its container may not have been removed. The node's log says why.")


@contextmanager
def attach(address: str) -> Iterator[Container]:
    """In a runner: the container, once it runs. Raises ContainerUnavailable or EngineFailed."""
    folder = Path(address)
    keeper_gone = EngineFailed("the process that keeps the container has ended")
    try:
        lifeline = os.open(folder / LIFELINE, os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        raise keeper_gone from None
    try:
        with os.fdopen(os.open(folder / REPLY, os.O_RDONLY | os.O_NONBLOCK), "rb") as replies:
            os.set_blocking(replies.fileno(), True)
            os.write(lifeline, b".")
            line = replies.readline()
        if not line:
            raise keeper_gone
        reply: KeeperReply = json.loads(line)
        _print_image_log(folder)
        if "unavailable" in reply:
            raise ContainerUnavailable(reply["unavailable"])
        if "engine_failed" in reply:
            raise EngineFailed(reply["engine_failed"])
        yield Container(Engine(os.environ), reply["name"])
    finally:
        os.close(lifeline)


def _print_image_log(folder: Path) -> None:
    with suppress(FileNotFoundError), (folder / IMAGE_LOG).open(errors="replace") as log:
        while piece := log.read(1 << 16):
            sys.stdout.write(piece)


def engine_problems(environment: Mapping[str, str]) -> list[str]:
    """For `Worker.preflight_node`. It also removes the containers of keepers that were killed."""
    engine = Engine(environment)
    if problem := engine.why_unusable():
        return [problem]
    with suppress(EngineFailed):
        ours = engine.call("ps", "--all", "--quiet", f"--filter=label={MACHINE_LABEL}={machine()}")
        for name in ours.split():
            # Its keeper may remove it meanwhile.
            with suppress(EngineFailed):
                if _is_abandoned(engine.inspect(name)["Config"]["Labels"][LIFELINE_LABEL]):
                    engine.remove(name)
    return []


def machine() -> str:
    """The same for nodes that can see each other's lifelines. Others may use the same engine."""
    folder = Path(tempfile.gettempdir())
    status = folder.stat()
    return f"{socket.gethostname()}:{os.getuid()}:{status.st_dev}:{status.st_ino}"


def _is_abandoned(lifeline: str) -> bool:
    try:
        os.close(os.open(lifeline, os.O_WRONLY | os.O_NONBLOCK))
    except OSError as error:
        # The pipe is gone, or has no reader.
        return error.errno in (errno.ENOENT, errno.ENXIO)
    return False
