"""The part of the function and command workers that runs in a runner. Standard library only."""

import os
import subprocess
from pathlib import Path
from typing import Any, TypedDict

from dispatch import CodeFailed, Context, as_json, load_code, passes_on_model_calls
from dispatch.programs import run_program
from workers.base.async_calls import awaited


class ProgramRequest(TypedDict):
    argv: list[str]
    cwd: str
    # These are added to the role's variables.
    env: dict[str, str]
    stdin_file: str
    stdout_file: str
    # How much of stdout the file takes.
    keep_bytes: int
    # Whether it takes stderr too.
    keeps_stderr: bool


def call_function(card: Context, reference: str) -> Any:
    returned = awaited(load_code(reference)(card))
    try:
        return as_json(returned)
    except (TypeError, RecursionError) as error:
        raise CodeFailed("OUTPUT_INVALID", f"the return value cannot be stored: {error}") from None


def run_command(_: Context, request: ProgramRequest) -> int | None:
    """Both of the program's streams go to the card's log as they come; stdout is kept in a file too."""
    with (
        Path(request["stdin_file"]).open("rb") as stdin,
        Path(request["stdout_file"]).open("wb") as stdout,
        passes_on_model_calls() as model_variables,
    ):
        return run_program(
            request["argv"],
            env=os.environ | request["env"] | model_variables,
            cwd=request["cwd"],
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.STDOUT if request["keeps_stderr"] else None,
            log_stdout=True,
            keep_bytes=request["keep_bytes"],
        )
