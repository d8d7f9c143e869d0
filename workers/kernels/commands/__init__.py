"""`dispatch kernels`."""

import click

from workers.kernels.commands import predict, reading, scoring, searching


@click.group(
    commands=[
        scoring.verify,
        scoring.evaluate,
        scoring.tune,
        scoring.baselines,
        searching.task_run,
        predict.predict,
        reading.archive,
        reading.report,
    ]
)
def kernels() -> None:
    """Verify, score, tune and discover Gaussian-process kernels, and predict with them.

    \b
    Example:
      dispatch kernels evaluate candidates/*.json --data data.csv
    """
