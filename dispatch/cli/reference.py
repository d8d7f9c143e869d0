"""Writes the manual's page of commands from their help: `python -m dispatch.cli.reference FILE`."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from dispatch.cli import cli
from dispatch.cli.definition import Group, option_rows

# How an option is written, and what it means.
Row = tuple[str, str]

_INTRODUCTION = """\
<!-- Generated from the commands' help by `make reference`. -->
# Commands

`dispatch COMMAND --help` adds an example. [Scripting](scripting.md) has the exit codes and JSON.
"""
# A larger group's commands get a line each, or their options would fill a quarter of the page.
_MOST_SUBCOMMANDS_IN_FULL = 12
# Outside a code span, Markdown would take these for markup.
_MARKUP = re.compile(r"(`[^`]*`)|([<*\[])")


def reference() -> str:
    ctx = click.Context(cli)
    assert isinstance(cli, Group)
    sections = cli.sections(ctx)
    common = option_rows([each for each in cli.params if each.name != "version"], ctx)
    commands = [command for section in sections.values() for command in section]
    shared = [row for row in _repeated(commands, ctx) if row not in common]
    parts = [_INTRODUCTION.strip(), *map(_escaped, _paragraphs(cli)[1:])]
    parts += ["## Shared options", "Every command takes:", _listed(common)]
    parts += ["Commands that name these take:", _listed(shared)]
    for title, section in sections.items():
        parts.append(f"## {title}")
        for command in section:
            parts += _command_parts(command, [], ctx, common, shared)
    return "\n\n".join(filter(None, parts)) + "\n"


def _command_parts(
    command: click.Command, parents: list[str], ctx: click.Context, common: list[Row], shared: list[Row]
) -> Iterator[str]:
    words = [*parents, str(command.name)]
    yield f"{'#' * (len(words) + 2)} `{_usage(command, words, ctx)}`"
    if isinstance(command, Group):
        yield from _group_parts(command, words, ctx, common, shared)
        return
    rows = [row for row in option_rows(command.params, ctx) if row not in common]
    names = [f"`{row[0].split()[0].rstrip(',')}`" for row in rows if row in shared]
    yield f"{_description(command)} Takes {', '.join(names)}." if names else _description(command)
    yield _listed([row for row in rows if row not in shared])


def _group_parts(
    group: Group, words: list[str], ctx: click.Context, common: list[Row], shared: list[Row]
) -> Iterator[str]:
    commands = list(group.commands.values())
    if len(commands) > _MOST_SUBCOMMANDS_IN_FULL:
        yield f"{_description(group)} `--help` explains each one's options."
        yield _listed([(_usage(each, [str(each.name)], ctx), _summary(each)) for each in commands])
        return
    of_group = [row for row in _repeated(commands, ctx) if row not in common + shared]
    yield f"{_description(group)} Its commands share:" if of_group else _description(group)
    yield _listed(of_group)
    for command in commands:
        yield from _command_parts(command, words, ctx, common, shared + of_group)


def _usage(command: click.Command, words: list[str], ctx: click.Context) -> str:
    arguments = [each.make_metavar(ctx) for each in command.params if isinstance(each, click.Argument)]
    return " ".join([*words, *arguments])


def _repeated(commands: Sequence[click.Command], ctx: click.Context) -> list[Row]:
    """The options that more than one of the commands has. A group has those of its subcommands."""
    times = Counter(row for command in commands for row in _all_rows(command, ctx))
    return [row for row, number in times.items() if number > 1]


def _all_rows(command: click.Command, ctx: click.Context) -> list[Row]:
    members = command.commands.values() if isinstance(command, Group) else [command]
    return list(dict.fromkeys(row for member in members for row in option_rows(member.params, ctx)))


def _description(command: click.Command) -> str:
    return _escaped(" ".join(_paragraphs(command)))


def _summary(command: click.Command) -> str:
    return _paragraphs(command)[0]


def _paragraphs(command: click.Command) -> list[str]:
    """Those of its help, up to the example."""
    text = inspect.cleandoc(command.help or "").partition("\b")[0].strip()
    return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]


def _listed(rows: Sequence[Row]) -> str:
    return "\n".join(f"- `{spelling}`: {_escaped(meaning)}" for spelling, meaning in rows)


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: found[1] or f"\\{found[2]}", text)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference())
