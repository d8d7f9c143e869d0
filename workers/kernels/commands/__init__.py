"""`dispatch kernels`."""

from dispatch.commands import group
from workers.kernels.commands import predict, reading, scoring, searching


@group(
    "kernels",
    [
        scoring.verify,
        scoring.evaluate,
        scoring.tune,
        scoring.baselines,
        searching.task_run,
        predict.predict,
        reading.archive,
        reading.report,
    ],
    section="Model data with Gaussian processes",
)
def kernels() -> None:
    """Verify, score, tune and discover kernels, and predict.

    \b
    Example:
      dispatch kernels evaluate candidates/*.json --data data.csv
    """
