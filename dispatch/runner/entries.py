"""The engine's own targets for `Context.run`."""

import os
from tempfile import TemporaryFile

from dispatch.model import bounds
from dispatch.model.contract.context import CommandReply, CommandRequest, Context
from dispatch.model.errors import CodeFailed
from dispatch.programs import run_program


def run_command(_: Context | None, request: CommandRequest) -> CommandReply:
    variables = {**os.environ, **request["env"]}
    environment = {name: value for name, value in variables.items() if value is not None}
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(request["stdin"].encode())
        stdin.seek(0)
        status = run_program(
            request["argv"], env=environment, cwd=request["cwd"], stdin=stdin, stdout=stdout, stderr=stderr
        )
        if stdout.tell() > bounds.OUTPUT_BYTES:
            raise CodeFailed(
                "OUTPUT_INVALID", f"the program printed more than {bounds.megabytes(bounds.OUTPUT_BYTES)}"
            )
        stdout.seek(0)
        stderr.seek(max(stderr.tell() - bounds.LOG_TAIL_CHARS, 0))
        assert status is not None, "only a timeout leaves a program without a status"
        return {
            "returncode": status,
            "stdout": stdout.read().decode(errors="replace"),
            "stderr": stderr.read().decode(errors="replace"),
        }
