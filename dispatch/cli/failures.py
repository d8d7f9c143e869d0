"""However a command fails, it says so in one form and exits with the code for that cause."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from dispatch.cli import output
from dispatch.cli.invocation import common_flags, load_settings
from dispatch.model.errors import BadInput, DispatchError, Problem, StoreUnavailable


@contextmanager
def reporting_failures(ctx: click.Context, words: list[str]) -> Iterator[None]:
    """`words` are the command line, after the program's name."""
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        # Click may have stopped before it came to --json.
        if "--json" in words:
            common_flags()["json"] = True
        message = error.format_message()
        _report(BadInput(message[:1].lower() + message[1:]))
        output.say(f"See: {(error.ctx or ctx).command_path} --help")
        ctx.exit(output.BAD_INPUT)
    except DispatchError as error:
        _report(error)
        ctx.exit(output.STORE_UNREACHABLE if isinstance(error, StoreUnavailable) else output.BAD_INPUT)
    except KeyboardInterrupt:
        # Click would exit 1, which says that a run has failed.
        output.say("\nInterrupted.")
        ctx.exit(output.INTERRUPTED)
    except BrokenPipeError:
        # The reader has what it wants, as in `dispatch logs last | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        ctx.exit(output.DONE)
    except OSError as error:
        _report(BadInput(_problem_of(error)))
        ctx.exit(output.BAD_INPUT)


def _report(error: DispatchError) -> None:
    from dispatch.model.security.scrub import Scrubber

    scrub = Scrubber(os.environ.items()).prose
    causes = error.problems if isinstance(error, BadInput) else [error]
    problems = [scrub(str(cause)) for cause in causes]
    for problem in problems:
        output.say(f"error: {problem}")
    # The class NotFound has the code NOT_FOUND.
    code = re.sub(r"(?<!^)(?=[A-Z])", "_", type(error).__name__).upper()
    output.emit({"error": {"code": code, "message": "\n".join(problems), "problems": problems}})


def _problem_of(error: OSError) -> Problem:
    from dispatch import disks

    if disks.is_lack_of_room(error) and (
        why := disks.why_failed(error, *load_settings().written_folders, Path.cwd())
    ):
        return Problem(why)
    return Problem(str(error.strerror or error), file=str(error.filename or ""))
