"""For plug-ins' commands, in the entry-point group `dispatch.commands`. Importing this is quick."""

from dispatch.cli.definition import command, group
from dispatch.cli.following import exit_code, follow, print_run
from dispatch.cli.invocation import environment, open_board, wants_json
from dispatch.cli.options import Number, run_options, timeout_option, together
from dispatch.cli.output import RUN_FAILED, cost_text, emit, say, warn
from dispatch.cli.plain_tables import plain_table

__all__ = [
    "RUN_FAILED",
    "Number",
    "command",
    "cost_text",
    "emit",
    "environment",
    "exit_code",
    "follow",
    "group",
    "open_board",
    "plain_table",
    "print_run",
    "run_options",
    "say",
    "timeout_option",
    "together",
    "wants_json",
    "warn",
]
