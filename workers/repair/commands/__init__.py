"""`dispatch meta-harness`. The rules are imported only when a command runs."""

import click

from dispatch.commands import group
from workers.repair.commands import comparing, running, stages, with_models

_COMMANDS = [
    each
    for module in (comparing, running, stages, with_models)
    for each in vars(module).values()
    if isinstance(each, click.Command)
]


@group("meta-harness", _COMMANDS, section="Improve agents")
def meta_harness() -> None:
    """Compare harness runs, and repair a problem's model.

    These commands keep no state. Piped, or with --json, each prints aec-bench's envelope.

    \b
    Example:
      dispatch meta-harness example --output example
    """
