"""`command` and `group`, which make every command read its flags and show its help in the same way."""

import shlex
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

import click

from dispatch.cli.invocation import common_flags
from dispatch.model.errors import closest_name

F = TypeVar("F", bound=Callable[..., Any])

_SETTING_FLAGS = {
    "--home": ("DIR", "Where state is kept. Default: the nearest .dispatch folder."),
    "--store-url": ("URL", "sqlite:///FILE or postgresql://USER@HOST/DATABASE."),
    "--broker-url": ("URL", "redis://HOST or amqp://HOST. With it, no fleet starts by itself."),
    "--lease-seconds": ("S", "How soon a dead node's cards move on. Default: 15."),
}


class Command(click.Command):
    def __init__(
        self, *arguments: Any, section: str | None = None, config_keys: Collection[str] = (), **settings: Any
    ) -> None:
        super().__init__(*arguments, **settings)
        # A plug-in's heading in `dispatch --help`.
        self.section = section
        # What it takes as KEY=VALUE, and a user may try as an option.
        self.config_keys = config_keys

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            _, extra, given = self.make_parser(ctx).parse_args(list(args))
        except click.NoSuchOption as error:
            key = error.option_name.removeprefix("--")
            # Click would suggest --mode for --model.
            if key.partition(".")[0] in self.config_keys:
                ctx.fail(f"{error.option_name} is no option, but a key of the config. Write {key}=VALUE.")
            raise
        # Of an option that is given twice, click would keep only the last.
        for option, times in Counter(given).items():
            if times > 1 and _takes_one_value(option) and not ctx.resilient_parsing:
                ctx.fail(f"{option.opts[-1]} is given {times} times, but takes one value.")
        if extra and not (ctx.allow_extra_args or ctx.resilient_parsing):
            self._refuse_forgotten_flag(ctx, extra[0])
        return super().parse_args(ctx, args)

    def _refuse_forgotten_flag(self, ctx: click.Context, argument: str) -> None:
        flags = {flag for option in self.params for flag in option.opts}
        if "--param" in flags and "=" in argument:
            ctx.fail(f"one argument too many. If it is a parameter, write --param {shlex.quote(argument)}")
        if "--map" in flags and argument.lower().endswith((".yaml", ".yml", ".json")):
            ctx.fail(f"one argument too many. If it is a runtime map, write --map {shlex.quote(argument)}")

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Options"):
            formatter.write_dl(option_rows(self.get_params(ctx), ctx))


class Group(Command, click.Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name = args[0]
        if not (name.startswith("-") or ctx.resilient_parsing or self.get_command(ctx, name)):
            message = f'unknown command "{name}".'
            if nearest := closest_name(name, self.list_commands(ctx)):
                message += f' Did you mean "{nearest}"?'
            ctx.fail(message)
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def sections(self, ctx: click.Context) -> dict[str, list[click.Command]]:
        """The commands under each heading of the help."""
        return {"Commands": list(self.commands.values())}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, commands in self.sections(ctx).items():
            rows = [(str(each.name).ljust(width), each.get_short_help_str(sys.maxsize)) for each in commands]
            with formatter.section(title):
                formatter.write_dl(rows)
        super().format_options(ctx, formatter)


def command(name: str | None = None, **settings: Any) -> Callable[[Callable[..., Any]], click.Command]:
    """`click.command`, with --json and the settings' flags. A DispatchError from it is reported as exit 2 or 4.

    `section` is the heading under which `dispatch --help` lists a plug-in's command.
    """

    def decorate(function: Callable[..., Any]) -> click.Command:
        made: click.Command = click.command(name, **{"cls": Command, **settings})(function)
        return common_options()(made)

    return decorate


def group(
    name: str, commands: Iterable[click.Command], **settings: Any
) -> Callable[[Callable[..., Any]], click.Command]:
    """Like `command`, for one with subcommands. Its help lists them in the order given."""
    return command(name, cls=Group, commands=list(commands), **settings)


def common_options(*, hidden: bool = True) -> Callable[[F], F]:
    """--json and the settings' flags, which are taken before or after a command's name."""

    def remember(_: click.Context, option: click.Parameter, value: Any) -> None:
        if value:
            common_flags()[str(option.name)] = value

    def decorate(function: F) -> F:
        meaning = "Print one JSON value on stdout."
        click.option(
            "--json", is_flag=True, help=meaning, expose_value=False, is_eager=True, callback=remember
        )(function)
        for flag, (metavar, meaning) in _SETTING_FLAGS.items():
            click.option(
                flag, metavar=metavar, help=meaning, hidden=hidden, expose_value=False, callback=remember
            )(function)
        return function

    return decorate


def option_rows(parameters: Iterable[click.Parameter], ctx: click.Context) -> list[tuple[str, str]]:
    """How each option is written and what it means, for --help and for the manual."""
    options = [each for each in parameters if isinstance(each, click.Option) and not each.hidden]
    return [(_spelling(option, ctx), _meaning(option, ctx)) for option in options]


def _spelling(option: click.Option, ctx: click.Context) -> str:
    flags = ", ".join(sorted(option.opts, key=lambda flag: flag.startswith("--")))
    if option.secondary_opts:
        flags += f" / {', '.join(option.secondary_opts)}"
    return flags if option.is_flag or option.count else f"{flags} {option.make_metavar(ctx)}"


def _meaning(option: click.Option, ctx: click.Context) -> str:
    sentences = [option.help or ""]
    if option.required:
        sentences.append("Required.")
    if option.multiple:
        sentences.append("Repeatable.")
    if default := option.get_help_extra(ctx).get("default"):
        sentences.append(f"Default: {default}.")
    return " ".join(sentences).strip()


def _takes_one_value(option: click.Parameter) -> bool:
    return isinstance(option, click.Option) and not (option.multiple or option.is_flag or option.count)
