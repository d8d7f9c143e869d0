"""For plug-ins' commands, in the entry-point group `dispatch.commands`. Importing this is quick."""

from dispatch.cli.following import exit_code, follow, print_run
from dispatch.cli.options import command, environment, open_board, run_options, wants_json
from dispatch.cli.output import emit, say, warn

__all__ = [
    "command",
    "emit",
    "environment",
    "exit_code",
    "follow",
    "open_board",
    "print_run",
    "run_options",
    "say",
    "wants_json",
    "warn",
]
