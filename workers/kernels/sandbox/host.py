"""The warm process. It runs as a script, and can import nothing but numpy and the standard library.

It forks a child, hands its owner a socket to that child, and waits to be told to end it. It never reads a request
itself, so no child inherits anything of an earlier candidate.

A request or a reply is the length of a JSON header in eight bytes, the header, and raw float64 arrays.
"""

import builtins
import ctypes
import gc
import json
import os
import resource
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

_FILENAME = "<candidate>"
_OPEN_FILES = 64
_PR_SET_DUMPABLE = 4
_REFUSED_EVENTS = (
    "os.",
    "subprocess.",
    "socket.",
    "ctypes.",
    "shutil.",
    "mmap.",
    "resource.",
    "_thread.start",
)


def serve() -> None:
    control = socket.socket(fileno=os.dup(0))
    _prepare()
    exit_code = 0
    while True:
        ours, theirs = socket.socketpair()
        if (child := os.fork()) == 0:
            control.close()
            theirs.close()
            _serve_one_request(ours)
        ours.close()
        try:
            socket.send_fds(control, [exit_code.to_bytes(4, signed=True)], [theirs.fileno()])
            theirs.close()
            # The owner sends one byte when it has done with this child, and nothing if it has gone.
            owner_is_alive = control.recv(1)
        finally:
            os.kill(child, signal.SIGKILL)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        # In a sandbox this is the first process, so exiting also ends any process that a child has left behind.
        if not owner_is_alive or _has_children():
            return


def _prepare() -> None:
    os.environ.clear()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Children run as our user, and could otherwise trace us and rewrite our memory.
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    # What is set up on first use is then set up once, and not in every child.
    warm_up = {"source": "def f(x, p): return x", "entry": "f", "banned": [], "libraries": []}
    _stack(_load(warm_up), np.zeros((2, 2)), "{}")
    gc.freeze()


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    return False


def _serve_one_request(owner: socket.socket) -> NoReturn:
    try:
        stream = owner.makefile("rb")
        header_size = int.from_bytes(stream.read(8))
        request = json.loads(stream.read(header_size))
        x = np.frombuffer(stream.read(8 * request["rows"] * request["columns"]))
        _confine(request["cpu_seconds"], request["memory_mb"])
        arrays: list[Any] = []
        try:
            tree, arrays = _call(request, x.reshape(request["rows"], request["columns"]))
            header = json.dumps(
                {"tree": tree, "shapes": [array.shape for array in arrays]}, skipkeys=True, default=_plain
            )
        except BaseException as error:
            header = json.dumps({"error": _describe(error, request["memory_mb"])})
            arrays = []
        owner.sendall(len(header).to_bytes(8) + header.encode())
        for array in arrays:
            # A large array is sent from its own memory, since a copy might exceed the limit.
            is_small = array.size < 1 << 16
            owner.sendall(array.tobytes() if is_small else np.ascontiguousarray(array).data)
    finally:
        os._exit(0)


def _confine(cpu_seconds: int, memory_mb: int) -> None:
    for kind, soft, hard in [
        (resource.RLIMIT_CPU, cpu_seconds, cpu_seconds + 1),
        (resource.RLIMIT_AS, memory_mb << 20, memory_mb << 20),
        (resource.RLIMIT_NOFILE, _OPEN_FILES, _OPEN_FILES),
        (resource.RLIMIT_FSIZE, 0, 0),
        (resource.RLIMIT_CORE, 0, 0),
        (resource.RLIMIT_NPROC, 0, 0),
    ]:
        # It is refused where the limit is lower already, and macOS refuses to limit memory.
        with suppress(ValueError, OSError):
            resource.setrlimit(kind, (soft, hard))
    libraries = tuple(f"{folder}/" for folder in sys.path)

    def refuse_side_effects(event: str, arguments: tuple[Any, ...]) -> None:
        """Turns the plain ways of reaching outside into a clear verdict, with or without a sandbox."""
        if event in ("open", "os.listdir"):
            path = str(arguments[0])
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            # numpy imports parts of itself on first use.
            if writes or not f"{os.path.normpath(path)}/".startswith(libraries):
                raise PermissionError(f"a candidate cannot use files ({path})")
        elif event.startswith(_REFUSED_EVENTS):
            raise PermissionError(f"a candidate cannot use {event}")

    sys.addaudithook(refuse_side_effects)


def _call(request: dict[str, Any], x: Any) -> tuple[Any, list[Any]]:
    """The candidate's part of the Gram matrix: a tree, or arrays."""
    function = _load(request)
    parameters = request["parameters"]
    match request["entry"]:
        case "closure_tree":
            return function(json.loads(parameters)), []
        case "spectral_components":
            frequencies, weights = function(x.shape[1], json.loads(parameters))
            return None, [np.asarray(frequencies, float), np.asarray(weights, float).reshape(-1)]
        case "kernel_matrix":
            return None, [np.asarray(function(x.copy(), json.loads(parameters)), float)]
        case "coordinate_feature":
            return None, [_stack(function, column, parameters) for column in x.T.tolist()]
    return None, [_stack(function, (_read_only_copy(point) for point in x), parameters)]


def _load(request: dict[str, Any]) -> Callable[..., Any]:
    def import_allowed(name: str, *rest: Any, **named: Any) -> Any:
        if name.partition(".")[0] not in request["libraries"]:
            raise ImportError(f'"{name}" cannot be imported')
        return builtins.__import__(name, *rest, **named)

    allowed = vars(builtins).copy()
    for name in request["banned"]:
        del allowed[name]
    namespace: dict[str, Any] = {
        "__name__": "candidate",
        "__builtins__": allowed | {"__import__": import_allowed},
    }
    exec(compile(request["source"], _FILENAME, "exec"), namespace)
    function: Callable[..., Any] = namespace[request["entry"]]
    return function


def _read_only_copy(point: Any) -> Any:
    """A view would lead to the other points through its `base`."""
    copy = point.copy()
    copy.setflags(write=False)
    return copy


def _stack(function: Callable[..., Any], points: Any, parameters: str) -> Any:
    """One row for each point. Each call gets its own parameters, so that it cannot leave state for the next."""
    rows: list[Any] = []
    for point in points:
        row = np.array(function(point, json.loads(parameters)), float)
        if row.ndim != 1 or not row.size:
            raise ValueError(f"each point must give a vector of one or more numbers, not shape {row.shape}")
        if rows and len(row) != len(rows[0]):
            raise ValueError(f"one point gave {len(rows[0])} numbers and another {len(row)}")
        rows.append(row)
    return np.array(rows)


def _plain(value: Any) -> Any:
    if isinstance(value, range):
        return list(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def _describe(error: BaseException, memory_mb: int) -> str:
    lines = [
        line
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename == _FILENAME
    ]
    # The frames hold whatever filled the memory.
    traceback.clear_frames(error.__traceback__)
    what = f"{type(error).__name__}: {error!s:.500}"
    if isinstance(error, MemoryError):
        what = f"it needs more memory than the limit of {memory_mb:,} MB"
    elif isinstance(error, FileNotFoundError):
        what = f"a candidate cannot use files ({error!s:.500})"
    elif isinstance(error, SystemError) and ("fromfile" in what or "tofile" in what):
        # These two look for `open` among the candidate's builtins, and do not expect it to be gone.
        what = "a candidate cannot use files"
    return f"line {lines[-1]}: {what}" if lines else what


if __name__ == "__main__":
    serve()
