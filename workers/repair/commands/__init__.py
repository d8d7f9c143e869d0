"""`dispatch meta-harness`. The rules are imported only when a command runs."""

import click

from dispatch.commands import command
from workers.repair.commands import comparing, running, stages, with_models


@command("meta-harness", cls=click.Group)
def meta_harness() -> None:
    """Compare harness runs, and repair a problem's model under governance.

    These commands need no fleet and keep no state. Piped, or with --json, each prints aec-bench's envelope.

    \b
    Example:
      dispatch meta-harness example --output example
    """


assert isinstance(meta_harness, click.Group)
meta_harness.commands = {
    each.name: each
    for module in (comparing, running, stages, with_models)
    for each in vars(module).values()
    if isinstance(each, click.Command) and each.name
}
