"""`dispatch refine`. What does its work is slow to import, so it is imported on use."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from dispatch.commands import command, run_options, timeout_option
from workers.evaluation.commands.output_flags import (
    CONFIG_KEYS,
    collect_option,
    detach_option,
    output_option,
    refuse_timeout_with_detach,
)

if TYPE_CHECKING:
    from workers.base.run_request import RunOptions


@command("refine", section="Improve agents", config_keys=CONFIG_KEYS)
@click.argument("config", required=False, type=click.Path(path_type=Path))
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--max-rounds",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Rounds of search. Default: the config's, or 3.",
)
@click.option(
    "--candidates",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Proposals per round. Default: the config's.",
)
@click.option("--adapter", metavar="PATH|none", help="The folder or prompt file to start from.")
@output_option("refinements/")
@detach_option
@timeout_option
@collect_option("--run")
@run_options
def refine(
    config: Path | None,
    overrides: tuple[str, ...],
    max_rounds: int | None,
    candidates: int | None,
    adapter: str | None,
    output: Path | None,
    detach: bool,
    timeout: float | None,
    collect: str | None,
    **options: "Unpack[RunOptions]",
) -> None:
    """Search for a better prompt or adapter, and confirm the gain.

    CONFIG is an eval config with a `refine` section. Exits 3 when a promotion waits for approval, and 0 when
    there is none.

    \b
    Example:
      dispatch refine refine.yaml --max-rounds 3 --candidates 3
      dispatch show last refine
      dispatch approve last refine
    """
    from workers.meta_harness.refine.commands import refine_command

    if (config is None) == (collect is None):
        raise click.UsageError(
            "give either a CONFIG to refine, or --collect RUN to follow an earlier refinement"
        )
    refuse_timeout_with_detach(timeout, detach)
    if config:
        flags = refine_command.RefineFlags(max_rounds, candidates, adapter)
        sys.exit(
            refine_command.start(
                config, list(overrides), flags, options, output, detach=detach, timeout=timeout
            )
        )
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
            raise click.UsageError(f"--collect follows an earlier refinement, so {flag} would have no effect")
    sys.exit(refine_command.collect(str(collect), output, timeout))
