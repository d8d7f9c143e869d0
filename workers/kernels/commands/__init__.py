"""`dispatch kernels`."""

import click

from workers.kernels.commands import reading, scoring, searching


@click.group(
    commands=[
        *(scoring.verify, scoring.evaluate, scoring.tune, scoring.baselines),
        *(searching.task_run, reading.archive, reading.report),
    ]
)
def kernels() -> None:
    """Verify, score, tune and discover Gaussian-process kernels.

    \b
    Example:
      dispatch kernels evaluate candidates/*.json --data data.csv
    """
