"""Means and paired differences with honest errors. The task is the unit: its repeats are not independent."""

from workers.stats.estimates import Difference, Mean, clustered_mean, mean_difference, paired_difference
from workers.stats.scales import Scale

__all__ = ["Difference", "Mean", "Scale", "clustered_mean", "mean_difference", "paired_difference"]
