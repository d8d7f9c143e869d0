"""Decides how a runner's process comes to be.

Every runner begins as a child of the fork server, in a process group of its own, with its channel and its log open.
It then either serves as it is, with the fork server's modules already loaded, or replaces itself with a command.
That command must keep the descriptors open, and end up calling `process.serve`.
"""

import json
from contextlib import suppress
from pathlib import Path

from dispatch.plugins import worker_packages
from dispatch.runner.wire import Launch, Setup

_SERVE = (
    "import json, sys; sys.path.append(sys.argv[1]);"
    " from dispatch.runner.process import serve; serve(json.loads(sys.argv[2]))"
)


def plan_launch(setup: Setup, python: str | None, scratch: Path) -> Launch:
    """`python` is the role's own interpreter, if it has one. `scratch` is a folder that outlives the runner."""
    if python is None:
        return {"setup": setup, "command": None}
    command = [python, "-P", "-c", _SERVE, str(_link_our_packages(scratch)), json.dumps(setup)]
    return {"setup": setup, "command": command}


def _link_our_packages(scratch: Path) -> Path:
    """A folder with only our own packages in it, so that another interpreter sees none of our dependencies."""
    library = scratch / "library"
    library.mkdir(exist_ok=True)
    for package in worker_packages():
        with suppress(FileExistsError):
            (library / package.name).symlink_to(package)
    return library
