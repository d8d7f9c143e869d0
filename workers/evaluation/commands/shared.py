"""What `dispatch eval` and `dispatch refine` do alike: submit a run, wait for it, and write its results to folders."""

import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dispatch import BadInput, Board, Run, RunView, output_folder
from dispatch.commands import emit, exit_code, follow, print_run, say, warn
from workers.base.run_request import RunOptions, RunRequest


def submit(board: Board, request: RunRequest, options: RunOptions) -> Run:
    run = request.submit(board, **options)
    warn(run.warnings)
    return run


def wait_for(
    run: Run,
    collect_command: str,
    *,
    detach: bool,
    timeout: float | None,
    log_of: str | None = None,
    already_said: Collection[str] = (),
) -> RunView:
    """Returns once the run has ended or needs a person. With `detach`, or after `timeout`, the command ends here."""
    if detach:
        emit(run.poll(), run.id)
        say(f"Get its results: {collect_command}")
        sys.exit()
    say(f"Run {run.id}. If you leave, get its results with: {collect_command}")
    view = follow(run, timeout, log_of=log_of, already_said=already_said, follow_command=collect_command)
    if view.status == "running":
        print_run(view)
        sys.exit(exit_code(view))
    return view


def with_folders(command: str, **folders: Path | None) -> str:
    """The command line with a flag for each folder that is given, for the user to copy."""
    flags = [f"--{name} {shlex.quote(str(folder))}" for name, folder in folders.items() if folder]
    return " ".join([command, *flags])


@contextmanager
def results_folder(
    folder: Path, collect_command: str, ignored_by_git: Collection[str] = ()
) -> Iterator[None]:
    """Empties the folder for the block. If writing fails, the error says how to get the results all the same."""
    advice = f"Nothing is lost: {collect_command} --output DIR"
    try:
        with output_folder(folder, ignored_by_git=ignored_by_git):
            yield
    except BadInput as error:
        raise BadInput(*error.problems, advice) from None
    except OSError as error:
        raise BadInput(str(error), advice) from None
