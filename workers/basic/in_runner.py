"""The part of the function and command workers that runs in a runner. Standard library only."""

import inspect
import os
import subprocess
from pathlib import Path
from typing import Any

from dispatch import BadInput, CodeFailed, Context, as_json, load_code
from workers.basic.awaiting import awaited


def check_function(_: None, reference: str) -> None:
    function = load_code(reference)
    try:
        inspect.signature(function).bind("card")
    except (TypeError, ValueError):
        raise BadInput("it must be a function of one argument, the card") from None


def call_function(card: Context, reference: str) -> Any:
    returned = awaited(load_code(reference)(card))
    try:
        return as_json(returned)
    except (TypeError, RecursionError) as error:
        raise CodeFailed("OUTPUT_INVALID", f"the return value cannot be stored: {error}") from None


def run_program(_: Context, request: dict[str, Any]) -> int:
    """Both of the program's streams go to the card's log as they come; stdout is kept in a file too."""
    with Path(request["stdin"]).open("rb") as stdin, Path(request["stdout"]).open("wb") as kept:
        program = subprocess.Popen(
            request["argv"],
            cwd=request["cwd"],
            env=os.environ | request["env"],
            stdin=stdin,
            stdout=subprocess.PIPE,
        )
        assert program.stdout is not None
        try:
            _copy_until_exit(program, program.stdout.fileno(), kept, request["keep_bytes"])
        except BaseException:
            # It has had TERM with us. It may want to print while it cleans up.
            _copy_until_exit(program, program.stdout.fileno(), kept, 0)
            raise
        finally:
            program.stdout.close()
    return program.wait()


def _copy_until_exit(program: "subprocess.Popen[bytes]", pipe: int, kept: Any, keep_bytes: int) -> None:
    import select

    # A daemon that the program leaves behind may hold the pipe open for ever.
    while (is_readable := select.select([pipe], [], [], 0.05)[0]) or program.poll() is None:
        if is_readable:
            if not (piece := os.read(pipe, 1 << 16)):
                return
            os.write(1, piece)
            kept.write(piece[: max(keep_bytes - kept.tell(), 0)])
