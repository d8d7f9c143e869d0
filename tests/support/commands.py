import click

from dispatch.cli import cli


def every_command(command=cli, words=""):
    """By the words that follow `dispatch`."""
    found = {words: command}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            found |= every_command(command.get_command(context, name), f"{words} {name}".strip())
    return found
