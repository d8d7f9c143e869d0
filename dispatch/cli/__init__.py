"""The `dispatch` command. Each command's module is imported only when it is needed."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from dispatch.cli import kit
from dispatch.model.errors import BadInput, DispatchError, StoreUnavailable
from dispatch.plugins import extension_names, load_extension

# By help section: the module under dispatch.cli, and its commands.
_SECTIONS = {
    "Getting started": {"starting": "demo init doctor"},
    "Runs": {"running": "check submit poll cancel retry", "inspect_commands": "show runs logs"},
    "A person's moves": {"people": "approve reject complete"},
    "The fleet": {"fleet": "worker up down scale queues pause resume", "board": "board"},
    "The store": {"store_commands": "export import prune migrate extensions"},
}
_BUILT_IN = {
    name: module
    for modules in _SECTIONS.values()
    for module, names in modules.items()
    for name in names.split()
}


class _Dispatch(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_BUILT_IN, *(name for name in extension_names("dispatch.commands") if name not in _BUILT_IN)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _BUILT_IN:
            module = import_module(f"dispatch.cli.{_BUILT_IN[cmd_name]}")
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
        from dispatch.model.errors import unknown_name

        if (
            not ctx.resilient_parsing
            and not args[0].startswith("-")
            and args[0] not in self.list_commands(ctx)
        ):
            ctx.fail(unknown_name("command", args[0], self.list_commands(ctx)).partition(" Known:")[0])
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {title: " ".join(modules.values()).split() for title, modules in _SECTIONS.items()}
        sections["Kinds of work"] = self.list_commands(ctx)[len(_BUILT_IN) :]
        for title, names in sections.items():
            with formatter.section(title):
                commands = ((name, self.get_command(ctx, name)) for name in names)
                formatter.write_dl(
                    [(name.ljust(12), each.get_short_help_str(64)) for name, each in commands if each]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DispatchError as error:
            kit.report_error(error)
            ctx.exit(kit.STORE_UNREACHABLE if isinstance(error, StoreUnavailable) else kit.BAD_INPUT)
        except BrokenPipeError:
            # The reader has what it wants, as in `dispatch logs last | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(kit.DONE)
        except OSError as error:
            kit.report_error(
                BadInput(": ".join(map(str, filter(None, [error.filename, error.strerror or error]))))
            )
            ctx.exit(kit.BAD_INPUT)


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
@kit.common_options(hidden=False)
def cli() -> None:
    """Run AI-agent workflows on a Celery fleet, and follow them on a Kanban board.

    \b
    Example:
      dispatch submit workflow.yaml --map runtime-map.yaml --wait
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    cli(prog_name="dispatch")
