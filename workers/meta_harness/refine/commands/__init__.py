"""`dispatch refine`. What does its work is slow to import, so it is imported on use."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from dispatch import BadInput
from dispatch.commands import command, run_options
from workers.evaluation.commands import detach_option

if TYPE_CHECKING:
    from workers.base.starting import RunOptions


@command("refine")
@click.argument("config", required=False, type=click.Path(path_type=Path))
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--max-rounds", type=click.IntRange(1, 1000), metavar="N", help="Default: the config's, or 3.")
@click.option("--candidates", type=click.IntRange(1, 1000), metavar="K", help="Proposals per round.")
@click.option("--adapter", metavar="PATH|none", help="The folder or prompt file to start from.")
@click.option(
    "--output", type=click.Path(path_type=Path), metavar="DIR", help="For the finalist and the report."
)
@detach_option
@click.option("--run", metavar="RUN", help="Instead of CONFIG: follow an earlier refinement, and export it.")
@run_options
def refine(
    config: Path | None,
    overrides: tuple[str, ...],
    max_rounds: int | None,
    candidates: int | None,
    adapter: str | None,
    output: Path | None,
    detach: bool,
    run: str | None,
    **options: "Unpack[RunOptions]",
) -> None:
    """Search for a better adapter, confirm it on held-out tasks, and ask before promoting it.

    CONFIG is an eval config with a `refine` section. The work goes on if this command ends. It exits 3 when
    a promotion waits for approval, and 0 when there is nothing to promote.

    \b
    Example:
      dispatch refine examples/refinement/refine.yaml --max-rounds 3 --candidates 3
      dispatch show last refine
      dispatch approve last refine
    """
    from workers.meta_harness.refine.commands import refine_command

    if (config is None) == (run is None):
        raise BadInput("give either a CONFIG to refine, or --run RUN to follow an earlier refinement")
    if config:
        flags = refine_command.RefineFlags(max_rounds, candidates, adapter)
        sys.exit(refine_command.start(config, list(overrides), flags, options, output, detach=detach))
    for_new_run = {
        "--max-rounds": max_rounds,
        "--candidates": candidates,
        "--adapter": adapter,
        "--detach": detach or None,
        "--map": options["maps"] or None,
        "--mode": options["mode"],
        "--budget-usd": options["budget_usd"],
        "--key": options["key"],
    }
    for flag, value in for_new_run.items():
        if value is not None:
            raise BadInput(f"--run follows an earlier refinement, so {flag} would have no effect")
    sys.exit(refine_command.collect(str(run), output))
