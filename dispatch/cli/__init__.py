"""The `dispatch` command. Each command's module is imported only when it is needed."""

import sys
from importlib import import_module
from typing import Any

import click

from dispatch import garbage
from dispatch.cli.definition import Group, common_options
from dispatch.cli.failures import reporting_failures
from dispatch.model.errors import BadInput
from dispatch.plugins import extension_names, load_extension

# Under each heading of the help, the commands of each module in dispatch.cli.commands.
_SECTIONS = {
    "Get started": {"setup": ["demo", "init", "doctor", "extensions"]},
    "Run a workflow": {"runs": ["check", "submit", "poll", "cancel", "retry", "rerun"]},
    "See what happened": {"inspection": ["runs", "show", "logs"], "costs": ["costs"], "board": ["board"]},
    "Review and approve": {"inbox": ["inbox"], "answers": ["approve", "reject", "complete"]},
    "Start runs by name, on a schedule or from an agent": {
        "registry": ["register", "workflows", "start", "unregister", "mcp"],
        "schedules": ["schedule"],
        "tokens": ["token"],
    },
    "Run the fleet": {"fleet": ["up", "down", "scale", "worker", "queues", "pause", "resume"]},
    "Export, back up and clean up": {
        "transfer": ["export", "import", "backup", "restore"],
        "store": ["prune", "migrate"],
    },
}
_MODULE_OF = {
    name: module for modules in _SECTIONS.values() for module, names in modules.items() for name in names
}
# Plug-ins bring kinds of work, so they come before the sections on operating a fleet.
_SECTIONS_BEFORE_PLUGINS = 4


class _Dispatch(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_MODULE_OF, *_plugin_names()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _MODULE_OF:
            return _built_in(cmd_name)
        return _plugin(cmd_name) if cmd_name in _plugin_names() else None

    def sections(self, ctx: click.Context) -> dict[str, list[click.Command]]:
        sections = {
            title: [_built_in(name) for names in modules.values() for name in names]
            for title, modules in _SECTIONS.items()
        }
        for name in _plugin_names():
            plugin = _plugin(name)
            sections.setdefault(getattr(plugin, "section", None) or "Other plug-ins", []).append(plugin)
        titles = list(_SECTIONS)
        titles[_SECTIONS_BEFORE_PLUGINS:_SECTIONS_BEFORE_PLUGINS] = sorted(sections.keys() - _SECTIONS.keys())
        return {title: sections[title] for title in titles}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["dispatch.words"] = list(args)
        with reporting_failures(ctx, ctx.meta["dispatch.words"]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with reporting_failures(ctx, ctx.meta["dispatch.words"]):
            return super().invoke(ctx)


def _built_in(name: str) -> click.Command:
    module = import_module(f"dispatch.cli.commands.{_MODULE_OF[name]}")
    return next(
        each for each in vars(module).values() if isinstance(each, click.Command) and each.name == name
    )


def _plugin_names() -> list[str]:
    return [name for name in extension_names("dispatch.commands") if name not in _MODULE_OF]


def _plugin(name: str) -> click.Command:
    try:
        loaded: click.Command = load_extension("dispatch.commands", name)
    except BadInput as error:
        return _broken_command(name, error)
    # The entry point's name is the one that selects it, whatever its function is called.
    loaded.name = name
    return loaded


def _broken_command(name: str, error: BadInput) -> click.Command:
    """A plug-in that cannot be loaded fails when it is selected, and does not take --help down with it."""

    def fail() -> None:
        raise error

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, fail, help="This plug-in cannot be loaded.", add_help_option=False)


@common_options(hidden=False)
@click.group(
    "dispatch",
    cls=_Dispatch,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done, 1 the run failed, 2 bad input, 3 the run needs a person or more time,"
    " 4 the store cannot be used, 130 Ctrl-C.",
)
@click.version_option(package_name="dispatch-fleet", prog_name="dispatch")
def cli() -> None:
    """Run AI-agent workflows on a Celery fleet, and follow them on a Kanban board.

    RUN is a run's id, a unique start of one, or `last`, which an answer refuses while several runs wait.
    STAGE is any card's path, such as check/3.

    For completion in bash: `eval "$(_DISPATCH_COMPLETE=bash_source dispatch)"`. zsh has zsh_source.

    \b
    Example:
      dispatch submit workflow.yaml --map runtime-map.yaml --wait
    """


def main() -> None:
    garbage.collect_rarely()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    cli(prog_name="dispatch")
