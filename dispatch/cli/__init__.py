"""The `dispatch` command. Each command's module is imported only when it is needed."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from dispatch import garbage
from dispatch.cli import output
from dispatch.cli.options import common_options, load_settings
from dispatch.model.errors import BadInput, DispatchError, Problem, StoreUnavailable, closest_name
from dispatch.plugins import extension_names, load_extension

# The commands of each module under dispatch.cli.
_COMMANDS = {
    "setup_commands": ["demo", "init", "doctor"],
    "run_commands": ["check", "submit", "poll", "cancel", "retry", "rerun"],
    "inspect_commands": ["show", "runs", "logs"],
    "registry_commands": ["register", "start", "workflows", "unregister", "mcp"],
    "schedule_commands": ["schedule"],
    "costs_command": ["costs"],
    "inbox_command": ["inbox"],
    "answer_commands": ["approve", "reject", "complete"],
    "fleet_commands": ["worker", "up", "down", "scale", "queues", "pause", "resume"],
    "board_command": ["board"],
    "token_commands": ["token"],
    "moving_commands": ["backup", "restore", "export", "import"],
    "store_commands": ["prune", "migrate", "extensions"],
}
_MODULE_OF = {name: module for module, names in _COMMANDS.items() for name in names}
_HELP_SECTIONS = {
    "Getting started": _COMMANDS["setup_commands"],
    "Runs": _COMMANDS["run_commands"] + _COMMANDS["inspect_commands"] + _COMMANDS["costs_command"],
    "Registered workflows": _COMMANDS["registry_commands"] + _COMMANDS["schedule_commands"],
    "A person's moves": _COMMANDS["inbox_command"] + _COMMANDS["answer_commands"],
    "The fleet": _COMMANDS["fleet_commands"] + _COMMANDS["board_command"] + _COMMANDS["token_commands"],
    "The store": _COMMANDS["moving_commands"] + _COMMANDS["store_commands"],
}


class _Dispatch(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_MODULE_OF, *_plugin_commands()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULE_OF:
            module = import_module(f"dispatch.cli.{_MODULE_OF[cmd_name]}")
            return next(
                each
                for each in vars(module).values()
                if isinstance(each, click.Command) and each.name == cmd_name
            )
        if cmd_name not in extension_names("dispatch.commands"):
            return None
        try:
            return load_extension("dispatch.commands", cmd_name)  # type: ignore[no-any-return]
        except BadInput as error:
            return _broken_command(cmd_name, error)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        is_known = name in _MODULE_OF or name in _plugin_commands()
        if not is_known and not name.startswith("-") and not ctx.resilient_parsing:
            message = f'unknown command "{name}".'
            if nearest := closest_name(name, self.list_commands(ctx)):
                message += f' Did you mean "{nearest}"?'
            ctx.fail(message)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = _HELP_SECTIONS | {"Kinds of work": _plugin_commands()}
        for title, names in sections.items():
            rows = []
            for name in names:
                if command := self.get_command(ctx, name):
                    rows.append((name.ljust(12), command.get_short_help_str(64)))
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DispatchError as error:
            output.report_error(error)
            ctx.exit(output.STORE_UNREACHABLE if isinstance(error, StoreUnavailable) else output.BAD_INPUT)
        except BrokenPipeError:
            # The reader has what it wants, as in `dispatch logs last | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(output.DONE)
        except OSError as error:
            output.report_error(BadInput(_problem_of(error)))
            ctx.exit(output.BAD_INPUT)


def _problem_of(error: OSError) -> Problem:
    from dispatch import disks

    if disks.is_lack_of_room(error) and (
        why := disks.why_failed(error, *load_settings().written_folders, Path.cwd())
    ):
        return Problem(why)
    return Problem(str(error.strerror or error), file=str(error.filename or ""))


def _plugin_commands() -> list[str]:
    return [name for name in extension_names("dispatch.commands") if name not in _MODULE_OF]


def _broken_command(name: str, error: BadInput) -> click.Command:
    """A plug-in that cannot be loaded fails when it is selected, and does not take --help down with it."""

    def fail() -> None:
        raise error

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, fail, help="This plug-in cannot be loaded.", add_help_option=False)


@click.group(
    cls=_Dispatch, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="dispatch-fleet", prog_name="dispatch")
@common_options(hidden=False)
def cli() -> None:
    """Run AI-agent workflows on a Celery fleet, and follow them on a Kanban board.

    \b
    Example:
      dispatch submit workflow.yaml --map runtime-map.yaml --wait
    """


def main() -> None:
    garbage.collect_rarely()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    cli(prog_name="dispatch")
