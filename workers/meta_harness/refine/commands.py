"""`dispatch refine`."""

from pathlib import Path

import click

from dispatch.commands import command, run_options


@command("refine")
@click.argument("config", required=False, type=click.Path(path_type=Path))
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--max-rounds", type=click.IntRange(1, 1000), metavar="N", help="Default: the config's, or 3.")
@click.option("--candidates", type=click.IntRange(1, 1000), metavar="K", help="Proposals per round.")
@click.option("--adapter", metavar="PATH|none", help="The folder or prompt file to start from.")
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="DIR", help="For the finalist and the report."
)
@click.option("--detach", is_flag=True, help="Print the run's id, and do not wait.")
@click.option("--run", metavar="RUN", help="Instead of CONFIG: follow an earlier refinement, and export it.")
@run_options
def refine(**options: object) -> None:
    """Search for a better adapter, confirm it on held-out tasks, and ask before promoting it.

    CONFIG is an eval config with a `refine` section. The work goes on if this command ends. It exits 3 when
    a promotion waits for approval, and 0 when there is nothing to promote.

    \b
    Example:
      dispatch refine examples/refinement/refine.yaml --max-rounds 3 --candidates 3
      dispatch show last refine
      dispatch approve last refine
    """
    from workers.meta_harness.refine.launch import Request, carry_out

    raise click.exceptions.Exit(carry_out(Request(**options)))  # type: ignore[arg-type]
