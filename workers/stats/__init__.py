"""Means and paired differences with honest errors. The task is the unit: its repeats are not independent."""

from workers.stats.estimates import (
    Difference,
    Mean,
    clustered_mean,
    mean_difference,
    mean_interval,
    paired_difference,
)
from workers.stats.passes import pass_at
from workers.stats.scales import Scale

__all__ = [
    "Difference",
    "Mean",
    "Scale",
    "clustered_mean",
    "mean_difference",
    "mean_interval",
    "paired_difference",
    "pass_at",
]
